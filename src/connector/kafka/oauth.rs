//! Logs in to a broker by SASL OAUTHBEARER, with tokens from OAuth's client credentials grant.
//!
//! librdkafka can get tokens only with curl, or from a callback that runs while a client is polled, and an idle client
//! is not. So one task for each login renews its token, and hands it to all the clients that use that login.

use std::collections::HashMap;
use std::ffi::{CString, c_char};
use std::path::Path;
use std::sync::{Arc, LazyLock, Weak};
use std::time::Duration;

use base64::prelude::{BASE64_URL_SAFE_NO_PAD, Engine};
use parking_lot::Mutex;
use rdkafka::bindings::rd_kafka_resp_err_t::RD_KAFKA_RESP_ERR_NO_ERROR;
use rdkafka::bindings::{rd_kafka_oauthbearer_set_token, rd_kafka_oauthbearer_set_token_failure, rd_kafka_t};
use reqwest::{Certificate, Client};
use serde_json::Value;
use url::{Url, form_urlencoded};

use super::compaction::now_millis;
use super::http;
use crate::catalog::Topic;
use crate::common::error::{Error, Result};
use crate::common::text::shorten;
use crate::connector::task::Task;

const METHOD: &str = "sasl.oauthbearer.method";
const TOKEN_ENDPOINT: &str = Topic::TOKEN_ENDPOINT;
const CLIENT_ID: &str = "sasl.oauthbearer.client.id";
const CLIENT_SECRET: &str = "sasl.oauthbearer.client.secret";
const SCOPE: &str = "sasl.oauthbearer.scope";
const EXTENSIONS: &str = "sasl.oauthbearer.extensions";
const CA_FILE: &str = "https.ca.location";
const CA_PEM: &str = "https.ca.pem";
/// The properties that are read here, and that librdkafka is not given.
pub(super) const PROPERTIES: [&str; 8] =
    [METHOD, TOKEN_ENDPOINT, CLIENT_ID, CLIENT_SECRET, SCOPE, EXTENSIONS, CA_FILE, CA_PEM];

const RETRY_TIME: Duration = Duration::from_secs(1);
/// Of a token that does not tell its own.
const ASSUMED_LIFE_MILLIS: i64 = 300_000;

static RENEWERS: LazyLock<Mutex<HashMap<Login, Weak<Renewer>>>> = LazyLock::new(Mutex::default);

#[derive(Clone, PartialEq, Eq, Hash)]
pub(super) struct Login {
    endpoint: Url,
    client_id: String,
    secret: String,
    scope: Option<String>,
    /// Names and values in turn.
    extensions: Vec<CString>,
    ca_file: Option<String>,
    ca_pem: Option<String>,
}

struct Token {
    value: CString,
    principal: CString,
    /// In milliseconds since 1970.
    expiry: i64,
}

fn bad_option(name: &str, expected: &str) -> Error {
    Error::new(format!("the option `kafka.{name}` must be {expected}"))
}

