//! Writes one file, which has its name only once it is whole.

use std::ffi::OsString;
use std::fs::File;
use std::io::{self, BufWriter, ErrorKind, Seek, Write};
use std::os::fd::AsFd;
use std::path::{Path, PathBuf};

use arrow::array::RecordBatch;
use arrow::datatypes::SchemaRef;
use parquet::arrow::ArrowWriter;
use parquet::basic::Compression as Codec;
use parquet::file::properties::WriterProperties;

use super::backlog::BackloggedFile;
use super::list::own_error;
use crate::catalog::{Compression, FileAccess, FileEncoding, Format};
use crate::common::error::{Error, Result};
use crate::common::sqlstate::SqlState;
use crate::common::text::first_sentence;
use crate::format::parquet::ParquetEncoder;
use crate::format::{CsvWriter, JsonWriter, debezium};

type Step<'a> = &'a dyn Fn() -> Result<()>;

const ROW_GROUP_ROWS: usize = 131_072;
const ROW_GROUP_BYTES: usize = 128 << 20;

enum Output {
    Plain(BufWriter<BackloggedFile>),
    Gzip(flate2::write::GzEncoder<BackloggedFile>),
    Zstd(zstd::Encoder<'static, BackloggedFile>),
}

impl Output {
    fn write(&mut self, text: &str) -> io::Result<()> {
        match self {
            Self::Plain(out) => out.write_all(text.as_bytes()),
            Self::Gzip(out) => out.write_all(text.as_bytes()),
            Self::Zstd(out) => out.write_all(text.as_bytes()),
        }
    }

    fn finish(self) -> io::Result<BackloggedFile> {
        match self {
            Self::Plain(out) => out.into_inner().map_err(io::IntoInnerError::into_error),
            Self::Gzip(out) => out.finish(),
            Self::Zstd(out) => out.finish(),
        }
    }
}

enum Encoder {
    Csv(CsvWriter, Output),
    Json(JsonWriter, Output),
    Debezium(JsonWriter, Output),
    Parquet(ParquetEncoder, ArrowWriter<BackloggedFile>),
}

/// A file under a hidden name, beside where it will be. It is removed when this is dropped, unless it has been renamed.
struct Unfinished {
    path: PathBuf,
    hidden_name: OsString,
    access: FileAccess,
}

impl Unfinished {
    /// A link is followed, so that the rename replaces the file and not the link.
    fn create(path: &Path, access: &FileAccess) -> io::Result<(Self, File)> {
        let (folder, name) = access.locate_output(path)?;
        let hidden_name = OsString::from(format!(".{}.{:08x}", name.to_string_lossy(), unique_number()));
        let file = folder.create_new(&hidden_name)?;
        let unfinished = Self { path: path.to_owned(), hidden_name, access: access.clone() };
        if let Ok(replaced) = path.metadata() {
            file.set_permissions(replaced.permissions())?;
        }
        Ok((unfinished, file))
    }

    /// The folder is looked up again, so that a file is never finished in one that has been moved away. If another has
    /// taken its place, the file is copied there.
    fn rename(&self, file: &mut File) -> io::Result<()> {
        let (folder, name) = self.access.locate_output(&self.path)?;
        match folder.rename(&self.hidden_name, &name) {
            Err(error) if error.kind() == ErrorKind::NotFound => {
                let (replacement, mut copy) = Self::create(&self.path, &self.access)?;
                file.rewind()?;
                io::copy(file, &mut copy)?;
                copy.sync_data()?;
                folder.rename(&replacement.hidden_name, &name)?;
            }
            outcome => outcome?,
        }
        folder.sync()
    }
}

impl Drop for Unfinished {
    fn drop(&mut self) {
        if let Ok((folder, _)) = self.access.locate_output(&self.path) {
            let _ = folder.remove(&self.hidden_name);
        }
    }
}

pub struct FileWriter {
    path: PathBuf,
    /// A device or a pipe is written in place.
    unfinished: Option<Unfinished>,
    /// Until it is closed.
    encoder: Option<Encoder>,
    file: BackloggedFile,
}

pub(super) fn cannot_write(path: &Path, error: io::Error) -> Error {
    if let Some(own) = own_error(&error) {
        return own;
    }
    Error::new(format!("cannot write {}: {}", path.display(), first_sentence(&error.to_string())))
        .of(SqlState::InputOutput)
}

/// Opens what must not be replaced: a device, a pipe, or wherever the process's own output goes.
fn open_special(path: &Path, access: &FileAccess) -> Option<io::Result<File>> {
    match path.to_str() {
        Some("-" | "/dev/stdout") => Some(io::stdout().as_fd().try_clone_to_owned().map(File::from)),
        Some("/dev/stderr") => Some(io::stderr().as_fd().try_clone_to_owned().map(File::from)),
        _ => {
            let is_descriptor = path.starts_with("/dev/fd") || path.starts_with("/proc");
            (is_descriptor || !path.metadata().ok()?.is_file()).then(|| access.append(path))
        }
    }
}

impl FileWriter {
    pub fn create(path: &Path, access: &FileAccess, encoding: &FileEncoding, schema: &SchemaRef) -> Result<Self> {
        let failed = |error: io::Error| cannot_write(path, error);
        let (unfinished, file) = match open_special(path, access) {
            Some(special) => (None, special.map_err(failed)?),
            None => {
                Unfinished::create(path, access).map(|(unfinished, file)| (Some(unfinished), file)).map_err(failed)?
            }
        };
        let file = BackloggedFile::new(file);
        let encoder = Some(Encoder::new(file.clone(), encoding, schema).map_err(failed)?);
        Ok(Self { path: path.to_owned(), unfinished, encoder, file })
    }

