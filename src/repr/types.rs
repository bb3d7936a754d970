//! SQL types and the Arrow types that hold them.

use std::sync::Arc;

use arrow::array::{ArrayRef, AsArray, BinaryArray, RecordBatch, RecordBatchOptions};
use arrow::compute::{CastOptions, cast_with_options};
use arrow::datatypes::{DataType, Field, IntervalUnit, Schema, SchemaRef, TimeUnit};
use arrow::util::display::FormatOptions;
use datafusion_common::float_semantics::normalize_floats;
use tokio_postgres::types::Type;

use crate::common::error::{Error, Explained, Result};
use crate::common::sqlstate::SqlState;
use crate::repr::json::{Flavor, is_json};
use crate::repr::object_id::{OID, OidAlias, vector_of};

pub const TIMESTAMP: DataType = DataType::Timestamp(TimeUnit::Microsecond, None);
pub const TIME: DataType = DataType::Time64(TimeUnit::Microsecond);
pub const INTERVAL: DataType = DataType::Interval(IntervalUnit::MonthDayNano);
pub const UUID: DataType = DataType::FixedSizeBinary(16);
/// NUMERIC without a precision. It has 38 digits on either side of the point, and is shown without trailing zeros.
pub const NUMERIC: DataType = DataType::Decimal256(76, 38);

pub fn timestamp_with_zone() -> DataType {
    DataType::Timestamp(TimeUnit::Microsecond, Some("+00:00".into()))
}

/// The type of the values of one of PostgreSQL's that is no array, unless plait lacks it.
pub fn scalar_type(kind: &Type) -> Option<DataType> {
    Some(match *kind {
        Type::BOOL => DataType::Boolean,
        Type::INT2 => DataType::Int16,
        Type::INT4 => DataType::Int32,
        Type::INT8 | Type::OID => DataType::Int64,
        Type::FLOAT4 => DataType::Float32,
        Type::FLOAT8 => DataType::Float64,
        Type::NUMERIC => NUMERIC,
        Type::TEXT | Type::VARCHAR | Type::BPCHAR | Type::NAME => DataType::Utf8,
        Type::BYTEA => DataType::Binary,
        Type::UUID => UUID,
        Type::JSON => Flavor::Json.data_type(),
        Type::JSONB => Flavor::Jsonb.data_type(),
        Type::DATE => DataType::Date32,
        Type::TIME => TIME,
        Type::TIMESTAMP => TIMESTAMP,
        Type::TIMESTAMPTZ => timestamp_with_zone(),
        Type::INTERVAL => INTERVAL,
        _ => return None,
    })
}

/// The same values in the layout that operators expect.
pub fn storable(data_type: &DataType) -> DataType {
    match data_type {
        DataType::Utf8View | DataType::LargeUtf8 => DataType::Utf8,
        &UUID => UUID,
        DataType::BinaryView | DataType::LargeBinary | DataType::FixedSizeBinary(_) => DataType::Binary,
        DataType::Dictionary(_, values) => storable(values),
        other => other.clone(),
    }
}

/// The SQL type of values that a file holds or a query gives.
pub fn canonical(data_type: &DataType) -> DataType {
    match &storable(data_type) {
        DataType::Timestamp(_, None) => TIMESTAMP,
        DataType::Timestamp(_, Some(_)) => timestamp_with_zone(),
        DataType::Time32(_) | DataType::Time64(_) => TIME,
        DataType::Interval(_) | DataType::Duration(_) => INTERVAL,
        DataType::Date64 => DataType::Date32,
        DataType::Float16 => DataType::Float32,
        DataType::Decimal32(precision, scale) | DataType::Decimal64(precision, scale) => {
            DataType::Decimal128(*precision, *scale)
        }
        other => other.clone(),
    }
}

