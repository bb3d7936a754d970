//! What the clients of a schema registry and of a token endpoint have in common.

use std::path::Path;
use std::time::Duration;

use base64::prelude::{BASE64_STANDARD, Engine};
use reqwest::redirect::Policy;
use reqwest::{Certificate, Client, RequestBuilder};

use crate::common::error::{Error, Result};

const TIMEOUT: Duration = Duration::from_secs(4);
const MAX_ANSWER_BYTES: usize = 10 << 20;

pub(super) fn authorities_in(path: &Path) -> Result<Vec<Certificate>> {
    let cannot_read = |reason: String| Error::new(format!("cannot read {}: {reason}", path.display()));
    let pem = std::fs::read(path).map_err(|error| cannot_read(error.to_string()))?;
    Certificate::from_pem_bundle(&pem).map_err(|_| cannot_read("it is not in PEM form".into()))
}

/// Without `authorities`, it trusts the system's.
pub(super) fn client(authorities: Option<Vec<Certificate>>) -> Result<Client> {
    // Like the brokers, these are reached directly. A redirect could carry the password elsewhere.
    let mut client = Client::builder().timeout(TIMEOUT).no_proxy().redirect(Policy::none());
    if let Some(authorities) = authorities {
        client = client.tls_certs_only(authorities);
    }
    client.build().map_err(|error| Error::new(format!("cannot make an HTTP client: {error}")))
}

/// The `Authorization` header for `user:password`.
pub(super) fn basic(credentials: &str) -> String {
    format!("Basic {}", BASE64_STANDARD.encode(credentials))
}

/// The answer's status and body, or why there is none.
pub(super) async fn send(request: RequestBuilder) -> Result<(u16, Vec<u8>), String> {
    let mut response = request.send().await.map_err(reason)?;
    let mut body = Vec::new();
    while body.len() <= MAX_ANSWER_BYTES
        && let Some(chunk) = response.chunk().await.map_err(reason)?
    {
        body.extend_from_slice(&chunk);
    }
    Ok((response.status().as_u16(), body))
}

/// The innermost cause says what went wrong, where the others say only that a request failed.
fn reason(error: reqwest::Error) -> String {
    let causes = std::iter::successors(Some(&error as &dyn std::error::Error), |error| error.source());
    causes.last().map(ToString::to_string).unwrap_or_default()
}
