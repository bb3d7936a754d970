//! Standard input and named pipes, whose bytes can be read only once.
//!
//! The start that was read to infer columns is kept for the one query that claims the pipe.

use std::collections::BTreeMap;
use std::io::{self, Read};
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::time::Duration;

use flume::{Receiver, RecvTimeoutError};
use parking_lot::Mutex;

use super::input::{Flow, Input, decompressed};
use super::list::read_error;
use super::text::{BLOCK_BYTES, MAX_RECORD_BYTES};
use crate::catalog::{FileAccess, FileOptions};
use crate::common::error::{Error, Result};
use crate::common::thread::spawn_thread;
use crate::common::work::check_cancelled;

const CHUNK_BYTES: usize = 64 << 10;
const PATIENCE: Duration = Duration::from_millis(250);

/// The pipes that have been looked at and not yet claimed.
static OPENED: Mutex<BTreeMap<PathBuf, Pipe>> = Mutex::new(BTreeMap::new());
static INPUT_HOLDS_SQL: AtomicBool = AtomicBool::new(false);
static INPUT_IS_CLAIMED: AtomicBool = AtomicBool::new(false);

/// Says that statements come from standard input, so that data cannot.
pub fn reserve_standard_input() {
    INPUT_HOLDS_SQL.store(true, SeqCst);
}

pub(super) fn name(path: &Path) -> String {
    if FileOptions::is_standard_input(path) { "standard input".into() } else { path.display().to_string() }
}

pub(super) fn check_available(path: &Path) -> Result<()> {
    match FileOptions::is_standard_input(path) {
        true if INPUT_HOLDS_SQL.load(SeqCst) => {
            Err(Error::new("standard input holds the SQL, so it cannot hold data too")
                .help("give the SQL with -c or -f"))
        }
        true if INPUT_IS_CLAIMED.load(SeqCst) => Err(Error::new("standard input can be read only once")
            .help("keep its rows with CREATE TABLE t AS SELECT ..., or in a materialized view")),
        _ => Ok(()),
    }
}

/// Waits for some whole lines, and gives a copy of them.
pub(super) fn start_of(path: &Path, access: &FileAccess) -> Result<Vec<u8>> {
    let mut pipe = take(path, access)?;
    let mut start = std::mem::take(&mut pipe.start);
    let flow = loop {
        let before = start.len();
        if let Err(error) = check_cancelled() {
            OPENED.lock().insert(path.to_owned(), Pipe { start, ..pipe });
            return Err(error);
        }
        let most = if before < BLOCK_BYTES { BLOCK_BYTES - before } else { before };
        let flow = pipe.read(&mut start, most).map_err(|error| read_error(name(path), &error))?;
        let needed_lines = if start.starts_with(b"{") { 1 } else { 2 };
        let has_lines = memchr::memchr_iter(b'\n', &start).nth(needed_lines - 1).is_some();
        let is_enough = match flow {
            Flow::Ended => true,
            Flow::More => has_lines || start.starts_with(b"[") || start.len() >= MAX_RECORD_BYTES,
            Flow::Paused => has_lines && start.len() == before,
        };
        if is_enough {
            break flow;
        }
    };
    let whole = memchr::memrchr(b'\n', &start).filter(|_| flow != Flow::Ended).map_or(start.len(), |at| at + 1);
    let lines = start[..whole].to_vec();
    OPENED.lock().insert(path.to_owned(), Pipe { start, ..pipe });
    Ok(lines)
}

pub(super) fn claim(path: &Path, access: &FileAccess) -> Result<Box<dyn Input>> {
    let pipe = take(path, access)?;
    INPUT_IS_CLAIMED.fetch_or(FileOptions::is_standard_input(path), SeqCst);
    Ok(Box::new(pipe))
}

fn take(path: &Path, access: &FileAccess) -> Result<Pipe> {
    check_available(path)?;
    if let Some(pipe) = OPENED.lock().remove(path) {
        return Ok(pipe);
    }
    let (path, (sender, chunks)) = (path.to_owned(), flume::bounded(16));
    let access = access.clone();
    spawn_thread("pipe", move || {
        let copy = || -> io::Result<()> {
            let mut reader = if FileOptions::is_standard_input(&path) {
                decompressed(io::stdin())?
            } else {
                decompressed(access.open_pipe(&path)?)?
            };
            let mut buffer = vec![0; CHUNK_BYTES];
            loop {
                match reader.read(&mut buffer) {
                    Err(error) if error.kind() == io::ErrorKind::Interrupted => {}
                    Ok(read @ 1..) if sender.send(Ok(buffer[..read].to_vec())).is_ok() => {}
                    other => return other.map(drop),
                }
            }
        };
        let _ = copy().map_err(|error| sender.send(Err(error)));
    })?;
    Ok(Pipe { start: Vec::new(), chunks })
}

struct Pipe {
    start: Vec<u8>,
    chunks: Receiver<io::Result<Vec<u8>>>,
}

impl Input for Pipe {
    /// Waits a little, but only while it has nothing to give.
    fn read(&mut self, bytes: &mut Vec<u8>, most: usize) -> io::Result<Flow> {
        let before = bytes.len();
        bytes.append(&mut self.start);
        while bytes.len() - before < most {
            match self.chunks.recv_timeout(if bytes.len() == before { PATIENCE } else { Duration::from_millis(2) }) {
                Ok(chunk) => bytes.extend_from_slice(&chunk?),
                Err(RecvTimeoutError::Timeout) => return Ok(Flow::Paused),
                Err(RecvTimeoutError::Disconnected) => return Ok(Flow::Ended),
            }
        }
        Ok(Flow::More)
    }
}
