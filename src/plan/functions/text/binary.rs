//! Functions of bytes: their parts, digests and encodings.

use std::sync::Arc;

use arrow::array::{ArrayRef, FixedSizeBinaryBuilder};
use arrow::datatypes::DataType;
use base64::Engine;
use base64::engine::{DecodePaddingMode, GeneralPurpose, GeneralPurposeConfig};

use super::slice::{bit_length, extent, overlaid};
use super::{bad_argument, preceding};
use crate::common::error::{Error, Explained, Result};
use crate::common::sqlstate::SqlState;
use crate::common::text::shorten;
use crate::plan::functions::arguments::Arguments;
use crate::plan::functions::growth::Growth;
use crate::plan::functions::overload::{Operand, Overload, borrowed, function};
use crate::repr::bytes::{from_escaped, from_hex};
use crate::repr::types::sql_name;

const BASE64: GeneralPurpose = GeneralPurpose::new(
    &base64::alphabet::STANDARD,
    GeneralPurposeConfig::new()
        .with_decode_allow_trailing_bits(true)
        .with_decode_padding_mode(DecodePaddingMode::Indifferent),
);
/// These make one of MIME's lines of 76 characters.
const BYTES_PER_LINE: usize = 57;

pub(super) fn overloads() -> Vec<Overload> {
    [parts(), digests(), encodings()].concat()
}

fn parts() -> Vec<Overload> {
    let length = |arguments: &Arguments| arguments.map1(|bytes: &[u8]| Ok(bytes.len() as i32));
    let mut overloads = vec![
        function("||(bytea, bytea) -> bytea", |arguments| {
            arguments.map2(|left: &[u8], right: &[u8]| Ok([left, right].concat()))
        })
        .infallible(),
        function("length(bytea) -> integer", length).infallible(),
        function("octet_length(bytea) -> integer", length).infallible(),
        function("bit_length(bytea) -> integer", |arguments| arguments.map1(bit_length)),
        function("strpos(bytea, bytea) -> integer", |arguments| {
            arguments.map2(|bytes, sought| Ok(memchr::memmem::find(bytes, sought).map_or(0, |at| at as i32 + 1)))
        })
        .also_called("position")
        .infallible(),
        function("overlay(bytea, bytea, bigint) -> bytea", |arguments| {
            arguments.map3(|bytes, new: &[u8], start| overlay(bytes, new, start, new.len() as i64))
        }),
        function("overlay(bytea, bytea, bigint, bigint) -> bytea", |arguments| arguments.map4(overlay)),
        function("btrim(bytea, bytea) -> bytea", |arguments| trim(arguments, true, true)).infallible(),
        function("ltrim(bytea, bytea) -> bytea", |arguments| trim(arguments, true, false)).infallible(),
        function("rtrim(bytea, bytea) -> bytea", |arguments| trim(arguments, false, true)).infallible(),
        function("get_byte(bytea, bigint) -> integer", |arguments| {
            arguments.map2(|bytes: &[u8], at| Ok(i32::from(bytes[index(at, bytes.len())?])))
        })
        .about("The byte at an index from 0."),
        function("set_byte(bytea, bigint, bigint) -> bytea", |arguments| arguments.map3(set_byte))
            .about("Replaces the byte at an index from 0."),
        function("get_bit(bytea, bigint) -> integer", |arguments| {
            arguments
                .map2(|bytes: &[u8], at| index(at, bytes.len() * 8).map(|at| i32::from(bytes[at / 8] >> (at % 8) & 1)))
        })
        .about("The bit at an index from 0, counting from the lowest of each byte."),
    ];
    for name in ["substring", "substr"] {
        let from = function(format!("{name}(bytea, bigint) -> bytea"), |arguments| {
            arguments.map2(|bytes, start| Ok(split(bytes, preceding(start)).1))
        });
        let counted = function(format!("{name}(bytea, bigint, bigint) -> bytea"), |arguments| {
            arguments.map3(|bytes, start, count| {
                let (skipped, taken) = extent(start, count)?;
                Ok(split(split(bytes, skipped).1, taken).0)
            })
        });
        overloads.extend([from.infallible(), counted]);
    }
    overloads
}

