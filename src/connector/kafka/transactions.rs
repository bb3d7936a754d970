//! Writes to a topic exactly once.
//!
//! A transaction that is open cannot be taken up again after a crash. So messages are spooled to the data folder, and
//! a piece is sent only once a checkpoint has it, in as many transactions as its size and the link call for. Each also
//! commits the [`Marker`], as an offset of the sink's own consumer group, which later tells whether it went through.

use std::sync::Arc;
use std::time::{Duration, Instant};

use rdkafka::consumer::Consumer as _;
use rdkafka::error::{KafkaError, KafkaResult, RDKafkaErrorCode as Code};
use rdkafka::producer::Producer as _;
use rdkafka::{Offset, TopicPartitionList};

use super::blocking::unless_given_up;
use super::client::{self, Consumer, Context, REQUEST_TIME};
use super::marker::{Marker, OutputPosition, Run};
use super::sender::{Failure, Producer, Sender, Sizes};
use super::spool::PieceReader;
use super::watch::{Watch, describe};
use crate::catalog::Topic;
use crate::common::error::{Error, Result};
use crate::common::memory::Account;
use crate::connector::staging::{Pieces, Publisher, Staging};
use crate::connector::{Diagnostics, GivesUp};

const USUAL_TIMEOUT: Duration = Duration::from_secs(120);
const RETRY_INTERVAL: Duration = Duration::from_millis(200);
/// About what a message takes on the wire beyond its key and value.
const MESSAGE_OVERHEAD: usize = 12;

/// Keeps a transaction well within its timeout, on a link of any speed.
///
/// Messages go out a window at a time, and each window is waited for. Its size follows how long that took.
struct Pace {
    timeout: Duration,
    window_bytes: usize,
}

impl Pace {
    const FIRST_WINDOW_BYTES: usize = 64 << 10;
    const MAX_WINDOW_BYTES: usize = 8 << 20;

    fn note_window(&mut self, took: Duration) {
        if took < self.timeout / 16 {
            self.window_bytes = (self.window_bytes * 2).min(Self::MAX_WINDOW_BYTES);
        } else if took > self.timeout / 8 {
            self.window_bytes = self.window_bytes.div_ceil(2);
        }
    }

    fn note_failure(&mut self) {
        self.window_bytes = self.window_bytes.div_ceil(4).min(Self::FIRST_WINDOW_BYTES);
    }

    fn is_commit_due(&self, began: Instant) -> bool {
        began.elapsed() >= self.timeout / 4
    }
}

/// A producer that has ended whatever transaction an earlier one left, and has read the marker.
struct Connection {
    topic: Topic,
    diagnostics: Arc<Diagnostics>,
    watch: Arc<Watch>,
    sender: Sender,
    /// Of the group that holds the marker. It never joins.
    consumer: Arc<Consumer>,
    marker: Marker,
    can_rewind: bool,
}

