//! Writes to a topic exactly once.
//!
//! A transaction that is open cannot be taken up again after a crash. So messages are spooled to the data folder, and
//! each piece is sent in a transaction only once a checkpoint has it. The same transaction commits the piece's number
//! as an offset of the sink's own consumer group, which later tells whether it went through.

use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use arrow::array::{ArrayRef, AsArray, StringBuilder};
use arrow::datatypes::DataType;
use rdkafka::consumer::Consumer as _;
use rdkafka::error::{KafkaError, KafkaResult, RDKafkaErrorCode as Code};
use rdkafka::producer::Producer;
use rdkafka::{Offset, TopicPartitionList};

use super::client::{self, Consumer, Context, REQUEST_TIME};
use super::sender::{Sender, describe};
use crate::catalog::Topic;
use crate::change::{ChangeBatch, MAX_BATCH_BYTES};
use crate::connector::staging::{Pieces, Publisher, Staging, discard_files};
use crate::connector::{GivesUp, Journal};
use crate::error::{Error, Result};
use crate::state::files::{Extent, append_frames, cannot, read_frames, sync_folder};
use crate::state::{Frame, frames_of};
use crate::types::{batch_of, schema_of};

/// A transaction must be done well within its timeout.
const PIECE_BYTES: u64 = 64 << 20;
const TRANSACTION_TIMEOUT_MS: &str = "120000";
const RETRY_INTERVAL: Duration = Duration::from_millis(200);

fn piece_path(staging: &Staging, piece: u64) -> PathBuf {
    staging.spool.join(format!("{}.{piece}", staging.token))
}

/// A piece is frames of keys and values, and then a note of how many frames those are.
pub(super) struct Spool {
    staging: Arc<Staging>,
    keys: StringBuilder,
    values: StringBuilder,
    messages: usize,
    written: Extent,
}

impl Spool {
    pub(super) fn new(staging: &Arc<Staging>) -> Self {
        let (keys, values, messages, written) = Default::default();
        Self { staging: staging.clone(), keys, values, messages, written }
    }

    pub(super) fn push(&mut self, key: Option<&str>, value: Option<&str>) -> Result<()> {
        self.keys.append_option(key);
        self.values.append_option(value);
        self.messages += 1;
        match self.keys.values_slice().len() + self.values.values_slice().len() >= MAX_BATCH_BYTES {
            true if self.written.bytes >= PIECE_BYTES => self.seal(),
            true => self.write(None),
            false => Ok(()),
        }
    }

    fn write(&mut self, last: Option<Frame>) -> Result<()> {
        let Staging { spool, .. } = &*self.staging;
        std::fs::create_dir_all(spool).map_err(|error| cannot("create", spool, &error))?;
        let columns: Vec<ArrayRef> = vec![Arc::new(self.keys.finish()), Arc::new(self.values.finish())];
        let rows = batch_of(
            &schema_of([("", DataType::Utf8), ("", DataType::Utf8)]),
            columns,
            std::mem::take(&mut self.messages),
        )?;
        let frames = [Frame::changes(ChangeBatch::inserts(rows))].into_iter().chain(last).collect();
        self.written =
            append_frames(&piece_path(&self.staging, self.staging.pieces().end), self.written, frames_of(frames))?;
        Ok(())
    }

    pub(super) fn seal(&mut self) -> Result<()> {
        if self.messages > 0 || self.written.bytes > 0 {
            self.write(Some(Frame::note(&(self.written.frames + 1))?))
                .and_then(|()| sync_folder(&self.staging.spool))?;
            self.staging.add_piece(std::mem::take(&mut self.written).bytes);
        }
        Ok(())
    }
}

/// Why a transaction did not go through.
enum Failure {
    /// Another try, with a new producer, may succeed.
    Passing(String),
    Lasting(Error),
}

impl From<Error> for Failure {
    fn from(error: Error) -> Self {
        Self::Lasting(error)
    }
}

struct Connection {
    sender: Sender,
    /// Of the group that holds the marker. It never joins.
    consumer: Consumer,
    /// The first piece that has not been committed.
    next_piece: u64,
}

pub struct Transactions {
    topic: Topic,
    staging: Arc<Staging>,
    journal: Arc<Journal>,
    connection: Option<Connection>,
}

impl Transactions {
    pub fn new(topic: &Topic, staging: &Arc<Staging>, journal: &Arc<Journal>) -> Self {
        let mut topic = topic.clone();
        topic.properties.retain(|(key, _)| key != "group.id");
        Self { topic, staging: staging.clone(), journal: journal.clone(), connection: None }
    }

    fn failure(&self, error: &KafkaError) -> Failure {
        let refusals = [
            Code::TransactionalIdAuthorizationFailed,
            Code::GroupAuthorizationFailed,
            Code::TopicAuthorizationFailed,
            Code::ClusterAuthorizationFailed,
            Code::InvalidTransactionTimeout,
            Code::UnsupportedFeature,
            Code::UnsupportedVersion,
            Code::MessageSizeTooLarge,
            Code::InvalidRecord,
        ];
        match error.rdkafka_error_code() {
            Some(code) if refusals.contains(&code) => Failure::Lasting(
                Error::new(format!("cannot write to topic `{}` in a transaction: {error}", self.topic.name))
                    .help("it needs the transactional ids and the groups that start with `plait-`; guarantee = 'at_least_once' does not"),
            ),
            _ => Failure::Passing(error.to_string()),
        }
    }

