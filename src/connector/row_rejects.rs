//! Bad records that only an operator can tell, such as an update that leaves out a value which no earlier row has.
//!
//! They meet the same `on_error` as any other. Their place in the source is no longer known, so they go by their keys.

use std::sync::Arc;

use arrow::array::RecordBatch;

use super::file::DeadLetterFile;
use super::rejects::{Reject, Rejects, SKIPPING_HELP};
use crate::catalog::Relation;
use crate::common::error::{Error, Explained, Result};
use crate::common::text::shorten;
use crate::format::{Diagnostics, JsonWriter, Suspects};
use crate::plan::{NodeId, Operation, Plan};
use crate::repr::types::{batch_of, schema_of};

pub struct RowRejects {
    relation: Arc<Relation>,
    /// Those of the relation that the rows begin with.
    columns: Vec<usize>,
    diagnostics: Arc<Diagnostics>,
}

impl RowRejects {
    /// For a node that takes Debezium's events from a source.
    pub fn of(plan: &Plan, node: NodeId, diagnostics: &Arc<Diagnostics>) -> Option<Self> {
        let Operation::Scan(source) = plan.nodes[*plan.nodes[node].inputs.first()?].operation else { return None };
        let (relation, columns) = plan.sources[source].read()?;
        relation.source()?.is_debezium().then(|| Self {
            relation: relation.clone(),
            columns: columns.to_vec(),
            diagnostics: diagnostics.clone(),
        })
    }

    /// Gives the query's error, unless the rows may be skipped or are bad only to others. Tells whether they are skipped.
    pub fn reject(&self, rows: &RecordBatch, column: Option<usize>, error: &Error) -> Result<bool> {
        let Some(options) = self.relation.source() else { return Err(error.clone()) };
        let dead_letters = DeadLetterFile::open(&options.on_error)?;
        let rejects = Rejects::new(&options.on_error, &self.diagnostics)?;
        let name_of = |&column: &usize| self.relation.schema.field(column).name().as_str();
        let values = &rows.columns()[..self.columns.len()];
        let schema = schema_of(self.columns.iter().map(name_of).zip(values.iter().map(|of| of.data_type().clone())));
        let rows = batch_of(&schema, values.to_vec(), rows.num_rows())?;
        let is_key = |&at: &usize| self.relation.primary_key.contains(&self.columns[at]);
        let keys = rows.project(&(0..self.columns.len()).filter(is_key).collect::<Vec<_>>()).explained()?;
        for row in 0..rows.num_rows() {
            let position = match column {
                Some(_) => format!("the key {}", shorten(&JsonWriter::record(&keys, row)?, 100)),
                None => "an event with no key".into(),
            };
            let (source, record) =
                (format!("{} `{}`", self.relation.kind, self.relation.name), JsonWriter::record(&rows, row)?);
            let reject = Reject {
                source: &source,
                position,
                column: column.and_then(|column| self.columns.get(column)).map(name_of),
                error: error.clone(),
                record: record.as_bytes(),
            };
            if let Some((relay, &column)) =
                self.diagnostics.relay().zip(column.and_then(|column| self.columns.get(column)))
                && !self.relation.primary_key.contains(&column)
            {
                relay.note_bad_column(column, reject.into_error().also_help(SKIPPING_HELP), Suspects::Any);
                return Ok(false);
            }
            rejects.reject(reject)?;
        }
        let Some(path) = dead_letters.and(options.on_error.dead_letter.as_ref()) else { return Ok(true) };
        let synced = options.on_error.access.append(path).and_then(|file| file.sync_data());
        synced.map(|()| true).map_err(|error| crate::state::files::cannot("write", path, &error))
    }
}
