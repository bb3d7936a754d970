//! Parquet files. A piece is a run of rows in one row group.

use std::collections::HashMap;
use std::collections::VecDeque;
use std::ops::Range;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::SystemTime;

use arrow::array::RecordBatch;
use arrow::compute::concat_batches;
use parking_lot::Mutex;
use parquet::arrow::ProjectionMask;
use parquet::arrow::arrow_reader::ParquetRecordBatchReader;
use parquet::arrow::arrow_reader::{ArrowReaderMetadata, ArrowReaderOptions, ParquetRecordBatchReaderBuilder};
use parquet::errors::ParquetError;
use parquet::file::metadata::ColumnChunkMetaData;

use super::OneFile;
use super::list::{FileId, file_error, id_of};
use super::memory::Reservation;
use super::pages::{CountedPages, take_refusal};
use super::reader::piece_rows;
use crate::catalog::FileAccess;
use crate::change::ChangeBatch;
use crate::connector::bookmark::Position;
use crate::connector::rejects::Reject;
use crate::connector::watermark::{Partition, Turn};
use crate::connector::{Next, Piece, Request, Source};
use crate::error::{Error, Explained, Result};
use crate::format::JsonWriter;
use crate::format::columns::no_such_field;
use crate::format::parquet::{Footer, Projection};

const MAX_PIECE_BYTES: usize = 4 << 20;
/// Some writers make one page of a whole column, which each piece would decompress again. So the pieces of a row group
/// that is larger than this share one reader, and take turns at it.
const LARGE_GROUP_BYTES: usize = 16 << 20;

/// Runs the Parquet library, which can panic on a damaged file.
fn guarded<T>(path: &Path, read: impl FnOnce() -> Result<T, ParquetError>) -> Result<T> {
    let reason = match catch_unwind(AssertUnwindSafe(read)) {
        Ok(Ok(value)) => return Ok(value),
        Ok(Err(error)) => error.to_string().replace("Parquet error: ", ""),
        Err(_) => "its contents are inconsistent".to_owned(),
    };
    if let Some(refusal) = take_refusal() {
        return Err(refusal.context(format!("reading {}", path.display())));
    }
    Err(Error::new(format!(
        "{} is damaged or is not Parquet: {}",
        path.display(),
        crate::text::first_sentence(&reason)
    )))
}

fn open_file(path: &Path, access: &FileAccess) -> Result<std::fs::File> {
    access.open(path).map_err(|error| file_error(path, &error))
}

/// A dictionary makes a column far smaller than its values, whose size only newer writers note.
fn decoded_bytes(chunk: &ColumnChunkMetaData) -> usize {
    chunk.uncompressed_size().max(chunk.unencoded_byte_array_data_bytes().unwrap_or(0)).max(0) as usize
}

/// What changes when a file is replaced or written again.
type Version = (FileId, u64, Option<SystemTime>);

fn version_of(file: &std::fs::File) -> Option<Version> {
    file.metadata().ok().map(|metadata| (id_of(&metadata), metadata.len(), metadata.modified().ok()))
}

fn footer_of(path: &Path, file: std::fs::File) -> Result<Footer> {
    guarded(path, || {
        Footer::of(&ArrowReaderMetadata::load(&CountedPages::new(file, std::iter::empty()), ArrowReaderOptions::new())?)
    })
}

pub(super) fn read_footer(path: &Path, access: &FileAccess) -> Result<Footer> {
    footer_of(path, open_file(path, access)?)
}

