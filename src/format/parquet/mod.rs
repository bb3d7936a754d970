//! The values of Parquet files, where the library does not give or take them as SQL has them.

mod read;
mod write;

use std::sync::Arc;

use arrow::array::{ArrayRef, AsArray};
use arrow::datatypes::{ArrowPrimitiveType, DataType, Date32Type, TimeUnit, TimestampMicrosecondType};
use parquet::basic::{ConvertedType, LogicalType};
use parquet::errors::ParquetError;
use parquet::schema::types::{SchemaDescriptor, Type, TypePtr};

pub use read::{Footer, Projection};
pub use write::ParquetEncoder;

/// Parquet's INTERVAL: months, days and milliseconds, each an unsigned little-endian integer of four bytes.
/// The library keeps only some of the three, so it is given plain bytes.
const STORED_INTERVAL: DataType = DataType::FixedSizeBinary(12);

/// What a column of bytes is said to hold.
#[derive(Clone, Copy)]
enum Annotation {
    None,
    Interval,
    Uuid,
    Json,
}

/// The same schema, with other annotations on the leaves that `choose` picks by their numbers.
fn annotated(
    schema: &SchemaDescriptor,
    choose: impl Fn(usize) -> Option<Annotation>,
) -> Result<SchemaDescriptor, ParquetError> {
    fn rebuilt(node: &TypePtr, next: &mut impl FnMut() -> Option<Annotation>) -> Result<TypePtr, ParquetError> {
        let (info, length) = match &**node {
            Type::PrimitiveType { basic_info, type_length, .. } => (basic_info, *type_length),
            Type::GroupType { basic_info, fields } => {
                let fields = fields.iter().map(|field| rebuilt(field, next)).collect::<Result<_, _>>()?;
                return Ok(Arc::new(Type::GroupType { basic_info: basic_info.clone(), fields }));
            }
        };
        let Some(annotation) = next() else { return Ok(node.clone()) };
        let bytes = Type::primitive_type_builder(info.name(), node.get_physical_type())
            .with_repetition(info.repetition())
            .with_length(length);
        let leaf = match annotation {
            Annotation::None => bytes,
            Annotation::Interval => bytes.with_converted_type(ConvertedType::INTERVAL),
            Annotation::Uuid => bytes.with_logical_type(Some(LogicalType::Uuid)),
            Annotation::Json => bytes.with_logical_type(Some(LogicalType::Json)),
        };
        leaf.build().map(Arc::new)
    }
    let mut leaves = (0..).map(choose);
    rebuilt(&schema.root_schema_ptr(), &mut || leaves.next()?).map(SchemaDescriptor::new)
}

/// DuckDB, whose way is the only one in use, stores `-infinity` as minus the greatest count. Here it is the least.
fn with_negative_infinity(values: &ArrayRef, is_for_file: bool) -> ArrayRef {
    fn replaced<T: ArrowPrimitiveType>(values: &ArrayRef, mut pair: [T::Native; 2], is_for_file: bool) -> ArrayRef {
        pair.rotate_left(is_for_file.into());
        let ([old, new], counts) = (pair, values.as_primitive::<T>());
        if !counts.values().contains(&old) {
            return values.clone();
        }
        let counts = counts.unary::<_, T>(|count| if count == old { new } else { count });
        Arc::new(counts.with_data_type(values.data_type().clone()))
    }
    match values.data_type() {
        DataType::Date32 => replaced::<Date32Type>(values, [-i32::MAX, i32::MIN], is_for_file),
        DataType::Timestamp(TimeUnit::Microsecond, _) => {
            replaced::<TimestampMicrosecondType>(values, [-i64::MAX, i64::MIN], is_for_file)
        }
        _ => values.clone(),
    }
}
