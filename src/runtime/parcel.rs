//! A batch as it travels along a dataflow's edges.

use std::sync::Arc;

use arrow::error::ArrowError;
use arrow::ipc::reader::StreamReader;
use arrow::ipc::writer::StreamWriter;
use serde::{Deserialize, Deserializer, Serialize, Serializer};

use super::control::Lease;
use crate::change::ChangeBatch;

#[derive(Clone)]
pub(super) struct Parcel {
    pub changes: ChangeBatch,
    /// Where an exchange sends it.
    pub worker: usize,
    /// Counts it as in flight until every operator that reads it has.
    pub lease: Option<Arc<Lease>>,
}

/// timely requires that what is exchanged can be written as bytes. Between threads it never is.
#[derive(Serialize, Deserialize)]
struct Written {
    rows: Vec<u8>,
    diffs: Option<Vec<i64>>,
    sequence: u64,
    partition: u32,
    worker: usize,
}

impl Serialize for Parcel {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let ChangeBatch { rows, diffs, sequence, partition } = &self.changes;
        let write = || -> Result<Vec<u8>, ArrowError> {
            let mut writer = StreamWriter::try_new(Vec::new(), rows.schema_ref())?;
            writer.write(rows)?;
            writer.into_inner()
        };
        let rows = write().map_err(serde::ser::Error::custom)?;
        Written {
            rows,
            diffs: diffs.as_ref().map(|diffs| diffs.to_vec()),
            sequence: *sequence,
            partition: *partition,
            worker: self.worker,
        }
        .serialize(serializer)
    }
}

impl<'de> Deserialize<'de> for Parcel {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let Written { rows, diffs, sequence, partition, worker } = Written::deserialize(deserializer)?;
        let read =
            || StreamReader::try_new(&rows[..], None)?.next().unwrap_or(Err(ArrowError::IpcError("no batch".into())));
        let rows = read().map_err(serde::de::Error::custom)?;
        Ok(Self {
            changes: ChangeBatch { rows, diffs: diffs.map(Into::into), sequence, partition },
            worker,
            lease: None,
        })
    }
}

#[cfg(test)]
mod tests {
    use arrow::array::{ArrayRef, RecordBatch, StringArray};

    use super::*;

    #[test]
    fn a_parcel_survives_being_written_and_read() {
        let column: ArrayRef = Arc::new(StringArray::from(vec![Some("a"), None]));
        let changes = ChangeBatch::with_diffs(RecordBatch::try_from_iter([("s", column)]).unwrap(), vec![-2, 1]);
        let sent = Parcel { changes, worker: 3, lease: None };
        let received: Parcel = serde_json::from_str(&serde_json::to_string(&sent).unwrap()).unwrap();
        assert_eq!(
            (received.changes.rows, received.changes.diffs, received.worker),
            (sent.changes.rows, sent.changes.diffs, 3)
        );
    }
}
