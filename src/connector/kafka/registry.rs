//! A schema registry that speaks Confluent's REST API, and the messages that name its schemas.

use std::collections::{BTreeSet, HashMap, HashSet};
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use reqwest::{Client, Method};
use serde::Deserialize;
use serde_json::{Value, json};

use super::http;
use crate::catalog::RegistryOptions;
use crate::common::error::{Error, Result};
use crate::common::text::shorten;
use crate::format::framing::{self, SchemaId};
use crate::format::{avro, protobuf};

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
/// The registry's code for a subject that is read-only.
const NOT_PERMITTED: u64 = 42205;
const MEDIA_TYPE: &str = "application/vnd.schemaregistry.v1+json";

/// By id. An error is the fault of each message that names the id.
pub(super) type Schemas = HashMap<SchemaId, Result<Registered>>;

#[derive(Clone)]
pub(super) enum Registered {
    Avro(Arc<avro::Schema>),
    Protobuf(Arc<protobuf::Schema>),
    /// A JSON Schema, which its messages can be read without.
    Json,
}

pub(super) struct Registry {
    client: Client,
    url: String,
    authorization: Option<String>,
    known: Mutex<Arc<Schemas>>,
    /// The ids among those that the registry did not have. Each is asked for again whenever a message names it.
    missing: Mutex<HashSet<SchemaId>>,
}

/// Of the schemas that a sink registers.
#[derive(Clone, Copy)]
pub(super) enum SchemaKind {
    Avro,
    Protobuf,
}