/// The same, at every depth. Nested names are put in lower case, so that they need no quotes.
pub fn column_type(data_type: &DataType) -> DataType {
    match data_type {
        DataType::Struct(fields) => {
            let names = crate::common::text::folded_names(fields.iter().map(|field| field.name()));
            DataType::Struct(
                names
                    .iter()
                    .zip(fields)
                    .map(|(name, field)| Field::new(name, column_type(field.data_type()), true))
                    .collect(),
            )
        }
        DataType::List(item) | DataType::LargeList(item) => DataType::new_list(column_type(item.data_type()), true),
        other => canonical(other),
    }
}

/// The same, with nested names as they are.
pub fn normalised(data_type: &DataType) -> DataType {
    match data_type {
        DataType::Struct(fields) => {
            DataType::Struct(fields.iter().map(|it| Field::new(it.name(), normalised(it.data_type()), true)).collect())
        }
        DataType::List(item) | DataType::LargeList(item) | DataType::FixedSizeList(item, _) => {
            DataType::new_list(normalised(item.data_type()), true)
        }
        other => canonical(other),
    }
}

/// Whether it is an integer or a decimal.
pub fn is_exact(number: &DataType) -> bool {
    number.is_integer() || number.is_decimal()
}

/// Whether a type, or one inside its lists and structs, passes a test.
pub fn holds(data_type: &DataType, test: &dyn Fn(&DataType) -> bool) -> bool {
    match data_type {
        json if is_json(json) => test(json),
        DataType::Struct(fields) => fields.iter().any(|field| holds(field.data_type(), test)),
        DataType::List(item) => holds(item.data_type(), test),
        other => test(other),
    }
}

/// Arrow's IPC, which state is saved in and sent as, cannot read back a deeper type.
const MAX_TYPE_DEPTH: usize = 60;
/// Of one row: its columns, and the fields of their structs. IPC cannot read back a schema of five times as many.
const MAX_FIELDS: usize = 100_000;
/// A longer name counts as several fields.
const NAME_BYTES_PER_FIELD: usize = 256;
/// Of one row: the items of its lists of a fixed length, which even a NULL has.
const MAX_FIXED_ITEMS: usize = 1_000_000;

#[derive(Default)]
struct TypeSize {
    fields: usize,
    items: usize,
}

impl TypeSize {
    /// `copies` is how many of it a row has.
    fn add(&mut self, data_type: &DataType, depth: usize, copies: usize) -> Result<()> {
        self.fields += 1;
        self.items = self.items.saturating_add(copies);
        self.check(depth)?;
        let times = |len: &i32| copies.saturating_mul(len.unsigned_abs().max(1) as usize);
        let mut within = |field: &Field, copies| {
            self.fields += field.name().len() / NAME_BYTES_PER_FIELD;
            self.add(field.data_type(), depth + 1, copies)
        };
        match data_type {
            DataType::List(item)
            | DataType::LargeList(item)
            | DataType::ListView(item)
            | DataType::LargeListView(item)
            | DataType::Map(item, _)
            | DataType::RunEndEncoded(_, item) => within(item, copies),
            DataType::FixedSizeList(item, len) => within(item, times(len)),
            DataType::FixedSizeBinary(len) => self.add(&DataType::UInt8, depth, times(len)),
            DataType::Dictionary(_, values) => self.add(values, depth + 1, copies),
            DataType::Struct(fields) => fields.iter().try_for_each(|field| within(field, copies)),
            DataType::Union(fields, _) => fields.iter().try_for_each(|(_, field)| within(field, copies)),
            _ => Ok(()),
        }
    }

    fn check(&self, depth: usize) -> Result<()> {
        let message = if depth > MAX_TYPE_DEPTH {
            format!("a type is nested more than {MAX_TYPE_DEPTH} levels deep")
        } else if self.fields > MAX_FIELDS {
            format!("a row has more than {MAX_FIELDS} columns and nested fields")
        } else if self.items > MAX_FIXED_ITEMS {
            format!("a row has more than {MAX_FIXED_ITEMS} items in lists of a fixed length")
        } else {
            return Ok(());
        };
        Err(Error::new(message).of(SqlState::OverLimit))
    }
}

