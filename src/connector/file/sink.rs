//! A sink that fills a folder with files, whose names sort in the order in which they were written.

use std::io::ErrorKind;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::{Duration, Instant};

use arrow::array::RecordBatch;
use arrow::datatypes::SchemaRef;

use super::write::{FileWriter, cannot_write, unique_number};
use crate::catalog::{FileAccess, FolderOptions, Format};
use crate::common::error::{Error, Result};
use crate::common::sqlstate::SqlState;
use crate::connector::retry::retrying;
use crate::connector::staging::{Pieces, Publisher, Staging, discard_files};
use crate::connector::{Diagnostics, GivesUp, Writer, Writing};
use crate::repr::change::{ChangeBatch, REPEATED_BATCH_ROWS, schema_with_diffs};
use crate::repr::types::{batch_of, with_distinct_names};

/// A sink's files, by their numbers.
pub struct StagedFiles {
    folder: PathBuf,
    access: FileAccess,
    /// The start of each name, and its end.
    prefix: String,
    extension: String,
    has_synced: bool,
    diagnostics: Arc<Diagnostics>,
    /// If checkpoints decide when a file is shown.
    staging: Option<Arc<Staging>>,
}

impl StagedFiles {
    pub fn new(
        options: &FolderOptions,
        access: &FileAccess,
        staging: &Arc<Staging>,
        diagnostics: &Arc<Diagnostics>,
    ) -> Self {
        Self { staging: Some(staging.clone()), ..Self::named(options, access, &staging.token, diagnostics) }
    }

    fn named(options: &FolderOptions, access: &FileAccess, token: &str, diagnostics: &Arc<Diagnostics>) -> Self {
        Self {
            folder: options.path.clone(),
            access: access.clone(),
            prefix: format!("part-{token}-"),
            extension: options.encoding.extension(),
            has_synced: false,
            diagnostics: diagnostics.clone(),
            staging: None,
        }
    }

    fn retrying<T>(&self, gives_up: GivesUp, attempt: impl FnMut() -> Result<T>) -> Result<T> {
        retrying(&|| format!("the folder {}", self.folder.display()), &self.diagnostics, gives_up, attempt)
    }

    /// Tells whether the file was still hidden.
    fn reveal(&self, piece: u64, name: &str) -> std::io::Result<bool> {
        let (folder, hidden_name) = self.access.locate_output(&self.path(piece, true))?;
        // An empty folder may stand in for the real one, as when a disk is not mounted.
        let must_exist = self.staging.as_ref().is_some_and(|staging| staging.is_pending(piece));
        match folder.rename(&hidden_name, name.as_ref()) {
            Err(error) if error.kind() == ErrorKind::NotFound && must_exist => {
                Err(std::io::Error::other(format!("its staged file {} is missing", hidden_name.display())))
            }
            Err(error) if error.kind() == ErrorKind::NotFound => Ok(false),
            outcome => outcome.map(|()| true),
        }
    }

    fn path(&self, number: u64, is_hidden: bool) -> PathBuf {
        self.folder.join(format!("{}{}{number:09}.{}", if is_hidden { "." } else { "" }, self.prefix, self.extension))
    }

    /// The numbers of the files that have been published, and are still there.
    fn published(&self) -> impl Iterator<Item = u64> {
        std::fs::read_dir(&self.folder).into_iter().flatten().flatten().filter_map(|entry| {
            entry.file_name().to_str()?.strip_prefix(&self.prefix)?.split(['-', '.']).next()?.parse().ok()
        })
    }

