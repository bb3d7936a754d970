//! A mesh join as plain data. Its one input is the stream; it reads the table itself.

use std::sync::Arc;

use arrow::datatypes::SchemaRef;
use serde::{Deserialize, Serialize};

use super::dataflow::{Node, Predicate};
use crate::catalog::Relation;
use crate::plan::Matching;
use crate::repr::serial;

#[derive(Debug, Serialize, Deserialize)]
pub struct MeshPlan {
    #[serde(with = "super::linking")]
    pub table: Arc<Relation>,
    /// The relation's columns that are read.
    pub columns: Vec<usize>,
    /// The filters and projections that each piece of the table goes through.
    pub steps: Vec<Node>,
    pub keys: Vec<MeshKey>,
    /// The rest of a LEFT join's ON.
    pub residual: Option<MeshCondition>,
    /// Whether a stream row with no match is given with NULLs.
    pub pads: bool,
    pub output: Vec<Side>,
    #[serde(with = "serial::schema")]
    pub schema: SchemaRef,
}

/// A column of the stream, and one of the table after its steps.
#[derive(Debug, Serialize, Deserialize)]
pub struct MeshKey {
    pub stream: usize,
    pub table: usize,
    pub matching: Matching,
}

#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub enum Side {
    Stream(usize),
    Table(usize),
}

#[derive(Debug, Serialize, Deserialize)]
pub struct MeshCondition {
    pub predicate: Predicate,
    pub columns: Vec<Side>,
    #[serde(with = "serial::schema")]
    pub schema: SchemaRef,
}
