//! A window join whose stores and probes serve all queries that join the same streams on the same keys.
//!
//! Each query runs its own dataflow, with its own epochs and watermarks, and is [attached](attachment) to the join. A
//! stored row has a bit for each query that has brought it ([`rows`]), so no query sees another's rows, and queries need
//! not have come equally far. The epochs that are ready at the same time make one [`round`]. Its rows then scan the
//! windows a slice at a time ([`agenda`]), once for all its queries, and a small window need not wait for a large one.

mod agenda;
mod attachment;
mod interning;
mod lens;
mod outbox;
mod priority;
mod registry;
mod round;
mod rows;
mod saving;
mod value_column;
mod windows;

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant};

use parking_lot::{Mutex, RwLock};

use super::core::Core;
use super::probe::Probe;
use crate::catalog::Settings;
use crate::common::error::{Error, Result};
use crate::common::memory::Account;
use crate::common::thread::catching_panics;
use crate::common::work::uninterrupted;
use crate::exec::{Meter, Outlet};
use crate::repr::change::{ChangeBatch, Epoch};
use crate::stats::{bit, members};
use agenda::{Agenda, Begun, Next, Scan};
use attachment::Attachment;
pub use attachment::{SharedJoinHandle, instantiate};
pub(super) use lens::Lens;
pub use registry::SharedJoins;
use rows::SharedRows;

/// A bit for each slot of a join.
type QuerySet = u64;

pub const MAX_QUERIES: usize = QuerySet::BITS as usize;

/// How often a restore looks whether the stores have become free.
const RESTORE_POLL_TIME: Duration = Duration::from_millis(1);

struct State {
    /// By slot.
    attached: Vec<Option<Arc<Attachment>>>,
    /// The slots of queries that have gone, whose bits the rows still have.
    departed: QuerySet,
    agenda: Agenda,
    /// Whether a worker is changing the stores.
    is_writing: bool,
    /// Whether rows may have expired since the stores were last changed.
    is_untidy: bool,
    failure: Option<Error>,
}

pub struct SharedJoin {
    /// Its stores have each row's time and keys.
    core: Core,
    settings: Settings,
    /// By input. They change only while no scan has begun.
    inputs: Arc<RwLock<Vec<SharedRows>>>,
    account: Account,
    /// For what is on disk.
    meter: Arc<Meter>,
    state: Mutex<State>,
}

impl State {
    fn queries(&self) -> impl Iterator<Item = &Arc<Attachment>> {
        self.attached.iter().flatten()
    }

    fn wake_all(&self) {
        self.queries().for_each(|query| query.wake());
    }
}

impl SharedJoin {
    /// Their numbers, lowest first.
    pub fn queries(&self) -> Vec<u64> {
        let mut numbers: Vec<u64> = self.state.lock().queries().map(|query| query.number).collect();
        numbers.sort_unstable();
        numbers
    }

    pub fn settings(&self) -> &Settings {
        &self.settings
    }

    pub fn account(&self) -> &Account {
        &self.account
    }

    fn detach(&self, query: &Arc<Attachment>) {
        let state = &mut *self.state.lock();
        if state.attached[query.slot].take_if(|attached| Arc::ptr_eq(attached, query)).is_some() {
            query.outbox.close();
            state.departed |= bit(query.slot);
            state.agenda.set_queries(&state.attached);
        }
        // The others go on with what was begun on its turns.
        state.wake_all();
    }

    /// Does one thing for any of its queries, and tells whether there was any. The query on whose turn that happens may
    /// be cancelled meanwhile, which must not harm the others.
    fn step(&self, outlet: &mut dyn Outlet) -> Result<bool> {
        uninterrupted(|| catching_panics(|| self.try_step(outlet))).inspect_err(|error| self.fail(error))
    }

    fn fail(&self, error: &Error) {
        let state = &mut *self.state.lock();
        state.failure.get_or_insert_with(|| error.clone());
        state.wake_all();
    }

    fn try_step(&self, outlet: &mut dyn Outlet) -> Result<bool> {
        let mut state = self.state.lock();
        if let Some(error) = &state.failure {
            return Err(error.clone());
        }
        if state.is_writing {
            return Ok(false);
        }
        let due = match round::due(&state, Instant::now()) {
            Ok(due) => due,
            Err(wait) => {
                outlet.wake_after(wait);
                Vec::new()
            }
        };
        let wants_to_write = !due.is_empty() || state.departed != 0;
        if state.agenda.is_still() && (wants_to_write || state.is_untidy && state.agenda.pending.is_empty()) {
            state.is_writing = true;
            let is_untidy = std::mem::take(&mut state.is_untidy) || state.departed != 0;
            drop(state);
            if is_untidy {
                self.tidy()?;
            }
            self.admit(&due)?;
            self.measure();
            self.shed_widest_if_short();
            self.state.lock().is_writing = false;
            outlet.wake_peers();
            return Ok(true);
        }
        let Some(next) = state.agenda.next(wants_to_write) else {
            // By then, a query that has no room is no longer waited for.
            if state.agenda.has_queued() || !state.agenda.is_still() {
                outlet.wake_after(outbox::PATIENCE);
            }
            return Ok(false);
        };
        drop(state);
        self.scan(next, outlet)?;
        Ok(true)
    }

