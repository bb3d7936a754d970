//! PostgreSQL's variables, which drivers set and read beside plait's own settings.

use std::collections::BTreeMap;
use std::time::Duration;

use super::control::Modes;
use crate::catalog::{Settings, choice, invalid};
use crate::common::error::{Error, Result};
use crate::common::sqlstate::SqlState;
use crate::session::Session;
use crate::sql::{Isolation, ModeList, Name, OptionValue, SEARCH_PATH};

/// Drivers choose what they use by the number.
const VERSION: &str = concat!("16.0 (plait ", env!("CARGO_PKG_VERSION"), ")");
const MAX_VALUE_CHARACTERS: usize = 200;

const DEFAULT_ISOLATION: &str = "default_transaction_isolation";
const DEFAULT_READ_ONLY: &str = "default_transaction_read_only";
const ISOLATION: &str = "transaction_isolation";
const READ_ONLY: &str = "transaction_read_only";
const STATEMENT_TIMEOUT: &str = "statement_timeout";

/// PostgreSQL's units of time, the largest first, each in microseconds.
const TIME_UNITS: [(&str, u64); 6] =
    [("d", 86_400_000_000), ("h", 3_600_000_000), ("min", 60_000_000), ("s", 1_000_000), ("ms", 1000), ("us", 1)];

enum Takes {
    Anything,
    /// Its own value, and these other spellings of it.
    Only(&'static [&'static str]),
    Boolean,
    Isolation,
    Milliseconds,
}

struct Variable {
    name: &'static str,
    default: &'static str,
    takes: Takes,
    /// Whether a client is told its value unasked.
    is_reported: bool,
}

const fn reported(name: &'static str, default: &'static str, takes: Takes) -> Variable {
    Variable { name, default, takes, is_reported: true }
}

const fn unreported(name: &'static str, default: &'static str, takes: Takes) -> Variable {
    Variable { name, default, takes, is_reported: false }
}

const VARIABLES: &[Variable] = &[
    reported("application_name", "", Takes::Anything),
    // To a server, SQL_ASCII means that nothing is converted.
    reported("client_encoding", "UTF8", Takes::Only(&["utf-8", "unicode", "sql_ascii"])),
    reported("DateStyle", "ISO, MDY", Takes::Only(&["iso", "iso,mdy"])),
    unreported(DEFAULT_ISOLATION, "read committed", Takes::Isolation),
    unreported("default_table_access_method", "heap", Takes::Only(&[])),
    // libpq tests `target_session_attrs` by this and by `in_hot_standby`.
    reported(DEFAULT_READ_ONLY, "off", Takes::Boolean),
    // Floats always have as many digits as read back exactly.
    reported("extra_float_digits", "1", Takes::Only(&["2", "3"])),
    reported("in_hot_standby", "off", Takes::Only(&[])),
    reported("integer_datetimes", "on", Takes::Only(&[])),
    reported("IntervalStyle", "postgres", Takes::Only(&[])),
    unreported("jit", "off", Takes::Only(&["false"])),
    // Drivers list the columns of keys up to this many.
    unreported("max_index_keys", "32", Takes::Only(&[])),
    reported("server_encoding", "UTF8", Takes::Only(&[])),
    reported("server_version", VERSION, Takes::Only(&[])),
    reported("server_version_num", "160000", Takes::Only(&[])),
    reported("standard_conforming_strings", "on", Takes::Only(&["true"])),
    unreported(STATEMENT_TIMEOUT, "0", Takes::Milliseconds),
    reported("TimeZone", "UTC", Takes::Only(&["etc/utc", "gmt", "z", "0", "+00", "+00:00"])),
    unreported(ISOLATION, "read committed", Takes::Isolation),
    unreported(READ_ONLY, "off", Takes::Boolean),
];

fn find(name: &str) -> Option<&'static Variable> {
    VARIABLES.iter().find(|variable| variable.name.eq_ignore_ascii_case(name))
}

/// The values that have been set.
#[derive(Clone, Default)]
pub(in crate::session) struct Variables {
    texts: BTreeMap<&'static str, String>,
    pub default_modes: Modes,
    statement_timeout: Duration,
}

