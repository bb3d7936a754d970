//! Carries the nodes' letters and heartbeats, on a thread and a timely channel of their own.

use std::mem::ManuallyDrop;
use std::thread::Thread;
use std::time::{Duration, Instant};

use serde::{Deserialize, Serialize};
use serde_json::Value;
use timely::bytes::arc::Bytes;
use timely::communication::{Allocator, AllocatorBuilder, Bytesable, initialize_from};

use super::Report;
use super::link::SILENCE;
use crate::common::error::{Error, Result};
use crate::common::sqlstate::SqlState;
use crate::dataflow::timekeeper::Clocks;
use crate::repr::change::Epoch;

const HEARTBEAT: Duration = Duration::from_millis(250);

/// The letters from one node to another arrive in order.
#[derive(Serialize, Deserialize)]
pub(super) enum Letter {
    Heartbeat,
    /// These three are about the query with this number.
    Build(u64),
    Signal(u64, Signal),
    Forget(u64),
    /// These are answered under the same ticket.
    Request(u64, Value),
    Figures(u64, Vec<u64>),
    Reply(u64, Result<Value, Fault>),
}

/// From one node's share of a query to another's.
#[derive(Clone, Serialize, Deserialize)]
pub(in crate::dataflow) enum Signal {
    Closed {
        epoch: Epoch,
        clocks: Clocks,
        report: Report,
    },
    Pause,
    Paused,
    Resume,
    /// A question to the sources, with its number.
    Ask(u64),
    /// So many bytes that were sent have been consumed.
    Taken(usize),
    Failed(Fault),
    Stop,
}

/// An error on its way.
#[derive(Clone, Serialize, Deserialize)]
pub(in crate::dataflow) struct Fault(String, Option<String>, SqlState);

impl Fault {
    pub(in crate::dataflow) fn of(error: &Error) -> Self {
        Self(error.message().into(), error.advice().map(Into::into), error.state())
    }

    pub(in crate::dataflow) fn on(self, node: &str) -> Error {
        self.1.into_iter().fold(Error::new(self.0).of(self.2).context(format!("on node `{node}`")), Error::help)
    }
}

/// A letter and its sender, as JSON.
struct Envelope(Vec<u8>);

impl Bytesable for Envelope {
    fn from_bytes(bytes: Bytes) -> Self {
        Self(bytes.to_vec())
    }

    /// timely keeps its messages aligned.
    fn length_in_bytes(&self) -> usize {
        self.0.len().next_multiple_of(8)
    }

    fn into_bytes<W: std::io::Write>(&self, writer: &mut W) {
        let _ = writer
            .write_all(&self.0)
            .and_then(|()| writer.write_all(&[b' '; 8][..self.length_in_bytes() - self.0.len()]));
    }
}

pub(super) struct Post {
    outbox: flume::Sender<(usize, Letter)>,
    thread: Thread,
}

impl Post {
    /// Also gives the letters that arrive, each with its sender.
    pub(super) fn open(
        builder: AllocatorBuilder,
        lose: impl Fn(usize, String) + Send + Sync + 'static,
    ) -> Result<(Self, flume::Receiver<(usize, Letter)>)> {
        let ((outbox, outgoing), (arrived, inbox)) = (flume::unbounded(), flume::unbounded());
        let run = move |allocator| {
            let (node, reason) = carry(allocator, &outgoing, &arrived);
            lose(node, reason);
        };
        let guards = ManuallyDrop::new(initialize_from(vec![builder], Box::new(()), run).map_err(Error::new)?);
        Ok((Self { outbox, thread: guards.guards()[0].thread().clone() }, inbox))
    }

    pub(super) fn send(&self, node: usize, letter: Letter) {
        let _ = self.outbox.send((node, letter));
        self.thread.unpark();
    }
}

/// Goes on until a node is lost, and tells which and why.
fn carry(
    mut allocator: Allocator,
    outgoing: &flume::Receiver<(usize, Letter)>,
    arrived: &flume::Sender<(usize, Letter)>,
) -> (usize, String) {
    let (me, nodes, (mut senders, mut receiver)) =
        (allocator.index(), allocator.peers(), allocator.allocate::<Envelope>(0));
    let (mut heard, mut beaten) = (vec![Instant::now(); nodes], Instant::now());
    let lost = 'carrying: loop {
        allocator.receive();
        while let Some(Envelope(text)) = receiver.recv() {
            match serde_json::from_slice::<(usize, Letter)>(&text) {
                Ok((from, Letter::Heartbeat)) => heard[from] = Instant::now(),
                Ok(letter) => drop(arrived.send(letter)),
                Err(error) => break 'carrying (me, format!("it cannot read a message from another: {error}")),
            }
        }
        if let Some(silent) = (0..nodes).find(|&node| node != me && heard[node].elapsed() > SILENCE) {
            break (silent, format!("it has been silent for {} seconds", SILENCE.as_secs()));
        }
        let is_due = beaten.elapsed() >= HEARTBEAT;
        beaten = if is_due { Instant::now() } else { beaten };
        let heartbeats = (0..nodes).filter(|&node| is_due && node != me).map(|node| (node, Letter::Heartbeat));
        for (node, letter) in outgoing.try_iter().chain(heartbeats) {
            senders[node].send(Envelope(serde_json::to_vec(&(me, letter)).unwrap_or_default()));
            senders[node].done();
        }
        allocator.release();
        allocator.events().borrow_mut().clear();
        std::thread::park_timeout(HEARTBEAT);
    };
    // Closing the channel would look like an orderly end.
    std::mem::forget((allocator, senders, receiver));
    lost
}
