//! The columns of several files that have types of their own: all that any has, each in a type that holds them all.

use arrow::datatypes::{DataType, Field, Fields};

use super::conform::{children_of, sources};
use crate::repr::numeric::common_decimal;
use crate::repr::types::{UUID, timestamp_with_zone};

/// Those of `earlier`, and then the others.
pub fn union_of(earlier: &Fields, later: &Fields) -> Fields {
    if earlier == later {
        return earlier.clone();
    }
    let mut is_new = vec![true; later.len()];
    let mut fields = Vec::new();
    for (field, source) in earlier.iter().zip(sources(later, earlier)) {
        let mut data_type = field.data_type().clone();
        if let Some(at) = source {
            is_new[at] = false;
            data_type = wider(&data_type, later[at].data_type());
        }
        fields.push(Field::new(field.name(), data_type, true));
    }
    fields.extend(later.iter().zip(is_new).filter(|(_, is_new)| *is_new).map(|(field, _)| Field::clone(field)));
    fields.into()
}

/// A DOUBLE does not hold every BIGINT or DECIMAL, but nothing else holds every float. Each value is checked as it is read.
fn wider(a: &DataType, b: &DataType) -> DataType {
    use DataType::{
        Binary, Date32, Float64, Int8, Int16, Int32, Int64, List, Map, Null, Struct, Timestamp, UInt64, Utf8,
    };
    match (a, b) {
        _ if a == b => a.clone(),
        (Null, other) | (other, Null) => other.clone(),
        _ if a.is_unsigned_integer() && b.is_unsigned_integer() => {
            if a.primitive_width() > b.primitive_width() {
                a.clone()
            } else {
                b.clone()
            }
        }
        _ if a.is_integer() && b.is_integer() && ![a, b].contains(&&UInt64) => {
            let signed_width =
                |of: &DataType| of.primitive_width().map(|width| width << usize::from(of.is_unsigned_integer()));
            let width = signed_width(a).max(signed_width(b));
            [Int8, Int16, Int32].into_iter().find(|signed| signed.primitive_width() == width).unwrap_or(Int64)
        }
        _ if a.is_numeric() && b.is_numeric() => {
            if a.is_floating() || b.is_floating() {
                Float64
            } else {
                common_decimal(a, b)
            }
        }
        (Date32, moment @ Timestamp(..)) | (moment @ Timestamp(..), Date32) => moment.clone(),
        (Timestamp(..), Timestamp(..)) => timestamp_with_zone(),
        (&UUID, Binary) | (Binary, &UUID) => Binary,
        (List(a), List(b)) => DataType::new_list(wider(a.data_type(), b.data_type()), true),
        (Struct(a), Struct(b)) => Struct(union_of(a, b)),
        (Map(a, _), Map(b, _)) => match (children_of(a.data_type()), children_of(b.data_type())) {
            ([a_key, a_value], [b_key, b_value]) => {
                map_of(wider(a_key.data_type(), b_key.data_type()), wider(a_value.data_type(), b_value.data_type()))
            }
            _ => Utf8,
        },
        _ => Utf8,
    }
}

/// Writers name a map's parts as they like, which would make their types differ.
pub fn map_of(key: DataType, value: DataType) -> DataType {
    let entry = Fields::from(vec![Field::new("key", key, false), Field::new("value", value, true)]);
    DataType::Map(Field::new("entries", DataType::Struct(entry), false).into(), false)
}
