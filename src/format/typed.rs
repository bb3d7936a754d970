//! A result's columns in the few types that the formats with schemas can write: Avro, Protobuf and Kafka Connect's.
//!
//! A format makes its schema from the columns of no rows, so that and its values cannot disagree.

use std::fmt::Write;
use std::ops::Range;

use arrow::array::{
    Array, ArrayRef, AsArray, BinaryArray, BooleanArray, FixedSizeBinaryArray, RecordBatch, StringArray,
};
use arrow::buffer::{NullBuffer, OffsetBuffer, ScalarBuffer};
use arrow::datatypes::{
    DataType, Date32Type, Decimal256Type, Float32Type, Float64Type, Int32Type, Int64Type, IntervalMonthDayNano,
    IntervalMonthDayNanoType, SchemaRef, Time64MicrosecondType, TimestampMicrosecondType, i256,
};

use crate::common::error::{Error, Result};
use crate::common::text::distinct_names;
use crate::repr::json;
use crate::repr::types::{INTERVAL, NUMERIC, TIME, UUID, cast, normalised, sql_name};

pub struct Column {
    nulls: Option<NullBuffer>,
    pub values: Values,
}

/// Times count microseconds, and dates days, since 1970.
pub enum Values {
    Boolean(BooleanArray),
    /// With whether sixteen bits hold them.
    Int(ScalarBuffer<i32>, bool),
    Long(ScalarBuffer<i64>),
    Float(ScalarBuffer<f32>),
    Double(ScalarBuffer<f64>),
    Decimal(Decimals),
    Text(StringArray),
    Json(StringArray),
    Bytes(BinaryArray),
    Uuid(FixedSizeBinaryArray),
    Date(ScalarBuffer<i32>),
    Time(ScalarBuffer<i64>),
    Timestamp(ScalarBuffer<i64>),
    /// A `TIMESTAMPTZ`.
    Instant(ScalarBuffer<i64>),
    Interval(ScalarBuffer<IntervalMonthDayNano>),
    List(OffsetBuffer<i32>, Box<Column>),
    Map(OffsetBuffer<i32>, StringArray, Box<Column>),
    Struct(Members),
}

/// Their names are all different.
pub type Members = Vec<(String, Column)>;

pub struct Decimals {
    unscaled: ScalarBuffer<i256>,
    pub precision: u8,
    pub scale: i8,
}

impl Decimals {
    /// Whether it is a `NUMERIC` with no precision, whose values have no scale in common.
    pub fn is_numeric(&self) -> bool {
        DataType::Decimal256(self.precision, self.scale) == NUMERIC
    }

    /// The unscaled number in big-endian two's complement, as short as can be.
    pub fn bytes(&self, row: usize) -> Vec<u8> {
        shortest(self.unscaled[row])
    }

    /// The same with its scale, which for a `NUMERIC` is the least that holds it.
    pub fn bytes_and_scale(&self, row: usize) -> (Vec<u8>, i8) {
        let (mut unscaled, mut scale) = (self.unscaled[row], self.scale);
        let ten = i256::from(10);
        while self.is_numeric() && scale > 0 && unscaled % ten == i256::ZERO {
            unscaled /= ten;
            scale -= 1;
        }
        (shortest(unscaled), scale)
    }
}

fn shortest(number: i256) -> Vec<u8> {
    let bytes = number.to_be_bytes();
    let repeats_sign = |pair: &&[u8]| matches!(pair, [0, 0..=0x7f] | [0xff, 0x80..=0xff]);
    bytes[bytes.windows(2).take_while(repeats_sign).count()..].to_vec()
}

pub fn columns_of(rows: &RecordBatch) -> Result<Members> {
    members(rows.schema_ref().fields().iter().map(|field| field.name()), rows.columns())
}

/// They have no rows.
pub fn columns_for(schema: &SchemaRef) -> Result<Members> {
    columns_of(&RecordBatch::new_empty(schema.clone()))
}

fn members<'a>(names: impl Iterator<Item = &'a String>, arrays: &[ArrayRef]) -> Result<Members> {
    let names = distinct_names(names.cloned(), "_");
    names.into_iter().zip(arrays).map(|(name, array)| Ok((name, Column::of(array)?))).collect()
}

