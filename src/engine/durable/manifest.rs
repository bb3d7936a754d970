//! What the manifest says: every definition, and where the state of each is.

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};

use crate::catalog::{Relation, Settings};
use crate::connector::{Findings, Pieces, SavedPath};
use crate::engine::Session;
use crate::engine::resolver::Answers;
use crate::error::{Error, Result};
use crate::sql::{self, Definition, Statement};
use crate::state::files::{Extent, FileId, Manifest};

/// Rises when the planner would give a saved query other state. It is saved with each query, so that a later
/// release can tell which plan a checkpoint belongs to.
const PLANNER_REVISION: u32 = 1;

/// Relations are numbered in the order of their creation, and no number is used twice.
pub(super) type RelationId = u64;

#[derive(Clone, Default, Serialize, Deserialize)]
pub(super) struct Contents {
    pub last_relation: RelationId,
    /// No commit that a relation has is later.
    pub last_commit: u64,
    /// Oldest first.
    pub logs: Vec<FileId>,
    pub relations: BTreeMap<RelationId, Saved>,
}

#[derive(Clone, Serialize, Deserialize)]
pub(super) struct Saved {
    pub definition: Record,
    pub checkpoint: Checkpoint,
}

/// All that it takes to define a relation again, as it was, without looking at its source.
#[derive(Clone, Serialize, Deserialize)]
pub(in crate::engine) struct Record {
    pub name: String,
    /// `None` for a table that was made from a query.
    pub sql: Option<String>,
    planner: u32,
    settings: BTreeMap<String, String>,
    /// The working folder, from the data folder if that was inside it.
    base: SavedPath,
    pub findings: Findings,
    pub reads: Vec<String>,
    pub answers: Answers,
    /// Tells a sink's files and transactions from any other's.
    pub token: String,
}

#[derive(Clone, Default, Serialize, Deserialize)]
pub(super) struct Checkpoint {
    /// The last commit that it has, or has been told of.
    pub commit: u64,
    /// Whether later commits can change it.
    pub reads_log: bool,
    pub is_finished: bool,
    /// For a view, how often it had changed.
    pub publications: u64,
    /// The same, of each view that it reads.
    pub publications_read: BTreeMap<RelationId, u64>,
    pub pieces: Pieces,
    /// Where a query was in its input.
    pub standing: Option<StateFile>,
    pub state: Vec<StateFile>,
    /// If a host did its join. The state of its own nodes up to that is then left out.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub hosted: Option<Hosted>,
    /// By outpost and by piece of its operators' state, the rows that the centre did not have.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub shares: Vec<Vec<Option<StateFile>>>,
}

/// A query's place in a shared join. Those that were saved together name the same files.
#[derive(Clone, Serialize, Deserialize)]
pub(super) struct Hosted {
    pub slot: usize,
    /// By input, where its columns are stored.
    pub stored: Vec<Vec<usize>>,
    /// By source, the columns that the host reads.
    pub read: Vec<Vec<usize>>,
    pub standing: StateFile,
    pub state: Vec<StateFile>,
    /// The number of the query that wrote the files, which alone may add to them.
    #[serde(skip)]
    pub host: Option<u64>,
}

impl Checkpoint {
    fn files(&self) -> impl Iterator<Item = &StateFile> {
        let shared = self.hosted.iter().flat_map(|hosted| hosted.state.iter().chain([&hosted.standing]));
        self.state.iter().chain(&self.standing).chain(shared).chain(self.shares.iter().flatten().flatten())
    }
}

#[derive(Clone, Serialize, Deserialize)]
pub(in crate::engine) struct StateFile {
    pub shape: String,
    pub file: FileId,
    #[serde(flatten)]
    pub extent: Extent,
}

impl Manifest for Contents {
    fn files(&self) -> BTreeSet<FileId> {
        let state = self.relations.values().flat_map(|saved| saved.checkpoint.files());
        state.map(|state| state.file).chain(self.logs.iter().copied()).collect()
    }
}

impl Record {
    pub(in crate::engine) fn new(
        relation: &Relation,
        sql: Option<&str>,
        session: &Session,
        answers: Answers,
        token: String,
        folder: &Path,
    ) -> Self {
        let upwards = folder.strip_prefix(&session.base).map(|inside| inside.iter().map(|_| "..").collect::<PathBuf>());
        Self {
            name: relation.name.clone(),
            sql: sql.map(str::to_owned),
            planner: PLANNER_REVISION,
            settings: session.settings.by_name(),
            base: SavedPath::new(&upwards.unwrap_or_else(|_| session.base.clone()), Path::new("")),
            findings: Findings::of(&relation.schema, relation.source()),
            reads: relation.depends_on.clone(),
            answers,
            token,
        }
    }

    pub(in crate::engine) fn base(&self, folder: &Path) -> PathBuf {
        let saved = self.base.resolve(Path::new(""));
        if saved.is_absolute() {
            saved
        } else {
            folder.ancestors().nth(saved.iter().count()).unwrap_or(folder).to_owned()
        }
    }

    pub(in crate::engine) fn settings(&self) -> Result<Settings> {
        Settings::of_names(&self.settings)
    }

    /// There is none of a table that was made from a query.
    pub(in crate::engine) fn definition(&self) -> Result<Option<Definition>> {
        match self.sql.as_deref().map(sql::parse).transpose()? {
            Some(Statement::Create { definition, .. }) => Ok(Some(definition)),
            Some(_) => Err(Error::internal("a definition is no CREATE")),
            None => Ok(None),
        }
    }
}
