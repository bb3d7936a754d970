//! What a reader is told of the errors that stand.

use serde::{Deserialize, Serialize};

use crate::common::error::Error;
use crate::common::sqlstate::SqlState;
use crate::common::text::{plural, shorten};
use crate::exec::ErrorRow;
use crate::sql::Kind;

/// The view or the sink whose operators have met an error, or the table of a source that has.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Owner {
    pub kind: Kind,
    pub name: String,
}

impl std::fmt::Display for Owner {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "{} `{}`", self.kind, self.name)
    }
}

/// It goes with a view's rows to all that read them, and so stays small however many rows are bad.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct ErrorSummary {
    pub owner: Owner,
    /// One of the errors, with only the start of a long record.
    pub example: ErrorRow,
    pub rows: u64,
}

impl ErrorSummary {
    pub(super) fn new(owner: Owner, mut example: ErrorRow, rows: u64) -> Self {
        example.record = shorten(&example.record, 500).into_owned();
        Self { owner, example, rows }
    }

    pub fn of_table(name: &str, error: &Error) -> Self {
        let (expression, record, read_at) = Default::default();
        let (message, help) = (error.message().to_owned(), error.advice().map(str::to_owned));
        let example = ErrorRow { expression, record, message, help, state: SqlState::BadData, read_at };
        Self { owner: Owner { kind: Kind::Table, name: name.to_owned() }, example, rows: 1 }
    }

    pub fn description(&self) -> String {
        let Self { owner, example: ErrorRow { expression, record, message, read_at, .. }, rows } = self;
        if owner.kind == Kind::Table {
            return message.clone();
        }
        let how_many = if *rows == 1 { "a bad row".into() } else { plural(*rows, "bad row") };
        let values = if record == "{}" { String::new() } else { format!(", for {record}") };
        let place = read_at.as_ref().map_or(String::new(), |(source, position)| format!("{source}, {position}: "));
        format!("{owner} has {how_many}: {place}{message}, in `{expression}`{values}")
    }

    pub fn error(&self) -> Error {
        let Self { owner, example: ErrorRow { help, state, .. }, .. } = self;
        let error = Error::new(self.description()).of(*state);
        let error = help.iter().fold(error, Error::help);
        if owner.kind == Kind::Table {
            return error;
        }
        let alter = format!("ALTER {} {} SET (on_error = 'skip')", owner.kind.to_string().to_uppercase(), owner.name);
        error.also_help(&format!("delete or mend the row, or leave it out with {alter}"))
    }
}
