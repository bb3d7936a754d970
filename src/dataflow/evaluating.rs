//! Runs filters and projections, whose expressions can be slow or can build far more than they are given.
//!
//! Most batches are done at once, on the worker. One that proves too much is done [aside](super::aside), a projection's
//! in slices. The operator pauses while its large output has not been taken, so a small input never becomes a large
//! backlog.

use std::collections::VecDeque;
use std::sync::Arc;
use std::sync::atomic::Ordering::{Relaxed, SeqCst};
use std::time::{Duration, Instant};

use arrow::datatypes::SchemaRef;
use timely::dataflow::channels::pact::Pipeline;
use timely::dataflow::channels::pushers::Output;
use timely::dataflow::operators::Capability;
use timely::dataflow::operators::generic::builder_rc::OperatorBuilder;
use timely::progress::operate::FrontierInterest;

use super::aside::Aside;
use super::control::Budget;
use super::message::Message;
use super::query::Query;
use super::render::{Edge, Wiring, guarded};
use crate::common::error::Result;
use crate::exec::{Meter, RowErrors};
use crate::plan::functions::{Slicer, attempt, in_a_hurry};
use crate::repr::change::{Epoch, MAX_BATCH_BYTES};

/// Long enough for a source's piece, which is best finished while it is in the cache.
const TURN: Duration = Duration::from_millis(10);
/// Output up to so many times its input's size is in flight under the input's lease.
const MAX_GROWTH: usize = 4;

type Apply = dyn Fn(Message, &mut RowErrors) -> Result<Message> + Send + Sync;

/// What an operator does to each batch.
pub(super) struct Evaluation {
    pub apply: Box<Apply>,
    /// Whether its output can be larger than its input.
    pub builds: bool,
    /// Whether it is the first part of its plan node, and the last.
    pub counts_input: bool,
    pub counts_output: bool,
}

impl Evaluation {
    /// The errors go with the output, since an attempt may be given up and made again.
    fn run(&self, mut message: Message, query: &Query, schema: &SchemaRef) -> Result<(Message, RowErrors)> {
        let provenance = if self.builds { message.provenance.take() } else { message.provenance.clone() };
        let mut errors = query.errors.collector(schema).with_provenance(provenance);
        Ok(((self.apply)(message, &mut errors)?, errors))
    }
}

/// What was made of a batch, or of its first rows.
struct Progress {
    rows: usize,
    output: Vec<(Message, RowErrors)>,
    slicer: Option<Slicer>,
}

struct Task {
    capability: Capability<Epoch>,
    message: Message,
    /// If its first rows have been done.
    slicer: Option<Slicer>,
}

struct Evaluator {
    query: Arc<Query>,
    meter: Arc<Meter>,
    evaluation: Arc<Evaluation>,
    /// Of its input, for the errors to name their rows by.
    schema: SchemaRef,
    output: Output<Epoch, Vec<Message>>,
    /// In order of epoch, and then of arrival.
    waiting: VecDeque<Task>,
    current: Option<Task>,
    aside: Option<Aside<Progress>>,
    /// Output that has outgrown its input and has not been taken, once there has been any.
    grown: Option<Arc<Budget>>,
}

enum Pause {
    Idle,
    TurnOver,
    UntilWoken,
}

impl<'s> Wiring<'s, '_> {
    pub(super) fn evaluating(&mut self, edge: Edge<'s>, evaluation: Evaluation) -> Edge<'s> {
        let mut builder = OperatorBuilder::new("Evaluating".into(), self.scope);
        let mut input = builder.new_input(edge, Pipeline);
        builder.set_notify_for(0, FrontierInterest::Never);
        let (output, edge) = builder.new_output();
        let activator = self.scope.activator_for(builder.operator_info().address);
        let query = self.query.clone();
        let sleepers = self.sleepers.clone();
        let mut evaluator = Evaluator {
            query: query.clone(),
            meter: self.meter(),
            evaluation: Arc::new(evaluation),
            schema: query.plan.nodes[query.plan.nodes[self.node].inputs[0]].schema.clone(),
            output,
            waiting: VecDeque::new(),
            current: None,
            aside: None,
            grown: None,
        };
        builder.build(|_| {
            move |_| {
                input.for_each(|stamp, messages| {
                    let Some(capability) = stamp.retain_least(0) else { return };
                    for message in messages.drain(..) {
                        let at = evaluator.waiting.partition_point(|task| task.capability.time() <= capability.time());
                        evaluator.waiting.insert(at, Task { capability: capability.clone(), message, slicer: None });
                    }
                });
                match guarded(&query, || evaluator.take_turn()) {
                    Some(Pause::Idle) => {}
                    Some(Pause::TurnOver) => activator.activate(),
                    Some(Pause::UntilWoken) => sleepers.add(&activator),
                    None if query.control.holds_on.load(SeqCst) => sleepers.add(&activator),
                    None => evaluator.abandon(),
                }
            }
        });
        edge
    }
}

