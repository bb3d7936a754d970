//! A small HTTP server of JSON, on loopback.

use std::io::{BufRead, BufReader, Read, Write};
use std::net::TcpListener;

use serde_json::Value;

pub struct Request {
    pub path: String,
    pub authorization: String,
    /// It is empty unless the request is a POST.
    pub body: String,
}

/// Gives its address. `answer` gives a status and a body.
pub fn serve(answer: impl Fn(Request) -> (u16, Value) + Send + 'static) -> String {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let address = listener.local_addr().unwrap().to_string();
    std::thread::spawn(move || {
        for mut connection in listener.incoming().flatten() {
            let mut reader = BufReader::new(&connection);
            let head: Vec<String> =
                reader.by_ref().lines().map_while(Result::ok).take_while(|line| !line.is_empty()).collect();
            let header = |name: &str| {
                let mut headers = head.iter().filter_map(|line| line.split_once(": "));
                headers.find(|(own, _)| own.eq_ignore_ascii_case(name)).map_or("", |(_, value)| value)
            };
            let mut body = String::new();
            let _ = reader.take(header("content-length").parse().unwrap_or(0)).read_to_string(&mut body);
            let Some(path) = head.first().and_then(|line| line.split(' ').nth(1)) else { continue };
            let (status, body) =
                answer(Request { path: path.into(), authorization: header("authorization").into(), body });
            let body = body.to_string();
            let _ = write!(
                connection,
                "HTTP/1.1 {status} -\r\nContent-Length: {}\r\nConnection: close\r\n\r\n{body}",
                body.len()
            );
        }
    });
    address
}
