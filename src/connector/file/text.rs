//! Cuts a text file into blocks of whole records.

use std::path::Path;
use std::sync::{Arc, OnceLock};

use memchr::{memchr, memchr_iter};

use super::avro::AvroFile;
use super::encoding::Transcoder;
use super::framing::{Framing, SEPARATORS};
use super::input::{Flow, Input, whole_file};
use super::list::file_error;
use crate::catalog::{Decoding, Format};
use crate::connector::MAX_PIECE_ROWS;
use crate::connector::bookmark::Position;
use crate::error::{Error, Result};

/// Small enough for a block to stay in a core's own cache while it is decoded.
pub(super) const BLOCK_BYTES: usize = 384 << 10;
pub(super) const MAX_RECORD_BYTES: usize = 64 << 20;

/// Whole records.
pub(super) struct Block {
    pub bytes: Vec<u8>,
    /// Its lines, or its objects where they are not lines.
    pub records: usize,
    first_line: usize,
    line_ends: OnceLock<Vec<usize>>,
}

impl Block {
    pub(super) fn line_at(&self, offset: usize) -> usize {
        let ends = self.line_ends.get_or_init(|| memchr_iter(b'\n', &self.bytes).collect());
        self.first_line + ends.partition_point(|&end| end < offset)
    }
}

pub(super) enum Cut {
    Block(Block),
    /// The start of a line that is too long. The rest of it will be passed over.
    Oversized(Block),
    Paused,
    Ended,
}

/// By the first line end that is outside quotes.
fn has_mac_lines(start: &[u8]) -> Option<bool> {
    let mut is_quoted = false;
    let end = start.iter().position(|&byte| {
        is_quoted ^= byte == b'"';
        byte == b'\n' || byte == b'\r' && !is_quoted
    })?;
    Some(start[end] == b'\r' && *start.get(end + 1)? != b'\n')
}

pub(super) struct TextFile {
    pub name: Arc<str>,
    input: Box<dyn Input>,
    pub transcoder: Transcoder,
    /// Whether lines end in a bare carriage return, once that is known.
    has_mac_lines: Option<bool>,
    unread: Vec<u8>,
    /// How much text came before that.
    offset: u64,
    line: usize,
    flow: Flow,
    is_in_oversized_line: bool,
    is_in_array: bool,
}

impl TextFile {
    pub(super) fn new(name: &str, input: Box<dyn Input>, decoding: &Decoding) -> Self {
        Self {
            name: name.into(),
            input,
            transcoder: Transcoder::new(decoding.encoding, decoding.format == Format::Csv),
            has_mac_lines: None,
            unread: Vec::new(),
            offset: 0,
            line: 1,
            flow: Flow::More,
            is_in_oversized_line: false,
            is_in_array: false,
        }
    }

    pub(super) fn open(path: &Path, decoding: &Decoding) -> Result<Self> {
        let input = match decoding.format {
            Format::Avro => Box::new(AvroFile::open(path)?),
            _ => whole_file(path).map_err(|error| file_error(path, &error))?,
        };
        Ok(Self::new(&path.display().to_string(), input, decoding))
    }

    pub(super) fn progress(&self) -> f64 {
        if self.flow == Flow::Ended && self.unread.is_empty() { 1.0 } else { self.input.share_read().min(0.999) }
    }

    /// Reads until `target` bytes are in hand, if there are that many.
    fn fill(&mut self, target: usize) -> Result<()> {
        let from = self.unread.len();
        // However much is in hand, the rest of its last record may have come since.
        let target = if self.flow == Flow::Paused { target.max(from + BLOCK_BYTES) } else { target };
        if self.flow == Flow::Ended || from >= target {
            return Ok(());
        }
        let flow = self.input.read(&mut self.unread, target - from);
        self.flow = flow.map_err(|error| Error::new(format!("cannot read {}: {error}", self.name)))?;
        self.transcoder.convert(&mut self.unread, from, self.flow == Flow::Ended);
        if self.has_mac_lines.is_none() {
            self.has_mac_lines = has_mac_lines(&self.unread);
        }
        if self.has_mac_lines == Some(true) {
            self.unread.iter_mut().filter(|byte| **byte == b'\r').for_each(|byte| *byte = b'\n');
        }
        if self.flow == Flow::Ended && self.unread.last().is_some_and(|&last| last != b'\n') {
            self.unread.push(b'\n');
        }
        Ok(())
    }

