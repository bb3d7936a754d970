//! `plait serve`: its flags, and what it checks of them before it listens.

use std::net::{SocketAddr, TcpListener, ToSocketAddrs};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::time::Duration;

use signal_hook::consts::{SIGINT, SIGTERM};
use sqlparser::tokenizer::Span;

use super::runner::{Runner, Stop};
use super::{Scripts, node};
use crate::catalog::{AccessPolicy, destination, duration};
use crate::common::error::{Error, Result};
use crate::server::{Options, Password, Server, Tls, turning_away};
use crate::sql::OptionValue;

const PASSWORD_VARIABLE: &str = "PLAIT_PASSWORD";
const DEFAULT_DATA_DIR: &str = "plait-data";

#[derive(clap::Args)]
#[command(
    mut_arg("command", |it| it.help("Run this SQL before taking clients; may be repeated, and mixed with -f")),
    mut_arg("file", |it| it.help("Run this file of SQL before taking clients")),
    mut_arg("data_dir", |it| it.help("Keep definitions, rows and state in this folder, and resume from it [default: plait-data]"))
)]
pub(super) struct Arguments {
    /// Where clients connect; any address but loopback needs a password and TLS
    #[arg(long, value_name = "ADDRESS", default_value = "127.0.0.1:5432", value_parser = parse_address)]
    listen: SocketAddr,
    /// Serve metrics, a health check and a page of the running queries here, over HTTP
    #[arg(long, value_name = "ADDRESS", value_parser = parse_address)]
    metrics: Option<SocketAddr>,
    #[command(flatten)]
    pub scripts: Scripts,
    /// Use no data folder: definitions, rows and state are lost when the server stops
    #[arg(long, conflicts_with = "cluster")]
    pub in_memory: bool,
    #[command(flatten)]
    cluster: node::Arguments,
    /// Ask clients for the password in this file [default: $PLAIT_PASSWORD, if it is set]
    #[arg(long, value_name = "FILE")]
    password_file: Option<PathBuf>,
    /// The server's certificate, and any that vouch for it, as PEM
    #[arg(long, value_name = "FILE", requires = "tls_key")]
    tls_cert: Option<PathBuf>,
    /// The certificate's private key, as PEM
    #[arg(long, value_name = "FILE", requires = "tls_cert")]
    tls_key: Option<PathBuf>,
    /// Let clients read the files in this folder; each --allow flag may be repeated
    #[arg(long, value_name = "DIR")]
    allow_read: Vec<PathBuf>,
    /// Let clients write, and read, the files in this folder
    #[arg(long, value_name = "DIR")]
    allow_write: Vec<PathBuf>,
    /// Let clients name this Kafka broker
    #[arg(long, value_name = "HOST:PORT", value_delimiter = ',')]
    allow_broker: Vec<String>,
    /// Let clients name this PostgreSQL server
    #[arg(long, value_name = "HOST:PORT", value_delimiter = ',')]
    allow_database: Vec<String>,
    /// Let clients name this schema registry
    #[arg(long, value_name = "URL")]
    allow_registry: Vec<String>,
    /// Let clients get OAuth tokens for a broker from this URL
    #[arg(long, value_name = "URL")]
    allow_token_endpoint: Vec<String>,
    /// Let clients use this environment variable, as ${NAME}
    #[arg(long, value_name = "NAME", value_delimiter = ',')]
    allow_env: Vec<String>,
    /// Refuse clients once this many are connected
    #[arg(long, value_name = "N", default_value_t = 100, value_parser = clap::value_parser!(u16).range(1..=10_000))]
    max_connections: u16,
    /// Disconnect a client that leaves its results unread, or is out of reach, for this long
    #[arg(long, value_name = "TIME", default_value = "60s", value_parser = parse_time)]
    client_timeout: Duration,
    /// The least that is logged to standard error: error, warn, info or debug
    #[arg(long, value_name = "LEVEL", default_value = "info")]
    log_level: tracing::Level,
}

