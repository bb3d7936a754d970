//! How serde writes the types that are not ours. Each module is for a `#[serde(with)]`.
//!
//! Data folders hold these forms. What is common is written as text, and the rest as Arrow IPC in base64.

use arrow::array::RecordBatch;
use arrow::buffer::Buffer;
use arrow::datatypes::{DataType, SchemaRef};
use arrow::error::ArrowError;
use arrow::ipc::reader::StreamDecoder;
use arrow::ipc::writer::StreamWriter;
use base64::prelude::{BASE64_STANDARD, Engine as _};
use serde::de::Error as _;
use serde::ser::Error as _;
use serde::{Deserialize, Deserializer, Serialize, Serializer};

use crate::repr::types::schema_of;

/// A schema with its names, nullability and metadata, as a stream with no batches.
pub mod ipc_schema {
    use super::*;

    pub fn serialize<S: Serializer>(schema: &SchemaRef, serializer: S) -> Result<S::Ok, S::Error> {
        let stream = StreamWriter::try_new(Vec::new(), schema).and_then(StreamWriter::into_inner);
        serializer.serialize_str(&BASE64_STANDARD.encode(stream.map_err(S::Error::custom)?))
    }

    pub fn deserialize<'de, D: Deserializer<'de>>(deserializer: D) -> Result<SchemaRef, D::Error> {
        let stream = BASE64_STANDARD.decode(String::deserialize(deserializer)?).map_err(D::Error::custom)?;
        arrow::ipc::convert::try_schema_from_ipc_buffer(&stream).map(SchemaRef::new).map_err(D::Error::custom)
    }
}

/// A batch, without the names of its columns.
pub mod rows {
    use super::*;

    fn write(rows: &RecordBatch) -> Result<Vec<u8>, ArrowError> {
        let schema = schema_of(rows.columns().iter().map(|column| ("", column.data_type().clone())));
        let options = arrow::array::RecordBatchOptions::new().with_row_count(Some(rows.num_rows()));
        let mut writer = StreamWriter::try_new(Vec::new(), &schema)?;
        writer.write(&RecordBatch::try_new_with_options(schema, rows.columns().to_vec(), &options)?)?;
        writer.into_inner()
    }

    pub fn serialize<S: Serializer>(rows: &RecordBatch, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.serialize_str(&BASE64_STANDARD.encode(write(rows).map_err(S::Error::custom)?))
    }

    pub fn deserialize<'de, D: Deserializer<'de>>(deserializer: D) -> Result<RecordBatch, D::Error> {
        let stream = BASE64_STANDARD.decode(String::deserialize(deserializer)?).map_err(D::Error::custom)?;
        let rows = StreamDecoder::new().decode(&mut Buffer::from_vec(stream)).map_err(D::Error::custom)?;
        rows.ok_or_else(|| D::Error::custom("a stream has no batch"))
    }
}

pub mod data_type {
    use super::*;

    #[derive(Serialize, Deserialize)]
    #[serde(untagged)]
    enum Stored {
        /// Arrow's name for it.
        Flat(String),
        /// A schema with one column of it.
        Nested {
            #[serde(with = "ipc_schema")]
            nested: SchemaRef,
        },
    }

    pub fn serialize<S: Serializer>(data_type: &DataType, serializer: S) -> Result<S::Ok, S::Error> {
        let stored = match data_type.is_nested() {
            true => Stored::Nested { nested: schema_of([("", data_type.clone())]) },
            false => Stored::Flat(data_type.to_string()),
        };
        stored.serialize(serializer)
    }

    pub fn deserialize<'de, D: Deserializer<'de>>(deserializer: D) -> Result<DataType, D::Error> {
        match Stored::deserialize(deserializer)? {
            Stored::Flat(name) => name.parse().map_err(D::Error::custom),
            Stored::Nested { nested } => {
                let column = nested.fields().first().ok_or_else(|| D::Error::custom("a type is missing"))?;
                Ok(column.data_type().clone())
            }
        }
    }
}

