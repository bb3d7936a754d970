//! Writes values of one type as bytes that sort with the one that an aggregate wants first.

use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray, StructArray, new_null_array};
use arrow::compute::SortOptions;
use arrow::datatypes::DataType;
use arrow::row::{RowConverter, Rows, SortField};
use datafusion_common::float_semantics::normalize_floats;

use crate::common::error::{Explained, Result};
use crate::plan::{AggregateFunction, SortKey};
use crate::repr::sort_keys;
use crate::repr::types::cast;

#[derive(Clone, Copy)]
enum Layout {
    /// As it is, for where the order does not matter.
    Exact,
    /// With one zero for floats.
    Normalised,
    /// By SQL's order. The value itself comes last, and decides between those that SQL takes for equal.
    Compared,
    /// A struct of sort keys, and then a value.
    Keyed,
}

pub(in crate::exec) struct Sortable {
    data_type: DataType,
    converter: RowConverter,
    layout: Layout,
}

impl Sortable {
    pub(in crate::exec) fn new(data_type: &DataType, function: &AggregateFunction) -> Result<Self> {
        use AggregateFunction::{Collect, First, Greatest, Least, Max, Mode, Percentiles};
        match function {
            Collect { order, .. } | First(order) => Self::with(data_type, Layout::Keyed, |at| key_options(order, at)),
            Least | Greatest | Percentiles { .. } | Mode { .. } => {
                let descending =
                    matches!(function, Greatest | Percentiles { descending: true, .. } | Mode { descending: true });
                Self::with(data_type, Layout::Compared, |_| SortOptions::new(descending, descending))
            }
            other => Self::with(data_type, Layout::Normalised, |_| SortOptions::new(*other == Max, false)),
        }
    }

    pub(in crate::exec) fn exact(data_type: &DataType) -> Result<Self> {
        Self::with(data_type, Layout::Exact, |_| SortOptions::new(false, false))
    }

    fn with(data_type: &DataType, layout: Layout, options: impl Fn(usize) -> SortOptions) -> Result<Self> {
        let columns = sort_columns(&new_null_array(data_type, 0), layout)?;
        let field =
            |(at, column): (usize, &ArrayRef)| SortField::new_with_options(column.data_type().clone(), options(at));
        let converter = RowConverter::new(columns.iter().enumerate().map(field).collect()).explained()?;
        Ok(Self { data_type: data_type.clone(), converter, layout })
    }

    pub(in crate::exec) fn encode(&self, values: &ArrayRef) -> Result<Rows> {
        self.converter.convert_columns(&sort_columns(values, self.layout)?).explained()
    }

    fn columns<'a>(&self, values: impl Iterator<Item = Option<&'a [u8]>>) -> Result<Vec<ArrayRef>> {
        let (null, parser) = (self.encode(&new_null_array(&self.data_type, 1))?, self.converter.parser());
        let values: Vec<_> = values.map(|value| value.map_or(null.row(0), |bytes| parser.parse(bytes))).collect();
        self.converter.convert_rows(values).explained()
    }

    /// What was encoded.
    pub(in crate::exec) fn decode<'a>(&self, values: impl Iterator<Item = Option<&'a [u8]>>) -> Result<ArrayRef> {
        let (DataType::Struct(fields), Layout::Keyed) = (&self.data_type, self.layout) else {
            return self.values(values);
        };
        let columns = self.columns(values)?;
        let columns = columns.iter().zip(fields).map(|(column, field)| cast(column, field.data_type()));
        Ok(Arc::new(StructArray::try_new(fields.clone(), columns.collect::<Result<_>>()?, None).explained()?))
    }

    /// The same, without any sort keys.
    pub(in crate::exec) fn values<'a>(&self, values: impl Iterator<Item = Option<&'a [u8]>>) -> Result<ArrayRef> {
        let columns = self.columns(values)?;
        let data_type = match (&self.data_type, self.layout) {
            (DataType::Struct(fields), Layout::Keyed) => fields[fields.len() - 1].data_type(),
            (own, _) => own,
        };
        cast(&columns[columns.len() - 1], data_type)
    }
}

fn key_options(order: &[SortKey], field: usize) -> SortOptions {
    order.iter().find(|key| key.column == field).map_or(SortOptions::new(false, false), |key| key.options)
}

fn sort_columns(values: &ArrayRef, layout: Layout) -> Result<Vec<ArrayRef>> {
    Ok(match layout {
        Layout::Exact => vec![values.clone()],
        Layout::Normalised => vec![normalize_floats(values)],
        Layout::Compared => vec![normalize_floats(&sort_keys(values)?), values.clone()],
        Layout::Keyed => {
            let mut columns = values.as_struct().columns().to_vec();
            let keys = columns.len() - 1;
            columns[..keys].iter_mut().for_each(|key| *key = normalize_floats(key));
            columns
        }
    })
}
