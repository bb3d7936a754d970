//! Writes to a topic at least once: each message goes out as it is made.

use std::sync::Arc;

use super::sender::{Sender, Sizes};
use super::watch::Watch;
use crate::catalog::Topic;
use crate::common::error::{Error, Result};
use crate::common::memory::Account;
use crate::connector::{Diagnostics, GivesUp};

pub(super) struct Direct {
    topic: Topic,
    watch: Arc<Watch>,
    diagnostics: Arc<Diagnostics>,
    account: Account,
    /// Made once the topic has been found, since its batches must fit that.
    sender: Option<Sender>,
    /// Whether messages have been sent since the topic was last found to be the same.
    has_written: bool,
}

impl Direct {
    pub(super) fn new(topic: &Topic, watch: &Arc<Watch>, diagnostics: &Arc<Diagnostics>, account: &Account) -> Self {
        Self {
            topic: topic.clone(),
            watch: watch.clone(),
            diagnostics: diagnostics.clone(),
            account: account.clone(),
            sender: None,
            has_written: false,
        }
    }

    /// Lets go of a producer whose batches no longer fit the topic.
    pub(super) fn follow_settings(&mut self, gives_up: GivesUp) -> Result<()> {
        let sizes = Sizes::fitting(&self.topic, self.watch.settings());
        if let Some(mut outdated) = self.sender.take_if(|sender| sender.sizes != sizes) {
            outdated.flush(gives_up)?;
        }
        Ok(())
    }

    fn connect(&self, gives_up: GivesUp) -> Result<Sender> {
        self.watch.confirm(gives_up).map_err(|error| match error.is_interrupted() {
            true => Error::new(format!("its messages did not reach topic `{}`", self.topic.name)),
            false => error,
        })?;
        let sizes = Sizes::fitting(&self.topic, self.watch.settings());
        Sender::new(&self.topic, &self.watch, sizes, &self.diagnostics, &self.account, &[])
    }

    pub(super) fn send(&mut self, key: Option<&[u8]>, value: Option<&[u8]>, gives_up: GivesUp) -> Result<()> {
        self.has_written = true;
        let sender = match &mut self.sender {
            Some(sender) => sender,
            None => {
                let sender = self.connect(gives_up)?;
                self.sender.insert(sender)
            }
        };
        Ok(sender.send(key, value, gives_up)?)
    }

    /// It is an error if a message has failed.
    pub(super) fn has_unconfirmed(&mut self) -> Result<bool> {
        match &mut self.sender {
            Some(sender) => Ok(sender.unconfirmed()? > 0),
            None => Ok(false),
        }
    }

    pub(super) fn flush(&mut self, gives_up: GivesUp) -> Result<()> {
        if let Some(sender) = &mut self.sender {
            sender.flush(gives_up)?;
        }
        if !std::mem::take(&mut self.has_written) {
            return Ok(());
        }
        // All has been delivered, so a cluster that then goes away has lost nothing.
        self.watch.confirm(gives_up).or_else(|error| if error.is_interrupted() { Ok(()) } else { Err(error) })
    }
}