/// All that SET changes, and that a rollback restores.
#[derive(Clone, Default)]
pub(in crate::session) struct Configuration {
    pub settings: Settings,
    pub variables: Variables,
}

impl Configuration {
    fn set(&mut self, name: &Name, value: &OptionValue) -> Result<()> {
        let Some(variable @ Variable { name, default, takes, .. }) = find(&name.text) else {
            return self.settings.set(name, value);
        };
        let value = &or_default(value, variable);
        let is = |spelling: &&str| spelling.eq_ignore_ascii_case(&value.text);
        let variables = &mut self.variables;
        match takes {
            Takes::Only(spellings) if is(default) || spellings.iter().any(is) => {}
            Takes::Only(_) => return Err(invalid(name, value, format!("only '{default}'"))),
            Takes::Anything => {
                variables.texts.insert(name, crate::common::text::shorten(&value.text, MAX_VALUE_CHARACTERS).into());
            }
            Takes::Boolean => variables.default_modes.is_read_only = boolean(name, value)?,
            Takes::Isolation => variables.default_modes.isolation = isolation(name, value)?,
            Takes::Milliseconds => variables.statement_timeout = milliseconds(name, value)?,
        }
        Ok(())
    }

    fn copy_from(&mut self, other: &Self, name: &Name, modes: Modes) -> Result<()> {
        let text = match find(&name.text) {
            Some(variable) => other.variables.value(variable, modes),
            None => other.settings.get(name)?,
        };
        self.set(name, &OptionValue { text, span: name.span })
    }
}

impl Variables {
    /// `modes` are the present transaction's.
    fn value(&self, variable: &Variable, modes: Modes) -> String {
        let switch = |is_on: bool| if is_on { "on" } else { "off" };
        match variable.name {
            DEFAULT_ISOLATION => self.default_modes.isolation.name(),
            DEFAULT_READ_ONLY => switch(self.default_modes.is_read_only),
            ISOLATION => modes.isolation.name(),
            READ_ONLY => switch(modes.is_read_only),
            STATEMENT_TIMEOUT => return show_time(self.statement_timeout),
            name => self.texts.get(name).map_or(variable.default, String::as_str),
        }
        .to_owned()
    }
}

fn is_default(value: &OptionValue) -> bool {
    value.text.eq_ignore_ascii_case("default")
}

fn or_default(value: &OptionValue, variable: &Variable) -> OptionValue {
    let text = if is_default(value) { variable.default } else { &value.text };
    OptionValue { text: text.to_owned(), span: value.span }
}

/// As PostgreSQL reads one: any start of a word will do, if it can mean only one thing.
fn boolean(name: &str, value: &OptionValue) -> Result<bool> {
    let text = value.text.to_ascii_lowercase();
    let starts = |words: [&str; 4]| words.iter().any(|word| word.starts_with(&text));
    match (starts(["on", "true", "yes", "1"]), starts(["off", "false", "no", "0"])) {
        (is_on, is_off) if is_on != is_off => Ok(is_on),
        _ => Err(invalid(name, value, "on or off")),
    }
}

fn isolation(name: &str, value: &OptionValue) -> Result<Isolation> {
    if value.text.eq_ignore_ascii_case("serializable") {
        return Err(Isolation::serializable_refusal().at(value.span));
    }
    choice(name, value, &Isolation::NAMES)
}

fn milliseconds(name: &str, value: &OptionValue) -> Result<Duration> {
    let text = value.text.trim_ascii();
    let number = text.trim_end_matches(|c: char| c.is_ascii_alphabetic());
    let unit = if number.len() == text.len() { "ms" } else { &text[number.len()..] };
    let micros = TIME_UNITS.iter().find(|(known, _)| *known == unit).map(|&(_, micros)| micros as f64);
    let millis = number.trim_ascii().parse::<f64>().ok().zip(micros).map(|(count, micros)| count * micros / 1000.0);
    match millis.map(f64::round_ties_even) {
        Some(millis) if (0.0..=i32::MAX.into()).contains(&millis) => Ok(Duration::from_millis(millis as u64)),
        _ => {
            Err(invalid(name, value, "milliseconds, or a time of up to 24 days such as '30s' or '5min'; 0 is no limit"))
        }
    }
}

