//! Avro files. A piece is some small blocks, or a part of a large one.

mod container;

use std::cell::OnceCell;
use std::ops::Range;
use std::path::Path;
use std::sync::Arc;

use arrow::datatypes::SchemaRef;

use super::OneFile;
use super::reader::piece_rows;
use super::records::{Records, Slice};
use crate::catalog::{FileOptions, Format};
use crate::common::error::{Error, Result};
use crate::common::work::check_cancelled;
use crate::connector::source_offset::Position;
use crate::connector::watermark::Partition;
use crate::connector::{Diagnostics, Next, Request, Source};
use crate::exec::Positions;
use crate::format::avro::{self, Datum, ReaderSchema, Schema};
use crate::format::columns::Wanted;
use crate::format::json::Names;
use crate::format::json_rows::Sample;
use crate::format::partitioning::PartitionValues;
use crate::format::spelling::Spelling;
use crate::format::{Cells, Origin, Parsed, check_readable};
use container::{Block, Container, damaged};

const PIECE_BYTES: usize = 256 << 10;

/// Takes the columns, defaults and aliases of some files, of which the last is the newest.
pub(super) fn resolve(
    paths: &[&Path],
    options: &mut FileOptions,
    declared: Option<SchemaRef>,
    name: &str,
    diagnostics: &Diagnostics,
) -> Result<SchemaRef> {
    let mut reader = ReaderSchema::default();
    for (number, path) in paths.iter().enumerate().rev() {
        check_cancelled()?;
        let schema = match Container::open(path, &options.access) {
            Ok((_, schema)) => schema,
            // It may be half written. If it is damaged, the query that reads it will say so.
            Err(_) if number > 0 => continue,
            Err(error) => return Err(error),
        };
        if !reader.add(&schema) {
            return Err(Error::new(format!("the values of {} are not Avro records", path.display())));
        }
    }
    options.decoding.reader_fields = reader.fields;
    let mut sample = Sample::new(Format::Avro);
    reader.columns.iter().for_each(|column| sample.add_field(column));
    let Some(declared) = declared else { return sample.infer(name) };
    check_readable(&declared)?;
    let folders = paths.first().map(|path| PartitionValues::of(path)).unwrap_or_default();
    let own = declared.fields().iter().map(|field| field.name()).filter(|column| !folders.has(column));
    sample.warn_of_missing(own, name, diagnostics);
    Ok(declared)
}

pub(super) fn open(
    path: &Path,
    request: &Arc<Request>,
    partition: Option<Partition>,
    from: Position,
) -> Result<Box<dyn OneFile>> {
    let (container, schema) = Container::open(path, &request.access)?;
    let names = names_of(&request.wanted, request);
    let folders = PartitionValues::of(path);
    let file = Arc::new(File { name: container.name.clone(), schema, names, folders, request: request.clone() });
    let mut source = AvroSource { container, file, unread: None, given: 0, partition };
    source.pass_over(from.line.saturating_sub(1))?;
    Ok(Box::new(source))
}

fn names_of(wanted: &Wanted, request: &Request) -> Names {
    let names = Names::new(wanted.fields.iter().map(|field| Some(field.name())));
    names.among(request.schema.fields().iter().map(|field| field.name()))
}

struct File {
    name: String,
    schema: Schema,
    names: Names,
    folders: PartitionValues,
    request: Arc<Request>,
}

/// Some records that follow each other in a block.
struct Run {
    block: Arc<Block>,
    bytes: Range<usize>,
    records: usize,
}

struct AvroSource {
    container: Container,
    file: Arc<File>,
    /// The rest of a block that has been begun.
    unread: Option<Run>,
    /// How many records.
    given: usize,
    partition: Option<Partition>,
}

impl AvroSource {
    /// Passes over the records that an earlier run has read.
    fn pass_over(&mut self, records: usize) -> Result<()> {
        while self.given < records && !self.container.is_at_end() {
            let header = self.container.next_header()?;
            let passed = (header.records as usize).min(records - self.given);
            if passed < header.records as usize {
                let mut run = Run::whole(self.container.read_block(&header)?, header.records);
                self.file.split_off(&mut run, passed, usize::MAX)?;
                self.unread = Some(run);
            }
            self.given += passed;
        }
        Ok(())
    }

    fn is_at_end(&self) -> bool {
        self.unread.is_none() && self.container.is_at_end()
    }

    fn next_run(&mut self, most: usize) -> Result<Run> {
        let mut run = match self.unread.take() {
            Some(run) => run,
            None => {
                let header = self.container.next_header()?;
                Run::whole(self.container.read_block(&header)?, header.records)
            }
        };
        if run.records <= most && run.bytes.len() <= PIECE_BYTES {
            return Ok(run);
        }
        let first = self.file.split_off(&mut run, most, PIECE_BYTES)?;
        if run.records == 0 {
            return Ok(Run { bytes: first.bytes.start..run.bytes.end, ..first });
        }
        self.unread = Some(run);
        Ok(first)
    }
}

impl Run {
    fn whole(block: Block, records: u64) -> Self {
        Self { bytes: 0..block.bytes.len(), block: Arc::new(block), records: records as usize }
    }

    fn bytes(&self) -> &[u8] {
        &self.block.bytes[self.bytes.clone()]
    }
}

impl OneFile for AvroSource {
    fn position(&self) -> Position {
        Position { offset: self.given as u64, line: self.given + 1, ..Position::default() }
    }

