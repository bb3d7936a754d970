//! Where a text file's bytes come from.

use std::fs::File;
use std::io::{self, BufRead, BufReader, Read};
use std::os::unix::fs::FileExt;
use std::path::Path;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use super::handle::FileHandle;
use super::list::{file_error, own_error};
use super::memory::Reservation;
use crate::catalog::{Compression, FileAccess};
use crate::common::error::Result;
use crate::common::work::check_cancelled;

const BUFFER_BYTES: usize = 32 << 10;
/// What a decompressor takes besides its window.
const DECOMPRESSOR_BYTES: usize = 256 << 10;
/// The library refuses a frame that asks for more.
const MAX_ZSTD_WINDOW: u64 = 128 << 20;

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Flow {
    More,
    /// There is no more yet.
    Paused,
    Ended,
}

pub(super) trait Input: Send {
    /// Appends about `most` bytes, or fewer if that is all there is.
    fn read(&mut self, bytes: &mut Vec<u8>, most: usize) -> io::Result<Flow>;

    fn share_read(&self) -> f64 {
        0.0
    }

    /// Goes on from an offset, if it can without reading what comes before.
    fn seek(&mut self, _offset: u64) -> io::Result<bool> {
        Ok(false)
    }
}

/// By a file's first bytes, since names mislead.
pub(super) fn compression_of(start: &[u8]) -> Compression {
    match start {
        [0x1f, 0x8b, ..] => Compression::Gzip,
        [0x28, 0xb5, 0x2f, 0xfd, ..] | [0x50..=0x5f, 0x2a, 0x4d, 0x18, ..] => Compression::Zstd,
        _ => Compression::None,
    }
}

pub(super) fn decompressed(raw: impl Read + Send + 'static) -> io::Result<Box<dyn Read + Send>> {
    let mut raw = BufReader::with_capacity(BUFFER_BYTES, raw);
    Ok(match compression_of(raw.fill_buf()?) {
        Compression::None => Box::new(raw),
        Compression::Gzip => Box::new(flate2::bufread::MultiGzDecoder::new(raw)),
        Compression::Zstd => Box::new(zstd::Decoder::with_buffer(raw)?),
    })
}

/// Counts what is read from a file, before any decompression.
pub(super) struct Counted<R>(pub R, pub Gauge);

#[derive(Clone)]
pub(super) struct Gauge {
    read: Arc<AtomicU64>,
    size: u64,
}

impl Gauge {
    pub(super) fn of(file: &FileHandle) -> Self {
        Self { read: Arc::default(), size: file.size }
    }

    pub(super) fn read(&self) -> u64 {
        self.read.load(Relaxed)
    }

    pub(super) fn share(&self) -> f64 {
        self.read() as f64 / self.size.max(1) as f64
    }
}

impl<R: Read> Read for Counted<R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        // Any length of compressed data can hold nothing at all.
        check_cancelled().map_err(io::Error::other)?;
        self.0.read(buffer).inspect(|&read| _ = self.1.read.fetch_add(read as u64, Relaxed))
    }
}

/// Appends up to `most` bytes, and tells how many there were.
pub(super) fn append(reader: impl Read, bytes: &mut Vec<u8>, most: usize) -> io::Result<usize> {
    bytes.reserve_exact(most + 1);
    reader.take(most as u64).read_to_end(bytes)
}

/// An uncompressed file is read straight into its block, which need not be zeroed first.
struct Plain(FileHandle);

impl Input for Plain {
    fn seek(&mut self, offset: u64) -> io::Result<bool> {
        self.0.offset = offset;
        Ok(true)
    }

    fn read(&mut self, bytes: &mut Vec<u8>, most: usize) -> io::Result<Flow> {
        let read = self.0.read_with(|file| append(file, bytes, most))?;
        Ok(if read < most { Flow::Ended } else { Flow::More })
    }

    fn share_read(&self) -> f64 {
        self.0.offset as f64 / self.0.size.max(1) as f64
    }
}

struct Compressed {
    text: Box<dyn Read + Send>,
    gauge: Gauge,
    _reservation: Reservation,
}

impl Input for Compressed {
    fn read(&mut self, bytes: &mut Vec<u8>, most: usize) -> io::Result<Flow> {
        match append(&mut self.text, bytes, most) {
            Ok(read) => Ok(if read < most { Flow::Ended } else { Flow::More }),
            Err(error) if own_error(&error).is_some() || error.raw_os_error().is_some() => Err(error),
            Err(error) => Err(io::Error::other(format!("its compressed data is damaged or cut short ({error})"))),
        }
    }

    fn share_read(&self) -> f64 {
        self.gauge.share()
    }
}

/// Enough of a file to hold the header of a zstd frame.
fn start_of(file: &File) -> io::Result<[u8; 18]> {
    let mut start = [0; 18];
    file.read_at(&mut start, 0).map(|_| start)
}

pub(super) fn is_compressed(file: &File) -> io::Result<bool> {
    Ok(compression_of(&start_of(file)?) != Compression::None)
}

/// How much of its output zstd keeps, going by the header of the first frame (RFC 8878, 3.1.1.1).
fn window_bytes(start: &[u8]) -> usize {
    let [0x28, 0xb5, 0x2f, 0xfd, flags, descriptor, ..] = *start else { return 0 };
    let is_single_segment = flags & 0x20 != 0;
    let base = 1_u64 << (10 + (descriptor >> 3));
    let window = if is_single_segment { u64::MAX } else { base + base / 8 * u64::from(descriptor & 7) };
    let content = zstd::zstd_safe::get_frame_content_size(start).ok().flatten();
    window.min(content.unwrap_or(u64::MAX)).min(MAX_ZSTD_WINDOW) as usize
}

pub(super) fn whole_file(path: &Path, access: &FileAccess) -> Result<Box<dyn Input>> {
    let failed = |error| file_error(path, &error);
    let file = FileHandle::open(path, access).map_err(failed)?;
    let start = file.with_file(start_of).map_err(failed)?;
    if compression_of(&start) == Compression::None {
        return Ok(Box::new(Plain(file)));
    }
    let reservation = Reservation::of(DECOMPRESSOR_BYTES + window_bytes(&start))
        .map_err(|error| error.context(format!("decompressing {}", path.display())))?;
    let gauge = Gauge::of(&file);
    let text = decompressed(Counted(file, gauge.clone())).map_err(failed)?;
    Ok(Box::new(Compressed { text, gauge, _reservation: reservation }))
}

/// Bytes in hand.
impl Input for io::Cursor<Vec<u8>> {
    fn read(&mut self, bytes: &mut Vec<u8>, most: usize) -> io::Result<Flow> {
        Ok(if append(self, bytes, most)? < most { Flow::Ended } else { Flow::More })
    }
}
