//! Cuts a text file into blocks of whole records.

use std::path::Path;
use std::sync::{Arc, OnceLock};

use memchr::{memchr, memchr_iter};

use super::encoding::Transcoder;
use super::framing::{Framing, SEPARATORS};
use super::input::{Flow, Input, whole_file};
use super::list::{own_error, read_error};
use super::memory::Reservation;
use crate::catalog::{Decoding, FileAccess, Format};
use crate::common::error::{Error, Result};
use crate::common::sqlstate::SqlState;
use crate::common::work::check_cancelled;
use crate::connector::source_offset::Position;

/// Small enough for a block to stay in a core's own cache while it is decoded.
pub(super) const BLOCK_BYTES: usize = 384 << 10;
pub(super) const MAX_RECORD_BYTES: usize = 64 << 20;

/// What a reader takes besides its text.
const READER_BYTES: usize = 2 << 10;

pub(super) fn too_long() -> Error {
    Error::new(format!("the record is longer than {} MB", MAX_RECORD_BYTES >> 20)).of(SqlState::OverLimit)
}

/// Whole records.
pub(super) struct Block {
    pub bytes: Vec<u8>,
    /// Its lines, or its objects where they are not lines.
    pub records: usize,
    pub first_line: usize,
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
    /// More of a line that was taken for whole when it had no line break.
    Continuation(Block),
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
    /// Whether what is unread ends in a line break that the file lacks, and whether such a one has just been passed.
    has_added_break: bool,
    lacks_break: bool,
    reservation: Reservation,
}

