//! WAIT, the end of a script, and the notices that background queries give meanwhile.

use std::cell::RefCell;
use std::sync::Arc;

use super::Session;
use crate::catalog::Relation;
use crate::common::error::{Error, Result};
use crate::coordinator::watcher::TICK;
use crate::dataflow::{CatchUp, Query, Status};
use crate::sql::{Kind, QualifiedName};

type Named = (Arc<Relation>, Arc<Query>);

fn failure((relation, query): &Named) -> Option<Error> {
    match query.status().0 {
        Status::Failed(error) => Some(error.context(format!("{} `{}` failed", relation.kind, relation.name))),
        _ => None,
    }
}

/// Whether a change to its sources could take a row back. A script that has ended can heal an error in no other way.
fn can_heal(query: &Query) -> bool {
    reads_database(query) || query.plan.reads().any(|(read, _)| read.can_grow() && read.is_upserted())
}

fn reads_database(query: &Query) -> bool {
    !query.is_stopping() && query.plan.reads().any(|(read, _)| read.upstream.is_some())
}

fn check_errors(queries: &[Named]) -> Result<()> {
    queries.iter().find_map(|(_, query)| query.standing_errors()).map_or(Ok(()), |errors| Err(errors.error()))
}

impl Session {
    fn background_queries(&self) -> Vec<Named> {
        self.registry().queries()
    }

    /// Returns once every view and sink shows what its sources hold now.
    pub(super) fn wait_for_all(&mut self) -> Result<()> {
        let standing = self.catch_up_sources()?;
        self.catch_up(&self.background_queries())?;
        self.coordinator.refresh_figures();
        standing.map_or(Ok(()), Err)
    }

    /// REFRESH MATERIALIZED VIEW. A view follows its sources by itself, so this is WAIT for one view.
    pub(super) fn refresh(&mut self, name: &QualifiedName) -> Result<String> {
        let key = self.key_of(name)?;
        let view = self.entry_of_kind(Kind::MaterializedView, &key, "REFRESH")?.relation;
        let queries = self.queries_behind(|relation, _| relation.is(&view));
        let mut reads = queries.iter().flat_map(|(_, query)| query.plan.relations());
        if let Some(fixed) = reads.find(|read| read.source().is_some() && !read.can_grow()) {
            let error =
                Error::unsupported(format!("REFRESH of a view that has read `{}` once and for all", fixed.name));
            return Err(error.at(key.span).help("drop the view, and create it again"));
        }
        if queries.iter().any(|(_, query)| reads_database(query)) {
            // An error that bears on the view stands in it too.
            self.catch_up_sources()?;
        }
        self.catch_up(&queries)?;
        Ok(format!("{key} has caught up"))
    }

    /// Waits for the sinks that this session has created, until their files and topics end. A database never does.
    pub(crate) fn wait_for_sinks(&mut self) -> Result<()> {
        let queries = self.with_inputs(|_| true);
        while self
            .with_inputs(|sink| matches!(sink.status().0, Status::Running))
            .iter()
            .any(|(_, query)| query.reads_endlessly() || reads_database(query))
        {
            self.check_failures(&queries)?;
            if !queries.iter().any(|(_, query)| can_heal(query)) {
                check_errors(&queries)?;
            }
            queries.iter().try_for_each(|(_, query)| self.watcher.tick(query))?;
            std::thread::sleep(TICK);
        }
        self.catch_up(&queries)
    }

    /// Those of the session's sinks that pass `test`, and the views that they read.
    fn with_inputs(&self, test: impl Fn(&Query) -> bool) -> Vec<Named> {
        self.queries_behind(|relation, query| self.sinks.contains(&relation.name) && test(query))
    }

    /// Those that pass `test`, and the views that they read.
    fn queries_behind(&self, test: impl Fn(&Relation, &Query) -> bool) -> Vec<Named> {
        let (mut queries, mut wanted) = (self.background_queries(), Vec::new());
        for (relation, query) in queries.iter().rev() {
            if wanted.contains(&relation.name) || test(relation, query) {
                wanted.extend(relation.depends_on.iter().chain([&relation.name]).cloned());
            }
        }
        queries.retain(|(relation, _)| wanted.contains(&relation.name));
        queries
    }

