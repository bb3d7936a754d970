//! Just enough of PostgreSQL's simple protocol to run statements on `plait serve`.

use std::io::{self, BufReader, Read, Write};
use std::net::TcpStream;
use std::time::Duration;

use bytes::Buf;

const BOOLEAN: u32 = 16;
const TIMESTAMP: u32 = 1114;

pub struct Client {
    socket: BufReader<TcpStream>,
    pub notices: Vec<String>,
}

/// The code and the message of an error or a notice.
fn report(body: &[u8]) -> String {
    let fields = body.split(|&byte| byte == 0).filter(|field| matches!(field.first(), Some(b'C' | b'M' | b'H')));
    fields.map(|field| String::from_utf8_lossy(&field[1..])).collect::<Vec<_>>().join(": ")
}

fn column_types(mut body: &[u8]) -> Vec<u32> {
    let count = body.get_u16();
    let column = |_| {
        body.advance(body.iter().position(|&byte| byte == 0).unwrap() + 7);
        (body.get_u32(), body.advance(8)).0
    };
    (0..count).map(column).collect()
}

/// As [`lines_of`](super::lines_of) writes it.
fn line(mut body: &[u8], types: &[u32]) -> String {
    body.advance(2);
    let value = |&kind: &u32| {
        let Ok(length) = usize::try_from(body.get_i32()) else { return "NULL".into() };
        let text = String::from_utf8(body.copy_to_bytes(length).to_vec()).unwrap();
        match kind {
            BOOLEAN => (text == "t").to_string(),
            TIMESTAMP => text.replace(' ', "T"),
            _ => text,
        }
    };
    types.iter().map(value).collect::<Vec<_>>().join("|")
}

impl Client {
    pub fn connect(address: &str) -> Result<Self, String> {
        let socket = TcpStream::connect(address).map_err(|error| error.to_string())?;
        // It only turns a hang into a failure.
        socket.set_read_timeout(Some(Duration::from_secs(120))).and_then(|()| socket.set_nodelay(true)).unwrap();
        let mut client = Self { socket: BufReader::new(socket), notices: Vec::new() };
        client.exchange(b"", b"\0\x03\0\0user\0test\0\0").map(|_| client)
    }

    /// The rows of all the statements.
    pub fn run(&mut self, sql: &str) -> Result<Vec<String>, String> {
        self.exchange(b"Q", format!("{sql}\0").as_bytes())
    }

    fn receive(&mut self) -> io::Result<(u8, Vec<u8>)> {
        let mut head = [0; 5];
        self.socket.read_exact(&mut head)?;
        let mut body = vec![0; (&head[1..]).get_u32() as usize - 4];
        self.socket.read_exact(&mut body).map(|()| (head[0], body))
    }

    fn exchange(&mut self, kind: &[u8], body: &[u8]) -> Result<Vec<String>, String> {
        let message = [kind, &(body.len() as u32 + 4).to_be_bytes(), body].concat();
        self.socket.get_mut().write_all(&message).map_err(|error| error.to_string())?;
        let (mut types, mut rows, mut error) = (Vec::new(), Vec::new(), None);
        loop {
            match self.receive() {
                Ok((b'T', body)) => types = column_types(&body),
                Ok((b'D', body)) => rows.push(line(&body, &types)),
                Ok((b'E', body)) => error = error.or(Some(report(&body))),
                Ok((b'N', body)) => self.notices.push(report(&body)),
                Ok((b'Z', _)) => return error.map_or(Ok(rows), Err),
                Ok(_) => {}
                Err(lost) => return Err(error.unwrap_or(lost.to_string())),
            }
        }
    }
}
