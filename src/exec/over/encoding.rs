//! A partition's row as bytes: its sort key, what each call reads of it, and the row itself.
//!
//! Rows sort by those bytes, so ties fall the same way on every run. The ends of the parts follow them.

use arrow::array::{Array, ArrayRef, AsArray, RecordBatch};
use arrow::datatypes::SchemaRef;
use arrow::row::{RowConverter, Rows, SortField};
use datafusion_common::float_semantics::normalize_floats;

use crate::common::error::{Explained, Result};
use crate::exec::aggregate::Sortable;
use crate::exec::sort::{sort_columns, sort_fields};
use crate::plan::{AggregateFunction, FrameEdge, OverCall, OverFunction, OverPlan};
use crate::repr::time::{Time, times_of};
use crate::repr::types::{batch_of, cast};

const KEY: usize = 0;
const FIRST_CALL: usize = 1;

pub(super) struct Encoding {
    plan: OverPlan,
    schema: SchemaRef,
    partitions: RowConverter,
    keys: RowConverter,
    /// By call, unless it only counts rows.
    pub values: Vec<Option<Sortable>>,
    /// The columns that RANGE frames end at. They are encoded as the key is.
    bounds: Vec<usize>,
    rows: RowConverter,
    parts: usize,
}

fn form_of(call: &OverCall<usize>, schema: &SchemaRef) -> Result<Option<Sortable>> {
    let Some(data_type) = call.argument.map(|column| schema.field(column).data_type()) else { return Ok(None) };
    match &call.function {
        OverFunction::Aggregate { function: AggregateFunction::Count, is_distinct: false } => Ok(None),
        OverFunction::Aggregate { function, is_distinct } if *is_distinct || function.is_extreme() => {
            Sortable::new(data_type, function).map(Some)
        }
        _ => Sortable::exact(data_type).map(Some),
    }
}

/// Arrow encodes no columns as no rows, rather than as empty ones.
fn encode(converter: &RowConverter, columns: &[ArrayRef]) -> Result<Option<Rows>> {
    (!columns.is_empty()).then(|| converter.convert_columns(columns).explained()).transpose()
}

fn bytes_at(rows: &Option<Rows>, row: usize) -> &[u8] {
    rows.as_ref().map_or(&[], |rows| rows.row(row).data())
}

impl Encoding {
    pub(super) fn new(plan: &OverPlan, schema: &SchemaRef) -> Result<Self> {
        let plain = |columns: Vec<usize>| {
            RowConverter::new(
                columns.into_iter().map(|at| SortField::new(schema.field(at).data_type().clone())).collect(),
            )
            .explained()
        };
        let edges = plan.calls.iter().flat_map(|call| call.frame.edges());
        let bounds = edges.filter_map(|edge| {
            if let FrameEdge::Range { bound, reach, .. } = edge { Some([bound, reach]) } else { None }
        });
        let mut bounds: Vec<usize> = bounds.flatten().collect();
        bounds.sort_unstable();
        bounds.dedup();
        Ok(Self {
            plan: plan.clone(),
            schema: schema.clone(),
            partitions: plain(plan.partition.clone())?,
            keys: RowConverter::new(sort_fields(&plan.order, schema)).explained()?,
            values: plan.calls.iter().map(|call| form_of(call, schema)).collect::<Result<_>>()?,
            rows: plain((0..schema.fields().len()).collect())?,
            parts: FIRST_CALL + plan.calls.len() + bounds.len() + 2,
            bounds,
        })
    }

    pub(super) fn partition_keys(&self, rows: &RecordBatch) -> Result<impl Fn(usize, &mut Vec<u8>) + use<>> {
        let columns: Vec<ArrayRef> = self.plan.partition.iter().map(|&at| normalize_floats(rows.column(at))).collect();
        let keys = encode(&self.partitions, &columns)?;
        Ok(move |row, key: &mut Vec<u8>| bytes_at(&keys, row).clone_into(key))
    }

