//! Tells CSV's delimiter from its first records.

use super::Punctuation;
use super::header::RECORDS_SAMPLED;
use super::scan::Records;
use crate::catalog::Quoting;

pub(super) const DELIMITERS: [u8; 4] = [b',', b'\t', b';', b'|'];

/// The delimiter that cuts the most records into the same number of fields, and that into the most.
pub fn likeliest_delimiter(bytes: &[u8], quoting: Quoting) -> u8 {
    let end = memchr::memchr_iter(b'\n', bytes).take(RECORDS_SAMPLED).last().map_or(0, |at| at + 1);
    let score = |&delimiter: &u8| {
        let records = Records::scan(&bytes[..end], Punctuation { delimiter, quoting });
        let sound = records.records().filter(|fields| !records.bytes_of(fields).trim_ascii().is_empty());
        let widths: Vec<usize> =
            sound.map(|fields| if records.has_stray_quote(&fields) { 0 } else { fields.len() }).collect();
        let agreeing = |width: usize| (widths.iter().filter(|&&other| other == width).count(), width);
        let best = widths.iter().filter(|&&width| width > 1).map(|&width| agreeing(width)).max()?;
        // One column of decimal commas, under its name, is not two columns.
        let is_decimal_comma = delimiter == b',' && best.1 == 2 && widths[0] == 1 && {
            let mut rest = bytes[..end].splitn(2, |&byte| byte == b'\n').skip(1).flatten();
            rest.all(|byte| byte.is_ascii_digit() || b",.- \r\n".contains(byte))
        };
        // With decimal commas and no header, commas can cut as evenly as the real delimiter does.
        (2 * best.0 >= widths.len() && !is_decimal_comma).then_some((
            best.0,
            delimiter != b',' && commas_are_decimal(&bytes[..end]),
            best.1,
        ))
    };
    let best = DELIMITERS.into_iter().rev().max_by_key(score).filter(|best| score(best).is_some());
    best.unwrap_or(if bytes[..end].contains(&b',') && commas_are_decimal(&bytes[..end]) && is_one_name(bytes) {
        b';'
    } else {
        b','
    })
}

fn commas_are_decimal(bytes: &[u8]) -> bool {
    memchr::memchr_iter(b',', bytes)
        .all(|at| at > 0 && bytes[at - 1].is_ascii_digit() && bytes.get(at + 1).is_some_and(u8::is_ascii_digit))
}

fn is_one_name(bytes: &[u8]) -> bool {
    !bytes.iter().take_while(|&&byte| byte != b'\n').any(|byte| DELIMITERS.contains(byte))
}
