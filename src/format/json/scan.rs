//! A quick reader for the JSON that nearly every record is.
//!
//! It checks all that it passes over, and gives up on anything that is wrong or unusual. serde_json then
//! reads that record, and says what is wrong with it. Beyond JSON, it takes the `NaN`, `Infinity` and `-Infinity` that
//! Python writes.

use wide::u8x16;

const MAX_DEPTH: usize = 32;

pub(super) struct Scanner<'a> {
    text: &'a str,
    at: usize,
    depth: usize,
}

impl<'a> Scanner<'a> {
    /// Reads a whole record with `read`.
    #[inline(always)]
    pub(super) fn record<T>(text: &'a str, read: impl FnOnce(&mut Self) -> Option<T>) -> Option<T> {
        let mut scanner = Self { text, at: 0, depth: 0 };
        read(&mut scanner).filter(|_| scanner.peek().is_none())
    }

    #[inline(always)]
    fn byte(&self) -> Option<u8> {
        self.text.as_bytes().get(self.at).copied()
    }

    /// The next byte that is not a space.
    #[inline(always)]
    fn peek(&mut self) -> Option<u8> {
        loop {
            match self.byte()? {
                b' ' | b'\t' | b'\n' | b'\r' => self.at += 1,
                other => return Some(other),
            }
        }
    }

    #[inline(always)]
    fn take(&mut self, byte: u8) -> Option<()> {
        (self.peek()? == byte).then(|| self.at += 1)
    }

    #[inline(always)]
    fn word(&mut self, word: &[u8]) -> Option<()> {
        self.text.as_bytes()[self.at..].starts_with(word).then(|| self.at += word.len())
    }

    /// Passes the next quote, backslash or control character, and gives it.
    #[inline(always)]
    fn next_special(&mut self) -> Option<u8> {
        let bytes = self.text.as_bytes();
        while let Some(lane) = bytes.get(self.at..)?.first_chunk().map(|lane| u8x16::from_array(*lane)) {
            let is_control = lane.min(u8x16::splat(0x1f)).simd_eq(lane);
            let found =
                (lane.simd_eq(u8x16::splat(b'"')) | lane.simd_eq(u8x16::splat(b'\\')) | is_control).to_bitmask();
            if found != 0 {
                self.at += found.trailing_zeros() as usize + 1;
                return Some(bytes[self.at - 1]);
            }
            self.at += 16;
        }
        self.at += bytes[self.at..].iter().position(|&byte| byte == b'"' || byte == b'\\' || byte < 0x20)? + 1;
        Some(bytes[self.at - 1])
    }