    fn next_slice(&mut self) -> Result<Option<Slice>> {
        let most = piece_rows(self.file.names.len());
        let (mut runs, mut rows, mut bytes) = (Vec::new(), 0, 0);
        while rows < most && bytes < PIECE_BYTES && !self.is_at_end() {
            let run = self.next_run(most - rows)?;
            rows += run.records;
            bytes += run.bytes.len();
            runs.extend((run.records > 0 || !run.bytes.is_empty()).then_some(run));
        }
        if runs.is_empty() {
            return Ok(None);
        }
        let (file, earlier) = (self.file.clone(), self.given);
        let turn = self.partition.as_ref().map(Partition::turn);
        self.given += rows;
        Ok(Some(Slice::new(rows, bytes, Runs { file, runs, earlier }, turn)))
    }
}

impl Source for AvroSource {
    fn next(&mut self) -> Result<Next> {
        Ok(self.next_slice()?.map_or(Next::End, |slice| Next::Piece(slice.into_piece(&self.file.request))))
    }

    fn progress(&self) -> f64 {
        if self.is_at_end() { 1.0 } else { self.container.share_read().min(0.999) }
    }
}

impl File {
    /// What follows the record that `bytes` start with.
    fn after_record<'a>(&'a self, bytes: &'a [u8]) -> Result<&'a [u8]> {
        let mut datum = Datum::new(&self.schema, bytes);
        datum.pass().map_err(|error| damaged(&self.name, error.message()))?;
        Ok(datum.rest)
    }

    /// Takes a run's first records, until there are this many of them or of their bytes.
    fn split_off(&self, run: &mut Run, most_records: usize, most_bytes: usize) -> Result<Run> {
        let (mut records, mut length) = (0, 0);
        while records < run.records.min(most_records) && length < most_bytes {
            length = run.bytes.len() - self.after_record(&run.bytes()[length..])?.len();
            records += 1;
        }
        let bytes = run.bytes.start..run.bytes.start + length;
        run.bytes.start += length;
        run.records -= records;
        Ok(Run { block: run.block.clone(), bytes, records })
    }
}

struct Runs {
    file: Arc<File>,
    runs: Vec<Run>,
    /// How many records of the file come before these.
    earlier: usize,
}

impl Records for Runs {
    fn parse(&self, wanted: &Wanted) -> Result<Parsed> {
        let file = &*self.file;
        let Request { schema, decoding, wanted: all, .. } = &*file.request;
        let narrower = (wanted.positions != all.positions).then(|| names_of(wanted, &file.request));
        let names = narrower.as_ref().unwrap_or(&file.names);
        let mut decoder = avro::Decoder::new(schema.fields(), wanted, names, &decoding.reader_fields);
        let mut cells = Cells::new(wanted.fields.len());
        let mut number = 0;
        for run in &self.runs {
            let mut rest = run.bytes();
            for _ in 0..run.records {
                let faults = cells.faults.len();
                let mut datum = Datum::new(&file.schema, rest);
                cells.add_record(number, |cells| decoder.push_row(&mut datum, number, cells));
                // A bad value costs its own record. If that has no end, the next one cannot be found.
                rest = if cells.faults.len() == faults { datum.rest } else { file.after_record(rest)? };
                number += 1;
            }
            if !rest.is_empty() {
                return Err(damaged(&file.name, "a block is longer than its records"));
            }
        }
        for (column, field) in wanted.fields.iter().enumerate().filter(|(column, _)| !decoder.has_field(*column)) {
            if let Some(text) = file.folders.get(field.name()).flatten() {
                cells.fill(column, text.as_bytes());
            }
        }
        let spellings = vec![Spelling::given(decoding, None); wanted.fields.len()];
        decoder.finish(cells.parse(wanted, &spellings, decoding.inferred)?)
    }

    fn origin(&self) -> Box<dyn Origin + '_> {
        Box::new(RunsOrigin { runs: self, records: OnceCell::new() })
    }
}

/// A record's bytes, and its JSON once it has been rejected.
type Record<'a> = (&'a [u8], OnceCell<Option<String>>);

struct RunsOrigin<'a> {
    runs: &'a Runs,
    records: OnceCell<Vec<Record<'a>>>,
}

impl Runs {
    fn records(&self) -> Vec<Record<'_>> {
        let mut records = Vec::new();
        for run in &self.runs {
            let mut rest = run.bytes();
            for _ in 0..run.records {
                let after = self.file.after_record(rest).unwrap_or_default();
                records.push((&rest[..rest.len() - after.len()], OnceCell::new()));
                rest = after;
            }
        }
        records
    }
}

impl Origin for RunsOrigin<'_> {
    fn source(&self) -> &str {
        &self.runs.file.name
    }

    fn position(&self, record: u32) -> String {
        format!("record {}", self.runs.earlier + record as usize + 1)
    }

    fn positions(&self, records: &[u32]) -> Positions {
        let earlier = self.runs.earlier;
        let records = records.to_vec();
        Box::new(move |row| format!("record {}", earlier + records[row] as usize + 1))
    }

    fn bytes(&self, record: u32) -> &[u8] {
        let (bytes, json) = &self.records.get_or_init(|| self.runs.records())[record as usize];
        let json = json.get_or_init(|| Datum::new(&self.runs.file.schema, bytes).read_json().ok());
        json.as_ref().map_or(bytes, String::as_bytes)
    }
}
