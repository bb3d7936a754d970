//! Copies tables as they were at one place in the log, on several connections.
//!
//! A temporary slot gives that place, and a snapshot that has just the transactions which committed before it. A table is
//! divided into chunks by its pages, which needs neither a key nor an index.

use std::collections::VecDeque;
use std::pin::pin;
use std::sync::Arc;

use arrow::datatypes::SchemaRef;
use futures_util::TryStreamExt;
use parking_lot::Mutex;
use postgres_protocol::escape::escape_literal;

use super::copy_text::read_line;
use super::link::{Link, explain};
use super::rows::{Decoded, TextRows};
use super::setup::Subscription;
use super::shape::Shape;
use super::socket::lost;
use super::walsender::{Lsn, Walsender};
use crate::catalog::Database;
use crate::common::error::Result;
use crate::connector::task::{Task, blocking};

const CHUNK_PAGES: u64 = 2048;
/// The first version that can scan a range of pages without reading the rest.
const RANGE_SCAN_VERSION: i32 = 140_000;

pub struct Snapshot {
    pub lsn: Lsn,
    /// No transaction that it lacks is older than this one.
    pub xmin: u32,
    /// It sees the snapshot.
    pub link: Link,
    database: Database,
    name: String,
    /// The snapshot can be imported for as long as this is open and idle.
    _exporter: Walsender,
}

pub struct Chunk {
    /// The caller's number for it.
    pub table: usize,
    pub number: u32,
    pub is_last: bool,
    pub shape: Arc<Shape>,
    pub schema: SchemaRef,
    /// If only the rows that this transaction or a later one wrote are wanted.
    pub written_since: Option<u32>,
}

pub enum Copied {
    Rows(usize, Decoded),
    /// All its rows have come.
    Chunk(Chunk),
}

pub struct Copying {
    results: flume::Receiver<Result<Copied>>,
    _tasks: Vec<Task>,
}

impl Copying {
    /// Gives nothing once all is copied.
    pub async fn next(&self) -> Result<Option<Copied>> {
        self.results.recv_async().await.ok().transpose()
    }
}

impl Snapshot {
    pub async fn export(subscription: &Subscription) -> Result<Self> {
        let mut exporter = subscription.connect().await?;
        let slot = format!("plait_snapshot_{}", uuid::Uuid::new_v4().simple());
        let (lsn, name) = exporter.create_slot(&slot, true, true).await?;
        let database = subscription.options.database.clone();
        let link = import(&database, &name).await?;
        let xmin = link.value::<i64>("SELECT txid_snapshot_xmin(txid_current_snapshot())", &[]).await? as u32;
        Ok(Self { lsn, xmin, link, database, name, _exporter: exporter })
    }

    /// There is one at least. A chunk of a partitioned table has those pages of each partition.
    pub async fn count_chunks(&self, shape: &Shape) -> Result<u32> {
        let pages = "SELECT coalesce(max(pg_relation_size(leaf)), 0) / current_setting('block_size')::int8 \
            FROM unnest($1::oid[]) leaf WHERE current_setting('server_version_num')::int >= $2";
        let pages: i64 = self.link.value(pages, &[&shape.leaves(), &RANGE_SCAN_VERSION]).await?;
        Ok((pages.unsigned_abs() / CHUNK_PAGES) as u32 + 1)
    }

    pub fn copy(&self, chunks: Vec<Chunk>, connections: usize) -> Result<Copying> {
        let connections = connections.min(chunks.len());
        let queue = Arc::new(Mutex::new(VecDeque::from(chunks)));
        let (sender, results) = flume::bounded(connections);
        let start = |_| {
            let (database, name, queue) = (self.database.clone(), self.name.clone(), queue.clone());
            let (own, failures) = (sender.clone(), sender.clone());
            let work = async move {
                let link = import(&database, &name).await?;
                let next = || queue.lock().pop_front();
                while let Some(chunk) = next() {
                    copy_chunk(&link, &chunk, &own).await?;
                    let _ = own.send_async(Ok(Copied::Chunk(chunk))).await;
                }
                Ok(())
            };
            Task::spawn(work, |outcome| {
                if let Err(error) = outcome {
                    tokio::spawn(failures.into_send_async(Err(error)));
                }
            })
        };
        Ok(Copying { results, _tasks: (0..connections).map(start).collect::<Result<_>>()? })
    }
}

async fn import(database: &Database, snapshot: &str) -> Result<Link> {
    let link = Link::connect(database).await?;
    // A policy would hide rows that the stream does not, so it is made an error.
    let begin = "SET row_security = off; BEGIN ISOLATION LEVEL REPEATABLE READ READ ONLY; SET TRANSACTION SNAPSHOT";
    for statement in format!("{begin} {}", escape_literal(snapshot)).split(';') {
        link.run(statement).await?;
    }
    Ok(link)
}

impl Chunk {
    fn query(&self) -> String {
        let start = u64::from(self.number) * CHUNK_PAGES;
        let mut query = format!("{} AND ctid >= '({start},0)'", self.shape.select(&self.schema));
        if !self.is_last {
            query += &format!(" AND ctid < '({},0)'", start + CHUNK_PAGES);
        }
        if let Some(xid) = self.written_since {
            query += &format!(" AND age(xmin) <= age('{xid}'::xid)");
        }
        query
    }
}

async fn copy_chunk(link: &Link, chunk: &Chunk, results: &flume::Sender<Result<Copied>>) -> Result<()> {
    let mut lines = pin!(link.copy_out(&format!("COPY ({}) TO STDOUT", chunk.query())).await.map_err(explain)?);
    let mut has_ended = false;
    while !has_ended {
        let mut rows = TextRows::new(&chunk.schema);
        while !has_ended && !rows.is_full() {
            match lines.try_next().await.map_err(explain)? {
                Some(line) => read_line(&line, &mut rows)?,
                None => has_ended = true,
            }
        }
        let decoded = blocking(move || rows.decode()).await?;
        let _ = results.send_async(Ok(Copied::Rows(chunk.table, decoded))).await;
    }
    // To an older snapshot, a table that has been truncated or rewritten looks empty. And its name may now be another's.
    let is_intact = "SELECT to_regclass($2) = $3::oid AND NOT EXISTS (SELECT FROM pg_class \
        WHERE oid = ANY ($1) AND relfilenode IS DISTINCT FROM pg_relation_filenode(oid))";
    let name = chunk.shape.quoted_name();
    match link.value(is_intact, &[&chunk.shape.leaves(), &name, &chunk.shape.oid]).await? {
        Some(true) => Ok(()),
        _ => Err(lost(format!("{name} was rewritten while it was being copied"))),
    }
}
