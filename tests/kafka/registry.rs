//! A small server of the schema registry's REST calls.

use std::collections::{HashMap, VecDeque};
use std::sync::{Arc, Mutex};

use serde_json::{Value, json};

use super::http::{Request, serve};

/// `user:word`.
const AUTHORIZATION: &str = "Basic dXNlcjp3b3Jk";

/// A message in Confluent's wire format.
pub fn framed(id: u32, parts: &[Vec<u8>]) -> Vec<u8> {
    [vec![0], id.to_be_bytes().to_vec(), parts.concat()].concat()
}

pub struct Registry {
    address: String,
    /// By path. Unless `/` is among them, the server answers 503.
    answers: Arc<Mutex<HashMap<String, Value>>>,
    /// The statuses that the next requests get, whatever they ask for.
    faults: Arc<Mutex<VecDeque<u16>>>,
}

/// Looks a schema up in a subject, or registers it there. Its id is a hundred more than its count.
fn post(answers: &mut HashMap<String, Value>, path: &str, schema: Value) -> (u16, Value) {
    let (subject, registers) = path.strip_suffix("/versions").map_or((path, false), |subject| (subject, true));
    let known = format!("{subject} {schema}");
    if let Some(id) = answers.get(&known) {
        return (200, json!({"id": id}));
    }
    match answers.get("refusal") {
        _ if !registers => (404, json!({"error_code": 40403, "message": "Schema not found"})),
        Some(refusal) => (refusal["error_code"].to_string()[..3].parse().unwrap(), refusal.clone()),
        None => {
            let id = 100 + answers.keys().filter(|path| path.starts_with("/schemas/ids/")).count();
            answers.insert(known, id.into());
            answers.insert(format!("/schemas/ids/{id}"), schema.clone());
            answers.insert(format!("{subject}/versions/latest"), schema);
            (200, json!({"id": id}))
        }
    }
}

impl Registry {
    pub fn start() -> Self {
        let (answers, faults) =
            (Arc::<Mutex<HashMap<String, Value>>>::default(), Arc::<Mutex<VecDeque<u16>>>::default());
        let shared = (answers.clone(), faults.clone());
        let address = serve(move |Request { path, authorization, body }| {
            let mut answers = shared.0.lock().unwrap();
            match answers.get(&path).cloned() {
                _ if let Some(status) = shared.1.lock().unwrap().pop_front() => (status, json!({})),
                _ if !answers.contains_key("/") => (503, json!({"error_code": 50003})),
                _ if authorization != AUTHORIZATION && !answers.contains_key("is open") => {
                    (401, json!({"error_code": 40101}))
                }
                _ if !body.is_empty() => post(&mut answers, &path, serde_json::from_str(&body).unwrap()),
                Some(answer) => (200, answer),
                None => (404, json!({"error_code": 40403, "message": "Schema not found"})),
            }
        });
        let registry = Self { address, answers, faults };
        registry.set_available(true);
        registry
    }

    pub fn set_available(&self, is_available: bool) {
        let mut answers = self.answers.lock().unwrap();
        drop(if is_available { answers.insert("/".into(), json!({})) } else { answers.remove("/") });
    }

    pub fn fail_with(&self, statuses: &[u16]) {
        *self.faults.lock().unwrap() = statuses.iter().copied().collect();
    }

    /// From now on it registers nothing, with this code of Confluent's.
    pub fn refuse_with(&self, code: u32, message: &str) {
        self.answers.lock().unwrap().insert("refusal".into(), json!({"error_code": code, "message": message}));
    }

    /// The text of a subject's latest schema.
    pub fn latest(&self, subject: &str) -> String {
        self.answers.lock().unwrap()[&format!("/subjects/{subject}/versions/latest")]["schema"].as_str().unwrap().into()
    }

    /// From now on it asks for no password.
    pub fn open(&self) {
        self.answers.lock().unwrap().insert("is open".into(), json!({}));
    }

    pub fn url(&self, password: &str) -> String {
        format!("http://user:{password}@{}", self.address)
    }

    /// The schema becomes its subject's latest version. Its number there is its id, and so is its GUID.
    pub fn register(&self, subject: &str, id: u32, schema: &Value, references: Value) {
        self.store(subject, id, json!({"schema": schema.to_string(), "references": references}));
    }

    pub fn register_json(&self, subject: &str, id: u32) {
        self.store(subject, id, json!({"schema": "{}", "schemaType": "JSON"}));
    }

    pub fn register_protobuf(&self, subject: &str, id: u32, schema: &str, references: Value) {
        self.store(subject, id, json!({"schema": schema, "schemaType": "PROTOBUF", "references": references}));
    }

    pub fn soft_delete(&self, subject: &str, id: u32) {
        self.answers.lock().unwrap().remove(&format!("/subjects/{subject}/versions/{id}"));
    }

    fn store(&self, subject: &str, id: u32, answer: Value) {
        let paths = [
            format!("/schemas/ids/{id}"),
            format!("/schemas/guids/00000000-0000-0000-0000-{id:012x}"),
            format!("/subjects/{subject}/versions/{id}"),
            format!("/subjects/{subject}/versions/{id}?deleted=true"),
            format!("/subjects/{subject}/versions/latest"),
        ];
        self.answers.lock().unwrap().extend(paths.map(|path| (path, answer.clone())));
    }
}
