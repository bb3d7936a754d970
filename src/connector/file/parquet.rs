//! Parquet files. A piece is a run of rows in one row group.

use std::cell::OnceCell;
use std::collections::HashMap;
use std::collections::VecDeque;
use std::ops::Range;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::path::{Path, PathBuf};
use std::sync::{Arc, OnceLock};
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
use super::records::{Records, Slice};
use crate::catalog::FileAccess;
use crate::common::error::{Error, Explained, Result};
use crate::connector::source_offset::Position;
use crate::connector::watermark::Partition;
use crate::connector::{Next, Request, Source};
use crate::exec::Positions;
use crate::format::columns::{Wanted, no_such_field};
use crate::format::parquet::{Footer, Projection};
use crate::format::{Fault, JsonWriter, Origin, Parsed};
use crate::repr::change::ChangeBatch;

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
        crate::common::text::first_sentence(&reason)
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
type FileVersion = (FileId, u64, Option<SystemTime>);

fn version_of(file: &std::fs::File) -> Option<FileVersion> {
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
    let (metadata, roots) = (&footer.metadata, &projection.roots);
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
        name: path.to_string_lossy().into_owned(),
        version,
        footer,
        projection,
        leaves,
        request: request.clone(),
        _reservation: reservation,
    });
    Ok(Box::new(ParquetSource { file, groups, given, total, partition }))
}

struct File {
    path: PathBuf,
    name: String,
    version: Option<FileVersion>,
    footer: Footer,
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

    fn next_slice(&mut self) -> Result<Option<Slice>> {
        let Some(group) = self.groups.front_mut() else { return Ok(None) };
        let most = piece_rows(self.file.leaves.len().max(self.file.request.wanted.fields.len()));
        let batch_rows = group.shared.as_ref().map_or(most, |_| (MAX_PIECE_BYTES / group.row_bytes).clamp(1, most));
        let rows = group.unread.len().min(batch_rows);
        let (file, number, offset, first_row) = (self.file.clone(), group.number, group.unread.start, self.given);
        let turn = self.partition.as_ref().map(Partition::turn);
        let reader = group.shared.clone().unwrap_or_else(|| SharedReader::of(offset..offset + rows));
        let bytes = rows * group.row_bytes;
        let records = GroupRows {
            file,
            group: number,
            rows: offset..offset + rows,
            first_row,
            batch_rows,
            bytes,
            reader: Mutex::new(Some(reader)),
            stored: OnceLock::new(),
        };
        group.unread.start += rows;
        self.given += rows;
        self.groups.pop_front_if(|group| group.unread.is_empty());
        Ok(Some(Slice::new(rows, bytes, records, turn)))
    }
}

impl Source for ParquetSource {
    fn next(&mut self) -> Result<Next> {
        Ok(self.next_slice()?.map_or(Next::End, |slice| Next::Piece(slice.into_piece(&self.file.request))))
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
            let chunks = self.footer.metadata.metadata().row_group(group).columns();
            let file = CountedPages::new(file, self.leaves.iter().filter_map(|&leaf| chunks.get(leaf)));
            let reader = match reader {
                Some(reader) => reader,
                none => none.insert(
                    ParquetRecordBatchReaderBuilder::new_with_metadata(file, self.footer.metadata.clone())
                        .with_projection(ProjectionMask::roots(
                            self.footer.metadata.parquet_schema(),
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
}

/// A run of a group's rows. They are read when they are first parsed.
struct GroupRows {
    file: Arc<File>,
    group: usize,
    rows: Range<usize>,
    /// In the file.
    first_row: usize,
    batch_rows: usize,
    bytes: usize,
    reader: Mutex<Option<Arc<Mutex<SharedReader>>>>,
    stored: OnceLock<Result<(RecordBatch, Reservation)>>,
}

impl GroupRows {
    fn stored(&self) -> Result<&RecordBatch> {
        let read = || {
            let reservation =
                Reservation::of(self.bytes).map_err(|error| error.context(format!("reading {}", self.file.name)))?;
            let reader = self.reader.lock().take().ok_or_else(|| Error::internal("rows are read twice"))?;
            let batch = self.file.read(self.group, self.rows.clone(), self.batch_rows, &mut reader.lock())?;
            Ok((batch, reservation))
        };
        self.stored.get_or_init(read).as_ref().map(|(batch, _)| batch).map_err(Error::clone)
    }
}

impl Records for GroupRows {
    fn parse(&self, wanted: &Wanted) -> Result<Parsed> {
        let File { footer, path, projection, request, .. } = &*self.file;
        let is_narrower = wanted.positions != request.wanted.positions;
        let narrower = is_narrower.then(|| Projection::new(footer, path, &request.schema, wanted)).transpose()?;
        let own = narrower.as_ref().unwrap_or(projection);
        let roots: Vec<usize> = own.roots.iter().map(|root| projection.roots.partition_point(|of| of < root)).collect();
        let mut sifted = Sifted::default();
        sifted.add(&self.stored()?.project(&roots).explained()?, 0, own, wanted);
        let Sifted { sound, records, faults } = sifted;
        let rows = match &sound[..] {
            [only] => only.clone(),
            _ => concat_batches(&wanted.schema, &sound).explained()?,
        };
        Ok(Parsed { changes: ChangeBatch::inserts(rows), records, faults, snapshot: Vec::new() })
    }

    fn origin(&self) -> Box<dyn Origin + '_> {
        Box::new(RowsOrigin { rows: self, texts: OnceCell::new() })
    }
}

#[derive(Default)]
struct Sifted {
    sound: Vec<RecordBatch>,
    records: Vec<u32>,
    faults: Vec<(u32, Fault)>,
}

impl Sifted {
    /// Halves a batch until its bad rows stand alone.
    fn add(&mut self, batch: &RecordBatch, first: usize, projection: &Projection, wanted: &Wanted) {
        let half = batch.num_rows() / 2;
        match projection.convert(batch, wanted) {
            Ok(changes) => {
                self.sound.push(changes.rows);
                self.records.extend(first as u32..(first + batch.num_rows()) as u32);
            }
            Err(_) if half > 0 => {
                self.add(&batch.slice(0, half), first, projection, wanted);
                self.add(&batch.slice(half, batch.num_rows() - half), first + half, projection, wanted);
            }
            Err((name, error)) => {
                let column = wanted.fields.iter().position(|field| field.name() == name);
                self.faults.push((first as u32, Fault { column, ..error.into() }));
            }
        }
    }
}

struct RowsOrigin<'a> {
    rows: &'a GroupRows,
    /// Each row as JSON, once it has been rejected.
    texts: OnceCell<Vec<OnceCell<String>>>,
}

impl Origin for RowsOrigin<'_> {
    fn source(&self) -> &str {
        &self.rows.file.name
    }

    fn position(&self, record: u32) -> String {
        format!("row {}", self.rows.first_row + record as usize + 1)
    }

    fn positions(&self, records: &[u32]) -> Positions {
        let first_row = self.rows.first_row;
        let records = records.to_vec();
        Box::new(move |row| format!("row {}", first_row + records[row] as usize + 1))
    }

    fn bytes(&self, record: u32) -> &[u8] {
        let texts = self.texts.get_or_init(|| vec![OnceCell::new(); self.rows.rows.len()]);
        let write = || self.rows.stored().and_then(|batch| JsonWriter::record(batch, record as usize));
        texts[record as usize].get_or_init(|| write().unwrap_or_default()).as_bytes()
    }
}
