//! Passes the offsets that a query's checkpoints save on to the `consumer_group` of each stream that has one.

use std::collections::HashMap;
use std::collections::hash_map::Entry;
use std::sync::Arc;
use std::time::{Duration, Instant};

use parking_lot::Mutex;

use super::kafka::{GroupMember, TopicMark};
use super::{Diagnostics, SourceOffset};
use crate::catalog::{Connector, Topic};
use crate::plan::Plan;

/// How long plait waits for its last commits as it stops.
const CLOSING_TIME: Duration = Duration::from_secs(2);

/// What one checkpoint has of such streams.
#[derive(Default)]
pub struct GroupOffsets(Vec<StreamOffsets>);

struct StreamOffsets {
    /// Its number in the plan.
    source: usize,
    topic: Topic,
    group: String,
    mark: Option<TopicMark>,
}

impl GroupOffsets {
    /// `offsets` are by source.
    pub fn of<'a>(plan: &Plan, offsets: impl Iterator<Item = Option<&'a SourceOffset>>) -> Self {
        let stream = |(source, offset): (usize, Option<&SourceOffset>)| {
            let Connector::Kafka(kafka) = &plan.sources[source].read()?.0.source()?.connector else { return None };
            let group = kafka.consumer_group.clone()?;
            Some(StreamOffsets {
                source,
                topic: kafka.topic.clone(),
                group,
                mark: offset.and_then(|own| own.topic.clone()),
            })
        };
        Self(offsets.enumerate().filter_map(stream).collect())
    }
}

/// Those of one query, by source.
#[derive(Default)]
pub struct ConsumerGroups(Mutex<HashMap<usize, GroupMember>>);

impl ConsumerGroups {
    /// It does not wait for the broker. A failure is a warning, since no result depends on these.
    pub fn commit(&self, offsets: &GroupOffsets, diagnostics: &Arc<Diagnostics>) {
        for StreamOffsets { source, topic, group, mark } in &offsets.0 {
            match self.0.lock().entry(*source) {
                Entry::Occupied(member) => member.into_mut().advance(mark.as_ref()),
                Entry::Vacant(place) => match GroupMember::new(topic, group, diagnostics) {
                    Ok(member) => place.insert(member).advance(mark.as_ref()),
                    Err(error) => diagnostics.warn_once(error.message().to_owned()),
                },
            }
        }
    }

    /// Gives the commits that are under way a moment to arrive, and makes no more.
    pub fn flush<'a>(all: impl Iterator<Item = &'a Self>) {
        let deadline = Instant::now() + CLOSING_TIME;
        let members: Vec<GroupMember> = all.flat_map(|own| std::mem::take(&mut *own.0.lock()).into_values()).collect();
        for member in &members {
            member.flush(deadline);
        }
        for member in members {
            member.retire();
        }
    }
}
