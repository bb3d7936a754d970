//! The options of a PostgreSQL source or sink.

use std::path::{Path, PathBuf};

use percent_encoding::percent_decode_str;
use url::Url;

use super::{Unused, from_base};
use crate::catalog::settings::{choice, integer};
use crate::common::error::{Error, Result};
use crate::sql::{Name, OptionValue};

const EXAMPLE_URL: &str = "postgres://user:${PASSWORD}@host:5432/database";

/// As libpq's `sslmode`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum SslMode {
    Disable,
    Prefer,
    Require,
    VerifyCa,
    VerifyFull,
}

/// Where a database is, and how to log in to it.
#[derive(Clone)]
pub struct Database {
    /// A name, an address, or the folder of a Unix socket.
    pub host: String,
    pub port: u16,
    pub user: String,
    pub password: Option<String>,
    pub name: String,
    pub ssl_mode: SslMode,
    pub root_certificate: Option<PathBuf>,
    pub certificate: Option<PathBuf>,
    pub private_key: Option<PathBuf>,
}

/// Without the password.
impl std::fmt::Debug for Database {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "{}/{}", self.address(), self.name)
    }
}

impl std::fmt::Display for Database {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "database `{}` at {}", self.name, self.address())
    }
}

impl Database {
    pub fn address(&self) -> String {
        let Self { host, port, .. } = self;
        if host.contains(':') { format!("[{host}]:{port}") } else { format!("{host}:{port}") }
    }

    pub fn files(&self) -> impl Iterator<Item = &PathBuf> {
        [&self.root_certificate, &self.certificate, &self.private_key].into_iter().flatten()
    }

    fn parse(options: &mut Unused, base: &Path) -> Result<Self> {
        let written = options.require("url", EXAMPLE_URL)?;
        let mut database = Self::from_url(&written, base).map_err(|error| error.at(written.span))?;
        if let Some(password) = options.take("password") {
            database.password = Some(password.text);
        }
        Ok(database)
    }

    /// No error quotes the URL, since any part of a broken one may be a piece of the password.
    fn from_url(written: &OptionValue, base: &Path) -> Result<Self> {
        let malformed = || {
            Error::new("`url` is not a PostgreSQL URL").help(format!(
                "write it as '{EXAMPLE_URL}'; give a password that has /, ?, # or % in it as the option `password`"
            ))
        };
        // To libpq, a user needs no host after it.
        let url = Url::parse(&written.text.replacen("@/", "@localhost/", 1)).map_err(|_| malformed())?;
        if !["postgres", "postgresql"].contains(&url.scheme()) || url.fragment().is_some() || url.path().contains('@') {
            return Err(malformed());
        }
        let decoded = |text: &str| percent_decode_str(text).decode_utf8_lossy().into_owned();
        let mut database = Self {
            host: decoded(url.host_str().unwrap_or("localhost").trim_matches(['[', ']'])),
            port: url.port().unwrap_or(5432),
            user: decoded(url.username()),
            password: url.password().map(decoded),
            name: decoded(url.path().trim_start_matches('/')),
            ssl_mode: SslMode::Prefer,
            root_certificate: None,
            certificate: None,
            private_key: None,
        };
        let modes = [
            ("disable", SslMode::Disable),
            ("prefer", SslMode::Prefer),
            ("require", SslMode::Require),
            ("verify-ca", SslMode::VerifyCa),
            ("verify-full", SslMode::VerifyFull),
        ];
        for (key, value) in url.query_pairs() {
            let value = OptionValue { text: value.into_owned(), span: written.span };
            let path = || Some(from_base(base, super::path_of(&value)));
            match &*key {
                "host" => database.host = value.text,
                "port" => database.port = integer("port", &value, 1..=u16::MAX.into())? as u16,
                "user" => database.user = value.text,
                "sslmode" => database.ssl_mode = choice("sslmode", &value, &modes)?,
                "sslrootcert" => database.root_certificate = path().filter(|_| value.text != "system"),
                "sslcert" => database.certificate = path(),
                "sslkey" => database.private_key = path(),
                _ if key.contains('@') || value.text.contains('@') => return Err(malformed()),
                _ => {
                    return Err(Error::new(format!("plait does not take the parameter `{key}` in `url`"))
                        .help("it takes host, port, user, sslmode, sslrootcert, sslcert and sslkey"));
                }
            }
        }
        // As in libpq, naming the authorities asks for the check.
        if url.query_pairs().any(|(key, value)| key == "sslrootcert" && value == "system") {
            database.ssl_mode = SslMode::VerifyFull;
        } else if database.root_certificate.is_some() && database.ssl_mode == SslMode::Require {
            database.ssl_mode = SslMode::VerifyCa;
        }
        if database.user.is_empty() {
            return Err(Error::new("`url` names no user").help(format!("write it as '{EXAMPLE_URL}'")));
        }
        if database.name.is_empty() {
            database.name.clone_from(&database.user);
        }
        Ok(database)
    }
}

/// Those of CREATE SOURCE.
#[derive(Clone, Debug)]
pub struct ReplicationOptions {
    pub database: Database,
    /// As SQL would name them there. With none, they are those of the publication.
    pub tables: Vec<String>,
    /// If it is the user's own.
    pub publication: Option<String>,
    /// How many connections copy the tables.
    pub snapshot_connections: usize,
}

impl ReplicationOptions {
    pub fn parse(written: &[(Name, OptionValue)], base: &Path) -> Result<Self> {
        let mut options = Unused::new(written)?;
        let connector = options.take("connector");
        if let Some(other) = connector.filter(|name| !["postgres", "postgresql"].contains(&&*name.text.to_lowercase()))
        {
            let error = Error::new("the connector of a source is 'postgres'").at(other.span);
            return Err(error.help("for files and topics, use CREATE STREAM or CREATE TABLE"));
        }
        let database = Database::parse(&mut options, base)?;
        let publication = options.take("publication").map(|name| name.text);
        let tables = match publication {
            Some(_) => options.take("tables"),
            None => Some(options.require("tables", "orders, items")?),
        };
        let connections = options.parse("snapshot_connections", |key, value| integer(key, value, 1..=64))?;
        options.refuse_the_rest("a source")?;
        Ok(Self {
            database,
            tables: tables.map(|list| split_names(&list)).transpose()?.unwrap_or_default(),
            publication,
            snapshot_connections: connections.unwrap_or(4) as usize,
        })
    }
}

/// At the commas that are outside double quotes.
fn split_names(list: &OptionValue) -> Result<Vec<String>> {
    let mut is_quoted = false;
    let names = list.text.split(|c| {
        is_quoted ^= c == '"';
        c == ',' && !is_quoted
    });
    let names: Vec<String> = names.map(str::trim).filter(|name| !name.is_empty()).map(str::to_owned).collect();
    if names.is_empty() { Err(Error::new("this list names nothing").at(list.span)) } else { Ok(names) }
}

/// The table that a sink writes to.
#[derive(Clone, Debug)]
pub struct TargetTable {
    pub database: Database,
    /// As SQL would name it there.
    pub name: String,
    /// With none, rows are appended.
    pub key: Vec<Name>,
}

impl TargetTable {
    pub(super) fn parse(options: &mut Unused, base: &Path) -> Result<Self> {
        let database = Database::parse(options, base)?;
        let name = options.require("table", "results")?.text;
        let mut key = Vec::new();
        if let Some(list) = options.take("key") {
            let column = |name: &String| Name { text: name.trim_matches('"').to_owned(), span: list.span };
            key.extend(split_names(&list)?.iter().map(column));
        }
        Ok(Self { database, name, key })
    }
}
