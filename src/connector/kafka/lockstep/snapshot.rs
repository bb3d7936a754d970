//! Tells when Debezium's snapshot has ended, which is to be shown as one transaction.
//!
//! It has no END and no counts. One row of each table is marked as its last, and one as the last of all, which may be in
//! a topic that no stream reads. Any later record of the transaction topic also shows that it is over.

use std::time::Instant;

use serde::{Deserialize, Serialize};

use super::log::Log;

/// What a member has seen of its latest snapshot. The times are those of messages.
#[derive(Clone, Copy, Default, PartialEq, Serialize, Deserialize)]
pub(super) struct Snapshot {
    pub is_open: bool,
    /// Those of its first and its latest row.
    millis: Option<(i64, i64)>,
    has_last_of_table: bool,
    last_of_all: Option<i64>,
    /// Since when it has been known to be over, and has had no more rows.
    #[serde(skip)]
    pub quiet_since: Option<Instant>,
}

impl Snapshot {
    pub(super) fn note_row(&mut self, millis: i64, ends_table: bool, ends_all: bool) {
        let before = if self.is_open { *self } else { Self::default() };
        *self = Self {
            is_open: true,
            millis: Some(
                before.millis.map_or((millis, millis), |(first, latest)| (first.min(millis), latest.max(millis))),
            ),
            has_last_of_table: before.has_last_of_table || ends_table,
            last_of_all: ends_all.then_some(millis).or(before.last_of_all),
            quiet_since: None,
        };
    }

    /// Whether Debezium has sent all of it. `all` are those of every member.
    pub(super) fn is_over(&self, all: &[Self], log: &Log) -> bool {
        let Some((first, latest)) = self.millis else { return true };
        // Retention may have left the topic with no record.
        log.latest_millis.map_or(log.start > 0, |millis| millis >= latest)
            || all.iter().any(|other| other.last_of_all >= Some(first))
            || all.iter().all(|other| other.has_last_of_table)
    }

    /// Whether a table whose topic is empty may just not have had its turn.
    pub(super) fn may_be_under_way(all: &[Self], log: &Log) -> bool {
        log.next == 0 && all.iter().any(|own| own.millis.is_some()) && all.iter().all(|own| own.last_of_all.is_none())
    }
}
