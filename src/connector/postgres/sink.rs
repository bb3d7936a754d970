//! Gathers a sink's changes for a table into transactions of whole epochs.
//!
//! A sink that is exactly once stages them as pieces in the data folder, and all that a checkpoint has is one transaction.
//! Any other commits as soon as it can.

use std::ops::Range;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::{Duration, Instant};

use tempfile::TempPath;

use super::delivery::{Delivery, prepare};
use super::link::wait;
use super::pieces::rows_in;
use super::target::{Batches, Output};
use crate::catalog::TargetTable;
use crate::common::error::{Error, Result};
use crate::common::memory::Held;
use crate::common::work::check_cancelled;
use crate::connector::retry::retrying;
use crate::connector::{Diagnostics, GivesUp, Pieces, Publisher, Staging, UniqueKeys, Writer, Writing, key_columns};
use crate::plan::Matching;
use crate::repr::change::{ChangeBatch, MAX_BATCH_BYTES, REPEATED_BATCH_ROWS, coalesce};
use crate::state::files::{Extent, append_frames, cannot};
use crate::state::{Frame, KeyEncoder, KeyTable, frames_of};

/// How long a sink that commits at once waits for more epochs.
const GATHERING_TIME: Duration = Duration::from_millis(10);
/// What each column of a batch takes besides its values.
const COLUMN_BYTES: usize = 256;

enum Outlet {
    /// With a number for this run of plait.
    Staged(Arc<Staging>, i64),
    /// With the file for what does not fit in memory.
    Direct(Box<Delivery>, Option<TempPath>),
}

pub struct TableWriter {
    outlet: Outlet,
    key: Vec<usize>,
    unique_keys: Option<Arc<UniqueKeys>>,
    diagnostics: Arc<Diagnostics>,
    /// These follow what is in the file.
    buffered: Vec<ChangeBatch>,
    held: Held,
    written: Extent,
    /// When it was given the first of what it has.
    since: Option<Instant>,
    is_within_epoch: bool,
}

fn output_of(table: &TargetTable, schema: &arrow::datatypes::SchemaRef) -> Result<Output> {
    Ok(Output {
        table: table.clone(),
        key: key_columns(&table.key, schema)?,
        schema: crate::repr::types::nullable(schema),
    })
}

impl TableWriter {
    pub fn create(table: &TargetTable, writing: &Writing) -> Result<Self> {
        let Writing { schema, retracts, diagnostics, account, staging, .. } = *writing;
        let output = output_of(table, schema)?;
        if retracts && output.key.is_empty() {
            let error = Error::new("this result can retract rows, so the sink must be able to find them again");
            return Err(error.help("add key = 'column, ...'"));
        }
        if !writing.is_resumed {
            wait(&|| check_cancelled().is_err(), prepare(&output, retracts, staging.is_some()))?;
        }
        Ok(Self {
            unique_keys: retracts
                .then(|| UniqueKeys::new(schema, &output.key, None, account))
                .transpose()?
                .map(Arc::new),
            key: output.key.clone(),
            outlet: match staging {
                Some(staging) => Outlet::Staged(staging.clone(), uuid::Uuid::new_v4().as_u64_pair().1 as i64),
                None => Outlet::Direct(Box::new(Delivery::new(output, diagnostics)), None),
            },
            diagnostics: diagnostics.clone(),
            buffered: Vec::new(),
            held: account.hold(0),
            written: Extent::default(),
            since: None,
            is_within_epoch: false,
        })
    }

    /// Leaves out each retraction whose key has a new row, so that the order within an epoch does not matter.
    fn as_upserts(&self, epoch: &[ChangeBatch]) -> Result<Vec<ChangeBatch>> {
        if self.unique_keys.is_none() || epoch.iter().all(|changes| changes.diffs.is_none()) {
            return Ok(epoch.to_vec());
        }
        let (mut keys, mut numbers, mut has_row) = (KeyTable::default(), Vec::new(), Vec::new());
        for changes in epoch {
            let key = changes.project(&self.key)?.rows;
            let encoder = KeyEncoder::new(key.columns().iter().map(|part| (part.data_type(), Matching::NotDistinct)))?;
            let own = numbers.push_mut(keys.number(&encoder.encode(key.columns(), changes.len())?));
            has_row.resize(has_row.len() + changes.len(), false);
            for row in (0..changes.len()).filter(|&row| changes.diff(row) > 0) {
                has_row[own[row] as usize] = true;
            }
        }
        let upserts = |(changes, numbers): (&ChangeBatch, Vec<u32>)| {
            changes.filter(
                &(0..changes.len()).map(|row| changes.diff(row) > 0 || !has_row[numbers[row] as usize]).collect(),
            )
        };
        epoch.iter().zip(numbers).map(upserts).collect()
    }

    fn path(&mut self) -> Result<PathBuf> {
        match &mut self.outlet {
            Outlet::Staged(staging, _) => staging.create_spool().map(|()| staging.piece_path(staging.pieces().end)),
            Outlet::Direct(_, Some(path)) => Ok(path.to_path_buf()),
            Outlet::Direct(_, path) => {
                let file = tempfile::NamedTempFile::new()
                    .map_err(|error| cannot("write to", &std::env::temp_dir(), &error))?;
                Ok(path.insert(file.into_temp_path()).to_path_buf())
            }
        }
    }