impl Column {
    fn of(array: &ArrayRef) -> Result<Self> {
        use DataType as Type;
        let data_type =
            if json::is_json(array.data_type()) { array.data_type().clone() } else { normalised(array.data_type()) };
        let convert = |to: &Type| cast(array, to);
        let decimals = |precision, scale| {
            let unscaled =
                convert(&Type::Decimal256(precision, scale))?.as_primitive::<Decimal256Type>().values().clone();
            Ok::<_, Error>(Values::Decimal(Decimals { unscaled, precision, scale }))
        };
        let values = match &data_type {
            own if json::is_json(own) => Values::Json(json::texts(array)),
            Type::Boolean => Values::Boolean(convert(&data_type)?.as_boolean().clone()),
            Type::Int8 | Type::Int16 | Type::Int32 | Type::UInt8 | Type::UInt16 => {
                let is_short = !matches!(data_type, Type::Int32 | Type::UInt16);
                Values::Int(convert(&Type::Int32)?.as_primitive::<Int32Type>().values().clone(), is_short)
            }
            Type::Int64 | Type::UInt32 => {
                Values::Long(convert(&Type::Int64)?.as_primitive::<Int64Type>().values().clone())
            }
            Type::UInt64 => decimals(20, 0)?,
            Type::Decimal128(precision, scale @ 0..) | Type::Decimal256(precision, scale @ 0..) => {
                decimals(*precision, *scale)?
            }
            Type::Float32 => Values::Float(convert(&data_type)?.as_primitive::<Float32Type>().values().clone()),
            Type::Float64 => Values::Double(convert(&data_type)?.as_primitive::<Float64Type>().values().clone()),
            Type::Utf8 | Type::Null => Values::Text(convert(&Type::Utf8)?.as_string().clone()),
            Type::Binary => Values::Bytes(convert(&data_type)?.as_binary().clone()),
            &UUID => Values::Uuid(convert(&data_type)?.as_fixed_size_binary().clone()),
            Type::Date32 => Values::Date(convert(&data_type)?.as_primitive::<Date32Type>().values().clone()),
            &TIME => Values::Time(convert(&data_type)?.as_primitive::<Time64MicrosecondType>().values().clone()),
            Type::Timestamp(_, zone) => {
                let micros = convert(&data_type)?.as_primitive::<TimestampMicrosecondType>().values().clone();
                if zone.is_some() { Values::Instant(micros) } else { Values::Timestamp(micros) }
            }
            &INTERVAL => {
                Values::Interval(convert(&data_type)?.as_primitive::<IntervalMonthDayNanoType>().values().clone())
            }
            Type::List(_) => {
                let lists = if array.as_list_opt::<i32>().is_some() { array.clone() } else { convert(&data_type)? };
                let lists = lists.as_list::<i32>();
                Values::List(lists.offsets().clone(), Box::new(Self::of(lists.values())?))
            }
            Type::Map(..) if let Some(maps) = array.as_map_opt() => Values::Map(
                maps.offsets().clone(),
                crate::repr::to_text(maps.keys())?,
                Box::new(Self::of(maps.values())?),
            ),
            Type::Struct(fields) if let Some(structs) = array.as_struct_opt() => {
                Values::Struct(members(fields.iter().map(|field| field.name()), structs.columns())?)
            }
            other => return Err(Error::unsupported(format!("writing {} with a schema", sql_name(other)))),
        };
        Ok(Self { nulls: array.logical_nulls(), values })
    }

    pub fn is_null(&self, row: usize) -> bool {
        self.nulls.as_ref().is_some_and(|nulls| nulls.is_null(row))
    }
}

/// Where the items of a row's list or map are.
pub fn items(offsets: &OffsetBuffer<i32>, row: usize) -> Range<usize> {
    offsets[row] as usize..offsets[row + 1] as usize
}

pub fn uuid_text(ids: &FixedSizeBinaryArray, row: usize) -> String {
    uuid::Uuid::from_slice(ids.value(row)).unwrap_or_default().to_string()
}

/// In ISO 8601, with a sign on each part, as in `P1Y2M-3DT4H5M6.5S`.
pub fn interval_text(IntervalMonthDayNano { months, days, nanoseconds }: IntervalMonthDayNano) -> String {
    const NANOS: i64 = 1_000_000_000;
    let (hours, minutes, rest) =
        (nanoseconds / NANOS / 3600, nanoseconds / NANOS / 60 % 60, nanoseconds % (60 * NANOS));
    let sign = if rest < 0 { "-" } else { "" };
    let mut text = format!("P{}Y{}M{days}DT{hours}H{minutes}M{sign}{}", months / 12, months % 12, rest.abs() / NANOS);
    if rest % NANOS != 0 {
        let _ = write!(text, ".{:09}", rest.abs() % NANOS);
        text.truncate(text.trim_end_matches('0').len());
    }
    text + "S"
}

/// The members' names as Avro and Protobuf allow them: ASCII letters, digits and underscores, with no digit first.
pub fn identifiers(members: &Members) -> Vec<String> {
    let identifier = |name: &String| {
        let own: String = name.chars().map(|c| if c.is_ascii_alphanumeric() { c } else { '_' }).collect();
        if own.starts_with(|c: char| !c.is_ascii_digit()) { own } else { format!("_{own}") }
    };
    distinct_names(members.iter().map(|(name, _)| identifier(name)), "_")
}

/// Calls `write` for each of so many rows, and gives what it appends for each.
pub fn encode_rows(rows: usize, mut write: impl FnMut(usize, &mut Vec<u8>) -> Result<()>) -> Result<BinaryArray> {
    let (mut bytes, mut ends) = (Vec::new(), vec![0]);
    for row in 0..rows {
        write(row, &mut bytes)?;
        ends.push(i32::try_from(bytes.len()).map_err(|_| Error::new("a batch of messages is over 2 GB"))?);
    }
    Ok(BinaryArray::new(OffsetBuffer::new(ends.into()), bytes.into(), None))
}

/// Says which column's value could not be written.
pub fn in_column(name: &str) -> impl Fn(Error) -> Error {
    move |error| error.context(format!("column \"{name}\""))
}
