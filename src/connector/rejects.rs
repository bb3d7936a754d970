//! What becomes of a record that is bad or late: an error, or a skip and a line in the dead-letter file.

use std::fs::File;
use std::io::Write;
use std::path::PathBuf;
use std::sync::Arc;

use base64::prelude::{BASE64_STANDARD, Engine};

use super::file::cannot_keep;
use crate::catalog::OnError;
use crate::common::error::{Error, Result};
use crate::common::text::shorten;
use crate::format::{Diagnostics, Skip};

const RECORD_CHARACTERS_KEPT: usize = 1000;
pub(super) const SKIPPING_HELP: &str = "to go on past bad records, add on_error = 'skip' to the stream";

/// A record that could not be read.
pub(super) struct Reject<'a> {
    pub source: &'a str,
    pub position: String,
    pub column: Option<&'a str>,
    pub error: Error,
    pub record: &'a [u8],
}

impl Reject<'_> {
    pub(super) fn into_error(self) -> Error {
        let column = self.column.map_or(String::new(), |name| format!(", column \"{name}\""));
        self.error.context(format!("{}, {}{column}", self.source, self.position))
    }
}

/// Does with bad records what `on_error` says.
pub(super) struct Rejects {
    skips: bool,
    dead_letter: Option<(PathBuf, File)>,
    diagnostics: Arc<Diagnostics>,
}

impl Rejects {
    pub(super) fn new(options: &OnError, diagnostics: &Arc<Diagnostics>) -> Result<Self> {
        let open = |path: &PathBuf| match options.access.append(path) {
            Ok(file) => Ok((path.clone(), file)),
            Err(error) => Err(cannot_keep(path, &error)),
        };
        Ok(Self {
            skips: options.skips,
            dead_letter: options.dead_letter.as_ref().map(open).transpose()?,
            diagnostics: diagnostics.clone(),
        })
    }

    /// Gives the query's error, unless the record may be skipped.
    pub(super) fn reject(&self, reject: Reject) -> Result<()> {
        if !self.skips {
            return Err(reject.into_error().also_help(SKIPPING_HELP));
        }
        self.keep(reject).map(|skip| self.diagnostics.note_bad(skip))
    }

    /// A late row is always dropped, whatever `on_error` says.
    pub(super) fn late(&self, reject: Reject) -> Result<()> {
        self.keep(reject).map(|skip| self.diagnostics.note_late(Skip { is_late: true, ..skip }))
    }

    fn keep(&self, Reject { source, position, column, error, record }: Reject) -> Result<Skip> {
        let error = column.map_or(String::new(), |name| format!("column \"{name}\": ")) + error.message();
        if let Some((path, file)) = &self.dead_letter {
            let mut line = serde_json::json!({ "source": source, "position": position, "error": error });
            match str::from_utf8(record) {
                Ok(text) => line["record"] = text.into(),
                Err(_) => line["record_base64"] = BASE64_STANDARD.encode(record).into(),
            }
            // One write, so that lines from several workers or queries do not mix.
            (&*file).write_all(format!("{line}\n").as_bytes()).map_err(|error| cannot_keep(path, &error))?;
        }
        let start = String::from_utf8_lossy(&record[..record.len().min(4 * RECORD_CHARACTERS_KEPT)]);
        let record = shorten(&start, RECORD_CHARACTERS_KEPT).into_owned();
        Ok(Skip { source: source.to_owned(), position, error, record, is_late: false })
    }
}
