//! The operators that keep no rows from one batch to the next.

use std::cell::{Cell, LazyCell};
use std::sync::Arc;

use arrow::array::{ArrayRef, AsArray, BooleanArray, RecordBatch};
use arrow::compute::concat;
use arrow::datatypes::{DataType, Int64Type, Schema, SchemaRef};

use super::instance::RejectRows;
use super::unavailable::reject_placeholders;
use super::{Filter, RowErrors, Site};
use crate::common::error::{Error, Explained, Result};
use crate::common::work::Work;
use crate::plan::functions::{array_bytes, in_slices, reach};
use crate::plan::{Expression, Node, Operation};
use crate::repr::change::{ChangeBatch, MAX_BATCH_BYTES, TRUNCATE, is_directive};
use crate::repr::types::{batch_of, cast};

pub enum Transform {
    Filter(Arc<Filter>),
    Project(Vec<Expression>, SchemaRef),
    Repeat,
    Versions(SchemaRef, Option<RejectRows>),
}

impl Transform {
    pub(super) fn of(node: &Node, site: &Site) -> Result<Self> {
        Ok(match &node.operation {
            Operation::Filter(predicate) => Self::Filter(Arc::new(Filter::new(predicate, site.settings))),
            Operation::Project(expressions) => Self::Project(expressions.clone(), node.schema.clone()),
            Operation::Repeat => Self::Repeat,
            Operation::Versions => Self::Versions(node.schema.clone(), site.reject.clone()),
            other => return Err(Error::internal(format!("{} keeps state", other.name()))),
        })
    }

    /// Whether its output can be larger than its input.
    pub fn builds(&self) -> bool {
        matches!(self, Self::Project(..))
    }

    pub fn apply(&self, changes: ChangeBatch, errors: &mut RowErrors) -> Result<ChangeBatch> {
        match self {
            Self::Filter(filter) => filter.apply(&changes, errors),
            Self::Project(expressions, schema) => project(expressions, schema, changes, errors),
            Self::Versions(schema, reject) => versions(schema, changes, reject.as_ref()),
            Self::Repeat => {
                let last = changes.rows.num_columns() - 1;
                let times = changes.rows.column(last).as_primitive::<Int64Type>().values();
                let diffs: Option<Vec<i64>> =
                    (0..changes.len()).map(|row| changes.diff(row).checked_mul(times[row])).collect();
                let diffs = diffs.ok_or_else(|| Error::overflow("the count of a repeated row"))?;
                changes.project(&(0..last).collect::<Vec<_>>())?.recounted(diffs)
            }
        }
    }
}

/// Each change as a row, with whether it is a delete. It keeps no rows, so it cannot do what needs them.
fn versions(schema: &SchemaRef, mut changes: ChangeBatch, reject: Option<&RejectRows>) -> Result<ChangeBatch> {
    if changes.has_directives() {
        let diffs = changes.all_diffs();
        if let Some(reject) = reject.filter(|_| diffs.contains(&TRUNCATE)) {
            let truncates = changes.filter(&diffs.iter().map(|&diff| diff == TRUNCATE).collect())?;
            let error = Error::new("a stream that is read FOR SYSTEM_TIME AS OF cannot be truncated");
            reject(&truncates.rows, None, &error.help("DELETE the table's rows instead"))?;
        }
        changes = changes.filter(&diffs.iter().map(|&diff| !is_directive(diff)).collect())?;
    }
    if let Some(reject) = reject {
        let columns: Vec<usize> = (0..changes.rows.num_columns()).collect();
        reject_placeholders(&mut changes, &columns, reject, || {
            Error::new("the database left this value out, and FOR SYSTEM_TIME AS OF needs it in each version")
                .help("set the table's REPLICA IDENTITY FULL")
        })?;
    }
    let is_deleted: BooleanArray = (0..changes.len()).map(|row| changes.diff(row) < 0).collect();
    Ok(ChangeBatch { diffs: None, ..changes.with_column(schema, Arc::new(is_deleted))? })
}

fn project(
    expressions: &[Expression],
    schema: &SchemaRef,
    changes: ChangeBatch,
    errors: &mut RowErrors,
) -> Result<ChangeBatch> {
    let given = LazyCell::new(|| changes.rows.columns().iter().map(|column| array_bytes(column)).sum::<u64>());
    let bytes = Cell::new(0);
    let column = |at: usize, rows: &ChangeBatch| {
        let column = evaluate(&expressions[at], rows, schema.field(at).data_type())?;
        bytes.set(bytes.get() + array_bytes(&column));
        // No function has counted numbers, or a column that is named many times.
        if bytes.get() > MAX_BATCH_BYTES as u64 {
            reach(bytes.get().saturating_sub(*given), "the select list")?;
        }
        Ok(column)
    };
    let describe = |at: usize, names: &Schema| expressions[at].describe(names);
    Ok(match errors.compute(changes.clone(), expressions.len(), column, describe)? {
        Some((good, columns)) => good.with_rows(batch_of(schema, columns, good.len())?),
        None => ChangeBatch { rows: RecordBatch::new_empty(schema.clone()), diffs: None, ..changes },
    })
}

/// The whole column. If it has to be built in slices, it counts against the query's memory meanwhile.
pub(super) fn evaluate(expression: &Expression, changes: &ChangeBatch, data_type: &DataType) -> Result<ArrayRef> {
    let of_slice = |offset, len| {
        let rows = if len == changes.len() { &changes.rows } else { &changes.rows.slice(offset, len) };
        cast(&expression.evaluate(rows).and_then(|value| value.into_array(len)).explained()?, data_type)
    };
    let mut slices: Vec<ArrayRef> = Vec::new();
    let held = LazyCell::new(|| Work::current().map(|work| work.account().hold(0)));
    in_slices(changes.len(), of_slice, |slice| {
        if slice.len() < changes.len()
            && let Some(held) = &*held
        {
            held.add(2 * array_bytes(&slice) as usize)?;
        }
        slices.push(slice);
        Ok(())
    })?;
    match &slices[..] {
        [whole] => Ok(whole.clone()),
        _ => concat(&slices.iter().map(AsRef::as_ref).collect::<Vec<_>>()).explained(),
    }
}
