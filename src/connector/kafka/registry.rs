//! A schema registry that speaks Confluent's REST API, and the messages that name its schemas.
//!
//! Such a message is a zero byte, a schema's id in four bytes, and then the Avro value.

use std::collections::HashMap;
use std::collections::hash_map::Entry;
use std::sync::Arc;
use std::time::Duration;

use apache_avro::reader::datum::GenericDatumReader;
use base64::prelude::{BASE64_STANDARD, Engine};
use parking_lot::Mutex;
use serde::Deserialize;
use ureq::tls::{PemItem, RootCerts, TlsConfig, TlsProvider, parse_pem};

use crate::catalog::RegistryOptions;
use crate::connector::format::avro::{AvroSchema, avro_error};
use crate::connector::{Journal, Tether};
use crate::error::{Error, Result};

const TIMEOUT: Duration = Duration::from_secs(4);
const RETRY_TIME: Duration = Duration::from_secs(1);
const MAX_REFERENCES: usize = 200;

/// By id. An error is the fault of each message that names the id.
pub(super) type Schemas = HashMap<u32, Result<Arc<AvroSchema>>>;

pub(super) struct Registry {
    agent: ureq::Agent,
    url: String,
    authorization: Option<String>,
    known: Mutex<Arc<Schemas>>,
}

enum Failure {
    /// It may pass.
    Unreachable(String),
    Refused(u16),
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

#[derive(Deserialize, Clone, PartialEq)]
struct Reference {
    subject: String,
    version: i64,
}

fn schema_id(framed: &[u8]) -> Option<(u32, &[u8])> {
    let (id, value) = framed.strip_prefix(&[0])?.split_first_chunk()?;
    Some((u32::from_be_bytes(*id), value))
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
                Err(Failure::Unusable(Error::new(format!("the schema registry has no {path}"))))
            }
            Err(ureq::Error::StatusCode(status @ (401 | 403))) => Err(Failure::Refused(status)),
            Err(error) => Err(Failure::Unreachable(error.to_string())),
        }
    }

    fn load(&self, path: &str) -> Result<Arc<AvroSchema>, Failure> {
        let (stored, mut texts) = (self.get(path)?, Vec::new());
        if let Some(kind) = stored.kind.filter(|kind| kind != "AVRO") {
            return Err(Failure::Unusable(Error::new(format!("{path} in the schema registry is {kind}, not Avro"))));
        }
        self.load_references(&stored.references, &mut Vec::new(), &mut texts)?;
        AvroSchema::parse(&stored.schema, &texts).map(Arc::new).map_err(|error| Failure::Unusable(error.context(path)))
    }

    fn load_references(
        &self,
        references: &[Reference],
        seen: &mut Vec<Reference>,
        texts: &mut Vec<String>,
    ) -> Result<(), Failure> {
        for reference in references {
            if seen.len() > MAX_REFERENCES {
                return Err(Failure::Unusable(Error::new(format!(
                    "the schema refers to more than {MAX_REFERENCES} others"
                ))));
            }
            if !seen.contains(reference) {
                seen.push(reference.clone());
                let stored =
                    self.get(&format!("/subjects/{}/versions/{}", escaped(&reference.subject), reference.version))?;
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
            Failure::Unusable(error) => error,
        }
    }

    /// The newest schema of a topic's values, if it is registered under the usual subject.
    pub(super) fn latest(&self, topic: &str) -> Result<Option<Arc<AvroSchema>>> {
        match self.load(&format!("/subjects/{topic}-value/versions/latest")) {
            Err(Failure::Unusable(_)) => Ok(None),
            other => other.map(Some).map_err(|failure| self.explain(failure)),
        }
    }

    fn try_fetch(&self, framed: &[u8]) -> Result<(), Failure> {
        let Some((id, _)) = schema_id(framed).filter(|(id, _)| !self.known.lock().contains_key(id)) else {
            return Ok(());
        };
        let schema = match self.load(&format!("/schemas/ids/{id}")) {
            Err(Failure::Unusable(error)) => Err(error),
            other => Ok(other?),
        };
        Arc::make_mut(&mut self.known.lock()).insert(id, schema);
        Ok(())
    }

    /// Makes the schema that a message names known.
    pub(super) fn fetch(&self, framed: &[u8]) -> Result<()> {
        self.try_fetch(framed).map_err(|failure| self.explain(failure))
    }

    /// The same, waiting for as long as the registry is away.
    pub(super) fn fetch_patiently(&self, framed: &[u8], journal: &Journal, tether: &Tether) -> Result<()> {
        let mut outcome = self.try_fetch(framed);
        while let Err(Failure::Unreachable(reason)) = outcome {
            let who = format!("the schema registry at {}", self.url);
            journal.set_wait(&who, Some(reason));
            tether.pause(tether.asked(), RETRY_TIME);
            outcome =
                if tether.is_closed() { Err(Failure::Unusable(Error::interrupted())) } else { self.try_fetch(framed) };
            if !matches!(outcome, Err(Failure::Unreachable(_))) {
                journal.set_wait(&who, None);
            }
        }
        outcome.map_err(|failure| self.explain(failure))
    }
}

/// Reads messages by the schemas that are known.
pub(super) struct AvroReaders<'a> {
    schemas: &'a Schemas,
    readers: HashMap<u32, GenericDatumReader<'a>>,
}

impl<'a> AvroReaders<'a> {
    pub(super) fn new(schemas: &'a Schemas) -> Self {
        Self { schemas, readers: HashMap::new() }
    }

    pub(super) fn json_of(&mut self, framed: &[u8]) -> Result<String> {
        let unframed =
            || Error::new("this is not Avro with a schema's id before it").help("check the stream's `format`");
        let (id, mut bytes) = schema_id(framed).ok_or_else(unframed)?;
        let schema = self.schemas.get(&id).ok_or_else(unframed)?.as_ref().map_err(Error::clone)?;
        let reader = match self.readers.entry(id) {
            Entry::Occupied(known) => known.into_mut(),
            Entry::Vacant(unknown) => unknown.insert(schema.reader()?),
        };
        let mut input = Exact { bytes: &mut bytes, has_run_out: false };
        let value = reader.read_value(&mut input).map_err(|error| avro_error(&error))?;
        if input.has_run_out || !bytes.is_empty() {
            return Err(Error::new(format!("bad Avro: the message's length does not fit schema {id}")));
        }
        let mut json = String::new();
        schema.write_json(&value, &mut json);
        Ok(json)
    }
}

/// Notes a read past the end, which the Avro library takes for a NULL in some places.
struct Exact<'a, 'b> {
    bytes: &'a mut &'b [u8],
    has_run_out: bool,
}

impl std::io::Read for Exact<'_, '_> {
    fn read(&mut self, buffer: &mut [u8]) -> std::io::Result<usize> {
        self.has_run_out |= self.bytes.is_empty() && !buffer.is_empty();
        self.bytes.read(buffer)
    }
}
