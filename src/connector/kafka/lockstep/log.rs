//! The latest transactions of the transaction topic, each just once.
//!
//! After a restart Debezium repeats the BEGINs and ENDs since its last saved offset. With PostgreSQL it leaves out the
//! events that it knows it has sent, and counts the rest from 1 again. So a repeated record also says that a
//! transaction's counts cannot be relied on.

use std::collections::{HashMap, HashSet, VecDeque};
use std::sync::Arc;

use crate::format::debezium::Boundary;

/// It keeps so many transactions behind the members, and reads as many ahead.
pub(super) const WINDOW: usize = 100_000;
/// About what one takes, with its counts and its place in the index.
const TRANSACTION_BYTES: usize = 160;

pub(super) struct Transaction {
    pub key: u64,
    /// The offset of its first END, and that of its latest record.
    pub offset: i64,
    pub last_offset: i64,
    /// Its first END's timestamp.
    pub millis: i64,
    lsn: u64,
    counts: Box<[(Arc<str>, u64)]>,
    /// Whether its events may be more than its counts, or be numbered twice.
    pub is_renumbered: bool,
    /// Whether a BEGIN has come again, and its END has not.
    pub is_being_repeated: bool,
}

impl Transaction {
    pub(super) fn count(&self, is_own: impl Fn(&str) -> bool) -> u64 {
        self.counts.iter().filter(|(table, _)| is_own(table)).map(|(_, count)| count).sum()
    }

    /// Whether its counts alone tell that it is whole. A snapshot may still be arriving at the topic's first one.
    pub(super) fn is_regular(&self) -> bool {
        !self.is_renumbered && self.last_offset == self.offset && self.offset > 1
    }
}

/// Where a transaction stands in the topic.
#[derive(Clone, Copy)]
pub(super) enum Standing {
    /// At this offset.
    Ended(i64),
    Begun,
    Unknown,
}

pub(super) struct Log {
    /// It has all the ENDs from the first of these offsets to the second.
    pub start: i64,
    pub next: i64,
    transactions: VecDeque<Transaction>,
    offsets: HashMap<u64, i64>,
    /// Those that have yet to end: the offset of each one's BEGIN, and whether that is a repeat.
    begun: HashMap<u64, (i64, bool)>,
    tables: HashSet<Arc<str>>,
    /// The latest commit's place in PostgreSQL's log, and the latest time of any commit.
    furthest: (u64, i64),
    /// The timestamp of its latest record.
    pub latest_millis: Option<i64>,
}

impl Log {
    pub(super) fn new(start: i64) -> Self {
        Self {
            start,
            next: start,
            transactions: VecDeque::new(),
            offsets: HashMap::new(),
            begun: HashMap::new(),
            tables: HashSet::new(),
            furthest: (0, i64::MIN),
            latest_millis: None,
        }
    }

    pub(super) fn bytes(&self) -> usize {
        self.transactions.len() * TRANSACTION_BYTES
    }

    fn place(&self, offset: i64) -> usize {
        self.transactions.partition_point(|transaction| transaction.offset < offset)
    }

    /// The first that ends at this offset or later.
    pub(super) fn first_from(&self, offset: i64) -> Option<&Transaction> {
        self.transactions.get(self.place(offset))
    }

    pub(super) fn count_from(&self, offset: i64) -> usize {
        self.transactions.len() - self.place(offset)
    }

    pub(super) fn standing(&self, key: u64) -> Standing {
        match self.offsets.get(&key) {
            _ if self.begun.contains_key(&key) => Standing::Begun,
            Some(&offset) => Standing::Ended(offset),
            None => Standing::Unknown,
        }
    }

    /// `millis` is the record's timestamp.
    pub(super) fn push(&mut self, offset: i64, millis: i64, Boundary { id, millis: committed, counts }: Boundary) {
        self.latest_millis = self.latest_millis.max(Some(millis));
        let place = self.offsets.get(&id.key).map(|&first| self.place(first));
        let earlier = place.and_then(|place| self.transactions.get_mut(place));
        let Some(counts) = counts else {
            match earlier {
                Some(earlier) => (earlier.last_offset, earlier.is_being_repeated) = (offset, true),
                None => drop(self.begun.insert(id.key, (offset, self.begun.contains_key(&id.key)))),
            }
            return;
        };
        let is_old = id.lsn > 0 && id.lsn <= self.furthest.0 && committed.is_some_and(|own| own <= self.furthest.1);
        // A database that has been restored uses its ids again.
        if let Some(earlier) = earlier.filter(|earlier| earlier.lsn == id.lsn || is_old) {
            let is_same = |(table, count): &(String, u64)| earlier.count(|other| other == table) == *count;
            earlier.is_renumbered |= counts.len() != earlier.counts.len() || !counts.iter().all(is_same);
            (earlier.last_offset, earlier.is_being_repeated) = (offset, false);
            return;
        }
        let is_renumbered = self.begun.remove(&id.key).is_some_and(|(_, is_repeat)| is_repeat);
        // One from before the window.
        if is_old {
            return;
        }
        self.furthest = (id.lsn, self.furthest.1.max(committed.unwrap_or(i64::MIN)));
        let counts = counts.into_iter().map(|(table, count)| (self.intern(table), count)).collect();
        self.offsets.insert(id.key, offset);
        self.transactions.push_back(Transaction {
            key: id.key,
            offset,
            last_offset: offset,
            millis,
            lsn: id.lsn,
            counts,
            is_renumbered,
            is_being_repeated: false,
        });
    }

    fn intern(&mut self, table: String) -> Arc<str> {
        self.tables.get(&*table).cloned().unwrap_or_else(|| {
            let table = Arc::<str>::from(table);
            self.tables.insert(table.clone());
            table
        })
    }

    /// Forgets the transactions that are more than a window before this offset.
    pub(super) fn trim(&mut self, offset: i64) {
        for old in self.transactions.drain(..self.place(offset).saturating_sub(WINDOW)) {
            self.start = old.offset + 1;
            if self.offsets.get(&old.key) == Some(&old.offset) {
                self.offsets.remove(&old.key);
            }
        }
        self.begun.retain(|_, (begin, _)| *begin >= self.start);
    }
}
