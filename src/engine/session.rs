//! Runs statements one after another.

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::{Arc, Weak};

use arrow::array::RecordBatch;
use arrow::datatypes::Schema;

use super::rows::Rows;
use super::transaction::Transaction;
use super::watcher::{Activity, Interrupt, Watcher};
use super::{Shared, listing};
use crate::catalog::Settings;
use crate::error::{Error, Result};
use crate::runtime::{Query, Status};
use crate::sql::{self, Statement};

/// Parsing and planning recurse over the statement. Untouched stack costs no memory.
const STATEMENT_STACK_BYTES: usize = 512 << 20;

/// A connection to an [`Engine`](crate::Engine), with its own settings and transaction.
pub struct Session {
    pub(super) shared: Arc<Shared>,
    pub(super) settings: Settings,
    pub(super) transaction: Option<Transaction>,
    pub(super) watcher: Watcher,
    pub(super) notices: Vec<String>,
    /// The sinks that it has created.
    pub(super) sinks: Vec<String>,
    /// The failed queries that it has been told of, in a notice.
    noticed: Vec<Weak<Query>>,
}

pub(crate) enum Response {
    Rows(Rows),
    /// Lines that are laid out already.
    Text(Vec<String>),
    /// What was done, in a few words.
    Done(String),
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
    pub(super) fn new(shared: Arc<Shared>) -> Self {
        Self {
            shared,
            settings: Settings::default(),
            transaction: None,
            watcher: Watcher::default(),
            notices: Vec::new(),
            sinks: Vec::new(),
            noticed: Vec::new(),
        }
    }

    /// Runs statements separated by semicolons, each to its end, and stops at the first error. Any
    /// rows that they give are discarded.
    pub fn execute(&mut self, sql: &str) -> Result<()> {
        self.watcher.interrupt.reset();
        let (statements, rest) = sql::split_statements(sql);
        for range in statements.into_iter().chain([rest]).filter(|range| !range.is_empty()) {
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

    /// Takes the warnings that have arisen, such as that a materialized view has failed.
    pub fn take_notices(&mut self) -> Vec<String> {
        self.noticed.retain(|query| query.strong_count() > 0);
        for (error, query) in self.failures() {
            if self.note_failure(&query) {
                self.notices.push(error.to_string());
            }
        }
        std::mem::take(&mut self.notices)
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
        let defined: Vec<_> = self.shared.registry.lock().entries.iter().map(|entry| entry.relation.clone()).collect();
        let columns = |schema: &Schema| schema.fields().iter().map(|field| field.name().clone()).collect();
        defined.into_iter().chain(system).map(|relation| (relation.name.clone(), columns(&relation.schema))).collect()
    }

    pub(crate) fn run(&mut self, sql: &str) -> Result<Response> {
        self.watcher.check()?;
        let outcome =
            stacker::grow(STATEMENT_STACK_BYTES, || catch_unwind(AssertUnwindSafe(|| self.dispatch(sql::parse(sql)?))));
        outcome.unwrap_or_else(|panic| Err(Error::from_panic(&*panic))).map_err(|error| error.in_statement(sql))
    }

    fn dispatch(&mut self, statement: Statement) -> Result<Response> {
        let done = |what: &str| Response::Done(what.to_owned());
        match statement {
            Statement::Select(select) => {
                Ok(Response::Rows(Rows::of_query(self.start_for_client(self.plan_select(&select)?)?)))
            }
            Statement::Create { .. } | Statement::Drop { .. } if self.in_transaction() => {
                Err(Error::unsupported("CREATE or DROP in a transaction").help("COMMIT or ROLLBACK first"))
            }
            Statement::Create { name, if_not_exists, definition } => {
                self.create(&name, if_not_exists, definition).map(Response::Done)
            }
            Statement::Drop { kind, name, if_exists, cascade } => {
                self.drop_relation(kind, &name, if_exists, cascade).map(Response::Done)
            }
            Statement::Insert(insert) => self.insert(&insert).map(Response::Done),
            Statement::Update(update) => self.update(*update).map(Response::Done),
            Statement::Delete(delete) => self.delete(*delete).map(Response::Done),
            Statement::Begin => self.begin().map(|()| done("began a transaction")),
            Statement::Commit => self.end_transaction().and_then(|open| self.commit(open)).map(|()| done("committed")),
            Statement::Rollback => self.end_transaction().map(|_| done("rolled back")),
            Statement::Wait => self.wait(|_| true).map(|()| done("all queries have caught up")),
            Statement::Set { name, value } => {
                self.settings.set(&name, &value)?;
                Ok(Response::Done(format!("{name} is {}", self.settings.get(&name)?)))
            }
            Statement::Show(subject) => self.show(&subject).map(Rows::of_batch).map(Response::Rows),
            Statement::Describe { name, is_file } => {
                self.describe(&name, is_file).map(Rows::of_batch).map(Response::Rows)
            }
            Statement::Explain { analyze, json, subject } => self.explain(&subject, analyze, json).map(Response::Text),
        }
    }

    /// Waits for the sinks that this session has created.
    pub(crate) fn wait_for_sinks(&mut self) -> Result<()> {
        let mut wanted = self.sinks.clone();
        for (relation, _) in self.shared.registry.lock().queries().iter().rev() {
            if wanted.contains(&relation.name) {
                wanted.extend(relation.depends_on.iter().cloned());
            }
        }
        self.wait(|name| wanted.iter().any(|other| other == name))
    }

    fn wait(&mut self, is_wanted: impl Fn(&str) -> bool) -> Result<()> {
        let queries = self.shared.registry.lock().queries();
        for (relation, query) in queries.iter().filter(|(relation, _)| is_wanted(&relation.name)) {
            self.watcher.wait(query, Query::is_caught_up)?;
            if let Some(error) = failure(relation, query) {
                self.note_failure(query);
                return Err(error);
            }
        }
        Ok(())
    }

    fn failures(&self) -> Vec<(Error, Arc<Query>)> {
        let queries = self.shared.registry.lock().queries();
        queries.into_iter().filter_map(|(relation, query)| Some((failure(&relation, &query)?, query))).collect()
    }

    /// Tells whether the failure is news.
    fn note_failure(&mut self, query: &Arc<Query>) -> bool {
        let is_news = !self.noticed.iter().any(|other| other.as_ptr() == Arc::as_ptr(query));
        self.noticed.extend(is_news.then(|| Arc::downgrade(query)));
        is_news
    }
}

fn failure(relation: &crate::catalog::Relation, query: &Query) -> Option<Error> {
    match query.status().0 {
        Status::Failed(error) => Some(error.context(format!("{} `{}` failed", relation.kind, relation.name))),
        _ => None,
    }
}

impl std::fmt::Debug for Session {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("Session").finish_non_exhaustive()
    }
}
