//! Asks the health routes.

use std::io::{self, Read, Write};
use std::net::{Ipv4Addr, SocketAddr, TcpStream};
use std::time::Duration;

use serde::Deserialize;

use crate::HTTP_PORT;
use crate::caller::parse_http;

/// A paused node accepts connections and never answers.
const TIMEOUT: Duration = Duration::from_secs(1);

/// The body of a health answer.
#[derive(Clone, Debug, Deserialize)]
pub struct Health {
    pub ready: bool,
    pub leader: bool,
    pub term: u64,
    pub applied_index: Option<u64>,
    pub reason: Option<String>,
}

/// Returns the status code and the body of a GET.
pub fn get(ip: Ipv4Addr, path: &str) -> io::Result<(u16, String)> {
    let mut stream = TcpStream::connect_timeout(&SocketAddr::from((ip, HTTP_PORT)), TIMEOUT)?;
    stream.set_read_timeout(Some(TIMEOUT))?;
    // In HTTP/1.0 the body is never chunked, and ends with the connection.
    stream.write_all(format!("GET {path} HTTP/1.0\r\n\r\n").as_bytes())?;
    let mut response = String::new();
    stream.read_to_string(&mut response)?;
    parse_http(&response)
}

/// Returns the node's health if `/health/{route}` answers 200.
pub fn probe(ip: Ipv4Addr, route: &str) -> Result<Health, String> {
    match get(ip, &format!("/health/{route}")) {
        Ok((200, body)) => serde_json::from_str(&body).map_err(|error| format!("{ip}: {error} in {body}")),
        Ok((code, body)) => Err(format!("{ip}: {code} {body}")),
        Err(error) => Err(format!("{ip}: {error}")),
    }
}