/// Refuses a type that could not be read back once it was saved, or is so large that even its NULLs would fill memory.
pub fn check_size(data_type: &DataType) -> Result<()> {
    TypeSize::default().add(data_type, 0, 1)
}

/// The same, of all the columns together.
pub fn check_sizes(schema: &Schema) -> Result<()> {
    let mut size = TypeSize::default();
    schema.fields().iter().try_for_each(|field| {
        let added = size.add(field.data_type(), 0, 1);
        added.map_err(|error| error.context(format!("column `{}`", crate::common::text::shorten(field.name(), 40))))
    })
}

/// The name that a user would write for a type.
pub fn sql_name(data_type: &DataType) -> String {
    let name = match canonical(data_type) {
        DataType::Null => "NULL",
        json if let Some(flavor) = Flavor::of(&json) => return flavor.name().to_uppercase(),
        alias if let Some(alias) = OidAlias::of(&alias) => return alias.name().to_uppercase(),
        vector if vector == vector_of(DataType::Int16) => "INT2VECTOR",
        vector if vector == vector_of(OID) => "OIDVECTOR",
        DataType::Boolean => "BOOLEAN",
        DataType::Int8 => "TINYINT",
        DataType::Int16 => "SMALLINT",
        DataType::Int32 => "INT",
        DataType::Int64 => "BIGINT",
        DataType::UInt8 => "TINYINT UNSIGNED",
        DataType::UInt16 => "SMALLINT UNSIGNED",
        DataType::UInt32 => "INT UNSIGNED",
        DataType::UInt64 => "BIGINT UNSIGNED",
        DataType::Float32 => "REAL",
        DataType::Float64 => "DOUBLE",
        DataType::Utf8 => "VARCHAR",
        DataType::Binary => "BYTEA",
        DataType::Date32 => "DATE",
        DataType::Time64(_) => "TIME",
        DataType::Timestamp(_, None) => "TIMESTAMP",
        DataType::Timestamp(_, Some(_)) => "TIMESTAMPTZ",
        INTERVAL => "INTERVAL",
        UUID => "UUID",
        NUMERIC => "NUMERIC",
        DataType::Decimal128(precision, scale) | DataType::Decimal256(precision, scale) => {
            return format!("DECIMAL({precision},{scale})");
        }
        DataType::List(item) | DataType::LargeList(item) | DataType::FixedSizeList(item, _) => {
            return format!("{}[]", sql_name(item.data_type()));
        }
        DataType::Struct(fields) => {
            let fields: Vec<String> =
                fields.iter().map(|field| format!("{} {}", field.name(), sql_name(field.data_type()))).collect();
            return format!("STRUCT<{}>", fields.join(", "));
        }
        DataType::Map(entries, _) => match entries.data_type() {
            DataType::Struct(parts) if parts.len() == 2 => {
                return format!("MAP<{}, {}>", sql_name(parts[0].data_type()), sql_name(parts[1].data_type()));
            }
            _ => "MAP",
        },
        other => return other.to_string(),
    };
    name.to_owned()
}

/// A schema whose columns may all be NULL.
pub fn schema_of<S: Into<String>>(columns: impl IntoIterator<Item = (S, DataType)>) -> SchemaRef {
    let fields: Vec<Field> = columns.into_iter().map(|(name, data_type)| Field::new(name, data_type, true)).collect();
    Arc::new(Schema::new(fields))
}

/// The same columns without NOT NULL, as batches have them.
pub fn nullable(schema: &Schema) -> SchemaRef {
    schema_of(schema.fields().iter().map(|field| (field.name(), field.data_type().clone())))
}

