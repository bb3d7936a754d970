//! `plait serve --cluster`: one node's flags, its wait for the others, and what it does when one is lost.
//!
//! timely cannot go on without a node. So each of the others runs its program afresh, in the same process, and waits.

use std::net::SocketAddr;
use std::os::fd::BorrowedFd;
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use parking_lot::Mutex;
use rustix::io::{FdFlags, fcntl_setfd};
use serde::{Deserialize, Serialize};

use crate::catalog::{CENTRE, Cluster};
use crate::common::error::{Error, Result};
use crate::common::sqlstate::SqlState;
use crate::common::thread::spawn_thread;
use crate::dataflow::{Network, Rendezvous, Secret};
use crate::server::Server;
use crate::session::{Engine, EngineBuilder};

pub(super) const SECRET_VARIABLE: &str = "PLAIT_CLUSTER_SECRET";
/// It carries a [`Legacy`] to the next run.
const LEGACY_VARIABLE: &str = "PLAIT_CLUSTER_REJOINING";
const FAREWELL: Duration = Duration::from_secs(1);

#[derive(clap::Args)]
#[group(id = "cluster_node")]
pub(super) struct Arguments {
    /// Be one of the nodes that this file lists; all need the same --data-dir, and the first serves the clients
    #[arg(long, value_name = "FILE", requires = "node")]
    pub cluster: Option<PathBuf>,
    /// Which node this is
    #[arg(long, value_name = "NAME", requires = "cluster")]
    node: Option<String>,
    /// The secret that all nodes have [default: $PLAIT_CLUSTER_SECRET]
    #[arg(long, value_name = "FILE", requires = "cluster")]
    pub cluster_secret_file: Option<PathBuf>,
}

/// What the centre keeps from one run to the next.
#[derive(Clone, Default, Serialize, Deserialize)]
pub(super) struct Legacy {
    /// For clients and for metrics. The system may have chosen their ports.
    pub addresses: Option<(SocketAddr, Option<SocketAddr>)>,
    pub has_run_scripts: bool,
}

pub(super) struct Node {
    pub is_centre: bool,
    rendezvous: Arc<Rendezvous>,
    builder: EngineBuilder,
    folder: PathBuf,
    pub legacy: Mutex<Legacy>,
    pub server: OnceLock<Arc<Server>>,
    /// Set while the scripts run, which could not be run again, and once the server is to stop.
    pub is_in_scripts: AtomicBool,
    pub stop: Arc<AtomicBool>,
}

impl Arguments {
    /// `builder` has no data folder yet.
    pub(super) fn node(&self, builder: EngineBuilder, data_dir: Option<&Path>) -> Result<Option<Arc<Node>>> {
        let (Some(file), Some(name)) = (&self.cluster, &self.node) else { return Ok(None) };
        let folder = data_dir.ok_or_else(|| {
            Error::new("a cluster needs a folder that all its nodes share").help("give it with --data-dir")
        })?;
        let secret = super::serve::read_secret(self.cluster_secret_file.as_deref(), SECRET_VARIABLE)?;
        let missing = || {
            Error::new("a cluster needs a secret").help(format!("give --cluster-secret-file, or set {SECRET_VARIABLE}"))
        };
        let (cluster, secret) = (Cluster::read(file)?, Secret::new(&secret.ok_or_else(missing)?)?);
        let me = cluster.find(name)?;
        let legacy = std::env::var(LEGACY_VARIABLE).ok().and_then(|text| serde_json::from_str(&text).ok());
        Ok(Some(Arc::new(Node {
            is_centre: me == CENTRE,
            rendezvous: Rendezvous::new(cluster, me, builder.count_workers(), secret),
            builder,
            folder: folder.to_owned(),
            legacy: Mutex::new(legacy.unwrap_or_default()),
            server: OnceLock::new(),
            is_in_scripts: AtomicBool::new(false),
            stop: Arc::default(),
        })))
    }
}

impl Node {
    pub(super) fn why_not_ready(&self) -> String {
        match &self.rendezvous.missing()[..] {
            [] => "the cluster is resuming from its last checkpoint".into(),
            missing => format!("the cluster is waiting for {}", missing.join(", ")),
        }
    }

    /// Waits for the other nodes. On a follower it then serves the centre, and returns only with an error.
    pub(super) fn join(self: &Arc<Self>) -> Result<std::mem::ManuallyDrop<Engine>> {
        let connected = self.rendezvous.wait()?;
        let builder = self.builder.clone().workers(connected.workers);
        tracing::info!(workers = connected.workers, "all nodes are there");
        let network = Network::start(connected)?;
        let (own, losses) = (self.clone(), network.losses.clone());
        spawn_thread("watchdog", move || losses.recv().into_iter().for_each(|loss| own.start_afresh(loss)))?;
        let builder = if self.is_centre { builder.data_dir(&self.folder) } else { builder };
        let engine = std::mem::ManuallyDrop::new(builder.open_on(Some(network.clone()))?);
        if !self.is_centre {
            engine.serve_centre(&network, &self.folder)?;
            // A node has been lost. To return would end the process before the watchdog could start it afresh.
            loop {
                std::thread::park();
            }
        }
        Ok(engine)
    }

    fn start_afresh(&self, loss: Error) {
        tracing::warn!("{}", loss.message());
        let (was_in_scripts, legacy) =
            (self.is_in_scripts.load(SeqCst), serde_json::json!(*self.legacy.lock()).to_string());
        let reason = loss
            .clone()
            .help("the cluster resumes from its last checkpoint once all nodes are back")
            .of(SqlState::ShuttingDown);
        self.server.get().inspect(|server| server.dismiss_clients(&reason, FAREWELL));
        let error = if was_in_scripts {
            loss.context("the scripts were cut short")
        } else if self.stop.load(SeqCst) {
            loss.context("the last checkpoint may not have been taken")
        } else {
            // The file may have been replaced meanwhile.
            let program = Some(PathBuf::from("/proc/self/exe"))
                .filter(|own| own.exists())
                .or_else(|| std::env::current_exe().ok());
            let (mut command, mut arguments) =
                (std::process::Command::new(program.unwrap_or_default()), std::env::args_os());
            close_descriptors_on_exec();
            let failure =
                command.arg0(arguments.next().unwrap_or_default()).args(arguments).env(LEGACY_VARIABLE, legacy).exec();
            Error::new(format!("cannot start afresh: {failure}"))
        };
        super::runner::report("error", &error.to_string());
        std::process::exit(1);
    }
}

/// librdkafka's pipes would otherwise pile up from one run to the next.
fn close_descriptors_on_exec() {
    let names = std::fs::read_dir("/proc/self/fd").into_iter().flatten().flatten();
    for number in names.filter_map(|entry| entry.file_name().to_str()?.parse().ok()).filter(|&number| number > 2) {
        // SAFETY: only a flag is set, which fails harmlessly if another thread has closed the descriptor.
        let _ = fcntl_setfd(unsafe { BorrowedFd::borrow_raw(number) }, FdFlags::CLOEXEC);
    }
}
