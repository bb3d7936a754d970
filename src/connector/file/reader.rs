//! Reads one text file: finds out how it is written, and then gives its blocks as pieces.

use std::cell::OnceCell;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use arrow::datatypes::{DataType, Schema};

use super::OneFile;
use super::framing::Framing;
use super::input::Flow;
use super::memory::Reservation;
use super::records::{Records, Slice};
use super::text::{Block, Cut, TextFile, too_long};
use crate::catalog::{Decoding, Format};
use crate::common::error::{Error, Result};
use crate::common::sqlstate::SqlState;
use crate::common::text::plural;
use crate::connector::rejects::Reject;
use crate::connector::source_offset::Position;
use crate::connector::watermark::Partition;
use crate::connector::{Diagnostics, MAX_PIECE_ROWS, Next, Request, Source};
use crate::exec::Positions;
use crate::format::columns::Wanted;
use crate::format::csv::{self, Dialect};
use crate::format::partitioning::PartitionValues;
use crate::format::spelling::{Evidence, Spelling};
use crate::format::{Cells, Origin, Parsed, json, json_rows};

/// The rows that are searched for evidence of spelling, unless they leave a doubt.
const ROWS_SURVEYED: usize = 1000;
/// How much of a record that is too long is kept as a dead letter.
const OVERSIZED_BYTES_KEPT: usize = 1 << 20;

/// Short records can stand for many NULLs, so a piece's size does not bound its values.
const MAX_PIECE_VALUES: usize = 4 << 20;

pub(super) fn piece_rows(columns: usize) -> usize {
    (MAX_PIECE_VALUES / columns.max(1)).clamp(1, MAX_PIECE_ROWS)
}

/// How a file's records are laid out.
pub(super) enum Form {
    Csv(Dialect),
    Json(Framing),
}

impl Form {
    /// Passes over any titles and header. `None` means that too little of the file has been written to tell, which is
    /// never so if it `has_been_read` before.
    pub(super) fn detect(
        file: &mut TextFile,
        decoding: &Decoding,
        declared: Option<&Schema>,
        has_been_read: bool,
        diagnostics: &Diagnostics,
    ) -> Result<Option<Self>> {
        let name = file.name.clone();
        if decoding.format != Format::Csv {
            let is_array = file.peek(0)?.0.trim_ascii_start().starts_with(b"[");
            let (start, flow) = file.peek(usize::from(!is_array))?;
            return Ok(Framing::of_json(start, flow != Flow::Paused || has_been_read).map(Self::Json));
        }
        let (start, flow) = file.peek(decoding.skip_rows.unwrap_or(0) + 2)?;
        if start.starts_with(b"PK\x03\x04")
            || start.starts_with(b"PAR1\x15")
            || start.iter().take(200).filter(|&&byte| byte == 0).count() > 4
        {
            return Err(Error::new(format!("{name} is not text")).help("a spreadsheet must be saved as CSV"));
        }
        let dialect = Dialect::detect(start, Path::new(&*name), decoding, declared);
        if dialect.is_too_wide() {
            let error = Error::new(format!("{name} has a line of more than {} fields", csv::MAX_FIELDS));
            return Err(error.of(SqlState::OverLimit).help("its lines must end in line breaks"));
        }
        if flow == Flow::Paused && !dialect.is_certain && !has_been_read {
            return Ok(None);
        }
        if dialect.title_rows > 0 {
            diagnostics.warn_once(format!(
                "{name}: passed over {} above the header",
                plural(dialect.title_rows as u64, "line")
            ));
        }
        if dialect.may_have_header {
            diagnostics.warn_once(format!("{name}: its first line does not name the columns, so it is read as a row; header = true or false settles that"));
        }
        if dialect.may_be_misnamed {
            diagnostics.warn_once(format!(
                "{name} is named as TSV and has no tab, so it has one column; `delimiter` names another"
            ));
        }
        file.pass_over(dialect.rows_start);
        Ok(Some(Self::Csv(dialect)))
    }

    pub(super) fn framing(&self) -> Framing {
        match self {
            Self::Csv(dialect) => Framing::Csv(dialect.punctuation),
            Self::Json(framing) => *framing,
        }
    }

    pub(super) fn given_spelling(&self, decoding: &Decoding) -> Spelling {
        Spelling::given(
            decoding,
            if let Self::Csv(dialect) = self { Some(dialect.punctuation.delimiter) } else { None },
        )
    }

    pub(super) fn syntax(&self, decoding: &Decoding, schema: &Schema, wanted: &Wanted, name: &str) -> Result<Syntax> {
        Ok(match self {
            Self::Csv(dialect) => Syntax::Csv(dialect.layout(decoding, schema, &wanted.positions, Path::new(name))?),
            Self::Json(framing) => {
                Syntax::Json(*framing, Box::new(json_rows::Decoder::new(decoding, schema, wanted, |_| true)))
            }
        })
    }
}

