//! Messages on their way to other workers, which may be another node's. Rows then travel as Arrow IPC.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use arrow::buffer::Buffer;
use arrow::ipc::reader::StreamDecoder;
use arrow::ipc::writer::StreamWriter;
use serde::{Deserialize, Serialize};

use super::Peers;
use crate::catalog::CENTRE;
use crate::common::error::{Error, Explained, Result};
use crate::dataflow::message::Message;
use crate::dataflow::query::Query;
use crate::exec::{Itinerary, Meter, divide, partition};
use crate::repr::change::ChangeBatch;

/// Where rows go. Unless that is a worker, they stay with the one that has the same number on its node.
#[derive(Clone)]
pub(in crate::dataflow) enum Way {
    Node(usize),
    FirstWorker,
    /// These three are among the nodes that hold state.
    Copies,
    NodeByKey(Vec<usize>),
    WorkerByKey(Vec<usize>),
}

#[derive(Clone, Serialize, Deserialize)]
pub struct Packed {
    #[serde(with = "serde_bytes")]
    rows: Vec<u8>,
    diffs: Option<Vec<i64>>,
    sequence: u64,
    partition: u32,
}

impl Packed {
    pub fn of(ChangeBatch { rows, diffs, sequence, partition }: &ChangeBatch) -> Result<Self> {
        let mut writer = StreamWriter::try_new(Vec::new(), rows.schema_ref()).explained()?;
        let rows = writer.write(rows).and_then(|()| writer.into_inner()).explained()?;
        Ok(Self { rows, diffs: diffs.as_ref().map(|diffs| diffs.to_vec()), sequence: *sequence, partition: *partition })
    }

    fn bytes(&self) -> usize {
        self.rows.len() + self.diffs.as_ref().map_or(0, |diffs| size_of_val(&diffs[..]))
    }

    pub fn open(self) -> Result<ChangeBatch> {
        let rows = StreamDecoder::new().decode(&mut Buffer::from_vec(self.rows)).explained()?;
        let rows = rows.ok_or_else(|| Error::internal("a node sent no batch"))?;
        Ok(ChangeBatch { rows, diffs: self.diffs.map(Into::into), sequence: self.sequence, partition: self.partition })
    }
}

#[derive(Clone, Serialize, Deserialize)]
pub(in crate::dataflow) struct Packet {
    /// Among those of all nodes.
    pub worker: usize,
    /// If it stays in its process, where timely does not write it as bytes.
    #[serde(skip)]
    near: Option<Message>,
    /// Otherwise, with the node that sent it.
    far: Option<(usize, Packed, Option<Itinerary>)>,
}

impl Way {
    /// `own` is this worker, of so many on its node. What leaves the node is in flight until it has been consumed there.
    pub(in crate::dataflow) fn address(
        &self,
        message: Message,
        (own, workers): (usize, usize),
        query: &Query,
        meter: &Meter,
    ) -> Result<Vec<Packet>> {
        let (me, cores) = (query.node(), query.plan.layout.as_ref().map_or(1, |layout| layout.cores));
        let (changes, mut parts) = (&message.changes, Vec::new());
        match self {
            Self::Node(node) => parts.push((*node, own, changes.clone())),
            Self::FirstWorker => parts.push((CENTRE, 0, changes.clone())),
            Self::Copies => parts.extend((0..cores).map(|node| (node, own, changes.clone()))),
            Self::NodeByKey(key) => {
                parts.extend(divide(changes, key, cores)?.into_iter().enumerate().map(|(node, part)| (node, own, part)))
            }
            Self::WorkerByKey(key) => {
                for (node, share) in divide(changes, key, cores)?.iter().enumerate() {
                    parts.extend(
                        partition(share, key, workers)?
                            .into_iter()
                            .enumerate()
                            .map(|(worker, part)| (node, worker, part)),
                    );
                }
            }
        }
        let packet = |(node, worker, changes): (usize, usize, ChangeBatch)| {
            let worker = node * workers + worker;
            if node == me {
                return Ok(Packet { worker, near: Some(Message { changes, ..message.clone() }), far: None });
            }
            let packed = Packed::of(&changes)?;
            query.control.in_flight.charge(packed.bytes());
            meter.sent_rows.fetch_add(changes.len() as u64, Relaxed);
            meter.sent_bytes.fetch_add(packed.bytes() as u64, Relaxed);
            Ok(Packet { worker, near: None, far: Some((me, packed, message.itinerary.clone())) })
        };
        parts.into_iter().filter(|(.., changes)| !changes.is_empty()).map(packet).collect()
    }
}

impl Packet {
    pub(in crate::dataflow) fn open(self, peers: Option<&Peers>) -> Result<Message> {
        match (self.near, self.far.zip(peers)) {
            (Some(message), _) => Ok(message),
            (_, Some(((from, packed, itinerary), peers))) => {
                let lease = Some(Arc::new(peers.arrivals[from].lease(packed.bytes())));
                Ok(Message { changes: packed.open()?, lease, itinerary, provenance: None })
            }
            _ => Err(Error::internal("a packet is empty")),
        }
    }
}

#[cfg(test)]
mod tests {
    use arrow::array::{ArrayRef, RecordBatch, StringArray};

    use super::*;

    #[test]
    fn changes_survive_being_packed() {
        let column: ArrayRef = Arc::new(StringArray::from(vec![Some("skipped"), Some("a"), None]));
        let all = ChangeBatch::with_diffs(RecordBatch::try_from_iter([("s", column)]).unwrap(), vec![5, -2, 1]);
        for sent in [all.slice(1, 2), all.project(&[]).unwrap()] {
            let received = Packed::of(&sent).unwrap().open().unwrap();
            assert_eq!((received.rows, received.diffs), (sent.rows, sent.diffs));
        }
    }
}