pub(super) enum Failure {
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
        Ok(Self {
            client: http::client(options.ca_file.as_deref().map(http::authorities_in).transpose()?)?,
            url: options.url.clone(),
            authorization: options.credentials.as_deref().map(http::basic),
            known: Mutex::default(),
            missing: Mutex::default(),
        })
    }

    pub(super) fn known(&self) -> Arc<Schemas> {
        self.known.lock().clone()
    }

    /// Gives the answer's status and body.
    async fn call(&self, method: Method, path: &str, body: Option<&Value>) -> Result<(u16, Vec<u8>), Failure> {
        let mut request = self.client.request(method, format!("{}{path}", self.url)).header("Accept", MEDIA_TYPE);
        if let Some(authorization) = &self.authorization {
            request = request.header("Authorization", authorization);
        }
        if let Some(body) = body {
            request = request.header("Content-Type", MEDIA_TYPE).body(body.to_string());
        }
        http::send(request).await.map_err(Failure::Unreachable)
    }

    async fn get(&self, path: &str) -> Result<Stored, Failure> {
        match self.call(Method::GET, path, None).await? {
            (404, _) => Err(Failure::NotFound(Error::new(format!("the schema registry has no {path}")))),
            (status @ (401 | 403), _) => Err(Failure::Refused(status)),
            (status @ 300.., _) => Err(Failure::Unreachable(format!("http status: {status}"))),
            (_, body) => {
                serde_json::from_slice(&body).map_err(|_| Failure::Unreachable("its answer is not a schema".into()))
            }
        }
    }

    async fn load(&self, path: &str) -> Result<Registered, Failure> {
        let stored = self.get(path).await?;
        let is_avro = match stored.kind.as_deref() {
            None | Some("AVRO") => true,
            Some("PROTOBUF") => false,
            Some("JSON") => return Ok(Registered::Json),
            Some(kind) => {
                let error = Error::new(format!("{path} in the schema registry is {kind}, not Avro, Protobuf or JSON"));
                return Err(Failure::Unusable(error));
            }
        };
        let mut named = Vec::new();
        self.load_references(&stored.references, &mut HashSet::new(), &mut named).await?;
        let schema = if is_avro {
            let texts: Vec<String> = named.into_iter().map(|(_, text)| text).collect();
            avro::Schema::parse(&stored.schema, &texts).map(|schema| Registered::Avro(Arc::new(schema)))
        } else {
            protobuf::Schema::parse(&stored.schema, &named).map(|schema| Registered::Protobuf(Arc::new(schema)))
        };
        schema.map_err(|error| Failure::Unusable(error.context(path)))
    }

    /// Where references give one name two versions, the first that is reached holds, as it does for Confluent's writers.
    async fn load_references(
        &self,
        references: &[Reference],
        seen: &mut HashSet<String>,
        texts: &mut Vec<(String, String)>,
    ) -> Result<(), Failure> {
        for Reference { name, subject, version } in references {
            if seen.len() > MAX_REFERENCES {
                return Err(Failure::Unusable(Error::new(format!(
                    "the schema refers to more than {MAX_REFERENCES} others"
                ))));
            }
            if seen.insert(name.clone()) {
                // A version that has been soft-deleted still describes the messages that were written with it.
                let stored =
                    self.get(&format!("/subjects/{}/versions/{version}?deleted=true", escaped(subject))).await?;
                Box::pin(self.load_references(&stored.references, seen, texts)).await?;
                texts.push((name.clone(), stored.schema));
            }
        }
        Ok(())
    }

    /// What a query that waits for it is said to wait for.
    pub(super) fn describe(&self) -> String {
        format!("the schema registry at {}", self.url)
    }

    pub(super) fn explain(&self, failure: Failure) -> Error {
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
    pub(super) async fn latest(&self, topic: &str) -> Result<Option<Registered>> {
        self.latest_of(&format!("{topic}-value")).await.map_err(|failure| self.explain(failure))
    }

    pub(super) async fn latest_of(&self, subject: &str) -> Result<Option<Registered>, Failure> {
        match self.load(&format!("/subjects/{}/versions/latest", escaped(subject))).await {
            Err(Failure::NotFound(_) | Failure::Unusable(_)) => Ok(None),
            other => other.map(Some),
        }
    }

    /// Gives the schema's id. It is looked up first, which takes no right to write.
    pub(super) async fn register(&self, subject: &str, kind: SchemaKind, text: &str) -> Result<u32, Failure> {
        let request = match kind {
            // Registries from before there were other kinds refuse a `schemaType`.
            SchemaKind::Avro => json!({"schema": text}),
            SchemaKind::Protobuf => json!({"schema": text, "schemaType": "PROTOBUF"}),
        };
        let path = format!("/subjects/{}", escaped(subject));
        let (mut status, mut body) = self.call(Method::POST, &path, Some(&request)).await?;
        if status == 404 {
            (status, body) = self.call(Method::POST, &format!("{path}/versions"), Some(&request)).await?;
        }
        let answer: Value = serde_json::from_slice(&body).unwrap_or_default();
        let help = match (status, answer["error_code"].as_u64()) {
            (200..300, _) => {
                let id = answer["id"].as_u64().and_then(|id| id.try_into().ok());
                return id.ok_or_else(|| Failure::Unreachable("its answer has no schema's id".into()));
            }
            (401, _) => return Err(Failure::Refused(status)),
            (403, _) => "the user needs the right to write this subject",
            (409, _) => {
                "cast the columns to the types that the subject has, write to another topic, or change the subject's compatibility"
            }
            (422, Some(NOT_PERMITTED)) => "the subject or the registry must be in the mode READWRITE",
            (413 | 422, _) => "it finds the schema invalid, or too large",
            _ => return Err(Failure::Unreachable(format!("http status: {status}"))),
        };
        let reason =
            answer["message"].as_str().map_or_else(|| format!("status {status}"), |own| shorten(own, 400).into());
        let error = Error::new(format!("the schema registry refused the schema for the subject `{subject}`: {reason}"));
        Err(Failure::Unusable(error.help(help)))
    }

    /// The ids that these messages name, and that the registry is to be asked for.
    pub(super) fn wanted<'a>(&self, messages: impl Iterator<Item = &'a [u8]>) -> BTreeSet<SchemaId> {
        let (known, missing) = (self.known(), self.missing.lock());
        let ids = messages.filter_map(|framed| Some(framing::split(framed)?.0));
        ids.filter(|id| !known.contains_key(id) || missing.contains(id)).collect()
    }

    /// Asks once for each schema, and leaves in `ids` those that were not found.
    async fn try_fetch(&self, ids: &mut BTreeSet<SchemaId>) -> Result<(), Failure> {
        for id in ids.clone() {
            let schema = match self.load(&path_of(id)).await {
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
    async fn fetch_with_doubt(&self, ids: &mut BTreeSet<SchemaId>, is_news: &HashSet<SchemaId>) -> Result<(), Failure> {
        let mut outcome = self.try_fetch(ids).await;
        for pause in DOUBTING_TIMES {
            match outcome {
                Ok(()) if ids.iter().any(|id| is_news.contains(id)) => {}
                Err(Failure::Refused(_)) => {}
                _ => break,
            }
            tokio::time::sleep(pause).await;
            outcome = self.try_fetch(ids).await;
        }
        outcome?;
        // Something in front of a registry that is away may answer 404 to everything.
        let had = self.known().iter().find(|(_, schema)| schema.is_ok()).map(|(id, _)| *id);
        let Some(had) = had.filter(|_| !ids.is_empty()) else { return Ok(()) };
        match self.get(&path_of(had)).await {
            Err(Failure::NotFound(_)) => Err(Failure::Unreachable("it no longer has a schema that it had".into())),
            other => other.map(drop),
        }
    }

    /// Makes the [wanted](Self::wanted) schemas known.
    pub(super) async fn fetch(&self, mut ids: BTreeSet<SchemaId>) -> Result<()> {
        let is_news = ids.iter().copied().collect();
        self.fetch_with_doubt(&mut ids, &is_news).await.map_err(|failure| self.explain(failure))
    }

    /// The same, waiting for as long as the registry is away. `set_wait` is told who is waited for and why, and when
    /// that is over.
    pub(super) async fn fetch_patiently(
        &self,
        mut ids: BTreeSet<SchemaId>,
        set_wait: impl Fn(&str, Option<String>),
    ) -> Result<()> {
        if ids.is_empty() {
            return Ok(());
        }
        let is_news = ids.iter().copied().filter(|id| !self.missing.lock().contains(id)).collect();
        let wait = Wait { who: self.describe(), set_wait };
        loop {
            match self.fetch_with_doubt(&mut ids, &is_news).await {
                Err(Failure::Unreachable(reason)) => (wait.set_wait)(&wait.who, Some(reason)),
                outcome => return outcome.map_err(|failure| self.explain(failure)),
            }
            tokio::time::sleep(RETRY_TIME).await;
        }
    }
}

/// Ends when it is dropped, also with a task that is stopped.
struct Wait<F: Fn(&str, Option<String>)> {
    who: String,
    set_wait: F,
}

impl<F: Fn(&str, Option<String>)> Drop for Wait<F> {
    fn drop(&mut self) {
        (self.set_wait)(&self.who, None);
    }
}

/// The schema that a message names, and the rest of the message.
pub(super) fn schema_of<'a, 'b>(framed: &'b [u8], schemas: Option<&'a Schemas>) -> Result<(&'a Registered, &'b [u8])> {
    let schemas = schemas.ok_or_else(|| Error::new("Avro and Protobuf cannot be read without a `schema_registry`"))?;
    let unframed =
        || Error::new("this is not Avro or Protobuf with a schema's id before it").help("check the stream's `format`");
    let (id, body) = framing::split(framed).ok_or_else(unframed)?;
    Ok((schemas.get(&id).ok_or_else(unframed)?.as_ref().map_err(Error::clone)?, body))
}
