//! A schema registry that speaks Confluent's REST API, and the messages that name its schemas.

use std::collections::{BTreeSet, HashMap, HashSet};
use std::sync::Arc;
use std::time::Duration;

use base64::prelude::{BASE64_STANDARD, Engine};
use parking_lot::Mutex;
use serde::Deserialize;
use ureq::tls::{PemItem, RootCerts, TlsConfig, TlsProvider, parse_pem};

use crate::catalog::RegistryOptions;
use crate::connector::{Journal, Tether};
use crate::error::{Error, Result};
use crate::format::avro::Schema;
use crate::format::framing::{self, SchemaId};

const TIMEOUT: Duration = Duration::from_secs(4);
const RETRY_TIME: Duration = Duration::from_secs(1);
/// The pauses after which a schema that is not found, or not allowed, is asked for again before that is believed. A
/// replica may not have heard of a new one yet.
const DOUBTING_TIMES: [Duration; 5] = [
    Duration::from_millis(50),
    Duration::from_millis(150),
    Duration::from_millis(400),
    Duration::from_millis(800),
    Duration::from_millis(1600),
];
const MAX_REFERENCES: usize = 200;

/// By id. An error is the fault of each message that names the id.
pub(super) type Schemas = HashMap<SchemaId, Result<Registered>>;

#[derive(Clone)]
pub(super) enum Registered {
    Avro(Arc<Schema>),
    /// A JSON Schema, which its messages can be read without.
    Json,
}

pub(super) struct Registry {
    agent: ureq::Agent,
    url: String,
    authorization: Option<String>,
    known: Mutex<Arc<Schemas>>,
    /// The ids among those that the registry did not have. Each is asked for again whenever a message names it.
    missing: Mutex<HashSet<SchemaId>>,
}

enum Failure {
    /// It may pass.
    Unreachable(String),
    Refused(u16),
    NotFound(Error),
    Unusable(Error),
}

#[derive(Deserialize)]
struct Stored {
    schema: String,
    #[serde(rename = "schemaType")]
    kind: Option<String>,
    #[serde(default)]
    references: Vec<Reference>,
}

#[derive(Deserialize)]
struct Reference {
    name: String,
    subject: String,
    version: i64,
}

fn path_of(id: SchemaId) -> String {
    match id {
        SchemaId::Number(number) => format!("/schemas/ids/{number}"),
        SchemaId::Guid(guid) => format!("/schemas/guids/{guid}"),
    }
}

fn escaped(subject: &str) -> String {
    let escape = |byte: u8| {
        if byte.is_ascii_alphanumeric() || b"-._".contains(&byte) {
            char::from(byte).to_string()
        } else {
            format!("%{byte:02X}")
        }
    };
    subject.bytes().map(escape).collect()
}

impl Registry {
    pub(super) fn new(options: &RegistryOptions) -> Result<Self> {
        let roots = match &options.ca_file {
            Some(path) => {
                let pem = std::fs::read(path)
                    .map_err(|error| Error::new(format!("cannot read {}: {error}", path.display())))?;
                let certificates = parse_pem(&pem)
                    .filter_map(|item| if let Ok(PemItem::Certificate(found)) = item { Some(found) } else { None });
                RootCerts::new_with_certs(&certificates.collect::<Vec<_>>())
            }
            None => RootCerts::PlatformVerifier,
        };
        let tls = TlsConfig::builder().provider(TlsProvider::NativeTls).root_certs(roots).build();
        // Like the brokers, it is reached directly. A redirect could carry the password elsewhere.
        let config =
            ureq::Agent::config_builder().timeout_global(Some(TIMEOUT)).tls_config(tls).proxy(None).max_redirects(0);
        Ok(Self {
            agent: config.build().into(),
            url: options.url.clone(),
            authorization: options
                .credentials
                .as_ref()
                .map(|credentials| format!("Basic {}", BASE64_STANDARD.encode(credentials))),
            known: Mutex::default(),
            missing: Mutex::default(),
        })
    }