    /// Each query comes after those that it reads, so it is asked only once they have answered.
    fn catch_up(&mut self, queries: &[Named]) -> Result<()> {
        let tests: Vec<_> = queries.iter().map(|(_, query)| RefCell::new(CatchUp::ask(query))).collect();
        for (named, test) in queries.iter().zip(tests) {
            let query = &named.1;
            self.watcher
                .wait(query, |query| self.coordinator.check_open().is_err() || test.borrow_mut().is_done(query))?;
            self.watcher.wait(query, |_| self.coordinator.check_open().is_err() || query.has_released_output())?;
            self.coordinator.check_open()?;
            self.await_output(query)?;
            let shown =
                self.coordinator.checkpointer.as_ref().map_or(Ok(()), |checkpointer| {
                    checkpointer.show_output(query, &|| self.watcher.tick(query).is_err())
                });
            self.check_failures(std::slice::from_ref(named)).and(shown)?;
        }
        // Only now, so that all others have caught up though one has errors.
        check_errors(queries)
    }

    /// Returns once what a sink has been given can be read from its folder or topic.
    pub(super) fn await_output(&self, query: &Query) -> Result<()> {
        let is_flushed = query.flush();
        while !is_flushed(TICK) {
            self.watcher.tick(query)?;
        }
        Ok(())
    }

    /// Stops every sink, and lets each write out what it has been given. It is an error if one cannot.
    pub(crate) fn close_sinks(&mut self) -> Result<()> {
        let mut sinks = self.background_queries();
        sinks.retain(|(relation, _)| relation.kind == Kind::Sink);
        sinks.iter().for_each(|(_, query)| query.cancel());
        sinks.iter().try_for_each(|(relation, query)| self.await_closing(&relation.name, query))
    }

    pub(super) fn await_closing(&self, name: &str, query: &Query) -> Result<()> {
        self.await_output(query)?;
        if let Some(errors) = query.errors_holding_output() {
            self.new_diagnostics().warn(format!(
                "sink `{name}` has stopped, and its output ends before an error: {}",
                errors.description()
            ));
        }
        query.diagnostics.take_loss().map_or(Ok(()), |error| Err(error.context(format!("sink `{name}` has stopped"))))
    }

    fn check_failures(&mut self, queries: &[Named]) -> Result<()> {
        let Some((error, query)) = queries.iter().find_map(|named| Some((failure(named)?, &named.1))) else {
            return Ok(());
        };
        self.note_failure(query);
        Err(error)
    }

    /// Tells whether the failure is news.
    fn note_failure(&mut self, query: &Arc<Query>) -> bool {
        let is_news = !self.noticed.iter().any(|other| other.as_ptr() == Arc::as_ptr(query));
        self.noticed.extend(is_news.then(|| Arc::downgrade(query)));
        is_news
    }

    /// Tells a client which rows of its commit the views and sinks have dropped. Any other session gets those
    /// notices with all the rest that background queries give.
    pub(super) fn tell_of_late_rows(&self, commit: u64, reached: &[Arc<Query>]) {
        if self.policy.is_none() || reached.iter().all(|query| query.late_inserts(commit).is_empty()) {
            return;
        }
        let diagnostics = self.new_diagnostics();
        for (relation, query) in self.background_queries() {
            for notice in query.late_inserts(commit) {
                diagnostics.warn(format!("{} `{}`: {notice}", relation.kind, relation.name));
            }
        }
    }

    /// Takes the warnings that have arisen, such as that a materialized view has failed or that bad
    /// records were skipped.
    pub fn take_notices(&mut self) -> Vec<String> {
        self.noticed.retain(|query| query.strong_count() > 0);
        let mut notices = self.take_own_notices();
        notices.extend(self.take_source_notices());
        notices.extend(
            self.coordinator.checkpointer.iter().flat_map(|checkpointer| checkpointer.diagnostics.take_notices()),
        );
        for named in self.background_queries() {
            let (relation, query) = &named;
            let subject = format!("{} `{}`", relation.kind, relation.name);
            notices.extend(
                query
                    .diagnostics
                    .take_notices()
                    .into_iter()
                    .map(|notice| if notice.starts_with(&subject) { notice } else { format!("{subject}: {notice}") }),
            );
            notices.extend(failure(&named).filter(|_| self.note_failure(query)).map(|error| error.to_string()));
        }
        notices
    }
}