/// Finds some columns' text in a block.
pub(super) enum Syntax {
    Csv(csv::RecordLayout),
    Json(Framing, Box<json_rows::Decoder>),
}

/// Where a block's records are, by their numbers.
pub(super) enum Places<'a> {
    Csv(csv::Scanned<'a>, bool),
    Json(Vec<std::ops::Range<usize>>),
}

impl Syntax {
    pub(super) fn cells<'a>(&self, block: &'a Block) -> (Cells<'a>, Places<'a>) {
        match self {
            Self::Csv(layout) => {
                let (cells, scanned, dropped_blanks) = layout.cells(&block.bytes, block.records);
                (cells, Places::Csv(scanned, dropped_blanks))
            }
            Self::Json(framing, decoder) => {
                let records = framing.json_records(&block.bytes);
                (decoder.cells(&block.bytes, &records), Places::Json(records))
            }
        }
    }
}

struct Decoder {
    name: Arc<str>,
    form: Form,
    syntax: Syntax,
    spellings: Vec<Spelling>,
    /// The wanted columns that partition folders give, each with its text.
    partition: Vec<(usize, String)>,
    request: Arc<Request>,
}

struct BlockOrigin<'a> {
    decoder: &'a Decoder,
    block: &'a Block,
    /// Found again, since few blocks have a record that is bad or late.
    places: OnceCell<Places<'a>>,
}

impl<'a> BlockOrigin<'a> {
    fn new(decoder: &'a Decoder, block: &'a Block) -> Self {
        Self { decoder, block, places: OnceCell::new() }
    }

    fn places(&self) -> &Places<'a> {
        self.places.get_or_init(|| self.decoder.syntax.cells(self.block).1)
    }

    fn line_of(&self, record: u32) -> usize {
        self.block.line_at(match self.places() {
            Places::Csv(scanned, _) => scanned.offset(record),
            Places::Json(records) => records[record as usize].start,
        })
    }
}

impl Origin for BlockOrigin<'_> {
    fn source(&self) -> &str {
        &self.decoder.name
    }

    fn position(&self, record: u32) -> String {
        format!("line {}", self.line_of(record))
    }

    fn positions(&self, records: &[u32]) -> Positions {
        let has_lines = !matches!(self.decoder.syntax, Syntax::Json(Framing::Objects, _));
        // With a row for each line, nobody need look for the line breaks.
        if has_lines && records.len() == self.block.records && records.is_sorted_by(|one, next| one < next) {
            let first = self.block.first_line;
            return Box::new(move |row| format!("line {}", first + row));
        }
        let lines: Vec<usize> = records.iter().map(|&record| self.line_of(record)).collect();
        Box::new(move |row| format!("line {}", lines[row]))
    }

    fn bytes(&self, record: u32) -> &[u8] {
        match self.places() {
            Places::Csv(scanned, _) => scanned.bytes(record),
            Places::Json(records) => &self.block.bytes[records[record as usize].clone()],
        }
    }
}

impl Decoder {
    fn parse(&self, block: &Block, wanted: &Wanted) -> Result<Parsed> {
        let Request { decoding, schema, wanted: all, diagnostics, .. } = &*self.request;
        let columns = all.places_of(wanted)?;
        let is_narrower = wanted.positions != all.positions;
        let narrower = is_narrower.then(|| self.form.syntax(decoding, schema, wanted, &self.name)).transpose()?;
        let (mut cells, places) = narrower.as_ref().unwrap_or(&self.syntax).cells(block);
        if matches!(places, Places::Csv(_, true)) {
            diagnostics.warn_once(format!(
                "{}: passed over blank rows; skip_blank_rows = false reads them as NULLs",
                self.name
            ));
        }
        for (column, text) in &self.partition {
            if let Some(column) = columns.iter().position(|own| own == column) {
                cells.fill(column, text.as_bytes());
            }
        }
        let spellings: Vec<Spelling> = columns.iter().map(|&column| self.spellings[column].clone()).collect();
        cells.parse(wanted, &spellings, decoding.inferred)
    }

    /// Whether every record of a block can be read. Nothing is skipped or reported.
    fn accepts(&self, block: &Block) -> Result<bool> {
        let strict = self.request.for_trial(self.request.wanted.clone(), false)?;
        let accept = |parsed| strict.accept_parsed(parsed, &BlockOrigin::new(self, block), None);
        Ok(self.parse(block, &strict.wanted).and_then(accept).is_ok())
    }
}

struct TextRecords {
    decoder: Arc<Decoder>,
    block: Block,
    _reservation: Reservation,
}

impl Records for TextRecords {
    fn parse(&self, wanted: &Wanted) -> Result<Parsed> {
        self.decoder.parse(&self.block, wanted)
    }

