//! Reads files, topics, databases and generators into changes, and writes changes to files, topics and tables.
//!
//! A source is read a [`Piece`] at a time. Cutting a piece is quick and done by one worker at a
//! time. Decoding it is the real work, and any number of workers decode pieces at once. A source
//! that must wait for its input is cut by a task ([`pump`]). The queries that follow one stream share one of the
//! [`Ingestions`].

mod accept;
mod bad_columns;
mod computed_time;
mod consumer_groups;
mod file;
mod inferred;
mod ingestions;
mod inserted;
mod kafka;
mod live_keys;
mod paced;
mod part;
mod partitions;
mod pooled_time;
pub mod postgres;
mod provenance;
mod pump;
mod rejects;
mod retry;
mod row_rejects;
mod skipped_rows;
mod source_offset;
mod staging;
mod stops;
mod task;
mod tether;
mod tpcds;
mod turns;
mod unique_keys;
mod watermark;

use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::{Duration, Instant};

use arrow::datatypes::SchemaRef;

use crate::catalog::{Connector, Decoding, FileAccess, OnError, Relation, SinkOptions, SinkTarget, SourceOptions};
use crate::common::error::{Error, Result};
use crate::common::memory::Account;
use crate::format::Relay;
use crate::format::columns::{Wanted, field_names, find_field};
use crate::format::conform::Fit;
pub use crate::format::{Diagnostics, Extract};
use crate::repr::change::ChangeBatch;
use crate::sql::Name;
use crate::state::Snapshot;
use computed_time::ComputedTime;
pub use consumer_groups::{ConsumerGroups, GroupOffsets};
pub use file::{FileWriter, TableFiles, files_named, new_token, reserve_standard_input};
pub use inferred::InferredSchema;
pub use ingestions::Ingestions;
pub use inserted::InsertedClock;
pub use part::{Part, followed_folder};
pub use partitions::SavedClock;
pub use pooled_time::{TimeReport, pool};
use rejects::Rejects;
pub use row_rejects::RowRejects;
pub use skipped_rows::{as_skip, check_dead_letter, read_errors, skip_rows};
pub use source_offset::SourceOffset;
pub use staging::{Pieces, Publisher, Staging};
pub use stops::{Offsets, Stop, place_stops};
pub use tether::{Lockstep, Tether};
pub use tpcds::TABLES as TPCDS_TABLES;
pub use turns::in_turn;
pub use unique_keys::UniqueKeys;
pub use watermark::{StreamClock, WatermarkStatus, Watermarks};

pub const MAX_PIECE_ROWS: usize = 32_768;

pub trait Source: Send {
    fn next(&mut self) -> Result<Next>;

    /// The share of it that has been cut into pieces. It is 1 only once it has ended.
    fn progress(&self) -> f64;

    /// A source that can be idle has one.
    fn tether(&self) -> Option<Arc<Tether>> {
        None
    }

    /// Where to go on from, after the pieces that it has given.
    fn source_offset(&self) -> SourceOffset {
        SourceOffset::default()
    }
}

pub enum Next {
    Piece(Piece),
    NotBefore(Instant),
    /// It has nothing for now.
    Idle,
    End,
}

pub struct Piece {
    /// No fewer than it has records.
    pub rows: usize,
    pub bytes: usize,
    pub decode: Box<dyn FnOnce() -> Result<ChangeBatch> + Send>,
}

/// Tells a writer that is waiting to give up.
pub type GivesUp<'a> = &'a dyn Fn() -> bool;

/// Where a sink's rows go. It is called on a thread that may block.
pub trait Writer: Send {
    /// Takes a whole epoch if the result can retract, and otherwise any part of one.
    fn write(&mut self, changes: &[ChangeBatch], gives_up: GivesUp) -> Result<()>;

    /// Says whether what it has been given may end within an epoch.
    fn note_within_epoch(&mut self, _is_within: bool) {}

    /// Does what time alone makes due. Tells how soon that will be more.
    fn tend(&mut self, gives_up: GivesUp) -> Result<Option<Duration>>;

    /// Returns once readers can see all that was written or, if it stages its output, once that is staged.
    fn flush(&mut self, gives_up: GivesUp) -> Result<()>;

    /// If it writes upserts, what its changes must pass through.
    fn unique_keys(&self) -> Option<Arc<UniqueKeys>> {
        None
    }
}

/// What one query wants of one source.
struct Request {
    /// All the relation's stored columns.
    schema: SchemaRef,
    wanted: Wanted,
    computed_time: Option<ComputedTime>,
    decoding: Decoding,
    /// The path that names its files, unless it is a pipe or has none.
    path: Option<PathBuf>,
    access: FileAccess,
    rejects: Rejects,
    diagnostics: Arc<Diagnostics>,
    /// If the query keeps a stream's rows for others.
    relay: Option<Arc<Relay>>,
    clock: Option<StreamClock>,
    /// If offsets will be saved, what their paths are relative to.
    base: Option<PathBuf>,
    part: Part,
}

