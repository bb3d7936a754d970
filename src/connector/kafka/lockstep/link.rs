//! What a member's source shares with its group's tasks: above all, the queue of what its query is to be given.

use std::collections::VecDeque;
use std::sync::Arc;
use std::time::Instant;

use parking_lot::Mutex;

use super::staging::{Mark, Portion};
use super::survey::Look;
use crate::common::error::Error;
use crate::connector::kafka::admin::TopicId;
use crate::connector::kafka::client::Consumer;
use crate::connector::kafka::topic_format::TopicFormat;
use crate::connector::task::ClosedLater;
use crate::connector::{Diagnostics, Tether};

#[expect(clippy::large_enum_variant, reason = "nearly all are portions")]
pub(super) enum Item {
    Portion(Portion),
    /// All the stream's rows are to go, and reading goes on from here.
    Truncate(Box<Mark>),
    /// The so manyth epoch that was begun for it ends here.
    EndOfEpoch(i64),
    Answer(u64),
}

#[derive(Default)]
pub(super) struct Queue {
    items: VecDeque<Item>,
    pub bytes: usize,
    /// How many epochs its source has got to the end of.
    pub epochs: i64,
    pub failure: Option<Error>,
    pub is_abandoned: bool,
}

impl Queue {
    pub(super) fn pop(&mut self) -> Option<Item> {
        let item = self.items.pop_front()?;
        match &item {
            Item::Portion(portion) => self.bytes -= portion.bytes,
            Item::EndOfEpoch(epoch) => self.epochs = *epoch,
            Item::Truncate(_) | Item::Answer(_) => {}
        }
        Some(item)
    }
}

pub(super) struct Link {
    pub format: Arc<TopicFormat>,
    /// That of the transaction topic, as this stream would read it.
    pub log_format: Arc<TopicFormat>,
    pub topic_id: Option<TopicId>,
    pub inquirer: Arc<ClosedLater<Consumer>>,
    pub tether: Arc<Tether>,
    pub diagnostics: Arc<Diagnostics>,
    pub queue: Mutex<Queue>,
    /// Those that the group has yet to take.
    pub looks: Mutex<Vec<Look>>,
    pub missing_since: Mutex<Option<Instant>>,
}

impl Link {
    pub(super) fn send(&self, items: impl IntoIterator<Item = Item>) {
        let mut queue = self.queue.lock();
        let before = queue.items.len();
        for item in items {
            if let Item::Portion(portion) = &item {
                queue.bytes += portion.bytes;
            }
            queue.items.push_back(item);
        }
        let has_news = queue.items.len() > before;
        drop(queue);
        if has_news {
            self.tether.tell_news();
        }
    }

    pub(super) fn fail(&self, error: Error) {
        self.queue.lock().failure.get_or_insert(error);
        self.tether.tell_news();
    }

    pub(super) fn has_left(&self) -> bool {
        let queue = self.queue.lock();
        queue.is_abandoned || queue.failure.is_some()
    }
}
