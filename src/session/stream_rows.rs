//! Keeps the rows of a keyed live stream once, for all the views and sinks that read it.
//!
//! They are a materialized view of all its columns, which no statement can name. The first query that needs it starts
//! it, and it is dropped with its stream. So a later query starts from those rows, and its joins import their indexes.

use std::cell::RefCell;
use std::sync::Arc;

use super::Session;
use crate::catalog::Relation;
use crate::common::error::{Error, Explained, Result};
use crate::common::sqlstate::SqlState;
use crate::coordinator::registry::Entry;
use crate::dataflow::{CatchUp, Query};
use crate::format::{JsonWriter, Suspects};
use crate::plan::Plan;
use crate::planner;
use crate::sql::{self, Kind, Name, Statement};

impl Session {
    /// The view of a stream's rows, if it has one.
    pub(super) fn stream_rows(&self, stream: &Relation) -> Option<Entry> {
        let types =
            |of: &Relation| of.schema.fields().iter().map(|field| field.data_type().clone()).collect::<Vec<_>>();
        let rows = self.registry().find(&Relation::name_of_rows(&stream.name)).cloned();
        rows.filter(|rows| types(&rows.relation) == types(stream))
    }

    /// Starts that view if the stream keeps rows and has none yet.
    pub(super) fn keep_stream_rows(&mut self, stream: &Relation) -> Result<()> {
        let name = Name { text: Relation::name_of_rows(&stream.name), span: sqlparser::tokenizer::Span::empty() };
        // A cluster reads each stream where its query's layout says.
        if !stream.keeps_rows()
            || self.coordinator.runtime.network.is_some()
            || self.registry().find(&name.text).is_some()
        {
            return Ok(());
        }
        let quoted = |name: &str| format!("\"{}\"", name.replace('"', "\"\""));
        let stored: Vec<String> = stream.schema.fields().iter().map(|field| quoted(field.name())).collect();
        let text = format!(
            "CREATE MATERIALIZED VIEW kept AS SELECT {} FROM public.{}",
            stored.join(", "),
            quoted(&stream.name)
        );
        let Statement::Create { definition, .. } = sql::parse(&text)? else {
            return Err(Error::internal("a view's definition is no CREATE"));
        };
        // It commits at once unless its stream has yet to, or other sessions would wait for this one's transaction.
        let is_own = self.own_definitions().is_some_and(|own| own.overlay.present(stream).is_some());
        let suspended = self.transaction.take_if(|_| !is_own);
        let defined = self.define(&name, definition, &text);
        self.transaction = self.transaction.take().or(suspended);
        match defined {
            // Another session may have been quicker.
            Err(error) if error.state() != SqlState::DuplicateRelation => Err(error),
            _ => Ok(()),
        }
    }

    /// If the query that keeps a stream's rows has failed, a new one reads the source for itself.
    pub(super) fn read_stream_rows(&mut self, plan: &mut Plan) -> Result<()> {
        planner::read_stream_rows(plan, |stream: &Arc<Relation>, columns| {
            self.keep_stream_rows(stream)?;
            let Some(rows) = self.stream_rows(stream) else { return Ok(None) };
            let Some(query) = rows.query.as_ref().filter(|query| !query.is_stopping()) else { return Ok(None) };
            // A table is read to its present end before any stream joins it.
            if stream.kind == Kind::Table {
                self.await_present_end(query)?;
            }
            columns.iter().try_for_each(|&column| self.forget_mended_values(&rows, stream, column))?;
            Ok(Some(rows.relation))
        })
    }

    fn await_present_end(&self, query: &Query) -> Result<()> {
        let catch_up = RefCell::new(CatchUp::ask(query));
        self.watcher
            .wait(query, |query| self.coordinator.check_open().is_err() || catch_up.borrow_mut().is_done(query))?;
        self.coordinator.check_open()
    }

    /// Lets a column that has had bad values be read again, if each of those rows has since been mended or deleted.
    fn forget_mended_values(&self, rows: &Entry, stream: &Relation, column: usize) -> Result<()> {
        let Some((query, relay)) = rows.query.as_ref().and_then(|query| Some((query, query.diagnostics.relay()?)))
        else {
            return Ok(());
        };
        let Some(bad) = relay.bad_column(column).filter(|bad| bad.suspects != Suspects::Any) else { return Ok(()) };
        self.await_present_end(query)?;
        let Some(store) = rows.collection.as_ref().and_then(|collection| collection.store()) else { return Ok(()) };
        let mut columns = stream.primary_key.clone();
        columns.sort_unstable();
        let key: Vec<usize> = (0..columns.len()).collect();
        columns.push(column);
        for changes in store.head().scan(&columns) {
            self.watcher.check()?;
            let rows = changes?.rows;
            let keys = rows.project(&key).explained()?;
            for row in (0..rows.num_rows()).filter(|&row| rows.column(key.len()).is_null(row)) {
                match &bad.suspects {
                    Suspects::Keys(suspects) if !suspects.contains(&JsonWriter::record(&keys, row)?) => {}
                    _ => return Ok(()),
                }
            }
        }
        relay.note_mended(column, &bad);
        Ok(())
    }
}
