//! Gives one worker's share of a stateful operator its turns.

use std::cell::Cell;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant};

use timely::dataflow::operators::Capability;
use timely::scheduling::Activator;

use super::aside::{Aside, Deferred, TurnAside};
use super::message::Message;
use super::query::Query;
use super::render::{Port, set_alarm};
use crate::common::error::Result;
use crate::common::thread::spawn_thread;
use crate::common::work::is_long_step;
use crate::exec::{Meter, Operator, Outlet};
use crate::plan::NodeId;
use crate::plan::functions::in_a_hurry;
use crate::repr::change::{ChangeBatch, ENDED, Epoch};

/// How long an operator may keep its worker from the others, and from other queries.
const TURN: Duration = Duration::from_millis(1);

/// What is new to an operator.
#[derive(Default)]
pub(super) struct Arrivals {
    /// Each with its input and its epoch.
    pub messages: Vec<(usize, Epoch, Message)>,
    /// By input.
    pub frontiers: Vec<Epoch>,
}

impl Arrivals {
    fn take(&mut self) -> Self {
        Self { messages: std::mem::take(&mut self.messages), frontiers: self.frontiers.clone() }
    }

    /// Gives the earliest epoch that the operator may still have output for.
    fn give_to(self, operator: &mut dyn Operator, meter: &Meter, outlet: &mut dyn Outlet) -> Result<Epoch> {
        for (input, epoch, Message { changes, lease, .. }) in self.messages {
            drop(lease);
            meter.rows_in.fetch_add(changes.len() as u64, Relaxed);
            meter.busy.time(|| operator.accept(input, epoch, changes))?;
        }
        meter.busy.time(|| operator.work(&self.frontiers, outlet))?;
        Ok(self.frontiers.into_iter().chain(operator.unfinished()).min().unwrap_or(ENDED))
    }
}

struct Returned {
    operator: Box<dyn Operator>,
    deferred: Deferred,
    needed: Epoch,
}

pub(super) struct Runner {
    query: Arc<Query>,
    node: NodeId,
    port: Port,
    capability: Capability<Epoch>,
    activator: Activator,
    alarm: Cell<Option<Instant>>,
    /// Unless it is aside.
    operator: Option<Box<dyn Operator>>,
    aside: Option<Aside<Returned>>,
}

impl Runner {
    pub(super) fn new(
        query: &Arc<Query>,
        node: NodeId,
        operator: Box<dyn Operator>,
        port: Port,
        capability: Capability<Epoch>,
        activator: Activator,
    ) -> Self {
        let operator = Some(operator);
        Self { query: query.clone(), node, port, capability, activator, alarm: Cell::new(None), operator, aside: None }
    }

    /// Tells whether the operator has ended. While it is aside, the arrivals are left for later.
    pub(super) fn take_turn(&mut self, arrivals: &mut Arrivals) -> Result<bool> {
        let mut is_slow = false;
        if let Some(aside) = &self.aside {
            let Some(Returned { operator, deferred, needed }) = aside.outcome()? else { return Ok(false) };
            self.aside = None;
            self.operator = Some(operator);
            for (epoch, changes) in deferred.output {
                self.port.send(&self.capability.delayed(&epoch), changes);
            }
            if let Some(time) = deferred.alarm.get() {
                set_alarm(&self.activator, &self.alarm, time);
            }
            if self.advance(needed)? {
                return Ok(true);
            }
            is_slow = deferred.was_cut_short;
        }
        let Some(mut operator) = self.operator.take() else { return Ok(true) };
        let meter = self.port.meter.clone();
        if !is_slow {
            let mut turn = Turn { runner: self, started: Instant::now(), has_long_step: false };
            let needed;
            (needed, is_slow) = in_a_hurry(|| arrivals.take().give_to(&mut *operator, &meter, &mut turn));
            is_slow |= turn.has_long_step;
            let has_ended = needed.and_then(|needed| self.advance(needed));
            if !is_slow || !matches!(has_ended, Ok(false)) {
                self.operator = Some(operator);
                return has_ended;
            }
        }
        let arrivals = arrivals.take();
        let node = self.node;
        self.aside = Some(Aside::start(&self.query, move |query| {
            let mut turn = TurnAside::new(query, node);
            let needed = arrivals.give_to(&mut *operator, &meter, &mut turn)?;
            Ok(Returned { operator, deferred: turn.deferred, needed })
        })?);
        Ok(false)
    }

    /// Lets go of the epochs before `needed`, and tells whether those are all.
    fn advance(&mut self, needed: Epoch) -> Result<bool> {
        self.query.account.check()?;
        if needed != ENDED {
            self.capability.downgrade(&needed);
        }
        Ok(needed == ENDED)
    }
}

impl Drop for Runner {
    /// Freeing much state is a long step too.
    fn drop(&mut self) {
        if is_long_step(self.port.meter.state_rows.load(Relaxed) as usize, 0)
            && let Some(operator) = self.operator.take()
        {
            // Without a thread, it is freed here.
            let _ = spawn_thread("freeing", move || drop(operator));
        }
    }
}

/// One turn on the operator's worker.
struct Turn<'a> {
    runner: &'a mut Runner,
    started: Instant,
    has_long_step: bool,
}

impl Outlet for Turn<'_> {
    fn emit(&mut self, epoch: Epoch, changes: ChangeBatch) {
        self.runner.port.send(&self.runner.capability.delayed(&epoch), changes);
    }

    fn should_yield(&mut self) -> bool {
        let is_over = self.started.elapsed() >= TURN;
        if is_over {
            self.runner.activator.activate();
        }
        is_over
    }

    fn has_room(&mut self, epoch: Epoch) -> bool {
        self.runner.query.has_room(self.runner.node, epoch)
    }

    fn may_take_long(&mut self) -> bool {
        self.has_long_step = true;
        false
    }

    fn is_cancelled(&self) -> bool {
        self.runner.query.control.is_stopped()
    }

    fn wake_peers(&self) {
        self.runner.query.control.wake();
    }

    fn wake_after(&self, delay: Duration) {
        set_alarm(&self.runner.activator, &self.runner.alarm, Instant::now() + delay);
    }
}
