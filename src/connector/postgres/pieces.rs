//! Reads the files in which a sink's changes wait for their transaction.
//!
//! A staged piece is a note of the run that wrote it, frames of changes, and a note of how many frames came before.

use std::ops::Range;
use std::path::PathBuf;
use std::sync::Arc;

use super::target::Batches;
use crate::common::error::Result;
use crate::connector::Staging;
use crate::state::Frame;
use crate::state::files::{damaged, read_frames};

/// A file of frames that `is_piece` must end with their count.
pub(super) fn rows_in(path: PathBuf, bytes: u64, is_piece: bool) -> Batches {
    let mut frames = match read_frames(&path, bytes) {
        Ok(frames) => frames.zip(0u64..).skip(is_piece.into()),
        Err(error) => return Box::new([Err(error)].into_iter()),
    };
    Box::new(std::iter::from_fn(move || match frames.next() {
        Some((Ok(Frame::Rows(_, changes)), _)) => Some(Ok(changes)),
        Some((Ok(last), before)) if last.read_note::<u64>().is_ok_and(|count| count == before) => None,
        Some((Err(error), _)) => Some(Err(error)),
        None if !is_piece => None,
        _ => Some(Err(damaged(&path, "it is cut short"))),
    }))
}

fn file(staging: &Staging, piece: u64) -> Result<(PathBuf, u64)> {
    let path = staging.piece_path(piece);
    let bytes = path.metadata().map_err(|error| damaged(&path, error))?.len();
    Ok((path, bytes))
}

/// The run of plait that wrote a piece.
pub(super) fn run_of(staging: &Staging, piece: u64) -> Result<i64> {
    let (path, bytes) = file(staging, piece)?;
    read_frames(&path, bytes)?.next().unwrap_or_else(|| Err(damaged(&path, "it is empty")))?.read_note()
}

pub(super) fn changes_of(staging: &Arc<Staging>, pieces: Range<u64>) -> Batches {
    let staging = staging.clone();
    Box::new(pieces.flat_map(move |piece| match file(&staging, piece) {
        Ok((path, bytes)) => rows_in(path, bytes, true),
        Err(error) => Box::new([Err(error)].into_iter()),
    }))
}
