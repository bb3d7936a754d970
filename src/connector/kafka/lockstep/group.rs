//! The task that reads a group's topics, and moves its members on.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};
use std::time::{Duration, Instant};

use futures_util::future::{FutureExt, select_all};
use parking_lot::Mutex;
use tokio::sync::Notify;

use super::feed::Feed;
use super::link::Link;
use super::log::{Log, WINDOW};
use super::member::Member;
use super::seat::{Seat, give_epochs};
use super::sequencer::advance;
use super::survey;
use crate::common::error::{Error, Result};
use crate::common::memory::Held;
use crate::connector::task::Task;

/// How soon an idle group notices that its readers have made room.
const POLL_TIME: Duration = Duration::from_millis(20);
/// How long a new group waits for the sources that have been opened to be enrolled, so that none goes ahead alone.
const GATHERING_TIME: Duration = Duration::from_secs(5);
/// What a member may stage. A transaction that needs more is passed on as it comes, in an epoch that stays open.
const ROOM: std::ops::RangeInclusive<usize> = 2 << 20..=32 << 20;

/// The streams that name one transaction topic. Its tasks end when it is dropped.
pub(in crate::connector) struct Group {
    pub(super) hub: Arc<Hub>,
    _tasks: [Task; 2],
}

#[derive(Default)]
pub(super) struct Hub {
    links: Mutex<Vec<Arc<Link>>>,
    arrivals: Mutex<Vec<Seat>>,
    /// How many sources have been opened and not enrolled.
    pub expected: AtomicUsize,
    failure: Mutex<Option<Error>>,
    /// One has the group's own task go on, and the other its survey.
    pub wake: Notify,
    pub nudge: Arc<Notify>,
}

impl Group {
    pub(in crate::connector) fn start() -> Result<Arc<Self>> {
        let hub = Arc::<Hub>::default();
        let conclude = |hub: Arc<Hub>| {
            move |outcome: Result<()>| {
                let Err(error) = outcome else { return };
                *hub.failure.lock() = Some(error.clone());
                hub.links().iter().for_each(|link| link.fail(error.clone()));
            }
        };
        let reader = Reader { hub: hub.clone(), seats: Vec::new(), log: None, log_feed: None };
        let tasks = [
            Task::spawn(reader.run(), conclude(hub.clone()))?,
            Task::spawn(survey::run(hub.clone()), conclude(hub.clone()))?,
        ];
        Ok(Arc::new(Self { hub, _tasks: tasks }))
    }
}

impl Hub {
    /// `held` is to count what is fetched for it.
    pub(super) fn enrol(&self, member: Member, link: &Arc<Link>, held: Held) -> Result<()> {
        self.links.lock().push(link.clone());
        self.arrivals.lock().push(Seat::new(member, link, held));
        self.expected.fetch_sub(1, SeqCst);
        self.nudge.notify_one();
        self.failure.lock().clone().map_or(Ok(()), Err)
    }

    pub(super) fn links(&self) -> Vec<Arc<Link>> {
        let mut links = self.links.lock();
        links.retain(|link| !link.has_left());
        links.clone()
    }
}

struct Reader {
    hub: Arc<Hub>,
    seats: Vec<Seat>,
    /// From the first look on. Its topic is read once it has a record.
    log: Option<Log>,
    log_feed: Option<Feed>,
}

impl Reader {
    async fn run(mut self) -> Result<()> {
        while self.hub.arrivals.lock().is_empty() {
            tokio::time::sleep(POLL_TIME).await;
        }
        let first_arrival = Instant::now();
        while self.hub.expected.load(SeqCst) > 0 && first_arrival.elapsed() < GATHERING_TIME {
            tokio::time::sleep(POLL_TIME).await;
        }
        loop {
            self.seats.append(&mut self.hub.arrivals.lock());
            self.seats.retain(|seat| !seat.link.has_left());
            let mut has_moved = false;
            for seat in &mut self.seats {
                match seat.fetch().await {
                    Ok(has_fetched) => has_moved |= has_fetched,
                    Err(error) => seat.link.fail(error),
                }
            }
            has_moved |= self.fetch_log().await?;
            has_moved |= self.step();
            match has_moved {
                true => tokio::task::yield_now().await,
                false => self.rest().await,
            }
        }
    }

