//! The one error type: what is wrong, where, and the likely fix.

use std::any::Any;
use std::fmt;

use arrow::error::ArrowError;
use datafusion_common::DataFusionError;
use sqlparser::tokenizer::Span;
use unicode_width::UnicodeWidthStr;

use crate::common::sqlstate::SqlState;
use crate::common::text;

/// The result of anything in plait that can fail.
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// Why a statement or a query failed. Its `Display` form is written for the person at the shell.
#[derive(Clone, Debug)]
pub struct Error(Box<Details>);

#[derive(Clone, Debug)]
struct Details {
    message: String,
    help: Option<String>,
    span: Option<Span>,
    excerpt: Option<String>,
    state: Option<SqlState>,
}

impl Error {
    pub(crate) fn new(message: impl Into<String>) -> Self {
        Self(Box::new(Details { message: message.into(), help: None, span: None, excerpt: None, state: None }))
    }

    /// Says what kind of error it is, unless that is known already.
    pub(crate) fn of(mut self, state: SqlState) -> Self {
        self.0.state.get_or_insert(state);
        self
    }

    pub(crate) fn state(&self) -> SqlState {
        self.0.state.unwrap_or(SqlState::BadStatement)
    }

    pub(crate) fn advice(&self) -> Option<&str> {
        self.0.help.as_deref()
    }

    pub(crate) fn span(&self) -> Option<Span> {
        self.0.span
    }

    /// Refuses, by name, SQL that plait cannot run.
    pub(crate) fn unsupported(what: impl fmt::Display) -> Self {
        Self::new(format!("{what} is not supported")).of(SqlState::Unsupported)
    }

    /// Reports a broken invariant, which stops one query and nothing else.
    pub(crate) fn internal(what: impl fmt::Display) -> Self {
        Self::new(format!("internal error: {what}"))
            .help("this is a bug in plait; please report it")
            .of(SqlState::Internal)
    }

    pub(crate) fn from_panic(payload: &(dyn Any + Send)) -> Self {
        let literal = payload.downcast_ref::<&str>().copied();
        let formatted = payload.downcast_ref::<String>().map(String::as_str);
        Self::internal(literal.or(formatted).unwrap_or("a panic"))
    }

    pub(crate) fn dropped(relation: &str) -> Self {
        Self::new(format!("`{relation}` was dropped")).of(SqlState::UnknownRelation)
    }

    pub(crate) fn interrupted() -> Self {
        Self::new("interrupted").of(SqlState::Cancelled)
    }

    pub(crate) fn overflow(what: impl fmt::Display) -> Self {
        Self::new(format!("numeric overflow in {what}"))
            .help("cast the operands to a wider type, such as DECIMAL(38,0) or DOUBLE")
            .of(SqlState::Overflow)
    }

    pub(crate) fn help(mut self, help: impl Into<String>) -> Self {
        self.0.help = Some(help.into());
        self
    }

    /// Adds advice after any that it has.
    pub(crate) fn also_help(mut self, more: &str) -> Self {
        self.0.help = Some(self.0.help.take().map_or_else(|| more.to_owned(), |first| format!("{first}; {more}")));
        self
    }

    /// Suggests the known name nearest to `wrong`, if any is near.
    pub(crate) fn suggest<S: AsRef<str>>(self, wrong: &str, known: impl IntoIterator<Item = S>) -> Self {
        match text::nearest(wrong, known) {
            Some(name) => self.help(format!("did you mean `{name}`?")),
            None => self,
        }
    }

    /// Points at a place in the statement, unless the error already points somewhere.
    pub(crate) fn at(mut self, span: Span) -> Self {
        if span.start.line > 0 {
            self.0.span.get_or_insert(span);
        }
        self
    }

    /// Says what was being done, and forgets any place: that belongs to another statement's text.
    pub(crate) fn context(mut self, context: impl fmt::Display) -> Self {
        self.0.message = format!("{context}: {}", self.0.message);
        self.0.span = None;
        self
    }

    /// Draws the place that the error points at, given the statement's text.
    pub(crate) fn in_statement(mut self, sql: &str) -> Self {
        if let Some(span) = self.0.span.take() {
            let masked = crate::common::secrets::masked(sql);
            self.0.excerpt = excerpt(&masked, span);
        }
        self
    }

    /// What is wrong, without the excerpt of SQL and the advice.
    pub fn message(&self) -> &str {
        &self.0.message
    }

    /// Whether the statement was stopped by an [`Interrupt`](crate::Interrupt).
    pub fn is_interrupted(&self) -> bool {
        self.0.state == Some(SqlState::Cancelled)
    }
}

