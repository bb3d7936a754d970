//! A link to a broker that counts what it serves, and can be slow, or be cut. Cutting it is much quicker than stopping the broker.

use std::io::{self, Read, Write};
use std::net::{Shutdown, SocketAddr, TcpListener, TcpStream};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::SeqCst};
use std::time::Duration;

use super::cluster::Topic;

pub struct Link {
    /// Those that name the topic, by way of this link.
    pub options: String,
    is_cut: Arc<AtomicBool>,
    traffic: Arc<Traffic>,
}

#[derive(Default)]
struct Traffic {
    served_bytes: AtomicUsize,
    connections: AtomicUsize,
}

impl Link {
    pub fn to(topic: &Topic) -> Self {
        Self::slow(topic, f64::INFINITY)
    }

    /// Each connection sends the broker at most so many bytes a second.
    pub fn slow(topic: &Topic, bytes_a_second: f64) -> Self {
        let broker: SocketAddr = topic.brokers.parse().unwrap();
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let own = listener.local_addr().unwrap();
        let options = format!("brokers = '{own}', topic = '{}'", topic.name);
        let link = Self { options, is_cut: Arc::default(), traffic: Arc::default() };
        let traffic = link.traffic.clone();
        let is_cut = link.is_cut.clone();
        std::thread::spawn(move || {
            for client in listener.incoming().flatten() {
                let Ok(server) = TcpStream::connect(broker) else { continue };
                let (from_client, to_server) = (client.try_clone().unwrap(), server.try_clone().unwrap());
                let is_cut = is_cut.clone();
                std::thread::spawn(move || {
                    let _ = throttle(&from_client, &to_server, bytes_a_second, &is_cut);
                    to_server.shutdown(Shutdown::Both)
                });
                let traffic = traffic.clone();
                std::thread::spawn(move || {
                    traffic.connections.fetch_add(1, SeqCst);
                    let _ = readdress(&server, &client, broker, own, &traffic);
                    traffic.connections.fetch_sub(1, SeqCst);
                    client.shutdown(Shutdown::Both)
                });
            }
        });
        link
    }

    /// What the broker has sent since this was last called.
    pub fn take_served_bytes(&self) -> usize {
        self.traffic.served_bytes.swap(0, SeqCst)
    }

    /// Those that are open.
    pub fn connections(&self) -> usize {
        self.traffic.connections.load(SeqCst)
    }

    pub fn set_cut(&self, is_cut: bool) {
        self.is_cut.store(is_cut, SeqCst);
    }
}

fn throttle(mut from: &TcpStream, mut to: &TcpStream, bytes_a_second: f64, is_cut: &AtomicBool) -> io::Result<()> {
    to.set_nodelay(true)?;
    let mut buffer = [0; 4096];
    while let read @ 1.. = from.read(&mut buffer)? {
        if is_cut.load(SeqCst) {
            break;
        }
        std::thread::sleep(Duration::from_secs_f64(read as f64 / bytes_a_second));
        to.write_all(&buffer[..read])?;
    }
    Ok(())
}

/// The broker's replies name its own address, which would lead clients past the link.
fn readdress(
    mut from: &TcpStream,
    mut to: &TcpStream,
    broker: SocketAddr,
    own: SocketAddr,
    traffic: &Traffic,
) -> io::Result<()> {
    let on_the_wire =
        |address: SocketAddr| [address.ip().to_string().as_bytes(), &u32::from(address.port()).to_be_bytes()].concat();
    let (broker, own) = (on_the_wire(broker), on_the_wire(own));
    to.set_nodelay(true)?;
    loop {
        let mut length = [0; 4];
        from.read_exact(&mut length)?;
        let mut reply = vec![0; u32::from_be_bytes(length) as usize];
        from.read_exact(&mut reply)?;
        traffic.served_bytes.fetch_add(reply.len(), SeqCst);
        while let Some(at) = reply.windows(broker.len()).position(|bytes| bytes == broker) {
            reply[at..at + own.len()].copy_from_slice(&own);
        }
        to.write_all(&[&length[..], &reply].concat())?;
    }
}