impl Request {
    fn new(relation: &Relation, columns: &[usize], on_error: &OnError, diagnostics: &Arc<Diagnostics>) -> Result<Self> {
        let decoding = relation.source().and_then(SourceOptions::decoding).cloned().unwrap_or_default();
        let fit = Fit { is_exact: decoding.is_exact(), unit: decoding.timestamp_unit };
        let path = match relation.source().map(|source| &source.connector) {
            Some(Connector::File(file)) if !file.is_pipe() => Some(file.path.clone()),
            _ => None,
        };
        let (schema, computed_time) = (relation.stored_schema(), ComputedTime::of(relation, columns)?);
        let parsed = computed_time.as_ref().map_or(columns.to_vec(), |time| time.inputs(&schema));
        Ok(Self {
            wanted: Wanted { fit, ..Wanted::new(&schema, &relation.primary_key, &parsed)? },
            schema,
            computed_time,
            decoding,
            path,
            access: relation.source().map(SourceOptions::access).unwrap_or_default(),
            rejects: Rejects::new(on_error, diagnostics)?,
            diagnostics: diagnostics.clone(),
            relay: diagnostics.relay(),
            clock: None,
            base: None,
            part: Part::WHOLE,
        })
    }

    /// For a look at some records that leaves no trace: it has diagnostics of its own, no dead letters and no clock.
    fn for_trial(&self, wanted: Wanted, skips: bool) -> Result<Self> {
        let diagnostics = Arc::default();
        Ok(Self {
            schema: self.schema.clone(),
            wanted: Wanted { fit: self.wanted.fit, ..wanted },
            computed_time: None,
            decoding: self.decoding.clone(),
            path: self.path.clone(),
            access: self.access.clone(),
            rejects: Rejects::new(&OnError { skips, ..OnError::default() }, &diagnostics)?,
            diagnostics,
            relay: None,
            clock: None,
            base: None,
            part: Part::WHOLE,
        })
    }

    fn base(&self) -> &Path {
        self.base.as_deref().unwrap_or(Path::new(""))
    }
}

/// How one query reads a source.
pub struct Opening<'a> {
    pub columns: &'a [usize],
    /// If not, a source with no end is read to where it now ends.
    pub continuous: bool,
    pub diagnostics: &'a Arc<Diagnostics>,
    pub clock: Option<StreamClock>,
    /// If offsets will be saved, what their paths are relative to.
    pub base: Option<&'a Path>,
    /// It is that of the whole source, and is needed unless the whole is read.
    pub from: Option<SourceOffset>,
    pub part: Part,
    pub ingestions: &'a Ingestions,
}

/// Checks a source against its declared columns, or infers them. Warnings go to `diagnostics`.
pub fn resolve(
    name: &str,
    options: &mut SourceOptions,
    declared: Option<SchemaRef>,
    key: &[Name],
    diagnostics: &Diagnostics,
) -> Result<SchemaRef> {
    options.decoding_mut().into_iter().for_each(|decoding| decoding.inferred = declared.is_none());
    match &mut options.connector {
        Connector::Tpcds(tpcds) => tpcds::resolve(name, tpcds, declared),
        Connector::File(file) => file::resolve(file, &options.on_error, declared, diagnostics),
        Connector::Kafka(kafka) => kafka::resolve(kafka, declared, key, diagnostics),
    }
}

/// Where a source that several nodes are to read starts. They must all agree on its files, or on its latest offsets.
pub fn starting_point(options: &SourceOptions, diagnostics: &Diagnostics, base: &Path) -> Result<SourceOffset> {
    match &options.connector {
        Connector::Tpcds(_) => Ok(SourceOffset::default()),
        Connector::File(file) => file::starting_point(file, &options.on_error, diagnostics, base),
        Connector::Kafka(kafka) => kafka::starting_point(kafka, diagnostics),
    }
}

