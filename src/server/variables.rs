//! The variables that a client sets as it connects, and those whose values it is told.

use std::collections::BTreeMap;

use pgwire::messages::startup::ParameterStatus;
use sqlparser::tokenizer::Span;

use super::Outcome;
use super::connection::Connection;
use super::wire::without_nul;
use crate::common::error::{Error, Result};
use crate::session::{Login, Session};
use crate::sql::{Name, OptionValue};

/// What the client has been told.
#[derive(Default)]
pub(super) struct Reported {
    values: Vec<(&'static str, String)>,
    settings_version: Option<u64>,
}

/// The words of libpq's `options`, in which a backslash keeps a space from ending one.
fn words_in(options: &str) -> Vec<String> {
    let (mut words, mut word) = (Vec::new(), String::new());
    let mut characters = options.chars();
    while let Some(character) = characters.next() {
        match character {
            '\\' => word.extend(characters.next()),
            _ if character.is_whitespace() => words.push(std::mem::take(&mut word)),
            _ => word.push(character),
        }
    }
    words.push(word);
    words
}

/// The settings among those: `-c name=value`, or `--name=value`.
fn settings_in(options: &str) -> impl Iterator<Item = (String, String)> {
    words_in(options).into_iter().filter(|word| !word.is_empty() && word != "-c").map(|word| {
        let word = word.strip_prefix("--").or(word.strip_prefix("-c")).unwrap_or(&word);
        let (name, value) = word.split_once('=').unwrap_or((word, ""));
        (name.replace('-', "_"), value.to_owned())
    })
}

impl Connection {
    pub(super) fn start_with(&mut self, parameters: &BTreeMap<String, String>) -> Result<()> {
        let user = parameters.get("user").unwrap_or(&self.session.login.user).clone();
        let database = parameters.get("database").filter(|name| !name.is_empty()).unwrap_or(&user).clone();
        self.session.login = Login { user, database, process_id: self.client.id };
        let mut initial = Vec::new();
        for (name, value) in parameters {
            match name.as_str() {
                "user" | "database" => {}
                // Drivers send their own machine's time zone and the like unasked, and are told what holds instead.
                _ if Session::is_fixed_variable(name) => {}
                "options" => initial.extend(settings_in(value)),
                "replication" => return Err(Error::unsupported("replication")),
                _ => initial.push((name.clone(), value.clone())),
            }
        }
        let span = Span::empty();
        for (name, text) in initial {
            self.session.set(&Name { text: name, span }, &OptionValue { text, span }, false)?;
        }
        self.session.keep_as_initial();
        Ok(())
    }

    /// Tells the client of the values that have changed.
    pub(super) fn report_variables(&mut self) -> Outcome {
        let version = self.session.settings_version();
        if self.reported.settings_version.replace(version) == Some(version) {
            return Ok(());
        }
        let values = self.session.reported_variables();
        for (name, value) in values.iter().filter(|value| !self.reported.values.contains(value)) {
            self.wire.send(&ParameterStatus::new((*name).into(), without_nul(value)))?;
        }
        self.reported.values = values;
        Ok(())
    }
}