impl Evaluator {
    fn abandon(&mut self) {
        self.waiting.clear();
        self.current = None;
        self.aside = None;
    }

    fn take_turn(&mut self) -> Result<Pause> {
        let started = Instant::now();
        loop {
            if let Some(aside) = &self.aside {
                let Some(progress) = aside.outcome()? else { return Ok(Pause::UntilWoken) };
                self.aside = None;
                self.pass_on(progress)?;
            }
            let Some(epoch) = self.waiting.front().map(|task| *task.capability.time()) else { return Ok(Pause::Idle) };
            if self.must_wait(epoch) {
                return Ok(Pause::UntilWoken);
            }
            if started.elapsed() >= TURN {
                return Ok(Pause::TurnOver);
            }
            self.current = self.waiting.pop_front();
            self.begin()?;
        }
    }

    fn must_wait(&mut self, epoch: Epoch) -> bool {
        let Some(grown) = &self.grown else { return false };
        // Output waits for the earlier epochs to pass the sink, or it would pile up in between.
        let is_early = epoch > self.query.control.completed();
        if is_early {
            // Those may need the room in flight.
            for task in &mut self.waiting {
                task.message.lease = None;
            }
        }
        is_early || grown.is_spent()
    }

    fn begin(&mut self) -> Result<()> {
        let Some(Task { message, slicer, .. }) = &self.current else { return Ok(()) };
        let rows = message.changes.len();
        if slicer.is_none() {
            let apply = || self.meter.busy.time(|| self.evaluation.run(message.clone(), &self.query, &self.schema));
            if let Some(output) = in_a_hurry(|| attempt(apply)).0? {
                return self.pass_on(Progress { rows, output: vec![output], slicer: None });
            }
        }
        let (evaluation, meter) = (self.evaluation.clone(), self.meter.clone());
        let message = Message { lease: None, ..message.clone() };
        let slicer = slicer.unwrap_or(Slicer::starting_at(1));
        let schema = self.schema.clone();
        let work = move |query: &Query| match evaluation.builds {
            true => first_slices(|slice| evaluation.run(slice, query, &schema), &message, slicer),
            false => Ok(Progress { rows, output: vec![evaluation.run(message, query, &schema)?], slicer: None }),
        };
        self.aside = Some(Aside::start(&self.query, move |query| meter.busy.time(|| work(query)))?);
        Ok(())
    }

    /// Sends the current task's output, and has the rest of it wait.
    fn pass_on(&mut self, Progress { rows, output, slicer }: Progress) -> Result<()> {
        let Some(task) = &self.current else { return Ok(()) };
        if self.evaluation.counts_input {
            self.meter.rows_in.fetch_add(rows as u64, Relaxed);
        }
        for (mut message, errors) in output {
            self.query.errors.report(*task.capability.time(), errors)?;
            if message.changes.is_empty() {
                continue;
            }
            if self.evaluation.counts_output {
                self.meter.rows_out.fetch_add(message.changes.len() as u64, Relaxed);
            }
            message.lease.clone_from(&task.message.lease);
            let bytes = if self.evaluation.builds { message.changes.bytes() } else { 0 };
            if slicer.is_some() || bytes > MAX_GROWTH * message.lease.as_ref().map_or(0, |lease| lease.bytes) {
                let grown = self.grown.get_or_insert_with(|| Budget::of(MAX_BATCH_BYTES, &self.query.control.waker));
                message.lease = Some(Arc::new(grown.counted_lease(bytes, &self.query.account)?));
            }
            self.output.activate().give(&task.capability, &mut vec![message]);
        }
        if let Some(mut task) = self.current.take().filter(|task| rows < task.message.changes.len()) {
            task.message.changes = task.message.changes.slice(rows, task.message.changes.len() - rows);
            task.slicer = slicer;
            let at = self.waiting.partition_point(|other| other.capability.time() < task.capability.time());
            self.waiting.insert(at, task);
        }
        Ok(())
    }
}

/// About a batch of output.
fn first_slices(
    run: impl Fn(Message) -> Result<(Message, RowErrors)>,
    message: &Message,
    mut slicer: Slicer,
) -> Result<Progress> {
    let mut output = Vec::new();
    let mut rows = 0;
    let mut bytes = 0;
    while rows < message.changes.len() && bytes < MAX_BATCH_BYTES / 2 {
        let apply = |len| run(Message { changes: message.changes.slice(rows, len), ..message.clone() });
        let (len, made) = slicer.next(message.changes.len() - rows, apply)?;
        rows += len;
        bytes += made.0.changes.bytes();
        output.push(made);
    }
    Ok(Progress { rows, output, slicer: Some(slicer) })
}
