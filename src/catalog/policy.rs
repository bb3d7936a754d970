//! What the server's clients may reach outside plait. All that is not listed is refused.

use std::path::{Component, Path, PathBuf};

use super::options::variables_in;
use super::{Connector, Database, FileOptions, RegistryOptions, SinkOptions, SinkTarget, SourceOptions, Topic};
use crate::common::error::{Error, Result};
use crate::common::sqlstate::SqlState;
use crate::sql::OptionValue;

/// The starts of librdkafka's properties that name no file, command or other host.
const HARMLESS_PROPERTIES: [&str; 35] = [
    "acks",
    "batch.",
    "client.id",
    "client.rack",
    "compression.",
    "delivery.timeout.ms",
    "enable.idempotence",
    "enable.ssl.certificate.verification",
    "fetch.",
    "group.id",
    "https.ca.pem",
    "linger.ms",
    "max.",
    "message.",
    "partitioner",
    "queue",
    "reconnect.",
    "request.",
    "retr",
    "sasl.mechanism",
    "sasl.oauthbearer.client.id",
    "sasl.oauthbearer.client.secret",
    "sasl.oauthbearer.extensions",
    "sasl.oauthbearer.method",
    "sasl.oauthbearer.scope",
    "sasl.password",
    "sasl.username",
    "security.protocol",
    "socket.",
    "ssl.ca.pem",
    "ssl.certificate.pem",
    "ssl.endpoint.identification.algorithm",
    "ssl.key.password",
    "ssl.key.pem",
    "transaction.timeout.ms",
];
const FILE_PROPERTIES: [&str; 5] =
    ["https.ca.location", "ssl.ca.location", "ssl.certificate.location", "ssl.crl.location", "ssl.key.location"];

/// Its folders are absolute, with no link in them.
#[derive(Debug, Default)]
pub struct AccessPolicy {
    pub readable: Vec<PathBuf>,
    pub writable: Vec<PathBuf>,
    pub brokers: Vec<String>,
    pub databases: Vec<String>,
    pub registries: Vec<String>,
    pub token_endpoints: Vec<String>,
    pub variables: Vec<String>,
}

pub(super) fn refusal(what: String, flag: &str) -> Error {
    Error::new(format!("this server does not let clients {what}"))
        .help(format!("its operator can allow that with {flag}"))
        .of(SqlState::Forbidden)
}

/// Where a path leads once its links are followed, whether or not its last parts exist.
pub fn destination(path: &Path) -> Option<PathBuf> {
    let path = std::path::absolute(path).ok()?;
    let existing = path.ancestors().find(|ancestor| ancestor.symlink_metadata().is_ok())?;
    Some(existing.canonicalize().ok()?.join(path.strip_prefix(existing).ok()?))
}

/// A pattern such as `.*` matches `..`.
fn can_climb(part: Component) -> bool {
    let name = part.as_os_str().to_string_lossy();
    part == Component::ParentDir || name.starts_with('.') && name.contains(['*', '?', '['])
}

fn is_within(path: &Path, folders: &[PathBuf]) -> bool {
    !FileOptions::is_standard_input(path)
        && !path.components().any(can_climb)
        && destination(path).is_some_and(|path| folders.iter().any(|folder| path.starts_with(folder)))
}

impl AccessPolicy {
    /// To be asked before the values are read, since an error may quote one.
    pub fn check_variables<'a>(&self, values: impl IntoIterator<Item = &'a OptionValue>) -> Result<()> {
        for value in values {
            if let Some(name) = variables_in(&value.text).find(|name| !self.variables.iter().any(|own| own == name)) {
                return Err(refusal(format!("read the environment variable {name}"), "--allow-env").at(value.span));
            }
        }
        Ok(())
    }

    pub fn check_reading(&self, path: &Path) -> Result<()> {
        match is_within(path, &self.readable) {
            true => Ok(()),
            false => Err(refusal(format!("read {}", path.display()), "--allow-read")),
        }
    }

    fn check_writing(&self, path: &Path) -> Result<()> {
        match is_within(path, &self.writable) {
            true => Ok(()),
            false => Err(refusal(format!("write {}", path.display()), "--allow-write")),
        }
    }

    /// A file is first written under another name, beside where it will be.
    pub fn check_writing_file(&self, path: &Path) -> Result<()> {
        self.check_writing(path)?;
        let folder = path.parent().filter(|folder| !folder.as_os_str().is_empty());
        self.check_writing(folder.unwrap_or(Path::new(".")))
    }

    pub fn check_source(&self, source: &SourceOptions) -> Result<()> {
        source.on_error.dead_letter.iter().try_for_each(|path| self.check_writing_file(path))?;
        match &source.connector {
            Connector::File(file) => self.check_reading(&file.path),
            Connector::Tpcds(_) => Ok(()),
            Connector::Kafka(kafka) => {
                self.check_topic(&kafka.topic)?;
                self.check_registry(kafka.registry.as_ref())
            }
        }
    }

    fn check_registry(&self, registry: Option<&RegistryOptions>) -> Result<()> {
        let Some(registry) = registry else { return Ok(()) };
        if !self.registries.iter().any(|own| own.trim_end_matches('/') == registry.url) {
            return Err(refusal(format!("reach the schema registry {}", registry.url), "--allow-registry"));
        }
        registry.ca_file.iter().try_for_each(|path| self.check_reading(path))
    }

    pub fn check_sink(&self, sink: &SinkOptions) -> Result<()> {
        match &sink.target {
            SinkTarget::Blackhole => Ok(()),
            SinkTarget::Folder(folder) => self.check_writing(&folder.path),
            SinkTarget::Kafka { topic, encoding, .. } => {
                self.check_topic(topic)?;
                self.check_registry(encoding.registry.as_ref())
            }
            SinkTarget::Postgres(table) => self.check_database(&table.database),
        }
    }

    pub fn check_database(&self, database: &Database) -> Result<()> {
        let address = database.address();
        if !self.databases.iter().any(|own| own.eq_ignore_ascii_case(&address)) {
            return Err(refusal(format!("reach the database at {address}"), "--allow-database"));
        }
        database.files().try_for_each(|path| self.check_reading(path))
    }

    fn check_topic(&self, topic: &Topic) -> Result<()> {
        for broker in topic.brokers.split(',').map(str::trim) {
            if !self.brokers.iter().any(|own| own.eq_ignore_ascii_case(broker)) {
                return Err(refusal(format!("reach the broker {broker}"), "--allow-broker"));
            }
        }
        for (name, value) in &topic.properties {
            if FILE_PROPERTIES.contains(&name.as_str()) {
                self.check_reading(Path::new(value))?;
            } else if name == Topic::TOKEN_ENDPOINT {
                if !self.token_endpoints.contains(value) {
                    // A password in it is not shown.
                    let shown = value.rsplit('@').next().unwrap_or_default();
                    return Err(refusal(format!("reach the token endpoint {shown}"), "--allow-token-endpoint"));
                }
            } else if !HARMLESS_PROPERTIES.iter().any(|start| name.starts_with(start)) {
                return Err(Error::new(format!("this server does not let clients set `kafka.{name}`"))
                    .help("its operator can declare the stream or sink in a file given with -f")
                    .of(SqlState::Forbidden));
            }
        }
        Ok(())
    }
}
