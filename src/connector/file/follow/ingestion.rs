//! The one reading of followed files that all the queries on a stream share.
//!
//! A query starts with a [`Tailer`] of its own. Whenever that has read all there is, it is compared with the shared
//! one. If both stand at the same place in every file, the query drops its own and subscribes to the shared one's
//! [`Log`]. The first to get there gives up its tailer to be the shared one, unless it is the only query.

use std::collections::{BTreeMap, HashMap};
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};
use std::sync::{Arc, OnceLock, Weak};

use parking_lot::Mutex;
use tokio::sync::Notify;

use super::chunk::Chunk;
use super::log::{Log, Subscriber, Taken};
use super::output::{Event, Move, Output, Recording};
use super::{POLL_INTERVAL, Phase, Tailer};
use crate::common::error::{Error, Result};
use crate::common::work::Work;
use crate::connector::file::memory::Reservation;
use crate::connector::file::schedule::Schedule;
use crate::connector::ingestions::{LagBudget, LagShare, new_number};
use crate::connector::pump::{Step, step_in_turn};
use crate::connector::source_offset::FileMark;
use crate::connector::task::Task;
use crate::connector::{Offsets, Request, SourceOffset, StreamClock, Tether};
use crate::format::columns::Wanted;

/// How often two tailers take turns to read on, where a file grows between their looks at it.
const MEETING_TRIES: usize = 3;

pub(in crate::connector) struct Ingestion {
    pub(super) number: u64,
    pub(super) queries: AtomicUsize,
    shared: Mutex<Weak<SharedTailer>>,
    lag: LagBudget,
}

/// It ends with its last subscriber.
struct SharedTailer {
    number: u64,
    /// It is locked before the log is.
    tailer: Mutex<Tailer>,
    log: Mutex<Log>,
    /// Has it take a step at once.
    nudge: Arc<Notify>,
    work: Work,
    lag: LagShare,
    task: OnceLock<Task>,
}

/// A query's place in the shared tailer's log.
pub(super) struct Subscription {
    shared: Arc<SharedTailer>,
    number: u64,
    /// After the pieces that it has taken.
    pub source_offset: SourceOffset,
}

impl Ingestion {
    pub(in crate::connector) fn new(lag: LagBudget) -> Arc<Self> {
        Arc::new(Self { number: new_number(), queries: AtomicUsize::new(0), shared: Mutex::default(), lag })
    }

    /// Has a query go on with the shared tailer, if that can be done now. Its `own` is then of no more use.
    pub(super) fn meet(&self, own: &mut Option<Tailer>, tether: &Arc<Tether>) -> Result<Option<Subscription>> {
        let Some(tailer) = own.as_mut().filter(|own| own.is_at_rest() && self.queries.load(SeqCst) > 1) else {
            return Ok(None);
        };
        let mut current = self.shared.lock();
        if let Some(shared) = current.upgrade().filter(|shared| !shared.log.lock().is_closed) {
            return shared.admit(tailer, tether);
        }
        let request = tailer.request.clone();
        let clock = match request.clock.as_ref().map(StreamClock::fork) {
            Some(None) => return Ok(None),
            forked => forked.flatten(),
        };
        let shared_request = shared_request(&request, &request.wanted.positions, clock.clone())?;
        let subscriber = subscriber(tailer, tailer, tether);
        let Some(mut tailer) = own.take() else { return Ok(None) };
        tailer.become_shared(shared_request, clock);
        let shared = SharedTailer::start(tailer, &self.lag)?;
        *current = Arc::downgrade(&shared);
        Ok(Some(shared.subscribe(&shared.tailer.lock(), subscriber, tether)))
    }
}

/// It skips nothing. A record that is bad as it is cut stops the shared tailer, and each query meets it for itself.
fn shared_request(like: &Request, positions: &[usize], clock: Option<StreamClock>) -> Result<Arc<Request>> {
    let wanted = Wanted { event_time: like.wanted.event_time, ..Wanted::new(&like.schema, &[], positions)? };
    let computed_time = like.computed_time.clone();
    Ok(Arc::new(Request {
        clock,
        computed_time,
        base: like.base.clone(),
        part: like.part,
        ..like.for_trial(wanted, false)?
    }))
}

