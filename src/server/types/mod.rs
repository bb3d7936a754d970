//! plait's types as PostgreSQL's, and their values in its text and binary formats.

mod array;
mod numeric;
mod read;
mod times;
mod write;

use arrow::datatypes::DataType;
use pgwire::api::Type;

use crate::repr::pg_type::PgType;
pub(super) use read::{column, literal, stand_in};
pub(super) use write::Writer;

/// The byte before the text, in JSONB's binary format.
const JSONB_VERSION: u8 = 1;

/// Each type, and that of an array of it.
const ARRAYS: [(Type, Type); 20] = [
    (Type::BOOL, Type::BOOL_ARRAY),
    (Type::BPCHAR, Type::BPCHAR_ARRAY),
    (Type::BYTEA, Type::BYTEA_ARRAY),
    (Type::DATE, Type::DATE_ARRAY),
    (Type::FLOAT4, Type::FLOAT4_ARRAY),
    (Type::FLOAT8, Type::FLOAT8_ARRAY),
    (Type::INT2, Type::INT2_ARRAY),
    (Type::INT4, Type::INT4_ARRAY),
    (Type::INT8, Type::INT8_ARRAY),
    (Type::INTERVAL, Type::INTERVAL_ARRAY),
    (Type::JSON, Type::JSON_ARRAY),
    (Type::JSONB, Type::JSONB_ARRAY),
    (Type::NUMERIC, Type::NUMERIC_ARRAY),
    (Type::OID, Type::OID_ARRAY),
    (Type::TEXT, Type::TEXT_ARRAY),
    (Type::TIME, Type::TIME_ARRAY),
    (Type::TIMESTAMP, Type::TIMESTAMP_ARRAY),
    (Type::TIMESTAMPTZ, Type::TIMESTAMPTZ_ARRAY),
    (Type::UUID, Type::UUID_ARRAY),
    (Type::VARCHAR, Type::VARCHAR_ARRAY),
];

fn element_of(array: &Type) -> Option<Type> {
    ARRAYS.into_iter().find(|(_, known)| known == array).map(|(element, _)| element)
}

pub(super) fn of(data_type: &DataType) -> Type {
    Type::from_oid(PgType::of(data_type).oid()).unwrap_or(Type::TEXT)
}

/// Whether values of one type can be sent as another's without a change of meaning.
pub(super) fn can_stand_for(actual: &DataType, promised: &DataType) -> bool {
    of(actual) == of(promised) || actual.is_null()
}

/// The type that a client gave a parameter, unless it left that to the server.
pub(super) fn given(oid: u32) -> Option<Type> {
    Type::from_oid(oid).filter(|kind| *kind != Type::UNKNOWN)
}

/// In bytes, or -1 if it varies.
pub(super) fn size(kind: &Type) -> i16 {
    match *kind {
        Type::BOOL => 1,
        Type::INT2 => 2,
        Type::INT4 | Type::OID | Type::FLOAT4 | Type::DATE => 4,
        Type::INT8 | Type::FLOAT8 | Type::TIME | Type::TIMESTAMP | Type::TIMESTAMPTZ => 8,
        Type::INTERVAL | Type::UUID => 16,
        _ => -1,
    }
}

/// A decimal's precision and scale, as PostgreSQL packs them.
pub(super) fn modifier(data_type: &DataType) -> i32 {
    PgType::of(data_type).modifier
}
