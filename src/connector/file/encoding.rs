//! Turns a file's bytes into UTF-8 as they are read.

use chardetng::{EncodingDetector, Iso2022JpDetection, Utf8Detection};
use encoding_rs::{Decoder, DecoderResult, Encoding, UTF_8, UTF_16BE, UTF_16LE, WINDOWS_1252};

use crate::connector::source_offset::{Position, Text};

/// Stands for bytes that the encoding does not allow. It is not UTF-8, so their record is refused.
const MALFORMED: u8 = 0xff;
/// How much text an encoding is guessed from.
const GUESSED_FROM_BYTES: usize = 64 << 10;

enum State {
    Start,
    /// All has been ASCII. The first other text tells the encoding.
    Ascii,
    Utf8,
    Other(Decoder),
}

pub(super) struct Transcoder {
    state: State,
    given: Option<&'static Encoding>,
    may_be_legacy: bool,
    /// Bytes that cannot be judged without those that follow.
    held: Vec<u8>,
    mark_length: u64,
    /// What this run or an earlier one has taken the text for. Positions hold only by that.
    guess: Option<&'static Encoding>,
    /// The same, until someone takes note.
    pub unreported_guess: Option<&'static Encoding>,
}

impl Transcoder {
    pub(super) fn new(given: Option<&'static Encoding>, may_be_legacy: bool) -> Self {
        Self {
            state: State::Start,
            given,
            may_be_legacy,
            held: Vec::new(),
            mark_length: 0,
            guess: None,
            unreported_guess: None,
        }
    }

    /// Keeps to what an earlier run found, since a file that has grown could be guessed otherwise.
    pub(super) fn recall(&mut self, text: Text) {
        self.guess = match text {
            Text::Ascii => None,
            Text::Utf8 => Some(UTF_8),
            Text::Converted => Some(WINDOWS_1252),
            Text::Guessed(encoding) => Some(encoding),
        };
    }

    /// Converts `bytes[from..]`, which are the next of the file.
    pub(super) fn convert(&mut self, bytes: &mut Vec<u8>, from: usize, is_last: bool) {
        if !self.held.is_empty() {
            bytes.splice(from..from, self.held.drain(..));
        }
        if matches!(self.state, State::Start) {
            let start = &bytes[from..];
            let may_be_mark = start.is_empty() || !start.is_ascii();
            if start.len() < 3 && may_be_mark && !is_last && !start.contains(&b'\n') {
                self.held = bytes.split_off(from);
                return;
            }
            let (marked, mark_length) = Encoding::for_bom(&bytes[from..]).unzip();
            self.mark_length = bytes.drain(from..from + mark_length.unwrap_or(0)).len() as u64;
            self.state = match marked.or(self.given).or(unmarked_utf16(&bytes[from..])) {
                None if self.may_be_legacy => State::Ascii,
                known => State::of(known.unwrap_or(UTF_8)),
            };
        }
        if matches!(self.state, State::Ascii) && !bytes[from..].is_ascii() {
            self.judge(bytes, from, is_last);
        }
        if let State::Other(decoder) = &mut self.state {
            let raw = bytes.split_off(from);
            decode(decoder, &raw, is_last, bytes);
        }
    }

    /// Whether all the bytes that it was given have been converted.
    pub(super) fn is_drained(&self) -> bool {
        self.held.is_empty()
    }

    pub(super) fn text(&self) -> Text {
        match self.state {
            State::Start | State::Ascii => Text::Ascii,
            State::Utf8 => Text::Utf8,
            State::Other(_) => self.guess.filter(|&guess| guess != WINDOWS_1252).map_or(Text::Converted, Text::Guessed),
        }
    }

    /// Where a position is in the file, if nothing before it was converted.
    pub(super) fn place_of(&self, position: Position) -> Option<u64> {
        let is_plain = |text| matches!(text, Text::Ascii | Text::Utf8);
        (is_plain(self.text()) && is_plain(position.text)).then_some(position.offset + self.mark_length)
    }

    /// Says that the next bytes are those at `position`.
    pub(super) fn jump_to(&mut self, position: Position) {
        self.held.clear();
        self.state = if position.text == Text::Utf8 { State::Utf8 } else { State::Ascii };
    }

    /// The first line that is not ASCII tells whether the file is UTF-8, so that a later bad byte costs one record.
    fn judge(&mut self, bytes: &mut Vec<u8>, from: usize, is_last: bool) {
        let first = from + Encoding::ascii_valid_up_to(&bytes[from..]);
        let line_end = memchr::memchr(b'\n', &bytes[first..]).map_or(bytes.len(), |end| first + end + 1);
        let encoding = match (self.guess, str::from_utf8(&bytes[first..line_end])) {
            (Some(earlier), _) => earlier,
            (None, Ok(_)) => UTF_8,
            (None, Err(error)) if error.error_len().is_some() || is_last => {
                // The letters before it count too.
                let start = first.saturating_sub(16);
                guess(&bytes[start..bytes.len().min(start + GUESSED_FROM_BYTES)])
            }
            (None, Err(error)) if error.valid_up_to() > 0 => UTF_8,
            (None, Err(_)) => return self.held = bytes.split_off(first),
        };
        self.state = State::of(encoding);
        self.guess = Some(encoding);
        self.unreported_guess = self.guess.filter(|&guess| guess != UTF_8);
    }
}

impl State {
    fn of(encoding: &'static Encoding) -> Self {
        if encoding == UTF_8 { Self::Utf8 } else { Self::Other(encoding.new_decoder_without_bom_handling()) }
    }
}

fn guess(text: &[u8]) -> &'static Encoding {
    let mut detector = EncodingDetector::new(Iso2022JpDetection::Deny);
    detector.feed(text, false);
    // The domain makes it lean to Windows-1252, without which it reads `£5` as Polish.
    detector.guess(Some(b"uk"), Utf8Detection::Deny)
}

fn unmarked_utf16(start: &[u8]) -> Option<&'static Encoding> {
    match start {
        [1..=127, 0, 1..=255, 0, ..] => Some(UTF_16LE),
        [0, 1..=127, 0, 1..=255, ..] => Some(UTF_16BE),
        _ => None,
    }
}

fn decode(decoder: &mut Decoder, mut raw: &[u8], is_last: bool, out: &mut Vec<u8>) {
    let mut buffer = vec![0; 64 << 10];
    loop {
        let (result, read, written) = decoder.decode_to_utf8_without_replacement(raw, &mut buffer, is_last);
        out.extend_from_slice(&buffer[..written]);
        raw = &raw[read..];
        match result {
            DecoderResult::InputEmpty => return,
            DecoderResult::Malformed(..) => out.push(MALFORMED),
            DecoderResult::OutputFull => {}
        }
    }
}
