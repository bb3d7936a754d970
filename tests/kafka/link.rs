//! A slow link to the real broker.

use std::io::{self, Read, Write};
use std::net::{Shutdown, SocketAddr, TcpListener, TcpStream};
use std::time::Duration;

/// Gives an address through which clients reach the broker, and send it at most so many bytes a second.
pub fn slow_link(broker: &str, bytes_a_second: f64) -> String {
    let broker: SocketAddr = broker.parse().unwrap();
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let own = listener.local_addr().unwrap();
    std::thread::spawn(move || {
        for client in listener.incoming().flatten() {
            let Ok(server) = TcpStream::connect(broker) else { continue };
            let (from_client, to_server) = (client.try_clone().unwrap(), server.try_clone().unwrap());
            std::thread::spawn(move || {
                let _ = throttle(&from_client, &to_server, bytes_a_second);
                to_server.shutdown(Shutdown::Both)
            });
            std::thread::spawn(move || {
                let _ = readdress(&server, &client, broker, own);
                client.shutdown(Shutdown::Both)
            });
        }
    });
    own.to_string()
}

fn throttle(mut from: &TcpStream, mut to: &TcpStream, bytes_a_second: f64) -> io::Result<()> {
    to.set_nodelay(true)?;
    let mut buffer = [0; 4096];
    while let read @ 1.. = from.read(&mut buffer)? {
        std::thread::sleep(Duration::from_secs_f64(read as f64 / bytes_a_second));
        to.write_all(&buffer[..read])?;
    }
    Ok(())
}

/// The broker's replies name its own address, which would lead clients past the link.
fn readdress(mut from: &TcpStream, mut to: &TcpStream, broker: SocketAddr, own: SocketAddr) -> io::Result<()> {
    let on_the_wire =
        |address: SocketAddr| [address.ip().to_string().as_bytes(), &u32::from(address.port()).to_be_bytes()].concat();
    let (broker, own) = (on_the_wire(broker), on_the_wire(own));
    to.set_nodelay(true)?;
    loop {
        let mut length = [0; 4];
        from.read_exact(&mut length)?;
        let mut reply = vec![0; u32::from_be_bytes(length) as usize];
        from.read_exact(&mut reply)?;
        while let Some(at) = reply.windows(broker.len()).position(|bytes| bytes == broker) {
            reply[at..at + own.len()].copy_from_slice(&own);
        }
        to.write_all(&[&length[..], &reply].concat())?;
    }
}