impl Connection {
    /// Makes a call again for as long as it only runs out of time.
    fn call<T: Send + 'static>(
        &self,
        gives_up: GivesUp,
        call: impl Fn(&Producer, &Consumer) -> KafkaResult<T> + Clone + Send + 'static,
    ) -> Result<T, Failure> {
        loop {
            let (producer, consumer, call) = (self.sender.producer.clone(), self.consumer.clone(), call.clone());
            match unless_given_up(gives_up, move || Ok(call(&producer, &consumer)))? {
                Ok(value) => return Ok(value),
                Err(KafkaError::Transaction(error)) if error.is_retriable() && !gives_up() => {
                    self.watch.check()?;
                    self.diagnostics.set_wait(&describe(&self.topic), Some(error.to_string()));
                }
                Err(error) => return Err(self.sender.failure(error.rdkafka_error_code().unwrap_or(Code::Fail))),
            }
        }
    }

    fn read_marker(&mut self, gives_up: GivesUp) -> Result<(), Failure> {
        self.call(gives_up, |producer, _| producer.init_transactions(REQUEST_TIME))?;
        let topic = self.topic.name.clone();
        self.marker = self.call(gives_up, move |_, consumer| {
            let mut wanted = TopicPartitionList::new();
            wanted.add_partition(&topic, 0);
            let committed = consumer.committed_offsets(wanted, REQUEST_TIME)?;
            let found = committed.find_partition(&topic, 0).ok_or(KafkaError::OffsetFetch(Code::BadMessage))?;
            found.error()?;
            Ok(match found.offset() {
                Offset::Offset(offset) => Marker::read(offset.unsigned_abs(), found.metadata()),
                _ => Marker::default(),
            })
        })?;
        Ok(())
    }

    fn begin(&self) -> Result<Instant, Failure> {
        let failure = |error: KafkaError| self.sender.failure(error.rdkafka_error_code().unwrap_or(Code::Fail));
        self.sender.producer.begin_transaction().map_err(failure)?;
        Ok(Instant::now())
    }

    /// Waits for what has been sent in the transaction that `began`, though not past its timeout.
    fn flush(&mut self, began: Instant, pace: &Pace, gives_up: GivesUp) -> Result<(), Failure> {
        let is_overdue = || began.elapsed() >= pace.timeout;
        match self.sender.flush(&|| gives_up() || is_overdue()) {
            Err(Failure::Passing(_)) if is_overdue() => Err(Failure::Passing(Error::new(format!(
                "a transaction took longer than 'kafka.transaction.timeout.ms', which is {}",
                pace.timeout.as_millis()
            )))),
            outcome => outcome,
        }
    }

    /// Commits a run's messages before `position`, all of which have been confirmed.
    fn commit(&mut self, run: Run, position: OutputPosition, gives_up: GivesUp) -> Result<(), Failure> {
        self.watch.confirm(gives_up)?;
        let marker = self.marker.advanced(run, position);
        let (topic, metadata) = (self.topic.name.clone(), marker.metadata());
        self.call(gives_up, move |producer, consumer| {
            let mut offsets = TopicPartitionList::new();
            let mut offset = offsets.add_partition(&topic, 0);
            offset.set_offset(Offset::Offset(position.0 as i64))?;
            offset.set_metadata(&metadata);
            let group = consumer.group_metadata().ok_or(KafkaError::ConsumerCommit(Code::UnknownGroup))?;
            producer.send_offsets_to_transaction(&offsets, &group, REQUEST_TIME)
        })?;
        self.call(gives_up, |producer, _| producer.commit_transaction(REQUEST_TIME))?;
        self.marker = marker;
        self.diagnostics.set_wait(&describe(&self.topic), None);
        Ok(())
    }

    /// Sends what has not been committed of a piece.
    fn send(&mut self, mut reader: PieceReader, piece: u64, pace: &mut Pace, gives_up: GivesUp) -> Result<(), Failure> {
        let start = self.marker.of_run(reader.run).max(OutputPosition(piece, 0));
        if start.0 > piece {
            return Ok(());
        }
        if self.marker.latest() > start {
            let name = &self.topic.name;
            let problem = format!(
                "the data folder is older than what this sink has written to topic `{name}`, as after a restore"
            );
            if !self.can_rewind {
                let error = Error::new(format!("{problem}, so the topic has changes that the sink cannot take back"));
                return Err(error.help("drop the sink, and create it again with an empty topic").into());
            }
            self.diagnostics.warn_once(format!(
                "{problem}; it goes on from the folder, and what it had written since stays in the topic"
            ));
        }
        let mut position = OutputPosition(piece, 0);
        let mut began = self.begin()?;
        let mut window_began = began;
        let mut window_bytes = 0;
        while let Some((keys, values)) = reader.next_messages()? {
            for (key, value) in keys.iter().zip(&values) {
                if window_bytes >= pace.window_bytes {
                    self.flush(began, pace, gives_up)?;
                    pace.note_window(window_began.elapsed());
                    if pace.is_commit_due(began) {
                        self.commit(reader.run, position, gives_up)?;
                        began = self.begin()?;
                    }
                    window_began = Instant::now();
                    window_bytes = 0;
                }
                if position >= start {
                    self.sender.send(key, value, gives_up)?;
                    window_bytes += key.map_or(0, <[u8]>::len) + value.map_or(0, <[u8]>::len) + MESSAGE_OVERHEAD;
                }
                position.1 += 1;
            }
        }
        self.flush(began, pace, gives_up)?;
        self.commit(reader.run, OutputPosition(piece + 1, 0), gives_up)
    }

    /// Readers that want only what is committed wait behind a transaction that is open.
    fn abort(self) {
        if let Ok(runtime) = crate::common::io::runtime() {
            runtime.spawn_blocking(move || {
                let connection = self;
                drop(connection.sender.producer.abort_transaction(REQUEST_TIME));
            });
        }
    }
}

pub struct Transactions {
    topic: Topic,
    staging: Arc<Staging>,
    can_rewind: bool,
    diagnostics: Arc<Diagnostics>,
    account: Account,
    pace: Pace,
    /// Lowered each time that the topic refuses a batch.
    max_batch_bytes: usize,
    connection: Option<Connection>,
    /// From the first piece on.
    watch: Option<Arc<Watch>>,
}