fn excerpt(sql: &str, span: Span) -> Option<String> {
    const SHOWN_BEFORE: usize = 60;
    const SHOWN: usize = 90;
    let line: Vec<char> = sql.lines().nth(span.start.line as usize - 1)?.chars().collect();
    let start = (span.start.column as usize).saturating_sub(1).min(line.len());
    let from = start.saturating_sub(SHOWN_BEFORE);
    let to = line.len().min(from + SHOWN);
    let end = match span.end.line == span.start.line {
        true => (span.end.column as usize).saturating_sub(1).clamp(start, to),
        false => to,
    };
    let show = |from: usize, to: usize| -> String {
        let printable = |c: &char| if c.is_control() { ' ' } else { *c };
        line[from..to].iter().map(printable).collect()
    };
    let indent = " ".repeat(show(from, start).width());
    let carets = "^".repeat(show(start, end).width().max(1));
    Some(format!("  | {}\n  | {indent}{carets}", show(from, to)))
}

impl fmt::Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&text::escape_controls(&self.0.message))?;
        if let Some(excerpt) = &self.0.excerpt {
            write!(f, "\n{excerpt}")?;
        }
        match &self.0.help {
            Some(help) => write!(f, "\n  help: {}", text::escape_controls(help)),
            None => Ok(()),
        }
    }
}

impl std::error::Error for Error {}

/// Turns a library's error into ours. A trait of our own keeps those types out of the public API.
pub(crate) trait Explained<T> {
    fn explained(self) -> Result<T>;
}

impl<T> Explained<T> for Result<T, ArrowError> {
    fn explained(self) -> Result<T> {
        self.map_err(|error| from_arrow(&error))
    }
}

impl<T> Explained<T> for Result<T, DataFusionError> {
    fn explained(self) -> Result<T> {
        self.map_err(|error| from_datafusion(&error))
    }
}

/// Replaces Arrow's names for types, in a library's message, with SQL's.
fn with_sql_types(message: &str) -> String {
    const NAMES: [(&str, &str); 14] = [
        ("Decimal128", "DECIMAL"),
        ("Utf8View", "VARCHAR"),
        ("Utf8", "VARCHAR"),
        ("UInt64", "BIGINT UNSIGNED"),
        ("UInt32", "INT UNSIGNED"),
        ("Int64", "BIGINT"),
        ("Int32", "INT"),
        ("Int16", "SMALLINT"),
        ("Int8", "TINYINT"),
        ("Float64", "DOUBLE"),
        ("Float32", "REAL"),
        ("Date32", "DATE"),
        ("Timestamp(µs)", "TIMESTAMP"),
        ("Time64(µs)", "TIME"),
    ];
    NAMES.iter().fold(message.to_owned(), |text, (arrow, sql)| text.replace(arrow, sql))
}

fn from_arrow(error: &ArrowError) -> Error {
    match error {
        ArrowError::DivideByZero => Error::new("division by zero")
            .help("NULLIF(divisor, 0) makes the result NULL instead")
            .of(SqlState::DivisionByZero),
        ArrowError::ArithmeticOverflow(what) => Error::overflow(what.trim_start_matches("Overflow happened on: ")),
        ArrowError::CastError(what) | ArrowError::ParseError(what) => {
            Error::new(with_sql_types(&text::first_sentence(what)))
                .help("TRY_CAST gives NULL for a value that does not convert")
                .of(SqlState::BadText)
        }
        ArrowError::ComputeError(what) | ArrowError::InvalidArgumentError(what) => {
            Error::new(text::first_sentence(what)).of(SqlState::BadData)
        }
        other => Error::new(other.to_string()),
    }
}

pub(crate) fn from_datafusion(error: &DataFusionError) -> Error {
    match error {
        DataFusionError::ArrowError(inner, _) => from_arrow(inner),
        DataFusionError::Context(_, inner) | DataFusionError::Diagnostic(_, inner) => from_datafusion(inner),
        DataFusionError::Shared(inner) => from_datafusion(inner),
        DataFusionError::Collection(errors) if !errors.is_empty() => from_datafusion(&errors[0]),
        DataFusionError::External(inner) => match inner.downcast_ref::<Error>() {
            Some(ours) => ours.clone(),
            None => Error::new(inner.to_string()),
        },
        DataFusionError::NotImplemented(what) => {
            Error::new(format!("not supported: {}", text::first_sentence(what))).of(SqlState::Unsupported)
        }
        other => Error::new(text::first_sentence(&other.message())),
    }
}

/// Refuses the first of the named clauses that is present.
pub(crate) fn refuse(clauses: &[(bool, &str)]) -> Result<()> {
    clauses.iter().find(|(present, _)| *present).map_or(Ok(()), |(_, name)| Err(Error::unsupported(name)))
}

/// Carries our error through DataFusion, from where [`Explained`] brings it back whole.
pub(crate) fn through_datafusion(error: Error) -> DataFusionError {
    DataFusionError::External(Box::new(error))
}