    pub(super) fn known(&self) -> Arc<Schemas> {
        self.known.lock().clone()
    }

    fn get(&self, path: &str) -> Result<Stored, Failure> {
        let mut request =
            self.agent.get(format!("{}{path}", self.url)).header("Accept", "application/vnd.schemaregistry.v1+json");
        if let Some(authorization) = &self.authorization {
            request = request.header("Authorization", authorization);
        }
        match request.call().and_then(|mut response| response.body_mut().read_to_string()) {
            Ok(body) => {
                serde_json::from_str(&body).map_err(|_| Failure::Unreachable("its answer is not a schema".into()))
            }
            Err(ureq::Error::StatusCode(404)) => {
                Err(Failure::NotFound(Error::new(format!("the schema registry has no {path}"))))
            }
            Err(ureq::Error::StatusCode(status @ (401 | 403))) => Err(Failure::Refused(status)),
            Err(error) => Err(Failure::Unreachable(error.to_string())),
        }
    }

    fn load(&self, path: &str) -> Result<Registered, Failure> {
        let stored = self.get(path)?;
        match stored.kind.as_deref() {
            None | Some("AVRO") => {}
            Some("JSON") => return Ok(Registered::Json),
            Some(kind) => {
                let error = Error::new(format!("{path} in the schema registry is {kind}, not Avro or JSON"));
                return Err(Failure::Unusable(error));
            }
        }
        let mut texts = Vec::new();
        self.load_references(&stored.references, &mut HashSet::new(), &mut texts)?;
        let schema = Schema::parse(&stored.schema, &texts).map_err(|error| Failure::Unusable(error.context(path)))?;
        Ok(Registered::Avro(Arc::new(schema)))
    }

    /// Where references give one name two versions, the first that is reached holds, as it does for Confluent's writers.
    fn load_references(
        &self,
        references: &[Reference],
        seen: &mut HashSet<String>,
        texts: &mut Vec<String>,
    ) -> Result<(), Failure> {
        for Reference { name, subject, version } in references {
            if seen.len() > MAX_REFERENCES {
                return Err(Failure::Unusable(Error::new(format!(
                    "the schema refers to more than {MAX_REFERENCES} others"
                ))));
            }
            if seen.insert(name.clone()) {
                // A version that has been soft-deleted still describes the messages that were written with it.
                let stored = self.get(&format!("/subjects/{}/versions/{version}?deleted=true", escaped(subject)))?;
                self.load_references(&stored.references, seen, texts)?;
                texts.push(stored.schema);
            }
        }
        Ok(())
    }

    fn explain(&self, failure: Failure) -> Error {
        match failure {
            Failure::Unreachable(reason) => {
                Error::new(format!("cannot reach the schema registry at {}: {reason}", self.url))
            }
            Failure::Refused(status) => {
                Error::new(format!("the schema registry at {} refused access (status {status})", self.url))
                    .help("give a user and password as in schema_registry = 'https://user:${PASSWORD}@host'")
            }
            Failure::NotFound(error) | Failure::Unusable(error) => error,
        }
    }

    /// The newest schema of a topic's values, if it is registered under the usual subject.
    pub(super) fn latest(&self, topic: &str) -> Result<Option<Registered>> {
        match self.load(&format!("/subjects/{topic}-value/versions/latest")) {
            Err(Failure::NotFound(_) | Failure::Unusable(_)) => Ok(None),
            other => other.map(Some).map_err(|failure| self.explain(failure)),
        }
    }