pub fn open(relation: &Relation, options: &SourceOptions, opening: Opening) -> Result<Box<dyn Source>> {
    let Opening { columns, continuous, diagnostics, clock, base, mut from, part, ingestions } = opening;
    let dead_letters = file::DeadLetterFile::open(&options.on_error)?;
    let mut request = Request {
        clock: clock.clone(),
        base: base.map(Path::to_owned),
        part,
        ..Request::new(relation, columns, &options.on_error, diagnostics)?
    };
    request.wanted.event_time = clock.as_ref().map(|clock| clock.rule.column);

    clock.iter().filter(|_| !part.is_whole()).for_each(StreamClock::divide);
    let held_back = from.as_mut().and_then(|from| from.held_back.take());
    let history = from.as_mut().and_then(|from| from.columns.take()).unwrap_or_default();
    request.wanted.history = history.clone();
    if let Some((relay, from)) = request.relay.as_ref().zip(from.as_mut()) {
        relay.restore(std::mem::take(&mut from.bad_columns));
    }
    let mut source = match &options.connector {
        Connector::Tpcds(tpcds) => tpcds::open(tpcds, request, from.map_or(0, |from| from.runs))?,
        Connector::File(file) => {
            let ingestion = (continuous && file.follow).then(|| ingestions.of_files(relation, &request)).transpose()?;
            file::open(file, &options.on_error, ingestion, request, from)?
        }
        Connector::Kafka(kafka) => {
            let from = from.and_then(|from| from.topic);
            kafka::open(relation, kafka, continuous, request, from, ingestions)?
        }
    };
    if options.is_debezium() {
        source = Box::new(source_offset::WithHistory { source, history });
    }
    if let Some(relay) = diagnostics.relay() {
        source = Box::new(bad_columns::WithBadColumns { source, relay });
    }
    if let Some(dead_letters) = dead_letters {
        source = Box::new(file::SyncingSource { source, dead_letters });
    }
    Ok(match options.rate {
        Some(rate) => Box::new(paced::Paced::new(source, rate, clock, held_back)),
        None => source,
    })
}

/// How one sink is written.
pub struct Writing<'a> {
    pub schema: &'a SchemaRef,
    pub retracts: bool,
    pub account: &'a Account,
    pub diagnostics: &'a Arc<Diagnostics>,
    /// Tells it from every other sink.
    pub token: &'a str,
    /// If checkpoints save how far it has been written, or where to.
    pub staging: Option<&'a Arc<Staging>>,
    /// A sink that resumes waits for its cluster, where a new one is refused without it.
    pub is_resumed: bool,
    /// Whether, resumed from an old checkpoint, it would give some changes again, as opposed to only new rows.
    pub can_repeat: &'a dyn Fn() -> Result<bool>,
    pub access: &'a FileAccess,
}

/// A blackhole has none.
pub fn create_writer(options: &SinkOptions, writing: &Writing) -> Result<Option<Box<dyn Writer>>> {
    Ok(match &options.target {
        SinkTarget::Blackhole => None,
        SinkTarget::Folder(folder) => Some(Box::new(file::FolderWriter::create(folder, writing)?)),
        SinkTarget::Kafka { topic, encoding, key } => {
            Some(Box::new(kafka::TopicWriter::create(topic, encoding, key, writing)?))
        }
        SinkTarget::Postgres(table) => Some(Box::new(postgres::TableWriter::create(table, writing)?)),
    })
}

/// `can_rewind` says that the target comes right again if the sink goes on from an older checkpoint.
pub fn create_publisher(
    options: &SinkOptions,
    schema: &SchemaRef,
    access: &FileAccess,
    staging: &Arc<Staging>,
    can_rewind: bool,
    diagnostics: &Arc<Diagnostics>,
    account: &Account,
) -> Result<Option<Box<dyn Publisher>>> {
    Ok(match &options.target {
        SinkTarget::Blackhole => None,
        SinkTarget::Folder(folder) => Some(Box::new(file::StagedFiles::new(folder, access, staging, diagnostics))),
        SinkTarget::Kafka { topic, .. } => {
            Some(Box::new(kafka::Transactions::new(topic, staging, can_rewind, diagnostics, account)))
        }
        SinkTarget::Postgres(table) => {
            Some(Box::new(postgres::TablePublisher::new(table, schema, staging, diagnostics)?))
        }
    })
}

/// Where the columns of a sink's key are in its result.
fn key_columns(key: &[Name], schema: &SchemaRef) -> Result<Vec<usize>> {
    let names = field_names(schema);
    let position = |name: &Name| {
        let missing = || Error::new(format!("the result has no column `{name}` for the key")).at(name.span);
        find_field(&name.text, &names).ok_or_else(|| missing().suggest(&name.text, &names))
    };
    key.iter().map(position).collect()
}

/// The rows of a table or a view that is too large to copy at once.
impl Source for Snapshot {
    fn next(&mut self) -> Result<Next> {
        let Some(changes) = Iterator::next(self).transpose()? else { return Ok(Next::End) };
        Ok(Next::Piece(Piece { rows: changes.len(), bytes: changes.bytes(), decode: Box::new(|| Ok(changes)) }))
    }

    fn progress(&self) -> f64 {
        Snapshot::progress(self)
    }
}
