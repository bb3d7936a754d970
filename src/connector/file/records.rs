//! Records that have been cut from a file, and that any query can decode for its own columns.

use std::sync::Arc;

use crate::common::error::Result;
use crate::connector::watermark::Turn;
use crate::connector::{Piece, Request};
use crate::format::columns::Wanted;
use crate::format::{Origin, Parsed};

pub(super) trait Records: Send + Sync {
    /// `wanted` are some or all of the columns that the file was opened for.
    fn parse(&self, wanted: &Wanted) -> Result<Parsed>;

    fn origin(&self) -> Box<dyn Origin + '_>;
}

pub(super) struct Slice {
    /// No fewer than it has records.
    pub rows: usize,
    pub bytes: usize,
    pub records: Arc<dyn Records>,
    pub turn: Option<Turn>,
    /// It is dropped once the rows have been judged by their times.
    pub in_flight: Option<Arc<()>>,
}

impl Slice {
    pub(super) fn new(rows: usize, bytes: usize, records: impl Records + 'static, turn: Option<Turn>) -> Self {
        Self { rows, bytes, records: Arc::new(records), turn, in_flight: None }
    }

    pub(super) fn into_piece(self, request: &Arc<Request>) -> Piece {
        let Self { rows, bytes, records, turn, in_flight } = self;
        let request = request.clone();
        let decode = move || {
            let _in_flight = in_flight;
            let parsed = records.parse(&request.wanted)?;
            let origin = records.origin();
            let parsed = request.blank_bad_columns(parsed, &*origin, |wanted| records.parse(wanted))?;
            request.accept_parsed(parsed, &*origin, turn)
        };
        Piece { rows, bytes, decode: Box::new(decode) }
    }
}
