//! Gives a Parquet file's columns their SQL types, and then those of the stream.

use std::path::Path;
use std::sync::Arc;

use arrow::array::{
    Array, ArrayRef, AsArray, Int64Array, IntervalMonthDayNanoArray, RecordBatch, UInt32Array, new_null_array,
};
use arrow::datatypes::{DataType, Field, Fields, IntervalMonthDayNano, Schema, TimeUnit};
use parquet::arrow::arrow_reader::{ArrowReaderMetadata, ArrowReaderOptions};
use parquet::basic::{ConvertedType, LogicalType, Type as PhysicalType};
use parquet::errors::ParquetError;
use parquet::file::metadata::{FileMetaData, ParquetMetaData};
use parquet::schema::types::ColumnDescriptor;

use super::super::columns::{Wanted, column_names, field_names, match_fields};
use super::super::conform::{Fit, children_of, convert_leaves, item_of, map_leaves, sources};
use super::super::partitioning::PartitionValues;
use super::super::widening::map_of;
use super::{Annotation, STORED_INTERVAL, annotated, with_negative_infinity};
use crate::common::error::{Error, Explained, Result};
use crate::common::text::folded_names;
use crate::repr::change::ChangeBatch;
use crate::repr::numeric::{MAX_DIGITS, decimal_with, digits_of, out_of_range};
use crate::repr::time::{SECOND, raw_times, time_column};
use crate::repr::types::{self, INTERVAL, NUMERIC, UUID, batch_of, canonical, schema_of};

/// What a file says of itself.
pub struct Footer {
    /// As the library must have it to give every value whole.
    pub metadata: ArrowReaderMetadata,
    /// Its columns, as SQL knows them.
    pub columns: Fields,
}

impl Footer {
    pub fn of(plain: &ArrowReaderMetadata) -> Result<Self, ParquetError> {
        let leaves = plain.parquet_schema().columns();
        let is_interval = |leaf: &ColumnDescriptor| leaf.converted_type() == ConvertedType::INTERVAL;
        let is_int96 = |leaf: &ColumnDescriptor| leaf.physical_type() == PhysicalType::INT96;
        let mut metadata = plain.clone();
        if leaves.iter().any(|leaf| is_interval(leaf) || is_int96(leaf)) {
            let schema = annotated(plain.parquet_schema(), |at| is_interval(&leaves[at]).then_some(Annotation::None))?;
            let own = plain.metadata().file_metadata();
            let created_by = own.created_by().map(str::to_owned);
            let file = FileMetaData::new(own.version(), own.num_rows(), created_by, None, Arc::new(schema), None);
            let types = types_by_leaf(plain, |leaf, found| match found {
                // Read as nanoseconds, one past the year 2262 would wrap round.
                DataType::Timestamp(_, zone) if is_int96(leaf) => {
                    DataType::Timestamp(TimeUnit::Microsecond, zone.clone())
                }
                _ if is_interval(leaf) => STORED_INTERVAL,
                other => other.clone(),
            });
            let fields = plain.schema().fields().iter().zip(types);
            let fields: Fields = fields.map(|(field, read)| Field::clone(field).with_data_type(read)).collect();
            metadata = ArrowReaderMetadata::try_new(
                Arc::new(ParquetMetaData::new(file, plain.metadata().row_groups().to_vec())),
                ArrowReaderOptions::new().with_schema(Arc::new(Schema::new(fields))),
            )?;
        }
        let columns = column_names(field_names(plain.schema())).into_iter().zip(types_by_leaf(plain, sql_type));
        Ok(Self {
            metadata,
            columns: columns.map(|(name, found)| Field::new(name, sql_nesting(&found), true)).collect(),
        })
    }

    /// Refuses declared columns whose types the file's cannot be read as.
    pub fn check(&self, path: &Path, declared: &Schema, fit: Fit) -> Result<()> {
        let fields = match_fields(declared.fields().iter().map(|field| field.name()), &self.names());
        for (column, root) in declared.fields().iter().zip(fields).filter_map(|(column, root)| Some((column, root?))) {
            fit.check(self.columns[root].data_type(), column.data_type())
                .map_err(|error| in_column(error, path, column))?;
        }
        Ok(())
    }