impl Login {
    /// There is none unless the properties ask for OAuth.
    pub(super) fn of(topic: &Topic) -> Result<Option<Self>> {
        let mechanism = topic.property("sasl.mechanism").or(topic.property("sasl.mechanisms"));
        let is_asked_for = PROPERTIES.iter().any(|name| topic.property(name).is_some());
        // With this, librdkafka makes up tokens of its own, for trials.
        if !is_asked_for
            && (mechanism != Some("OAUTHBEARER") || topic.property("enable.sasl.oauthbearer.unsecure.jwt").is_some())
        {
            return Ok(None);
        }
        if mechanism != Some("OAUTHBEARER") {
            return Err(bad_option("sasl.mechanism", "'OAUTHBEARER' to log in by OAuth"));
        }
        if !topic.property("security.protocol").is_some_and(|protocol| protocol.to_lowercase().starts_with("sasl_")) {
            return Err(bad_option("security.protocol", "'sasl_ssl' or 'sasl_plaintext' to log in by OAuth"));
        }
        if topic.property(METHOD).is_some_and(|method| !method.eq_ignore_ascii_case("oidc")) {
            return Err(bad_option(METHOD, "'oidc', or left out"));
        }
        let optional = |name| topic.property(name).map(str::to_owned);
        let required = |name| optional(name).ok_or_else(|| bad_option(name, "given to log in by OAuth"));
        let is_plain = |url: &Url| matches!(url.scheme(), "http" | "https") && !url.authority().contains('@');
        let endpoint = Url::parse(&required(TOKEN_ENDPOINT)?).ok().filter(is_plain);
        let extensions = topic.property(EXTENSIONS).map_or(Some(Vec::new()), extensions_in);
        Ok(Some(Self {
            endpoint: endpoint.ok_or_else(|| bad_option(TOKEN_ENDPOINT, "an http or https URL with no user in it"))?,
            client_id: required(CLIENT_ID)?,
            secret: required(CLIENT_SECRET)?,
            scope: optional(SCOPE),
            extensions: extensions.ok_or_else(|| bad_option(EXTENSIONS, "a list such as 'cluster=a,pool=b'"))?,
            ca_file: optional(CA_FILE),
            ca_pem: optional(CA_PEM),
        }))
    }

    /// Keeps a client supplied with tokens.
    ///
    /// # Safety
    /// The client must outlive the lease.
    pub(super) unsafe fn lease(self, client: *mut rd_kafka_t) -> Result<Lease> {
        let mut renewers = RENEWERS.lock();
        let renewer = match renewers.get(&self).and_then(Weak::upgrade) {
            Some(renewer) => renewer,
            None => Arc::new(Renewer::start(self.clone())?),
        };
        renewers.retain(|_, other| other.strong_count() > 0);
        renewers.insert(self.clone(), Arc::downgrade(&renewer));
        let client = Handle(client);
        let state = &mut *renewer.state.lock();
        if let Some(latest) = &state.latest {
            client.give(latest, &self.extensions);
        }
        state.clients.push(client);
        Ok(Lease { renewer: renewer.clone(), client })
    }

    async fn request_token(&self, http: &Client) -> Result<Token, String> {
        let scope = self.scope.as_deref().map(|scope| ("scope", scope));
        let fields = [("grant_type", "client_credentials")].into_iter().chain(scope);
        let request = http
            .post(self.endpoint.clone())
            .header("Authorization", http::basic(&format!("{}:{}", self.client_id, self.secret)))
            .header("Accept", "application/json")
            .header("Content-Type", "application/x-www-form-urlencoded")
            .body(form_urlencoded::Serializer::new(String::new()).extend_pairs(fields).finish());
        let asked = now_millis();
        let (status, body) = http::send(request).await?;
        let answer: Value = serde_json::from_slice(&body).unwrap_or_default();
        if status != 200 {
            // Only the error's code is shown, since its description may quote the request.
            let code = answer["error"].as_str().filter(|code| !code.contains(&self.secret));
            return Err(format!(
                "status {status}{}",
                code.map_or(String::new(), |code| format!(", {}", shorten(code, 40)))
            ));
        }
        let value = answer["access_token"].as_str().ok_or("its answer has no access_token")?;
        let claims = value.split('.').nth(1).and_then(|claims| BASE64_URL_SAFE_NO_PAD.decode(claims).ok());
        let claims: Value = serde_json::from_slice(&claims.unwrap_or_default()).unwrap_or_default();
        // Some endpoints give a number in a string.
        let millis = |seconds: &Value| {
            Some((seconds.as_f64().or(seconds.as_str().and_then(|text| text.parse().ok()))? * 1e3) as i64)
        };
        let expiries = [millis(&answer["expires_in"]).map(|life| asked.saturating_add(life)), millis(&claims["exp"])];
        let expiry = expiries.into_iter().flatten().min().unwrap_or(asked + ASSUMED_LIFE_MILLIS);
        if expiry <= now_millis() {
            return Err("its token has expired already, by this machine's clock".into());
        }
        let text = |text: &str| CString::new(text).map_err(|_| "its token is malformed");
        Ok(Token { value: text(value)?, principal: text(claims["sub"].as_str().unwrap_or(&self.client_id))?, expiry })
    }
}

