//! SASL OAUTHBEARER, with a small token endpoint.

use std::sync::Arc;
use std::sync::atomic::{AtomicU32, Ordering::Relaxed};

use base64::prelude::{BASE64_STANDARD, BASE64_URL_SAFE_NO_PAD, Engine};
use serde_json::json;

use super::cluster::{Topic, numbered, script};
use super::http::{Request, serve};
use crate::support::{Database, eventually};

/// Gives its address, and its count of tokens. They are unsigned, last four seconds, and have the scope that is asked for.
fn token_endpoint() -> (String, Arc<AtomicU32>) {
    let issued = Arc::<AtomicU32>::default();
    let count = issued.clone();
    let address = serve(move |Request { authorization, body, .. }| {
        if authorization != format!("Basic {}", BASE64_STANDARD.encode("shop:hush-hush")) {
            return (401, json!({"error": "invalid_client", "error_description": authorization}));
        }
        let Some(scope) = body.strip_prefix("grant_type=client_credentials&scope=") else {
            return (400, json!({"error": "invalid_request"}));
        };
        count.fetch_add(1, Relaxed);
        let now = chrono::Utc::now().timestamp();
        let parts = [json!({"alg": "none"}), json!({"sub": "shop", "scope": [scope], "iat": now - 1, "exp": now + 4})];
        let [head, claims] = parts.map(|part| BASE64_URL_SAFE_NO_PAD.encode(part.to_string()));
        (200, json!({"access_token": format!("{head}.{claims}."), "token_type": "Bearer", "expires_in": 4}))
    });
    (address, issued)
}

fn login(endpoint: &str, secret: &str, scope: &str) -> String {
    format!(
        "'kafka.sasl.mechanism' = 'OAUTHBEARER', 'kafka.sasl.oauthbearer.method' = 'oidc',
         'kafka.sasl.oauthbearer.token.endpoint.url' = 'http://{endpoint}/token',
         'kafka.sasl.oauthbearer.client.id' = 'shop', 'kafka.sasl.oauthbearer.client.secret' = '{secret}',
         'kafka.sasl.oauthbearer.scope' = '{scope}', 'kafka.sasl.oauthbearer.extensions' = 'cluster=one'"
    )
}

#[test]
#[ignore = "needs scripts/kafka"]
fn streams_and_sinks_stay_logged_in_as_their_tokens_expire() {
    let ((endpoint, issued), mut db) = (token_endpoint(), Database::new());
    let (input, output) = (Topic::on_real_broker(1), Topic::on_real_broker(1));
    let (host, port) = input.brokers.split_once(':').unwrap();
    let options = |topic: &Topic, scope: &str| {
        format!(
            "brokers = '{host}:{}', topic = '{}', 'kafka.security.protocol' = 'sasl_ssl',
             'kafka.ssl.ca.location' = '{}/ca.pem', {}",
            port.parse::<u16>().unwrap() + 2,
            topic.name,
            script("folder"),
            login(&endpoint, "hush-hush", scope)
        )
    };
    input.fill(numbered(0..2));
    db.run(&format!(
        "CREATE STREAM s WITH ({}); CREATE SINK out WITH ({}) AS FROM s; WAIT",
        options(&input, "kafka"),
        options(&output, "kafka")
    ));
    let before = issued.load(Relaxed);
    eventually("the first tokens had expired", || issued.load(Relaxed) >= before + 2);
    input.fill(numbered(2..4));
    db.run("WAIT");
    assert_eq!(output.numbers(), [0, 1, 2, 3]);
    db.fails(&format!("CREATE STREAM other WITH ({})", options(&input, "mail")), "cannot log in to Kafka");
}

#[test]
fn a_refusal_names_the_endpoint_and_no_secret() {
    let ((endpoint, _), topic, mut db) = (token_endpoint(), Topic::on_mock(1), Database::new());
    let create = |login: &str| {
        format!("CREATE STREAM s WITH ({}, 'kafka.security.protocol' = 'sasl_plaintext', {login})", topic.options())
    };
    let error = db.error(&create(&login(&endpoint, "hunter2", "kafka")));
    assert!(error.contains(&format!("http://{endpoint}/token: status 401, invalid_client")), "{error}");
    assert!(!error.contains("hunter2") && !error.contains("Basic"), "{error}");
    db.fails(&create("'kafka.sasl.mechanism' = 'OAUTHBEARER'"), "token.endpoint.url` must be given");
    db.fails(&create(&login(&format!("me@{endpoint}"), "a", "kafka")), "with no user in it");

    let mut durable = Database::durable(1);
    durable
        .fails(&create(&login(&endpoint, "hunter2", "kafka")), "`kafka.sasl.oauthbearer.client.secret` holds a secret");
}
