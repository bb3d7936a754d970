//! A connection's first messages: TLS, a request to cancel, and the password.

use std::collections::BTreeMap;
use std::path::Path;

use bytes::Buf;
use openssl::pkey::PKey;
use openssl::ssl::{SslAcceptor, SslMethod};
use pgwire::api::auth::sasl::scram::{SCRAM_ITERATIONS, ScramSecret, ScramServerAuth, gen_salted_password};
use pgwire::messages::startup::{
    Authentication, GssEncRequest, NegotiateProtocolVersion, SASLInitialResponse, SASLResponse, SslRequest, Startup,
};

use super::wire::{Frame, Wire, violation};
use super::{Failure, Options, Outcome, Server};
use crate::common::error::{Error, Result};
use crate::common::sqlstate::SqlState;

const MAX_LOGIN_MESSAGE_BYTES: usize = 10_000;
const CANCEL_REQUEST: i32 = 80_877_102;
const PROTOCOL_3_0: i32 = 3 << 16;
const SCRAM: &str = "SCRAM-SHA-256";
const SCRAM_BOUND_TO_TLS: &str = "SCRAM-SHA-256-PLUS";

pub struct Password {
    salt: Vec<u8>,
    salted: Vec<u8>,
}

impl Password {
    pub fn new(password: &str) -> Result<Self> {
        let salt = super::secret::<16>()?.to_vec();
        Ok(Self { salted: gen_salted_password(password, &salt, SCRAM_ITERATIONS), salt })
    }
}

pub struct Tls {
    acceptor: SslAcceptor,
    /// It knows the certificate, to which a client can bind its proof.
    scram: ScramServerAuth,
}

impl Tls {
    pub fn new(certificate: &Path, key: &Path) -> Result<Self> {
        fn unusable<E: std::fmt::Display>(path: &Path) -> impl Fn(E) -> Error {
            move |error| Error::new(format!("cannot use {} for TLS: {error}", path.display()))
        }
        let pem = std::fs::read(certificate).map_err(unusable(certificate))?;
        let mut scram = ScramServerAuth::new();
        scram.configure_certificate(&pem).map_err(unusable(certificate))?;
        let mut acceptor =
            SslAcceptor::mozilla_intermediate_v5(SslMethod::tls_server()).map_err(unusable(certificate))?;
        acceptor.set_certificate_chain_file(certificate).map_err(unusable(certificate))?;
        // With no passphrase at all, OpenSSL would ask for one on the terminal.
        PKey::private_key_from_pem_passphrase(&std::fs::read(key).map_err(unusable(key))?, b"")
            .and_then(|private| acceptor.set_private_key(&private))
            .and_then(|()| acceptor.check_private_key())
            .map_err(|_| unusable(key)("it is not the certificate's private key, as PEM with no passphrase"))?;
        Ok(Self { acceptor: acceptor.build(), scram })
    }
}

/// There is none if the client came to `cancel` a statement.
pub(super) async fn receive_startup(
    wire: &mut Wire,
    options: &Options,
    cancel: impl Fn(i32, i32),
) -> Outcome<Option<Startup>> {
    loop {
        let mut frame = wire.receive_opening(MAX_LOGIN_MESSAGE_BYTES).await?;
        match ((&frame.body[..]).try_get_i32().unwrap_or(0), &options.tls) {
            (SslRequest::BODY_MAGIC_NUMBER, Some(tls)) if !wire.is_encrypted() => wire.start_tls(&tls.acceptor).await?,
            (SslRequest::BODY_MAGIC_NUMBER | GssEncRequest::BODY_MAGIC_NUMBER, _) => wire.refuse_encryption(),
            (CANCEL_REQUEST, _) if frame.body.len() == 12 => {
                frame.body.advance(4);
                cancel(frame.body.get_i32(), frame.body.get_i32());
                return Ok(None);
            }
            (version, _) if version >> 16 == 3 => return frame.decode(0).map(Some),
            _ => return Err(violation("this server speaks version 3 of PostgreSQL's protocol")),
        }
    }
}

/// Gives the client's parameters once it has shown who it is, and nothing if it came to cancel a statement.
pub(super) async fn greet(wire: &mut Wire, server: &Server) -> Outcome<Option<BTreeMap<String, String>>> {
    let options = &server.options;
    let Some(mut startup) = receive_startup(wire, options, |id, secret| server.clients.cancel(id, secret)).await?
    else {
        return Ok(None);
    };
    if options.requires_tls && !wire.is_encrypted() {
        let error = Error::new("this server takes only connections that use TLS").help("connect with sslmode=require");
        return Err(error.of(SqlState::TlsRequired).into());
    }
    let extensions: Vec<String> =
        startup.parameters.extract_if(.., |name, _| name.starts_with("_pq_.")).map(|(name, _)| name).collect();
    if startup.protocol_number_minor > 0 || !extensions.is_empty() {
        wire.send(&NegotiateProtocolVersion::new(PROTOCOL_3_0, extensions))?;
    }
    if let Some(password) = &options.password {
        ask_for(password, wire, options.tls.as_ref().filter(|_| wire.is_encrypted())).await?;
    }
    Ok(Some(startup.parameters))
}

async fn ask(question: Authentication, wire: &mut Wire) -> Outcome<Frame> {
    wire.send(&question)?;
    let frame = wire.receive(MAX_LOGIN_MESSAGE_BYTES).await?;
    if frame.kind == b'p' { Ok(frame) } else { Err(violation("the server expected a password")) }
}

async fn ask_for(password: &Password, wire: &mut Wire, tls: Option<&Tls>) -> Outcome {
    let offered: Vec<String> = tls.map(|_| SCRAM_BOUND_TO_TLS).into_iter().chain([SCRAM]).map(Into::into).collect();
    let first: SASLInitialResponse = ask(Authentication::SASL(offered.clone()), wire).await?.decode(1)?;
    if !offered.contains(&first.auth_method) {
        return Err(violation(format!("the server offered {}", offered.join(" and "))));
    }
    // A proof is compared with this by its hash, so the time that takes gives nothing away.
    let secret =
        ScramSecret::verifier_from_salted_password(password.salt.clone(), password.salted.clone(), SCRAM_ITERATIONS);
    let (challenge, exchange) = tls
        .map_or_else(ScramServerAuth::new, |tls| tls.scram.clone())
        .on_client_first_message_with_secret(&first.data.unwrap_or_default(), secret)
        .map_err(|error| violation(error.to_string()))?;
    let last: SASLResponse = ask(Authentication::SASLContinue(challenge.into()), wire).await?.decode(0)?;
    let wrong = |_| Failure::Fatal(Error::new("password authentication failed").of(SqlState::WrongPassword));
    let signature = exchange.on_client_final_message(&last.data).map_err(wrong)?;
    wire.send(&Authentication::SASLFinal(signature.into()))
}
