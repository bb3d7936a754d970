//! Writes a result to a topic: appends, upserts with tombstones, or Debezium's change events.

use std::borrow::Cow;
use std::collections::HashMap;
use std::sync::Arc;
use std::time::{Duration, Instant};

use arrow::array::Array;
use arrow::datatypes::SchemaRef;

use super::client;
use super::direct::Direct;
use super::encode::{Encoder, Subject};
use super::refusal::needs_keys;
use super::registry::{Registry, SchemaKind};
use super::sender::{Sender, Sizes};
use super::spool::Spool;
use super::watch::Watch;
use crate::catalog::{Format, KeyFormat, MessageEncoding, Topic};
use crate::common::error::{Error, Explained, Result};
use crate::common::memory::Held;
use crate::common::work::check_cancelled;
use crate::connector::{Diagnostics, GivesUp, UniqueKeys, Writer, Writing, key_columns};
use crate::format::JsonWriter;
use crate::format::debezium::{self, Envelope};
use crate::format::typed::columns_for;
use crate::repr::change::ChangeBatch;
use crate::sql::Name;

/// How often it looks whether its messages have arrived and, once they have, whether the topic is still there.
const DELIVERY_INTERVAL: Duration = Duration::from_millis(50);
const IDLE_INTERVAL: Duration = Duration::from_secs(1);

/// Where messages go.
enum Outlet {
    Direct(Direct),
    Spool(Spool),
}

impl Outlet {
    fn send(&mut self, key: Option<&[u8]>, value: Option<&[u8]>, gives_up: GivesUp) -> Result<()> {
        match self {
            Self::Direct(direct) => direct.send(key, value, gives_up),
            Self::Spool(spool) => spool.push(key, value, gives_up),
        }
    }
}

pub struct TopicWriter {
    sender: Outlet,
    watch: Arc<Watch>,
    is_debezium: bool,
    values: Part,
    key: Part,
    /// There are none if its messages have no keys.
    key_columns: Vec<usize>,
    /// If a key stands for its row.
    unique_keys: Option<Arc<UniqueKeys>>,
    diagnostics: Arc<Diagnostics>,
    /// For what the spool has yet to write.
    held: Held,
}

/// How the keys or the values are written.
struct Part {
    encoder: Encoder,
    /// It is put on as each message is sent, since it is often longer than the rest.
    envelope: Option<Envelope>,
}

impl Part {
    fn bare(encoder: Encoder) -> Self {
        Self { encoder, envelope: None }
    }

    fn wrap<'a>(&self, payload: Option<&'a [u8]>) -> Option<Cow<'a, [u8]>> {
        payload.map(|payload| self.envelope.as_ref().map_or(payload.into(), |own| own.around(payload).into()))
    }
}

struct Row<'a> {
    key: Option<&'a [u8]>,
    value: &'a [u8],
    diff: i64,
}

/// What an epoch did to one key.
#[derive(Default)]
struct Update<'a> {
    key: Option<&'a [u8]>,
    before: Option<&'a [u8]>,
    after: Option<&'a [u8]>,
}

/// Gives how the keys are written, which have the columns of `key`, and then the values.
fn parts(topic: &Topic, encoding: &MessageEncoding, key: &SchemaRef, writing: &Writing) -> Result<[Part; 2]> {
    let registry = encoding.registry.as_ref().map(Registry::new).transpose()?.map(Arc::new);
    let registered = |kind, type_name: &'static str, schema: &SchemaRef| {
        let missing = || Error::new("this key_format needs a `schema_registry`");
        let (registry, name) =
            (registry.clone().ok_or_else(missing)?, format!("{}-{}", topic.name, type_name.to_lowercase()));
        Ok(Part::bare(Encoder::Unregistered(Arc::new(Subject {
            registry,
            name,
            kind,
            type_name,
            schema: schema.clone(),
        }))))
    };
    let json = |type_name: &str, schema: &SchemaRef| -> Result<Part> {
        if !encoding.has_schemas {
            return Ok(Part::bare(Encoder::Json(JsonWriter::new(schema))));
        }
        let envelope = match type_name {
            "Value" if encoding.format.is_debezium() => Envelope::of_events(&topic.name, &columns_for(schema)?),
            _ => Envelope::of_rows(&format!("{}.{type_name}", topic.name), &columns_for(schema)?),
        };
        Ok(Part { encoder: Encoder::Connect, envelope: Some(envelope) })
    };
    let (values, usual_key) = match encoding.format {
        Format::Avro => (registered(SchemaKind::Avro, "Value", writing.schema)?, KeyFormat::Avro),
        Format::Protobuf => (registered(SchemaKind::Protobuf, "Value", writing.schema)?, KeyFormat::Protobuf),
        _ => (json("Value", writing.schema)?, KeyFormat::Json),
    };
    let keys = match (topic.key_format, key.fields().len()) {
        (Some(KeyFormat::Raw), 1) => Ok(Part::bare(Encoder::Raw)),
        (Some(KeyFormat::Raw), _) => {
            Err(Error::new("this key_format holds one value").help("name one column, as in key = 'id'"))
        }
        (Some(KeyFormat::Avro | KeyFormat::Protobuf), 0) => {
            Err(Error::new("the sink has a key_format, and no key").help("name its columns, as in key = 'id'"))
        }
        // Debezium's events are then keyed by the whole row.
        (_, 0) => json("Key", writing.schema),
        (given, _) => match given.unwrap_or(usual_key) {
            KeyFormat::Avro => registered(SchemaKind::Avro, "Key", key),
            KeyFormat::Protobuf => registered(SchemaKind::Protobuf, "Key", key),
            _ => json("Key", key),
        },
    };
    match keys {
        // An earlier release took any format, and wrote JSON.
        Err(_) if writing.is_resumed => Ok([json("Key", key)?, values]),
        keys => Ok([keys?, values]),
    }
}

