//! Waits until every node is connected to every other. Each dials those before it, and is dialled by the rest.

use std::collections::BTreeMap;
use std::io::{self, BufRead, BufReader, Read, Write};
use std::net::{TcpListener, TcpStream, ToSocketAddrs};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::time::Duration;

use openssl::ssl::SslStream;
use parking_lot::Mutex;
use rustix::event::{PollFd, PollFlags, Timespec, poll};
use serde::{Deserialize, Serialize};

use super::link::{SILENCE, Secret};
use crate::catalog::Cluster;
use crate::common::error::{Error, Result};
use crate::common::socket::HUNG_UP;
use crate::common::thread::spawn_thread;

/// Control has a connection of its own, so that no heartbeat waits behind rows.
pub(super) const CONTROL: usize = 0;
pub(super) const DATA: usize = 1;
const RETRY_TIME: Duration = Duration::from_millis(100);
const MAX_HANDSHAKES: usize = 256;
const MAX_HELLO_BYTES: u64 = 1 << 16;

/// The first thing that each end says.
#[derive(Clone, Serialize, Deserialize)]
struct Hello {
    version: String,
    cluster: String,
    node: usize,
    channel: usize,
    workers: usize,
}

/// By node and channel, with the number of workers that the node offers.
type Connections = BTreeMap<(usize, usize), (SslStream<TcpStream>, usize)>;

pub struct Rendezvous {
    cluster: Arc<Cluster>,
    secret: Secret,
    hello: Hello,
    connections: Mutex<Connections>,
    is_over: AtomicBool,
    /// Each is logged once.
    complaints: Mutex<Vec<String>>,
}

/// One node's connections to all the others.
pub struct Connected {
    pub(super) cluster: Arc<Cluster>,
    pub(super) me: usize,
    /// timely needs the same number on every node, so it is the least that any offers.
    pub workers: usize,
    pub(super) streams: BTreeMap<(usize, usize), SslStream<TcpStream>>,
}

fn is_ready(socket: &impl std::os::fd::AsFd, awaited: PollFlags, patience: Duration) -> bool {
    poll(&mut [PollFd::new(socket, awaited)], Timespec::try_from(patience).ok().as_ref()).is_ok_and(|ready| ready > 0)
}

impl Rendezvous {
    pub fn new(cluster: Cluster, me: usize, workers: usize, secret: Secret) -> Arc<Self> {
        let hello = Hello {
            version: env!("CARGO_PKG_VERSION").into(),
            cluster: format!("{cluster:?}"),
            node: me,
            channel: CONTROL,
            workers,
        };
        Arc::new(Self {
            cluster: Arc::new(cluster),
            secret,
            hello,
            connections: Mutex::default(),
            is_over: AtomicBool::new(false),
            complaints: Mutex::default(),
        })
    }

    /// The names of the nodes that are not there yet.
    pub fn missing(&self) -> Vec<String> {
        let connections = self.connections.lock();
        let is_missing = |&node: &usize| {
            node != self.hello.node
                && [CONTROL, DATA].iter().any(|&channel| !connections.contains_key(&(node, channel)))
        };
        (0..self.cluster.nodes.len())
            .filter(|node| !self.is_over.load(SeqCst) && is_missing(node))
            .map(|node| self.cluster.nodes[node].name.clone())
            .collect()
    }

    pub fn wait(self: &Arc<Self>) -> Result<Connected> {
        let (me, mut logged) = (self.hello.node, Vec::new());
        let address = &self.cluster.nodes[me].address;
        let listener = TcpListener::bind(address)
            .map_err(|error| Error::new(format!("cannot listen for the other nodes on {address}: {error}")))?;
        let handshakes = Arc::new(());
        for node in 0..me {
            let own = self.clone();
            spawn_thread("dialler", move || {
                while !own.is_over.load(SeqCst) {
                    own.dial(node);
                    std::thread::sleep(RETRY_TIME);
                }
            })?;
        }
        loop {
            self.connections.lock().retain(|_, (stream, _)| !is_ready(stream.get_ref(), HUNG_UP, Duration::ZERO));
            let missing = self.missing();
            if missing.is_empty() {
                self.is_over.store(true, SeqCst);
                return Ok(self.connected());
            }
            if missing != std::mem::replace(&mut logged, missing.clone()) {
                tracing::info!(nodes = missing.join(", "), "waiting for");
            }
            let caller = is_ready(&listener, PollFlags::IN, RETRY_TIME / 5).then(|| listener.accept().ok()).flatten();
            if let Some((socket, peer)) = caller.filter(|_| Arc::strong_count(&handshakes) <= MAX_HANDSHAKES) {
                let (own, counted) = (self.clone(), handshakes.clone());
                spawn_thread("handshake", move || {
                    own.greet(socket, None).unwrap_or_else(|error| own.complain(&peer.ip().to_string(), &error));
                    drop(counted);
                })?;
            }
        }
    }

    fn connected(&self) -> Connected {
        let connections = std::mem::take(&mut *self.connections.lock());
        let workers = connections.values().map(|(_, workers)| *workers).fold(self.hello.workers, usize::min);
        let streams = connections.into_iter().map(|(key, (stream, _))| (key, stream)).collect();
        Connected { cluster: self.cluster.clone(), me: self.hello.node, workers, streams }
    }

    fn dial(&self, node: usize) {
        let address = &self.cluster.nodes[node].address;
        for channel in [CONTROL, DATA]
            .into_iter()
            .filter(|&channel| !self.connections.lock().contains_key(&(node, channel)) && !self.is_over.load(SeqCst))
        {
            let greeted = address.to_socket_addrs().and_then(|mut found| {
                // A node that is not listening yet is no fault.
                let socket = found.find_map(|address| TcpStream::connect_timeout(&address, SILENCE).ok());
                socket.map_or(Ok(()), |socket| self.greet(socket, Some((node, channel))))
            });
            greeted.unwrap_or_else(|error| self.complain(address, &error));
        }
    }

    /// `dialled` is the node and the channel that it was meant to be.
    fn greet(&self, socket: TcpStream, dialled: Option<(usize, usize)>) -> io::Result<()> {
        let mut stream = self.secret.shake_hands(socket, dialled.is_some())?;
        let (own, mut line) =
            (Hello { channel: dialled.map_or(CONTROL, |(_, channel)| channel), ..self.hello.clone() }, String::new());
        stream.write_all((serde_json::to_string(&own)? + "\n").as_bytes())?;
        // What follows the line is timely's.
        BufReader::with_capacity(1, (&mut stream).take(MAX_HELLO_BYTES)).read_line(&mut line)?;
        let other: Hello = serde_json::from_str(&line)?;
        let fault = match dialled {
            _ if other.version != own.version => {
                format!("it runs plait {}, and this is {}", other.version, own.version)
            }
            _ if other.cluster != own.cluster => "its cluster file says something else".into(),
            Some((node, _)) if node != other.node => "it is another node than its address says".into(),
            _ => {
                self.connections.lock().insert(dialled.unwrap_or((other.node, other.channel)), (stream, other.workers));
                return Ok(());
            }
        };
        Err(io::Error::other(fault))
    }

    fn complain(&self, peer: &str, error: &io::Error) {
        let (complaint, complaints) = (format!("cannot join {peer}: {error}"), &mut *self.complaints.lock());
        if complaints.len() < MAX_HANDSHAKES && !complaints.contains(&complaint) {
            tracing::warn!("{}", complaints.push_mut(complaint));
        }
    }
}