    /// The ids that these messages name, and that the registry is to be asked for.
    fn wanted<'a>(&self, messages: impl Iterator<Item = &'a [u8]>) -> BTreeSet<SchemaId> {
        let (known, missing) = (self.known(), self.missing.lock());
        let ids = messages.filter_map(|framed| Some(framing::split(framed)?.0));
        ids.filter(|id| !known.contains_key(id) || missing.contains(id)).collect()
    }

    /// Asks once for each schema, and leaves in `ids` those that were not found.
    fn try_fetch(&self, ids: &mut BTreeSet<SchemaId>) -> Result<(), Failure> {
        for id in ids.clone() {
            let schema = match self.load(&path_of(id)) {
                Err(Failure::NotFound(error)) => {
                    self.missing.lock().insert(id);
                    Arc::make_mut(&mut self.known.lock()).insert(id, Err(error));
                    continue;
                }
                Err(Failure::Unusable(error)) => Err(error),
                other => Ok(other?),
            };
            ids.remove(&id);
            self.missing.lock().remove(&id);
            Arc::make_mut(&mut self.known.lock()).insert(id, schema);
        }
        Ok(())
    }

    /// The same, but what may be a passing fault is given some seconds to pass, unless it has been seen before.
    fn fetch_with_doubt(&self, ids: &mut BTreeSet<SchemaId>, is_news: &HashSet<SchemaId>) -> Result<(), Failure> {
        let mut outcome = self.try_fetch(ids);
        for pause in DOUBTING_TIMES {
            match outcome {
                Ok(()) if ids.iter().any(|id| is_news.contains(id)) => {}
                Err(Failure::Refused(_)) => {}
                _ => break,
            }
            std::thread::sleep(pause);
            outcome = self.try_fetch(ids);
        }
        outcome?;
        // Something in front of a registry that is away may answer 404 to everything.
        let had = self.known().iter().find(|(_, schema)| schema.is_ok()).map(|(id, _)| *id);
        match had.filter(|_| !ids.is_empty()).map(|id| self.get(&path_of(id))) {
            Some(Err(Failure::NotFound(_))) => {
                Err(Failure::Unreachable("it no longer has a schema that it had".into()))
            }
            Some(Err(failure)) => Err(failure),
            _ => Ok(()),
        }
    }

    /// Makes the schemas that some messages name known.
    pub(super) fn fetch<'a>(&self, messages: impl Iterator<Item = &'a [u8]>) -> Result<()> {
        let mut ids = self.wanted(messages);
        let is_news = ids.iter().copied().collect();
        self.fetch_with_doubt(&mut ids, &is_news).map_err(|failure| self.explain(failure))
    }

    /// The same, waiting for as long as the registry is away.
    pub(super) fn fetch_patiently<'a>(
        &self,
        messages: impl Iterator<Item = &'a [u8]>,
        journal: &Journal,
        tether: &Tether,
    ) -> Result<()> {
        let mut ids = self.wanted(messages);
        if ids.is_empty() {
            return Ok(());
        }
        let is_news = ids.iter().copied().filter(|id| !self.missing.lock().contains(id)).collect();
        let who = format!("the schema registry at {}", self.url);
        let outcome = loop {
            match self.fetch_with_doubt(&mut ids, &is_news) {
                Err(Failure::Unreachable(reason)) => journal.set_wait(&who, Some(reason)),
                outcome => break outcome.map_err(|failure| self.explain(failure)),
            }
            tether.pause(tether.asked(), RETRY_TIME);
            if tether.is_closed() {
                break Err(Error::interrupted());
            }
        };
        journal.set_wait(&who, None);
        outcome
    }
}

/// The schema that a message names, and the rest of the message.
pub(super) fn schema_of<'a, 'b>(framed: &'b [u8], schemas: Option<&'a Schemas>) -> Result<(&'a Registered, &'b [u8])> {
    let schemas = schemas.ok_or_else(|| Error::new("Avro cannot be read without a `schema_registry`"))?;
    let unframed = || Error::new("this is not Avro with a schema's id before it").help("check the stream's `format`");
    let (id, body) = framing::split(framed).ok_or_else(unframed)?;
    Ok((schemas.get(&id).ok_or_else(unframed)?.as_ref().map_err(Error::clone)?, body))
}
