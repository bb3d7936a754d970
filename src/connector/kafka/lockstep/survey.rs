//! Looks at where a group's topics end, and whether they can be reached.

use std::collections::VecDeque;
use std::sync::Arc;
use std::time::{Duration, Instant};

use rdkafka::consumer::Consumer as _;

use super::GRACE;
use super::group::Hub;
use super::link::Link;
use crate::catalog::Bound;
use crate::common::error::{Error, Result};
use crate::connector::kafka::client::{self, Lookup, REQUEST_TIME};
use crate::connector::kafka::subscription::{ABSENCE_ALLOWED, Subscription};
use crate::connector::task::blocking;

const INTERVAL: Duration = Duration::from_millis(350);

/// What one member's topics held, no earlier than `seen`.
#[derive(Clone)]
pub(super) struct Look {
    pub seen: Instant,
    /// The latest that its query had asked by then.
    pub question: u64,
    /// Of the transaction topic. Both are 0 until Debezium has created that.
    pub log_first: i64,
    pub log_end: i64,
    /// By partition.
    pub ends: Vec<i64>,
}

#[derive(Default)]
pub(super) struct Looks {
    /// From the settled one on.
    recent: VecDeque<Look>,
    first_log_end: Option<i64>,
}

impl Looks {
    pub(super) fn push(&mut self, look: Look) {
        self.first_log_end.get_or_insert(look.log_end);
        while self.recent.get(1).is_some_and(|next| next.seen + GRACE <= look.seen) {
            self.recent.pop_front();
        }
        self.recent.push_back(look);
    }

    pub(super) fn latest(&self) -> Option<&Look> {
        self.recent.back()
    }

    /// The last one so long before the latest that this has found all that had been sent by then.
    pub(super) fn settled(&self) -> Option<&Look> {
        self.recent.front().filter(|first| self.latest().is_some_and(|latest| first.seen + GRACE <= latest.seen))
    }

    pub(super) fn first_log_end(&self) -> Option<i64> {
        self.first_log_end
    }
}

pub(super) async fn run(hub: Arc<Hub>) -> Result<()> {
    loop {
        let _ = tokio::time::timeout(INTERVAL, hub.nudge.notified()).await;
        let links = hub.links();
        blocking(move || {
            look_at_all(&links);
            Ok(())
        })
        .await?;
        hub.wake.notify_one();
    }
}

/// The transaction topic is looked at first, so that the others are then found with the events of its transactions.
fn look_at_all(links: &[Arc<Link>]) {
    let Some(first) = links.first() else { return };
    let questions: Vec<u64> = links.iter().map(|link| link.tether.asked()).collect();
    let seen = Instant::now();
    let log = look_at_log(first);
    for (link, question) in links.iter().zip(questions) {
        let look = log.clone().and_then(|log| {
            let Some((log_first, log_end)) = log else { return Ok(None) };
            Ok(look_at_topic(link)?.map(|ends| Look { seen, question, log_first, log_end, ends }))
        });
        client::take_events(&link.inquirer);
        let topic = &link.format.options.topic;
        let reason = || link.inquirer.context().last_reason().unwrap_or_else(|| "it does not answer".into());
        let wait = matches!(look, Ok(None)).then(reason);
        link.diagnostics.set_wait(&format!("Kafka at {} (topic `{}`)", topic.brokers, topic.name), wait);
        match look {
            Ok(look) => link.looks.lock().extend(look),
            Err(error) => link.fail(error),
        }
    }
}

/// Where it starts and ends, unless the cluster does not answer.
pub(super) fn look_at_log(link: &Link) -> Result<Option<(i64, i64)>> {
    let subscription = &link.log_format.subscription;
    let offset = |bound| Some(subscription.offsets(&link.inquirer, 1, bound)?[0]);
    match subscription.look_up(&link.inquirer, REQUEST_TIME) {
        Lookup::Found(found) if found.partitions > 1 => Err(has_partitions(subscription, found.partitions)),
        Lookup::Found(_) => Ok(offset(Bound::Earliest).zip(offset(Bound::Latest))),
        Lookup::Missing => Ok(Some((0, 0))),
        Lookup::Refused(code) => Err(Error::new(format!("topic `{}` cannot be read: {code}", subscription.topic.name))),
        Lookup::Unanswered => Ok(None),
    }
}

fn has_partitions(subscription: &Subscription, count: usize) -> Error {
    let name = &subscription.topic.name;
    Error::new(format!(
        "the transaction topic `{name}` has {count} partitions, and so does not tell the order of commits"
    ))
    .help("create it with one before Debezium does, or give it a group of its own in `topic.creation.groups`")
}

fn look_at_topic(link: &Link) -> Result<Option<Vec<i64>>> {
    let subscription = &link.format.subscription;
    let name = &subscription.topic.name;
    let gone = |how: &str| Error::new(format!("topic `{name}` was {how}")).help("drop the stream, and create it again");
    let missing_since = link.missing_since.lock().take();
    match subscription.look_up(&link.inquirer, REQUEST_TIME) {
        Lookup::Found(found) => {
            match link.topic_id.and_then(|own| Some((own, subscription.topic_id(&link.inquirer, &found)?))) {
                Some((own, present)) if own != present => Err(gone("deleted and created again")),
                _ => Ok(subscription.offsets(&link.inquirer, found.partitions, Bound::Latest)),
            }
        }
        Lookup::Missing if missing_since.is_some_and(|since| since.elapsed() >= ABSENCE_ALLOWED) => {
            Err(gone("deleted"))
        }
        Lookup::Missing => {
            *link.missing_since.lock() = missing_since.or_else(|| Some(Instant::now()));
            Ok(None)
        }
        Lookup::Refused(code) => Err(Error::new(format!("topic `{name}` can no longer be read: {code}"))),
        Lookup::Unanswered => Ok(None),
    }
}