/// Refuses a new sink that could not write.
fn connect(topic: &Topic, has_keys: bool, writing: &Writing) -> Result<Arc<Watch>> {
    let watch = Arc::new(Watch::connect(topic, writing.staging, writing.diagnostics)?);
    // Some properties are checked only as a producer is made.
    client::close_later(Sender::new(
        topic,
        &watch,
        Sizes::fitting(topic, None),
        writing.diagnostics,
        writing.account,
        &[],
    )?);
    let deadline = Instant::now() + client::CONNECT_TIME;
    if let Err(error) = watch.confirm(&|| check_cancelled().is_err() || Instant::now() > deadline) {
        check_cancelled()?;
        return Err(if error.is_interrupted() { client::unreachable(topic, "it stopped answering") } else { error });
    }
    match watch.settings().and_then(|settings| settings.tombstone_retention) {
        Some(_) if !has_keys => Err(needs_keys(&topic.name)),
        _ => Ok(watch),
    }
}

impl TopicWriter {
    pub fn create(topic: &Topic, encoding: &MessageEncoding, key: &[Name], writing: &Writing) -> Result<Self> {
        let Writing { schema, retracts, diagnostics, .. } = *writing;
        let is_debezium = encoding.format.is_debezium();
        if retracts && key.is_empty() && !is_debezium {
            return Err(Error::new("this result can retract rows, which messages with no keys cannot say")
                .help("add key = 'column, ...' for upserts and tombstones, or format = 'debezium-json'"));
        }
        let columns = key_columns(key, schema)?;
        let [mut key, mut values] = parts(topic, encoding, &Arc::new(schema.project(&columns).explained()?), writing)?;
        let raw_key = columns.first().copied().filter(|_| matches!(key.encoder, Encoder::Raw));
        let watch = match writing.is_resumed {
            true => Arc::new(Watch::start(topic, writing.staging, diagnostics)?),
            false => connect(topic, is_debezium || !columns.is_empty(), writing)?,
        };
        // The values come first, since theirs is the likelier to be refused.
        for part in [&mut values, &mut key].into_iter().filter(|_| !writing.is_resumed) {
            part.encoder.register(None, &|| check_cancelled().is_err())?;
        }
        let unique_keys =
            (retracts && !columns.is_empty()).then(|| UniqueKeys::new(schema, &columns, raw_key, writing.account));
        Ok(Self {
            sender: match writing.staging.filter(|staging| staging.holds_output) {
                Some(staging) => Outlet::Spool(Spool::new(staging, diagnostics)),
                None => Outlet::Direct(Direct::new(topic, &watch, diagnostics, writing.account)),
            },
            watch,
            held: writing.account.hold(0),
            is_debezium,
            values,
            key,
            key_columns: columns,
            unique_keys: unique_keys.transpose()?.map(Arc::new),
            diagnostics: diagnostics.clone(),
        })
    }

