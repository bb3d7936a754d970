//! The options of a sink, and of COPY.

use std::path::{Path, PathBuf};
use std::time::Duration;

use super::format::delimiter;
use super::from_base;
use super::{Compression, ConnectorKind, Format, MessageEncoding, Quoting, TargetTable, Topic, Unused, path_of};
use crate::catalog::settings::{boolean, choice, duration, integer};
use crate::common::error::{Error, Result};
use crate::sql::{Name, OptionValue};

#[derive(Clone, Debug)]
pub struct SinkOptions {
    pub target: SinkTarget,
    /// If `guarantee` says.
    pub is_exactly_once: Option<bool>,
}

#[derive(Clone, Debug)]
pub struct FolderOptions {
    pub path: PathBuf,
    pub encoding: FileEncoding,
    pub roll_bytes: u64,
    pub roll_interval: Duration,
}

#[derive(Clone, Debug)]
pub enum SinkTarget {
    Blackhole,
    Folder(FolderOptions),
    Kafka { topic: Topic, encoding: MessageEncoding, key: Vec<Name> },
    Postgres(TargetTable),
}

/// How rows are written to a file.
#[derive(Clone, Debug)]
pub struct FileEncoding {
    pub format: Format,
    pub compression: Compression,
    pub header: bool,
    pub delimiter: u8,
    pub quoting: Quoting,
    /// Whether text that a spreadsheet would run as a formula is made harmless.
    pub escapes_formulas: bool,
}

impl SinkOptions {
    /// A relative path is taken from `base`.
    pub fn parse(written: &[(Name, OptionValue)], base: &Path) -> Result<Self> {
        let mut options = Unused::new(written)?;
        let target = match options.connector(("blackhole", ConnectorKind::Blackhole))? {
            ConnectorKind::File => {
                let path = from_base(base, path_of(&options.require("path", "results")?));
                let megabytes = options.parse("roll_megabytes", |key, value| integer(key, value, 1..=1_000_000))?;
                SinkTarget::Folder(FolderOptions {
                    roll_bytes: megabytes.unwrap_or(128) * 1_000_000,
                    roll_interval: options.parse("roll_interval", duration)?.unwrap_or(Duration::from_secs(60)),
                    encoding: FileEncoding::parse(&mut options, &path)?,
                    path,
                })
            }
            ConnectorKind::Kafka => {
                let names = |list: OptionValue| {
                    list.text
                        .split([',', ';'])
                        .map(|name| Name { text: name.trim().to_owned(), span: list.span })
                        .collect()
                };
                SinkTarget::Kafka {
                    topic: Topic::parse(&mut options)?,
                    encoding: MessageEncoding::parse(&mut options)?,
                    key: options.take("key").map_or_else(Vec::new, names),
                }
            }
            ConnectorKind::Postgres => SinkTarget::Postgres(TargetTable::parse(&mut options, base)?),
            _ => SinkTarget::Blackhole,
        };
        let guarantees =
            [("exactly_once", true), ("at_least_once", false), ("exactly-once", true), ("at-least-once", false)];
        let is_exactly_once = options.parse("guarantee", |key, value| choice(key, value, &guarantees))?;
        // These are the query's, and not its target's.
        for key in super::on_error::KEYS {
            options.take(key);
        }
        options.refuse_the_rest("this sink").map(|()| Self { target, is_exactly_once })
    }
}

impl FileEncoding {
    /// The file that COPY writes, and how.
    pub fn for_copy(path: &OptionValue, written: &[(Name, OptionValue)]) -> Result<(PathBuf, Self)> {
        let (mut options, path) = (Unused::new(written)?, path_of(&super::with_environment(path)?));
        let encoding = Self::parse(&mut options, &path)?;
        options.refuse_the_rest("COPY in this format").map(|()| (path, encoding))
    }

    fn parse(options: &mut Unused, path: &Path) -> Result<Self> {
        use Format::{Csv, DebeziumJson, Json, Parquet};
        let allowed = [Csv, Json, DebeziumJson, Parquet];
        let implied = Format::of_path(path).filter(|format| allowed.contains(format));
        let Some(format) = Format::take(options, &allowed)?.or(implied) else {
            return Err(options.misspelling_of(&["format"]).unwrap_or_else(|| {
                Error::new(format!("the name '{}' does not tell which format to write", path.display()))
                    .help("add the option format = 'csv', 'json' or 'parquet'")
            }));
        };
        let codecs = [("none", Compression::None), ("gzip", Compression::Gzip), ("zstd", Compression::Zstd)];
        let compression = options.parse("compression", |key, value| choice(key, value, &codecs))?;
        let is_tabbed = Format::implies_tabs(path);
        let mut encoding = Self {
            format,
            compression: compression.unwrap_or(Compression::of_path(path)),
            header: true,
            delimiter: if is_tabbed { b'\t' } else { b',' },
            quoting: Quoting::default(),
            escapes_formulas: false,
        };
        if format == Csv {
            encoding.header = options.parse("header", boolean)? != Some(false);
            encoding.delimiter = options.parse("delimiter", delimiter)?.unwrap_or(encoding.delimiter);
            encoding.quoting = Quoting::parse(options, Some(encoding.delimiter))?;
            encoding.escapes_formulas = options.parse("escape_formulas", boolean)? == Some(true);
        }
        Ok(encoding)
    }

    /// What a sink's files are called, after the dot.
    pub fn extension(&self) -> String {
        let suffix = match self.compression {
            _ if self.format == Format::Parquet => "",
            Compression::None => "",
            Compression::Gzip => ".gz",
            Compression::Zstd => ".zst",
        };
        format!("{}{suffix}", self.format.family().name())
    }
}