/// The schema of a batch, in which any column can be NULL.
pub mod schema {
    use super::*;

    #[derive(Serialize, Deserialize)]
    struct Type(#[serde(with = "data_type")] DataType);

    #[derive(Serialize, Deserialize)]
    struct Stored {
        labels: Vec<String>,
        types: Vec<Type>,
    }

    pub fn serialize<S: Serializer>(schema: &SchemaRef, serializer: S) -> Result<S::Ok, S::Error> {
        let columns = schema.fields().iter().map(|field| (field.name().clone(), Type(field.data_type().clone())));
        let (labels, types) = columns.unzip();
        Stored { labels, types }.serialize(serializer)
    }

    pub fn deserialize<'de, D: Deserializer<'de>>(deserializer: D) -> Result<SchemaRef, D::Error> {
        let Stored { labels, types } = Stored::deserialize(deserializer)?;
        Ok(schema_of(labels.into_iter().zip(types.into_iter().map(|Type(data_type)| data_type))))
    }
}

pub mod value {
    use datafusion_common::ScalarValue;

    use super::*;

    #[derive(Serialize, Deserialize)]
    enum Stored {
        Boolean(Option<bool>),
        Int32(Option<i32>),
        Int64(Option<i64>),
        Utf8(Option<String>),
        /// A batch with just that value.
        Arrow(#[serde(with = "rows")] RecordBatch),
    }

    pub fn serialize<S: Serializer>(value: &ScalarValue, serializer: S) -> Result<S::Ok, S::Error> {
        let stored = match value {
            ScalarValue::Boolean(value) => Stored::Boolean(*value),
            ScalarValue::Int32(value) => Stored::Int32(*value),
            ScalarValue::Int64(value) => Stored::Int64(*value),
            ScalarValue::Utf8(value) => Stored::Utf8(value.clone()),
            other => {
                let column = other.to_array().map_err(S::Error::custom)?;
                Stored::Arrow(RecordBatch::try_from_iter_with_nullable([("", column, true)]).map_err(S::Error::custom)?)
            }
        };
        stored.serialize(serializer)
    }

    pub fn deserialize<'de, D: Deserializer<'de>>(deserializer: D) -> Result<ScalarValue, D::Error> {
        Ok(match Stored::deserialize(deserializer)? {
            Stored::Boolean(value) => ScalarValue::Boolean(value),
            Stored::Int32(value) => ScalarValue::Int32(value),
            Stored::Int64(value) => ScalarValue::Int64(value),
            Stored::Utf8(value) => ScalarValue::Utf8(value),
            Stored::Arrow(rows) => {
                let column = rows.columns().first().ok_or_else(|| D::Error::custom("a value is missing"))?;
                ScalarValue::try_from_array(column, 0).map_err(D::Error::custom)?
            }
        })
    }
}

/// A value that is shared in memory. Each holder writes its own copy.
pub mod shared {
    use std::sync::Arc;

    use super::*;

    pub fn serialize<T: Serialize, S: Serializer>(value: &Arc<T>, serializer: S) -> Result<S::Ok, S::Error> {
        T::serialize(value, serializer)
    }

    pub fn deserialize<'de, T: Deserialize<'de>, D: Deserializer<'de>>(deserializer: D) -> Result<Arc<T>, D::Error> {
        T::deserialize(deserializer).map(Arc::new)
    }
}

pub mod shared_option {
    use std::sync::Arc;

    use super::*;

    pub fn serialize<T: Serialize, S: Serializer>(value: &Option<Arc<T>>, serializer: S) -> Result<S::Ok, S::Error> {
        value.as_deref().serialize(serializer)
    }

    pub fn deserialize<'de, T: Deserialize<'de>, D: Deserializer<'de>>(from: D) -> Result<Option<Arc<T>>, D::Error> {
        Ok(Option::<T>::deserialize(from)?.map(Arc::new))
    }
}