/// The same, with a number after each repeated name, as a file needs them.
pub fn with_distinct_names(schema: &Schema) -> SchemaRef {
    let names = crate::common::text::distinct_names(schema.fields().iter().map(|field| field.name().clone()), "_");
    schema_of(names.into_iter().zip(schema.fields().iter().map(|field| field.data_type().clone())))
}

/// A batch that may have rows without having columns.
pub fn batch_of(schema: &SchemaRef, columns: Vec<ArrayRef>, rows: usize) -> Result<RecordBatch> {
    let options = RecordBatchOptions::new().with_row_count(Some(rows));
    RecordBatch::try_new_with_options(schema.clone(), columns, &options).explained()
}

/// Arrays of one type, end to end. There must be at least one.
pub fn concat(arrays: &[ArrayRef]) -> Result<ArrayRef> {
    arrow::compute::concat(&arrays.iter().map(AsRef::as_ref).collect::<Vec<_>>()).explained()
}

/// Casts by Arrow's rules, which are not [SQL's](crate::repr::cast). A value that does not convert is an error.
pub fn cast(array: &ArrayRef, to: &DataType) -> Result<ArrayRef> {
    if array.data_type() == to {
        return Ok(array.clone());
    }
    let format_options = FormatOptions::new().with_display_error(false);
    cast_with_options(array, to, &CastOptions { safe: false, format_options }).explained()
}

/// Text as a BYTEA: `\x01ff` is two bytes, and other text is its own. If `is_strict`, bad digits are an error, not NULL.
pub fn bytes_of_text(texts: &ArrayRef, is_strict: bool) -> Result<ArrayRef> {
    let bytes = |text: &str| match crate::common::text::from_hexadecimal(text.as_bytes()) {
        None if !text.starts_with("\\x") => Ok(Some(text.as_bytes().to_vec())),
        None if is_strict => Err(Error::new(format!("'{}' is not a BYTEA", crate::common::text::shorten(text, 40)))
            .help("after \\x, write two hexadecimal digits for each byte")
            .of(SqlState::BadText)),
        decoded => Ok(decoded),
    };
    let texts = cast(texts, &DataType::Utf8)?;
    let values = texts.as_string::<i32>().iter().map(|text| text.map_or(Ok(None), bytes));
    Ok(Arc::new(values.collect::<Result<BinaryArray>>()?))
}

/// Casts values for a declared column. Unlike CAST, it does not drop the fraction of a number.
pub fn assign(array: &ArrayRef, to: &DataType) -> Result<ArrayRef> {
    match array.data_type() {
        DataType::Dictionary(_, values) if values.is_numeric() => return assign(&cast(array, values)?, to),
        DataType::RunEndEncoded(_, values) => return assign(&cast(array, values.data_type())?, to),
        _ => {}
    }
    let converted = crate::repr::cast(array, to)?;
    if to.is_integer() && (array.data_type().is_floating() || array.data_type().is_decimal()) {
        let changed =
            arrow::compute::kernels::cmp::neq(&cast(&converted, array.data_type())?, &normalize_floats(array))
                .explained()?;
        if let Some(row) = changed.iter().position(|changed| changed == Some(true)) {
            let error = Error::new(format!("{} is not a whole number", show_value(array, row))).of(SqlState::BadData);
            return Err(error.help("round it, or give the column another type"));
        }
    }
    Ok(converted)
}

/// One value as a message shows it.
pub fn show_value(array: &ArrayRef, row: usize) -> String {
    match crate::repr::display::Formatter::new(array).and_then(|formatter| formatter.text(row)) {
        Ok(text) => crate::common::text::shorten(&text, 40).into_owned(),
        Err(_) => "?".to_owned(),
    }
}

/// As a CREATE statement lists them.
pub fn describe_columns(schema: &Schema) -> String {
    let columns = schema.fields().iter().map(|field| format!("{} {}", field.name(), sql_name(field.data_type())));
    columns.collect::<Vec<_>>().join(", ")
}