    /// A data folder that is restored from a backup knows nothing of the files that were published since.
    fn pass_over_later_files(&self, staging: &Staging, writing: &Writing) -> Result<()> {
        let next = staging.pieces().end;
        let Some(last) = self.published().max().filter(|&last| last >= next) else { return Ok(()) };
        let problem = format!(
            "{} has files that the data folder does not know of, as after a backup is restored",
            self.folder.display()
        );
        if (writing.can_repeat)()? {
            return Err(Error::new(format!("{problem}, and the sink would repeat or contradict their rows")).help(
                format!(
                    "move the files from {}{next:09} on out of the folder and start plait again, or else drop the sink",
                    self.prefix
                ),
            ));
        }
        writing.diagnostics.warn(format!("{problem}; they stay, and new files follow them"));
        staging.pass_over(last + 1 - next);
        Ok(())
    }
}

impl Publisher for StagedFiles {
    /// A file that is no longer hidden has been published, even if a reader has since taken it away. Its name is
    /// unlike any that a copy of the data folder would give, so that no file is ever replaced or mistaken for another.
    fn publish(&mut self, piece: u64, gives_up: GivesUp) -> Result<()> {
        let name = format!("{}{piece:09}-{:08x}.{}", self.prefix, unique_number(), self.extension);
        let path = self.folder.join(&name);
        let failed = |error| cannot_write(&path, error);
        let publish = || {
            if self.retrying(gives_up, || self.reveal(piece, &name).map_err(failed))? || !self.has_synced {
                let sync = || self.access.locate_output(&path).and_then(|(folder, _)| folder.sync());
                self.retrying(gives_up, || sync().map_err(failed))?;
            }
            Ok(())
        };
        // The piece stays staged, for whoever asks next.
        publish().map_err(|error: Error| if gives_up() { Error::interrupted() } else { error })?;
        self.has_synced = true;
        Ok(())
    }

    fn discard_all_but(&self, kept: &Pieces) {
        discard_files(&self.folder, kept, |name| {
            let (dots, rest) = name.split_once(&self.prefix).filter(|(dots, _)| matches!(*dots, "." | ".."))?;
            // A file that was never finished has a second dot.
            if dots == "." { rest.split('.').next()?.parse().ok() } else { Some(u64::MAX) }
        });
    }
}

pub struct FolderWriter {
    options: FolderOptions,
    names: StagedFiles,
    /// Whether the folder could not be made as the sink resumed.
    lacks_folder: bool,
    schema: SchemaRef,
    has_diff_column: bool,
    /// With when it was started.
    current: Option<(FileWriter, Instant)>,
    files: u64,
}

/// Tells one sink's files from another's, and sorts a later sink's after them.
pub fn new_token() -> String {
    format!("{}-{:08x}", chrono::Utc::now().format("%Y%m%dT%H%M%S%3f"), unique_number())
}

/// A reader may have taken the folder away with its files. If its parent is gone too, a disk is more likely to be away.
fn create_again(folder: &Path, access: &FileAccess, diagnostics: &Diagnostics) -> Result<()> {
    if folder.is_dir() {
        return Ok(());
    }
    let create = || access.locate_output(folder).and_then(|_| access.create_folder(folder));
    create().map_err(|error| cannot_write(folder, error))?;
    diagnostics.warn(format!("its folder {} was missing, and has been made again", folder.display()));
    Ok(())
}