    /// The name of each column as the file has it.
    pub fn names(&self) -> Vec<String> {
        field_names(self.metadata.schema())
    }
}

fn in_column(error: Error, path: &Path, column: &Field) -> Error {
    error.context(format!("{}, column \"{}\"", path.display(), column.name()))
}

/// The type of each column, with what `choose` gives for each leaf and the type that the library found for it.
fn types_by_leaf(
    metadata: &ArrowReaderMetadata,
    choose: impl Fn(&ColumnDescriptor, &DataType) -> DataType,
) -> Vec<DataType> {
    let mut leaves = metadata.parquet_schema().columns().iter();
    let mut next = |found: &DataType| leaves.next().map_or_else(|| found.clone(), |leaf| choose(leaf, found));
    metadata.schema().fields().iter().map(|field| map_leaves(field.data_type(), &mut next)).collect()
}

fn sql_type(leaf: &ColumnDescriptor, found: &DataType) -> DataType {
    match canonical(found) {
        UUID if leaf.logical_type_ref() != Some(&LogicalType::Uuid) => DataType::Binary,
        DataType::Binary if leaf.converted_type() == ConvertedType::ENUM => DataType::Utf8,
        wide @ DataType::Decimal256(..) => match digits_of(&wide) {
            (whole @ ..=MAX_DIGITS, scale @ ..=MAX_DIGITS) => decimal_with(whole, scale).unwrap_or(NUMERIC),
            _ => wide,
        },
        other => other,
    }
}

/// Lists and maps in one layout, and structs whose names need no quotes. Anything in them may be NULL.
fn sql_nesting(found: &DataType) -> DataType {
    match (found, item_of(found)) {
        (_, Some(item)) => DataType::new_list(sql_nesting(item.data_type()), true),
        (DataType::Struct(fields), _) => {
            let named = folded_names(fields.iter().map(|field| field.name())).into_iter().zip(fields);
            DataType::Struct(
                named.map(|(name, field)| Field::new(name, sql_nesting(field.data_type()), true)).collect(),
            )
        }
        (DataType::Map(entries, _), _) => match children_of(entries.data_type()) {
            [key, value] => map_of(sql_nesting(key.data_type()), sql_nesting(value.data_type())),
            _ => found.clone(),
        },
        _ => found.clone(),
    }
}

/// Turns what the library gives for a leaf into its SQL type.
fn decode_leaf(values: &ArrayRef, to: &DataType) -> Result<ArrayRef> {
    match (values.data_type(), to) {
        (&STORED_INTERVAL, &INTERVAL) => {
            let interval = |bytes: &[u8]| {
                let part = |at: usize| bytes.as_chunks::<4>().0[at];
                let nanoseconds = i64::from(u32::from_le_bytes(part(2))) * 1_000_000;
                IntervalMonthDayNano::new(i32::from_le_bytes(part(0)), i32::from_le_bytes(part(1)), nanoseconds)
            };
            Ok(Arc::new(IntervalMonthDayNanoArray::from_unary(values.as_fixed_size_binary(), interval)))
        }
        (&DataType::Timestamp(unit, _), _) if unit != TimeUnit::Microsecond => {
            let micros = |count: i64| match unit {
                _ if count == i64::MAX => Ok(i64::MAX),
                _ if count <= -i64::MAX => Ok(i64::MIN),
                TimeUnit::Nanosecond => Ok(count.div_euclid(1000)),
                TimeUnit::Millisecond => count.checked_mul(1000).ok_or_else(|| out_of_range(count, to)),
                _ => count.checked_mul(SECOND).ok_or_else(|| out_of_range(count, to)),
            };
            time_column(Int64Array::new(raw_times(values), values.nulls().cloned()).try_unary(micros)?, to)
        }
        (DataType::Duration(_), _) => crate::repr::cast(values, to),
        _ => types::cast(&with_negative_infinity(values, false), to),
    }
}

