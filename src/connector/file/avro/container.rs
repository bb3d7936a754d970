//! An Avro container file: a header with the schema, and then blocks of records, each compressed on its own.
//!
//! arrow-avro's own reader of these decompresses a block of any size, and takes a file that is cut short for whole.

use std::io::{self, BufReader, Read};
use std::os::unix::fs::FileExt;
use std::path::Path;

use arrow_avro::compression::CompressionCodec;
use arrow_avro::reader::read_header_info;

use crate::catalog::FileAccess;
use crate::common::error::{Error, Result};
use crate::common::work::check_cancelled;
use crate::connector::file::handle::FileHandle;
use crate::connector::file::list::file_error;
use crate::connector::file::memory::Reservation;
use crate::format::avro::{Schema, take_long};

const MAX_BLOCK_BYTES: usize = 128 << 20;
const MAX_HEADER_BYTES: u64 = 16 << 20;
/// How many records a block may have beyond one for each byte. Only those that hold nothing but nulls take none.
const MAX_EMPTY_RECORDS: u64 = 1 << 20;
const CHUNK_BYTES: usize = 64 << 10;

/// The header and every block end in the same one.
type Marker = [u8; 16];

pub(super) struct Container {
    pub name: String,
    file: FileHandle,
    codec: Option<CompressionCodec>,
    marker: Marker,
    /// Where the next block starts.
    offset: u64,
}

/// Where a block's stored bytes are.
pub(super) struct BlockHeader {
    pub records: u64,
    start: u64,
    size: usize,
}

/// Its records, decompressed.
pub(super) struct Block {
    pub bytes: Vec<u8>,
    reservation: Reservation,
}

pub(super) fn damaged(name: &str, reason: impl std::fmt::Display) -> Error {
    Error::new(format!("{name} is damaged or cut short: {reason}"))
}

impl Container {
    pub(super) fn open(path: &Path, access: &FileAccess) -> Result<(Self, Schema)> {
        let name = path.display().to_string();
        let mut file = FileHandle::open(path, access).map_err(|error| file_error(path, &error))?;
        let not_avro = |error| Error::new(format!("{name} is damaged or is not Avro: {error}"));
        let header = read_header_info(BufReader::new((&mut file).take(MAX_HEADER_BYTES))).map_err(not_avro)?;
        let schema = Schema::parse(&header.writer_schema().map_err(not_avro)?.json_string, &[]);
        let schema = schema.map_err(|error| error.context(&name))?;
        let codec = header.compression().map_err(not_avro)?;
        let container = Self { name, file, codec, marker: header.sync(), offset: header.header_len() };
        container.check_marker_before(container.file.size)?;
        Ok((container, schema))
    }

    fn read_at(&self, bytes: &mut [u8], offset: u64) -> Result<()> {
        let read = self.file.with_file(|file| file.read_exact_at(bytes, offset));
        read.map_err(|error| file_error(Path::new(&self.name), &error))
    }

    fn check_marker_before(&self, end: u64) -> Result<()> {
        let mut marker = Marker::default();
        self.read_at(&mut marker, end.saturating_sub(size_of::<Marker>() as u64))?;
        if marker == self.marker { Ok(()) } else { Err(damaged(&self.name, "a block does not end in its marker")) }
    }

    pub(super) fn is_at_end(&self) -> bool {
        self.offset >= self.file.size
    }

    pub(super) fn share_read(&self) -> f64 {
        self.offset as f64 / self.file.size as f64
    }

    /// Finds the next block, and goes past it.
    pub(super) fn next_header(&mut self) -> Result<BlockHeader> {
        check_cancelled()?;
        let mut buffer = [0; 20];
        let length = (self.file.size - self.offset).min(buffer.len() as u64) as usize;
        self.read_at(&mut buffer[..length], self.offset)?;
        let mut rest = &buffer[..length];
        let mut number = || u64::try_from(take_long(&mut rest)?).ok();
        let (records, size) = number().zip(number()).ok_or_else(|| damaged(&self.name, "a block has no length"))?;
        let start = self.offset + (length - rest.len()) as u64;
        let end = (start + size_of::<Marker>() as u64).saturating_add(size);
        if end > self.file.size {
            return Err(damaged(&self.name, "a block goes past its end"));
        }
        self.check_marker_before(end)?;
        self.offset = end;
        Ok(BlockHeader { records, start, size: size as usize })
    }

    pub(super) fn read_block(&self, header: &BlockHeader) -> Result<Block> {
        let mut stored = Block::new();
        self.grow(&mut stored, header.size)?;
        self.read_at(&mut stored.bytes, header.start)?;
        let bytes = &stored.bytes[..];
        let failed = |error: io::Error| damaged(&self.name, error);
        let block = match self.codec {
            None => stored,
            Some(CompressionCodec::Snappy) => self.unsnap(bytes)?,
            Some(CompressionCodec::Deflate) => self.inflate(flate2::bufread::DeflateDecoder::new(bytes))?,
            Some(CompressionCodec::ZStandard) => self.inflate(zstd::Decoder::with_buffer(bytes).map_err(failed)?)?,
            Some(CompressionCodec::Bzip2) => self.inflate(bzip2::bufread::BzDecoder::new(bytes))?,
            Some(CompressionCodec::Xz) => {
                let stream = liblzma::stream::Stream::new_stream_decoder(MAX_BLOCK_BYTES as u64, 0);
                let stream = stream.map_err(|error| failed(error.into()))?;
                self.inflate(liblzma::bufread::XzDecoder::new_stream(bytes, stream))?
            }
        };
        if header.records > block.bytes.len() as u64 + MAX_EMPTY_RECORDS {
            return Err(damaged(&self.name, "a block has fewer records than it claims"));
        }
        Ok(block)
    }

    /// Makes room for this many bytes in all.
    fn grow(&self, block: &mut Block, size: usize) -> Result<()> {
        if size > MAX_BLOCK_BYTES {
            return Err(Error::new(format!("{} has a block of more than {} MB", self.name, MAX_BLOCK_BYTES >> 20)));
        }
        // As much again for its values.
        block.reservation.resize(2 * size).map_err(|error| error.context(format!("reading {}", self.name)))?;
        block.bytes.resize(size, 0);
        Ok(())
    }

    fn inflate(&self, mut stream: impl Read) -> Result<Block> {
        let mut block = Block::new();
        let mut chunk = vec![0; CHUNK_BYTES];
        loop {
            check_cancelled()?;
            let read = stream.read(&mut chunk).map_err(|error| damaged(&self.name, error))?;
            if read == 0 {
                return Ok(block);
            }
            let filled = block.bytes.len();
            self.grow(&mut block, filled + read)?;
            block.bytes[filled..].copy_from_slice(&chunk[..read]);
        }
    }

    fn unsnap(&self, stored: &[u8]) -> Result<Block> {
        let failed = |error: snap::Error| damaged(&self.name, error);
        let (compressed, checksum) = stored.split_last_chunk().ok_or_else(|| failed(snap::Error::Empty))?;
        let mut block = Block::new();
        self.grow(&mut block, snap::raw::decompress_len(compressed).map_err(failed)?)?;
        snap::raw::Decoder::new().decompress(compressed, &mut block.bytes).map_err(failed)?;
        let mut crc = flate2::Crc::new();
        crc.update(&block.bytes);
        if crc.sum() != u32::from_be_bytes(*checksum) {
            return Err(damaged(&self.name, "a block's checksum is wrong"));
        }
        Ok(block)
    }
}

impl Block {
    fn new() -> Self {
        Self { bytes: Vec::new(), reservation: Reservation::default() }
    }
}
