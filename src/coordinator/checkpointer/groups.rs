//! Which relations must be saved together, and who is saving them.
//!
//! A view's changes cannot be read again, so it and the queries that read it are one *group*. The tables are another,
//! but a new one is first saved alone.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::sync::Arc;

use super::Checkpointer;
use super::relation::DurableRelation;
use crate::persist::RelationId;

/// Stands for the group of the tables, which may have none. It is no relation's number.
pub(super) const TABLES: RelationId = 0;

pub(super) struct Group {
    /// That of its first member, or [`TABLES`].
    pub id: RelationId,
    /// In the order of their creation.
    pub members: Vec<Arc<DurableRelation>>,
}

impl Group {
    pub(super) fn ids(&self) -> impl Iterator<Item = RelationId> {
        self.members.iter().map(|member| member.id).chain([self.id])
    }
}

#[derive(Default)]
pub(super) struct Members {
    pub all: BTreeMap<RelationId, Arc<DurableRelation>>,
    /// Those of which a checkpoint is being taken.
    busy: BTreeSet<RelationId>,
}

impl Members {
    /// The tables', and those of the queries that are live.
    pub(super) fn groups(&self) -> Vec<Group> {
        let live: Vec<&Arc<DurableRelation>> = self.all.values().filter(|member| member.is_live()).collect();
        // Each leads to an earlier member of its group, or to itself.
        let mut earlier: HashMap<RelationId, RelationId> = live.iter().map(|member| (member.id, member.id)).collect();
        for reader in &live {
            for view in &reader.views {
                if let Some((one, other)) = first_of(&mut earlier, reader.id).zip(first_of(&mut earlier, view.id)) {
                    earlier.insert(one.max(other), one.min(other));
                }
            }
        }
        let is_saved_table =
            |member: &&Arc<DurableRelation>| member.is_table() && member.progress.lock().checkpoint.is_some();
        let mut groups =
            BTreeMap::from([(TABLES, self.all.values().filter(is_saved_table).cloned().collect::<Vec<_>>())]);
        for member in live {
            groups.entry(first_of(&mut earlier, member.id).unwrap_or(member.id)).or_default().push(member.clone());
        }
        groups.into_iter().map(|(id, members)| Group { id, members }).collect()
    }

    pub(super) fn group_of(&self, id: RelationId) -> Group {
        let found = self.groups().into_iter().find(|group| group.ids().any(|other| other == id));
        found.unwrap_or_else(|| Group { id, members: self.all.get(&id).cloned().into_iter().collect() })
    }
}

/// Shortens the way as it goes.
fn first_of(earlier: &mut HashMap<RelationId, RelationId>, mut id: RelationId) -> Option<RelationId> {
    loop {
        let next = *earlier.get(earlier.get(&id)?)?;
        if next == id {
            return Some(id);
        }
        earlier.insert(id, next);
        id = next;
    }
}

/// The sole right to take a group's checkpoint.
pub(super) struct Claim<'a> {
    checkpointer: &'a Checkpointer,
    pub group: Group,
}

impl Drop for Claim<'_> {
    fn drop(&mut self) {
        let mut members = self.checkpointer.members.lock();
        for id in self.group.ids() {
            members.busy.remove(&id);
        }
        drop(members);
        self.checkpointer.freed.notify_all();
        let _ = self.checkpointer.nudge.send(());
    }
}

impl Checkpointer {
    pub(super) fn try_claim(&self, members: &mut Members, group: Group) -> Option<Claim<'_>> {
        if group.ids().any(|id| members.busy.contains(&id)) {
            return None;
        }
        members.busy.extend(group.ids());
        Some(Claim { checkpointer: self, group })
    }
}
