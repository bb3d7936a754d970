//! The first rows of each partition in some order: ORDER BY with LIMIT, ROW_NUMBER, DISTINCT ON.
//!
//! A row is kept as bytes that sort by the order's keys and then by all its columns, so ties fall
//! the same way on every run. An input that retracts is kept whole, since any row may move up.

use std::collections::BTreeMap;
use std::sync::Arc;

use arrow::array::{ArrayRef, UInt64Array};
use arrow::datatypes::SchemaRef;
use arrow::row::{RowConverter, SortField};
use datafusion_common::float_semantics::normalize_floats;
use hashbrown::HashMap;

use super::StateSize;
use super::epochwise::EpochLogic;
use super::sort::{sort_columns, sort_fields};
use super::stateful::StatefulOperator;
use super::timeline::Moment;
use crate::common::error::{Explained, Result};
use crate::common::work::check_cancelled;
use crate::plan::{Emit, Node, TopNPlan};
use crate::repr::change::{ChangeBatch, Epoch, rows_that_fit};
use crate::repr::types::{batch_of, cast};
use crate::state::{Frame, Frames};

/// What a B-tree entry and its allocation take beyond the row's own bytes.
const ENTRY_OVERHEAD: usize = 56;
/// A partition's slot, its key, and the first node of its B-tree.
const PARTITION_OVERHEAD: usize = 360;
/// What a changed partition takes until its output has been made.
const CHANGE_OVERHEAD: usize = 160;

type Encoded = Arc<[u8]>;

/// A row of the result: its place if places are shown, its bytes, and its count.
type Shown = (u64, Encoded, i64);

#[derive(Default)]
struct Partition {
    rows: BTreeMap<Encoded, i64>,
    total: i64,
}

pub(super) struct TopN {
    plan: TopNPlan,
    schema: SchemaRef,
    input_schema: SchemaRef,
    input_retracts: bool,
    batch_rows: usize,
    partition_keys: RowConverter,
    rows: Arc<RowConverter>,
    partitions: HashMap<Encoded, Partition>,
    /// For each partition changed since the last output, what it showed then.
    changed: HashMap<Encoded, Vec<Shown>>,
    size: StateSize,
}

impl TopN {
    pub(super) fn new(plan: &TopNPlan, input: &Node, schema: &SchemaRef, batch_rows: usize) -> Result<Self> {
        let field = |column: usize| SortField::new(input.schema.field(column).data_type().clone());
        let mut row_fields = sort_fields(&plan.order, &input.schema);
        row_fields.extend((0..input.schema.fields().len()).map(field));
        Ok(Self {
            plan: plan.clone(),
            schema: schema.clone(),
            input_schema: input.schema.clone(),
            input_retracts: input.retracts,
            batch_rows,
            partition_keys: RowConverter::new(plan.partition.iter().copied().map(field).collect()).explained()?,
            rows: Arc::new(RowConverter::new(row_fields).explained()?),
            partitions: HashMap::new(),
            changed: HashMap::new(),
            size: StateSize::default(),
        })
    }

    /// The last place that is shown.
    fn end(&self) -> i64 {
        let end = self.plan.fetch.map_or(u64::MAX, |fetch| fetch.saturating_add(self.plan.skip));
        i64::try_from(end).unwrap_or(i64::MAX)
    }

    fn shown(&self, key: &[u8]) -> Vec<Shown> {
        let (mut shown, mut passed) = (Vec::new(), 0);
        for (row, &count) in self.partitions.get(key).into_iter().flat_map(|partition| &partition.rows) {
            if passed >= self.end() {
                break;
            }
            let places = passed.max(self.plan.skip as i64)..(passed + count).min(self.end());
            match self.plan.numbered {
                true => shown.extend(places.map(|place| (place as u64 + 1, row.clone(), 1))),
                false if places.is_empty() => {}
                false => shown.push((0, row.clone(), places.end - places.start)),
            }
            passed += count;
        }
        shown
    }

    fn is_out_of_reach(&self, key: &[u8], row: &[u8]) -> bool {
        let is_past = |partition: &Partition| {
            partition.total >= self.end() && partition.rows.last_key_value().is_some_and(|(last, _)| **last <= *row)
        };
        !self.input_retracts && self.partitions.get(key).is_some_and(is_past)
    }

    fn change(&mut self, key: &[u8], row: &[u8], diff: i64) {
        if !self.changed.contains_key(key) {
            self.changed.insert(key.into(), self.shown(key));
        }
        let end = self.end();
        let partition =
            self.partitions.raw_entry_mut().from_key(key).or_insert_with(|| (key.into(), Partition::default())).1;
        partition.add(row, diff, &mut self.size);
        while let Some((last, &count)) = partition.rows.last_key_value() {
            if self.input_retracts || partition.total - count < end {
                break;
            }
            partition.add(&last.clone(), -count, &mut self.size);
        }
        if partition.rows.is_empty() {
            self.partitions.remove(key);
        }
    }

