//! Gives a query whose join was shared its own place in its input, and its own rows.
//!
//! In format 1 a hidden query, the host, read the sources and stored the rows for all that shared its join. Each row ended
//! with a bit for every query that it counted for.

use std::path::Path;

use arrow::array::{AsArray, BooleanArray};
use arrow::datatypes::{DataType, UInt64Type};
use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::common::error::{Error, Explained, Result};
use crate::persist::StateFile;
use crate::plan::{NodeId, Operation, Plan};
use crate::state::{Frame, Frames, frames_of};

/// A query's place in a shared join. Those that were saved together name the same files.
#[derive(Clone, Serialize, Deserialize)]
pub(in crate::persist) struct Hosted {
    slot: usize,
    /// By input, where its columns were stored.
    stored: Vec<Vec<usize>>,
    /// By the host's source, the columns that it read.
    read: Vec<Vec<usize>>,
    #[serde(rename = "standing")]
    input_position: StateFile,
    /// The rows of each input, and then the statistics.
    state: Vec<StateFile>,
}

fn unfit() -> Error {
    Error::internal("a shared join's checkpoint does not fit the plan")
}

/// For each of the host's sources, the query's number for it. The host had them in the order of the join's inputs.
fn own_sources(plan: &Plan, join: NodeId) -> Vec<usize> {
    let mut sources = Vec::new();
    for mut node in plan.nodes[join].inputs.iter().map(|&input| &plan.nodes[input]) {
        while let Some(&input) = node.inputs.first() {
            node = &plan.nodes[input];
        }
        if let Operation::Scan(source) = node.operation
            && !sources.contains(&source)
        {
            sources.push(source);
        }
    }
    sources
}

impl Hosted {
    pub(in crate::persist) fn files(&self) -> impl Iterator<Item = &StateFile> {
        self.state.iter().chain([&self.input_position])
    }

    /// Each piece of the join's state, as the query would have saved it today.
    pub(super) fn state(&self, folder: &Path) -> Result<Vec<Frames>> {
        let (statistics, inputs) = self.state.split_last().ok_or_else(unfit)?;
        let mut pieces = Vec::new();
        for (file, stored) in inputs.iter().zip(&self.stored) {
            let (slot, stored) = (self.slot, stored.clone());
            let own_rows = move |frame: Result<Frame>| {
                let (kind, changes) = frame?.into_rows()?;
                let audiences = changes.rows.columns().last().ok_or_else(unfit)?;
                let audiences = arrow::compute::cast(audiences, &DataType::UInt64).explained()?;
                let is_own =
                    BooleanArray::from_unary(audiences.as_primitive::<UInt64Type>(), |set| set >> slot & 1 == 1);
                Ok(Frame::Rows(kind, changes.project(&stored)?.filter(&is_own)?))
            };
            pieces.push(Box::new(file.frames(folder)?.map(own_rows)) as Frames);
        }
        pieces.push(statistics.frames(folder)?);
        Ok(pieces)
    }

    /// The host's place in its input, with the query's sources and columns, and the counts of the query's `own` note.
    pub(super) fn input_position(
        &self,
        mut own: Value,
        (plan, join): (&Plan, NodeId),
        folder: &Path,
    ) -> Result<Frames> {
        let mut frames = self.input_position.frames(folder)?;
        let mut host: Value = frames.next().ok_or_else(unfit)??.read_note()?;
        let sources = own_sources(plan, join);
        let mut next_rows = |of_host: usize| {
            let (_, columns) = sources.get(of_host).and_then(|&own| plan.sources[own].read()).ok_or_else(unfit)?;
            let place = |column| self.read.get(of_host)?.iter().position(|read| read == column);
            let places: Vec<usize> = columns.iter().map(place).collect::<Option<_>>().ok_or_else(unfit)?;
            let (kind, changes) = frames.next().ok_or_else(unfit)??.into_rows()?;
            Ok::<_, Error>(Frame::Rows(kind, changes.project(&places)?))
        };
        let mut held_back = Vec::new();
        for (of_host, &source) in sources.iter().enumerate() {
            let place = host["sources"].get_mut(of_host).ok_or_else(unfit)?.take();
            if place["has_rows_held_back"] == true {
                held_back.push((source, next_rows(of_host)?));
            }
            *own["sources"].get_mut(source).ok_or_else(unfit)? = place;
        }
        held_back.sort_by_key(|(source, _)| *source);
        let mut rows: Vec<Frame> = held_back.into_iter().map(|(_, rows)| rows).collect();
        for delivery in host["inbox"].as_array_mut().into_iter().flatten() {
            for source in delivery["sources"].as_array_mut().into_iter().flatten() {
                let of_host = source.as_u64().ok_or_else(unfit)? as usize;
                rows.push(next_rows(of_host)?);
                *source = sources[of_host].into();
            }
        }
        own["inbox"] = host["inbox"].take();
        own["has_started"] = true.into();
        rows.insert(0, Frame::note(&own)?);
        Ok(frames_of(rows))
    }
}
