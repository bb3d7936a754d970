//! A table's files, which a mesh join reads again and again.

use std::collections::BTreeSet;
use std::path::Path;
use std::sync::Arc;

use super::dead_letters::DeadLetterFile;
use super::fingerprint::{changed, fingerprint};
use super::list::Selection;
use super::whole::{Files, before};
use crate::catalog::{Connector, OnError, Relation};
use crate::common::error::{Error, Result};
use crate::common::work::check_cancelled;
use crate::connector::{Diagnostics, Next, Request, Source, SourceOffset};
use crate::exec::{TablePiece, TableScan};
use crate::state::Frame;

/// What a row takes in a join's index.
const INDEX_BYTES: usize = 32;
/// No file is taken to hold more than this many times its size.
const MAX_EXPANSION: u64 = 64;

pub struct TableFiles {
    start: SourceOffset,
    cycle: Option<Files>,
    dead_letters: Option<Arc<DeadLetterFile>>,
    request: Arc<Request>,
    /// For the cycles after the first, which has told of the bad records.
    quiet: Arc<Request>,
}

impl TableFiles {
    pub fn open(table: &Relation, columns: &[usize], diagnostics: &Arc<Diagnostics>, base: &Path) -> Result<Self> {
        let Some((Connector::File(options), on_error)) =
            table.source().map(|source| (&source.connector, &source.on_error))
        else {
            return Err(Error::internal("a mesh join's table is not in files"));
        };
        let mut start = before(&Selection::new(options, on_error).existing(diagnostics)?, base);
        for mark in start.files.values_mut() {
            check_cancelled()?;
            mark.fingerprint = Some(fingerprint(&mark.path.resolve(base), &options.access, mark.length)?);
        }
        let request = |on_error, diagnostics| {
            Request::new(table, columns, on_error, diagnostics)
                .map(|request| Arc::new(Request { base: Some(base.to_owned()), ..request }))
        };
        let (silently, unread) = (OnError { dead_letter: None, ..on_error.clone() }, Arc::default());
        Ok(Self {
            start,
            cycle: None,
            dead_letters: DeadLetterFile::open(on_error)?,
            request: request(on_error, diagnostics)?,
            quiet: request(&silently, &unread)?,
        })
    }

    /// About what a join would store of it, going by its first piece. It is `None` if that is surely under `least`.
    pub fn stored_bytes(self, least: u64) -> Option<u64> {
        let size: u64 = self.start.files.values().map(|mark| mark.length).sum();
        let mut files =
            Files::open(self.start, self.quiet).ok().filter(|_| size.saturating_mul(MAX_EXPANSION) >= least)?;
        let Next::Piece(piece) = files.next().ok()? else { return None };
        let rows = (piece.decode)().ok()?;
        Some(((rows.bytes() + INDEX_BYTES * rows.len()) as f64 / files.progress()) as u64)
            .filter(|&bytes| bytes >= least)
    }
}

impl TableScan for TableFiles {
    fn next(&mut self) -> Result<Option<TablePiece>> {
        let files = match &mut self.cycle {
            Some(files) => files,
            none => {
                for mark in self.start.files.values() {
                    let path = mark.path.resolve(self.quiet.base());
                    path.metadata()
                        .is_ok_and(|found| found.len() == mark.length)
                        .then_some(())
                        .ok_or_else(|| changed(&path))?;
                }
                none.insert(Files::open(self.start.clone(), std::mem::replace(&mut self.request, self.quiet.clone()))?)
            }
        };
        if let Next::Piece(mut piece) = files.next()? {
            if let Some(dead_letters) = &self.dead_letters {
                piece = dead_letters.sync_after(piece);
            }
            return Ok(Some(TablePiece { bytes: piece.bytes, decode: piece.decode }));
        }
        self.cycle = None;
        Ok(None)
    }

    fn identity(&self) -> Result<Frame> {
        Frame::note(&self.start)
    }

    fn check_identity(&self, earlier: &Frame) -> Result<()> {
        let earlier: SourceOffset = earlier.read_note()?;
        let listed = |all: &SourceOffset| {
            all.files.values().map(|mark| (mark.path.clone(), mark.length, mark.fingerprint)).collect::<BTreeSet<_>>()
        };
        let (before, now) = (listed(&earlier), listed(&self.start));
        let differing = before.symmetric_difference(&now).next();
        differing.map_or(Ok(()), |(path, ..)| Err(changed(&path.resolve(self.quiet.base()))))
    }
}
