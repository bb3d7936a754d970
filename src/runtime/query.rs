//! A running query, as its workers and its owner see it.

use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, Weak};
use std::thread::Thread;
use std::time::Duration;

use parking_lot::Mutex;

use super::control::{Control, Status};
use super::feed::Feed;
use super::intake::{Delivery, Inlet, Intake};
use super::sink::{Destination, Sink};
use crate::catalog::Settings;
use crate::change::ChangeBatch;
use crate::connector::Source;
use crate::error::{Error, Result};
use crate::exec::{self, Instance, JoinMonitor, Meter};
use crate::planner::{Operation, Plan};

/// Where one of a plan's sources gets its rows.
pub enum Input {
    Reader {
        source: Box<dyn Source>,
        is_table: bool,
    },
    /// These rows, and no more.
    Fixed(Vec<ChangeBatch>),
    /// These columns of a table, a view or a stream: the rows it has, and then its changes.
    Subscription {
        feed: Arc<Feed>,
        columns: Vec<usize>,
    },
}

pub struct Query {
    /// A query reads only from queries with lower numbers.
    pub(super) number: u64,
    pub plan: Plan,
    /// By plan node.
    pub meters: Vec<Arc<Meter>>,
    pub monitors: Vec<Option<Arc<JoinMonitor>>>,
    pub(super) batch_rows: usize,
    pub(super) control: Control,
    pub(super) intake: Mutex<Intake>,
    pub(super) sink: Sink,
}

impl Query {
    pub(super) fn new(
        number: u64,
        plan: Plan,
        inputs: Vec<Input>,
        destination: Destination,
        settings: &Settings,
        threads: Vec<Thread>,
    ) -> Result<(Arc<Self>, Vec<Instance>)> {
        let meters: Vec<Arc<Meter>> = plan.nodes.iter().map(|_| Arc::default()).collect();
        let instance = |(node, meter)| exec::instantiate(&plan, node, settings, threads.len(), meter);
        let instances: Vec<Instance> = plan.nodes.iter().zip(&meters).map(instance).collect::<Result<_>>()?;
        let monitors = instances.iter().map(Instance::monitor).collect();

        let (mut inlets, mut first, mut subscriptions) = (Vec::new(), Delivery::default(), Vec::new());
        for (number, input) in inputs.into_iter().enumerate() {
            inlets.push(match input {
                Input::Reader { source, is_table } => Inlet::reader(source, is_table),
                Input::Fixed(batches) => {
                    first.parts.extend(batches.into_iter().map(|changes| (number, changes)));
                    Inlet::Feed { has_ended: true }
                }
                Input::Subscription { feed, columns } => {
                    subscriptions.push((number, feed, columns));
                    Inlet::Feed { has_ended: false }
                }
            });
        }
        let control = Control::new(threads);
        let sink = Sink::new(destination, &control);
        let intake = Mutex::new(Intake::new(inlets, first));
        let query =
            Arc::new(Self { number, plan, meters, monitors, batch_rows: settings.batch_rows, control, intake, sink });
        for (source, feed, columns) in subscriptions {
            feed.subscribe(Subscriber { query: Arc::downgrade(&query), source, columns })?;
        }
        Ok((query, instances))
    }

    /// How it stands, and how long it has run.
    pub fn status(&self) -> (Status, Duration) {
        self.control.status()
    }

    pub(super) fn stop(&self, status: Status) {
        if self.control.stop() {
            self.intake.lock().release();
            self.sink.close(&status);
            self.control.conclude(status);
        }
    }

    pub(super) fn fail(&self, error: Error) {
        self.stop(Status::Failed(error));
    }

    pub fn cancel(&self) {
        self.stop(Status::Cancelled);
    }

    /// Insertions less retractions.
    pub fn result_rows(&self) -> i64 {
        self.sink.result_rows()
    }

    pub fn input_rows(&self) -> u64 {
        let scans =
            self.plan.nodes.iter().zip(&self.meters).filter(|(node, _)| matches!(node.operation, Operation::Scan(_)));
        scans.map(|(_, meter)| meter.rows_out.load(Relaxed)).sum()
    }

    /// How far along its files and generators are, if it has any.
    pub fn progress(&self) -> Option<f64> {
        self.intake.lock().progress()
    }

    /// Whether its result shows all that its sources hold now.
    pub fn is_caught_up(&self) -> bool {
        let intake = self.intake.lock();
        self.control.has_concluded() || intake.is_waiting_for_input() && self.control.completed() >= intake.epoch()
    }

    /// Whether its result shows the rows that its tables and views had when it started, or that
    /// would mean waiting for a file.
    pub fn has_settled_in(&self) -> bool {
        let intake = self.intake.lock();
        self.control.has_concluded() || !intake.has_feeds() || intake.is_reading_tables() || self.sink.last_commit() > 0
    }

    pub fn shows_commit(&self, commit: u64) -> bool {
        self.control.has_concluded() || self.sink.last_commit() >= commit
    }

    /// Tells whether `condition` holds, after waiting at most `timeout` for the query to advance.
    pub fn wait_for(&self, timeout: Duration, condition: impl Fn(&Self) -> bool) -> bool {
        let seen = self.control.completed();
        condition(self) || {
            self.control.await_change(seen, timeout);
            condition(self)
        }
    }
}

/// One source of a query, which a feed gives these columns to.
pub(super) struct Subscriber {
    pub query: Weak<Query>,
    pub source: usize,
    pub columns: Vec<usize>,
}

impl Subscriber {
    pub(super) fn running(&self) -> Option<Arc<Query>> {
        self.query.upgrade().filter(|query| !query.control.is_stopped())
    }

    pub(super) fn project(&self, batches: &[ChangeBatch]) -> Result<Vec<ChangeBatch>> {
        batches.iter().map(|changes| changes.project(&self.columns)).collect()
    }
}
