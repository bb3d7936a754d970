//! A cluster of `plait serve` processes on loopback.

use std::fs::File;
use std::path::{Path, PathBuf};
use std::process::{Child, Command};
use std::sync::atomic::{AtomicU32, Ordering::Relaxed};

use tempfile::TempDir;

use super::client::Client;
use super::{eventually, plait};

pub const SECRET: &str = "the nodes of a test have this";

pub struct Cluster {
    /// No other cluster has it, so its ports are free.
    host: String,
    /// It has the cluster file, the data folder and the logs.
    folder: TempDir,
    /// What clients may read and write.
    allowed: PathBuf,
    pub flags: Vec<String>,
    pub processes: Vec<Option<Child>>,
    pub client: Option<Client>,
}

impl Cluster {
    pub fn new(allowed: &Path) -> Self {
        static NUMBER: AtomicU32 = AtomicU32::new(0);
        let (process, number) = (std::process::id(), NUMBER.fetch_add(1, Relaxed));
        let host = format!("127.{}.{}.{}", 1 + process % 250, number / 250 % 250, 1 + number % 250);
        Self {
            host,
            folder: TempDir::new().unwrap(),
            allowed: allowed.to_owned(),
            flags: Vec::new(),
            processes: Vec::new(),
            client: None,
        }
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.folder.path().join(name)
    }

    /// The nodes are `n0`, `n1` and so on, each with these further lines.
    pub fn describe(&mut self, nodes: &[&str]) {
        let node =
            |(at, more)| format!("[[node]]\nname = 'n{at}'\naddress = '{}:{}'\n{more}\n", self.host, 17_100 + at);
        std::fs::write(self.path("cluster.toml"), nodes.iter().enumerate().map(node).collect::<String>()).unwrap();
        self.processes = nodes.iter().map(|_| None).collect();
    }

    pub fn start(&mut self, nodes: &[&str]) {
        self.describe(nodes);
        (0..nodes.len()).for_each(|node| self.start_node(node, |_| {}));
        self.await_service();
    }

    pub fn start_node(&mut self, node: usize, adjust: impl FnOnce(&mut Command)) {
        let mut command =
            plait(&["serve", "--workers", "2", "--node", &format!("n{node}"), "--listen", &self.address()]);
        command
            .arg("--cluster")
            .arg(self.path("cluster.toml"))
            .arg("--allow-write")
            .arg(&self.allowed)
            .args(&self.flags);
        let log = File::options().create(true).append(true).open(self.path(&format!("n{node}.log"))).unwrap();
        adjust(command.env("PLAIT_CLUSTER_SECRET", SECRET).stderr(log));
        if command.get_args().all(|argument| argument != "--data-dir") {
            command.arg("--data-dir").arg(self.path("data"));
        }
        self.processes[node] = Some(command.spawn().unwrap());
    }

    fn address(&self) -> String {
        format!("{}:17099", self.host)
    }

    pub fn connect(&self) -> Result<Client, String> {
        Client::connect(&self.address())
    }

    pub fn await_service(&mut self) {
        eventually("the cluster took clients", || {
            let has_ended = self.processes.iter_mut().flatten().any(|process| process.try_wait().unwrap().is_some());
            assert!(!has_ended, "a node has ended");
            self.client = self.connect().ok();
            self.client.is_some()
        });
    }

    pub fn log(&self, node: usize) -> String {
        std::fs::read_to_string(self.path(&format!("n{node}.log"))).unwrap_or_default()
    }

    pub fn signal(&self, node: usize, signal: &str) {
        let id = self.processes[node].as_ref().unwrap().id().to_string();
        assert!(Command::new("sh").args(["-c", "kill -s $0 $1", signal, &id]).status().unwrap().success());
    }

    pub fn kill(&mut self, node: usize) {
        if let Some(mut process) = self.processes[node].take() {
            process.kill().and_then(|()| process.wait()).unwrap();
        }
    }

    pub fn kill_all(&mut self) {
        (0..self.processes.len()).for_each(|node| self.kill(node));
    }

    /// With a last checkpoint.
    pub fn stop(&mut self) {
        self.client = None;
        self.signal(0, "TERM");
        assert!(self.processes[0].take().unwrap().wait().unwrap().success());
        self.kill_all();
    }
}

impl Drop for Cluster {
    fn drop(&mut self) {
        (0..self.processes.len())
            .filter(|_| std::thread::panicking())
            .for_each(|node| eprintln!("n{node}:\n{}", self.log(node)));
        self.kill_all();
    }
}
