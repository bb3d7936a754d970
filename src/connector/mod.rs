//! Reads files, topics and generators into changes, and writes changes to files and topics.
//!
//! A source is read a [`Piece`] at a time. Cutting a piece is quick and done by one worker at a
//! time. Decoding it is the real work, and any number of workers decode pieces at once. A source
//! that must wait for its input is cut on a thread of its own ([`pump`]).

mod columns;
mod file;
mod format;
mod inserted;
mod journal;
mod kafka;
mod paced;
mod partitions;
mod pump;
mod tpcds;
mod watermark;

use std::sync::Arc;
use std::time::Instant;

use arrow::datatypes::SchemaRef;

use crate::catalog::{Connector, Decoding, Relation, SinkOptions, SourceOptions};
use crate::change::ChangeBatch;
use crate::error::Result;
use crate::sql::Name;
use columns::Wanted;
pub use file::{FileWriter, reserve_standard_input};
pub use format::{CsvWriter, JsonWriter};
pub use inserted::InsertedClock;
pub use journal::Journal;
use journal::Rejects;
pub use pump::{Tether, spawn_thread};
pub use tpcds::TABLES as TPCDS_TABLES;
pub use watermark::{Standing, StreamClock, Watermarks};

pub const MAX_PIECE_ROWS: usize = 32_768;

pub trait Source: Send {
    fn next(&mut self) -> Result<Next>;

    /// The share of it that has been cut into pieces. It is 1 only once it has ended.
    fn progress(&self) -> f64;

    /// A source that can be idle has one.
    fn tether(&self) -> Option<Arc<Tether>> {
        None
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

/// Where a sink's rows go. It has a thread of its own, and so may block.
pub trait Writer: Send {
    /// Takes a whole epoch if the result can retract, and otherwise any part of one.
    fn write(&mut self, changes: &[ChangeBatch], gives_up: GivesUp) -> Result<()>;

    /// Does what time alone makes due. Tells whether anything written is not yet safe.
    fn tend(&mut self) -> Result<bool>;

    /// Returns once readers can see all that was written.
    fn flush(&mut self, gives_up: GivesUp) -> Result<()>;
}

/// What one query wants of one source.
struct Request {
    /// All the relation's columns.
    schema: SchemaRef,
    wanted: Wanted,
    decoding: Decoding,
    rejects: Rejects,
    journal: Arc<Journal>,
    clock: Option<StreamClock>,
}

/// Checks a source against its declared columns, or infers them. Warnings go to `journal`.
pub fn resolve(
    name: &str,
    options: &mut SourceOptions,
    declared: Option<SchemaRef>,
    key: &[Name],
    journal: &Journal,
) -> Result<SchemaRef> {
    options.decoding_mut().into_iter().for_each(|decoding| decoding.inferred = declared.is_none());
    match &mut options.connector {
        Connector::Tpcds(tpcds) => tpcds::resolve(name, tpcds, declared),
        Connector::File(file) => file::resolve(file, &options.on_error, declared, journal),
        Connector::Kafka(kafka) => kafka::resolve(kafka, declared, key, journal),
    }
}

/// Starts reading the given columns of a relation. Unless the query is `continuous`, a source with no
/// end is read to where it now ends.
pub fn open(
    relation: &Relation,
    options: &SourceOptions,
    columns: &[usize],
    continuous: bool,
    journal: &Arc<Journal>,
    clock: Option<StreamClock>,
) -> Result<Box<dyn Source>> {
    let event_time = clock.as_ref().map(|clock| clock.rule.column);
    let request = Request {
        schema: relation.schema.clone(),
        wanted: Wanted { event_time, ..Wanted::new(&relation.schema, &relation.primary_key, columns)? },
        decoding: options.decoding().cloned().unwrap_or_default(),
        rejects: Rejects::new(&options.on_error, journal)?,
        journal: journal.clone(),
        clock: clock.clone(),
    };
    let source = match &options.connector {
        Connector::Tpcds(tpcds) => tpcds::open(tpcds, request)?,
        Connector::File(file) => file::open(file, &options.on_error, continuous, request)?,
        Connector::Kafka(kafka) => kafka::open(kafka, continuous, request)?,
    };
    Ok(match options.rate {
        Some(rate) => Box::new(paced::Paced::new(source, rate, clock)),
        None => source,
    })
}

/// The writer of a sink whose rows have this schema. A blackhole has none.
pub fn create_writer(
    options: &SinkOptions,
    schema: &SchemaRef,
    retracts: bool,
    journal: &Arc<Journal>,
) -> Result<Option<Box<dyn Writer>>> {
    Ok(match options {
        SinkOptions::Blackhole => None,
        SinkOptions::Folder { path, encoding, roll_bytes, roll_interval } => {
            Some(Box::new(file::FolderWriter::create(path, encoding, (*roll_bytes, *roll_interval), schema, retracts)?))
        }
        SinkOptions::Kafka { topic, format, key } => {
            Some(Box::new(kafka::TopicWriter::create(topic, *format, key, schema, retracts, journal)?))
        }
    })
}
