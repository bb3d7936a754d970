//! A MultiJoin as plain data: its stores, and the route that each change takes through them.
//!
//! A result has one *part* for each input: a row, a padding, or the outcome of a test for a match.
//! Each part is born and dies in some epoch. A result is emitted by its first part that was born or
//! died in this epoch, so the earlier parts must be alive in both this epoch and the last. The later
//! parts are read as of this epoch for a birth, and as of the last for a death.

use std::sync::Arc;

use arrow::datatypes::SchemaRef;
use serde::{Deserialize, Serialize};

use super::dataflow::{Emit, Predicate};
use super::marks::{Bound, MarkId, Threshold};
use super::window_join::WindowJoin;
use crate::plan::{Matching, StoreSpec};
use crate::repr::serial;
use crate::stats::{Shape, StepSet, bit};

#[derive(Debug, Serialize, Deserialize)]
pub struct JoinPlan {
    pub inputs: Vec<JoinInput>,
    pub routes: Vec<Route>,
    #[serde(with = "serial::schema")]
    pub schema: SchemaRef,
    /// At the end, all input is one epoch, and so nothing is padded that later finds a match.
    pub emit: Emit,
    /// Why this join is not fused with the one that reads it.
    #[serde(rename = "label_split")]
    pub split: Option<String>,
    /// By input, the columns by which it is divided among a cluster's nodes, which are none if it is copied to all.
    /// Without these, the centre does the join.
    pub division: Option<Vec<Vec<usize>>>,
    /// Whether all but its first input are joined as of processing time.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub has_lookups: bool,
    /// If its stores are shared with other queries.
    #[serde(default, skip_serializing_if = "Option::is_none", with = "serial::shared_option")]
    pub window: Option<Arc<WindowJoin>>,
}

impl JoinPlan {
    /// The indexes of an input that some of the routes probe. One may come several times.
    pub fn probed_indexes(&self, input: usize, is_taken: impl Fn(&Route) -> bool) -> impl Iterator<Item = usize> {
        let steps = self.routes.iter().filter(move |route| is_taken(route)).flat_map(|route| &route.steps);
        steps.filter(move |step| step.input == input).flat_map(|step| &step.accesses).map(|lookup| lookup.index)
    }

    /// Whether time alone can give it work.
    pub fn is_timed(&self) -> bool {
        self.window.is_some() || self.inputs.iter().any(|input| input.expiry.is_some() || input.store.time.is_searched)
    }
}

#[derive(Debug, Serialize, Deserialize)]
pub struct JoinInput {
    #[serde(rename = "label_name")]
    pub name: String,
    pub store: StoreSpec,
    /// For each index, its key as the query spells it.
    #[serde(rename = "label_keys")]
    pub keys: Vec<String>,
    pub expiry: Option<Threshold>,
    #[serde(rename = "label_bound")]
    pub bound: Bound,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Role {
    Inner,
    /// Its matches, or a padding where it has none.
    Left,
    Semi,
    Anti,
    /// Whether it has a match, as a column.
    Mark,
}

/// What starts a route.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Trigger {
    /// A row of the input is born or dies.
    Row,
    /// A key of the input gains its first match or loses its last. One changed row stands for the
    /// key, and this step, which probes the same input, finds the results that flip.
    OnMatchChange { step: usize },
    /// The watermark says that this step will find no more matches for a stored row of the input, and so its
    /// padding is born if it has none. Such a step has no flips that retract.
    OnWatermark { step: usize },
}

#[derive(Debug, Serialize, Deserialize)]
pub struct Route {
    pub arriving: usize,
    pub trigger: Trigger,
    #[serde(rename = "label_name")]
    pub name: String,
    /// In the order in which the query names them.
    pub steps: Vec<Step>,
    #[serde(with = "serial::shared")]
    pub shape: Arc<Shape>,
    pub classes: Vec<KeyClass>,
    pub checks: Vec<Check>,
    /// The conditions that can raise an error. They run last, so that no order decides whether they do.
    pub last_check: Option<Condition>,
    /// `None` is a column that this route always pads.
    pub output: Vec<Option<Cell>>,
    /// Whether it is taken only for the errors of its last check, and gives no result.
    #[serde(default)]
    pub only_reports: bool,
}