pub(super) fn open(
    path: &Path,
    request: &Arc<Request>,
    partition: Option<Partition>,
    from: Position,
) -> Result<Box<dyn OneFile>> {
    let opened = open_file(path, &request.access)?;
    let version = version_of(&opened);
    let footer = footer_of(path, opened)?;
    let projection = Projection::new(&footer, path, &request.schema, &request.wanted)?;
    for column in &projection.lacking {
        request.note_lacking(no_such_field(column, &footer.names(), &path.to_string_lossy()))?;
    }
    request.note_unknown(projection.unknown.as_deref(), &path.to_string_lossy());
    let (metadata, roots) = (footer.metadata, &projection.roots);
    let reservation = Reservation::of(metadata.metadata().memory_size())
        .map_err(|error| error.context(format!("reading {}", path.display())))?;
    let is_read = |leaf: &usize| roots.binary_search(&metadata.parquet_schema().get_column_root_idx(*leaf)).is_ok();
    let leaves: Vec<usize> = (0..metadata.parquet_schema().num_columns()).filter(is_read).collect();
    let (mut groups, given, mut total) = (VecDeque::new(), from.offset as usize, 0_usize);
    for (number, group) in metadata.metadata().row_groups().iter().enumerate() {
        let sizes = leaves.iter().filter_map(|&leaf| group.columns().get(leaf)).map(decoded_bytes);
        let (rows, bytes) = (group.num_rows().max(0) as usize, sizes.fold(0, usize::saturating_add));

        let unread = given.saturating_sub(total)..rows;
        let shared = (bytes > LARGE_GROUP_BYTES).then(|| SharedReader::of(unread.clone()));
        groups.extend((!unread.is_empty()).then(|| Group { number, unread, row_bytes: (bytes / rows).max(1), shared }));
        total = total.saturating_add(rows);
    }

    let file = Arc::new(File {
        path: path.to_owned(),
        version,
        metadata,
        projection,
        leaves,
        request: request.clone(),
        _reservation: reservation,
    });
    Ok(Box::new(ParquetSource { file, groups, given, total, partition }))
}

struct File {
    path: PathBuf,
    version: Option<Version>,
    metadata: ArrowReaderMetadata,
    projection: Projection,
    /// The columns that store the fields that are read.
    leaves: Vec<usize>,
    request: Arc<Request>,
    _reservation: Reservation,
}

struct Group {
    number: usize,
    unread: Range<usize>,
    row_bytes: usize,
    shared: Option<Arc<Mutex<SharedReader>>>,
}

struct SharedReader {
    /// The first row that it has not read, and the end of the group.
    unread: Range<usize>,
    reader: Option<ParquetRecordBatchReader>,
    /// The pieces that it has read on the way to a later one, by their first rows.
    passed: HashMap<usize, RecordBatch>,
}

impl SharedReader {
    fn of(unread: Range<usize>) -> Arc<Mutex<Self>> {
        Arc::new(Mutex::new(Self { unread, reader: None, passed: HashMap::new() }))
    }
}

struct ParquetSource {
    file: Arc<File>,
    groups: VecDeque<Group>,
    given: usize,
    total: usize,
    partition: Option<Partition>,
}

impl OneFile for ParquetSource {
    fn position(&self) -> Position {
        Position { offset: self.given as u64, ..Position::default() }
    }
}

impl Source for ParquetSource {
    fn next(&mut self) -> Result<Next> {
        let Some(group) = self.groups.front_mut() else { return Ok(Next::End) };
        let most = piece_rows(self.file.leaves.len().max(self.file.request.wanted.fields.len()));
        let batch_rows = group.shared.as_ref().map_or(most, |_| (MAX_PIECE_BYTES / group.row_bytes).clamp(1, most));
        let rows = group.unread.len().min(batch_rows);
        let (file, number, offset, first_row) = (self.file.clone(), group.number, group.unread.start, self.given);
        let turn = self.partition.as_ref().map(Partition::turn);
        let reader = group.shared.clone().unwrap_or_else(|| SharedReader::of(offset..offset + rows));
        let bytes = rows * group.row_bytes;
        let decode = Box::new(move || {
            let _reservation =
                Reservation::of(bytes).map_err(|error| error.context(format!("reading {}", file.path.display())))?;
            let batch = file.read(number, offset..offset + rows, batch_rows, &mut reader.lock())?;
            drop(reader);
            file.decode(&batch, first_row, turn)
        });
        let piece = Piece { rows, bytes, decode };
        group.unread.start += rows;
        self.given += rows;
        self.groups.pop_front_if(|group| group.unread.is_empty());
        Ok(Next::Piece(piece))
    }