fn subscriber(own: &Tailer, shared: &Tailer, tether: &Arc<Tether>) -> Subscriber {
    let own_marks = own.begun_files();
    let pair = |(inode, mark): (u64, &FileMark)| Some((mark.partition, own_marks.get(&inode)?.partition));
    let partitions: HashMap<_, _> = shared.begun_files().into_iter().filter_map(pair).collect();
    Subscriber::new(&own.request, tether, partitions, own.holds.as_ref().map_or(0, |holds| holds.last_partition))
}

impl SharedTailer {
    fn start(tailer: Tailer, lag: &LagBudget) -> Result<Arc<Self>> {
        let query = Work::current().ok_or_else(|| Error::internal("files are followed for no query"))?;
        let shared = Arc::new(Self {
            number: new_number(),
            tailer: Mutex::new(tailer),
            log: Mutex::default(),
            nudge: Arc::default(),
            work: Work::new(query.account().memory().open_account(), Arc::default()),
            lag: lag.share(),
            task: OnceLock::new(),
        });
        let (weak, nudge) = (Arc::downgrade(&shared), shared.nudge.clone());
        let close = shared.closer();
        let task = Task::spawn(Self::run(weak, nudge), |_| close())?;
        shared.task.get_or_init(|| task);
        Ok(shared)
    }

    async fn run(shared: Weak<Self>, nudge: Arc<Notify>) -> Result<()> {
        while let Some(own) = shared.upgrade() {
            match step_in_turn(move || Ok(own.step(&mut own.tailer.lock()))).await? {
                Step::Again => {}
                Step::Pause(most) => drop(tokio::time::timeout(most, nudge.notified()).await),
                Step::End => break,
            }
        }
        Ok(())
    }

    /// After an error. The subscribers take what there is, and then read for themselves.
    fn closer(self: &Arc<Self>) -> impl FnOnce() + Send + use<> {
        let shared = Arc::downgrade(self);
        move || {
            if let Some(shared) = shared.upgrade() {
                let mut log = shared.log.lock();
                log.is_closed = true;
                log.tell_subscribers();
            }
        }
    }

    fn step(self: &Arc<Self>, tailer: &mut Tailer) -> Step {
        self.work.enter(|| self.try_step(tailer)).unwrap_or_else(|_| {
            self.closer()();
            Step::End
        })
    }

    fn try_step(self: &Arc<Self>, tailer: &mut Tailer) -> Result<Step> {
        let most_lag = self.lag.bytes(self.work.account().memory());
        let mut log = self.log.lock();
        log.trim(most_lag);
        if log.is_closed {
            return Ok(Step::End);
        } else if log.is_full() {
            return Ok(Step::Pause(POLL_INTERVAL));
        }
        tailer.recording()?.asked = log.gather_questions();
        drop(log);

        let step = tailer.step();
        let mut log = self.log.lock();
        for event in tailer.recording()?.take() {
            log.push(match event {
                Event::Records(slice, moved) => {
                    Event::Records(Chunk::start(slice, &tailer.request, &self.work, self.closer())?, moved)
                }
                Event::Move(moved) => Event::Move(moved),
                Event::Answer(question) => Event::Answer(question),
                Event::Signal(signal) => Event::Signal(signal),
            });
        }
        for warning in tailer.request.diagnostics.take_notices() {
            log.warn(&warning);
        }
        log.tell_subscribers();
        step
    }