    /// Where the members that are in step stand in the log.
    fn offset(&self) -> Option<i64> {
        self.seats.iter().find(|seat| seat.member.is_in_step).map(|seat| seat.member.offset())
    }

    fn wants_log(&self) -> bool {
        self.log.as_ref().zip(self.offset()).is_none_or(|(log, offset)| log.count_from(offset) < WINDOW)
    }

    async fn fetch_log(&mut self) -> Result<bool> {
        let (wants_log, offset) = (self.wants_log(), self.offset());
        let looks = self.seats.iter().filter_map(|seat| Some((seat, seat.member.looks.latest()?)));
        let Some((seat, look)) = looks.max_by_key(|(_, look)| look.seen) else { return Ok(false) };
        // Each transaction has two records.
        let log = self.log.get_or_insert_with(|| Log::new(look.log_first.max(look.log_end - 2 * WINDOW as i64)));
        if self.log_feed.is_none() && look.log_end > 0 {
            let mut feed = Feed::open(&seat.link.log_format, seat.held.account().memory()).await?;
            feed.assign(&[log.next], &[look.log_end]).await?;
            self.log_feed = Some(feed);
        }
        let Some(feed) = self.log_feed.as_mut().filter(|_| wants_log) else { return Ok(false) };
        let has_moved = feed.fill_log(log, &seat.link.diagnostics).await?;
        log.trim(offset.unwrap_or(log.next));
        Ok(has_moved)
    }

    async fn rest(&self) {
        let hungry = self.seats.iter().filter(|seat| Feed::is_wanted_by(&seat.member)).map(|seat| &seat.feed);
        let feeds = hungry.chain(self.wants_log().then_some(&self.log_feed)).flatten();
        let woken = tokio::time::timeout(POLL_TIME, self.hub.wake.notified()).map(drop).boxed();
        select_all(feeds.map(|feed| feed.consumer.ready(POLL_TIME).boxed()).chain([woken])).await;
    }

    /// Takes what can be taken, and passes on what there is room for. Tells whether that changed anything.
    fn step(&mut self) -> bool {
        let Some(log) = &self.log else { return false };
        let seats = &mut self.seats;
        seats.retain(|seat| !seat.link.has_left());
        let state = |seat: &Seat| (seat.member.last_progress, seat.member.position.offset, seat.member.is_in_step);
        let before: Vec<_> = seats.iter().map(state).collect();
        let count = seats.len();
        for Seat { member, held, .. } in seats.iter_mut() {
            member.room = (held.account().memory().share(1) / count).clamp(*ROOM.start(), *ROOM.end());
        }
        advance(&mut seats.iter_mut().map(|seat| &mut seat.member).collect::<Vec<_>>(), log);
        let (mut in_step, loading): (Vec<&mut Seat>, Vec<&mut Seat>) =
            seats.iter_mut().partition(|seat| seat.member.is_in_step);
        let mut has_given = give_epochs(&mut in_step);
        for seat in loading {
            has_given |= seat.give_freely();
        }
        let known = |member: &Member| member.looks.latest().filter(|look| member.knows(look)).map(|look| look.seen);
        let drained = in_step.iter().map(|seat| known(&seat.member)).min().flatten();
        let shared_bytes = (log.bytes() + self.log_feed.as_ref().map_or(0, Feed::queued_bytes)) / count.max(1);
        for seat in seats.iter_mut() {
            seat.answer(drained, log);
            seat.report(log, shared_bytes);
        }
        has_given || seats.iter().map(state).ne(before)
    }
}
