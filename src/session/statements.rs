//! Runs statements one after another.

use std::path::PathBuf;
use std::sync::atomic::{AtomicU64, AtomicUsize};
use std::sync::{Arc, Weak};

use arrow::array::RecordBatch;
use arrow::datatypes::Schema;
use parking_lot::Mutex;

use super::introspection::Login;
use super::listing;
use super::rows::Rows;
use super::transaction::Transaction;
use super::transaction::control::Block;
use super::transaction::variables::{Configuration, Variables};
use crate::catalog::{AccessPolicy, FileAccess, Settings};
use crate::common::error::{Error, Result};
use crate::common::memory::Purpose;
use crate::common::sqlstate::SqlState;
use crate::common::thread::on_deep_stack;
use crate::common::work::Work;
use crate::connector::Diagnostics;
use crate::coordinator::watcher::{Activity, Interrupt, Watcher};
use crate::coordinator::{Coordinator, SessionId};
use crate::dataflow::Query;
use crate::sql::{self, Show, Statement};

const DIAGNOSTICS_KEPT: usize = 32;

/// A connection to an [`Engine`](crate::Engine), with its own settings and transaction.
pub struct Session {
    pub(crate) id: SessionId,
    pub(crate) login: Login,
    pub(super) coordinator: Arc<Coordinator>,
    pub(super) settings: Settings,
    pub(super) variables: Variables,
    /// What RESET goes back to.
    pub(super) initial: Configuration,
    /// It changes whenever the settings or the variables do.
    pub(super) settings_version: u64,
    /// What the plans of its prepared statements take.
    pub(super) kept_plan_bytes: Arc<AtomicUsize>,
    /// What relative paths are taken from. Without a data folder it is empty, and they stay relative.
    pub(super) base: PathBuf,
    /// If it serves a client of the server.
    pub(super) policy: Option<Arc<AccessPolicy>>,
    /// Where its paths may lead. What it defines keeps this.
    pub(super) file_access: FileAccess,
    pub(super) transaction: Option<Transaction>,
    /// If BEGIN has opened that.
    pub(super) block: Option<Block>,
    /// Its savepoints are numbered in the order in which they are made.
    pub(super) next_savepoint: u64,
    /// Whether it is running an INSERT, an UPDATE or a DELETE.
    pub(super) is_writing: bool,
    /// While it runs a [quick write](super::quick_write).
    pub(super) cannot_wait: bool,
    /// The latest epoch that it has read or written.
    pub(super) seen: AtomicU64,
    pub(super) commit_dependencies: Mutex<super::commit_dependencies::CommitDependencies>,
    pub(super) seen_sources: Mutex<super::alignment::SeenSources>,
    pub(super) watcher: Watcher,
    /// Of its latest statements that read a source.
    pub(super) recent_diagnostics: Mutex<Vec<Arc<Diagnostics>>>,
    /// The sinks that it has created.
    pub(super) sinks: Vec<String>,
    /// The failed queries that it has been told of, in a notice.
    pub(super) noticed: Vec<Weak<Query>>,
}

pub(crate) enum Response {
    Rows(Rows),
    /// Lines that are laid out already.
    Text(Vec<String>),
    Done(Done),
}

pub(crate) struct Done {
    /// What was done, in a few words.
    pub what: String,
    /// How many rows were written.
    pub rows: u64,
}

impl From<String> for Response {
    fn from(what: String) -> Self {
        Self::Done(Done { what, rows: 0 })
    }
}

impl Response {
    pub(crate) fn into_rows(self) -> Result<Rows> {
        Ok(match self {
            Self::Rows(rows) => rows,
            Self::Text(lines) => Rows::of_batch(listing::table([listing::texts("plan", lines.iter().map(Some))])?),
            Self::Done(_) => Rows::of_batch(RecordBatch::new_empty(Arc::new(Schema::empty()))),
        })
    }
}

impl Session {
    pub(super) fn new(coordinator: Arc<Coordinator>) -> Self {
        let base = coordinator.checkpointer.as_ref().and_then(|_| std::env::current_dir().ok()).unwrap_or_default();
        Self {
            id: SessionId::next(),
            login: Login::default(),
            coordinator,
            base,
            settings: Settings::default(),
            variables: Variables::default(),
            initial: Configuration::default(),
            settings_version: 0,
            kept_plan_bytes: Arc::default(),
            policy: None,
            file_access: FileAccess::default(),
            transaction: None,
            block: None,
            next_savepoint: 0,
            is_writing: false,
            cannot_wait: false,
            commit_dependencies: Mutex::default(),
            seen_sources: Mutex::default(),
            seen: AtomicU64::new(0),
            watcher: Watcher::default(),
            recent_diagnostics: Mutex::default(),
            sinks: Vec::new(),
            noticed: Vec::new(),
        }
    }

