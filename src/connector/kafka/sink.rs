//! Writes a result to a topic as JSON: appends, upserts with tombstones, or Debezium's change events.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::{Duration, Instant};

use arrow::array::Array;

use super::client;
use super::direct::Direct;
use super::keys::raw_keys;
use super::refusal::needs_keys;
use super::sender::{Sender, Sizes};
use super::spool::Spool;
use super::watch::Watch;
use crate::catalog::{Format, KeyFormat, Topic};
use crate::common::error::{Error, Explained, Result};
use crate::common::memory::Held;
use crate::common::work::check_cancelled;
use crate::connector::{GivesUp, UniqueKeys, Writer, Writing};
use crate::format::columns::{field_names, find_field};
use crate::format::{JsonWriter, debezium};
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
    fn send(&mut self, key: Option<&[u8]>, value: Option<&str>, gives_up: GivesUp) -> Result<()> {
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
    values: JsonWriter,
    /// The key's columns, if it has any.
    key: Option<(Vec<usize>, JsonWriter)>,
    /// The key's one column, if it is not sent as JSON.
    raw_key: Option<usize>,
    /// If a key stands for its row.
    unique_keys: Option<Arc<UniqueKeys>>,
    /// For what the spool has yet to write.
    held: Held,
}

struct Row<'a> {
    /// As JSON, which tells it from other keys.
    key: Option<&'a str>,
    /// As it is sent.
    key_bytes: Option<&'a [u8]>,
    value: &'a str,
    diff: i64,
}

/// What an epoch did to one key.
#[derive(Default)]
struct Update<'a> {
    key_bytes: Option<&'a [u8]>,
    before: Option<&'a str>,
    after: Option<&'a str>,
}

/// The column that is sent alone as the key, if `key_format` asks for that.
fn raw_key(format: Option<KeyFormat>, columns: &[usize]) -> Result<Option<usize>> {
    match (format, columns) {
        (None | Some(KeyFormat::Json), _) => Ok(None),
        (Some(KeyFormat::Raw), [only]) => Ok(Some(*only)),
        (Some(KeyFormat::Raw), _) => {
            Err(Error::new("this key_format holds one value").help("name one column, as in key = 'id'"))
        }
        (Some(KeyFormat::Avro | KeyFormat::Protobuf), _) => {
            Err(Error::unsupported("writing keys in Avro or Protobuf")
                .help("use key_format = 'json', 'kafka' or 'raw'"))
        }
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
    pub fn create(topic: &Topic, format: Format, key: &[Name], writing: &Writing) -> Result<Self> {
        let Writing { schema, retracts, diagnostics, .. } = *writing;
        let (is_debezium, names) = (format == Format::DebeziumJson, field_names(schema));
        if retracts && key.is_empty() && !is_debezium {
            return Err(Error::new("this result can retract rows, which plain JSON messages cannot say")
                .help("add key = 'column, ...' for upserts and tombstones, or format = 'debezium-json'"));
        }
        let position = |name: &Name| {
            let missing = || {
                Error::new(format!("the result has no column `{name}` for the key"))
                    .at(name.span)
                    .suggest(&name.text, &names)
            };
            find_field(&name.text, &names).ok_or_else(missing)
        };
        let columns: Vec<usize> = key.iter().map(position).collect::<Result<_>>()?;
        let raw_key = match raw_key(topic.key_format, &columns) {
            // An earlier release took any format, and wrote JSON.
            Err(_) if writing.is_resumed => None,
            outcome => outcome?,
        };
        let watch = match writing.is_resumed {
            true => Arc::new(Watch::start(topic, writing.staging, diagnostics)?),
            false => connect(topic, is_debezium || !columns.is_empty(), writing)?,
        };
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
            values: JsonWriter::new(schema),
            raw_key,
            unique_keys: unique_keys.transpose()?.map(Arc::new),
            key: if columns.is_empty() {
                None
            } else {
                Some((columns.clone(), JsonWriter::new(&schema.project(&columns).explained()?)))
            },
        })
    }

    fn send_together(&mut self, batches: &[ChangeBatch], gives_up: GivesUp) -> Result<()> {
        let held = self.held.account().hold(0);
        let mut texts = Vec::new();
        for changes in batches {
            let keys =
                self.key.as_ref().map(|(columns, keys)| keys.lines(&changes.project(columns)?.rows)).transpose()?;
            let keys = keys.unwrap_or_default();
            let values = self.values.lines(&changes.rows)?;
            let raw = self.raw_key.map(|column| raw_keys(changes.rows.column(column))).transpose()?;
            let raw_bytes = raw.as_ref().map_or(0, |raw| raw.value_data().len());
            held.add(keys.len() + raw_bytes + values.len() + changes.len() * size_of::<Row>())?;
            texts.push((keys, raw, values));
        }
        let mut rows = Vec::new();
        for ((keys, raw, values), changes) in texts.iter().zip(batches) {
            let mut keys = keys.lines();
            for (row, value) in values.lines().enumerate() {
                let key = keys.next();
                let key_bytes = match raw {
                    Some(raw) => raw.is_valid(row).then(|| raw.value(row)),
                    None => key.map(str::as_bytes),
                };
                rows.push(Row { key, key_bytes, value, diff: changes.diff(row) });
            }
        }
        match self.unique_keys {
            Some(_) => self.send_updates(&rows, gives_up),
            None => self.send_each(&rows, gives_up),
        }
    }

    /// One message for each key that the epoch changed.
    fn send_updates(&mut self, rows: &[Row], gives_up: GivesUp) -> Result<()> {
        let mut places = HashMap::new();
        let mut updates: Vec<Update> = Vec::new();
        for &Row { key, key_bytes, value, diff } in rows {
            let at = *places.entry(key).or_insert(updates.len());
            if at == updates.len() {
                updates.push(Update { key_bytes, ..Update::default() });
            }
            let update = &mut updates[at];
            *(if diff < 0 { &mut update.before } else { &mut update.after }) = Some(value);
        }
        for Update { key_bytes, before, after } in updates {
            if self.is_debezium {
                self.sender.send(key_bytes, Some(&debezium::event(before, after)), gives_up)?;
            }
            if !self.is_debezium || after.is_none() {
                self.sender.send(key_bytes, after, gives_up)?;
            }
        }
        Ok(())
    }

    /// One message for each insertion and each retraction.
    fn send_each(&mut self, rows: &[Row], gives_up: GivesUp) -> Result<()> {
        let in_order = rows.iter().filter(|row| row.diff < 0).chain(rows.iter().filter(|row| row.diff > 0));
        for &Row { key, key_bytes, value, diff } in in_order {
            let event = self
                .is_debezium
                .then(|| debezium::event(Some(value).filter(|_| diff < 0), Some(value).filter(|_| diff > 0)));
            // With the row as its key, a retraction goes to the partition that its insertion went to.
            let key = if key.is_none() && self.is_debezium { Some(value.as_bytes()) } else { key_bytes };
            (0..diff.unsigned_abs())
                .try_for_each(|_| self.sender.send(key, Some(event.as_deref().unwrap_or(value)), gives_up))?;
        }
        Ok(())
    }
}

impl Writer for TopicWriter {
    fn write(&mut self, batches: &[ChangeBatch], gives_up: GivesUp) -> Result<()> {
        self.tend(gives_up)?;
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