impl FolderWriter {
    pub fn create(options: &FolderOptions, writing: &Writing) -> Result<Self> {
        let folder = &options.path;
        if folder.is_file() || folder == Path::new("-") {
            return Err(Error::new(format!("a sink's path is a folder, and {} is not", folder.display()))
                .help("to write one file, use COPY (query) TO 'file'"));
        }
        // A new sink is refused for a fault that one which resumes waits out.
        let unless_passing = |outcome: Result<()>| match outcome {
            Err(error) if writing.is_resumed && error.state() == SqlState::InputOutput => Ok(false),
            outcome => outcome.map(|()| true),
        };
        match writing.is_resumed {
            false => writing.access.create_folder(folder).map_err(|error| cannot_write(folder, error))?,
            true => drop(unless_passing(create_again(folder, writing.access, writing.diagnostics))?),
        }
        let has_diff_column = writing.retracts && options.encoding.format != Format::DebeziumJson;
        let schema = if has_diff_column { schema_with_diffs(writing.schema) } else { writing.schema.clone() };
        let mut names = StagedFiles::named(options, writing.access, writing.token, writing.diagnostics);
        names.staging = writing.staging.cloned();
        if let Some(staging) = writing.staging.filter(|_| writing.is_resumed) {
            names.pass_over_later_files(staging, writing)?;
        }
        if writing.is_resumed && writing.staging.is_none() {
            // It does not know how many files it has written, so this run's get names of their own, which sort later.
            discard_files(folder, &Pieces::default(), |name| {
                name.strip_prefix('.')?.starts_with(&names.prefix).then_some(0)
            });
            names.prefix += &format!("r{}-", new_token());
        }
        let writer = Self {
            options: options.clone(),
            names,
            lacks_folder: writing.is_resumed && !folder.is_dir(),
            schema: with_distinct_names(&schema),
            has_diff_column,
            current: None,
            files: writing.staging.map_or(0, |staging| staging.pieces().end),
        };
        // A folder or a type that cannot be written is better refused now than at the first row.
        unless_passing(writer.next_file().map(drop)).map(|_| writer)
    }

    fn next_file(&self) -> Result<FileWriter> {
        if self.lacks_folder {
            create_again(&self.options.path, &self.names.access, &self.names.diagnostics)?;
        }
        let path = self.names.path(self.files, self.names.staging.is_some());
        FileWriter::create(&path, &self.names.access, &self.options.encoding, &self.schema)
    }

    fn roll(&mut self, gives_up: GivesUp) -> Result<()> {
        let Some((file, _)) = self.current.take() else { return Ok(()) };
        let bytes = file.size();
        file.finish_with(&|step| self.names.retrying(gives_up, step))?;
        self.lacks_folder = false;
        self.files += 1;
        if let Some(staging) = &self.names.staging {
            staging.add_piece(bytes);
        }
        Ok(())
    }
}

impl Writer for FolderWriter {
    fn write(&mut self, changes: &[ChangeBatch], gives_up: GivesUp) -> Result<()> {
        let (mut file, started) = match self.current.take() {
            Some(current) => current,
            None => (self.names.retrying(gives_up, || self.next_file())?, Instant::now()),
        };
        let mut write = |rows: &RecordBatch, diffs: Option<&[i64]>| {
            file.encode(rows, diffs)?;
            self.names.retrying(gives_up, || file.catch_up())
        };
        // Retractions go first, so that a reader who goes by key ends with the new row.
        for sign in [-1, 1] {
            for changes in changes {
                let part = changes.recounted(
                    changes.all_diffs().into_iter().map(|diff| if diff.signum() == sign { diff } else { 0 }).collect(),
                )?;
                match self.options.encoding.format {
                    _ if part.is_empty() => {}
                    Format::DebeziumJson => write(&part.rows, part.diffs.as_deref())?,
                    _ if self.has_diff_column => write(&part.with_diff_column(&self.schema)?, None)?,
                    _ => part.repeated(REPEATED_BATCH_ROWS).try_for_each(|rows| {
                        let rows = rows?;
                        write(&batch_of(&self.schema, rows.columns().to_vec(), rows.num_rows())?, None)
                    })?,
                }
            }
        }
        let is_full = file.size() >= self.options.roll_bytes;
        self.current = Some((file, started));
        if is_full { self.roll(gives_up) } else { Ok(()) }
    }

    fn tend(&mut self, gives_up: GivesUp) -> Result<Option<Duration>> {
        let Some((_, started)) = &self.current else { return Ok(None) };
        match self.options.roll_interval.checked_sub(started.elapsed()) {
            Some(left) => Ok(Some(left)),
            None => self.roll(gives_up).map(|()| None),
        }
    }

    fn flush(&mut self, gives_up: GivesUp) -> Result<()> {
        self.roll(gives_up)
    }
}
