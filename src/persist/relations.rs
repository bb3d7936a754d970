//! The manifest's relations, as a map whose copies share all that has not changed since they were made.

use std::collections::BTreeMap;
use std::sync::Arc;

use serde::{Deserialize, Deserializer, Serialize, Serializer};

use super::Saved;

/// Relations are numbered in the order of their creation, and no number is used twice.
pub type RelationId = u64;

#[derive(Clone, Default)]
pub struct Relations(BTreeMap<RelationId, Arc<Saved>>);

impl Relations {
    pub fn get(&self, id: &RelationId) -> Option<&Saved> {
        self.0.get(id).map(|saved| &**saved)
    }

    /// It then counts as changed.
    pub fn get_mut(&mut self, id: &RelationId) -> Option<&mut Saved> {
        self.0.get_mut(id).map(Arc::make_mut)
    }

    pub fn contains_key(&self, id: &RelationId) -> bool {
        self.0.contains_key(id)
    }

    pub fn insert(&mut self, id: RelationId, saved: Saved) {
        self.0.insert(id, Arc::new(saved));
    }

    pub fn remove(&mut self, id: &RelationId) {
        self.0.remove(id);
    }

    pub fn retain(&mut self, test: impl Fn(&Saved) -> bool) {
        self.0.retain(|_, saved| test(saved));
    }

    pub fn iter(&self) -> impl Iterator<Item = (RelationId, &Saved)> {
        self.0.iter().map(|(&id, saved)| (id, &**saved))
    }

    pub fn values(&self) -> impl Iterator<Item = &Saved> {
        self.0.values().map(|saved| &**saved)
    }

    /// Those that are new or have changed since it was copied from `earlier`, and those that have gone.
    pub(super) fn since(&self, earlier: &Self) -> (Self, Vec<RelationId>) {
        let mut changed = self.0.clone();
        changed.retain(|id, saved| earlier.0.get(id).is_none_or(|before| !Arc::ptr_eq(before, saved)));
        (Self(changed), earlier.0.keys().copied().filter(|id| !self.contains_key(id)).collect())
    }

    pub(super) fn apply(&mut self, changed: Self, removed: &[RelationId]) {
        self.0.extend(changed.0);
        for id in removed {
            self.remove(id);
        }
    }
}

impl Serialize for Relations {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_map(self.iter())
    }
}

impl<'de> Deserialize<'de> for Relations {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let all = BTreeMap::<RelationId, Saved>::deserialize(deserializer)?;
        Ok(Self(all.into_iter().map(|(id, saved)| (id, Arc::new(saved))).collect()))
    }
}
