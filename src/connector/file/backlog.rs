//! A file that keeps in memory what the disk would not take.
//!
//! An encoder cannot go on after a failed write, and the rows that it had written would be lost with it. So no write
//! fails here. Its owner asks afterwards, and can ask again.

use std::fs::File;
use std::io::{self, ErrorKind, Write};
use std::sync::Arc;

use parking_lot::{MappedMutexGuard, Mutex, MutexGuard};

#[derive(Clone)]
pub(super) struct BackloggedFile(Arc<Mutex<(File, Vec<u8>)>>);

impl BackloggedFile {
    pub(super) fn new(file: File) -> Self {
        Self(Arc::new(Mutex::new((file, Vec::new()))))
    }

    pub(super) fn file(&self) -> MappedMutexGuard<'_, File> {
        MutexGuard::map(self.0.lock(), |(file, _)| file)
    }

    /// Writes the backlog, or as much of it as the disk takes.
    pub(super) fn catch_up(&self) -> io::Result<()> {
        let (file, backlog) = &mut *self.0.lock();
        while !backlog.is_empty() {
            match file.write(backlog) {
                Ok(0) => return Err(ErrorKind::WriteZero.into()),
                Ok(written) => drop(backlog.drain(..written)),
                Err(error) if error.kind() == ErrorKind::Interrupted => {}
                Err(error) => return Err(error),
            }
        }
        backlog.shrink_to_fit();
        Ok(())
    }
}

impl Write for BackloggedFile {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        let (file, backlog) = &mut *self.0.lock();
        if backlog.is_empty()
            && let Ok(written @ 1..) = file.write(bytes)
        {
            return Ok(written);
        }
        backlog.extend_from_slice(bytes);
        Ok(bytes.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}
