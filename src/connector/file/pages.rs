//! Lends a Parquet file to its library, and counts each page before it is read.

use std::fs::File;
use std::io::BufReader;
use std::ops::Range;

use bytes::Bytes;
use parking_lot::Mutex;
use parquet::errors::{ParquetError, Result};
use parquet::file::metadata::ColumnChunkMetaData;
use parquet::file::reader::{ChunkReader, Length};

use super::memory::Reservation;
use crate::common::work::check_cancelled;

/// One column of a row group, of which a reader keeps a page at a time.
struct Chunk {
    stored: Range<u64>,
    uncompressed: u64,
    largest_page: usize,
}

pub(super) struct CountedPages {
    file: File,
    counts: Mutex<Counts>,
}

struct Counts {
    /// In the order of the file.
    chunks: Vec<Chunk>,
    bytes: usize,
    reservation: Reservation,
}

impl CountedPages {
    /// What is in none of the `chunks`, such as the footer, counts as it is stored.
    pub(super) fn new<'a>(file: File, chunks: impl Iterator<Item = &'a ColumnChunkMetaData>) -> Self {
        let chunk = |chunk: &ColumnChunkMetaData| {
            let start = chunk.dictionary_page_offset().unwrap_or(chunk.data_page_offset()).max(0) as u64;
            Chunk {
                stored: start..start + chunk.compressed_size().max(1) as u64,
                uncompressed: chunk.uncompressed_size().max(0) as u64,
                largest_page: 0,
            }
        };
        let mut chunks: Vec<Chunk> = chunks.map(chunk).collect();
        chunks.sort_by_key(|chunk| chunk.stored.start);
        Self { file, counts: Mutex::new(Counts { chunks, bytes: 0, reservation: Reservation::default() }) }
    }

    /// A page is taken to be as much compressed as its chunk is.
    fn count(&self, start: u64, length: usize) -> crate::common::error::Result<()> {
        check_cancelled()?;
        let counts = &mut *self.counts.lock();
        let at = counts.chunks.partition_point(|chunk| chunk.stored.end <= start);
        let growth = match counts.chunks.get_mut(at).filter(|chunk| chunk.stored.contains(&start)) {
            Some(chunk) => {
                let share = (length as f64 / (chunk.stored.end - chunk.stored.start) as f64).min(1.0);
                let page = length + (share * chunk.uncompressed.min(i32::MAX as u64 * 1024) as f64) as usize;
                let growth = page.saturating_sub(chunk.largest_page);
                chunk.largest_page += growth;
                growth
            }
            None => length,
        };
        counts.bytes = counts.bytes.saturating_add(growth);
        counts.reservation.resize(counts.bytes)
    }
}

impl Length for CountedPages {
    fn len(&self) -> u64 {
        self.file.len()
    }
}

impl ChunkReader for CountedPages {
    type T = BufReader<File>;

    fn get_read(&self, start: u64) -> Result<Self::T> {
        self.file.get_read(start)
    }

    fn get_bytes(&self, start: u64, length: usize) -> Result<Bytes> {
        if start.saturating_add(length as u64) > self.len() {
            return Err(ParquetError::EOF("a page goes past the end of the file".into()));
        }
        if let Err(error) = self.count(start, length) {
            REFUSAL.set(Some(error));
            return Err(ParquetError::General("the page was refused".into()));
        }
        self.file.get_bytes(start, length)
    }
}

thread_local! {
    /// The library turns errors into text on their way out, so the reason for a refusal goes round it.
    static REFUSAL: std::cell::Cell<Option<crate::common::error::Error>> = const { std::cell::Cell::new(None) };
}

/// Why this thread was last refused a page, if it was.
pub(super) fn take_refusal() -> Option<crate::common::error::Error> {
    REFUSAL.take()
}