fn digests() -> Vec<Overload> {
    let mut overloads = vec![
        borrowed("md5(text) -> text", "md5").infallible().about("The MD5 digest, in hexadecimal."),
        borrowed("md5(bytea) -> text", "md5").infallible(),
        function("gen_random_uuid() -> uuid", random_uuids).volatile().about("A random UUID, of version 4."),
    ];
    for (name, description) in [
        ("sha224", "The SHA-224 digest."),
        ("sha256", "The SHA-256 digest."),
        ("sha384", "The SHA-384 digest."),
        ("sha512", "The SHA-512 digest."),
    ] {
        overloads.push(borrowed(format!("{name}(bytea) -> bytea"), name).infallible().about(description));
        overloads.push(
            borrowed(format!("{name}(any) -> bytea"), name).infallible().typed(|all| of_text(all, DataType::Binary)),
        );
    }
    overloads
}

fn encodings() -> Vec<Overload> {
    vec![
        function("encode(bytea, text) -> text", |arguments| arguments.map2(encode))
            .growing(Growth::Linear(4))
            .about("Bytes as text, in hex, base64 or escape. base64pad is base64 on one line."),
        function("encode(any, text) -> text", |arguments| {
            arguments.map2(|text: &str, format| encode(text.as_bytes(), format))
        })
        .typed(|operands| of_text(operands, DataType::Utf8))
        .growing(Growth::Linear(4)),
        function("decode(text, text) -> bytea", |arguments| arguments.map2(decode))
            .about("The bytes that a text stands for, in hex, base64 or escape."),
        function("decode(bytea, text) -> bytea", |arguments| {
            arguments.map2(|text, format| decode(utf8(text)?, format))
        }),
        function("to_base64(text) -> text", |arguments| arguments.map1(|text: &str| Ok(BASE64.encode(text))))
            .infallible()
            .growing(Growth::Linear(2))
            .about("A text or bytes in base64, on one line."),
        function("to_base64(bytea) -> text", |arguments| arguments.map1(|bytes: &[u8]| Ok(BASE64.encode(bytes))))
            .infallible()
            .growing(Growth::Linear(2)),
        function("from_base64(text) -> text", |arguments| {
            arguments.map1(|text| utf8(&decode(text, "base64pad")?).map(str::to_owned))
        })
        .about("The text that base64 stands for."),
        function("convert_to(text, text) -> bytea", |arguments| {
            arguments.map2(|text: &str, encoding| check_encoding(encoding).map(|()| text.as_bytes()))
        })
        .about("The bytes of a text in an encoding, which must be UTF8."),
        function("convert_from(bytea, text) -> text", |arguments| {
            arguments.map2(|bytes, encoding| check_encoding(encoding).and_then(|()| utf8(bytes)))
        })
        .about("The text of bytes in an encoding, which must be UTF8."),
        function("to_hex(integer) -> text", |arguments| arguments.map1(|number: i32| Ok(format!("{number:x}"))))
            .infallible()
            .about("An integer in hexadecimal."),
        borrowed("to_hex(bigint) -> text", "to_hex").infallible(),
    ]
}

/// DataFusion's forms that take text for bytes are declared with `any`, so that a literal such as `'\x01'` is still
/// read as a BYTEA.
fn of_text(operands: &[Operand], result: DataType) -> Result<DataType> {
    match &operands[0].data_type {
        DataType::Utf8 => Ok(result),
        other => {
            Err(Error::new(format!("BYTEA or VARCHAR is needed, not {}", sql_name(other))).of(SqlState::WrongType))
        }
    }
}

fn split(bytes: &[u8], count: usize) -> (&[u8], &[u8]) {
    bytes.split_at(count.min(bytes.len()))
}

fn overlay(bytes: &[u8], new: &[u8], start: i64, count: i64) -> Result<Vec<u8>> {
    let (kept, resumed) = overlaid(start, count)?;
    Ok([split(bytes, kept).0, new, split(bytes, resumed).1].concat())
}

