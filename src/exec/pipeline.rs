//! Filters, projections and limits one after another, on the thread that asks for their rows.

use super::epochwise::EpochLogic;
use super::limit::Limit;
use super::{RowErrors, Transform, predicate};
use crate::common::error::{Error, Result};
use crate::plan::functions::Slicer;
use crate::plan::{Expression, Node, Operation, Predicate};
use crate::repr::change::ChangeBatch;

pub struct Pipeline {
    stages: Vec<Stage>,
    /// Rows, each with the stage that takes them next. The last go first, so there is at most one batch for each stage.
    waiting: Vec<(usize, ChangeBatch)>,
}

enum Stage {
    Filter(Predicate),
    Project(Transform, Slicer),
    Limit(Limit),
}

impl Stage {
    fn apply(&mut self, changes: ChangeBatch) -> Result<Option<ChangeBatch>> {
        let output = match self {
            Self::Filter(test) => {
                let passing = predicate::evaluate(test, &changes.rows, test.on_error)?;
                match passing.count_set_bits() == changes.len() {
                    true => Some(changes),
                    false => Some(changes.filter(&passing.into())?),
                }
            }
            Self::Project(projection, _) => Some(projection.apply(changes, &mut RowErrors::fatal())?),
            Self::Limit(limit) => limit.absorb(changes)?,
        };
        Ok(output.filter(|changes| !changes.is_empty()))
    }
}

impl Pipeline {
    /// Whether the nodes are one scan, and stages that each take the rows of the one before. Deep expressions need
    /// a worker's stack.
    pub fn can_run(nodes: &[Node]) -> bool {
        let fits = |(at, node): (usize, &Node)| match node.operation {
            Operation::Scan(_) => at == 0,
            _ if node.inputs.len() != 1 || node.inputs[0] + 1 != at => false,
            Operation::Filter(ref test) => test.conjuncts.iter().all(|own| own.expression.is_shallow()),
            Operation::Project(ref expressions) => expressions.iter().all(Expression::is_shallow),
            Operation::Limit { .. } => true,
            _ => false,
        };
        nodes.iter().enumerate().all(fits)
    }

    /// The caller gives it the scan's rows.
    pub fn new(nodes: &[Node]) -> Result<Self> {
        let stage = |node: &Node| match &node.operation {
            Operation::Filter(predicate) => Ok(Stage::Filter(predicate.clone())),
            Operation::Project(expressions) => {
                let projection = Transform::Project(expressions.clone(), node.schema.clone());
                Ok(Stage::Project(projection, Slicer::starting_at(usize::MAX)))
            }
            &Operation::Limit { skip, fetch } => Ok(Stage::Limit(Limit::new(skip, fetch))),
            other => Err(Error::internal(format!("{} needs a dataflow", other.name()))),
        };
        Ok(Self { stages: nodes[1..].iter().map(stage).collect::<Result<_>>()?, waiting: Vec::new() })
    }

    /// Takes a batch through all stages in one piece. The caller must bound what that builds.
    pub fn apply(&mut self, mut changes: ChangeBatch) -> Result<Option<ChangeBatch>> {
        for stage in &mut self.stages {
            let Some(output) = stage.apply(changes)? else { return Ok(None) };
            changes = output;
        }
        Ok(Some(changes))
    }

    /// Whether a limit lets no further input through.
    pub fn is_satisfied(&self) -> bool {
        self.stages.iter().any(|stage| matches!(stage, Stage::Limit(limit) if limit.is_reached()))
    }

    pub fn is_empty(&self) -> bool {
        self.waiting.is_empty()
    }

    pub fn bytes(&self) -> usize {
        self.waiting.iter().map(|(_, changes)| changes.bytes()).sum()
    }

    /// For when it [is empty](Self::is_empty).
    pub fn push(&mut self, changes: ChangeBatch) {
        if !changes.is_empty() {
            self.waiting.push((0, changes));
        }
    }

    /// Takes a batch of bounded size through one stage, or gives one that has been through all.
    pub fn step(&mut self) -> Result<Option<ChangeBatch>> {
        let Some((at, changes)) = self.waiting.pop() else { return Ok(None) };
        let output = match self.stages.get_mut(at) {
            None => return Ok(Some(changes)),
            Some(Stage::Project(projection, slicer)) => {
                let (taken, output) = slicer
                    .next(changes.len(), |rows| projection.apply(changes.slice(0, rows), &mut RowErrors::fatal()))?;
                if taken < changes.len() {
                    self.waiting.push((at, changes.slice(taken, changes.len() - taken)));
                }
                Some(output)
            }
            Some(stage) => stage.apply(changes)?,
        };
        self.waiting.extend(output.map(|output| (at + 1, output)));
        Ok(None)
    }
}
