//! Turns a file's bytes into UTF-8 as they are read.

use encoding_rs::{Decoder, DecoderResult, Encoding, UTF_8, UTF_16BE, UTF_16LE, WINDOWS_1252};

use crate::connector::bookmark::{Position, Text};

/// Stands for bytes that the encoding does not allow. It is not UTF-8, so their record is refused.
const MALFORMED: u8 = 0xff;

enum State {
    Start,
    /// All has been ASCII. The first other text tells UTF-8 from Windows-1252.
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
    /// Whether Windows-1252 has been assumed, until someone takes note.
    pub has_guessed: bool,
}

impl Transcoder {
    pub(super) fn new(given: Option<&'static Encoding>, may_be_legacy: bool) -> Self {
        Self { state: State::Start, given, may_be_legacy, held: Vec::new(), mark_length: 0, has_guessed: false }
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
                Some(encoding) if encoding != UTF_8 => State::Other(encoding.new_decoder_without_bom_handling()),
                None if self.may_be_legacy => State::Ascii,
                _ => State::Utf8,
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
            State::Other(_) => Text::Converted,
        }
    }

    /// Where a position is in the file, if nothing before it was converted.
    pub(super) fn place_of(&self, position: Position) -> Option<u64> {
        (![self.text(), position.text].contains(&Text::Converted)).then_some(position.offset + self.mark_length)
    }

    /// Says that the next bytes are those at `position`.
    pub(super) fn jump_to(&mut self, position: Position) {
        self.held.clear();
        self.state = if position.text == Text::Utf8 { State::Utf8 } else { State::Ascii };
    }

    fn judge(&mut self, bytes: &mut Vec<u8>, from: usize, is_last: bool) {
        let unfinished = bytes[from..].utf8_chunks().last().map_or(0, |chunk| chunk.invalid().len());
        let judged = &bytes[from..bytes.len() - if is_last { 0 } else { unfinished }];
        let (mut valid, mut invalid) = (0, 0);
        for chunk in judged.utf8_chunks() {
            valid += chunk.valid().chars().filter(|c| !c.is_ascii()).count();
            invalid += usize::from(!chunk.invalid().is_empty());
        }
        if valid + invalid == 0 {
            self.held = bytes.split_off(bytes.len() - unfinished);
        } else if valid >= invalid {
            self.state = State::Utf8;
        } else {
            (self.state, self.has_guessed) = (State::Other(WINDOWS_1252.new_decoder_without_bom_handling()), true);
        }
    }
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
