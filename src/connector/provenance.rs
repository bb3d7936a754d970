//! Notes where a piece's rows were read, for the queries whose errors can tell of that.

use std::cell::RefCell;
use std::sync::Arc;

use arrow::array::RecordBatch;

use super::Piece;
use crate::common::error::Result;
use crate::exec::Provenance;
use crate::format::Origin;
use crate::repr::change::ChangeBatch;

thread_local! {
    /// There is a list while this thread decodes a piece that is traced.
    static NOTED: RefCell<Option<Vec<Provenance>>> = const { RefCell::new(None) };
}

impl Piece {
    pub fn decode_traced(self) -> Result<(ChangeBatch, Arc<[Provenance]>)> {
        NOTED.set(Some(Vec::new()));
        let decoded = (self.decode)();
        let noted = NOTED.take().unwrap_or_default();
        Ok((decoded?, noted.into()))
    }
}

/// `records` has each row's record.
pub(super) fn note_provenance(rows: &RecordBatch, records: &[u32], origin: &dyn Origin) {
    NOTED.with_borrow_mut(|noted| {
        if let Some(noted) = noted {
            let source = origin.source().to_owned();
            noted.push(Provenance { source, rows: rows.clone(), positions: origin.positions(records) });
        }
    });
}