    pub fn write(&mut self, rows: &RecordBatch, diffs: Option<&[i64]>) -> Result<()> {
        self.encode(rows, diffs)?;
        self.catch_up()
    }

    /// Writes what the disk did not take at once. After an error it can be called again.
    pub(super) fn catch_up(&self) -> Result<()> {
        self.file.catch_up().map_err(|error| cannot_write(&self.path, error))
    }

    /// `diffs` matter only to Debezium's format. In the others, a column holds them.
    pub(super) fn encode(&mut self, rows: &RecordBatch, diffs: Option<&[i64]>) -> Result<()> {
        let written = match self.encoder.as_mut().ok_or_else(|| Error::internal("a file has been closed"))? {
            Encoder::Csv(csv, out) => out.write(&csv.rows(rows)?),
            Encoder::Json(json, out) => out.write(&json.lines(rows)?),
            Encoder::Debezium(json, out) => json.lines(rows)?.lines().enumerate().try_for_each(|(at, row)| {
                let diff = diffs.map_or(1, |diffs| diffs[at]);
                let event = debezium::event(Some(row).filter(|_| diff < 0), Some(row).filter(|_| diff > 0)) + "\n";
                (0..diff.unsigned_abs()).try_for_each(|_| out.write(&event))
            }),
            Encoder::Parquet(parquet, writer) => {
                let written = writer.write(&parquet.encode(rows)?);
                written
                    .and_then(|()| if writer.memory_size() > ROW_GROUP_BYTES { writer.flush() } else { Ok(()) })
                    .map_err(io::Error::other)
            }
        };
        written.map_err(|error| cannot_write(&self.path, error))
    }

    /// About how large the file is so far.
    pub(super) fn size(&self) -> u64 {
        let buffered =
            if let Some(Encoder::Parquet(_, writer)) = &self.encoder { writer.in_progress_size() } else { 0 };
        self.file.file().metadata().map_or(0, |metadata| metadata.len()) + buffered as u64
    }

    pub fn finish(self) -> Result<()> {
        self.finish_with(&|step| step())
    }

    /// `persist` is given each step that can be taken again after an error.
    pub(super) fn finish_with(mut self, persist: &dyn Fn(Step) -> Result<()>) -> Result<()> {
        let closed = match self.encoder.take() {
            Some(Encoder::Csv(_, out) | Encoder::Json(_, out) | Encoder::Debezium(_, out)) => out.finish().map(drop),
            Some(Encoder::Parquet(_, writer)) => writer.close().map(drop).map_err(io::Error::other),
            None => Ok(()),
        };
        let failed = |error| cannot_write(&self.path, error);
        closed.map_err(failed)?;
        persist(&|| self.catch_up())?;
        let Some(unfinished) = &self.unfinished else { return Ok(()) };
        // A sync that fails may have dropped the data, and a second one would not say so.
        self.file.file().sync_data().map_err(failed)?;
        persist(&|| unfinished.rename(&mut self.file.file()).map_err(failed))
    }
}

/// Keeps two writers in one folder from choosing the same name.
pub(super) fn unique_number() -> u32 {
    use std::hash::BuildHasher;
    std::hash::RandomState::new().hash_one(std::process::id()) as u32
}

impl Encoder {
    fn new(file: BackloggedFile, encoding: &FileEncoding, schema: &SchemaRef) -> io::Result<Self> {
        if encoding.format == Format::Parquet {
            let codec = match encoding.compression {
                Compression::None => Codec::SNAPPY,
                Compression::Gzip => Codec::GZIP(Default::default()),
                Compression::Zstd => Codec::ZSTD(Default::default()),
            };
            let properties =
                WriterProperties::builder().set_compression(codec).set_max_row_group_row_count(Some(ROW_GROUP_ROWS));
            let parquet = ParquetEncoder::new(schema);
            let writer = parquet.writer(file, properties.build()).map_err(io::Error::other)?;
            return Ok(Self::Parquet(parquet, writer));
        }
        let mut out = match encoding.compression {
            Compression::None => Output::Plain(BufWriter::new(file)),
            Compression::Gzip => Output::Gzip(flate2::write::GzEncoder::new(file, flate2::Compression::default())),
            Compression::Zstd => Output::Zstd(zstd::Encoder::new(file, 0)?),
        };
        Ok(match encoding.format {
            Format::Csv => {
                let FileEncoding { delimiter, quoting, escapes_formulas, .. } = *encoding;
                let csv =
                    CsvWriter { delimiter, quoting, escapes_formulas, escapes_controls: false, marks_null_rows: true };
                if encoding.header {
                    out.write(&csv.header(schema).map_err(io::Error::other)?)?;
                }
                Self::Csv(csv, out)
            }
            Format::DebeziumJson => Self::Debezium(JsonWriter::new(schema), out),
            _ => Self::Json(JsonWriter::new(schema), out),
        })
    }
}