/// A port alone is on loopback.
fn parse_address(text: &str) -> Result<SocketAddr, String> {
    let found =
        text.parse::<u16>().map_or_else(|_| text.to_socket_addrs(), |port| ("127.0.0.1", port).to_socket_addrs());
    found.ok().and_then(|mut found| found.next()).ok_or_else(|| "write an address such as 127.0.0.1:5432".into())
}

fn parse_time(text: &str) -> Result<Duration, String> {
    let time = duration("", &OptionValue { text: text.into(), span: Span::empty() });
    time.ok().filter(|time| time.as_secs() >= 1).ok_or_else(|| "write a time of a second or more, such as 30s".into())
}

fn is_loopback(address: SocketAddr) -> bool {
    address.ip().to_canonical().is_loopback()
}

fn bind(address: SocketAddr) -> Result<(TcpListener, SocketAddr)> {
    let bound = TcpListener::bind(address).and_then(|listener| listener.local_addr().map(|at| (listener, at)));
    bound.map_err(|error| Error::new(format!("cannot listen on {address}: {error}")))
}

/// From a file, or else from the environment.
pub(super) fn read_secret(file: Option<&Path>, variable: &str) -> Result<Option<String>> {
    let text = match (file, std::env::var(variable)) {
        (Some(path), _) => std::fs::read_to_string(path)
            .map_err(|error| Error::new(format!("cannot read {}: {error}", path.display())))?,
        (None, Err(std::env::VarError::NotPresent)) => return Ok(None),
        (None, text) => text.map_err(|_| Error::new(format!("{variable} is not UTF-8")))?,
    };
    Ok(Some(text.trim_end_matches(['\r', '\n']).to_owned()))
}

impl Arguments {
    /// `general` is the one that was given before `serve`. A cluster has no default, since its nodes must share one.
    pub(super) fn data_dir<'a>(&'a self, general: Option<&'a Path>) -> Option<&'a Path> {
        let has_default = !self.in_memory && self.cluster.cluster.is_none();
        self.scripts.data_dir.as_deref().or(general).or(has_default.then_some(Path::new(DEFAULT_DATA_DIR)))
    }

    fn password(&self) -> Result<Option<Password>> {
        match read_secret(self.password_file.as_deref(), PASSWORD_VARIABLE)?.as_deref() {
            Some("") => Err(Error::new("the password is empty")),
            password => password.map(Password::new).transpose(),
        }
    }

    /// `data_dir` and the server's own secrets must be out of it.
    fn policy(&self, data_dir: Option<&Path>) -> Result<AccessPolicy> {
        let own = [
            self.password_file.as_deref(),
            self.tls_key.as_deref(),
            self.cluster.cluster_secret_file.as_deref(),
            data_dir,
        ];
        let resolve = |folder: &PathBuf| {
            let found = folder.canonicalize().ok().filter(|found| found.is_dir());
            let found = found.ok_or_else(|| Error::new(format!("{} is not a folder", folder.display())))?;
            let overlaps =
                |own: &&Path| destination(own).is_some_and(|it| it.starts_with(&found) || found.starts_with(it));
            own.into_iter().flatten().find(overlaps).map_or(Ok(found.clone()), |own| {
                Err(Error::new(format!("allowing {} would let clients reach {}", folder.display(), own.display()))
                    .help("keep the data folder, the key and the secrets outside the allowed folders"))
            })
        };
        if let Some(name) =
            self.allow_env.iter().find(|name| [PASSWORD_VARIABLE, node::SECRET_VARIABLE].contains(&name.as_str()))
        {
            return Err(Error::new(format!("clients cannot be allowed to read {name}")));
        }
        Ok(AccessPolicy {
            readable: self.allow_read.iter().chain(&self.allow_write).map(resolve).collect::<Result<_>>()?,
            writable: self.allow_write.iter().map(resolve).collect::<Result<_>>()?,
            brokers: self.allow_broker.clone(),
            databases: self.allow_database.clone(),
            registries: self.allow_registry.clone(),
            token_endpoints: self.allow_token_endpoint.clone(),
            variables: self.allow_env.clone(),
        })
    }

