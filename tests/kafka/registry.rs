//! A small server of the schema registry's REST calls.

use std::collections::{HashMap, VecDeque};
use std::io::{BufRead, BufReader, Write};
use std::net::TcpListener;
use std::sync::{Arc, Mutex};

use serde_json::{Value, json};

/// `user:word`.
const AUTHORIZATION: &str = "basic dxnlcjp3b3jk";

pub struct Registry {
    address: String,
    /// By path. Unless `/` is among them, the server answers 503.
    answers: Arc<Mutex<HashMap<String, Value>>>,
    /// The statuses that the next requests get, whatever they ask for.
    faults: Arc<Mutex<VecDeque<u16>>>,
}

impl Registry {
    pub fn start() -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let registry = Self {
            address: listener.local_addr().unwrap().to_string(),
            answers: Arc::default(),
            faults: Arc::default(),
        };
        let (answers, faults) = (registry.answers.clone(), registry.faults.clone());
        std::thread::spawn(move || {
            for mut connection in listener.incoming().flatten() {
                let head: Vec<String> = BufReader::new(&connection)
                    .lines()
                    .map_while(Result::ok)
                    .take_while(|line| !line.is_empty())
                    .collect();
                let answers = answers.lock().unwrap();
                let (status, body) = match head.first().and_then(|line| answers.get(line.split(' ').nth(1)?)) {
                    _ if let Some(status) = faults.lock().unwrap().pop_front() => (status, json!({})),
                    _ if !answers.contains_key("/") => (503, json!({"error_code": 50003})),
                    _ if !head.iter().any(|line| line.to_lowercase().ends_with(AUTHORIZATION)) => {
                        (401, json!({"error_code": 40101}))
                    }
                    Some(answer) => (200, answer.clone()),
                    None => (404, json!({"error_code": 40403, "message": "Schema not found"})),
                };
                let body = body.to_string();
                let _ = write!(
                    connection,
                    "HTTP/1.1 {status} -\r\nContent-Length: {}\r\nConnection: close\r\n\r\n{body}",
                    body.len()
                );
            }
        });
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
