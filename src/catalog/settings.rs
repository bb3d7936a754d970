//! What SET changes. A query keeps the settings that it was started under.

use std::collections::BTreeMap;
use std::ops::RangeInclusive;
use std::time::Duration;

use crate::common::error::{Error, Result};
use crate::common::sqlstate::SqlState;
use crate::sql::{Name, OptionValue, SEARCH_PATH, SearchPath};

const MAX_SEARCHED_SCHEMAS: usize = 1000;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ProbeOrder {
    DpPick,
    Fixed,
    Greedy,
    Selectivity,
    AGreedy,
    Random,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Forecast {
    Holt,
    Last,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum CostTerms {
    Both,
    Query,
    Match,
}

/// Which pending scan a shared window join runs next.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Schedule {
    MaxQueryThroughput,
    LargestWindowOnly,
    SmallestWindowFirst,
    /// The query shares no join.
    Off,
}

/// Where on its path through a cluster each condition of a filter is tested.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum FilterPlacement {
    Rank,
    Edge,
    Centre,
}

const PLACEMENTS: [(&str, FilterPlacement); 3] =
    [("rank", FilterPlacement::Rank), ("edge", FilterPlacement::Edge), ("centre", FilterPlacement::Centre)];
const SCHEDULES: [(&str, Schedule); 4] = [
    ("mqt", Schedule::MaxQueryThroughput),
    ("lwo", Schedule::LargestWindowOnly),
    ("swf", Schedule::SmallestWindowFirst),
    ("off", Schedule::Off),
];
const PROBE_ORDERS: [(&str, ProbeOrder); 6] = [
    ("dp_pick", ProbeOrder::DpPick),
    ("fixed", ProbeOrder::Fixed),
    ("greedy", ProbeOrder::Greedy),
    ("selectivity", ProbeOrder::Selectivity),
    ("a_greedy", ProbeOrder::AGreedy),
    ("random", ProbeOrder::Random),
];
const FORECASTS: [(&str, Forecast); 2] = [("holt", Forecast::Holt), ("last", Forecast::Last)];
const COST_TERMS: [(&str, CostTerms); 3] =
    [("both", CostTerms::Both), ("query", CostTerms::Query), ("match", CostTerms::Match)];
const SWITCH: [(&str, bool); 4] = [("on", true), ("off", false), ("true", true), ("false", false)];

impl ProbeOrder {
    pub fn name(self) -> &'static str {
        name_of(self, &PROBE_ORDERS)
    }
}

impl Schedule {
    pub fn name(self) -> &'static str {
        name_of(self, &SCHEDULES)
    }
}

#[derive(Clone, Debug)]
pub struct Settings {
    pub probe_order: ProbeOrder,
    pub multi_join: bool,
    pub reorder_cycle_rows: u64,
    pub reorder_cycle_time: Duration,
    pub reorder_filters: bool,
    /// The share by which a new order must be predicted to cost less.
    pub reorder_margin: f64,
    pub reorder_sample_rows: usize,
    pub forecast: Forecast,
    pub forecast_history: usize,
    pub cost_terms: CostTerms,
    pub batch_rows: usize,
    pub checkpoint_interval: Duration,
    /// Whether a table can be given a mesh join for its size.
    pub mesh_join: bool,
    pub mesh_partitions: usize,
    pub shared_window_schedule: Schedule,
    pub filter_placement: FilterPlacement,
    pub search_path: SearchPath,
}

impl Default for Settings {
    fn default() -> Self {
        Self {
            probe_order: ProbeOrder::DpPick,
            multi_join: true,
            reorder_filters: true,
            reorder_margin: 0.05,
            reorder_sample_rows: 256,
            reorder_cycle_rows: 262_144,
            reorder_cycle_time: Duration::from_secs(1),
            forecast: Forecast::Holt,
            forecast_history: 60,
            cost_terms: CostTerms::Both,
            batch_rows: 8192,
            checkpoint_interval: Duration::from_secs(10),
            mesh_join: true,
            mesh_partitions: 16,
            shared_window_schedule: Schedule::MaxQueryThroughput,
            filter_placement: FilterPlacement::Rank,
            search_path: SearchPath::default(),
        }
    }
}

impl Settings {
    /// Those that a query keeps. By then its names have been looked up.
    pub fn by_name(&self) -> BTreeMap<String, String> {
        self.list()
            .into_iter()
            .filter(|(name, _)| *name != SEARCH_PATH)
            .map(|(name, value)| (name.to_owned(), value))
            .collect()
    }

    pub fn of_names(values: &BTreeMap<String, String>) -> Result<Self> {
        let (mut settings, span) = (Self::default(), sqlparser::tokenizer::Span::empty());
        for (name, value) in values {
            settings.set(&Name { text: name.clone(), span }, &OptionValue { text: value.clone(), span })?;
        }
        Ok(settings)
    }

    /// A join has the settings of the query that started it.
    pub fn can_share_join_with(&self, other: &Self) -> bool {
        self.list()
            .into_iter()
            .zip(other.list())
            .all(|(own, other)| own == other || ["checkpoint_interval", SEARCH_PATH].contains(&own.0))
    }

