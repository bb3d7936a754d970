//! A stream's open partitions, kept in order so that no question about them needs a scan.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Instant;

use super::PartitionId;
use super::partition::{Activity, Partition};
use crate::repr::time::Time;

#[derive(Default)]
pub(super) struct OpenPartitions {
    by_id: BTreeMap<PartitionId, Partition>,
    orders: Orders,
}

#[derive(Default)]
struct Orders {
    /// By position: those that are not idle, and those that have more to give.
    holding: BTreeSet<(Time, PartitionId)>,
    behind: BTreeSet<(Time, PartitionId)>,
    /// Those that are at their end and not yet idle, by when they last had a row.
    resting: BTreeSet<(Instant, PartitionId)>,
}

impl Orders {
    fn add(&mut self, id: PartitionId, partition: &Partition) {
        match partition.activity {
            Activity::Behind => self.behind.insert((partition.position(), id)),
            Activity::AtEnd => self.resting.insert((partition.heard, id)),
            Activity::Idle => return,
        };
        self.holding.insert((partition.position(), id));
    }

    fn remove(&mut self, id: PartitionId, partition: &Partition) {
        self.holding.remove(&(partition.position(), id));
        self.behind.remove(&(partition.position(), id));
        self.resting.remove(&(partition.heard, id));
    }
}

impl OpenPartitions {
    pub(super) fn get(&self, id: PartitionId) -> Option<&Partition> {
        self.by_id.get(&id)
    }

    pub(super) fn iter(&self) -> impl Iterator<Item = (PartitionId, &Partition)> {
        self.by_id.iter().map(|(&id, partition)| (id, partition))
    }

    pub(super) fn insert(&mut self, id: PartitionId, partition: Partition) {
        self.remove(id);
        self.orders.add(id, &partition);
        self.by_id.insert(id, partition);
    }

    pub(super) fn remove(&mut self, id: PartitionId) -> Option<Partition> {
        let partition = self.by_id.remove(&id)?;
        self.orders.remove(id, &partition);
        Some(partition)
    }

    pub(super) fn edit<T>(&mut self, id: PartitionId, edit: impl FnOnce(&mut Partition) -> T) -> Option<T> {
        let partition = self.by_id.get_mut(&id)?;
        self.orders.remove(id, partition);
        let outcome = edit(partition);
        self.orders.add(id, partition);
        Some(outcome)
    }

    /// Of those that hold the watermark.
    pub(super) fn slowest(&self) -> Option<&Partition> {
        self.get(self.orders.holding.first()?.1)
    }

    /// The slowest of those that have more to give, with its position.
    pub(super) fn furthest_behind(&self) -> Option<(Time, PartitionId)> {
        self.orders.behind.first().copied()
    }

    /// Of those that are at their end and not idle, with when it last had a row.
    pub(super) fn quietest(&self) -> Option<(Instant, PartitionId)> {
        self.orders.resting.first().copied()
    }
}
