//! Cuts a text file into blocks of whole records.

use std::io::{Read, Seek};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use encoding_rs_io::DecodeReaderBytesBuilder;
use memchr::{memchr, memchr_iter, memrchr};

use super::{MAX_PIECE_ROWS, Next, Piece, Source, file_error, open_file};
use crate::change::ChangeBatch;
use crate::error::{Error, Result};

/// Small enough for a block to stay in a core's own cache while it is decoded.
const BLOCK_BYTES: usize = 384 << 10;
const MAX_RECORD_BYTES: usize = 64 << 20;

/// Whole records, the last of which ends in a line break.
pub(super) struct Block {
    pub bytes: Vec<u8>,
    pub first_line: usize,
    pub lines: usize,
}

impl Block {
    pub(super) fn line_at(&self, offset: usize) -> usize {
        self.first_line + memchr_iter(b'\n', &self.bytes[..offset.min(self.bytes.len())]).count()
    }
}

pub(super) struct TextFile {
    path: PathBuf,
    reader: Box<dyn Read + Send>,
    /// About how many bytes the reader will give.
    size: u64,
    /// The delimiter of a CSV file, in which a quoted field may hold line breaks.
    pub delimiter: Option<u8>,
    unread: Vec<u8>,
    given: u64,
    line: usize,
    at_end: bool,
}

impl TextFile {
    pub(super) fn open(path: &Path, delimiter: Option<u8>) -> Result<Self> {
        let (mut file, mut size) = open_file(path)?;
        let mut start = Vec::new();
        (&file)
            .take(3)
            .read_to_end(&mut start)
            .and_then(|_| file.rewind())
            .map_err(|error| file_error(path, &error))?;
        let reader: Box<dyn Read + Send> = match encoding_rs::Encoding::for_bom(&start) {
            None => Box::new(file),
            Some((encoding, _)) => {
                size /= if encoding == encoding_rs::UTF_8 { 1 } else { 2 };
                Box::new(DecodeReaderBytesBuilder::new().utf8_passthru(true).strip_bom(true).build(file))
            }
        };
        Ok(Self {
            path: path.to_owned(),
            reader,
            size,
            delimiter,
            unread: Vec::new(),
            given: 0,
            line: 1,
            at_end: false,
        })
    }

    pub(super) fn next_block(&mut self) -> Result<Option<Block>> {
        let mut bytes = std::mem::take(&mut self.unread);
        let mut target = BLOCK_BYTES;
        let mut end = loop {
            self.fill(&mut bytes, target)?;
            match self.last_record_end(&bytes) {
                Some(end) => break end,
                None if bytes.is_empty() => return Ok(None),
                None if !self.at_end && bytes.len() < MAX_RECORD_BYTES => target = bytes.len() * 2,
                None => return Err(self.unending_record()),
            }
        };
        let mut lines = memchr_iter(b'\n', &bytes[..end]).count();
        if lines > MAX_PIECE_ROWS {
            let cut =
                memchr_iter(b'\n', &bytes).nth(MAX_PIECE_ROWS - 1).and_then(|at| self.last_record_end(&bytes[..=at]));
            end = cut.unwrap_or(end);
            lines = memchr_iter(b'\n', &bytes[..end]).count();
        }
        self.unread = bytes.split_off(end);
        self.given += end as u64;
        self.line += lines;
        Ok(Some(Block { bytes, first_line: self.line - lines, lines }))
    }

    fn fill(&mut self, bytes: &mut Vec<u8>, target: usize) -> Result<()> {
        let missing = target.saturating_sub(bytes.len());
        if self.at_end || missing == 0 {
            return Ok(());
        }
        bytes.reserve_exact(missing + 1);
        let read = self
            .reader
            .by_ref()
            .take(missing as u64)
            .read_to_end(bytes)
            .map_err(|error| file_error(&self.path, &error))?;
        self.at_end = read < missing;
        if self.at_end && bytes.last().is_some_and(|&last| last != b'\n') {
            bytes.push(b'\n');
        }
        Ok(())
    }

    fn unending_record(&self) -> Error {
        let place = format!("{}, line {}", self.path.display(), self.line);
        match self.at_end {
            true => Error::new(format!("{place}: a quoted field is never closed"))
                .help("a quote inside quotes is written twice"),
            false => {
                Error::new(format!("{place}: the record is longer than 64 MB")).help("is a closing quote missing?")
            }
        }
    }

    /// The end of the last line break that is outside quotes.
    fn last_record_end(&self, bytes: &[u8]) -> Option<usize> {
        let (mut from, mut end) = (0, None);
        loop {
            let opening = self.delimiter.and_then(|delimiter| {
                memchr_iter(b'"', &bytes[from..]).map(|at| from + at).find(|&at| starts_field(bytes, at, delimiter))
            });
            end = memrchr(b'\n', &bytes[from..opening.unwrap_or(bytes.len())]).map(|at| from + at + 1).or(end);
            match opening.and_then(|opening| closing_quote(bytes, opening)) {
                Some(closing) => from = closing + 1,
                None => return end,
            }
        }
    }

    /// Makes a source of the rest of the file.
    pub(super) fn decode_with(
        self,
        decode: impl Fn(Block) -> Result<ChangeBatch> + Send + Sync + 'static,
    ) -> Box<dyn Source> {
        Box::new(TextSource { file: self, decode: Arc::new(decode) })
    }

    /// Takes back a block, less its first `used` bytes.
    pub(super) fn put_back(&mut self, mut block: Block, used: usize) {
        self.line = block.line_at(used);
        self.given -= (block.bytes.len() - used) as u64;
        block.bytes.drain(..used);
        block.bytes.append(&mut self.unread);
        self.unread = block.bytes;
    }
}

/// Whether a quote at `at` opens a field: nothing but spaces lies between it and a separator.
#[inline]
pub(super) fn starts_field(bytes: &[u8], at: usize, delimiter: u8) -> bool {
    let before = bytes[..at].iter().rev().find(|&&byte| byte != b' ' || byte == delimiter);
    before.is_none_or(|&byte| byte == delimiter || byte == b'\n')
}

#[inline]
pub(super) fn closing_quote(bytes: &[u8], opening: usize) -> Option<usize> {
    let mut at = opening;
    loop {
        at += 1 + memchr(b'"', &bytes[at + 1..])?;
        if bytes.get(at + 1) != Some(&b'"') {
            return Some(at);
        }
        at += 1;
    }
}

struct TextSource {
    file: TextFile,
    decode: Arc<dyn Fn(Block) -> Result<ChangeBatch> + Send + Sync>,
}

impl Source for TextSource {
    fn next(&mut self) -> Result<Next> {
        let Some(block) = self.file.next_block()? else { return Ok(Next::End) };
        let decode = self.decode.clone();
        Ok(Next::Piece(Piece { rows: block.lines, bytes: block.bytes.len(), decode: Box::new(move || decode(block)) }))
    }

    fn progress(&self) -> f64 {
        match self.file.at_end && self.file.unread.is_empty() {
            true => 1.0,
            false => (self.file.given as f64 / self.file.size.max(1) as f64).min(0.999),
        }
    }
}
