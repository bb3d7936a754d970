//! PostgreSQL's variables, which drivers set and read beside plait's own settings.

use std::collections::BTreeMap;

use pgwire::messages::startup::ParameterStatus;
use sqlparser::tokenizer::Span;

use super::Outcome;
use super::connection::Connection;
use super::wire::without_nul;
use crate::catalog::invalid;
use crate::common::error::{Error, Result};
use crate::session::Rows;
use crate::sql::{Name, OptionValue, Statement};

/// Drivers choose what they use by the number.
const VERSION: &str = concat!("16.0 (plait ", env!("CARGO_PKG_VERSION"), ")");

enum Takes {
    Anything,
    /// Its own value, and these other spellings of it.
    Only(&'static [&'static str]),
}

/// Each one's name, its value, and what it can be set to.
const VARIABLES: [(&str, &str, Takes); 12] = [
    ("application_name", "", Takes::Anything),
    // To a server, SQL_ASCII means that nothing is converted.
    ("client_encoding", "UTF8", Takes::Only(&["utf-8", "unicode", "sql_ascii"])),
    ("DateStyle", "ISO, MDY", Takes::Only(&["iso", "iso,mdy"])),
    // Floats always have as many digits as read back exactly.
    ("extra_float_digits", "1", Takes::Only(&["2", "3"])),
    ("integer_datetimes", "on", Takes::Only(&[])),
    ("IntervalStyle", "postgres", Takes::Only(&[])),
    ("server_encoding", "UTF8", Takes::Only(&[])),
    ("server_version", VERSION, Takes::Only(&[])),
    ("server_version_num", "160000", Takes::Only(&[])),
    ("standard_conforming_strings", "on", Takes::Only(&["true"])),
    ("TimeZone", "UTC", Takes::Only(&["etc/utc", "gmt", "z", "0", "+00", "+00:00"])),
    ("transaction_isolation", "read committed", Takes::Only(&[])),
];
const MAX_VALUE_CHARACTERS: usize = 200;

#[derive(Default)]
pub(super) struct Variables {
    changed: BTreeMap<&'static str, String>,
    /// What the client asked for as it connected, to which RESET ALL goes back.
    initial: Vec<(String, String)>,
    /// Whether the client knows the values.
    are_reported: bool,
}

fn find(name: &str) -> Option<&'static (&'static str, &'static str, Takes)> {
    VARIABLES.iter().find(|(known, ..)| known.eq_ignore_ascii_case(name))
}

impl Variables {
    fn value(&self, name: &str, default: &'static str) -> &str {
        self.changed.get(name).map_or(default, String::as_str)
    }

    pub(super) fn show(&self, name: &str) -> Option<Result<Rows>> {
        find(name).map(|(name, default, _)| Rows::of_text(name, self.value(name, default)))
    }
}

/// The settings in libpq's `options`: `-c name=value`, or `--name=value`.
fn settings_in(options: &str) -> impl Iterator<Item = (String, String)> {
    options.split_whitespace().filter(|word| *word != "-c").map(|word| {
        let word = word.strip_prefix("--").or(word.strip_prefix("-c")).unwrap_or(word);
        let (name, value) = word.split_once('=').unwrap_or((word, ""));
        (name.replace('-', "_"), value.to_owned())
    })
}

impl Connection {
    pub(super) fn start_with(&mut self, parameters: &BTreeMap<String, String>) -> Result<()> {
        for (name, value) in parameters {
            match (name.as_str(), find(name)) {
                // Drivers send their own machine's time zone and the like unasked, and are told what holds instead.
                ("user" | "database", _) | (_, Some((_, _, Takes::Only(_)))) => {}
                ("options", _) => self.variables.initial.extend(settings_in(value)),
                ("replication", _) => return Err(Error::unsupported("replication")),
                _ => self.variables.initial.push((name.clone(), value.clone())),
            }
        }
        self.reset_all()
    }

    pub(super) fn reset_all(&mut self) -> Result<()> {
        self.session.reset_settings();
        self.variables.changed.clear();
        self.variables.are_reported = false;
        let span = Span::empty();
        let mut initial = self.variables.initial.clone().into_iter();
        initial.try_for_each(|(name, text)| self.set_one(Name { text: name, span }, OptionValue { text, span }))
    }

    pub(super) fn set(&mut self, name: Name, value: OptionValue) -> Result<()> {
        if name.text == "all" && value.text == "default" { self.reset_all() } else { self.set_one(name, value) }
    }

    fn set_one(&mut self, name: Name, value: OptionValue) -> Result<()> {
        let Some((name, default, takes)) = find(&name.text) else {
            return self.session.dispatch(Statement::Set { name, value }, "").map(drop);
        };
        let is = |spelling: &&str| spelling.eq_ignore_ascii_case(&value.text);
        match takes {
            _ if is(&"default") || is(default) => drop(self.variables.changed.remove(name)),
            Takes::Only(spellings) if spellings.iter().any(is) => {}
            Takes::Only(_) => return Err(invalid(name, &value, format!("only '{default}'"))),
            Takes::Anything => {
                self.variables
                    .changed
                    .insert(name, crate::common::text::shorten(&value.text, MAX_VALUE_CHARACTERS).into());
            }
        }
        self.variables.are_reported = false;
        Ok(())
    }

    pub(super) fn report_variables(&mut self) -> Outcome {
        if std::mem::replace(&mut self.variables.are_reported, true) {
            return Ok(());
        }
        VARIABLES.iter().try_for_each(|(name, default, _)| {
            self.wire.send(&ParameterStatus::new((*name).into(), without_nul(self.variables.value(name, default))))
        })
    }
}
