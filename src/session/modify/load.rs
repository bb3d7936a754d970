//! Inserts rows that come from a client over some time, as those of `COPY ... FROM STDIN` do.
//!
//! They are checked as they come, and written once all are there. So a slow client holds up none of the table's writers.

use std::sync::Arc;

use arrow::array::RecordBatch;
use sqlparser::ast::ObjectName;

use crate::catalog::Relation;
use crate::common::error::Result;
use crate::common::memory::{Account, Purpose};
use crate::repr::change::ChangeBatch;
use crate::session::conforming::widened;
use crate::session::write_clauses::inserted_columns;
use crate::session::{Response, Session};

impl Session {
    /// Gives the table, the positions of the columns, and an account for the rows. With no `columns`, it takes all that
    /// the table stores.
    pub(crate) fn begin_load(
        &mut self,
        table: &ObjectName,
        columns: &[ObjectName],
    ) -> Result<(Arc<Relation>, Vec<usize>, Account)> {
        let table = self.target(table, "INSERT")?.relation;
        self.check_writable("COPY FROM")?;
        self.begin_query()?;
        let listed = inserted_columns(columns, &table)?;
        Ok((table, listed, self.open_account(Purpose::Transaction)))
    }

    /// Makes rows that have the `listed` columns into whole rows of the table. It needs a deep stack.
    pub(crate) fn whole_rows(
        &self,
        rows: &RecordBatch,
        listed: &[usize],
        table: &Relation,
    ) -> Result<Vec<ChangeBatch>> {
        let mut listed = listed.to_vec();
        let rows = self.batch_with_defaults(rows, &mut listed, table)?;
        widened(&ChangeBatch::inserts(rows).chunks(self.settings.batch_rows).collect::<Vec<_>>(), &listed, table)
    }

    /// Takes the [whole rows](Self::whole_rows) once the table is locked, and tells how many it has inserted.
    pub(crate) fn finish_load(
        &mut self,
        table: &Arc<Relation>,
        take_rows: impl FnOnce() -> Result<Vec<ChangeBatch>>,
    ) -> Result<u64> {
        let target = self.entry_of(table)?;
        let written = self.write(&target, "INSERT", None, |session| {
            session.lock_for_writing(&target)?;
            take_rows()
        })?;
        Ok(if let Response::Done(done) = written { done.rows } else { 0 })
    }
}