    fn flush(&mut self) -> Result<Vec<ChangeBatch>> {
        let mut changes: Vec<Shown> = Vec::new();
        for (key, before) in std::mem::take(&mut self.changed) {
            check_cancelled()?;
            let mut netted: BTreeMap<(u64, Encoded), i64> = BTreeMap::new();
            let retractions = before.into_iter().map(|(place, row, count)| (place, row, -count));
            for (place, row, diff) in retractions.chain(self.shown(&key)) {
                *netted.entry((place, row)).or_default() += diff;
            }
            changes.extend(
                netted.into_iter().filter(|(_, diff)| *diff != 0).map(|((place, row), diff)| (place, row, diff)),
            );
        }
        if self.partitions.len() < self.partitions.capacity() / 4 {
            self.partitions.shrink_to_fit();
        }
        self.decoded(changes, &self.schema).collect()
    }

    /// The rows in batches. A `schema` that is wider than the input's ends in their places.
    fn decoded(&self, changes: Vec<Shown>, schema: &SchemaRef) -> impl Iterator<Item = Result<ChangeBatch>> + use<> {
        let (converter, schema, sort_keys, batch_rows, mut given) =
            (self.rows.clone(), schema.clone(), self.plan.order.len(), self.batch_rows, 0);
        std::iter::from_fn(move || {
            let rest = Some(&changes[given..]).filter(|rest| !rest.is_empty())?;
            let len = rows_that_fit(rest.len().min(batch_rows), |at| rest[at].1.len());
            given += len;
            Some(decode(&converter, sort_keys, &rest[..len], &schema))
        })
    }
}

fn decode(converter: &RowConverter, sort_keys: usize, changes: &[Shown], schema: &SchemaRef) -> Result<ChangeBatch> {
    let parser = converter.parser();
    let mut columns = converter.convert_rows(changes.iter().map(|(_, row, _)| parser.parse(row))).explained()?;
    columns.drain(..sort_keys);
    if columns.len() < schema.fields().len() {
        columns.push(Arc::new(UInt64Array::from_iter_values(changes.iter().map(|(place, ..)| *place))));
    }
    let columns = columns.iter().zip(schema.fields()).map(|(column, field)| cast(column, field.data_type()));
    let rows = batch_of(schema, columns.collect::<Result<_>>()?, changes.len())?;
    Ok(ChangeBatch::with_diffs(rows, changes.iter().map(|(.., diff)| *diff).collect()))
}

impl Partition {
    fn add(&mut self, row: &[u8], diff: i64, size: &mut StateSize) {
        self.total += diff;
        match self.rows.get_mut(row) {
            Some(count) if *count + diff != 0 => *count += diff,
            Some(_) => {
                self.rows.remove(row);
                *size = StateSize { rows: size.rows - 1, bytes: size.bytes - row.len() - ENTRY_OVERHEAD };
            }
            None => {
                self.rows.insert(row.into(), diff);
                *size = StateSize { rows: size.rows + 1, bytes: size.bytes + row.len() + ENTRY_OVERHEAD };
            }
        }
    }
}

/// Arrow encodes no columns as no rows, rather than as empty ones.
fn encode(converter: &RowConverter, columns: &[ArrayRef]) -> Result<Option<arrow::row::Rows>> {
    (!columns.is_empty()).then(|| converter.convert_columns(columns).explained()).transpose()
}

impl EpochLogic for TopN {
    fn absorb(&mut self, changes: ChangeBatch) -> Result<Option<ChangeBatch>> {
        let keys: Vec<ArrayRef> =
            self.plan.partition.iter().map(|&at| normalize_floats(changes.rows.column(at))).collect();
        let keys = encode(&self.partition_keys, &keys)?;
        let rows =
            encode(&self.rows, &[&sort_columns(&self.plan.order, &changes.rows), changes.rows.columns()].concat())?;
        for at in 0..changes.len() {
            let [key, row] = [&keys, &rows].map(|all| all.as_ref().map_or(&[][..], |all| all.row(at).data()));
            if !self.is_out_of_reach(key, row) {
                self.change(key, row, changes.diff(at));
            }
        }
        Ok(None)
    }

    fn close_epoch(&mut self, _: Epoch, _: &Moment) -> Result<Vec<ChangeBatch>> {
        match self.plan.emit {
            Emit::EachEpoch => self.flush(),
            Emit::AtEnd => Ok(Vec::new()),
            // Its input is held back until then, so a window's rows all come in one epoch.
            Emit::OnClose => {
                let output = self.flush();
                (self.partitions, self.size) = Default::default();
                output
            }
        }
    }

    fn finish(&mut self) -> Result<Vec<ChangeBatch>> {
        self.flush()
    }

    fn state_size(&self) -> StateSize {
        self.size
    }

    fn uncounted_bytes(&self) -> usize {
        self.size.bytes + self.partitions.len() * PARTITION_OVERHEAD + self.changed.len() * CHANGE_OVERHEAD
    }
}

impl StatefulOperator for TopN {
    fn save(&self) -> Result<Frames> {
        let rows =
            self.partitions.values().flat_map(|partition| &partition.rows).map(|(row, &count)| (0, row.clone(), count));
        Ok(Box::new(self.decoded(rows.collect(), &self.input_schema).map(|changes| changes.map(Frame::changes))))
    }

    fn replay(&mut self, frame: Frame) -> Result<()> {
        self.absorb(frame.into_rows()?.1).map(drop)
    }

    fn resume(&mut self, _: &Moment) -> Result<()> {
        self.changed = HashMap::new();
        Ok(())
    }

    fn saved_rows(&self) -> Option<usize> {
        (self.plan.emit != Emit::OnClose).then_some(self.size.rows)
    }
}
