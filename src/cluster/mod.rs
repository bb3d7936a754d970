//! The requests that a cluster's centre makes of its followers, which have no definitions or clients of their own.
//!
//! A follower is sent a query's stored plan, and the definitions of what that reads.

pub mod shares;

use std::path::Path;

use serde::{Deserialize, Serialize};

use crate::catalog::{FileAccess, SavedPath};
use crate::common::error::{Error, Result};
use crate::connector::{SavedClock, SourceOffset, followed_folder};
use crate::dataflow::{Packed, SourceState};
use crate::persist::{Record, StateFile, StoredPlan};
use crate::plan::Plan;
use crate::repr::time::Reading;
use shares::Saving;

/// The centre writes a token to this file of the data folder, which every follower must find there.
pub const TOKEN_FILE: &str = "cluster";

#[derive(Serialize, Deserialize)]
pub enum Request {
    FindToken(String),
    /// A CREATE of a source that only this node can see.
    Inspect(String, PathContext),
    /// These are about the query with this number.
    Prepare(u64, Box<QueryAssignment>),
    /// With the files of its operators' state.
    Resume(u64, Vec<Reading>, Vec<StateFile>),
    Save(u64, Saving),
}

/// The folder that a statement's paths start from, and where they may lead.
#[derive(Clone, Serialize, Deserialize)]
pub struct PathContext {
    pub base: SavedPath,
    pub access: FileAccess,
}

impl PathContext {
    pub fn new(base: &Path, access: FileAccess) -> Self {
        Self { base: SavedPath::new(base, Path::new("")), access }
    }
}

#[derive(Clone, Serialize, Deserialize)]
pub struct QueryAssignment {
    pub plan: StoredPlan,
    pub settings: std::collections::BTreeMap<String, String>,
    pub paths: PathContext,
    pub definitions: Vec<Definition>,
    pub is_saved: bool,
    /// By source: if it is resumed, and otherwise.
    pub source_states: Option<Vec<SentSourceState>>,
    pub starts: Vec<Option<SourceOffset>>,
}

#[derive(Clone, Serialize, Deserialize)]
pub struct Definition {
    pub record: Record,
    pub paths: PathContext,
    /// For a materialized view, whether it retracts and whether it grows.
    pub maintained: Option<(bool, bool)>,
}

/// An offset's own rows are not written with it.
#[derive(Clone, Serialize, Deserialize)]
pub struct SentSourceState(Option<SourceOffset>, Option<Packed>, Option<SavedClock>);

pub fn send_source_states(source_states: &[SourceState]) -> Result<Vec<SentSourceState>> {
    let sent = |(source_offset, clock): &SourceState| {
        let rows = source_offset
            .as_ref()
            .and_then(|source_offset| source_offset.held_back.as_ref())
            .map(Packed::of)
            .transpose()?;
        Ok(SentSourceState(source_offset.clone(), rows, clock.clone()))
    };
    source_states.iter().map(sent).collect()
}

pub fn receive_source_states(source_states: Vec<SentSourceState>) -> Result<Vec<SourceState>> {
    let received = |SentSourceState(mut source_offset, rows, clock): SentSourceState| {
        if let Some(source_offset) = &mut source_offset {
            source_offset.held_back = rows.map(Packed::open).transpose()?;
        }
        Ok((source_offset, clock))
    };
    source_states.into_iter().map(received).collect()
}

/// What a node has made of a query assignment. All must make the same.
#[derive(Serialize, Deserialize)]
pub struct PlanDigest {
    /// A hash of where it would run each part of the plan.
    layout: u64,
    /// For each source that is divided, its name and what [`followed_folder`] gives.
    folders: Vec<(String, Option<u64>)>,
}

impl PlanDigest {
    pub fn of(plan: &Plan, node: usize) -> Self {
        let is_divided = |number: usize| {
            plan.layout.as_ref().and_then(|layout| layout.part(number, node)).is_some_and(|(_, parts)| parts > 1)
        };
        let divided = plan.sources.iter().enumerate().filter(|(number, _)| is_divided(*number));
        let relations = divided.filter_map(|(_, source)| source.read());
        let folders =
            relations.map(|(relation, _)| (relation.name.clone(), relation.source().and_then(followed_folder)));
        Self { layout: layout_hash(plan), folders: folders.collect() }
    }

    pub fn check_against(&self, other: &Self) -> Result<()> {
        if self.layout != other.layout {
            let error = Error::new("the nodes would divide the query differently");
            return Err(error.help("give them the same build of plait, and the same environment"));
        }
        let disputed = self.folders.iter().zip(&other.folders).find(|(own, other)| own != other);
        disputed.map_or(Ok(()), |((name, _), _)| {
            Err(Error::new(format!("the nodes do not see the same folder for the files that `{name}` follows"))
                .help("mount one file system on them all, or pin the source with node = 'name'"))
        })
    }
}

fn layout_hash(plan: &Plan) -> u64 {
    let layout = plan.layout.as_ref().map(|layout| (layout.cores, &layout.readers, &layout.hops));
    twox_hash::XxHash64::oneshot(0, format!("{layout:?}").as_bytes())
}
