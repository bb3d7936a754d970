//! The type that a column of a database has in plait.

use arrow::datatypes::DataType;
use tokio_postgres::types::Type;

use crate::repr::types::scalar_type;
use crate::repr::{ColumnType, Modifier};

/// What a type's modifier has added to it.
const MODIFIER_OFFSET: i32 = 4;

/// `oid` is that of no domain. A type that plait does not have is its text. Lengths are left out, so that the database
/// can raise them.
pub(super) fn column_type(oid: u32, modifier: i32, is_array: bool) -> ColumnType {
    let known = Type::from_oid(oid);
    let digits = modifier - MODIFIER_OFFSET;
    let data_type = match (digits >> 16, digits & 0xffff) {
        (precision @ 1..=38, scale) if known == Some(Type::NUMERIC) && scale <= precision => {
            DataType::Decimal128(precision as u8, scale as i8)
        }
        _ => known.as_ref().and_then(scalar_type).unwrap_or(DataType::Utf8),
    };
    ColumnType {
        data_type: if is_array { DataType::new_list(data_type, true) } else { data_type },
        modifier: u32::try_from(digits).ok().filter(|_| known == Some(Type::BPCHAR)).map(Modifier::Padded),
    }
}

/// Whether a column of the type `to` would round two values of the type `from` to one.
pub(super) fn can_merge_values(from: &DataType, to: &DataType) -> bool {
    match (from, to) {
        (DataType::Decimal128(_, own) | DataType::Decimal256(_, own), DataType::Decimal128(_, kept)) => kept < own,
        (DataType::Float32 | DataType::Float64, DataType::Decimal128(..))
        | (DataType::Timestamp(..), DataType::Date32) => true,
        (_, DataType::Float32) => !matches!(from, DataType::Float32 | DataType::Int8 | DataType::Int16),
        _ => false,
    }
}