/// Where a partial result keeps the row of one input.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub enum Slot {
    Arriving,
    Step(usize),
}

/// A column of a partial result.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct Cell {
    pub slot: Slot,
    pub column: usize,
}

impl Cell {
    /// The column that tells whether a [`Role::Mark`] step found a match.
    pub const MARK: usize = usize::MAX;
}

pub fn steps_of(cells: &[Cell]) -> StepSet {
    cells.iter().fold(0, |set, cell| match cell.slot {
        Slot::Arriving => set,
        Slot::Step(step) => set | bit(step),
    })
}

/// Cells that are all equal in a result, so that any one that is bound can supply a key.
#[derive(Debug, Serialize, Deserialize)]
pub struct KeyClass {
    pub members: Vec<Cell>,
    pub matching: Matching,
}

#[derive(Debug, Serialize, Deserialize)]
pub struct Step {
    pub input: usize,
    pub role: Role,
    /// Whether the input comes before the arriving one, and so is read as of both epochs.
    pub earlier: bool,
    /// Parallel to the accesses in the route's shape.
    pub accesses: Vec<Lookup>,
    /// The part of an outer, semi or anti step's ON that its key does not cover.
    pub residual: Option<Condition>,
    /// Limits on the time that the input's rows are ordered by. The conditions are tested all the same.
    pub band: Vec<Limit>,
    pub deadline: Option<Deadline>,
    pub as_of: Option<AsOf>,
}

impl Step {
    /// The steps whose rows it reads, other than for its key.
    pub fn reads(&self) -> StepSet {
        let deadline = self.deadline.map_or(0, |deadline| steps_of(&[deadline.cell]));
        self.residual.as_ref().map_or(0, |residual| steps_of(&residual.cells)) | deadline
    }

    /// The time whose version this access goes straight to, if it can with the steps that are `known`.
    pub fn picks_version(&self, access: usize, known: StepSet) -> Option<Cell> {
        let can_pick =
            |as_of: &AsOf| as_of.index == self.accesses[access].index && steps_of(&[as_of.time]) & !known == 0;
        self.as_of.filter(can_pick).map(|as_of| as_of.time)
    }
}

/// A match's time is from `least` to `most` after the one in `cell`.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct Limit {
    pub cell: Cell,
    pub least: Option<i64>,
    pub most: Option<i64>,
}

/// A step's padding waits until `cell` is NULL or below `mark`.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct Deadline {
    pub cell: Cell,
    pub mark: MarkId,
}

/// The time whose version a step wants, and the index that lists each key's versions.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct AsOf {
    pub time: Cell,
    pub index: usize,
}

#[derive(Debug, Serialize, Deserialize)]
pub struct Lookup {
    pub index: usize,
    /// For each part of the index's key: its column, and the class that supplies a value for it.
    pub key: Vec<(usize, usize)>,
}

#[derive(Debug, Serialize, Deserialize)]
pub enum Check {
    Equal(Cell, Cell, Matching),
    Holds(Condition),
    /// The step's row is the version that held at this time.
    Version {
        step: usize,
        time: Cell,
    },
}

impl Check {
    pub fn cells(&self) -> Vec<Cell> {
        match self {
            Self::Equal(left, right, _) => vec![*left, *right],
            Self::Holds(condition) => condition.cells.clone(),
            Self::Version { step, time } => vec![Cell { slot: Slot::Step(*step), column: 0 }, *time],
        }
    }
}

/// A predicate over a batch whose columns are `cells`.
#[derive(Debug, Serialize, Deserialize)]
pub struct Condition {
    pub predicate: Predicate,
    pub cells: Vec<Cell>,
    #[serde(with = "serial::schema")]
    pub schema: SchemaRef,
    #[serde(rename = "label_text")]
    pub text: String,
}
