//! A JSONB value as a tree: how it is normalised, printed and compared.

use std::borrow::Cow;
use std::cmp::Ordering;

use super::scan::{self, Kind};
use super::write_string;
use crate::common::error::{Error, Result};
use crate::common::sqlstate::SqlState;
use crate::common::text::shorten;
use crate::common::work::check_cancelled;

const MAX_DEPTH: usize = 256;
/// A number is written out in full, so this bounds what a short text can grow to.
const MAX_EXPONENT: u32 = 1000;

#[derive(Clone, Debug)]
pub enum Node<'a> {
    Null,
    String(Cow<'a, str>),
    /// Without an exponent.
    Number(Cow<'a, str>),
    Boolean(bool),
    Array(Vec<Self>),
    Object(Vec<(Cow<'a, str>, Self)>),
}

/// Shorter keys come first.
fn key_order(left: &str, right: &str) -> Ordering {
    (left.len(), left).cmp(&(right.len(), right))
}

/// As PostgreSQL's NUMERIC prints it, which keeps the zeros that end a fraction.
fn plain_number(written: &str) -> Result<Cow<'_, str>> {
    let (mantissa, exponent) = written.split_once(['e', 'E']).unwrap_or((written, "0"));
    let is_zero = !mantissa.contains(|digit| matches!(digit, '1'..='9'));
    let unsigned = mantissa.trim_start_matches('-');
    if mantissa.len() == written.len() {
        return Ok(if is_zero { unsigned } else { written }.into());
    }
    let Some(exponent) = exponent.parse::<i32>().ok().filter(|exponent| exponent.unsigned_abs() <= MAX_EXPONENT) else {
        let error = Error::new(format!("the exponent of {} is too large for JSONB", shorten(written, 40)));
        return Err(error.of(SqlState::Overflow));
    };
    let (whole, fraction) = unsigned.split_once('.').unwrap_or((unsigned, ""));
    let scale = fraction.len() as i64 - i64::from(exponent);
    let zeros = "0".repeat(usize::try_from(-scale).unwrap_or(0));
    let scale = usize::try_from(scale).unwrap_or(0);
    let digits = format!("{whole}{fraction}{zeros}");
    let digits = digits.trim_start_matches('0');
    let digits = "0".repeat((scale + 1).saturating_sub(digits.len())) + digits;
    let (whole, fraction) = digits.split_at(digits.len() - scale);
    let sign = if mantissa.starts_with('-') && !is_zero { "-" } else { "" };
    Ok(format!("{sign}{whole}{}{fraction}", if scale > 0 { "." } else { "" }).into())
}

impl<'a> Node<'a> {
    /// Of a valid text.
    pub fn parse(text: &'a str) -> Result<Self> {
        Self::parse_at(text.trim_ascii(), 0, true)
    }

    /// The same, but with each object's members as they are written, and numbers too.
    pub fn parse_as_written(text: &'a str) -> Result<Self> {
        Self::parse_at(text.trim_ascii(), 0, false)
    }

    fn parse_at(text: &'a str, depth: usize, normalises: bool) -> Result<Self> {
        if depth > MAX_DEPTH {
            let error = Error::new(format!("a JSON value is nested more than {MAX_DEPTH} levels deep"));
            return Err(error.of(SqlState::OverLimit));
        }
        let inner = |text| stacker::maybe_grow(64 << 10, 1 << 20, || Self::parse_at(text, depth + 1, normalises));
        Ok(match Kind::of(text) {
            Kind::Null => Self::Null,
            Kind::String => Self::String(scan::unquoted(text)?),
            Kind::Number if normalises => Self::Number(plain_number(text)?),
            Kind::Number => Self::Number(text.into()),
            Kind::Boolean => Self::Boolean(text.starts_with('t')),
            Kind::Array => Self::Array(scan::elements(text)?.into_iter().map(inner).collect::<Result<_>>()?),
            Kind::Object => {
                let members = scan::members(text)?.into_iter().map(|(key, value)| Ok((key, inner(value)?)));
                let members = members.collect::<Result<_>>()?;
                if normalises { Self::object(members) } else { Self::Object(members) }
            }
        })
    }

    /// Of repeated keys, the last stays.
    pub fn object(mut members: Vec<(Cow<'a, str>, Self)>) -> Self {
        members.reverse();
        members.sort_by(|left, right| key_order(&left.0, &right.0));
        members.dedup_by(|next, kept| next.0 == kept.0);
        Self::Object(members)
    }

    /// Where an object has a key, or else where it belongs.
    pub fn find(members: &[(Cow<str>, Self)], key: &str) -> Result<usize, usize> {
        members.binary_search_by(|(own, _)| key_order(own, key))
    }

    pub fn is_scalar(&self) -> bool {
        !matches!(self, Self::Array(_) | Self::Object(_))
    }

    /// `space` follows each comma and colon. With an `indent`, each value has a line of its own.
    pub fn write(&self, space: &str, indent: Option<usize>, out: &mut String) {
        let inner = indent.map(|indent| indent + 4);
        let begin_item = |at: usize, indent: Option<usize>, out: &mut String| {
            out.push_str(if at > 0 { "," } else { "" });
            match indent {
                Some(indent) => out.extend(std::iter::once('\n').chain(std::iter::repeat_n(' ', indent))),
                None if at > 0 => out.push_str(space),
                None => {}
            }
        };
        match self {
            Self::Null => out.push_str("null"),
            Self::String(text) => write_string(text, out),
            Self::Number(digits) => out.push_str(digits),
            Self::Boolean(truth) => out.push_str(if *truth { "true" } else { "false" }),
            Self::Array(items) => {
                out.push('[');
                for (at, item) in items.iter().enumerate() {
                    begin_item(at, inner, out);
                    item.write(space, inner, out);
                }
                begin_item(0, indent, out);
                out.push(']');
            }
            Self::Object(members) => {
                out.push('{');
                for (at, (key, value)) in members.iter().enumerate() {
                    begin_item(at, inner, out);
                    write_string(key, out);
                    out.push(':');
                    out.push_str(space);
                    value.write(space, inner, out);
                }
                begin_item(0, indent, out);
                out.push('}');
            }
        }
    }

    /// Bytes that compare as PostgreSQL compares JSONB: by kind, then by length, then by what is inside.
    pub fn sort_key(&self) -> Vec<u8> {
        let mut key = Vec::new();
        // At the top, an empty array comes before everything.
        if !matches!(self, Self::Array(items) if items.is_empty()) {
            self.write_key(&mut key);
        }
        key
    }

    fn write_key(&self, key: &mut Vec<u8>) {
        let with_length = |tag: u8, len: usize, key: &mut Vec<u8>| {
            key.push(tag);
            key.extend((len as u32).to_be_bytes());
        };
        let text = |text: &str, key: &mut Vec<u8>| key.extend([1].into_iter().chain(text.bytes()).chain([0]));
        match self {
            Self::Null => key.push(0),
            Self::String(own) => text(own, key),
            Self::Number(digits) => {
                let unsigned = digits.trim_start_matches('-');
                let (whole, fraction) = unsigned.split_once('.').unwrap_or((unsigned, ""));
                let is_negative = unsigned.len() < digits.len();
                let start = key.len() + 1;
                with_length(if is_negative { 2 } else { 3 }, whole.len(), key);
                key.extend(whole.bytes().chain(fraction.trim_end_matches('0').bytes()).chain([0]));
                if is_negative {
                    key[start..].iter_mut().for_each(|byte| *byte = !*byte);
                }
            }
            Self::Boolean(truth) => key.push(4 + u8::from(*truth)),
            Self::Array(items) => {
                with_length(6, items.len(), key);
                items.iter().for_each(|item| item.write_key(key));
            }
            Self::Object(members) => {
                with_length(7, members.len(), key);
                for (name, value) in members {
                    text(name, key);
                    value.write_key(key);
                }
            }
        }
    }

    /// `@>`. At the top, an array also contains each of its scalars.
    pub fn contains(&self, other: &Self) -> Result<bool> {
        match self {
            Self::Array(_) if other.is_scalar() => self.holds(&Self::Array(vec![other.clone()])),
            _ => self.holds(other),
        }
    }

    fn holds(&self, other: &Self) -> Result<bool> {
        match (self, other) {
            (Self::Object(own), Self::Object(members)) => {
                for (key, value) in members {
                    if !Self::find(own, key).map_or(Ok(false), |at| own[at].1.holds(value))? {
                        return Ok(false);
                    }
                }
                Ok(true)
            }
            (Self::Array(own), Self::Array(items)) => {
                let (scalars, containers): (Vec<&Self>, Vec<&Self>) = own.iter().partition(|item| item.is_scalar());
                let scalars: hashbrown::HashSet<Vec<u8>> = scalars.into_iter().map(Self::sort_key).collect();
                for item in items {
                    check_cancelled()?;
                    let is_held = match item.is_scalar() {
                        true => scalars.contains(&item.sort_key()),
                        false => containers
                            .iter()
                            .try_fold(false, |is_held, own| Ok::<_, Error>(is_held || own.holds(item)?))?,
                    };
                    if !is_held {
                        return Ok(false);
                    }
                }
                Ok(true)
            }
            _ => Ok(self.is_scalar() && other.is_scalar() && self.sort_key() == other.sort_key()),
        }
    }
}

impl std::fmt::Display for Node<'_> {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        let mut text = String::new();
        self.write(" ", None, &mut text);
        f.write_str(&text)
    }
}
