//! Watches a sink's topic from a thread of its own: that it is still the one that was written to, and what it takes.
//!
//! A producer goes by the topic's name, and would write on into a new topic without the rows that the old one had.

use std::sync::Arc;
use std::time::{Duration, Instant};

use parking_lot::{Condvar, Mutex};
use rdkafka::consumer::Consumer as _;

use super::admin::{Answer, TopicId, TopicSettings, topic_id, topic_settings};
use super::blocking::unless_cancelled;
use super::client::{self, Consumer, Lookup, REQUEST_TIME};
use crate::catalog::Topic;
use crate::connector::{GivesUp, Journal, Staging};
use crate::error::{Error, Result};
use crate::thread::spawn_thread;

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
    journal: Arc<Journal>,
    inquirer: Consumer,
    state: Mutex<State>,
    changed: Condvar,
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
    pub(super) fn connect(topic: &Topic, staging: Option<&Arc<Staging>>, journal: &Arc<Journal>) -> Result<Self> {
        let topic = topic.clone();
        let (topic, inquirer) = unless_cancelled(move || {
            let creates = topic.property(client::CREATES_TOPICS).is_some_and(|value| value == "true");
            let inquirer = client::inquirer(&topic)?;
            if creates {
                let creator = client::creator(&topic)?;
                client::connect(&creator, &topic, CREATION_TIME)?;
            }
            client::connect_consumer(&inquirer, &topic)?;
            Ok((topic, inquirer))
        })?;
        Self::spawn(topic, inquirer, staging, journal)
    }

    /// For a sink that resumes, and waits for its cluster. `staging` is where the topic's id is saved.
    pub(super) fn start(topic: &Topic, staging: Option<&Arc<Staging>>, journal: &Arc<Journal>) -> Result<Self> {
        Self::spawn(topic.clone(), client::inquirer(topic)?, staging, journal)
    }

    fn spawn(topic: Topic, inquirer: Consumer, staging: Option<&Arc<Staging>>, journal: &Arc<Journal>) -> Result<Self> {
        let shared = Arc::new(Shared {
            topic,
            journal: journal.clone(),
            inquirer,
            state: Mutex::default(),
            changed: Condvar::new(),
        });
        let watcher = Watcher { shared: shared.clone(), staging: staging.cloned(), id: None, missing_since: None };
        spawn_thread("topic watch", move || watcher.run())?;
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
        let Shared { topic, journal, inquirer, state, changed } = &*self.shared;
        let question = {
            let mut state = state.lock();
            state.asked += 1;
            changed.notify_all();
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
                let reason = inquirer.context().last_reason().unwrap_or_else(|| "it does not answer".into());
                journal.set_wait(&describe(topic), Some(reason));
            }
        };
        if is_stalled && outcome.is_ok() {
            journal.set_wait(&describe(topic), None);
        }
        outcome
    }
}

impl Drop for Watch {
    fn drop(&mut self) {
        self.shared.state.lock().is_closed = true;
        self.shared.changed.notify_all();
    }
}

struct Watcher {
    shared: Arc<Shared>,
    staging: Option<Arc<Staging>>,
    id: Option<TopicId>,
    missing_since: Option<Instant>,
}

impl Watcher {
    fn run(mut self) {
        let shared = self.shared.clone();
        loop {
            let question = shared.state.lock().asked;
            let outcome = self.look();
            client::take_events(&shared.inquirer);
            let mut state = shared.state.lock();
            match outcome {
                Ok(true) => state.answered = question,
                Ok(false) => {}
                Err(error) => state.failure = Some(error),
            }
            shared.changed.notify_all();
            let pause = if state.answered < question { RETRY_TIME } else { INTERVAL };
            shared.changed.wait_while_for(&mut state, |state| state.asked == question && !state.is_closed, pause);
            if state.is_closed || state.failure.is_some() {
                return;
            }
        }
    }

    /// Tells whether the topic was found.
    fn look(&mut self) -> Result<bool> {
        let Shared { topic, inquirer, state, .. } = &*self.shared;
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