    /// Moves what is buffered to the file.
    fn write_out(&mut self, ends_piece: bool, gives_up: GivesUp) -> Result<()> {
        let mut frames = Vec::new();
        if let (Outlet::Staged(_, run), 0) = (&self.outlet, self.written.frames) {
            frames.push(Frame::note(run)?);
        }
        frames
            .extend(coalesce(std::mem::take(&mut self.buffered), REPEATED_BATCH_ROWS)?.into_iter().map(Frame::changes));
        if ends_piece {
            frames.push(Frame::note(&(self.written.frames + frames.len() as u64))?);
        }
        let diagnostics = self.diagnostics.clone();
        self.written = retrying(&|| "the disk".into(), &diagnostics, gives_up, || {
            let written = append_frames(&self.path()?, self.written, frames_of(frames.clone()))?;
            match &self.outlet {
                Outlet::Staged(staging, _) if ends_piece => staging.sync_spool().map(|()| written),
                _ => Ok(written),
            }
        })?;
        self.held.resize(0);
        Ok(())
    }
}

impl Writer for TableWriter {
    fn write(&mut self, epoch: &[ChangeBatch], gives_up: GivesUp) -> Result<()> {
        self.since.get_or_insert_with(Instant::now);
        for changes in self.as_upserts(epoch)? {
            let is_counted = self.key.is_empty() && changes.diffs.is_some();
            let lines: Batches = if is_counted {
                Box::new(changes.repeated(REPEATED_BATCH_ROWS).map(|rows| rows.map(ChangeBatch::inserts)))
            } else {
                Box::new([Ok(changes)].into_iter())
            };
            for changes in lines {
                let changes = self.buffered.push_mut(changes?);
                self.held.resize(self.held.bytes() + changes.bytes() + COLUMN_BYTES * changes.rows.num_columns());
                if self.held.bytes() >= MAX_BATCH_BYTES {
                    self.write_out(false, gives_up)?;
                }
            }
        }
        Ok(())
    }

    fn note_within_epoch(&mut self, is_within: bool) {
        self.is_within_epoch = is_within;
    }

    fn tend(&mut self, gives_up: GivesUp) -> Result<Option<Duration>> {
        let since = self.since.filter(|_| matches!(self.outlet, Outlet::Direct(..)) && !self.is_within_epoch);
        match since.map(|since| GATHERING_TIME.saturating_sub(since.elapsed())) {
            Some(Duration::ZERO) => self.flush(gives_up).map(|()| None),
            patience => Ok(patience),
        }
    }

    fn flush(&mut self, gives_up: GivesUp) -> Result<()> {
        match &mut self.outlet {
            _ if self.since.is_none() => return Ok(()),
            Outlet::Direct(..) if self.is_within_epoch => return Ok(()),
            Outlet::Direct(delivery, path) => {
                let changes = || -> Batches {
                    let written = path.as_ref().map(|path| rows_in(path.to_path_buf(), self.written.bytes, false));
                    Box::new(written.into_iter().flatten().chain(self.buffered.clone().into_iter().map(Ok)))
                };
                delivery.at_least_once(&changes, gives_up)?;
                *path = None;
            }
            Outlet::Staged(staging, _) => {
                let staging = staging.clone();
                self.write_out(true, gives_up)?;
                staging.add_piece(self.written.bytes);
            }
        }
        self.buffered.clear();
        self.held.resize(0);
        (self.written, self.since) = (Extent::default(), None);
        Ok(())
    }

    fn unique_keys(&self) -> Option<Arc<UniqueKeys>> {
        self.unique_keys.clone()
    }
}

pub struct TablePublisher {
    delivery: Delivery,
    staging: Arc<Staging>,
}

impl TablePublisher {
    pub fn new(
        table: &TargetTable,
        schema: &arrow::datatypes::SchemaRef,
        staging: &Arc<Staging>,
        diagnostics: &Arc<Diagnostics>,
    ) -> Result<Self> {
        Ok(Self { delivery: Delivery::new(output_of(table, schema)?, diagnostics), staging: staging.clone() })
    }
}

impl Publisher for TablePublisher {
    fn publish(&mut self, piece: u64, gives_up: GivesUp) -> Result<()> {
        self.publish_some(piece..piece + 1, gives_up).map(drop)
    }

    /// All together, since a flush can end a piece within an epoch, and only a checkpoint's last piece never does.
    fn publish_some(&mut self, pieces: Range<u64>, gives_up: GivesUp) -> Result<u64> {
        self.delivery.exactly_once(&self.staging, pieces.clone(), gives_up)?;
        for piece in pieces.clone() {
            let _ = std::fs::remove_file(self.staging.piece_path(piece));
        }
        Ok(pieces.end)
    }

    fn discard_all_but(&self, kept: &Pieces) {
        self.staging.discard_spooled(kept);
    }
}