    fn send_together(&mut self, batches: &[ChangeBatch], gives_up: GivesUp) -> Result<()> {
        let held = self.held.account().hold(0);
        let mut encoded = Vec::new();
        for changes in batches {
            let keys = (!self.key_columns.is_empty())
                .then(|| self.key.encoder.encode(&changes.project(&self.key_columns)?.rows));
            let (keys, values) = (keys.transpose()?, self.values.encoder.encode(&changes.rows)?);
            let key_bytes = keys.as_ref().map_or(0, Array::get_buffer_memory_size);
            held.add(key_bytes + values.get_buffer_memory_size() + changes.len() * size_of::<Row>())?;
            encoded.push((keys, values));
        }
        let mut rows = Vec::new();
        for ((keys, values), changes) in encoded.iter().zip(batches) {
            let key = |row| keys.as_ref().filter(|keys| keys.is_valid(row)).map(|keys| keys.value(row));
            rows.extend((0..changes.len()).map(|row| Row {
                key: key(row),
                value: values.value(row),
                diff: changes.diff(row),
            }));
        }
        match self.unique_keys {
            Some(_) => self.send_updates(&rows, gives_up),
            None => self.send_each(&rows, gives_up),
        }
    }

    fn send(&mut self, key: Option<&[u8]>, value: Option<&[u8]>, gives_up: GivesUp) -> Result<()> {
        self.sender.send(self.key.wrap(key).as_deref(), self.values.wrap(value).as_deref(), gives_up)
    }

    /// One message for each key that the epoch changed.
    fn send_updates(&mut self, rows: &[Row], gives_up: GivesUp) -> Result<()> {
        let mut places = HashMap::new();
        let mut updates: Vec<Update> = Vec::new();
        for &Row { key, value, diff } in rows {
            let at = *places.entry(key).or_insert(updates.len());
            if at == updates.len() {
                updates.push(Update { key, ..Update::default() });
            }
            let update = &mut updates[at];
            *(if diff < 0 { &mut update.before } else { &mut update.after }) = Some(value);
        }
        for Update { key, before, after } in updates {
            if self.is_debezium {
                self.send(key, Some(&event(before, after)), gives_up)?;
            }
            if !self.is_debezium || after.is_none() {
                self.send(key, after, gives_up)?;
            }
        }
        Ok(())
    }

    /// One message for each insertion and each retraction.
    fn send_each(&mut self, rows: &[Row], gives_up: GivesUp) -> Result<()> {
        let in_order = rows.iter().filter(|row| row.diff < 0).chain(rows.iter().filter(|row| row.diff > 0));
        for &Row { key, value, diff } in in_order {
            let event =
                self.is_debezium.then(|| event(Some(value).filter(|_| diff < 0), Some(value).filter(|_| diff > 0)));
            // With the row as its key, a retraction goes to the partition that its insertion went to.
            let key = if self.key_columns.is_empty() && self.is_debezium { Some(value) } else { key };
            (0..diff.unsigned_abs())
                .try_for_each(|_| self.send(key, Some(event.as_deref().unwrap_or(value)), gives_up))?;
        }
        Ok(())
    }
}

/// Of rows that are JSON.
fn event(before: Option<&[u8]>, after: Option<&[u8]>) -> Vec<u8> {
    let [before, after] = [before, after].map(|row| row.map(String::from_utf8_lossy));
    debezium::event(before.as_deref(), after.as_deref()).into_bytes()
}

impl Writer for TopicWriter {
    fn write(&mut self, batches: &[ChangeBatch], gives_up: GivesUp) -> Result<()> {
        self.tend(gives_up)?;
        for part in [&mut self.values, &mut self.key] {
            part.encoder.register(Some(&self.diagnostics), gives_up)?;
        }
        if let Outlet::Direct(direct) = &mut self.sender {
            direct.follow_settings(gives_up)?;
        }
        // A retraction must be seen together with the rest of its epoch.
        let is_whole = self.unique_keys.is_some() || batches.iter().any(|changes| changes.diffs.is_some());
        for batches in batches.chunks(if is_whole { batches.len().max(1) } else { 1 }) {
            self.send_together(batches, gives_up)?;
        }
        if let Outlet::Spool(spool) = &self.sender {
            self.held.resize(spool.buffered_bytes());
        }
        Ok(())
    }

    /// Always asks to be called again, since the topic can go at any time.
    fn tend(&mut self, _: GivesUp) -> Result<Option<Duration>> {
        self.watch.check()?;
        let has_unconfirmed = match &mut self.sender {
            Outlet::Direct(direct) => direct.has_unconfirmed()?,
            Outlet::Spool(_) => false,
        };
        Ok(Some(if has_unconfirmed { DELIVERY_INTERVAL } else { IDLE_INTERVAL }))
    }

    fn flush(&mut self, gives_up: GivesUp) -> Result<()> {
        match &mut self.sender {
            Outlet::Direct(direct) => direct.flush(gives_up),
            Outlet::Spool(spool) => {
                self.held.resize(0);
                spool.seal(gives_up)
            }
        }
    }

    fn unique_keys(&self) -> Option<Arc<UniqueKeys>> {
        self.unique_keys.clone()
    }
}