    fn progress(&self) -> f64 {
        if self.groups.is_empty() { 1.0 } else { self.given as f64 / self.total as f64 }
    }
}

impl File {
    /// One piece of a group, in which every piece but the last has `batch_rows`.
    fn read(
        &self,
        group: usize,
        rows: Range<usize>,
        batch_rows: usize,
        shared: &mut SharedReader,
    ) -> Result<RecordBatch> {
        // A handle of its own, since handles that are cloned share their position.
        let file = open_file(&self.path, &self.request.access)?;
        if version_of(&file) != self.version {
            return Err(Error::new(format!("{} changed while it was being read", self.path.display())));
        }
        let SharedReader { unread, reader, passed } = shared;
        guarded(&self.path, || {
            let chunks = self.metadata.metadata().row_group(group).columns();
            let file = CountedPages::new(file, self.leaves.iter().filter_map(|&leaf| chunks.get(leaf)));
            let reader = match reader {
                Some(reader) => reader,
                none => none.insert(
                    ParquetRecordBatchReaderBuilder::new_with_metadata(file, self.metadata.clone())
                        .with_projection(ProjectionMask::roots(
                            self.metadata.parquet_schema(),
                            self.projection.roots.iter().copied(),
                        ))
                        .with_row_groups(vec![group])
                        .with_offset(unread.start)
                        .with_limit(unread.len())
                        .with_batch_size(batch_rows)
                        .build()?,
                ),
            };
            while unread.start <= rows.start {
                let Some(batch) = reader.next().transpose()? else { break };
                unread.start += batch.num_rows();
                passed.insert(unread.start - batch.num_rows(), batch);
            }
            let piece = passed.remove(&rows.start).filter(|batch| batch.num_rows() == rows.len());
            piece.ok_or_else(|| ParquetError::General("a row group has fewer rows than it claims".into()))
        })
    }

    fn decode(&self, batch: &RecordBatch, first_row: usize, turn: Option<Turn>) -> Result<ChangeBatch> {
        let mut sound = Vec::new();
        self.sift(batch, first_row, &mut sound)?;
        let changes = ChangeBatch::inserts(match &sound[..] {
            [(_, only)] => only.clone(),
            _ => concat_batches(&self.request.wanted.schema, sound.iter().map(|(_, rows)| rows)).explained()?,
        });
        let Some(turn) = turn else { return Ok(changes) };
        let numbers: Vec<usize> = sound.iter().flat_map(|(first, rows)| *first..first + rows.num_rows()).collect();
        turn.screen(
            changes,
            |row| row,
            |row, error| {
                self.request.rejects.late(Reject {
                    source: &self.path.to_string_lossy(),
                    position: format!("row {}", numbers[row] + 1),
                    column: None,
                    error,
                    record: JsonWriter::record(batch, numbers[row] - first_row)?.as_bytes(),
                })
            },
        )
    }

    /// Halves a batch until its bad rows stand alone. Each run of sound ones comes with its first row's number.
    fn sift(&self, batch: &RecordBatch, first_row: usize, sound: &mut Vec<(usize, RecordBatch)>) -> Result<()> {
        let half = batch.num_rows() / 2;
        match self.projection.convert(batch, &self.request.wanted) {
            Ok(changes) => sound.push((first_row, changes.rows)),
            Err(_) if half > 0 => {
                self.sift(&batch.slice(0, half), first_row, sound)?;
                self.sift(&batch.slice(half, batch.num_rows() - half), first_row + half, sound)?;
            }
            Err((column, error)) => self.request.rejects.reject(Reject {
                source: &self.path.to_string_lossy(),
                position: format!("row {}", first_row + 1),
                column: Some(column),
                error,
                record: JsonWriter::record(batch, 0).unwrap_or_default().as_bytes(),
            })?,
        }
        Ok(())
    }
}