impl Transactions {
    pub fn new(
        topic: &Topic,
        staging: &Arc<Staging>,
        can_rewind: bool,
        diagnostics: &Arc<Diagnostics>,
        account: &Account,
    ) -> Self {
        let chosen = topic.property("transaction.timeout.ms").and_then(|millis| millis.parse().ok());
        let timeout = chosen.map_or(USUAL_TIMEOUT, Duration::from_millis);
        Self {
            topic: topic.without(&["group.id"]),
            staging: staging.clone(),
            can_rewind,
            diagnostics: diagnostics.clone(),
            account: account.clone(),
            pace: Pace { timeout, window_bytes: Pace::FIRST_WINDOW_BYTES },
            max_batch_bytes: usize::MAX,
            connection: None,
            watch: None,
        }
    }

    fn sizes(&self, watch: &Watch) -> Sizes {
        let mut sizes = Sizes::fitting(&self.topic, watch.settings());
        sizes.batch = sizes.batch.min(self.max_batch_bytes);
        sizes
    }

    fn connect(&mut self, gives_up: GivesUp) -> Result<Connection, Failure> {
        let watch = match &self.watch {
            Some(watch) => watch.clone(),
            None => {
                self.watch.insert(Arc::new(Watch::start(&self.topic, Some(&self.staging), &self.diagnostics)?)).clone()
            }
        };
        watch.confirm(gives_up)?;
        let id = format!("plait-{}", self.staging.token);
        let timeout = self.pace.timeout.as_millis().to_string();
        let of_producer = [("transactional.id", &id[..]), ("transaction.timeout.ms", &timeout)];
        let of_consumer =
            [("group.id", &id[..]), ("enable.auto.commit", "false"), ("isolation.level", "read_committed")];
        let mut connection = Connection {
            topic: self.topic.clone(),
            diagnostics: self.diagnostics.clone(),
            sender: Sender::new(
                &self.topic,
                &watch,
                self.sizes(&watch),
                &self.diagnostics,
                &self.account,
                &of_producer,
            )?,
            consumer: Arc::new(client::create(&self.topic, &of_consumer, Context::default())?),
            watch,
            marker: Marker::default(),
            can_rewind: self.can_rewind,
        };
        match connection.read_marker(gives_up) {
            Ok(()) => Ok(connection),
            Err(failure) => {
                client::close_later(connection);
                Err(failure)
            }
        }
    }

    fn try_publish(&mut self, piece: u64, gives_up: GivesUp) -> Result<(), Failure> {
        let mut connection = match self.connection.take() {
            Some(connection) if connection.sender.sizes == self.sizes(&connection.watch) => connection,
            outdated => {
                client::close_later(outdated);
                self.connect(gives_up)?
            }
        };
        let path = self.staging.piece_path(piece);
        let outcome = match PieceReader::open(&path) {
            Ok(reader) => connection.send(reader, piece, &mut self.pace, gives_up),
            // A piece's file is removed once it has been committed, which is before the manifest says so.
            Err(_) if !path.exists() && connection.marker.has_passed(piece) => Ok(()),
            Err(error) => Err(Failure::StatefulOperator(error)),
        };
        if let Err(Failure::LargeBatch(_)) = outcome {
            self.max_batch_bytes = connection.sender.sizes.batch.div_ceil(4);
        }
        match outcome {
            Ok(()) => self.connection = Some(connection),
            Err(_) => connection.abort(),
        }
        outcome
    }
}

impl Publisher for Transactions {
    fn publish(&mut self, piece: u64, gives_up: GivesUp) -> Result<()> {
        let who = describe(&self.topic);
        while let Err(failure) = self.try_publish(piece, gives_up) {
            match failure {
                Failure::StatefulOperator(error) => return Err(error),
                _ if gives_up() => return Err(Error::interrupted()),
                Failure::LargeBatch(_) => {}
                Failure::Passing(error) => {
                    self.pace.note_failure();
                    self.diagnostics.set_wait(&who, Some(error.message().to_owned()));
                }
            }
            std::thread::sleep(RETRY_INTERVAL);
        }
        self.diagnostics.set_wait(&who, None);
        let _ = std::fs::remove_file(self.staging.piece_path(piece));
        Ok(())
    }

    fn discard_all_but(&self, kept: &Pieces) {
        self.staging.discard_spooled(kept);
    }
}

impl Drop for Transactions {
    fn drop(&mut self) {
        client::close_later(self.connection.take());
    }
}