    fn scan(&self, next: Next, outlet: &mut dyn Outlet) -> Result<()> {
        let Begun { scan, mut probe } = match next {
            Next::Begin(scan, start) => {
                Begun { probe: Probe::new(&self.core, Lens::seeds(self, &scan, start)?)?, scan }
            }
            Next::GoOn(begun) => *begun,
        };
        let is_over = probe.run(&self.core, scan.round.number, &mut ScanOutlet { outlet, scan: &scan })?;
        let agenda = &mut self.state.lock().agenda;
        if is_over {
            agenda.finish(Begun { scan, probe });
        } else {
            agenda.pause(Begun { scan, probe });
        }
        Ok(())
    }

    /// Changes the stores from outside a worker's turn.
    fn write_when_still<T>(&self, write: impl FnOnce(&mut [SharedRows]) -> Result<T>) -> Result<T> {
        loop {
            let mut state = self.state.lock();
            if let Some(error) = &state.failure {
                return Err(error.clone());
            }
            if state.agenda.is_still() && !std::mem::replace(&mut state.is_writing, true) {
                break;
            }
            drop(state);
            std::thread::sleep(RESTORE_POLL_TIME);
        }
        let written = uninterrupted(|| catching_panics(|| write(&mut self.inputs.write())));
        self.measure();
        let written = written.inspect_err(|error| self.fail(error));
        let state = &mut *self.state.lock();
        state.is_writing = false;
        state.is_untidy = true;
        state.wake_all();
        written
    }

    /// Forgets the queries that have gone, and the rows that neither a scan that waits nor an epoch to come can match.
    fn tidy(&self) -> Result<()> {
        let (departed, needs, mut rows_in_use) = {
            let state = &mut *self.state.lock();
            state.agenda.forget(state.departed);
            let needs: Vec<_> = state.queries().map(|query| state.agenda.need_of(query)).collect();
            (state.departed, needs, state.agenda.take_rows_in_use())
        };
        for (input, rows) in self.inputs.write().iter_mut().enumerate() {
            for slot in members(departed) {
                rows.forget(slot);
            }
            let mut in_use: Vec<_> = rows_in_use.iter_mut().map(|(_, inputs)| &mut inputs[input]).collect();
            rows.expire(input, &needs, &mut in_use)?;
        }
        let state = &mut *self.state.lock();
        state.agenda.return_rows_in_use(rows_in_use);
        state.departed &= !departed;
        Ok(())
    }

    /// Has each query's meter show the size of the stores.
    fn measure(&self) {
        let (mut rows, mut bytes) = (0, 0);
        for (input, shared) in self.inputs.read().iter().enumerate() {
            self.core.monitor.measure_store(input, &self.core);
            rows += shared.unexpired() as u64;
            bytes += shared.measure() as u64;
        }
        for query in self.state.lock().queries() {
            query.meter.state_rows.store(rows, Relaxed);
            query.meter.state_bytes.store(bytes, Relaxed);
            query.meter.spilled_bytes.store(self.meter.spilled_bytes.load(Relaxed), Relaxed);
        }
    }

    /// When memory is exhausted, the query with the widest window is the one at fault.
    fn shed_widest_if_short(&self) {
        let Err(error) = self.account.check() else { return };
        let widest = self.state.lock().queries().max_by_key(|query| (query.join().span(), query.number)).cloned();
        if let Some(widest) = widest {
            widest.fail(error);
            self.detach(&widest);
        }
    }
}

/// The outlet of a scan, whose room is that of its queries.
struct ScanOutlet<'a> {
    outlet: &'a mut dyn Outlet,
    scan: &'a Scan,
}

impl Outlet for ScanOutlet<'_> {
    fn emit(&mut self, epoch: Epoch, changes: ChangeBatch) {
        self.outlet.emit(epoch, changes);
    }

    fn should_yield(&mut self) -> bool {
        self.outlet.should_yield()
    }

    fn has_room(&mut self, _: Epoch) -> bool {
        self.scan.may_go_on()
    }

    fn is_cancelled(&self) -> bool {
        false
    }

    fn wake_peers(&self) {
        self.outlet.wake_peers();
    }

    fn wake_after(&self, delay: Duration) {
        self.outlet.wake_after(delay);
    }
}
