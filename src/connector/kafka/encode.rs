//! Turns a sink's rows into the bytes of its messages' keys or values.

use std::sync::Arc;
use std::time::Duration;

use arrow::array::{BinaryArray, RecordBatch};
use arrow::datatypes::SchemaRef;

use super::blocking::unless_given_up;
use super::keys::raw_keys;
use super::registry::{Failure, Registered, Registry, SchemaKind};
use crate::common::error::{Error, Result};
use crate::common::io::runtime;
use crate::connector::{Diagnostics, GivesUp};
use crate::format::framing::prefix;
use crate::format::protobuf::FieldNumbers;
use crate::format::typed::{columns_for, columns_of, encode_rows};
use crate::format::{JsonWriter, avro, debezium, protobuf};

const RETRY_TIME: Duration = Duration::from_millis(500);

pub(super) enum Encoder {
    Json(JsonWriter),
    /// JSON as it goes in Kafka Connect's envelope.
    Connect,
    /// Of one column.
    Raw,
    /// With the id of its schema.
    Avro(u32),
    Protobuf(u32, Vec<FieldNumbers>),
    /// One that will be Avro or Protobuf.
    Unregistered(Arc<Subject>),
}

/// Where a schema is to be registered, and what it is of.
pub(super) struct Subject {
    pub registry: Arc<Registry>,
    pub name: String,
    pub kind: SchemaKind,
    /// For its record or message, unless the subject has one already.
    pub type_name: &'static str,
    pub schema: SchemaRef,
}

impl Subject {
    async fn register(&self) -> Result<Encoder, Failure> {
        let columns = columns_for(&self.schema).map_err(Failure::Unusable)?;
        // A registry's rules of compatibility go by the type's name, and in Protobuf by the numbers of its fields.
        let latest = self.registry.latest_of(&self.name).await?;
        match self.kind {
            SchemaKind::Avro => {
                let previous = if let Some(Registered::Avro(schema)) = &latest { schema.record_name() } else { None };
                let name = previous.map_or_else(|| format!("plait.{}", self.type_name), str::to_owned);
                let text = avro::schema_text(&name, &columns);
                Ok(Encoder::Avro(self.registry.register(&self.name, self.kind, &text).await?))
            }
            SchemaKind::Protobuf => {
                let previous =
                    if let Some(Registered::Protobuf(schema)) = &latest { schema.first_message() } else { None };
                let (text, numbers) = protobuf::declare(self.type_name, &columns, previous.as_ref());
                // Two names can be one in Protobuf's JSON, and not every registry would say so.
                protobuf::Schema::parse(&text, &[])
                    .map_err(|error| Failure::Unusable(error.help("rename the column")))?;
                Ok(Encoder::Protobuf(self.registry.register(&self.name, self.kind, &text).await?, numbers))
            }
        }
    }
}

impl Encoder {
    /// Registers its schema, if it has yet to. With `waiting`, it waits for a registry that is away, and says so there.
    pub(super) fn register(&mut self, waiting: Option<&Diagnostics>, gives_up: GivesUp) -> Result<()> {
        let Self::Unregistered(subject) = self else { return Ok(()) };
        let (subject, who) = (subject.clone(), subject.registry.describe());
        let outcome = loop {
            let own = subject.clone();
            match (unless_given_up(gives_up, move || Ok(runtime()?.block_on(own.register()))), waiting) {
                (Ok(Err(Failure::Unreachable(reason))), Some(diagnostics)) => diagnostics.set_wait(&who, Some(reason)),
                (outcome, _) => break outcome,
            }
            if gives_up() {
                break Err(Error::interrupted());
            }
            std::thread::sleep(RETRY_TIME);
        };
        if let Some(diagnostics) = waiting {
            diagnostics.set_wait(&who, None);
        }
        *self = outcome?.map_err(|failure| subject.registry.explain(failure))?;
        Ok(())
    }

    /// Only a raw value can be NULL.
    pub(super) fn encode(&self, rows: &RecordBatch) -> Result<BinaryArray> {
        match self {
            Self::Json(writer) => Ok(BinaryArray::from_iter_values(writer.lines(rows)?.lines())),
            Self::Raw => raw_keys(rows.column(0)),
            Self::Connect => {
                let columns = columns_of(rows)?;
                encode_rows(rows.num_rows(), |row, out| debezium::write_payload(&columns, row, out))
            }
            Self::Avro(id) => {
                let columns = columns_of(rows)?;
                encode_rows(rows.num_rows(), |row, out| {
                    out.extend(prefix(*id));
                    avro::write_record(&columns, row, out);
                    Ok(())
                })
            }
            Self::Protobuf(id, numbers) => {
                let columns = columns_of(rows)?;
                encode_rows(rows.num_rows(), |row, out| {
                    out.extend(prefix(*id));
                    // The message indexes of a file's first type.
                    out.push(0);
                    protobuf::write_message(&columns, numbers, row, out)
                })
            }
            Self::Unregistered(_) => Err(Error::internal("a schema was not registered")),
        }
    }
}
