//! The options of a stream or a table.

use std::os::unix::fs::FileTypeExt;
use std::path::{Path, PathBuf};

use super::{Bound, ConnectorKind, Decoding, Format, KafkaOptions, Unused, path_of};
use crate::catalog::settings::{boolean, choice, integer, invalid};
use crate::catalog::{FileAccess, Timing};
use crate::common::error::{Error, Result};
use crate::sql::{Name, OptionValue};

#[derive(Clone, Debug)]
pub struct SourceOptions {
    pub connector: Connector,
    /// At most this many rows a second.
    pub rate: Option<u64>,
    pub on_error: OnError,
    /// The one node of a cluster that can read it.
    pub node: Option<OptionValue>,
    /// Whether the rows of a keyed stream may be kept for all its queries.
    pub keep_rows: bool,
    /// Debezium's, in the same cluster. The streams that name the same one show only whole transactions.
    pub transaction_topic: Option<OptionValue>,
}

#[derive(Clone, Debug)]
pub enum Connector {
    File(FileOptions),
    Kafka(KafkaOptions),
    Tpcds(TpcdsOptions),
}

#[derive(Clone, Debug, Default)]
pub struct OnError {
    pub skips: bool,
    pub dead_letter: Option<PathBuf>,
    pub access: FileAccess,
}

#[derive(Clone, Debug)]
pub struct FileOptions {
    /// A file, a folder, a glob, or `-` for standard input.
    pub path: PathBuf,
    pub follow: bool,
    /// Unless an option or the path tells the format, the files that are found will.
    pub has_format: bool,
    pub decoding: Decoding,
    pub access: FileAccess,
}

#[derive(Clone, Debug)]
pub struct TpcdsOptions {
    pub table: String,
    pub scale: f64,
    pub shuffle: bool,
    pub seed: u64,
}

impl SourceOptions {
    /// `written` is what [`Timing::take`] has left.
    pub fn parse(written: &[(Name, OptionValue)], timing: &Timing) -> Result<Self> {
        let mut options = Unused::new(written)?;
        options.known.extend(Timing::OPTIONS);
        let kind = options.connector(("tpcds", ConnectorKind::Tpcds))?;
        let rate = options.parse("rate", |key, value| integer(key, value, 1..=1_000_000_000_000))?;
        let node = options.take("node");
        let keep_rows = options.parse("keep_rows", boolean)?.unwrap_or(true);
        let on_error =
            if kind == ConnectorKind::Tpcds { OnError::default() } else { OnError::parse(&mut options, timing)? };
        let transaction_topic = (kind == ConnectorKind::Kafka).then(|| options.take("transaction_topic")).flatten();
        let connector = match kind {
            ConnectorKind::File => Connector::File(FileOptions::parse(&mut options)?),
            ConnectorKind::Kafka => Connector::Kafka(KafkaOptions::parse(&mut options)?),
            _ => Connector::Tpcds(TpcdsOptions::parse(&mut options)?),
        };
        let source = Self { connector, rate, on_error, node, keep_rows, transaction_topic };
        source.check_transaction_topic(timing).map(|()| source)
    }

    /// Whole transactions need all of a topic's events, read once for all queries.
    fn check_transaction_topic(&self, timing: &Timing) -> Result<()> {
        let (Some(topic), Connector::Kafka(kafka)) = (&self.transaction_topic, &self.connector) else { return Ok(()) };
        super::kafka::check_topic_name("transaction_topic", topic)?;
        let obstacles = [
            (!self.is_debezium(), "a format that is not Debezium's"),
            (kafka.pattern.is_some(), "a `topic_pattern`"),
            (kafka.start != Bound::Earliest, "a `start`"),
            (kafka.stop.is_some(), "a `stop`"),
            (self.rate.is_some(), "a `rate`"),
            (self.on_error.skips, "on_error = 'skip'"),
            (!self.keep_rows, "keep_rows = false"),
            (timing.ttl.is_some(), "a `ttl`"),
            (timing.event_time.is_some(), "a WATERMARK"),
        ];
        match obstacles.into_iter().find(|(is_present, _)| *is_present) {
            Some((_, what)) => {
                Err(Error::new(format!("a stream with {what} cannot have a `transaction_topic`")).at(topic.span))
            }
            None => Ok(()),
        }
    }

    /// The source of `FROM 'path'`.
    pub fn for_path(path: &Name) -> Result<Self> {
        let key = Name { text: "path".into(), span: path.span };
        Self::parse(&[(key, OptionValue { text: path.text.clone(), span: path.span })], &Timing::default())
    }

    /// Takes its relative paths from `base`.
    pub fn rebase(&mut self, base: &Path) {
        let own = match &mut self.connector {
            Connector::File(file) => Some(&mut file.path),
            Connector::Kafka(kafka) => kafka.registry.as_mut().and_then(|registry| registry.ca_file.as_mut()),
            Connector::Tpcds(_) => None,
        };
        own.into_iter()
            .chain(&mut self.on_error.dead_letter)
            .for_each(|path| *path = super::from_base(base, std::mem::take(path)));
    }

    /// Keeps its files and its dead letters within what its creator may reach.
    pub fn confine(&mut self, access: &FileAccess) {
        self.on_error.access.clone_from(access);
        if let Connector::File(file) = &mut self.connector {
            file.access.clone_from(access);
        }
    }

    pub fn access(&self) -> FileAccess {
        self.on_error.access.clone()
    }