    /// Gives `take` each row's number, its partition's key and its bytes.
    pub(super) fn each(&self, rows: &RecordBatch, mut take: impl FnMut(usize, &[u8], &[u8])) -> Result<()> {
        let partition_key = self.partition_keys(rows)?;
        let keys = encode(&self.keys, &sort_columns(&self.plan.order, rows))?;
        let mut inputs = Vec::new();
        for (call, form) in self.plan.calls.iter().zip(&self.values) {
            let argument = call.argument.map(|column| rows.column(column));
            let values = argument.zip(form.as_ref()).map(|(values, form)| form.encode(values)).transpose()?;
            let skips_nulls = matches!(call.function, OverFunction::Aggregate { .. });
            let nulls = argument.filter(|_| skips_nulls).and_then(|values| values.logical_nulls());
            inputs.push((values, nulls, call.filter.map(|column| rows.column(column).as_boolean())));
        }
        let bounds = self.bounds.iter().map(|&column| encode(&self.keys, &[normalize_floats(rows.column(column))]));
        let bounds = bounds.collect::<Result<Vec<_>>>()?;
        let times = self.plan.progress.map(|progress| times_of(rows.column(progress.column)));
        let whole = encode(&self.rows, rows.columns())?;
        let (mut key, mut bytes, mut ends) = (Vec::new(), Vec::new(), Vec::new());
        for row in 0..rows.num_rows() {
            bytes.clear();
            let mut push = |part: &[u8]| {
                bytes.extend_from_slice(part);
                ends.extend((bytes.len() as u32).to_le_bytes());
            };
            push(bytes_at(&keys, row));
            for (values, nulls, filter) in &inputs {
                let is_skipped = nulls.as_ref().is_some_and(|nulls| nulls.is_null(row))
                    || filter.is_some_and(|filter| filter.is_null(row) || !filter.value(row));
                push(if is_skipped { &[] } else { values.as_ref().map_or(&[1], |values| values.row(row).data()) });
            }
            bounds.iter().for_each(|bound| push(bytes_at(bound, row)));
            push(times.as_ref().map(|times| times[row].to_le_bytes()).as_ref().map_or(&[], |time| time));
            push(bytes_at(&whole, row));
            bytes.append(&mut ends);
            partition_key(row, &mut key);
            take(row, &key, &bytes);
        }
        Ok(())
    }

    fn part<'a>(&self, bytes: &'a [u8], part: usize) -> &'a [u8] {
        let ends = bytes[bytes.len() - 4 * self.parts..].as_chunks().0;
        let end = |part: usize| u32::from_le_bytes(ends[part]) as usize;
        &bytes[part.checked_sub(1).map_or(0, end)..end(part)]
    }

    pub(super) fn key<'a>(&self, bytes: &'a [u8]) -> &'a [u8] {
        self.part(bytes, KEY)
    }

    /// What a call reads of a row. It is empty if the call passes over that row.
    pub(super) fn value<'a>(&self, bytes: &'a [u8], call: usize) -> &'a [u8] {
        self.part(bytes, FIRST_CALL + call)
    }

    pub(super) fn bound<'a>(&self, bytes: &'a [u8], column: usize) -> &'a [u8] {
        self.part(bytes, FIRST_CALL + self.values.len() + self.bounds.partition_point(|&other| other < column))
    }

    /// Of rows that are ordered by a time that rises.
    pub(super) fn time(&self, bytes: &[u8]) -> Time {
        self.part(bytes, self.parts - 2).try_into().map_or(0, Time::from_le_bytes)
    }

    pub(super) fn decode<'a>(&self, entries: impl ExactSizeIterator<Item = &'a [u8]>) -> Result<RecordBatch> {
        let (len, parser) = (entries.len(), self.rows.parser());
        let columns = match self.schema.fields().is_empty() {
            true => Vec::new(),
            false => self
                .rows
                .convert_rows(entries.map(|bytes| parser.parse(self.part(bytes, self.parts - 1))))
                .explained()?,
        };
        let columns = columns.iter().zip(self.schema.fields()).map(|(column, field)| cast(column, field.data_type()));
        batch_of(&self.schema, columns.collect::<Result<_>>()?, len)
    }

    /// A row for each of these partitions, with NULL in all other columns.
    pub(super) fn decode_partitions(&self, keys: &[&[u8]]) -> Result<Vec<ArrayRef>> {
        let fields = self.schema.fields();
        let mut columns: Vec<ArrayRef> =
            fields.iter().map(|field| arrow::array::new_null_array(field.data_type(), keys.len())).collect();
        if !self.plan.partition.is_empty() {
            let parser = self.partitions.parser();
            let values = self.partitions.convert_rows(keys.iter().map(|key| parser.parse(key))).explained()?;
            for (&at, values) in self.plan.partition.iter().zip(&values) {
                columns[at] = cast(values, fields[at].data_type())?;
            }
        }
        Ok(columns)
    }
}
