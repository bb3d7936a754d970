//! A connection between two nodes. It is TLS with a key that is made from the cluster's secret, so each end proves that
//! it has the secret, and no certificates are needed.

use std::io::{self, ErrorKind, Read, Write};
use std::net::{Shutdown, TcpStream};
use std::sync::Arc;
use std::time::Duration;

use openssl::hash::MessageDigest;
use openssl::ssl::{Ssl, SslContext, SslMethod, SslMode, SslStream, SslVerifyMode, SslVersion};
use parking_lot::Mutex;
use rustix::event::{PollFd, PollFlags, Timespec, poll};
use timely::communication::allocator::zero_copy::stream::Stream;

use crate::common::error::{Error, Result};

/// A node that has said nothing for this long is lost.
pub(super) const SILENCE: Duration = Duration::from_secs(5);
const MIN_SECRET_BYTES: usize = 16;
const IDENTITY: &[u8] = b"plait cluster\0";
const KEY_ROUNDS: usize = 20_000;

pub struct Secret(SslContext);

impl Secret {
    pub fn new(secret: &str) -> Result<Self> {
        if secret.len() < MIN_SECRET_BYTES {
            return Err(Error::new(format!("the cluster's secret must have at least {MIN_SECRET_BYTES} characters"))
                .help("make one with: openssl rand -hex 32"));
        }
        Self::context(secret).map(Self).map_err(|error| Error::new(format!("cannot set up TLS: {error}")))
    }

    fn context(secret: &str) -> Result<SslContext, openssl::error::ErrorStack> {
        let (mut key, mut context) = ([0; 32], SslContext::builder(SslMethod::tls())?);
        openssl::pkcs5::pbkdf2_hmac(secret.as_bytes(), IDENTITY, KEY_ROUNDS, MessageDigest::sha256(), &mut key)?;
        context.set_min_proto_version(Some(SslVersion::TLS1_3))?;
        context.set_ciphersuites("TLS_AES_128_GCM_SHA256")?;
        context.set_num_tickets(0)?;
        context.set_mode(SslMode::ENABLE_PARTIAL_WRITE | SslMode::ACCEPT_MOVING_WRITE_BUFFER);
        let give = move |room: &mut [u8]| {
            room[..key.len()].copy_from_slice(&key);
            Ok(key.len())
        };
        context.set_psk_server_callback(move |_, _, room| give(room));
        context.set_psk_client_callback(move |_, _, identity, room| {
            identity[..IDENTITY.len()].copy_from_slice(IDENTITY);
            give(room)
        });
        Ok(context.build())
    }

    pub(super) fn shake_hands(&self, socket: TcpStream, has_dialled: bool) -> io::Result<SslStream<TcpStream>> {
        crate::common::socket::keep_alive(&socket, SILENCE)?;
        socket.set_read_timeout(Some(SILENCE))?;
        let mut ssl = Ssl::new(&self.0)?;
        // No certificate is trusted, so a peer that offers one instead of the key is refused.
        ssl.set_verify(if has_dialled { SslVerifyMode::PEER } else { SslVerifyMode::NONE });
        let stream = if has_dialled { ssl.connect(socket) } else { ssl.accept(socket) };
        stream
            .ok()
            .filter(|stream| stream.ssl().session_reused())
            .ok_or_else(|| io::Error::other("it did not prove that it has the same secret"))
    }
}

/// timely reads it on one thread and writes it on another, and panics at any error. So an error is reported as the
/// loss of the node, and the thread that met it stands still.
#[derive(Clone)]
pub(super) struct Link {
    tls: Arc<Mutex<SslStream<TcpStream>>>,
    socket: Arc<TcpStream>,
    on_error: Arc<dyn Fn(&io::Error) + Send + Sync>,
}

impl Link {
    pub(super) fn new(
        tls: SslStream<TcpStream>,
        on_error: impl Fn(&io::Error) + Send + Sync + 'static,
    ) -> io::Result<Self> {
        let socket = Arc::new(tls.get_ref().try_clone()?);
        socket.set_nonblocking(true)?;
        Ok(Self { tls: Arc::new(Mutex::new(tls)), socket, on_error: Arc::new(on_error) })
    }

    fn transfer(
        &self,
        awaited: PollFlags,
        mut attempt: impl FnMut(&mut SslStream<TcpStream>) -> io::Result<usize>,
    ) -> usize {
        let error = loop {
            let outcome = attempt(&mut self.tls.lock());
            match outcome {
                Ok(0) => break io::Error::other("it has closed the connection"),
                Ok(bytes) => return bytes,
                Err(error) if !matches!(error.kind(), ErrorKind::WouldBlock | ErrorKind::Interrupted) => break error,
                Err(_) => {
                    _ = poll(&mut [PollFd::new(&self.socket, awaited)], Some(&Timespec { tv_sec: 1, tv_nsec: 0 }))
                }
            }
        };
        (self.on_error)(&error);
        loop {
            std::thread::park();
        }
    }
}

impl Read for Link {
    fn read(&mut self, room: &mut [u8]) -> io::Result<usize> {
        Ok(self.transfer(PollFlags::IN, |tls| tls.read(room)))
    }
}

impl Write for Link {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        Ok(if bytes.is_empty() { 0 } else { self.transfer(PollFlags::OUT, |tls| tls.write(bytes)) })
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

impl Stream for Link {
    fn try_clone(&self) -> io::Result<Self> {
        Ok(self.clone())
    }

    /// It always blocks, though its socket does not.
    fn set_nonblocking(&self, _: bool) -> io::Result<()> {
        Ok(())
    }

    fn shutdown(&self, how: Shutdown) -> io::Result<()> {
        self.socket.shutdown(how)
    }
}