fn trim(arguments: &Arguments, trims_start: bool, trims_end: bool) -> Result<ArrayRef> {
    arguments.map2(|bytes: &[u8], removed: &[u8]| {
        let mut is_removed = [false; 256];
        for &byte in removed {
            is_removed[usize::from(byte)] = true;
        }
        let rest = &bytes[bytes.iter().take_while(|&&byte| trims_start && is_removed[usize::from(byte)]).count()..];
        let trailing = rest.iter().rev().take_while(|&&byte| trims_end && is_removed[usize::from(byte)]).count();
        Ok(&rest[..rest.len() - trailing])
    })
}

fn index(at: i64, count: usize) -> Result<usize> {
    let within = usize::try_from(at).ok().filter(|&at| at < count);
    within.ok_or_else(|| bad_argument(format!("the index {at} is outside the BYTEA")).help("indexes count from 0"))
}

fn set_byte(bytes: &[u8], at: i64, value: i64) -> Result<Vec<u8>> {
    let mut changed = bytes.to_vec();
    changed[index(at, bytes.len())?] = value as u8;
    Ok(changed)
}

fn random_uuids(arguments: &Arguments) -> Result<ArrayRef> {
    let mut uuids = FixedSizeBinaryBuilder::with_capacity(arguments.rows, 16);
    for _ in 0..arguments.rows {
        uuids.append_value(uuid::Uuid::new_v4()).explained()?;
    }
    Ok(Arc::new(uuids.finish()))
}

enum Format {
    Hex,
    Base64,
    /// DataFusion's `base64pad`. It is read with or without its padding.
    UnwrappedBase64,
    Escape,
}

fn format_named(name: &str) -> Result<Format> {
    let formats = [
        ("hex", Format::Hex),
        ("base64", Format::Base64),
        ("base64pad", Format::UnwrappedBase64),
        ("escape", Format::Escape),
    ];
    let format = formats.into_iter().find(|(known, _)| known.eq_ignore_ascii_case(name)).map(|(_, format)| format);
    format.ok_or_else(|| {
        bad_argument(format!("there is no encoding '{}'", shorten(name, 40))).help("use hex, base64 or escape")
    })
}

fn encode(bytes: &[u8], format: &str) -> Result<String> {
    let mut text = String::new();
    match format_named(format)? {
        Format::Hex => text = hex::encode(bytes),
        Format::UnwrappedBase64 => text = BASE64.encode(bytes),
        Format::Base64 => {
            for line in bytes.chunks(BYTES_PER_LINE) {
                BASE64.encode_string(line, &mut text);
                if line.len() == BYTES_PER_LINE {
                    text.push('\n');
                }
            }
        }
        Format::Escape => {
            for &byte in bytes {
                match byte {
                    b'\\' => text.push_str("\\\\"),
                    1..128 => text.push(byte.into()),
                    _ => text.push_str(&format!("\\{byte:03o}")),
                }
            }
        }
    }
    Ok(text)
}

fn decode(text: &str, format: &str) -> Result<Vec<u8>> {
    let digits = || text.replace([' ', '\t', '\n', '\r'], "");
    let bytes = match format_named(format)? {
        Format::Hex => from_hex(text),
        Format::Escape => from_escaped(text),
        Format::Base64 => Some(digits()).filter(|digits| digits.len() % 4 == 0).and_then(|all| BASE64.decode(all).ok()),
        Format::UnwrappedBase64 => BASE64.decode(digits()).ok(),
    };
    bytes.ok_or_else(|| bad_argument(format!("'{}' is not in the encoding {format}", shorten(text, 40))))
}

fn check_encoding(name: &str) -> Result<()> {
    let letters = || name.bytes().filter(u8::is_ascii_alphanumeric).map(|letter| letter.to_ascii_lowercase());
    match letters().eq(*b"utf8") || letters().eq(*b"unicode") {
        true => Ok(()),
        false => Err(Error::unsupported(format!("the encoding '{}'", shorten(name, 40))).help("use UTF8")),
    }
}

/// PostgreSQL's text has no zero byte.
fn utf8(bytes: &[u8]) -> Result<&str> {
    let text = str::from_utf8(bytes).ok().filter(|text| !text.contains('\0'));
    text.ok_or_else(|| Error::new("these bytes are not text in UTF-8").of(SqlState::NotUtf8))
}