    pub fn decoding(&self) -> Option<&Decoding> {
        match &self.connector {
            Connector::File(FileOptions { decoding, .. }) | Connector::Kafka(KafkaOptions { decoding, .. }) => {
                Some(decoding)
            }
            Connector::Tpcds(_) => None,
        }
    }

    pub fn decoding_mut(&mut self) -> Option<&mut Decoding> {
        match &mut self.connector {
            Connector::File(FileOptions { decoding, .. }) | Connector::Kafka(KafkaOptions { decoding, .. }) => {
                Some(decoding)
            }
            Connector::Tpcds(_) => None,
        }
    }

    pub fn is_debezium(&self) -> bool {
        self.decoding().is_some_and(|decoding| decoding.format.is_debezium())
    }

    /// Whether one set of rows will do for all queries. Which records are skipped depends on the columns that are read,
    /// and so does whether a Parquet file can be opened. A rate and `latest` count from each query's start.
    pub fn gives_all_the_same_rows(&self) -> bool {
        let is_alike = match &self.connector {
            Connector::File(file) => file.decoding.format != Format::Parquet,
            Connector::Kafka(kafka) => kafka.start != Bound::Latest,
            Connector::Tpcds(_) => false,
        };
        is_alike && self.keep_rows && self.rate.is_none() && !self.on_error.skips
    }

    pub fn is_endless(&self) -> bool {
        match &self.connector {
            Connector::File(file) => file.follow,
            Connector::Kafka(kafka) => kafka.stop.is_none(),
            Connector::Tpcds(_) => false,
        }
    }

    pub fn describe(&self) -> String {
        let format = self.decoding().map_or("", |decoding| decoding.format.name());
        let source = match &self.connector {
            Connector::File(file) => {
                format!("{format} '{}'{}", file.path.display(), if file.follow { ", followed" } else { "" })
            }
            Connector::Kafka(kafka) if kafka.pattern.is_some() => {
                format!("{format} topics like '{}'", kafka.topic.name)
            }
            Connector::Kafka(kafka) => format!("{format} topic '{}'", kafka.topic.name),
            Connector::Tpcds(tpcds) => format!("tpcds {} at scale {}", tpcds.table, tpcds.scale),
        };
        self.rate.map_or_else(|| source.clone(), |rate| format!("{source}, {rate} rows/s"))
    }
}

impl OnError {
    fn parse(options: &mut Unused, timing: &Timing) -> Result<Self> {
        let skips = options.parse("on_error", |key, value| choice(key, value, &[("fail", false), ("skip", true)]))?
            == Some(true);
        match options.take("dead_letter") {
            Some(path) if !skips && timing.event_time.is_none() => {
                Err(Error::new("`dead_letter` keeps skipped records, but none will be")
                    .at(path.span)
                    .help("add on_error = 'skip'"))
            }
            path => Ok(Self { skips, dead_letter: path.as_ref().map(path_of), access: FileAccess::default() }),
        }
    }
}

impl FileOptions {
    pub fn is_standard_input(path: &Path) -> bool {
        path == Path::new("-") || path == Path::new("/dev/stdin")
    }

    /// Whether its bytes can be read only once.
    pub fn is_pipe(&self) -> bool {
        Self::is_standard_input(&self.path) || self.path.metadata().is_ok_and(|metadata| metadata.file_type().is_fifo())
    }

    fn parse(options: &mut Unused) -> Result<Self> {
        use Format::{Avro, Csv, DebeziumJson, Json, Parquet};
        let written = options.require("path", "orders.csv")?;
        let path = path_of(&written);
        let format = Format::take(options, &[Csv, Json, DebeziumJson, Parquet, Avro])?.or(Format::of_path(&path));
        let format = format
            .or(["delimiter", "header", "null", "quote", "escape"].iter().any(|key| options.has(key)).then_some(Csv));
        let follow = options.parse("follow", boolean)? == Some(true);
        if follow && path == Path::new("-") {
            let error = Error::new("standard input cannot be followed").at(written.span);
            return Err(error.help("it is read until it is closed; EMIT CHANGES prints results meanwhile"));
        }
        let decoding = Decoding::parse_for_file(options, format.unwrap_or_default())?;
        options.refuse_the_rest("a file of this format")?;
        Ok(Self { path, follow, has_format: format.is_some(), decoding, access: FileAccess::default() })
    }
}

impl TpcdsOptions {
    pub const MAX_SCALE: f64 = 100_000.0;

    /// Without `table`, it is the one that its stream is named after.
    pub fn default_to(&mut self, name: &str) {
        if self.table.is_empty() {
            name.clone_into(&mut self.table);
        }
    }

    fn parse(options: &mut Unused) -> Result<Self> {
        let scale = |key: &str, value: &OptionValue| {
            let scale = value.text.parse().ok().filter(|&scale: &f64| scale > 0.0 && scale <= Self::MAX_SCALE);
            scale.ok_or_else(|| invalid(key, value, format!("a number above 0, up to {}", Self::MAX_SCALE)))
        };
        let tpcds = Self {
            table: options.take("table").map_or_else(String::new, |value| value.text.to_lowercase()),
            scale: options.parse("scale", scale)?.unwrap_or(1.0),
            shuffle: options.parse("shuffle", boolean)?.unwrap_or(true),
            seed: options.parse("seed", |key, value| integer(key, value, 0..=u64::MAX))?.unwrap_or(0),
        };
        options.refuse_the_rest("the tpcds connector")?;
        Ok(tpcds)
    }
}
