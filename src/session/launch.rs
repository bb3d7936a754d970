//! Plans a query against what is defined, and starts it.

use std::sync::Arc;

use super::Session;
use super::explain::unbounded_notice;
use super::peek::is_peek;
use super::rows::Running;
use crate::catalog::{Origin, Relation};
use crate::common::error::{Error, Result};
use crate::common::memory::{Account, Purpose};
use crate::common::sqlstate::SqlState;
use crate::connector::{Diagnostics, Writer};
use crate::coordinator::StartMode;
use crate::coordinator::registry::Entry;
use crate::dataflow::{Destination, Pause, Query};
use crate::plan::{IndexSpec, Plan};
use crate::planner::{self, Audience};
use crate::repr::change::ChangeBatch;
use crate::sql::{Bindings, Kind, Name, QualifiedName, Select};

/// What a query is started with, besides its plan.
pub(super) struct Start {
    pub destination: Destination,
    /// It takes the place of the destination.
    pub writer: Option<Box<dyn Writer>>,
    pub diagnostics: Arc<Diagnostics>,
    pub account: Account,
    pub start_mode: StartMode,
}

/// Lets `account` be evicted, by failing the query that would otherwise keep it.
pub(super) fn fail_when_evicted(account: &Account, query: &Arc<Query>) {
    let query = Arc::downgrade(query);
    account.when_evicted(move |error| {
        if let Some(query) = query.upgrade() {
            query.fail(error);
        }
    });
}

impl Session {
    pub(super) fn entry_named(&self, name: &QualifiedName) -> Result<Entry> {
        let key = self.key_of(name)?;
        super::names::check_not_system_table(&key)?;
        self.entry(&key)
    }

    pub(super) fn entry(&self, name: &Name) -> Result<Entry> {
        let entry = self.registry().get(name)?;
        match &entry.relation.origin {
            Origin::Unavailable(reason) => Err(reason.clone()),
            Origin::Schema => Err(self.registry().unknown(name)),
            Origin::Index => {
                let error = Error::new(format!("`{name}` is an index")).of(SqlState::WrongKind).at(name.span);
                Err(error.help(format!("name `{}`, whose rows it finds", entry.relation.depends_on.concat())))
            }
            _ if entry.relation.kind == Kind::Source => {
                let error = Error::new(format!("`{name}` is a source")).of(SqlState::WrongKind).at(name.span);
                Err(error.help(format!("name one of its tables, as {name}.table; SHOW TABLES lists them")))
            }
            _ => Ok(entry),
        }
    }

    pub(super) fn plan(&self, query: &sqlparser::ast::Query, audience: Audience) -> Result<Plan> {
        planner::plan_query(query, audience, &self.resolver(), &self.settings)
    }

    /// Also gives what its names have meant.
    pub(super) fn plan_definition(
        &self,
        query: &sqlparser::ast::Query,
        audience: Audience,
    ) -> Result<(Plan, Bindings)> {
        let resolver = self.resolver();
        let plan = planner::plan_query(query, audience, &resolver, &self.settings)?;
        Ok((plan, resolver.into_bindings()))
    }

    pub(super) fn plan_select(&self, select: &Select) -> Result<Plan> {
        self.plan(&select.query, if select.emit_changes { Audience::ChangeReader } else { Audience::Client })
    }

    /// Plans or starts a query again if another session has dropped what it reads meanwhile, since the same
    /// transaction may have given that name to a successor.
    pub(super) fn outlasting_replacements<T>(&self, attempt: impl Fn() -> Result<T>) -> Result<T> {
        let version = || self.coordinator.registry.lock().version();
        loop {
            let before = version();
            match attempt() {
                Err(error) if error.state() == SqlState::UnknownRelation && version() != before => {
                    self.watcher.check()?
                }
                outcome => return outcome,
            }
        }
    }

    pub(super) fn start_for_client(&self, plan: Plan) -> Result<Running> {
        self.start_for(Purpose::Statement, plan)
    }

    fn start_for(&self, purpose: Purpose, plan: Plan) -> Result<Running> {
        let (sender, events) = flume::unbounded();
        let query = self.start_own(purpose, plan, Destination::Client(sender))?;
        Ok(Running::new(query, events, &self.watcher, &self.coordinator))
    }

    /// The whole result of a query that must end.
    pub(super) fn collect(&self, purpose: Purpose, plan: Plan) -> Result<Vec<ChangeBatch>> {
        if is_peek(&plan) {
            let slowly = || self.check_may_wait().and_then(|()| self.start_peek(purpose, &plan)?.collect());
            return self.peek_at_once(&plan).map_or_else(slowly, Ok);
        }
        let running = self.start_finite(purpose, plan)?;
        let held = running.query.account.hold(0);
        let mut batches = Vec::new();
        running.for_each(|changes| held.add(batches.push_mut(changes).bytes()))?;
        Ok(batches)
    }

    pub(super) fn start_finite(&self, purpose: Purpose, plan: Plan) -> Result<Running> {
        if plan.continuous {
            let error = Error::new("this statement reads a stream that has no end");
            return Err(error.help("to follow a stream, use CREATE MATERIALIZED VIEW"));
        }
        self.start_for(purpose, plan)
    }

    /// Starts one of the session's own queries.
    pub(super) fn start_now(&self, plan: Plan, destination: Destination) -> Result<Arc<Query>> {
        let query = self.start_own(Purpose::Statement, plan, destination)?;
        fail_when_evicted(&query.account, &query);
        Ok(query)
    }

    fn start_own(&self, purpose: Purpose, plan: Plan, destination: Destination) -> Result<Arc<Query>> {
        let account = self.open_account(purpose);
        // Cursors that nobody reads are evicted here, if nothing else grows.
        account.check_room()?;
        let diagnostics = self.new_diagnostics();
        Ok(self
            .start(plan, Start { destination, writer: None, diagnostics, account, start_mode: StartMode::Unsaved })?
            .0)
    }

    pub(super) fn choose_imports(&self, plan: &mut Plan) -> Result<()> {
        let has_index = |relation: &_, wanted: &_| self.can_import(relation, wanted);
        planner::choose_imports(plan, has_index, |source| self.index_for(source).is_some())
    }

    fn can_import(&self, relation: &Arc<Relation>, wanted: &IndexSpec) -> bool {
        // The indexes lack its own changes.
        let is_written = self.transaction.as_ref().is_some_and(|open| open.has_locked(&relation.name));
        let collection = self.entry_of(relation).ok().and_then(|entry| entry.collection);
        !is_written && collection.is_some_and(|own| own.indexes().iter().any(|index| index.serves(wanted)))
    }

    /// The query runs once its pause is dropped.
    pub(super) fn start(&self, mut plan: Plan, mut start: Start) -> Result<(Arc<Query>, Pause)> {
        unbounded_notice(&plan)
            .filter(|_| !start.start_mode.is_resumed())
            .into_iter()
            .for_each(|notice| start.diagnostics.warn(notice));
        if !start.start_mode.is_resumed() {
            plan.reads().try_for_each(|(relation, _)| self.await_loading(relation))?;
            self.choose_imports(&mut plan)?;
        }
        // Only the centre has the rows that it imports.
        plan.layout.take_if(|_| matches!(start.start_mode, StartMode::Over) || !plan.imported.is_empty());
        let starts = self.starting_points(&plan, &start)?;
        let assignment = self.assignment(&plan, &start.start_mode, &starts)?;
        let writer = start.writer.take();
        let launch = self.open_sources(plan, start, starts)?;
        self.coordinator
            .runtime
            .start(launch, writer, &self.settings, |query| self.coordinator.brief_followers(query, assignment))
    }
}
