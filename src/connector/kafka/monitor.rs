//! Watches a topic for all its followers: its partitions, their ends, and whether it can be reached.
//!
//! It goes on while they are held up, so their lag and their count of memory stay true.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::{Duration, Instant};

use rdkafka::consumer::Consumer as _;
use rdkafka::error::RDKafkaErrorCode;

use super::admin::TopicId;
use super::client::{self, Lookup, REQUEST_TIME};
use super::ingestion::Ingestion;
use super::subscription::{ABSENCE_ALLOWED, Fate};
use crate::catalog::Bound;
use crate::common::error::{Error, Result};
use crate::connector::task::{Task, blocking};

const INTERVAL: Duration = Duration::from_secs(1);
const RETRY_TIME: Duration = Duration::from_millis(200);

pub(super) struct Survey {
    id: Option<TopicId>,
    /// By partition. They were these no earlier than `seen`.
    pub ends: Vec<i64>,
    pub seen: Instant,
    /// The partitions of topics that had matched a pattern.
    pub gone: BTreeMap<usize, Fate>,
}

enum Finding {
    Found(Survey),
    Missing,
    Refused(RDKafkaErrorCode),
    Unanswered,
}

pub(super) fn spawn(ingestion: &Arc<Ingestion>) -> Result<Task> {
    let own = ingestion.clone();
    Task::spawn(run(ingestion.clone()), move |outcome| {
        if let Err(error) = outcome {
            for follower in own.followers() {
                follower.fail(|_| error.clone());
            }
        }
    })
}

async fn run(ingestion: Arc<Ingestion>) -> Result<()> {
    let mut missing_since = None;
    loop {
        let _ = tokio::time::timeout(INTERVAL, ingestion.nudge.notified()).await;
        let ingestion = ingestion.clone();
        missing_since = blocking(move || Ok(look(&ingestion, missing_since))).await?;
    }
}

/// Tells the followers that there now are what it finds. Gives the time since which the topic has been missing.
fn look(ingestion: &Arc<Ingestion>, missing_since: Option<Instant>) -> Option<Instant> {
    let followers = ingestion.followers();
    let questions: Vec<u64> = followers.iter().map(|follower| follower.tether.asked()).collect();
    let finding = survey(ingestion, followers.iter().any(|follower| follower.progress.lock().mark.id.is_some()));
    client::take_events(&ingestion.inquirer);

    let topic = ingestion.topic();
    let name = &topic.name;
    let who = format!("Kafka at {} (topic `{name}`)", topic.brokers);
    let reason = || ingestion.inquirer.context().last_reason().unwrap_or_else(|| "it does not answer".into());
    let is_deleted = missing_since.is_some_and(|since| since.elapsed() >= ABSENCE_ALLOWED);
    for (follower, question) in followers.iter().zip(questions) {
        let mut wait = None;
        match &finding {
            Finding::Found(survey) => {
                let mut progress = follower.progress.lock();
                if progress.mark.id.zip(survey.id).is_some_and(|(own, found)| own != found) {
                    drop(progress);
                    follower.fail(|progress| progress.topic_is_gone(name, "deleted and created again"));
                } else if progress.hear(survey, question, &follower.tether) {
                    follower.tether.tell_news();
                }
            }
            Finding::Refused(code) => {
                follower.fail(|_| Error::new(format!("topic `{name}` can no longer be read: {code}")));
            }
            Finding::Missing if is_deleted => follower.fail(|progress| progress.topic_is_gone(name, "deleted")),
            Finding::Missing | Finding::Unanswered => wait = Some(reason()),
        }
        follower.set_wait(&who, wait);
    }
    ingestion.tend(if let Finding::Found(survey) = &finding { Some(&survey.ends) } else { None });
    matches!(finding, Finding::Missing).then(|| missing_since.unwrap_or_else(Instant::now))
}

fn survey(ingestion: &Ingestion, wants_id: bool) -> Finding {
    let (inquirer, subscription) = (&*ingestion.inquirer, ingestion.subscription());
    let found = match subscription.look_up(inquirer, REQUEST_TIME) {
        Lookup::Found(found) => found,
        Lookup::Refused(code) => return Finding::Refused(code),
        Lookup::Missing => return Finding::Missing,
        Lookup::Unanswered => return Finding::Unanswered,
    };
    let id = wants_id.then(|| subscription.topic_id(inquirer, &found)).flatten();
    let seen = Instant::now();
    match subscription.offsets(inquirer, found.partitions, Bound::Latest) {
        Some(ends) => Finding::Found(Survey { id, ends, seen, gone: subscription.gone() }),
        None => Finding::Unanswered,
    }
}

/// Asks until there is an answer. The monitor tells of the wait.
pub(super) async fn patiently<T: Send + 'static>(
    ingestion: &Arc<Ingestion>,
    ask: impl Fn(&Ingestion) -> Option<T> + Copy + Send + 'static,
) -> Result<T> {
    loop {
        let ingestion = ingestion.clone();
        if let Some(answer) = blocking(move || Ok(ask(&ingestion))).await? {
            return Ok(answer);
        }
        tokio::time::sleep(RETRY_TIME).await;
    }
}

/// The offset of `bound` in each of so many partitions, once the cluster tells.
pub(super) async fn await_offsets(ingestion: &Arc<Ingestion>, partitions: usize, bound: Bound) -> Result<Vec<i64>> {
    patiently(ingestion, move |own| own.subscription().offsets(&own.inquirer, partitions, bound)).await
}
