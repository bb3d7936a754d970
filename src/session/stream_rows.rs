//! Keeps the rows of a keyed live stream once, for all the views and sinks that read it.
//!
//! They are a materialized view of all its columns, which no statement can name. The first query that needs it starts
//! it, and it is dropped with its stream. So a later query starts from those rows, and its joins import their indexes.

use std::sync::Arc;

use super::Session;
use crate::catalog::Relation;
use crate::common::error::{Error, Result};
use crate::common::sqlstate::SqlState;
use crate::coordinator::registry::Entry;
use crate::plan::Plan;
use crate::planner;
use crate::sql::{self, Name, Statement};

impl Session {
    /// The view of a stream's rows, if it has one.
    pub(super) fn stream_rows(&self, stream: &Relation) -> Option<Entry> {
        let types =
            |of: &Relation| of.schema.fields().iter().map(|field| field.data_type().clone()).collect::<Vec<_>>();
        let rows = self.registry().find(&Relation::name_of_rows(&stream.name)).cloned();
        rows.filter(|rows| types(&rows.relation) == types(stream))
    }

    /// Starts that view if the stream keeps rows and has none yet. It is part of the open transaction, if there is one.
    pub(super) fn keep_stream_rows(&mut self, stream: &Relation) -> Result<()> {
        let name = Name { text: Relation::name_of_rows(&stream.name), span: sqlparser::tokenizer::Span::empty() };
        // A cluster reads each stream where its query's layout says.
        if !stream.keeps_rows()
            || self.coordinator.runtime.network.is_some()
            || self.registry().find(&name.text).is_some()
        {
            return Ok(());
        }
        let text = format!("CREATE MATERIALIZED VIEW kept AS SELECT * FROM \"{}\"", stream.name.replace('"', "\"\""));
        let Statement::Create { definition, .. } = sql::parse(&text)? else {
            return Err(Error::internal("a view's definition is no CREATE"));
        };
        match self.define(&name, definition, &text) {
            // Another session may have been quicker.
            Err(error) if error.state() != SqlState::DuplicateRelation => Err(error),
            _ => Ok(()),
        }
    }

    /// A query that the kept rows would fail at once reads the source for itself, where the bad record may be gone.
    pub(super) fn read_stream_rows(&mut self, plan: &mut Plan) -> Result<()> {
        planner::read_stream_rows(plan, |stream: &Arc<Relation>, columns| {
            self.keep_stream_rows(stream)?;
            let Some(Entry { relation, query: Some(query), .. }) = self.stream_rows(stream) else { return Ok(None) };
            let is_sound = query.diagnostics.relay().is_some_and(|relay| relay.error_in(columns).is_none());
            Ok((is_sound && !query.is_stopping()).then_some(relation))
        })
    }
}