/// In the largest unit that leaves no fraction.
fn show_time(time: Duration) -> String {
    let micros = time.as_micros() as u64;
    match TIME_UNITS.iter().find(|(_, size)| micros.is_multiple_of(*size)) {
        Some((unit, size)) if micros > 0 => format!("{}{unit}", micros / size),
        _ => "0".into(),
    }
}

impl Session {
    /// Whether it is one of PostgreSQL's variables that has just one value here.
    pub(crate) fn is_fixed_variable(name: &str) -> bool {
        find(name).is_some_and(|variable| matches!(variable.takes, Takes::Only(_)))
    }

    /// One of PostgreSQL's variables: its name as that spells it, and its value.
    pub(crate) fn variable(&self, name: &str) -> Option<(&'static str, String)> {
        if name == SEARCH_PATH {
            return Some((SEARCH_PATH, self.settings.search_path.text.clone()));
        }
        find(name).map(|variable| (variable.name, self.variables.value(variable, self.modes())))
    }

    pub(in crate::session) fn all_variables(&self) -> Vec<(&'static str, String)> {
        VARIABLES.iter().map(|variable| (variable.name, self.variables.value(variable, self.modes()))).collect()
    }

    /// The value of a variable or a setting.
    pub(in crate::session) fn setting(&self, name: &Name) -> Result<String> {
        self.variable(&name.text).map_or_else(|| self.settings.get(name), |(_, value)| Ok(value))
    }

    /// Those whose values a client is told unasked.
    pub(crate) fn reported_variables(&self) -> Vec<(&'static str, String)> {
        let reported = VARIABLES.iter().filter(|variable| variable.is_reported);
        reported.map(|variable| (variable.name, self.variables.value(variable, self.modes()))).collect()
    }

    /// It changes whenever a setting or a variable may have.
    pub(crate) fn settings_version(&self) -> u64 {
        self.settings_version
    }

    pub(crate) fn statement_timeout(&self) -> Option<Duration> {
        Some(self.variables.statement_timeout).filter(|time| !time.is_zero())
    }

    /// What is set now is what RESET goes back to.
    pub(crate) fn keep_as_initial(&mut self) {
        self.initial = self.configuration();
    }

    pub(in crate::session) fn configuration(&self) -> Configuration {
        Configuration { settings: self.settings.clone(), variables: self.variables.clone() }
    }

    pub(in crate::session) fn configure(&mut self, Configuration { settings, variables }: Configuration) {
        (self.settings, self.variables) = (settings, variables);
        self.settings_version += 1;
    }

    pub(crate) fn reset_all(&mut self) -> Result<()> {
        let initial = self.initial.clone();
        self.reconfigure(false, |configuration| {
            configuration.clone_from(&initial);
            Ok(())
        })
    }

    /// SET, SET LOCAL or RESET. Tells what was done.
    pub(crate) fn set(&mut self, name: &Name, value: &OptionValue, is_local: bool) -> Result<String> {
        let variable = find(&name.text);
        match variable.map(|variable| (variable.name, or_default(value, variable))) {
            None if name.text == "all" && is_default(value) => return self.reset_all().map(|()| "reset all".into()),
            Some((ISOLATION, value)) => {
                self.set_modes(ModeList { isolation: Some(isolation(ISOLATION, &value)?), ..ModeList::default() })?
            }
            Some((READ_ONLY, value)) => {
                self.set_modes(ModeList { is_read_only: Some(boolean(READ_ONLY, &value)?), ..ModeList::default() })?
            }
            Some((STATEMENT_TIMEOUT, _)) if self.policy.is_none() => {
                let error = Error::new("only a client of `plait serve` can set `statement_timeout`");
                return Err(error.of(SqlState::Unsupported).at(name.span));
            }
            _ if is_default(value) => {
                let (initial, modes) = (self.initial.clone(), self.modes());
                self.reconfigure(is_local, |configuration| configuration.copy_from(&initial, name, modes))?
            }
            _ => self.reconfigure(is_local, |configuration| configuration.set(name, value))?,
        }
        Ok(format!("{name} is {}", self.setting(name)?))
    }
}