/// What was unread at some position.
pub(super) struct Unread(Vec<u8>, Position);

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
            has_added_break: false,
            lacks_break: false,
            reservation: Reservation::default(),
        }
    }

    pub(super) fn open(path: &Path, decoding: &Decoding, access: &FileAccess) -> Result<Self> {
        Ok(Self::new(&path.display().to_string(), whole_file(path, access)?, decoding))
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
        check_cancelled()?;
        self.reserve(target)?;
        self.flow = self.input.read(&mut self.unread, target - from).map_err(|error| self.failure(&error))?;
        self.transcoder.convert(&mut self.unread, from, self.flow == Flow::Ended);
        if self.has_mac_lines.is_none() {
            self.has_mac_lines = has_mac_lines(&self.unread);
        }
        if self.has_mac_lines == Some(true) {
            self.unread.iter_mut().filter(|byte| **byte == b'\r').for_each(|byte| *byte = b'\n');
        }
        if self.flow == Flow::Ended {
            self.add_last_break();
        }
        // A small file must not keep a whole block's room.
        if self.flow != Flow::More && self.unread.len() < self.unread.capacity() / 4 {
            self.unread.shrink_to_fit();
        }
        self.reserve(self.unread.capacity())
    }

    fn reserve(&mut self, bytes: usize) -> Result<()> {
        self.reservation.resize(READER_BYTES + bytes).map_err(|error| error.context(format!("reading {}", self.name)))
    }

    fn failure(&self, error: &std::io::Error) -> Error {
        match own_error(error) {
            Some(own) if own.state() == SqlState::OutOfMemory => own.context(format!("reading {}", self.name)),
            _ => read_error(&self.name, error),
        }
    }

    fn add_last_break(&mut self) {
        if self.unread.last().is_some_and(|&last| last != b'\n') {
            self.unread.push(b'\n');
            self.has_added_break = true;
        }
    }

    /// What is unread, if the input has paused in the middle of a line.
    pub(super) fn unended_line(&self) -> Option<&[u8]> {
        let is_unended = !self.unread.ends_with(b"\n") && !self.unread.trim_ascii_end().is_empty();
        (self.flow == Flow::Paused && is_unended).then_some(&self.unread)
    }

    /// Whether it has given all that it has read, up to a line break.
    pub(super) fn ends_with_line(&self) -> bool {
        self.unread.is_empty() && !self.lacks_break && !self.is_in_oversized_line && self.transcoder.is_drained()
    }

    /// Acts as if the input had ended where it has paused, until it is told to [go on](Self::go_on).
    pub(super) fn assume_end(&mut self) -> Unread {
        let unread = Unread(self.unread.clone(), self.position());
        self.flow = Flow::Ended;
        self.add_last_break();
        unread
    }

    /// It first takes back what it has given since `from`.
    pub(super) fn go_on(&mut self, from: Option<Unread>) {
        if let Some(Unread(unread, position)) = from {
            self.unread = unread;
            self.has_added_break = false;
            self.stand_at(position);
        }
        if std::mem::take(&mut self.has_added_break) {
            self.unread.pop();
        }
        self.flow = Flow::Paused;
    }

    /// The start of what is unread, with at least `lines` whole lines if it can, and how the input stands.
    pub(super) fn peek(&mut self, lines: usize) -> Result<(&[u8], Flow)> {
        self.fill(BLOCK_BYTES)?;
        while self.flow == Flow::More
            && self.unread.len() < MAX_RECORD_BYTES
            && memchr_iter(b'\n', &self.unread).take(lines).count() < lines
        {
            self.fill((2 * self.unread.len()).clamp(BLOCK_BYTES, MAX_RECORD_BYTES))?;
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
        self.advance(bytes);
    }

    /// A line break that was added is no part of the position, since the file may yet grow.
    fn advance(&mut self, bytes: usize) {
        self.offset += bytes as u64;
        self.lacks_break &= bytes == 0;
        if self.unread.is_empty() && std::mem::take(&mut self.has_added_break) {
            self.offset -= 1;
            self.line -= 1;
            self.lacks_break = true;
        }
    }

    fn stand_at(&mut self, position: Position) {
        self.offset = position.offset;
        self.line = position.line;
        self.is_in_array = position.is_in_array;
        self.is_in_oversized_line = position.is_in_oversized_line;
        self.lacks_break = position.lacks_break;
    }

    pub(super) fn position(&self) -> Position {
        let Self { offset, line, is_in_array, is_in_oversized_line, lacks_break, .. } = *self;
        Position { offset, line, text: self.transcoder.text(), is_in_array, is_in_oversized_line, lacks_break }
    }

    /// Passes over what an earlier run has read.
    pub(super) fn skip_to(&mut self, position: Position) -> Result<()> {
        let place =
            self.transcoder.place_of(position).filter(|_| position.offset > self.offset + self.unread.len() as u64);
        let has_jumped = place.map_or(Ok(false), |place| self.input.seek(place));
        if has_jumped.map_err(|error| self.failure(&error))? {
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
        self.stand_at(Position { offset: self.offset, ..position });
        Ok(())
    }

    /// A copy of the records that are in hand.
    pub(super) fn sample(&self, framing: Framing, most: usize) -> Block {
        let (end, records) = framing.cut(&self.unread, self.flow == Flow::Ended, most).unwrap_or((0, 0));
        Block { bytes: self.unread[..end].to_vec(), records, first_line: self.line, line_ends: OnceLock::new() }
    }

    pub(super) fn next_block(&mut self, framing: Framing, most: usize) -> Result<Cut> {
        let mut target = BLOCK_BYTES;
        loop {
            self.fill(target)?;
            if self.is_in_oversized_line {
                let end = memchr(b'\n', &self.unread);
                self.is_in_oversized_line = end.is_none();
                self.pass_over(end.map_or(self.unread.len(), |end| end + 1));
            }
            if self.lacks_break
                && matches!(framing, Framing::Csv(_))
                && let Some(end) = memchr(b'\n', &self.unread)
            {
                if !self.unread[..end].trim_ascii().is_empty() {
                    return Ok(Cut::Continuation(self.take(end + 1, 1, framing)?));
                }
                self.pass_over(end + 1);
            }
            let is_full = self.unread.len() >= MAX_RECORD_BYTES;
            match (framing.cut(&self.unread, self.flow == Flow::Ended || is_full, most), self.flow) {
                (Some((end, records)), _) => return Ok(Cut::Block(self.take(end, records, framing)?)),
                (None, Flow::Ended) => return self.end(),
                (None, _) if is_full => {
                    self.is_in_oversized_line = true;
                    return Ok(Cut::Oversized(self.take(self.unread.len(), 0, framing)?));
                }
                (None, Flow::Paused) => return Ok(Cut::Paused),
                (None, Flow::More) => target = (2 * self.unread.len()).clamp(BLOCK_BYTES, MAX_RECORD_BYTES),
            }
        }
    }

    fn take(&mut self, end: usize, records: usize, framing: Framing) -> Result<Block> {
        let rest = self.unread.split_off(end);
        let (bytes, first_line) = (std::mem::replace(&mut self.unread, rest), self.line);
        self.is_in_array |= framing == Framing::Objects && bytes.trim_ascii_start().starts_with(b"[");
        self.line += if framing == Framing::Objects { memchr_iter(b'\n', &bytes).count() } else { records };
        self.advance(end);
        self.reserve(self.unread.capacity())?;
        Ok(Block { bytes, records, first_line, line_ends: OnceLock::new() })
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
