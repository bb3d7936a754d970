//! min and max, of any type. Values are kept as bytes that sort with the wanted one first.

use std::collections::BTreeMap;
use std::sync::Arc;

use arrow::array::{Array, ArrayRef, ArrowPrimitiveType, PrimitiveArray, downcast_primitive_array, new_null_array};
use arrow::compute::SortOptions;
use arrow::datatypes::DataType;
use arrow::row::{RowConverter, Rows, SortField};
use datafusion_common::float_semantics::normalize_floats;

use super::accumulator::Fold;
use super::numeric::required;
use super::saving::GroupValue;
use crate::common::error::{Explained, Result};
use crate::plan::AggregateFunction;
use crate::repr::sort_keys;
use crate::repr::types::cast;

/// What a map entry and its allocation take beyond the value's own bytes.
const ENTRY_OVERHEAD: usize = 40;

/// Writes values of one type as bytes that sort with the one that an aggregate wants first.
pub(super) struct Sortable {
    data_type: DataType,
    converter: RowConverter,
    has_sql_order: bool,
}

impl Sortable {
    pub(super) fn new(data_type: &DataType, function: AggregateFunction) -> Result<Self> {
        let descending = matches!(function, AggregateFunction::Max | AggregateFunction::Greatest);
        let has_sql_order = matches!(function, AggregateFunction::Least | AggregateFunction::Greatest);
        let options = SortOptions { descending, nulls_first: descending && has_sql_order };
        let columns = sort_columns(&new_null_array(data_type, 0), has_sql_order)?;
        let fields = columns.iter().map(|column| SortField::new_with_options(column.data_type().clone(), options));
        Ok(Self {
            data_type: data_type.clone(),
            converter: RowConverter::new(fields.collect()).explained()?,
            has_sql_order,
        })
    }

    pub(super) fn encode(&self, values: &ArrayRef) -> Result<Rows> {
        self.converter.convert_columns(&sort_columns(values, self.has_sql_order)?).explained()
    }

    pub(super) fn decode<'a>(&self, values: impl Iterator<Item = Option<&'a [u8]>>) -> Result<ArrayRef> {
        let (null, parser) = (self.encode(&new_null_array(&self.data_type, 1))?, self.converter.parser());
        let values: Vec<_> = values.map(|value| value.map_or(null.row(0), |bytes| parser.parse(bytes))).collect();
        let columns = self.converter.convert_rows(values).explained()?;
        cast(&columns[columns.len() - 1], &self.data_type)
    }
}

/// The values themselves come last, and decide between those that SQL takes for equal.
fn sort_columns(values: &ArrayRef, has_sql_order: bool) -> Result<Vec<ArrayRef>> {
    Ok(match has_sql_order {
        true => vec![normalize_floats(&sort_keys(values)?), values.clone()],
        false => vec![normalize_floats(values)],
    })
}

/// A batch's least or greatest value, if it has a type whose order Arrow agrees on.
pub(super) fn of_batch(values: &ArrayRef, greatest: bool) -> Option<ArrayRef> {
    fn of<T: ArrowPrimitiveType>(values: &PrimitiveArray<T>, greatest: bool) -> ArrayRef {
        let value = if greatest { arrow::compute::max(values) } else { arrow::compute::min(values) };
        Arc::new(PrimitiveArray::<T>::from_iter([value]).with_data_type(values.data_type().clone()))
    }
    if values.data_type().is_floating() || matches!(values.data_type(), DataType::Interval(_)) {
        return None;
    }
    downcast_primitive_array!(values => Some(of(values, greatest)), _ => None)
}

/// For an input that never retracts: one value a group.
pub(super) struct LeastSoFar {
    form: Sortable,
    bytes: usize,
}

impl LeastSoFar {
    pub(super) fn new(data_type: &DataType, function: AggregateFunction) -> Result<Self> {
        Ok(Self { form: Sortable::new(data_type, function)?, bytes: 0 })
    }
}

impl Fold for LeastSoFar {
    /// Empty until there is a value.
    type State = Vec<u8>;
    type Values = Rows;

    fn prepare(&self, values: Option<&ArrayRef>) -> Result<Rows> {
        self.form.encode(required(values)?)
    }

    #[inline]
    fn add(&mut self, least: &mut Vec<u8>, values: &Rows, row: usize, _: i64) -> Result<()> {
        let value = values.row(row).data();
        if least.is_empty() || value < &least[..] {
            self.bytes = self.bytes + value.len() - least.len();
            value.clone_into(least);
        }
        Ok(())
    }

    fn merge(&self, whole: &mut Vec<u8>, part: &Vec<u8>) -> Result<()> {
        if whole.is_empty() || !part.is_empty() && part < whole {
            whole.clone_from(part);
        }
        Ok(())
    }

    fn release(&mut self, least: &Vec<u8>) {
        self.bytes -= least.len();
    }

    fn results(&self, states: &[&Vec<u8>]) -> Result<ArrayRef> {
        self.form.decode(states.iter().map(|least| (!least.is_empty()).then_some(&least[..])))
    }

    fn members<'s>(&'s self, states: &'s [Vec<u8>]) -> Option<(&'s Sortable, Vec<GroupValue<'s>>)> {
        let known = (0..).zip(states).filter(|(_, least)| !least.is_empty());
        Some((&self.form, known.map(|(group, least)| (group, &least[..], 1)).collect()))
    }

    fn heap_bytes(&self) -> usize {
        self.bytes
    }
}

/// For an input that retracts: every value with its count, since any may become the least.
pub(super) struct Least {
    form: Sortable,
    bytes: usize,
}

impl Least {
    pub(super) fn new(data_type: &DataType, function: AggregateFunction) -> Result<Self> {
        Ok(Self { form: Sortable::new(data_type, function)?, bytes: 0 })
    }
}

impl Fold for Least {
    type State = BTreeMap<Box<[u8]>, i64>;
    type Values = Rows;

    fn prepare(&self, values: Option<&ArrayRef>) -> Result<Rows> {
        self.form.encode(required(values)?)
    }

    fn add(&mut self, counts: &mut Self::State, values: &Rows, row: usize, weight: i64) -> Result<()> {
        let value = values.row(row).data();
        match counts.get_mut(value) {
            Some(count) if *count + weight != 0 => *count += weight,
            Some(_) => {
                counts.remove(value);
                self.bytes -= value.len() + ENTRY_OVERHEAD;
            }
            None => {
                counts.insert(value.into(), weight);
                self.bytes += value.len() + ENTRY_OVERHEAD;
            }
        }
        Ok(())
    }

    fn merge(&self, whole: &mut Self::State, part: &Self::State) -> Result<()> {
        whole.extend(part.keys().next().map(|least| (least.clone(), 1)));
        Ok(())
    }

    fn release(&mut self, counts: &Self::State) {
        self.bytes -= counts.keys().map(|value| value.len() + ENTRY_OVERHEAD).sum::<usize>();
    }

    fn results(&self, states: &[&Self::State]) -> Result<ArrayRef> {
        self.form.decode(states.iter().map(|counts| counts.keys().next().map(|least| &least[..])))
    }

    fn members<'s>(&'s self, states: &'s [Self::State]) -> Option<(&'s Sortable, Vec<GroupValue<'s>>)> {
        let of_group = |(group, counts): (_, &'s Self::State)| {
            counts.iter().map(move |(value, &count)| (group, &value[..], count))
        };
        Some((&self.form, (0..).zip(states).flat_map(of_group).collect()))
    }

    fn heap_bytes(&self) -> usize {
        self.bytes
    }
}