    fn origin(&self) -> Box<dyn Origin + '_> {
        Box::new(BlockOrigin::new(&self.decoder, &self.block))
    }
}

pub(super) struct TextReader {
    file: TextFile,
    /// Where the file can be read again, to search further for evidence.
    path: Option<PathBuf>,
    request: Arc<Request>,
    decoder: Option<(Framing, Arc<Decoder>)>,
    pub partition: Option<Partition>,
    /// Where it starts, once it has seen how the file is written.
    from: Position,
}

impl TextReader {
    pub(super) fn new(
        mut file: TextFile,
        path: Option<&Path>,
        request: Arc<Request>,
        partition: Option<Partition>,
        from: Position,
    ) -> Self {
        file.transcoder.recall(from.text);
        Self { file, path: path.map(Path::to_owned), request, decoder: None, partition, from }
    }

    fn begin(&mut self) -> Result<Option<(Framing, Arc<Decoder>)>> {
        let Request { decoding, schema, wanted, diagnostics, .. } = &*self.request;
        let Some(form) = Form::detect(&mut self.file, decoding, Some(schema), self.from.offset > 0, diagnostics)?
        else {
            return Ok(None);
        };
        let (name, syntax) = (self.file.name.clone(), form.syntax(decoding, schema, wanted, &self.file.name)?);
        if let Form::Csv(dialect) = &form {
            self.check_header(dialect)?;
        }
        let partition = self.partition_values(&syntax);
        let (framing, spellings) = (form.framing(), self.spellings(&form)?);
        let decoder = Decoder { name, form, syntax, spellings, partition, request: self.request.clone() };
        if self.from.offset > 0 {
            self.file.skip_to(self.from)?;
        }
        Ok(Some((framing, Arc::new(decoder))))
    }

    fn check_header(&self, dialect: &Dialect) -> Result<()> {
        let Request { decoding, schema, .. } = &*self.request;
        let unknown = dialect.unknown(schema);
        for (_, error) in dialect.lacking(schema, Path::new(&*self.file.name)) {
            // Beside a name that the stream does not know, it has likelier been renamed than left out.
            if unknown.is_some() && !decoding.is_exact() {
                return Err(error);
            }
            self.request.note_lacking(error)?;
        }
        self.request.note_unknown(unknown, &self.file.name);
        Ok(())
    }

    /// A value of the file's own comes before that of its folder.
    fn partition_values(&self, syntax: &Syntax) -> Vec<(usize, String)> {
        let values = PartitionValues::of(Path::new(&*self.file.name));
        let is_open = |column: usize| match syntax {
            Syntax::Csv(layout) => !layout.has(column),
            Syntax::Json(..) => self.request.decoding.format == Format::Json,
        };
        let columns = self.request.wanted.fields.iter().enumerate().filter(|(column, _)| is_open(*column));
        columns.filter_map(|(column, field)| Some((column, values.get(field.name())??.to_owned()))).collect()
    }

    /// By wanted column. All columns give evidence, so that a value means the same to every query.
    fn spellings(&self, form: &Form) -> Result<Vec<Spelling>> {
        let Request { decoding, schema, wanted, .. } = &*self.request;
        let is_dated = |at: usize| matches!(schema.field(at).data_type(), DataType::Date32 | DataType::Timestamp(..));
        let is_numeric = |at: usize| decoding.format == Format::Csv && schema.field(at).data_type().is_numeric();
        let witnesses: Vec<usize> = (0..schema.fields().len()).filter(|&at| is_dated(at) || is_numeric(at)).collect();
        let most = piece_rows(witnesses.len());
        let mut evidence = Evidence::new(form.given_spelling(decoding), schema.fields().len());
        let syntax = form.syntax(decoding, schema, &Wanted::new(schema, &[], &witnesses)?, &self.file.name)?;
        let mut is_in_doubt_after = |block: &Block| {
            let (cells, _) = syntax.cells(block);
            for (column, &at) in witnesses.iter().enumerate() {
                if is_dated(at) {
                    evidence.add_dates(at, cells.texts(column))
                } else {
                    evidence.add_numbers(at, cells.texts(column))
                }
            }
            wanted.positions.iter().any(|&at| evidence.is_in_doubt(at))
        };
        if wanted.positions.iter().any(|at| witnesses.binary_search(at).is_ok())
            && is_in_doubt_after(&self.file.sample(form.framing(), ROWS_SURVEYED.min(most)))
            && is_in_doubt_after(&self.file.sample(form.framing(), most))
            && let Some(path) = &self.path
        {
            let mut again = TextFile::open(path, decoding, &self.request.access)?;
            while let Cut::Block(block) = again.next_block(form.framing(), most)? {
                if !is_in_doubt_after(&block) {
                    break;
                }
            }
        }
        Ok(wanted.positions.iter().map(|&at| evidence.spelling(at)).collect())
    }

