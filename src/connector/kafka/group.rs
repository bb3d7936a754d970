//! Commits checkpointed offsets to a stream's `consumer_group`, for the monitors that measure lag by those.
//!
//! plait never reads them back, and never joins the group. Where several queries read a partition, the group has the
//! offset of the one that is furthest behind.

use std::collections::{BTreeMap, HashMap};
use std::sync::{Arc, LazyLock, Weak};
use std::time::{Duration, Instant};

use parking_lot::{Condvar, Mutex};
use rdkafka::consumer::{CommitMode, Consumer as _};
use rdkafka::{Offset, TopicPartitionList};
use tokio::sync::Notify;

use super::client::{self, Consumer, Context};
use super::offsets::{ELSEWHERE, TopicMark};
use crate::catalog::Topic;
use crate::common::error::{Error, Result};
use crate::connector::Diagnostics;
use crate::connector::ingestions::new_number;
use crate::connector::task::{ClosedLater, Task, blocking};

const RETRY_TIME: Duration = Duration::from_secs(1);

/// By topic and partition.
type Offsets = BTreeMap<(String, i32), i64>;
/// The brokers, the properties and the group's name.
type Login = (String, Vec<(String, String)>, String);

static GROUPS: LazyLock<Mutex<HashMap<Login, Weak<Group>>>> = LazyLock::new(Mutex::default);

struct Group {
    shared: Arc<Shared>,
    _task: Task,
}

#[derive(Default)]
struct Shared {
    state: Mutex<State>,
    /// Wakes the task.
    changed: Notify,
    /// Wakes those who wait for it.
    tried: Condvar,
}

#[derive(Default)]
struct State {
    members: HashMap<u64, (Offsets, Arc<Diagnostics>)>,
    /// What it last tried to commit.
    tried: Offsets,
}

impl State {
    fn least(&self) -> Offsets {
        let mut least = Offsets::new();
        for (partition, &offset) in self.members.values().flat_map(|(offsets, _)| offsets) {
            let own = least.entry(partition.clone()).or_insert(offset);
            *own = offset.min(*own);
        }
        least
    }
}

/// One query's reading of one stream. It holds the group's offsets back until it is dropped.
pub(in crate::connector) struct GroupMember {
    group: Arc<Group>,
    number: u64,
    topic: String,
    diagnostics: Arc<Diagnostics>,
    /// Where a stream with a `stop` ends.
    ends: Offsets,
    is_retired: bool,
}

impl GroupMember {
    pub(in crate::connector) fn new(topic: &Topic, name: &str, diagnostics: &Arc<Diagnostics>) -> Result<Self> {
        let login = (topic.brokers.clone(), topic.properties.clone(), name.to_owned());
        let mut groups = GROUPS.lock();
        let group = match groups.get(&login).and_then(Weak::upgrade) {
            Some(group) => group,
            None => {
                let shared = Arc::<Shared>::default();
                let task = Task::spawn(run(topic.without(&["group.id"]), name.to_owned(), shared.clone()), drop)?;
                Arc::new(Group { shared, _task: task })
            }
        };
        groups.retain(|_, other| other.strong_count() > 0);
        groups.insert(login, Arc::downgrade(&group));
        let (topic, diagnostics) = (topic.name.clone(), diagnostics.clone());
        Ok(Self { group, number: new_number(), topic, diagnostics, ends: Offsets::new(), is_retired: false })
    }

    /// Takes the mark that a checkpoint has saved. There is none once the stream has ended.
    pub(in crate::connector) fn advance(&mut self, mark: Option<&TopicMark>) {
        let offsets = match mark {
            Some(mark) => {
                self.ends = self.by_name(mark, &mark.ends);
                self.by_name(mark, &mark.next)
            }
            None => self.ends.clone(),
        };
        let shared = &self.group.shared;
        shared.state.lock().members.insert(self.number, (offsets, self.diagnostics.clone()));
        shared.changed.notify_one();
    }

    fn by_name(&self, mark: &TopicMark, offsets: &[i64]) -> Offsets {
        let name = |number: usize| match mark.names.as_ref().and_then(|names| names.get(number)) {
            Some(saved) => (saved.name.topic.clone(), saved.name.partition),
            None => (self.topic.clone(), number as i32),
        };
        let known = offsets.iter().enumerate().filter(|(_, offset)| **offset != ELSEWHERE);
        known.map(|(number, &offset)| (name(number), offset)).collect()
    }

    /// Returns once the latest offsets have been tried, or at the deadline.
    pub(in crate::connector) fn flush(&self, deadline: Instant) {
        let Shared { state, tried, .. } = &*self.group.shared;
        tried.wait_while_until(&mut state.lock(), |state| state.tried != state.least(), deadline);
    }

    /// Leaves as plait stops. Its query will go on from where it is, so the others' offsets must not take its place.
    pub(in crate::connector) fn retire(mut self) {
        self.is_retired = true;
    }
}

impl Drop for GroupMember {
    fn drop(&mut self) {
        if !self.is_retired {
            let shared = &self.group.shared;
            shared.state.lock().members.remove(&self.number);
            shared.changed.notify_one();
        }
    }
}

async fn run(topic: Topic, name: String, shared: Arc<Shared>) -> Result<()> {
    let own = name.clone();
    let connect = move || {
        // The second is how long a commit waits for the group's coordinator.
        let defaults = [("group.id", &own[..]), ("session.timeout.ms", "3000"), ("enable.auto.commit", "false")];
        client::create(&topic, &defaults, Context::default())
    };
    let consumer: Result<Arc<ClosedLater<Consumer>>> = blocking(connect).await.map(ClosedLater::new).map(Arc::new);
    let mut committed = Offsets::new();
    loop {
        let offsets = shared.state.lock().least();
        let mut news = offsets.clone();
        news.retain(|partition, offset| committed.get(partition) != Some(offset));
        let outcome = match consumer.clone() {
            _ if news.is_empty() => Ok(()),
            Ok(consumer) => blocking(move || commit(&consumer, &news)).await,
            Err(error) => Err(error),
        };
        {
            let state = &mut *shared.state.lock();
            state.tried.clone_from(&offsets);
            if let Err(error) = &outcome {
                for (_, diagnostics) in state.members.values() {
                    diagnostics.warn_once(format!("cannot commit to consumer group `{name}`: {}", error.message()));
                }
            }
        }
        shared.tried.notify_all();
        if outcome.is_ok() {
            committed = offsets;
            shared.changed.notified().await;
        } else {
            tokio::time::sleep(RETRY_TIME).await;
        }
    }
}

fn commit(consumer: &Consumer, offsets: &Offsets) -> Result<()> {
    let mut list = TopicPartitionList::new();
    let add = |((topic, partition), &offset): (&(String, i32), &i64)| {
        list.add_partition(topic, *partition).set_offset(Offset::Offset(offset))
    };
    let outcome = offsets.iter().try_for_each(add).and_then(|()| consumer.commit(&list, CommitMode::Sync));
    client::take_events(consumer);
    outcome.map_err(|error| Error::new(error.rdkafka_error_code().map_or(error.to_string(), |code| code.to_string())))
}
