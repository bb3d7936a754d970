//! The partitions that one query has met under a `topic_pattern`.
//!
//! Its checkpoint names them, since their [numbers](super::subscription) are different after a restart.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::offsets::{ELSEWHERE, TopicMark};
use super::subscription::{Fate, Subscription, TopicPartition};
use crate::common::error::{Error, Result};
use crate::connector::Diagnostics;

#[derive(Clone, Serialize, Deserialize)]
pub struct SavedPartition {
    #[serde(flatten)]
    pub name: TopicPartition,
    /// What the query's saved clock calls it.
    clock_id: u32,
}

pub(super) struct Roster {
    subscription: Arc<Subscription>,
    diagnostics: Arc<Diagnostics>,
    /// The partitions that the query has seen to be there. Others are named only by another query's checkpoint.
    met: BTreeSet<usize>,
    /// By number, those that a checkpoint had. The rest come after them.
    clock_ids: HashMap<usize, u32>,
    first_free_id: u32,
}

impl Roster {
    /// A mark that a checkpoint saved is given the subscription's numbers.
    pub(super) fn new(subscription: &Arc<Subscription>, mark: &mut TopicMark, diagnostics: &Arc<Diagnostics>) -> Self {
        let mut roster = Self {
            subscription: subscription.clone(),
            diagnostics: diagnostics.clone(),
            met: BTreeSet::new(),
            clock_ids: HashMap::new(),
            first_free_id: 0,
        };
        let Some(saved) = mark.names.take() else {
            for (&number, _) in subscription.gone().range(..mark.next.len()) {
                mark.next[number] = ELSEWHERE;
            }
            roster.met = (0..mark.next.len()).filter(|&number| mark.next[number] != ELSEWHERE).collect();
            return roster;
        };
        let numbers: Vec<usize> = saved.iter().map(|own| subscription.adopt(own.name.clone())).collect();
        let count = numbers.iter().max().map_or(0, |last| last + 1);
        for offsets in [&mut mark.next, &mut mark.ends].into_iter().chain(&mut mark.starts) {
            let before = std::mem::replace(offsets, vec![0; count]);
            for (&number, offset) in numbers.iter().zip(before) {
                offsets[number] = offset;
            }
        }
        roster.clock_ids = numbers.iter().zip(&saved).map(|(&number, own)| (number, own.clock_id)).collect();
        roster.first_free_id = saved.iter().map(|own| own.clock_id + 1).max().unwrap_or(0);
        roster.met = numbers.into_iter().collect();
        roster
    }

    pub(super) fn clock_id(&self, number: usize) -> u32 {
        self.clock_ids.get(&number).copied().unwrap_or(self.first_free_id + number as u32)
    }

    /// The mark as a checkpoint has it. `ends` are where the partitions were last seen to end.
    pub(super) fn save(&self, mark: &TopicMark, ends: &[i64]) -> TopicMark {
        let is_kept = |number: &usize| match mark.next[*number] {
            ELSEWHERE => false,
            next => next > 0 || self.met.contains(number),
        };
        let kept: Vec<usize> = (0..mark.next.len()).filter(is_kept).collect();
        let pick = |offsets: &[i64]| kept.iter().map(|&number| offsets.get(number).copied().unwrap_or(0)).collect();
        let name = |&number: &usize| SavedPartition {
            name: self.subscription.partition(number),
            clock_id: self.clock_id(number),
        };
        TopicMark {
            next: pick(&mark.next),
            ends: pick(ends),
            starts: mark.starts.as_deref().map(pick),
            names: Some(kept.iter().map(name).collect()),
            ..mark.clone()
        }
    }

    /// Takes a look at so many partitions, and leaves those that are `gone`. It is an error if the query, which is at
    /// `mark`, had not read one of them to where it last saw it end.
    pub(super) fn hear(
        &mut self,
        partitions: usize,
        gone: &BTreeMap<usize, Fate>,
        mark: &mut TopicMark,
        ends: &[i64],
    ) -> Result<()> {
        let TopicMark { next, has_lost_topics, .. } = mark;
        for (&number, &fate) in gone.range(..next.len()) {
            if self.met.contains(&number) {
                let TopicPartition { topic, partition, .. } = self.subscription.partition(number);
                let (read, end) = (next[number], ends.get(number).copied().unwrap_or(0));
                if fate == Fate::Replaced || read < end {
                    let how = if fate == Fate::Replaced { "deleted and created again" } else { "deleted" };
                    return Err(Error::new(format!(
                        "topic `{topic}` was {how}; it had been read in partition {partition} to offset {read} of {end}"
                    ))
                    .help("start the query again, to read the topics as they now are"));
                }
                self.diagnostics.warn_once(format!("topic `{topic}` was deleted; the rows that it gave are kept"));
                self.met.remove(&number);
                *has_lost_topics = true;
            }
            next[number] = ELSEWHERE;
        }
        self.met.extend((0..partitions.min(next.len())).filter(|&number| next[number] != ELSEWHERE));
        Ok(())
    }
}