    /// Runs statements separated by semicolons, each to its end, and stops at the first error. Any
    /// rows that they give are discarded.
    pub fn execute(&mut self, sql: &str) -> Result<()> {
        self.watcher.interrupt.reset();
        for range in sql::all_statements(sql) {
            self.run(&sql[range])?.into_rows()?.try_for_each(|batch| batch.map(drop))?;
        }
        Ok(())
    }

    /// Runs one statement and gives its result, which has no columns unless the statement has one.
    ///
    /// The session can run other statements while the result is read.
    pub fn query(&mut self, sql: &str) -> Result<Rows> {
        self.watcher.interrupt.reset();
        self.run(sql)?.into_rows()
    }

    /// Diagnostics for one of its own statements. Those of the last few that skipped records are kept.
    pub(super) fn new_diagnostics(&self) -> Arc<Diagnostics> {
        let mut recent_diagnostics = self.recent_diagnostics.lock();
        recent_diagnostics.retain(|diagnostics| Arc::strong_count(diagnostics) > 1 || !diagnostics.is_blank());
        if let Some(oldest) = recent_diagnostics
            .iter()
            .position(|diagnostics| Arc::strong_count(diagnostics) == 1)
            .filter(|_| recent_diagnostics.len() >= DIAGNOSTICS_KEPT)
        {
            recent_diagnostics.remove(oldest);
        }
        recent_diagnostics.push_mut(Arc::default()).clone()
    }

    /// A handle with which another thread can stop this session's statements.
    pub fn interrupt_handle(&self) -> Interrupt {
        self.watcher.interrupt.clone()
    }

    pub(crate) fn observe(&mut self, observer: impl Fn(&Activity) + Send + Sync + 'static) {
        self.watcher.observer = Some(Arc::new(observer));
    }

    pub(crate) fn in_transaction(&self) -> bool {
        self.transaction.is_some()
    }

    /// The names of all relations, each with the names of its columns.
    pub(crate) fn names(&self) -> Vec<(String, Vec<String>)> {
        let system = super::system::NAMES.iter().filter_map(|name| super::system::relation(name));
        let defined: Vec<_> = self.registry().entries().map(|entry| entry.relation.clone()).collect();
        let columns = |of: &crate::catalog::Relation| {
            of.visible_columns().iter().map(|(_, field)| field.name().clone()).collect()
        };
        defined.into_iter().chain(system).map(|relation| (relation.name.clone(), columns(&relation))).collect()
    }

    /// What one statement runs in, parsing included, so that it is counted and can be interrupted.
    pub(crate) fn new_work(&self) -> Work {
        Work::new(self.open_account(Purpose::Statement), self.watcher.interrupt.0.clone())
    }

    pub(crate) fn run(&mut self, sql: &str) -> Result<Response> {
        let outcome = self.new_work().enter(|| on_deep_stack(|| self.dispatch(sql::parse(sql)?, sql)));
        outcome.map_err(|error| error.in_statement(sql))
    }

    /// `sql` is the statement's text. It needs a deep stack.
    pub(crate) fn dispatch(&mut self, statement: Statement, sql: &str) -> Result<Response> {
        self.watcher.check()?;
        self.admit(&statement)?;
        match statement {
            Statement::Select(select) => self.select(&select).map(Response::Rows),
            Statement::Client(_) => {
                Err(Error::new("only a client of `plait serve` can run this statement").of(SqlState::Unsupported))
            }
            Statement::Create { name, if_not_exists, definition } => {
                self.create(&name, if_not_exists, definition, sql).map(Response::from)
            }
            Statement::Drop { kind, name, if_exists, cascade } => {
                self.drop_relation(kind, &self.likely_key(kind, &name), if_exists, cascade).map(Response::from)
            }
            Statement::Alter(alter) => self.alter(&alter).map(Response::from),
            Statement::Rename(rename) => self.rename(&rename).map(Response::from),
            Statement::Refresh(name) => self.refresh(&name).map(Response::from),
            Statement::Insert(insert) => self.insert_query(&insert),
            Statement::Update(update) => self.update(*update),
            Statement::Delete(delete) => self.delete(*delete),
            Statement::Truncate(tables) => self.truncate(&tables),
            Statement::Copy { query, path, options } => self.copy(&query, &path, &options).map(Response::Done),
            Statement::Transaction(statement) => self.control(&statement).map(Response::from),
            Statement::Wait => self.wait_for_all().map(|()| "all queries have caught up".to_owned().into()),
            Statement::Set { name, value, is_local } => self.set(&name, &value, is_local).map(Response::from),
            Statement::Show(Show::Setting(ref name)) if let Some((name, value)) = self.variable(&name.text) => {
                Rows::of_text(name, &value).map(Response::Rows)
            }
            Statement::Show(subject) => self.show(&subject).map(Rows::of_batch).map(Response::Rows),
            Statement::Describe { name, is_file } => {
                self.describe(&name, is_file).map(Rows::of_batch).map(Response::Rows)
            }
            Statement::Explain { analyze, json, subject } => self.explain(&subject, analyze, json).map(Response::Text),
        }
    }
}

impl std::fmt::Debug for Session {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("Session").finish_non_exhaustive()
    }
}
