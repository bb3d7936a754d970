//! What the server's connections and the cluster's have in common.

use std::io;
use std::net::TcpStream;
use std::time::Duration;

use rustix::event::PollFlags;
use rustix::net::sockopt;

#[cfg(target_os = "linux")]
pub const HUNG_UP: PollFlags = PollFlags::RDHUP;
#[cfg(not(target_os = "linux"))]
pub const HUNG_UP: PollFlags = PollFlags::empty();

/// A peer that has vanished without a word is found by probes that go unanswered.
pub fn keep_alive(socket: &TcpStream, timeout: Duration) -> io::Result<()> {
    let probe = (timeout / 4).clamp(Duration::from_secs(1), Duration::from_secs(3600));
    socket.set_nodelay(true)?;
    socket.set_write_timeout(Some(timeout))?;
    sockopt::set_socket_keepalive(socket, true)?;
    sockopt::set_tcp_keepidle(socket, probe)?;
    sockopt::set_tcp_keepintvl(socket, probe)?;
    sockopt::set_tcp_keepcnt(socket, 3)?;
    #[cfg(target_os = "linux")]
    sockopt::set_tcp_user_timeout(socket, timeout.as_millis().min(i32::MAX as u128) as u32)?;
    Ok(())
}
