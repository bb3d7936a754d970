//! Watches a sink's topic from a task: that it is still the one that was written to, and what it takes.
//!
//! A producer goes by the topic's name, and would write on into a new topic without the rows that the old one had.

use std::sync::Arc;
use std::time::{Duration, Instant};

use parking_lot::{Condvar, Mutex};
use rdkafka::consumer::Consumer as _;
use tokio::sync::Notify;
use tokio::time::timeout;

use super::admin::{Answer, TopicId, TopicSettings, topic_id, topic_settings};
use super::blocking::unless_cancelled;
use super::client::{self, Consumer, Lookup, REQUEST_TIME};
use super::inquirer::Inquirer;
use crate::catalog::Topic;
use crate::common::error::{Error, Result};
use crate::connector::{Diagnostics, GivesUp, Staging};

/// With no answer for this long, the sink is said to be waiting.
pub(super) const STALL_TIME: Duration = Duration::from_secs(3);
const INTERVAL: Duration = Duration::from_secs(1);
const RETRY_TIME: Duration = Duration::from_millis(100);
const POLL_TIME: Duration = Duration::from_millis(20);
/// A broker that is starting may not know its topics at once.
const ABSENCE_ALLOWED: Duration = Duration::from_secs(5);
/// How long a broker is given to create the topic, where the user has asked for that.
const CREATION_TIME: Duration = Duration::from_secs(4);

pub(super) struct Watch {
    shared: Arc<Shared>,
}

struct Shared {
    topic: Topic,
    diagnostics: Arc<Diagnostics>,
    inquirer: Arc<Inquirer>,
    state: Mutex<State>,
    /// Wakes those who wait for an answer.
    changed: Condvar,
    /// Wakes the task.
    wanted: Notify,
}

#[derive(Default)]
struct State {
    /// How many looks have been asked for, and the last of those that has found the topic.
    asked: u64,
    answered: u64,
    settings: Option<TopicSettings>,
    failure: Option<Error>,
    is_closed: bool,
}

impl Watch {
    /// For a new sink. It is an error unless the topic can be reached within seconds.
    pub(super) fn connect(
        topic: &Topic,
        staging: Option<&Arc<Staging>>,
        diagnostics: &Arc<Diagnostics>,
    ) -> Result<Self> {
        let own = topic.clone();
        unless_cancelled(move || {
            if own.property(client::CREATES_TOPICS).is_some_and(|value| value == "true") {
                client::connect(&client::creator(&own)?, &own, CREATION_TIME)?;
            }
            // A client of its own, so that the reason for a refusal is not an older one.
            client::connect_consumer(&client::inquirer(&own)?, &own)
        })?;
        Self::start(topic, staging, diagnostics)
    }

    /// For a sink that resumes, and waits for its cluster. `staging` is where the topic's id is saved.
    pub(super) fn start(topic: &Topic, staging: Option<&Arc<Staging>>, diagnostics: &Arc<Diagnostics>) -> Result<Self> {
        let shared = Arc::new(Shared {
            topic: topic.clone(),
            diagnostics: diagnostics.clone(),
            inquirer: Inquirer::of(topic)?,
            state: Mutex::default(),
            changed: Condvar::new(),
            wanted: Notify::new(),
        });
        let watcher = Watcher { shared: shared.clone(), staging: staging.cloned(), id: None, missing_since: None };
        crate::common::io::runtime()?.spawn(watcher.run());
        Ok(Self { shared })
    }

    /// It is an error once the topic has been found gone.
    pub(super) fn check(&self) -> Result<()> {
        self.shared.state.lock().failure.clone().map_or(Ok(()), Err)
    }

    /// As of the last look, if the cluster tells them.
    pub(super) fn settings(&self) -> Option<TopicSettings> {
        self.shared.state.lock().settings
    }