    fn reject_oversized(&self, start: &Block, framing: Framing) -> Result<()> {
        let reject = Reject {
            source: &self.file.name,
            position: format!("line {}", start.line_at(0)),
            column: None,
            error: too_long(),
            record: &start.bytes[..OVERSIZED_BYTES_KEPT],
        };
        // Where records are not lines, nothing tells where the next one starts.
        if framing == Framing::Objects { Err(reject.into_error()) } else { self.request.rejects.reject(reject) }
    }

    fn reject_continuation(&self, rest: &Block) -> Result<()> {
        self.request.rejects.reject(Reject {
            source: &self.file.name,
            position: format!("line {}", rest.line_at(0)),
            column: None,
            error: Error::new("the line has gone on, after it was read as the last of a finished file")
                .help("keep a file open until its last line is whole, or give it its name only then"),
            record: rest.bytes.trim_ascii_end(),
        })
    }

    fn slice_of(&mut self, block: Block, decoder: Arc<Decoder>) -> Result<Slice> {
        if let Some(guess) = self.file.transcoder.unreported_guess.take() {
            let name = guess.name().replace("windows", "Windows");
            let warning = format!("{} is not UTF-8, so it is read as {name}; `encoding` names another", self.file.name);
            self.request.diagnostics.warn_once(warning);
        }
        // For its text, and as much again for its values.
        let reservation = Reservation::of(2 * block.bytes.len())
            .map_err(|error| error.context(format!("reading {}", self.file.name)))?;
        let turn = self.partition.as_ref().map(Partition::turn);
        let (rows, bytes) = (block.records, block.bytes.len());
        Ok(Slice::new(rows, bytes, TextRecords { decoder, block, _reservation: reservation }, turn))
    }

    /// Whether the file has paused in a line that has no line break.
    pub(super) fn has_unended_line(&self) -> bool {
        self.file.unended_line().is_some() && !matches!(self.decoder, Some((Framing::Objects, _)))
    }

    pub(super) fn ends_with_line(&self) -> bool {
        self.decoder.is_some() && self.file.ends_with_line()
    }

    /// Gives that line, if it is a whole record. Otherwise all stays as it was.
    pub(super) fn take_unended_line(&mut self) -> Result<Option<Slice>> {
        let Some(line) = self.file.unended_line().filter(|_| self.file.transcoder.is_drained()) else {
            return Ok(None);
        };
        let is_csv = self.request.decoding.format == Format::Csv;
        let is_object = || line.trim_ascii_end().ends_with(b"}") && json::is_json(line);
        if !is_csv && !is_object() {
            return Ok(None);
        }
        let before = self.file.assume_end();
        // A header that lacks columns may be half written.
        if let Some((framing, decoder)) = self.decoder.clone().or_else(|| self.begin().ok().flatten())
            && let Ok(Cut::Block(block)) = self.file.next_block(framing, MAX_PIECE_ROWS)
            && (!is_csv || decoder.accepts(&block)?)
        {
            self.file.go_on(None);
            self.decoder = Some((framing, decoder.clone()));
            return self.slice_of(block, decoder).map(Some);
        }
        self.file.go_on(Some(before));
        Ok(None)
    }
}

impl OneFile for TextReader {
    fn position(&self) -> Position {
        if self.decoder.is_some() { self.file.position() } else { self.from }
    }

    fn next_slice(&mut self) -> Result<Option<Slice>> {
        if self.decoder.is_none() {
            self.decoder = self.begin()?;
        }
        let Some((framing, decoder)) = self.decoder.clone() else { return Ok(None) };
        let block = loop {
            match self.file.next_block(framing, piece_rows(self.request.wanted.positions.len()))? {
                Cut::Block(block) => break block,
                Cut::Oversized(start) => self.reject_oversized(&start, framing)?,
                Cut::Continuation(rest) => self.reject_continuation(&rest)?,
                Cut::Paused => {
                    if let Some(line) = self.file.unfinished_line().filter(|_| matches!(framing, Framing::Csv(_))) {
                        self.request.diagnostics.warn_once(format!(
                            "{}, line {line}: a quoted field is open, and later lines wait for its end",
                            self.file.name
                        ));
                    }
                    return Ok(None);
                }
                Cut::Ended => return Ok(None),
            }
        };
        self.slice_of(block, decoder).map(Some)
    }
}

impl Source for TextReader {
    fn next(&mut self) -> Result<Next> {
        Ok(match self.next_slice()? {
            Some(slice) => Next::Piece(slice.into_piece(&self.request)),
            None if self.file.progress() >= 1.0 => Next::End,
            None => Next::Idle,
        })
    }

    fn progress(&self) -> f64 {
        self.file.progress()
    }
}
