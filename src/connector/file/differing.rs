//! What becomes of a file whose columns are not just those of its stream.

use crate::common::error::{Error, Result};
use crate::connector::Request;

impl Request {
    /// A column that one of several files lacks is NULL there. `error` says that the file lacks it.
    pub(super) fn note_lacking(&self, error: Error) -> Result<()> {
        if self.path.as_ref().is_none_or(|path| path.is_file()) {
            return Err(error);
        }
        // Inferred columns are those of any file, so to lack some is ordinary.
        if !self.decoding.inferred {
            self.diagnostics.warn_once(format!("{}, which reads as NULL", error.message()));
        }
        Ok(())
    }

    /// A file that came later, or was not sampled, may have a column that was not inferred.
    pub(super) fn note_unknown(&self, column: Option<&str>, file: &str) {
        if let Some(column) = column.filter(|_| self.decoding.is_exact()) {
            let warning =
                format!("{file}: \"{column}\" is not read, since no sampled file had it; declare the columns");
            self.diagnostics.warn_once(warning);
        }
    }
}