/// Of `name=value,name=value`.
fn extensions_in(list: &str) -> Option<Vec<CString>> {
    let mut parts = Vec::new();
    for pair in list.split(',') {
        let (name, value) = pair.split_once('=')?;
        parts.extend([CString::new(name.trim()).ok()?, CString::new(value.trim()).ok()?]);
    }
    Some(parts)
}

/// A client that is alive for as long as its renewer lists it.
#[derive(Clone, Copy, PartialEq)]
struct Handle(*mut rd_kafka_t);

// SAFETY: librdkafka's calls on a client may be made from any thread.
unsafe impl Send for Handle {}
// SAFETY: as above.
unsafe impl Sync for Handle {}

impl Handle {
    /// The client reports a failure as its own error.
    fn give(self, outcome: &Result<Token, CString>, extensions: &[CString]) {
        let mut extensions: Vec<*const c_char> = extensions.iter().map(|part| part.as_ptr()).collect();
        let mut refusal = [0; 256];
        // SAFETY: the client is alive, and copies the strings. Where it refuses a token, it ends its reason with a zero.
        unsafe {
            let reason = match outcome {
                Ok(Token { value, principal, expiry }) => match rd_kafka_oauthbearer_set_token(
                    self.0,
                    value.as_ptr(),
                    *expiry,
                    principal.as_ptr(),
                    extensions.as_mut_ptr(),
                    extensions.len(),
                    refusal.as_mut_ptr(),
                    refusal.len(),
                ) {
                    RD_KAFKA_RESP_ERR_NO_ERROR => return,
                    _ => refusal.as_ptr(),
                },
                Err(reason) => reason.as_ptr(),
            };
            rd_kafka_oauthbearer_set_token_failure(self.0, reason);
        }
    }
}

struct Renewer {
    state: Arc<Mutex<State>>,
    _task: Task,
}

#[derive(Default)]
struct State {
    clients: Vec<Handle>,
    latest: Option<Result<Token, CString>>,
}

impl Renewer {
    fn start(login: Login) -> Result<Self> {
        let from_pem =
            |pem: &String| Certificate::from_pem_bundle(pem.as_bytes()).map_err(|_| bad_option(CA_PEM, "PEM"));
        let from_file = login.ca_file.as_ref().map(|path| http::authorities_in(Path::new(path)));
        let http = http::client(from_file.or(login.ca_pem.as_ref().map(from_pem)).transpose()?)?;
        let state = Arc::<Mutex<State>>::default();
        Ok(Self { _task: Task::spawn(renew(login, http, state.clone()), drop)?, state })
    }
}

async fn renew(login: Login, http: Client, state: Arc<Mutex<State>>) -> Result<()> {
    loop {
        let outcome = login.request_token(&http).await;
        let left = outcome.as_ref().map_or(0, |token| token.expiry.saturating_sub(now_millis()).max(0) as u64);
        {
            let state = &mut *state.lock();
            // A token that still holds is better than none.
            if outcome.is_ok() || !matches!(&state.latest, Some(Ok(token)) if token.expiry > now_millis()) {
                let explain =
                    |reason| CString::new(format!("{}: {reason}", login.endpoint)).unwrap_or(c"it was refused".into());
                let latest = state.latest.insert(outcome.map_err(explain));
                for client in &state.clients {
                    client.give(latest, &login.extensions);
                }
            }
        }
        // A client logs in again after 90% of a token's life, and must have the next by then.
        tokio::time::sleep(Duration::from_millis(left / 4 * 3).max(RETRY_TIME)).await;
    }
}

pub(super) struct Lease {
    renewer: Arc<Renewer>,
    client: Handle,
}

impl Drop for Lease {
    fn drop(&mut self) {
        self.renewer.state.lock().clients.retain(|client| *client != self.client);
    }
}