    fn options(&self, data_dir: Option<&Path>) -> Result<Options> {
        let (password, requires_tls) = (self.password()?, !is_loopback(self.listen));
        if requires_tls && (password.is_none() || self.tls_cert.is_none()) {
            return Err(Error::new(format!("listening on {} needs a password and TLS", self.listen))
                .help(format!("give --tls-cert, --tls-key, and --password-file or {PASSWORD_VARIABLE}")));
        }
        let tls = self.tls_cert.as_ref().zip(self.tls_key.as_ref());
        Ok(Options {
            policy: Arc::new(self.policy(data_dir)?),
            password,
            tls: tls.map(|(certificate, key)| Tls::new(certificate, key)).transpose()?,
            requires_tls,
            max_connections: self.max_connections.into(),
            client_timeout: self.client_timeout,
        })
    }
}

/// Serves until SIGINT or SIGTERM, after which a second ends the process at once.
pub(super) fn run(
    arguments: &Arguments,
    general: &super::Arguments,
    run_scripts: impl FnOnce(&mut Runner) -> Result<(), Stop>,
) -> Result<(), Stop> {
    let log = tracing_subscriber::fmt().with_writer(std::io::stderr).with_max_level(arguments.log_level);
    log.with_target(false).log_internal_errors(false).init();
    let node = arguments.cluster.node(general.builder(), general.data_dir())?;
    if let Some(follower) = node.as_ref().filter(|node| !node.is_centre) {
        return Ok(follower.join().map(drop)?);
    }
    let (options, legacy) = (
        arguments.options(general.data_dir())?,
        node.as_ref().map(|node| node.legacy.lock().clone()).unwrap_or_default(),
    );
    let (listen, metrics) = legacy.addresses.unwrap_or((arguments.listen, arguments.metrics));
    let ((listener, address), metrics) = (bind(listen)?, metrics.map(bind).transpose()?);
    let engine = match &node {
        Some(node) => {
            node.legacy.lock().addresses = Some((address, metrics.as_ref().map(|(_, address)| *address)));
            turning_away(
                &listener,
                metrics.as_ref().map(|(listener, _)| listener),
                &options,
                || node.why_not_ready(),
                || node.join(),
            )?
        }
        None => general.open_engine()?,
    };
    match general.data_dir() {
        Some(folder) => tracing::info!(folder = %folder.display(), "keeping data"),
        None => tracing::info!("keeping data in memory only"),
    }
    let stop = node.as_ref().map_or_else(Arc::<AtomicBool>::default, |node| node.stop.clone());
    let (server, mut runner) = (Server::new(&engine, options), Runner::new(engine.session(), general.format));
    node.iter().for_each(|node| _ = node.server.set(server.clone()));
    for signal in [SIGINT, SIGTERM] {
        signal_hook::flag::register_conditional_default(signal, stop.clone())?;
        signal_hook::flag::register(signal, stop.clone())?;
        signal_hook::flag::register(signal, runner.session.interrupt_handle().0)?;
    }
    if let Some((listener, address)) = metrics {
        server.start_metrics(listener)?;
        tracing::info!(%address, "serving metrics");
        if !is_loopback(address) {
            tracing::warn!("the metrics have no password, and show the names and errors of views and sinks");
        }
    }
    let has_scripts = !(legacy.has_run_scripts || arguments.scripts.is_empty() && general.scripts.is_empty());
    node.iter().for_each(|node| node.is_in_scripts.store(has_scripts, SeqCst));
    let outcome = (if has_scripts { run_scripts(&mut runner) } else { Ok(()) }).and_then(|()| {
        if runner.session.in_transaction() {
            return Err(Error::new("the script ended inside a transaction").help("add COMMIT").into());
        }
        if let Some(node) = &node {
            node.legacy.lock().has_run_scripts = true;
            node.is_in_scripts.store(false, SeqCst);
        }
        if !stop.load(SeqCst) {
            server.start(listener)?;
            tracing::info!(%address, "listening");
            server.run_until(&stop, &mut runner.session);
        }
        Ok(())
    });
    super::close(&mut runner, &engine, general.data_dir().is_some(), outcome)
}