    /// Each setting's name and value.
    pub fn list(&self) -> [(&'static str, String); 17] {
        [
            ("batch_rows", self.batch_rows.to_string()),
            ("checkpoint_interval", show_duration(self.checkpoint_interval)),
            ("cost_terms", name_of(self.cost_terms, &COST_TERMS).into()),
            ("filter_placement", name_of(self.filter_placement, &PLACEMENTS).into()),
            ("forecast", name_of(self.forecast, &FORECASTS).into()),
            ("forecast_history", self.forecast_history.to_string()),
            ("mesh_join", name_of(self.mesh_join, &SWITCH).into()),
            ("mesh_partitions", self.mesh_partitions.to_string()),
            ("multi_join", name_of(self.multi_join, &SWITCH).into()),
            ("probe_order", self.probe_order.name().into()),
            ("reorder_cycle_rows", self.reorder_cycle_rows.to_string()),
            ("reorder_cycle_time", show_duration(self.reorder_cycle_time)),
            ("reorder_filters", name_of(self.reorder_filters, &SWITCH).into()),
            ("reorder_margin", self.reorder_margin.to_string()),
            ("reorder_sample_rows", self.reorder_sample_rows.to_string()),
            (SEARCH_PATH, self.search_path.text.clone()),
            ("shared_window_schedule", self.shared_window_schedule.name().into()),
        ]
    }

    pub fn get(&self, name: &Name) -> Result<String> {
        let found = self.list().into_iter().find(|(known, _)| known.eq_ignore_ascii_case(&name.text));
        found.map(|(_, value)| value).ok_or_else(|| {
            let error = Error::new(format!("there is no setting `{name}`"))
                .of(SqlState::UnknownSetting)
                .at(name.span)
                .help("SHOW ALL lists them");
            error.suggest(&name.text, self.list().map(|(known, _)| known))
        })
    }

    pub fn set(&mut self, name: &Name, value: &OptionValue) -> Result<()> {
        if value.text.eq_ignore_ascii_case("default") {
            return self.set(name, &OptionValue { text: Self::default().get(name)?, span: value.span });
        }
        let key = name.text.to_lowercase();
        match key.as_str() {
            "batch_rows" => self.batch_rows = integer(&key, value, 1..=262_144)? as usize,
            "cost_terms" => self.cost_terms = choice(&key, value, &COST_TERMS)?,
            "forecast" => self.forecast = choice(&key, value, &FORECASTS)?,
            "forecast_history" => self.forecast_history = integer(&key, value, 1..=10_000)? as usize,
            "checkpoint_interval" => self.checkpoint_interval = duration(&key, value)?,
            "mesh_join" => self.mesh_join = choice(&key, value, &SWITCH)?,
            "mesh_partitions" => self.mesh_partitions = integer(&key, value, 1..=1024)? as usize,
            "reorder_filters" => self.reorder_filters = choice(&key, value, &SWITCH)?,
            "multi_join" => self.multi_join = choice(&key, value, &SWITCH)?,
            "probe_order" => self.probe_order = choice(&key, value, &PROBE_ORDERS)?,
            "reorder_cycle_rows" => self.reorder_cycle_rows = integer(&key, value, 1..=1_000_000_000_000)?,
            "reorder_cycle_time" => self.reorder_cycle_time = duration(&key, value)?,
            "reorder_margin" => self.reorder_margin = share(&key, value)?,
            "reorder_sample_rows" => self.reorder_sample_rows = integer(&key, value, 1..=262_144)? as usize,
            "filter_placement" => self.filter_placement = choice(&key, value, &PLACEMENTS)?,
            "shared_window_schedule" => self.shared_window_schedule = choice(&key, value, &SCHEDULES)?,
            SEARCH_PATH => {
                let path = SearchPath::parse(&value.text).filter(|path| path.schemas.len() <= MAX_SEARCHED_SCHEMAS);
                let expected = format!("the names of up to {MAX_SEARCHED_SCHEMAS} schemas, with commas between them");
                self.search_path = path.ok_or_else(|| invalid(&key, value, expected))?;
            }
            _ => drop(self.get(name)?),
        }
        Ok(())
    }
}

/// In a form that [`duration`] reads.
fn show_duration(time: Duration) -> String {
    format!("{time:?}")
}

fn name_of<T: PartialEq>(value: T, names: &[(&'static str, T)]) -> &'static str {
    names.iter().find(|(_, named)| *named == value).map_or("", |(name, _)| name)
}

pub fn invalid(key: &str, value: &OptionValue, expected: impl std::fmt::Display) -> Error {
    Error::new(format!("`{key}` cannot be '{}'", value.text))
        .of(SqlState::BadSetting)
        .at(value.span)
        .help(format!("it takes {expected}"))
}

pub fn choice<T: Copy>(key: &str, value: &OptionValue, choices: &[(&str, T)]) -> Result<T> {
    let found = choices.iter().find(|(name, _)| name.eq_ignore_ascii_case(&value.text));
    let names = || choices.iter().map(|(name, _)| *name).collect::<Vec<_>>().join(", ");
    found.map(|(_, choice)| *choice).ok_or_else(|| invalid(key, value, format!("one of {}", names())))
}

pub fn boolean(key: &str, value: &OptionValue) -> Result<bool> {
    choice(key, value, &SWITCH)
}

pub(super) fn integer(key: &str, value: &OptionValue, range: RangeInclusive<u64>) -> Result<u64> {
    let number = value.text.replace('_', "").parse().ok().filter(|number| range.contains(number));
    number.ok_or_else(|| invalid(key, value, format!("a whole number from {} to {}", range.start(), range.end())))
}

fn share(key: &str, value: &OptionValue) -> Result<f64> {
    let number = value.text.parse().ok().filter(|number| (0.0..=1.0).contains(number));
    number.ok_or_else(|| invalid(key, value, "a number from 0 to 1"))
}

pub fn duration(key: &str, value: &OptionValue) -> Result<Duration> {
    // To humantime, `M` is a month, and milliseconds have no long name.
    let text = value.text.to_lowercase().replace("milliseconds", "ms").replace("millisecond", "ms");
    let parsed = humantime::parse_duration(&text).ok();
    parsed.filter(|time| !time.is_zero()).ok_or_else(|| invalid(key, value, "a time such as '250ms', '3s' or '1m'"))
}
