//! Opens a socket to a database, with TLS as `sslmode` asks.

use std::io;
use std::pin::Pin;
use std::time::Duration;

use bytes::BytesMut;
use openssl::error::ErrorStack;
use openssl::ssl::{Ssl, SslConnector, SslFiletype, SslMethod, SslVerifyMode};
use openssl::x509::X509VerifyResult;
use openssl::x509::store::X509StoreBuilder;
use rustix::net::sockopt;
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt};
use tokio::net::{TcpStream, UnixStream};
use tokio_openssl::SslStream;

use crate::catalog::{Database, SslMode};
use crate::common::error::{Error, Result};
use crate::common::sqlstate::SqlState;

/// For the socket, TLS and the login together.
const CONNECT_TIME: Duration = Duration::from_secs(8);
/// A peer that has vanished is found out after a few times this.
const KEEPALIVE_TIME: Duration = Duration::from_secs(10);

pub(super) trait Socket: AsyncRead + AsyncWrite + Send + Unpin {}

impl<T: AsyncRead + AsyncWrite + Send + Unpin> Socket for T {}

/// A fault that may pass.
pub(super) fn lost(reason: impl std::fmt::Display) -> Error {
    Error::new(reason.to_string()).of(SqlState::InputOutput)
}

/// Opens a socket, and has `log_in` make a connection of it.
pub(super) async fn connect<T, F: Future<Output = Result<T>>>(
    database: &Database,
    log_in: impl FnOnce(Box<dyn Socket>) -> F,
) -> Result<T> {
    let connected = tokio::time::timeout(CONNECT_TIME, async { log_in(open(database).await?).await }).await;
    let connected = connected.unwrap_or_else(|_| Err(lost("it does not answer")));
    connected.map_err(|error| error.context(format!("cannot connect to {database}")))
}

async fn open(database: &Database) -> Result<Box<dyn Socket>> {
    let Database { host, port, ssl_mode, .. } = database;
    if host.starts_with('/') {
        return Ok(Box::new(UnixStream::connect(format!("{host}/.s.PGSQL.{port}")).await.map_err(lost)?));
    }
    let mut socket = open_tcp(host, *port).await.map_err(lost)?;
    if *ssl_mode == SslMode::Disable {
        return Ok(Box::new(socket));
    }
    let mut request = BytesMut::new();
    postgres_protocol::message::frontend::ssl_request(&mut request);
    socket.write_all(&request).await.map_err(lost)?;
    match socket.read_u8().await.map_err(lost)? {
        b'S' => {}
        b'N' if *ssl_mode == SslMode::Prefer => return Ok(Box::new(socket)),
        b'N' => return Err(Error::new("it does not offer TLS, which `sslmode` asks for").help("set ssl = on there")),
        _ => return Err(lost("it does not answer as PostgreSQL does")),
    }
    let unusable = |error: ErrorStack| {
        let reason = error.errors().first().and_then(|first| first.reason()).unwrap_or("it is not PEM");
        Error::new(format!("a file that sslrootcert, sslcert or sslkey names cannot be used: {reason}"))
    };
    let mut stream = tls(database).and_then(|ssl| SslStream::new(ssl, socket)).map_err(unusable)?;
    match Pin::new(&mut stream).connect().await {
        Ok(()) => Ok(Box::new(stream)),
        Err(_) if *ssl_mode >= SslMode::VerifyCa && stream.ssl().verify_result() != X509VerifyResult::OK => {
            Err(Error::new(format!("its certificate is not trusted: {}", stream.ssl().verify_result()))
                .help("name its authority with sslrootcert, and its host as the certificate does"))
        }
        Err(error) => Err(lost(format!("TLS failed: {error}"))),
    }
}

async fn open_tcp(host: &str, port: u16) -> io::Result<TcpStream> {
    let socket = TcpStream::connect((host, port)).await?;
    socket.set_nodelay(true)?;
    sockopt::set_socket_keepalive(&socket, true)?;
    sockopt::set_tcp_keepidle(&socket, KEEPALIVE_TIME)?;
    sockopt::set_tcp_keepintvl(&socket, KEEPALIVE_TIME)?;
    sockopt::set_tcp_keepcnt(&socket, 3)?;
    sockopt::set_tcp_user_timeout(&socket, 6 * KEEPALIVE_TIME.as_millis() as u32)?;
    Ok(socket)
}

fn tls(database: &Database) -> Result<Ssl, ErrorStack> {
    let mut builder = SslConnector::builder(SslMethod::tls_client())?;
    if database.ssl_mode < SslMode::VerifyCa {
        builder.set_verify(SslVerifyMode::NONE);
    } else if let Some(path) = &database.root_certificate {
        // It takes the place of the system's authorities.
        builder.set_cert_store(X509StoreBuilder::new()?.build());
        builder.set_ca_file(path)?;
    }
    if let Some(path) = &database.certificate {
        builder.set_certificate_chain_file(path)?;
        builder.set_private_key_file(database.private_key.as_ref().unwrap_or(path), SslFiletype::PEM)?;
    }
    builder.build().configure()?.verify_hostname(database.ssl_mode == SslMode::VerifyFull).into_ssl(&database.host)
}
