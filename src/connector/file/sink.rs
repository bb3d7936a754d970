//! A sink that fills a folder with files, whose names sort in the order in which they were written.

use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use arrow::datatypes::SchemaRef;

use super::write::{FileWriter, cannot_write, unique_number};
use crate::catalog::{FileEncoding, Format};
use crate::change::{ChangeBatch, schema_with_diffs};
use crate::connector::{GivesUp, Writer};
use crate::error::{Error, Result};
use crate::types::{batch_of, with_distinct_names};

const REPEATED_BATCH_ROWS: usize = 8192;

pub struct FolderWriter {
    folder: PathBuf,
    /// The start of each file's name.
    prefix: String,
    encoding: FileEncoding,
    roll_bytes: u64,
    roll_interval: Duration,
    schema: SchemaRef,
    has_diff_column: bool,
    /// With when it was started.
    current: Option<(FileWriter, Instant)>,
    files: u64,
}

impl FolderWriter {
    pub fn create(
        folder: &Path,
        encoding: &FileEncoding,
        (roll_bytes, roll_interval): (u64, Duration),
        schema: &SchemaRef,
        retracts: bool,
    ) -> Result<Self> {
        if folder.is_file() || folder == Path::new("-") {
            return Err(Error::new(format!("a sink's path is a folder, and {} is not", folder.display()))
                .help("to write one file, use COPY (query) TO 'file'"));
        }
        std::fs::create_dir_all(folder).map_err(|error| cannot_write(folder, error))?;
        let has_diff_column = retracts && encoding.format != Format::DebeziumJson;
        let schema = if has_diff_column { schema_with_diffs(schema) } else { schema.clone() };
        let writer = Self {
            folder: folder.to_owned(),
            prefix: format!("part-{}-{:08x}", chrono::Utc::now().format("%Y%m%dT%H%M%S%3f"), unique_number()),
            encoding: encoding.clone(),
            roll_bytes,
            roll_interval,
            schema: with_distinct_names(&schema),
            has_diff_column,
            current: None,
            files: 0,
        };
        // A folder or a type that cannot be written is better refused now than at the first row.
        writer.next_file().map(|_| writer)
    }

    fn next_file(&self) -> Result<FileWriter> {
        let name = format!("{}-{:06}.{}", self.prefix, self.files, self.encoding.extension());
        FileWriter::create(&self.folder.join(name), &self.encoding, &self.schema)
    }

    fn roll(&mut self) -> Result<()> {
        self.files += u64::from(self.current.is_some());
        self.current.take().map_or(Ok(()), |(file, _)| file.finish())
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
                match self.encoding.format {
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
        let is_full = file.size() >= self.roll_bytes;
        self.current = Some((file, started));
        if is_full { self.roll() } else { Ok(()) }
    }

    fn tend(&mut self) -> Result<bool> {
        if self.current.as_ref().is_some_and(|(_, started)| started.elapsed() >= self.roll_interval) {
            self.roll()?;
        }
        Ok(self.current.is_some())
    }

    fn flush(&mut self, _: GivesUp) -> Result<()> {
        self.roll()
    }
}
