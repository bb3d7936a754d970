//! What the manifest says: every definition, and where the state of each is.

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};
use sqlparser::tokenizer::Span;

use super::format1;
use crate::catalog::{FileAccess, Relation, SavedOnError, SavedPath, Settings};
use crate::connector::{Findings, Pieces};
use crate::engine::Session;

use crate::error::{Error, Result};
use crate::sql::{self, Definition, Kind, Name, OptionValue, Statement};
use crate::state::files::{Extent, FileId, Manifest};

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
    pub kind: Kind,
    /// `None` for a table that was made from a query. That of a materialized view or a sink is not read again.
    pub sql: Option<String>,
    /// The [digest](sql::digest) of the statement.
    pub digest: Option<u64>,
    /// For a materialized view or a sink.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub plan: Option<StateFile>,
    /// As they were written.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub sink_options: Vec<(String, String)>,
    /// For a materialized view or a sink. ALTER changes it, in the manifest alone.
    #[serde(default, skip_serializing_if = "SavedOnError::is_default")]
    pub on_error: SavedOnError,
    settings: BTreeMap<String, String>,
    /// The working folder, from the data folder if that was inside it.
    base: SavedPath,
    /// The folders that its creator was allowed, from the working folder if they are inside that.
    #[serde(default)]
    file_access: FileAccess,
    pub findings: Findings,
    pub reads: Vec<String>,
    /// For a query of format 1, until it has been given a plan.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(super) answers: Option<format1::Answers>,
    /// Tells a sink's files and transactions from any other's.
    pub token: String,
    /// Whether its transaction has yet to commit.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub is_uncommitted: bool,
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
    /// The rows of those views as it knew them. They are kept so that it can catch up if it fails and they go on.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub rows_read: BTreeMap<RelationId, StateFile>,
    pub pieces: Pieces,
    /// Where a query was in its input.
    pub standing: Option<StateFile>,
    pub state: Vec<StateFile>,
    /// For a query of format 1 whose join was shared, until it has been given a plan.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub hosted: Option<format1::Hosted>,
    /// By outpost and by piece of its operators' state, the rows that the centre did not have.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub shares: Vec<Vec<Option<StateFile>>>,
}

impl Checkpoint {
    fn files(&self) -> impl Iterator<Item = &StateFile> {
        let shared = self.hosted.iter().flat_map(format1::Hosted::files);
        let own = self.state.iter().chain(&self.standing).chain(self.rows_read.values());
        own.chain(shared).chain(self.shares.iter().flatten().flatten())
    }
}

#[derive(Clone, Serialize, Deserialize)]
pub(in crate::engine) struct StateFile {
    pub name: String,
    pub file: FileId,
    #[serde(flatten)]
    pub extent: Extent,
}

impl Contents {
    /// Notes, for each query that was saved along with a view that it reads, which file has that view's rows.
    pub(super) fn note_rows_read(&mut self) {
        let rows_of = |saved: &Saved| Some((saved.checkpoint.publications, saved.checkpoint.state.first()?.clone()));
        let views = self.relations.iter().filter(|(_, saved)| saved.definition.kind == Kind::MaterializedView);
        let views: BTreeMap<_, _> = views.filter_map(|(&id, saved)| Some((id, rows_of(saved)?))).collect();
        for Saved { checkpoint, .. } in self.relations.values_mut().filter(|saved| !saved.checkpoint.is_finished) {
            for (id, read) in &checkpoint.publications_read {
                if let Some((_, rows)) = views.get(id).filter(|(publications, _)| publications == read) {
                    checkpoint.rows_read.entry(*id).or_insert_with(|| rows.clone());
                }
            }
        }
    }
}

impl Manifest for Contents {
    fn upgrade(_version: u32, json: &[u8]) -> serde_json::Result<Self> {
        format1::read_manifest(json)
    }

    fn files(&self) -> BTreeSet<FileId> {
        let state = self.relations.values().flat_map(|saved| saved.checkpoint.files().chain(&saved.definition.plan));
        state.map(|state| state.file).chain(self.logs.iter().copied()).collect()
    }
}

impl Record {
    pub(in crate::engine) fn new(
        relation: &Relation,
        sql: Option<&str>,
        session: &Session,
        token: String,
        folder: &Path,
    ) -> Self {
        let upwards = folder.strip_prefix(&session.base).map(|inside| inside.iter().map(|_| "..").collect::<PathBuf>());
        Self {
            name: relation.name.clone(),
            kind: relation.kind,
            sql: sql.map(str::to_owned),
            digest: None,
            plan: None,
            sink_options: Vec::new(),
            on_error: SavedOnError::default(),
            settings: session.settings.by_name(),
            base: SavedPath::new(&upwards.unwrap_or_else(|_| session.base.clone()), Path::new("")),
            file_access: session.file_access.relative_to(&session.base),
            findings: Findings::of(&relation.schema, relation.source()),
            reads: relation.depends_on.clone(),
            answers: None,
            token,
            is_uncommitted: false,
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

    pub(in crate::engine) fn file_access(&self, folder: &Path) -> FileAccess {
        self.file_access.under(&self.base(folder))
    }

    pub(in crate::engine) fn settings(&self) -> Result<Settings> {
        Settings::of_names(&self.settings)
    }

    pub(super) fn sink_options(&self) -> Vec<(Name, OptionValue)> {
        let span = Span::empty();
        let option = |(key, value): &(String, String)| {
            (Name { text: key.clone(), span }, OptionValue { text: value.clone(), span })
        };
        self.sink_options.iter().map(option).collect()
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