/// The path of the first of `own`, at any depth, that none of `known` reads.
fn unknown_field(own: &Fields, known: &Fields) -> Option<String> {
    fn within(own: &DataType, known: &DataType) -> Option<String> {
        match (own, known) {
            (DataType::Struct(own), DataType::Struct(known)) => unknown_field(own, known),
            _ => within(item_of(own)?.data_type(), item_of(known)?.data_type()),
        }
    }
    let mut readers = vec![None; own.len()];
    for (source, reader) in sources(own, known).into_iter().zip(known) {
        if let Some(at) = source {
            readers[at] = Some(reader);
        }
    }
    own.iter().zip(readers).find_map(|(field, reader)| match reader {
        Some(reader) => Some(format!("{}.{}", field.name(), within(field.data_type(), reader.data_type())?)),
        None => Some(field.name().clone()),
    })
}

/// Where a wanted column's values come from.
enum Origin {
    /// A column of the file, with its SQL type.
    Column(usize, DataType),
    /// One value for all rows: that of a partition folder, or NULL.
    Constant(ArrayRef),
}

/// What one query reads of one file.
pub struct Projection {
    /// The file's columns that are read, in its order.
    pub roots: Vec<usize>,
    /// The wanted columns that neither the file nor its folders have.
    pub lacking: Vec<String>,
    /// The file's first column, or field of a struct, that the stream does not have.
    pub unknown: Option<String>,
    origins: Vec<Origin>,
}

impl Projection {
    /// `schema` has all the stream's columns.
    pub fn new(footer: &Footer, path: &Path, schema: &Schema, wanted: &Wanted) -> Result<Self> {
        let fields = match_fields(schema.fields().iter().map(|field| field.name()), &footer.names());
        let partition = PartitionValues::of(path);
        if fields.iter().all(Option::is_none) && !schema.fields().iter().all(|field| partition.has(field.name())) {
            return Err(Error::new(format!("{} has none of the stream's columns", path.display())));
        }
        let unknown = unknown_field(&footer.columns, schema.fields());
        let mut projection = Self { roots: Vec::new(), lacking: Vec::new(), unknown, origins: Vec::new() };
        for (column, &position) in wanted.fields.iter().zip(&wanted.positions) {
            let failed = |error: Error| in_column(error, path, column);
            let origin = if let Some(root) = fields[position] {
                let own = footer.columns[root].data_type();
                wanted.fit.check(own, column.data_type()).map_err(failed)?;
                projection.roots.push(root);
                Origin::Column(root, own.clone())
            } else if let Some(value) = partition.parse(column, wanted.fit) {
                Origin::Constant(value.map_err(failed)?)
            } else {
                projection.lacking.push(column.name().clone());
                Origin::Constant(new_null_array(column.data_type(), 1))
            };
            projection.origins.push(origin);
        }
        projection.roots.sort_unstable();
        projection.roots.dedup();
        Ok(projection)
    }

    /// The wanted columns, from a batch of the roots. An error names its column.
    pub fn convert<'a>(&self, batch: &RecordBatch, wanted: &'a Wanted) -> Result<ChangeBatch, (&'a str, Error)> {
        let values = |origin: &Origin, column: &Field| match origin {
            Origin::Column(root, own) => {
                let stored = batch.column(self.roots.partition_point(|other| other < root));
                // A stream that an earlier release defined may have the library's own type.
                let is_raw = stored.data_type() == column.data_type() && stored.data_type() != own;
                if is_raw { Ok(stored.clone()) } else { convert_leaves(stored, own, &decode_leaf) }
            }
            Origin::Constant(value) => {
                arrow::compute::take(value, &UInt32Array::from_value(0, batch.num_rows()), None).explained()
            }
        };
        let mut columns = Vec::new();
        for (origin, column) in self.origins.iter().zip(&wanted.fields) {
            columns.push(values(origin, column).map_err(|error| (column.name().as_str(), error))?);
        }
        let schema = schema_of(columns.iter().map(|values| ("", values.data_type().clone())));
        let rows = batch_of(&schema, columns, batch.num_rows()).map_err(|error| ("", error))?;
        wanted.convert(&rows, &(0..self.origins.len()).collect::<Vec<_>>())
    }
}
