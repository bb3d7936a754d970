//! The options of a client's COPY, checked against one another and against its columns.

use arrow::datatypes::Schema;

use crate::catalog::{boolean, choice, invalid};
use crate::common::error::{Error, Result};
use crate::common::sqlstate::SqlState;
use crate::sql::{CopyValue, Name, OptionValue};

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Format {
    Text,
    Csv,
    Binary,
    /// One object a line.
    Json,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Direction {
    In,
    Out,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Header {
    Absent,
    Present,
    /// It must name the columns.
    Matching,
}

pub(super) struct CopyOptions {
    pub format: Format,
    pub header: Header,
    pub delimiter: u8,
    pub null: String,
    pub quote: u8,
    pub escape: u8,
    /// These three are by column.
    pub force_quote: Vec<bool>,
    pub force_not_null: Vec<bool>,
    pub force_null: Vec<bool>,
}

const FORMATS: [(&str, Format); 4] =
    [("text", Format::Text), ("csv", Format::Csv), ("binary", Format::Binary), ("json", Format::Json)];
const HEADERS: [(&str, Header); 7] = [
    ("true", Header::Present),
    ("on", Header::Present),
    ("1", Header::Present),
    ("false", Header::Absent),
    ("off", Header::Absent),
    ("0", Header::Absent),
    ("match", Header::Matching),
];
const KEYS: [&str; 11] = [
    "format",
    "encoding",
    "freeze",
    "header",
    "delimiter",
    "null",
    "quote",
    "escape",
    "force_quote",
    "force_not_null",
    "force_null",
];

fn applies(key: &str, format: Format, direction: Direction) -> bool {
    match key {
        "freeze" => direction == Direction::In,
        "header" | "delimiter" | "null" => matches!(format, Format::Text | Format::Csv),
        "quote" | "escape" => format == Format::Csv,
        "force_quote" => format == Format::Csv && direction == Direction::Out,
        "force_not_null" | "force_null" => format == Format::Csv && direction == Direction::In,
        _ => true,
    }
}

/// The options as they were written.
struct Given<'a>(&'a [(Name, CopyValue)]);

impl Given<'_> {
    fn find(&self, key: &str) -> Option<&(Name, CopyValue)> {
        self.0.iter().find(|(name, _)| name.text == key)
    }

    fn text(&self, key: &str) -> Result<Option<&OptionValue>> {
        match self.find(key) {
            None => Ok(None),
            Some((_, CopyValue::Text(value))) => Ok(Some(value)),
            Some((key, _)) => Err(Error::new(format!("`{key}` takes one value")).of(SqlState::Syntax).at(key.span)),
        }
    }

    fn character(&self, key: &str, default: u8) -> Result<u8> {
        self.text(key)?.map_or(Ok(default), |value| match value.text.as_bytes() {
            [byte] if !b"\r\n\0".contains(byte) => Ok(*byte),
            _ => Err(invalid(key, value, "one ASCII character that is no line break")),
        })
    }

    /// For each column, whether the option names it.
    fn columns(&self, key: &str, columns: &Schema) -> Result<Vec<bool>> {
        let mut are_named = vec![false; columns.fields().len()];
        match self.find(key) {
            None => {}
            Some((_, CopyValue::AllColumns)) => are_named.fill(true),
            Some((_, CopyValue::Columns(names))) => {
                for name in names {
                    let unknown = |_| {
                        Error::new(format!("this COPY has no column `{name}`"))
                            .of(SqlState::UnknownColumn)
                            .at(name.span)
                    };
                    are_named[columns.index_of(&name.text).map_err(unknown)?] = true;
                }
            }
            Some((_, CopyValue::Text(value))) => return Err(invalid(key, value, "columns in brackets, or *")),
        }
        Ok(are_named)
    }

    fn check_keys(&self, format: Format, direction: Direction) -> Result<()> {
        let known: Vec<&str> = KEYS.into_iter().filter(|key| applies(key, format, direction)).collect();
        for (at, (key, value)) in self.0.iter().enumerate() {
            if self.0[..at].iter().any(|(earlier, _)| earlier.text == key.text) {
                return Err(Error::new(format!("`{key}` is given twice")).of(SqlState::Syntax).at(key.span));
            }
            let is_off = matches!(value, CopyValue::Text(value) if key.text == "header" && header(value).ok() == Some(Header::Absent));
            if !known.contains(&key.text.as_str()) && !is_off {
                let state = if KEYS.contains(&key.text.as_str()) { SqlState::Unsupported } else { SqlState::Syntax };
                let error = Error::new(format!("this COPY has no option `{key}`")).of(state).at(key.span);
                return Err(error.help(format!("its options are {}", known.join(", "))));
            }
        }
        Ok(())
    }
}

fn header(value: &OptionValue) -> Result<Header> {
    choice("header", value, &HEADERS)
}

impl CopyOptions {
    pub(super) fn parse(options: &[(Name, CopyValue)], direction: Direction, columns: &Schema) -> Result<Self> {
        let given = Given(options);
        let formats = if direction == Direction::In { &FORMATS[..3] } else { &FORMATS };
        let format = given.text("format")?.map_or(Ok(Format::Text), |value| choice("format", value, formats))?;
        given.check_keys(format, direction)?;
        if let Some(encoding) = given.text("encoding")? {
            choice("encoding", encoding, &[("utf8", ()), ("utf-8", ()), ("unicode", ())])?;
        }
        // There is nothing to freeze.
        if let Some(freeze) = given.text("freeze")? {
            boolean("freeze", freeze)?;
        }
        let (delimiter, null) = if format == Format::Csv { (b',', "") } else { (b'\t', "\\N") };
        let quote = given.character("quote", b'"')?;
        let options = Self {
            format,
            header: given.text("header")?.map_or(Ok(Header::Absent), header)?,
            delimiter: given.character("delimiter", delimiter)?,
            null: given.text("null")?.map_or(null, |null| &null.text).to_owned(),
            quote,
            escape: given.character("escape", quote)?,
            force_quote: given.columns("force_quote", columns)?,
            force_not_null: given.columns("force_not_null", columns)?,
            force_null: given.columns("force_null", columns)?,
        };
        options.check(direction).map(|()| options)
    }

    fn check(&self, direction: Direction) -> Result<()> {
        let is_csv = self.format == Format::Csv;
        let in_null = |byte: u8| self.null.as_bytes().contains(&byte);
        let is_escaped = matches!(self.delimiter, b'\\' | b'.' | b'a'..=b'z' | b'0'..=b'9');
        let faults = [
            (
                !is_csv && is_escaped,
                "the text format's delimiter cannot be a backslash, a dot, a digit or a small letter",
            ),
            (is_csv && self.delimiter == self.quote, "the delimiter and the quote must differ"),
            (
                [b'\r', b'\n', self.delimiter].into_iter().any(in_null) || is_csv && in_null(self.quote),
                "the text for NULL cannot hold the delimiter, the quote or a line break",
            ),
            (self.header == Header::Matching && direction == Direction::Out, "only COPY FROM takes HEADER match"),
        ];
        let fault = faults.into_iter().find(|(is_present, _)| *is_present);
        fault.map_or(Ok(()), |(_, fault)| Err(Error::new(fault).of(SqlState::BadSetting)))
    }
}