    /// Returns once a look that began after this call has found the topic to be the same.
    pub(super) fn confirm(&self, gives_up: GivesUp) -> Result<()> {
        let Shared { topic, diagnostics, inquirer, state, changed, wanted } = &*self.shared;
        let question = {
            let mut state = state.lock();
            state.asked += 1;
            wanted.notify_one();
            state.asked
        };
        let started = Instant::now();
        let mut is_stalled = false;
        let outcome = loop {
            {
                let mut state = state.lock();
                changed.wait_while_for(
                    &mut state,
                    |state| state.answered < question && state.failure.is_none(),
                    POLL_TIME,
                );
                if let Some(error) = &state.failure {
                    break Err(error.clone());
                }
                if state.answered >= question {
                    break Ok(());
                }
            }
            if gives_up() {
                break Err(Error::interrupted());
            }
            if started.elapsed() >= STALL_TIME {
                is_stalled = true;
                let reason = inquirer.last_reason().unwrap_or_else(|| "it does not answer".into());
                diagnostics.set_wait(&describe(topic), Some(reason));
            }
        };
        if is_stalled && outcome.is_ok() {
            diagnostics.set_wait(&describe(topic), None);
        }
        outcome
    }
}

impl Drop for Watch {
    fn drop(&mut self) {
        self.shared.state.lock().is_closed = true;
        self.shared.wanted.notify_one();
    }
}

struct Watcher {
    shared: Arc<Shared>,
    staging: Option<Arc<Staging>>,
    id: Option<TopicId>,
    missing_since: Option<Instant>,
}

impl Watcher {
    async fn run(mut self) {
        let shared = self.shared.clone();
        let failure = loop {
            if shared.state.lock().is_closed {
                return;
            }
            let look = move |inquirer: &Consumer| {
                let question = self.shared.state.lock().asked;
                let is_found = self.look(inquirer)?;
                Ok((self, question, is_found))
            };
            let (question, is_found);
            (self, question, is_found) = match shared.inquirer.ask(look).await.flatten() {
                Ok(outcome) => outcome,
                Err(error) => break error,
            };
            let pause = {
                let mut state = shared.state.lock();
                if is_found {
                    state.answered = question;
                }
                if state.answered < question { RETRY_TIME } else { INTERVAL }
            };
            shared.changed.notify_all();
            let _ = timeout(pause, shared.wanted.notified()).await;
        };
        shared.state.lock().failure = Some(failure);
        shared.changed.notify_all();
    }

    /// Tells whether the topic was found.
    fn look(&mut self, inquirer: &Consumer) -> Result<bool> {
        let Shared { topic, state, .. } = &*self.shared;
        let broker = match client::look_up(inquirer.client(), &topic.name, REQUEST_TIME) {
            Lookup::Found(found) => found.broker,
            Lookup::Refused(code) => {
                return Err(Error::new(format!("topic `{}` can no longer be written: {code}", topic.name)));
            }
            Lookup::Missing if self.missing_since.get_or_insert_with(Instant::now).elapsed() >= ABSENCE_ALLOWED => {
                return Err(replaced(topic, "deleted"));
            }
            Lookup::Missing => return Ok(false),
            Lookup::Unanswered => {
                self.missing_since = None;
                return Ok(false);
            }
        };
        self.missing_since = None;
        match topic_id(inquirer, &topic.name, broker) {
            Answer::Given(found) => {
                let first = self.staging.as_ref().map_or(found, |staging| staging.topic_id_or(found));
                if *self.id.get_or_insert(first) != found {
                    return Err(replaced(topic, "deleted and created again"));
                }
            }
            Answer::Withheld => {}
            Answer::Missed => return Ok(false),
        }
        // Writing can do without them, so a cluster that never tells them holds nothing up.
        if let Some(settings) = topic_settings(inquirer, &topic.name, broker).given() {
            state.lock().settings = Some(settings);
        }
        Ok(true)
    }
}

fn replaced(topic: &Topic, how: &str) -> Error {
    Error::new(format!("topic `{}` was {how}, so what this sink had written to it is gone", topic.name))
        .help("drop the sink and create it again, to write its whole result")
}

/// What a sink that is held up waits for.
pub(super) fn describe(topic: &Topic) -> String {
    format!("Kafka at {} (sink to `{}`)", topic.brokers, topic.name)
}
