//! Where a text file's bytes come from.

use std::fs::File;
use std::io::{self, BufRead, BufReader, Read};
use std::path::Path;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use crate::catalog::Compression;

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
    let mut raw = BufReader::with_capacity(32 << 10, raw);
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
    pub(super) fn of(file: &File) -> io::Result<Self> {
        Ok(Self { read: Arc::default(), size: file.metadata()?.len() })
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
        self.0.read(buffer).inspect(|&read| _ = self.1.read.fetch_add(read as u64, Relaxed))
    }
}

/// Appends up to `most` bytes, and tells how many there were.
pub(super) fn append(reader: impl Read, bytes: &mut Vec<u8>, most: usize) -> io::Result<usize> {
    bytes.reserve_exact(most + 1);
    reader.take(most as u64).read_to_end(bytes)
}

/// An uncompressed file is read straight into its block, which need not be zeroed first.
struct Plain(File, Gauge);

impl Input for Plain {
    fn seek(&mut self, offset: u64) -> io::Result<bool> {
        self.1.read.store(offset, Relaxed);
        io::Seek::seek(&mut self.0, io::SeekFrom::Start(offset)).map(|_| true)
    }

    fn read(&mut self, bytes: &mut Vec<u8>, most: usize) -> io::Result<Flow> {
        let read = append(&self.0, bytes, most)?;
        self.1.read.fetch_add(read as u64, Relaxed);
        Ok(if read < most { Flow::Ended } else { Flow::More })
    }

    fn share_read(&self) -> f64 {
        self.1.share()
    }
}

struct Compressed(Box<dyn Read + Send>, Gauge);

impl Input for Compressed {
    fn read(&mut self, bytes: &mut Vec<u8>, most: usize) -> io::Result<Flow> {
        let damaged =
            |error: io::Error| io::Error::other(format!("its compressed data is damaged or cut short ({error})"));
        Ok(if append(&mut self.0, bytes, most).map_err(damaged)? < most { Flow::Ended } else { Flow::More })
    }

    fn share_read(&self) -> f64 {
        self.1.share()
    }
}

pub(super) fn is_compressed(file: &File) -> io::Result<bool> {
    let mut start = [0; 4];
    std::os::unix::fs::FileExt::read_at(file, &mut start, 0).map(|_| compression_of(&start) != Compression::None)
}

pub(super) fn whole_file(path: &Path) -> io::Result<Box<dyn Input>> {
    let file = File::open(path)?;
    let gauge = Gauge::of(&file)?;
    Ok(match is_compressed(&file)? {
        true => Box::new(Compressed(decompressed(Counted(file, gauge.clone()))?, gauge)),
        false => Box::new(Plain(file, gauge)),
    })
}

/// Bytes in hand.
impl Input for io::Cursor<Vec<u8>> {
    fn read(&mut self, bytes: &mut Vec<u8>, most: usize) -> io::Result<Flow> {
        Ok(if append(self, bytes, most)? < most { Flow::Ended } else { Flow::More })
    }
}
