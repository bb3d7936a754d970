//! Keeps the errors that a view or a sink skips: in its dead-letter file, and for `plait.errors`.

use std::fs::File;
use std::io::Write;
use std::path::Path;

use super::file::cannot_keep;
use crate::catalog::OnError;
use crate::common::error::Result;
use crate::common::text::shorten;
use crate::exec::ErrorRow;
use crate::format::{Diagnostics, Skip};
use crate::repr::change::ChangeBatch;

const RECORD_CHARACTERS_KEPT: usize = 1000;

/// An error row as `plait.errors` shows it. `owner` is the view or the sink whose operator met it.
pub fn as_skip(owner: &str, error: ErrorRow) -> Skip {
    let skip = as_whole_skip(owner, error);
    Skip { record: shorten(&skip.record, RECORD_CHARACTERS_KEPT).into_owned(), ..skip }
}

fn as_whole_skip(owner: &str, ErrorRow { expression, record, message, read_at, .. }: ErrorRow) -> Skip {
    let (source, position) = read_at.unwrap_or_else(|| (owner.to_owned(), "a row of its input".into()));
    Skip { source, position, error: format!("{message}, in `{expression}`"), record, is_late: false }
}

/// It is an error unless the dead-letter file, if there is one, can be written.
pub fn check_dead_letter(options: &OnError) -> Result<()> {
    options.dead_letter.iter().try_for_each(|path| open(path, options).map(drop))
}

fn open(path: &Path, options: &OnError) -> Result<File> {
    options.access.append(path).map_err(|error| cannot_keep(path, &error))
}

/// Each of the `errors`, which can be gone through again, comes with its count. Returns once they will survive a loss
/// of power. The file is opened each time, so that a query with no errors holds none open.
pub fn skip_rows<I: Iterator<Item = Result<Vec<(ErrorRow, i64)>>>>(
    owner: &str,
    errors: impl Fn() -> Result<I>,
    options: &OnError,
    diagnostics: &Diagnostics,
) -> Result<()> {
    if let Some(path) = &options.dead_letter {
        write_dead_letters(owner, errors()?, path, options)?;
    }
    for some in errors()? {
        for (error, count) in some? {
            diagnostics.note_bad_times(as_skip(owner, error), count.unsigned_abs());
        }
    }
    Ok(())
}

pub fn read_errors(errors: &ChangeBatch) -> Vec<(ErrorRow, i64)> {
    (0..errors.len()).map(|row| (ErrorRow::read(&errors.rows, row), errors.diff(row))).collect()
}

fn write_dead_letters(
    owner: &str,
    errors: impl Iterator<Item = Result<Vec<(ErrorRow, i64)>>>,
    path: &Path,
    options: &OnError,
) -> Result<()> {
    let failed = |error| cannot_keep(path, &error);
    let mut file = open(path, options)?;
    let before = file.metadata().map_err(failed)?;
    for some in errors {
        let lines: String = some?.into_iter().map(|(error, count)| line(owner, error, count)).collect();
        if let Err(error) = file.write_all(lines.as_bytes()) {
            // They are all written again, and no line may be left cut short.
            let _ = file.set_len(before.len());
            return Err(failed(error));
        }
    }
    if before.is_file() {
        file.sync_data().map_err(failed)?;
    }
    if before.is_file() && before.len() == 0 {
        options.access.locate_output(path).and_then(|(folder, _)| folder.sync()).map_err(failed)?;
    }
    Ok(())
}

fn line(owner: &str, error: ErrorRow, count: i64) -> String {
    let Skip { source, position, error, record, .. } = as_whole_skip(owner, error);
    let mut line = serde_json::json!({ "source": source, "position": position, "error": error, "record": record });
    if count > 1 {
        line["count"] = count.into();
    }
    format!("{line}\n")
}
