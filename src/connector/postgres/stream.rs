//! Receives a slot's changes on a task, which also keeps telling the database how far they are safe.

use std::time::{Duration, Instant};

use bytes::{Buf, BufMut, Bytes};
use flume::RecvTimeoutError;
use postgres_protocol::escape::escape_identifier;
use tokio::sync::watch;

use super::socket::lost;
use super::walsender::{Lsn, Walsender, unexpected};
use crate::common::error::Result;
use crate::connector::task::Task;

const STATUS_INTERVAL: Duration = Duration::from_secs(1);
/// So many reads of the socket can wait to be taken.
const QUEUED_READS: usize = 32;
/// From 1970 to 2000, where PostgreSQL's clock starts.
const CLOCK_OFFSET_MICROS: i64 = 946_684_800_000_000;

#[derive(Clone)]
pub enum Received {
    /// One [message](super::Message).
    Data(Bytes),
    /// Outside a transaction, this says that all which committed before this place have been sent.
    Reached(Lsn),
}

pub struct Stream {
    reads: flume::Receiver<Result<Vec<Bytes>>>,
    unread: std::vec::IntoIter<Bytes>,
    put_back: Option<Received>,
    safe: watch::Sender<Lsn>,
    _task: Task,
}

impl Stream {
    /// Gives the transactions that commit from `start` on.
    pub async fn start(mut connection: Walsender, slot: &str, publication: &str, start: Lsn) -> Result<Self> {
        let names = escape_identifier(publication).replace('\'', "''");
        let options = format!("proto_version '1', publication_names '{names}'");
        connection.start_copy(&format!("START_REPLICATION SLOT {slot} LOGICAL {start} ({options})")).await?;
        let (sender, reads) = flume::bounded(QUEUED_READS);
        let (safe, acknowledged) = watch::channel(start);
        let work = async move {
            if let Err(error) = pump(connection, &sender, acknowledged).await {
                let _ = sender.send_async(Err(error)).await;
            }
            Ok(())
        };
        Ok(Self { reads, unread: Vec::new().into_iter(), put_back: None, safe, _task: Task::spawn(work, drop)? })
    }

    /// Gives nothing if nothing has arrived by then.
    pub fn next(&mut self, patience: Duration) -> Result<Option<Received>> {
        if self.put_back.is_some() {
            return Ok(self.put_back.take());
        }
        loop {
            if let Some(mut data) = self.unread.next() {
                return match data.first() {
                    Some(b'w') if data.len() > 25 => Ok(Some(Received::Data(data.split_off(25)))),
                    Some(b'k') if data.len() > 9 => Ok(Some(Received::Reached(Lsn((&data[1..]).get_u64())))),
                    _ => Err(unexpected()),
                };
            }
            match self.reads.recv_timeout(patience) {
                Ok(read) => self.unread = read?.into_iter(),
                Err(RecvTimeoutError::Timeout) => return Ok(None),
                Err(RecvTimeoutError::Disconnected) => return Err(lost("the stream has ended")),
            }
        }
    }

    /// It comes next again.
    pub fn put_back(&mut self, received: Received) {
        self.put_back = Some(received);
    }

    /// Lets the database forget its log before this place. It is told within a second.
    pub fn acknowledge(&self, lsn: Lsn) {
        self.safe.send_if_modified(|safe| {
            *safe = lsn;
            false
        });
    }

    /// Has the database say at once how far it has [reached](Received::Reached).
    pub fn ask(&self) {
        self.safe.send_modify(|_| {});
    }
}

/// The status goes out also while nobody takes the changes, or the database would give the connection up.
async fn pump(
    mut connection: Walsender,
    sender: &flume::Sender<Result<Vec<Bytes>>>,
    mut safe: watch::Receiver<Lsn>,
) -> Result<()> {
    let mut due = Instant::now();
    let mut sending = None;
    loop {
        tokio::select! {
            biased;
            () = tokio::time::sleep_until(due.into()) => {
                let status = status(*safe.borrow());
                connection.send_data(&status).await?;
                due = Instant::now() + STATUS_INTERVAL;
            }
            Ok(()) = safe.changed() => due = Instant::now(),
            Some(_) = async { Some(sending.as_mut()?.await) }, if sending.is_some() => sending = None,
            data = connection.receive_data(), if sending.is_none() => sending = Some(sender.send_async(Ok(data?))),
        }
    }
}

/// It always asks for an answer, which says how far the log has been read.
fn status(safe: Lsn) -> Vec<u8> {
    let mut message = vec![b'r'];
    for _written_flushed_and_applied in 0..3 {
        message.put_u64(safe.0);
    }
    message.put_i64(chrono::Utc::now().timestamp_micros() - CLOCK_OFFSET_MICROS);
    message.put_u8(1);
    message
}
