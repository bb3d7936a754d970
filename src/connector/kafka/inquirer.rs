//! The one client through which all sinks to a cluster ask about their topics.

use std::collections::HashMap;
use std::sync::{Arc, LazyLock, Weak};

use parking_lot::Mutex;
use rdkafka::consumer::Consumer as _;
use tokio::sync::Semaphore;

use super::client::{self, Consumer};
use crate::catalog::Topic;
use crate::common::error::{Error, Result};
use crate::common::thread::catching_panics;

/// So many threads at most wait for a cluster that does not answer.
const QUESTIONS_AT_ONCE: usize = 4;

/// The brokers and the properties, so that nobody asks under another's login.
type Login = (String, Vec<(String, String)>);

static INQUIRERS: LazyLock<Mutex<HashMap<Login, Weak<Inquirer>>>> = LazyLock::new(Mutex::default);

pub(super) struct Inquirer {
    consumer: Arc<Consumer>,
    turns: Semaphore,
}

impl Inquirer {
    pub(super) fn of(topic: &Topic) -> Result<Arc<Self>> {
        let login = (topic.brokers.clone(), topic.properties.clone());
        let mut inquirers = INQUIRERS.lock();
        if let Some(inquirer) = inquirers.get(&login).and_then(Weak::upgrade) {
            return Ok(inquirer);
        }
        let consumer = Arc::new(client::inquirer(topic)?);
        let inquirer = Arc::new(Self { consumer, turns: Semaphore::new(QUESTIONS_AT_ONCE) });
        inquirers.retain(|_, other| other.strong_count() > 0);
        inquirers.insert(login, Arc::downgrade(&inquirer));
        Ok(inquirer)
    }

    /// `question` may block for some seconds.
    pub(super) async fn ask<T: Send + 'static>(
        &self,
        question: impl FnOnce(&Consumer) -> T + Send + 'static,
    ) -> Result<T> {
        let _turn = self.turns.acquire().await;
        let consumer = self.consumer.clone();
        let ask = move || {
            let answer = question(&consumer);
            client::take_events(&consumer);
            Ok(answer)
        };
        tokio::task::spawn_blocking(|| catching_panics(ask)).await.unwrap_or_else(|_| Err(Error::interrupted()))
    }

    pub(super) fn last_reason(&self) -> Option<String> {
        self.consumer.context().last_reason()
    }
}