    fn admit(self: &Arc<Self>, own: &mut Tailer, tether: &Arc<Tether>) -> Result<Option<Subscription>> {
        let shared = &mut *self.tailer.lock();
        for turn in 0..2 * MEETING_TRIES {
            if !own.is_at_rest() || !shared.is_at_rest() || self.log.lock().is_closed {
                break;
            }
            if own.stands_with(shared) {
                let mut positions = shared.request.wanted.positions.clone();
                let known = positions.clone();
                positions.extend(own.request.wanted.positions.iter().filter(|position| !known.contains(position)));
                if positions != known {
                    shared.read_for(shared_request(&shared.request, &positions, shared.request.clock.clone())?);
                }
                return Ok(Some(self.subscribe(shared, subscriber(own, shared, tether), tether)));
            }
            if turn % 2 == 0 {
                self.step(shared);
            } else {
                own.step()?;
            }
        }
        Ok(None)
    }

    fn subscribe(self: &Arc<Self>, tailer: &Tailer, mut subscriber: Subscriber, tether: &Tether) -> Subscription {
        let mut source_offset = SourceOffset::default();
        for (&number, file) in &tailer.files.all {
            subscriber.apply(Move(number, Some(file.mark.clone())), &mut source_offset);
        }
        let number = new_number();
        self.log.lock().add(number, subscriber);
        tether.redirect(&self.nudge);
        Subscription { shared: self.clone(), number, source_offset }
    }
}

impl Subscription {
    pub(super) fn take(&mut self, tether: &Tether) -> Taken {
        let mut cursor = tether.cursor.lock();
        let mut log = self.shared.log.lock();
        let was_full = log.is_full();
        let taken = log.take(self.number, &mut self.source_offset, cursor.is_stopped());
        let subscriber = log.subscribers.get(&self.number).filter(|_| !matches!(taken, Taken::Detached));
        cursor.at = subscriber.map(|own| Offsets { scale: self.shared.number, next: vec![own.chunks] });
        if cursor.at.is_none() {
            cursor.miss_stops(|_| true);
        }
        if was_full && !log.is_full() {
            self.shared.nudge.notify_one();
        }
        taken
    }
}

impl Drop for Subscription {
    fn drop(&mut self) {
        self.shared.log.lock().subscribers.remove(&self.number);
    }
}

impl Tailer {
    /// Whether it is between rounds, and the last has read all that there was.
    fn is_at_rest(&self) -> bool {
        self.phase == Phase::Looking && self.unfinished.is_empty() && self.scheduled.is_empty()
    }

    /// By inode.
    fn begun_files(&self) -> BTreeMap<u64, &FileMark> {
        let marks = self.files.all.values().map(|file| &*file.mark);
        let begun = marks.filter(|mark| mark.position.offset > 0 || mark.is_finished || mark.partition > 0);
        begun.map(|mark| (mark.inode, mark)).collect()
    }

    /// Whether both have the same records yet to come, and the same files hold their watermarks.
    fn stands_with(&self, other: &Self) -> bool {
        let place = |(inode, mark): (u64, &FileMark)| {
            (inode, mark.position, mark.is_finished, mark.length, mark.fingerprint, mark.partition > 0)
        };
        self.begun_files().into_iter().map(place).eq(other.begun_files().into_iter().map(place))
    }

    /// It must be at rest. Its files are opened again at their marks, when they next grow.
    fn read_for(&mut self, request: Arc<Request>) {
        self.readers.clear();
        self.request = request;
    }

    fn become_shared(&mut self, request: Arc<Request>, clock: Option<StreamClock>) {
        self.read_for(request);
        if let Some((holds, clock)) = self.holds.as_mut().zip(clock.clone()) {
            holds.move_to(clock);
        }
        self.schedule = Schedule::new(clock.clone());
        self.schedule.move_gate();
        self.output = Output::Shared(Recording::new(clock));
        self.question = Some(0);
        self.answered = 0;
        self.reservation = Reservation::default();
    }

    fn recording(&mut self) -> Result<&mut Recording> {
        match &mut self.output {
            Output::Shared(recording) => Ok(recording),
            Output::Own(..) => Err(Error::internal("a shared tailer belongs to a query")),
        }
    }
}