    /// The start of what is unread, with at least `lines` whole lines if it can, and how the input stands.
    pub(super) fn peek(&mut self, lines: usize) -> Result<(&[u8], Flow)> {
        self.fill(BLOCK_BYTES)?;
        while self.flow == Flow::More
            && self.unread.len() < MAX_RECORD_BYTES
            && memchr_iter(b'\n', &self.unread).take(lines).count() < lines
        {
            self.fill(2 * self.unread.len().max(BLOCK_BYTES))?;
        }
        Ok((&self.unread, self.flow))
    }

    /// The line on which a record starts that has gone on past a line break, and is not finished.
    pub(super) fn unfinished_line(&self) -> Option<usize> {
        self.unread.contains(&b'\n').then_some(self.line)
    }

    pub(super) fn pass_over(&mut self, bytes: usize) {
        self.line += memchr_iter(b'\n', &self.unread[..bytes]).count();
        self.unread.drain(..bytes);
        self.offset += bytes as u64;
    }

    pub(super) fn position(&self) -> Position {
        let Self { offset, line, is_in_array, is_in_oversized_line, .. } = *self;
        Position { offset, line, text: self.transcoder.text(), is_in_array, is_in_oversized_line }
    }

    /// Passes over what an earlier run has read.
    pub(super) fn skip_to(&mut self, position: Position) -> Result<()> {
        let place =
            self.transcoder.place_of(position).filter(|_| position.offset > self.offset + self.unread.len() as u64);
        let has_jumped = place.map_or(Ok(false), |place| self.input.seek(place));
        if has_jumped.map_err(|error| Error::new(format!("cannot read {}: {error}", self.name)))? {
            self.transcoder.jump_to(position);
            (self.unread, self.offset, self.flow) = (Vec::new(), position.offset, Flow::More);
        }
        while self.offset < position.offset {
            self.fill(BLOCK_BYTES)?;
            if self.unread.is_empty() && self.flow != Flow::More {
                break;
            }
            self.pass_over(self.unread.len().min((position.offset - self.offset) as usize));
        }
        (self.line, self.is_in_array, self.is_in_oversized_line) =
            (position.line, position.is_in_array, position.is_in_oversized_line);
        Ok(())
    }

    /// A copy of the records that are in hand.
    pub(super) fn sample(&self, framing: Framing, most: usize) -> Block {
        let (end, records) = framing.cut(&self.unread, self.flow == Flow::Ended, most).unwrap_or((0, 0));
        Block { bytes: self.unread[..end].to_vec(), records, first_line: self.line, line_ends: OnceLock::new() }
    }

    pub(super) fn next_block(&mut self, framing: Framing) -> Result<Cut> {
        let mut target = BLOCK_BYTES;
        loop {
            self.fill(target)?;
            if self.is_in_oversized_line {
                let end = memchr(b'\n', &self.unread);
                self.is_in_oversized_line = end.is_none();
                self.pass_over(end.map_or(self.unread.len(), |end| end + 1));
            }
            let is_full = self.unread.len() >= MAX_RECORD_BYTES;
            match (framing.cut(&self.unread, self.flow == Flow::Ended || is_full, MAX_PIECE_ROWS), self.flow) {
                (Some((end, records)), _) => return Ok(Cut::Block(self.take(end, records, framing))),
                (None, Flow::Ended) => return self.end(),
                (None, _) if is_full => {
                    self.is_in_oversized_line = true;
                    return Ok(Cut::Oversized(self.take(self.unread.len(), 0, framing)));
                }
                (None, Flow::Paused) => return Ok(Cut::Paused),
                (None, Flow::More) => target = (2 * self.unread.len()).clamp(BLOCK_BYTES, MAX_RECORD_BYTES),
            }
        }
    }

    fn take(&mut self, end: usize, records: usize, framing: Framing) -> Block {
        let rest = self.unread.split_off(end);
        self.offset += end as u64;
        let (bytes, first_line) = (std::mem::replace(&mut self.unread, rest), self.line);
        self.is_in_array |= framing == Framing::Objects && bytes.trim_ascii_start().starts_with(b"[");
        self.line += if framing == Framing::Objects { memchr_iter(b'\n', &bytes).count() } else { records };
        Block { bytes, records, first_line, line_ends: OnceLock::new() }
    }

    fn end(&mut self) -> Result<Cut> {
        let rest = std::mem::take(&mut self.unread);
        let is_array_open = std::mem::take(&mut self.is_in_array) && !rest.contains(&b']');
        // Nothing tells which of the records that follow were sound, so this is never skipped.
        match is_array_open || rest.iter().any(|byte| !SEPARATORS.contains(byte)) {
            true => Err(Error::new(format!(
                "{}, after line {}: an object or the array is never closed",
                self.name, self.line
            ))),
            false => Ok(Cut::Ended),
        }
    }
}
