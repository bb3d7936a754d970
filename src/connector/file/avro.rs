//! An Avro container file, as a line of JSON for each record.

use std::io::{self, BufReader};
use std::os::unix::fs::FileExt;
use std::path::Path;

use apache_avro::Reader;

use super::handle::FileHandle;
use super::input::{Counted, Flow, Gauge, Input};
use super::list::file_error;
use super::memory::Reservation;
use crate::catalog::FileAccess;
use crate::error::{Error, Result};
use crate::format::avro::{AvroSchema, avro_error};

/// The library decompresses a block at once, and a block does not say how large it then is. So it is counted at this
/// many times its stored size, and refused if it comes to more than the limit.
const ASSUMED_EXPANSION: usize = 4;
const MAX_BLOCK_BYTES: usize = 128 << 20;

pub(super) struct AvroFile {
    reader: Reader<'static, Counted<BufReader<FileHandle>>>,
    pub schema: AvroSchema,
    gauge: Gauge,
    /// For a look at each block's header before the library reads the block.
    file: FileHandle,
    records_in_block: u64,
    reservation: Reservation,
}

/// Takes a zigzag varint that is not negative off the front.
fn take_length(bytes: &mut &[u8]) -> Option<u64> {
    let length = bytes.iter().take(9).position(|byte| byte & 0x80 == 0)? + 1;
    let digits = bytes.split_off(..length)?;
    Some(digits.iter().rev().fold(0, |number, byte| number << 7 | u64::from(byte & 0x7f)) / 2)
}

impl AvroFile {
    pub(super) fn open(path: &Path, access: &FileAccess) -> Result<Self> {
        apache_avro::util::max_allocation_bytes(MAX_BLOCK_BYTES);
        let failed = |error| file_error(path, &error);
        let file = FileHandle::open(path, access).map_err(failed)?;
        let gauge = Gauge::of(&file);
        let stream = BufReader::new(FileHandle::open(path, access).map_err(failed)?);
        let reader =
            Reader::new(Counted(stream, gauge.clone())).map_err(|error| avro_error(&error).context(path.display()))?;
        // The header and every block end in the same marker. The library takes some cuts for the file's end.
        let marker_before = |end: u64| {
            let mut marker = [0; 16];
            file.with_file(|file| file.read_exact_at(&mut marker, end.saturating_sub(16))).map_err(failed)?;
            Ok::<_, Error>(marker)
        };
        if marker_before(gauge.read())? != marker_before(file.size)? {
            return Err(Error::new(format!("{} is damaged or cut short", path.display())));
        }
        let schema = AvroSchema::new(reader.writer_schema().clone(), Vec::new());
        Ok(Self { reader, schema, gauge, file, records_in_block: 0, reservation: Reservation::default() })
    }

    /// A header that makes no sense is left for the library to refuse.
    fn make_room_for_block(&mut self) -> io::Result<()> {
        let mut header = [0; 20];
        let read = self.file.with_file(|file| file.read_at(&mut header, self.gauge.read()))?;
        let mut header = &header[..read];
        self.records_in_block = take_length(&mut header).unwrap_or(0);
        let size = take_length(&mut header).unwrap_or(0).min(self.file.size) as usize;
        if size > MAX_BLOCK_BYTES {
            return Err(io::Error::other(format!("a block is larger than {} MB", MAX_BLOCK_BYTES >> 20)));
        }
        self.reservation.resize(size + (size * ASSUMED_EXPANSION).min(MAX_BLOCK_BYTES)).map_err(io::Error::other)
    }
}

impl Input for AvroFile {
    fn read(&mut self, bytes: &mut Vec<u8>, most: usize) -> io::Result<Flow> {
        let mut lines = String::new();
        while lines.len() < most {
            if self.records_in_block == 0 {
                self.make_room_for_block()?;
            }
            self.records_in_block = self.records_in_block.saturating_sub(1);
            let before = self.gauge.read();
            let value = match self.reader.next() {
                Some(value) => value,
                // That was an empty block.
                None if self.gauge.read() > before => continue,
                None => break,
            };
            let value = value.map_err(|error| io::Error::other(avro_error(&error).to_string()))?;
            self.schema.write_json(&value, &mut lines);
            lines.push('\n');
        }
        bytes.extend_from_slice(lines.as_bytes());
        Ok(if lines.len() < most { Flow::Ended } else { Flow::More })
    }

    fn share_read(&self) -> f64 {
        self.gauge.share()
    }
}