    /// Makes a call again for as long as it only runs out of time.
    fn call<T>(&self, gives_up: GivesUp, call: impl Fn() -> KafkaResult<T>) -> Result<T, Failure> {
        loop {
            match call() {
                Err(KafkaError::Transaction(error)) if error.is_retriable() && !gives_up() => {
                    self.journal.set_wait(&describe(&self.topic), Some(error.to_string()));
                }
                outcome => return outcome.map_err(|error| self.failure(&error)),
            }
        }
    }

    fn marker(&self, offset: Offset) -> Result<TopicPartitionList, Failure> {
        let mut marker = TopicPartitionList::new();
        marker.add_partition_offset(&self.topic.name, 0, offset).map(|()| marker).map_err(|error| self.failure(&error))
    }

    /// Ends whatever transaction an earlier producer left, and reads the marker.
    fn connect(&self, gives_up: GivesUp) -> Result<Connection, Failure> {
        let id = format!("plait-{}", self.staging.token);
        let sender = Sender::new(
            &self.topic,
            &self.journal,
            &[("transactional.id", &id), ("transaction.timeout.ms", TRANSACTION_TIMEOUT_MS)],
        )?;
        self.call(gives_up, || sender.producer.init_transactions(REQUEST_TIME))?;
        let defaults = [("group.id", &id[..]), ("enable.auto.commit", "false"), ("isolation.level", "read_committed")];
        let consumer: Consumer = client::create(&self.topic, &defaults, Context::default())?;
        let marker = self.marker(Offset::Invalid)?;
        let committed = self.call(gives_up, || consumer.committed_offsets(marker.clone(), REQUEST_TIME))?;
        let next_piece = match committed.elements().first().map(|marker| marker.error().map(|()| marker.offset())) {
            Some(Ok(Offset::Offset(next))) => next.unsigned_abs(),
            Some(Err(error)) => return Err(self.failure(&error)),
            _ => 0,
        };
        Ok(Connection { sender, consumer, next_piece })
    }

    fn send(&self, connection: &mut Connection, piece: u64, gives_up: GivesUp) -> Result<(), Failure> {
        let (Connection { sender, consumer, .. }, path) = (connection, piece_path(&self.staging, piece));
        let damaged = || Error::new(format!("{} is damaged: it is cut short", path.display()));
        let frames = read_frames(&path, path.metadata().map_err(|error| cannot("read", &path, &error))?.len())?;
        self.call(gives_up, || sender.producer.begin_transaction())?;
        let mut is_whole = false;
        for (frame, earlier) in frames.zip(0_u64..) {
            let frame = frame?;
            is_whole = frame.read_note::<u64>().is_ok_and(|frames| frames == earlier);
            let Frame::Rows(_, messages) = frame else { continue };
            let [keys, values] = [0, 1].map(|column| messages.rows.column(column).as_string::<i32>());
            let sent = keys.iter().zip(values).try_for_each(|(key, value)| sender.send(key, value, gives_up));
            sent.and_then(|()| sender.flush(gives_up)).map_err(|error| match sender.delivery_failure() {
                Some(reason) => self.failure(&reason),
                None if gives_up() || sender.producer.client().fatal_error().is_some() => {
                    Failure::Passing(error.to_string())
                }
                None => Failure::Lasting(error),
            })?;
        }
        is_whole.then_some(()).ok_or_else(damaged)?;
        let marker = self.marker(Offset::Offset(piece as i64 + 1))?;
        let group = consumer.group_metadata().ok_or_else(|| Error::internal("a consumer has no group"))?;
        self.call(gives_up, || sender.producer.send_offsets_to_transaction(&marker, &group, REQUEST_TIME))?;
        self.call(gives_up, || sender.producer.commit_transaction(REQUEST_TIME))
    }

    fn try_publish(&mut self, piece: u64, gives_up: GivesUp) -> Result<(), Failure> {
        let mut connection = self.connection.take().map_or_else(|| self.connect(gives_up), Ok)?;
        let outcome = if piece < connection.next_piece { Ok(()) } else { self.send(&mut connection, piece, gives_up) };
        match outcome {
            Ok(()) => self.connection = Some(connection),
            Err(_) => {
                // Readers that want only what is committed wait behind a transaction that is open.
                let abort = move || drop(connection.sender.producer.abort_transaction(REQUEST_TIME));
                drop(crate::thread::spawn_thread("closer", abort));
            }
        }
        outcome
    }
}

impl Publisher for Transactions {
    /// A piece's file is removed only once it has been committed.
    fn publish(&mut self, piece: u64, gives_up: GivesUp) -> Result<()> {
        let (path, who) = (piece_path(&self.staging, piece), describe(&self.topic));
        while let Err(failure) = self.try_publish(piece, gives_up) {
            match failure {
                Failure::Lasting(error) => return Err(error),
                Failure::Passing(_) if gives_up() => return Err(Error::interrupted()),
                Failure::Passing(reason) => self.journal.set_wait(&who, Some(reason)),
            }
            std::thread::sleep(RETRY_INTERVAL);
        }
        self.journal.set_wait(&who, None);
        let _ = std::fs::remove_file(path);
        Ok(())
    }

    fn discard_all_but(&self, kept: &Pieces) {
        discard_files(&self.staging.spool, kept, |name| {
            name.strip_prefix(&self.staging.token)?.strip_prefix('.')?.parse().ok()
        });
    }
}

impl Drop for Transactions {
    fn drop(&mut self) {
        client::close_later(self.connection.take());
    }
}
