//! What a reader is told of the errors that stand.

use serde::{Deserialize, Serialize};

use crate::common::error::Error;
use crate::common::text::{plural, shorten};
use crate::exec::ErrorRow;
use crate::sql::Kind;

/// The view or the sink whose operators have met an error.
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

    pub fn description(&self) -> String {
        let Self { owner, example: ErrorRow { expression, record, message, read_at, .. }, rows } = self;
        let how_many = if *rows == 1 { "a bad row".into() } else { plural(*rows, "bad row") };
        let values = if record == "{}" { String::new() } else { format!(", for {record}") };
        let place = read_at.as_ref().map_or(String::new(), |(source, position)| format!("{source}, {position}: "));
        format!("{owner} has {how_many}: {place}{message}, in `{expression}`{values}")
    }

    pub fn error(&self) -> Error {
        let Self { owner, example: ErrorRow { help, state, .. }, .. } = self;
        let error = Error::new(self.description()).of(*state);
        let alter = format!("ALTER {} {} SET (on_error = 'skip')", owner.kind.to_string().to_uppercase(), owner.name);
        help.iter().fold(error, Error::help).also_help(&format!("delete or mend the row, or leave it out with {alter}"))
    }
}