    /// A string that has no escapes.
    #[inline(always)]
    pub(super) fn plain_string(&mut self) -> Option<&'a str> {
        self.take(b'"')?;
        let start = self.at;
        (self.next_special()? == b'"').then(|| self.text.get(start..self.at - 1))?
    }

    #[inline(always)]
    fn rest_of_string(&mut self) -> Option<()> {
        loop {
            self.at += match (self.next_special()?, &self.text.as_bytes()[self.at..]) {
                (b'"', _) => return Some(()),
                (b'\\', [b'"' | b'\\' | b'/' | b'b' | b'f' | b'n' | b'r' | b't', ..]) => 1,
                (b'\\', [b'u', code @ ..]) if code.get(..4)?.iter().all(u8::is_ascii_hexdigit) => 5,
                _ => return None,
            };
        }
    }

    /// Passes one digit or more.
    #[inline(always)]
    fn digits(&mut self) -> Option<()> {
        let start = self.at;
        while let Some(lane) = self.text.as_bytes()[self.at..].first_chunk().map(|lane| u8x16::from_array(*lane)) {
            let value = lane - u8x16::splat(b'0');
            let count = value.min(u8x16::splat(9)).simd_eq(value).to_bitmask().trailing_ones() as usize;
            self.at += count;
            if count < 16 {
                return (self.at > start).then_some(());
            }
        }
        while self.byte().is_some_and(|byte| byte.is_ascii_digit()) {
            self.at += 1;
        }
        (self.at > start).then_some(())
    }

    #[inline(always)]
    fn number(&mut self) -> Option<()> {
        self.at += usize::from(self.byte()? == b'-');
        let start = self.at;
        if self.digits().is_none() {
            return self.word(b"Infinity");
        }
        if self.text.as_bytes()[start] == b'0' && self.at > start + 1 {
            return None;
        }
        if self.byte() == Some(b'.') {
            self.at += 1;
            self.digits()?;
        }
        if matches!(self.byte(), Some(b'e' | b'E')) {
            self.at += 1;
            self.at += usize::from(matches!(self.byte()?, b'+' | b'-'));
            self.digits()?;
        }
        Some(())
    }

    #[inline(always)]
    pub(super) fn skip_value(&mut self) -> Option<()> {
        match self.peek()? {
            b'"' => {
                self.at += 1;
                self.rest_of_string()
            }
            b'-' | b'0'..=b'9' => self.number(),
            b'n' => self.word(b"null"),
            _ => self.skip_rarer_value(),
        }
    }

    fn skip_rarer_value(&mut self) -> Option<()> {
        match self.byte()? {
            b't' => self.word(b"true"),
            b'f' => self.word(b"false"),
            b'N' => self.word(b"NaN"),
            b'I' => self.word(b"Infinity"),
            b'[' => self.array(Self::skip_value),
            _ => self.object(|scanner, _| scanner.skip_value()),
        }
    }

    /// A value's own text.
    #[inline(always)]
    pub(super) fn value(&mut self) -> Option<&'a str> {
        self.peek()?;
        let start = self.at;
        self.skip_value()?;
        self.text.get(start..self.at)
    }

    #[inline(always)]
    fn sequence(&mut self, opening: u8, closing: u8, mut item: impl FnMut(&mut Self) -> Option<()>) -> Option<()> {
        self.take(opening).filter(|()| self.depth < MAX_DEPTH)?;
        self.depth += 1;
        if self.peek()? != closing {
            loop {
                item(self)?;
                if self.take(b',').is_none() {
                    break;
                }
            }
        }
        self.depth -= 1;
        self.take(closing)
    }

    /// `member` is given each name, and must pass its value.
    #[inline(always)]
    pub(super) fn object(&mut self, mut member: impl FnMut(&mut Self, &str) -> Option<()>) -> Option<()> {
        self.sequence(b'{', b'}', |scanner| {
            let start = scanner.at;
            let unescaped;
            let name = match scanner.plain_string() {
                Some(name) => name,
                None => {
                    unescaped = scanner.escaped_string(start)?;
                    &unescaped
                }
            };
            scanner.take(b':')?;
            member(scanner, name)
        })
    }

    #[cold]
    fn escaped_string(&mut self, start: usize) -> Option<String> {
        self.at = start;
        self.take(b'"')?;
        self.rest_of_string()?;
        serde_json::from_str(self.text.get(start..self.at)?).ok()
    }

    /// `item` must pass one value.
    pub(super) fn array(&mut self, item: impl FnMut(&mut Self) -> Option<()>) -> Option<()> {
        self.sequence(b'[', b']', item)
    }

    /// Passes a `null`, if that is next.
    #[inline(always)]
    pub(super) fn takes_null(&mut self) -> bool {
        self.peek() == Some(b'n') && self.word(b"null").is_some()
    }
}

#[cfg(test)]
mod tests {
    use rand::rngs::SmallRng;
    use rand::seq::IndexedRandom;
    use rand::{Rng, SeedableRng};
    use serde_json::value::RawValue;

    use super::*;

    #[test]
    fn whatever_it_accepts_serde_json_reads_alike() {
        let whole = r#" {"a": -0.5e+10, "a long name, of more than sixteen bytes": "é\"\\\u00e9 and a long text",
            "c":[1,20000000000000000000001,true,false,null,{},[]],"d":{"e":{"f":""}},"g":0} "#;
        let (mut dice, mut accepted) = (SmallRng::seed_from_u64(1), 0);
        for _ in 0..30_000 {
            let mut letters: Vec<char> = whole.chars().collect();
            for _ in 0..dice.random_range(0..3) {
                let at = dice.random_range(0..letters.len());
                let new = b"\"\\{}[],:.-+e0 \n\x01ux".choose(&mut dice).map(|&byte| char::from(byte));
                letters.splice(at..at + dice.random_range(0..2), new.filter(|_| dice.random_bool(0.7)));
            }
            let (text, mut members) = (String::from_iter(letters), std::collections::BTreeMap::new());
            let member = |scanner: &mut Scanner, name: &str| {
                scanner.value().map(|value| _ = members.insert(name.to_owned(), value.to_owned()))
            };
            if Scanner::record(&text, |scanner| scanner.object(member)).is_some() {
                let expected: std::collections::BTreeMap<String, &RawValue> = serde_json::from_str(&text).expect(&text);
                assert!(
                    expected
                        .iter()
                        .map(|(name, value)| (name, value.get()))
                        .eq(members.iter().map(|(name, value)| (name, &value[..]))),
                    "{text}"
                );
                accepted += 1;
            }
        }
        assert!((10_000..25_000).contains(&accepted), "{accepted}");
    }
}
