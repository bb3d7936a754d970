//! A sink that fills a folder with files, whose names sort in the order in which they were written.

use std::io::ErrorKind;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Instant;

use arrow::datatypes::SchemaRef;

use super::write::{FileWriter, cannot_write, unique_number};
use crate::catalog::{FileAccess, FolderOptions, Format};
use crate::change::{ChangeBatch, REPEATED_BATCH_ROWS, schema_with_diffs};
use crate::connector::Writing;
use crate::connector::staging::{Pieces, Publisher, Staging, discard_files};
use crate::connector::{GivesUp, Writer};
use crate::error::{Error, Result};
use crate::types::{batch_of, with_distinct_names};

/// A sink's files, by their numbers.
pub struct StagedFiles {
    folder: PathBuf,
    access: FileAccess,
    /// The start of each name, and its end.
    prefix: String,
    extension: String,
    has_synced: bool,
}

impl StagedFiles {
    pub fn new(options: &FolderOptions, access: &FileAccess, staging: &Staging) -> Self {
        Self::named(options, access, &staging.token)
    }

    fn named(options: &FolderOptions, access: &FileAccess, token: &str) -> Self {
        Self {
            folder: options.path.clone(),
            access: access.clone(),
            prefix: format!("part-{token}-"),
            extension: options.encoding.extension(),
            has_synced: false,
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
        writing.journal.warn(format!("{problem}; they stay, and new files follow them"));
        for _ in next..=last {
            staging.add_piece(0);
        }
        Ok(())
    }
}

impl Publisher for StagedFiles {
    /// A file that is no longer hidden has been published, even if a reader has since taken it away. Its name is
    /// unlike any that a copy of the data folder would give, so that no file is ever replaced or mistaken for another.
    fn publish(&mut self, piece: u64, _: GivesUp) -> Result<()> {
        let name = format!("{}{piece:09}-{:08x}.{}", self.prefix, unique_number(), self.extension);
        let mut publish = || {
            let (folder, hidden_name) = self.access.locate_output(&self.path(piece, true))?;
            match folder.rename(&hidden_name, name.as_ref()) {
                Err(error) if error.kind() != ErrorKind::NotFound => return Err(error),
                Err(_) if self.has_synced => return Ok(()),
                _ => folder.sync()?,
            }
            self.has_synced = true;
            Ok(())
        };
        publish().map_err(|error| cannot_write(&self.folder.join(&name), error))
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
    staging: Option<Arc<Staging>>,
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

impl FolderWriter {
    pub fn create(options: &FolderOptions, writing: &Writing) -> Result<Self> {
        let folder = &options.path;
        if folder.is_file() || folder == Path::new("-") {
            return Err(Error::new(format!("a sink's path is a folder, and {} is not", folder.display()))
                .help("to write one file, use COPY (query) TO 'file'"));
        }
        writing.access.create_folder(folder).map_err(|error| cannot_write(folder, error))?;
        let has_diff_column = writing.retracts && options.encoding.format != Format::DebeziumJson;
        let schema = if has_diff_column { schema_with_diffs(writing.schema) } else { writing.schema.clone() };
        let mut names = StagedFiles::named(options, writing.access, writing.token);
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
            staging: writing.staging.cloned(),
            schema: with_distinct_names(&schema),
            has_diff_column,
            current: None,
            files: writing.staging.map_or(0, |staging| staging.pieces().end),
        };
        // A folder or a type that cannot be written is better refused now than at the first row.
        writer.next_file().map(|_| writer)
    }

    fn next_file(&self) -> Result<FileWriter> {
        let path = self.names.path(self.files, self.staging.is_some());
        FileWriter::create(&path, &self.names.access, &self.options.encoding, &self.schema)
    }

    fn roll(&mut self) -> Result<()> {
        let Some((file, _)) = self.current.take() else { return Ok(()) };
        let bytes = file.size();
        file.finish()?;
        self.files += 1;
        self.staging.iter().for_each(|staging| staging.add_piece(bytes));
        Ok(())
    }
}

impl Writer for FolderWriter {
    fn write(&mut self, changes: &[ChangeBatch], _: GivesUp) -> Result<()> {
        let (mut file, started) = match self.current.take() {
            Some(current) => current,
            None => (self.next_file()?, Instant::now()),
        };
        // Retractions go first, so that a reader who goes by key ends with the new row.
        for sign in [-1, 1] {
            for changes in changes {
                let part = changes.recounted(
                    changes.all_diffs().into_iter().map(|diff| if diff.signum() == sign { diff } else { 0 }).collect(),
                )?;
                match self.options.encoding.format {
                    _ if part.is_empty() => {}
                    Format::DebeziumJson => file.write(&part.rows, part.diffs.as_deref())?,
                    _ if self.has_diff_column => file.write(&part.with_diff_column(&self.schema)?, None)?,
                    _ => part.repeated(REPEATED_BATCH_ROWS).try_for_each(|rows| {
                        let rows = rows?;
                        file.write(&batch_of(&self.schema, rows.columns().to_vec(), rows.num_rows())?, None)
                    })?,
                }
            }
        }
        let is_full = file.size() >= self.options.roll_bytes;
        self.current = Some((file, started));
        if is_full { self.roll() } else { Ok(()) }
    }

    fn tend(&mut self) -> Result<bool> {
        if self.current.as_ref().is_some_and(|(_, started)| started.elapsed() >= self.options.roll_interval) {
            self.roll()?;
        }
        Ok(self.current.is_some())
    }

    fn flush(&mut self, _: GivesUp) -> Result<()> {
        self.roll()
    }
}
