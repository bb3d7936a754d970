//! Characters and their case. As in PostgreSQL, one letter always becomes one: `upper('ß')` is `ß`.

use std::sync::{Arc, LazyLock};

use arrow::array::{Array, ArrayRef, AsArray, StringArray};
use arrow::buffer::{Buffer, OffsetBuffer};
use regex::Regex;

use super::{bad_argument, written};
use crate::common::error::{Explained, Result};
use crate::plan::functions::arguments::Arguments;
use crate::plan::functions::overload::{Overload, borrowed, function};

pub(super) fn overloads() -> Vec<Overload> {
    vec![
        function("lower(text) -> text", |arguments| recase(arguments, <[u8]>::to_ascii_lowercase, lower))
            .infallible()
            .about("The text in lower case."),
        function("upper(text) -> text", |arguments| recase(arguments, <[u8]>::to_ascii_uppercase, upper))
            .infallible()
            .about("The text in upper case."),
        function("initcap(text) -> text", initcap)
            .infallible()
            .about("The text with each word's first letter in upper case, and the others in lower case."),
        borrowed("ascii(text) -> integer", "ascii").infallible().about("The code point of the first character."),
        function("chr(bigint) -> text", chr).about("The character with this code point."),
    ]
}

fn lower(letter: char) -> char {
    letter.to_lowercase().next().unwrap_or(letter)
}

fn upper(letter: char) -> char {
    let mut capitals = letter.to_uppercase();
    if capitals.len() == 1 {
        return capitals.next().unwrap_or(letter);
    }
    // Of the letters that Unicode spells out, only Greek ones with an iota beneath also have a single capital.
    let distance = match letter {
        'ᾀ'..='ᾇ' | 'ᾐ'..='ᾗ' | 'ᾠ'..='ᾧ' => 8,
        'ᾳ' | 'ῃ' | 'ῳ' => 9,
        _ => 0,
    };
    char::from_u32(u32::from(letter) + distance).unwrap_or(letter)
}

fn recase(arguments: &Arguments, of_ascii: fn(&[u8]) -> Vec<u8>, of_letter: fn(char) -> char) -> Result<ArrayRef> {
    let texts = arguments.array(0)?;
    let texts = texts.as_string::<i32>();
    let bytes = &texts.value_data()[texts.offsets()[0] as usize..texts.offsets()[texts.len()] as usize];
    if bytes.is_ascii() {
        let offsets = OffsetBuffer::from_lengths(texts.offsets().lengths());
        let recased = StringArray::try_new(offsets, Buffer::from_vec(of_ascii(bytes)), texts.nulls().cloned());
        return Ok(Arc::new(recased.explained()?));
    }
    written(arguments, |row, text| {
        text.extend(texts.value(row).chars().map(of_letter));
        Ok(texts.is_valid(row))
    })
}

/// Fractions and raised digits are numeric, but are no part of a word.
fn is_in_word(character: char) -> bool {
    static DIGIT: LazyLock<Regex> = LazyLock::new(|| Regex::new(r"\d").expect("the pattern is valid"));
    character.is_ascii_digit()
        || character.is_alphabetic()
        || character.is_numeric() && DIGIT.is_match(character.encode_utf8(&mut [0; 4]))
}

fn initcap(arguments: &Arguments) -> Result<ArrayRef> {
    let texts = arguments.read::<&str>(0);
    written(arguments, |row, capitalised| {
        let Some(text) = texts.get(row) else { return Ok(false) };
        let mut follows_letter = false;
        for character in text.chars() {
            capitalised.push(if follows_letter { lower(character) } else { upper(character) });
            follows_letter = is_in_word(character);
        }
        Ok(true)
    })
}

fn chr(arguments: &Arguments) -> Result<ArrayRef> {
    arguments.map1(|code: i64| {
        let character = u32::try_from(code).ok().filter(|&code| code > 0).and_then(char::from_u32);
        character.map(String::from).ok_or_else(|| bad_argument(format!("chr has no character with the code {code}")))
    })
}
