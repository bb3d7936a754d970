//! What the manifest says: every definition, and where the state of each is.

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};
use sqlparser::tokenizer::Span;

use super::relations::Relations;
use super::{FileId, RelationId, StateFile, format1};
use crate::catalog::{FileAccess, Relation, SavedOnError, SavedPath, Settings, Upstream};
use crate::common::error::{Error, Result};
use crate::connector::{InferredSchema, Pieces};
use crate::sql::{self, Bindings, Definition, Kind, Name, OptionValue, Statement};

#[derive(Clone, Default, Serialize, Deserialize)]
pub struct Contents {
    pub last_relation: RelationId,
    /// No commit that a relation has is later.
    pub last_commit: u64,
    /// Oldest first.
    pub logs: Vec<FileId>,
    /// Later changes to all this.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(super) amendments: Option<FileId>,
    pub relations: Relations,
}

#[derive(Clone, Serialize, Deserialize)]
pub struct Saved {
    pub definition: Record,
    pub checkpoint: Checkpoint,
}

/// All that it takes to define a relation again, as it was, without looking at its source.
#[derive(Clone, Serialize, Deserialize)]
pub struct Record {
    pub name: String,
    pub kind: Kind,
    /// `None` for a table that was made from a query or by a source. That of a materialized view or a sink is not read again.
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
    #[serde(rename = "findings")]
    pub inferred: InferredSchema,
    pub reads: Vec<String>,
    /// What the names in its SQL mean.
    #[serde(default, skip_serializing_if = "Bindings::is_empty")]
    pub bindings: Bindings,
    /// What those in its plan mean.
    #[serde(default, skip_serializing_if = "Bindings::is_empty")]
    pub renamed_inputs: Bindings,
    /// For a table of a source.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub upstream: Option<Upstream>,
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
pub struct Checkpoint {
    /// The last commit that it has, or has been told of.
    pub commit: u64,
    /// Whether later commits can change it.
    pub reads_log: bool,
    /// Whether the log has lost commits that it lacks, so that it cannot resume.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub has_missed_commits: bool,
    pub is_finished: bool,
    /// The rows of each view that it reads, as it knew them. They are kept so that it can catch up if it fails and they
    /// go on.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub rows_read: BTreeMap<RelationId, StateFile>,
    pub pieces: Pieces,
    /// Where a query was in its input.
    #[serde(rename = "standing")]
    pub input_position: Option<StateFile>,
    pub state: Vec<StateFile>,
    /// For a query of format 1 whose join was shared, until it has been given a plan.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(super) hosted: Option<format1::Hosted>,
    /// By follower and by piece of its operators' state, the rows that the centre did not have.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub shares: Vec<Vec<Option<StateFile>>>,
}

impl Checkpoint {
    pub fn new(reads_log: bool, is_finished: bool) -> Self {
        Self { reads_log, is_finished, ..Self::default() }
    }

    fn files(&self) -> impl Iterator<Item = &StateFile> {
        let shared = self.hosted.iter().flat_map(format1::Hosted::files);
        let own = self.state.iter().chain(&self.input_position).chain(self.rows_read.values());
        own.chain(shared).chain(self.shares.iter().flatten().flatten())
    }
}

/// What a definition keeps of the session that made it.
pub struct Creator<'a> {
    pub settings: &'a Settings,
    pub base: &'a Path,
    pub file_access: &'a FileAccess,
}

impl Contents {
    /// The numbered files that it refers to.
    pub fn files(&self) -> BTreeSet<FileId> {
        let state = self.relations.values().flat_map(|saved| saved.checkpoint.files().chain(&saved.definition.plan));
        state.map(|state| state.file).chain(self.logs.iter().copied()).chain(self.amendments).collect()
    }
}

impl Record {
    pub fn new(relation: &Relation, sql: Option<&str>, creator: &Creator, token: String, folder: &Path) -> Self {
        let upwards = folder.strip_prefix(creator.base).map(|inside| inside.iter().map(|_| "..").collect::<PathBuf>());
        Self {
            name: relation.name.clone(),
            kind: relation.kind,
            sql: sql.map(str::to_owned),
            digest: None,
            plan: None,
            sink_options: Vec::new(),
            on_error: SavedOnError::default(),
            settings: creator.settings.by_name(),
            base: SavedPath::new(&upwards.unwrap_or_else(|_| creator.base.to_owned()), Path::new("")),
            file_access: creator.file_access.relative_to(creator.base),
            inferred: InferredSchema::of(&relation.stored_schema(), relation.source()),
            reads: relation.depends_on.clone(),
            bindings: relation.bindings.clone(),
            renamed_inputs: relation.renamed_inputs.clone(),
            upstream: relation.upstream.clone(),
            answers: None,
            token,
            is_uncommitted: false,
        }
    }

    /// Takes all that a rename can change from its relation.
    pub fn follow(&mut self, relation: &Relation) {
        self.name.clone_from(&relation.name);
        self.reads.clone_from(&relation.depends_on);
        self.bindings.clone_from(&relation.bindings);
        self.renamed_inputs.clone_from(&relation.renamed_inputs);
    }

    /// Gives a relation that has been defined again what its names meant.
    pub fn restore_names(&self, relation: &mut Relation) {
        relation.depends_on.clone_from(&self.reads);
        relation.bindings.clone_from(&self.bindings);
        relation.renamed_inputs.clone_from(&self.renamed_inputs);
        relation.keep_sql(self.sql.as_deref());
    }

    pub fn base(&self, folder: &Path) -> PathBuf {
        let saved = self.base.resolve(Path::new(""));
        if saved.is_absolute() {
            saved
        } else {
            folder.ancestors().nth(saved.iter().count()).unwrap_or(folder).to_owned()
        }
    }

    pub fn file_access(&self, folder: &Path) -> FileAccess {
        self.file_access.under(&self.base(folder))
    }

    pub fn settings(&self) -> Result<Settings> {
        Settings::of_names(&self.settings)
    }

    pub fn sink_options(&self) -> Vec<(Name, OptionValue)> {
        let span = Span::empty();
        let option = |(key, value): &(String, String)| {
            (Name { text: key.clone(), span }, OptionValue { text: value.clone(), span })
        };
        self.sink_options.iter().map(option).collect()
    }

    /// There is none of a table that was made from a query or by a source.
    pub fn definition(&self) -> Result<Option<Definition>> {
        match self.sql.as_deref().map(sql::parse).transpose()? {
            Some(Statement::Create { definition, .. }) => Ok(Some(definition)),
            Some(_) => Err(Error::internal("a definition is no CREATE")),
            None => Ok(None),
        }
    }
}
