//! Asks the health routes.

use std::io;
use std::net::Ipv4Addr;
use std::time::Duration;

use serde::Deserialize;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpStream;
use tokio::time::timeout;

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
pub async fn get(ip: Ipv4Addr, path: &str) -> io::Result<(u16, String)> {
    let mut stream = timeout(TIMEOUT, TcpStream::connect((ip, HTTP_PORT))).await??;
    // In HTTP/1.0 the body is never chunked, and ends with the connection.
    stream.write_all(format!("GET {path} HTTP/1.0\r\n\r\n").as_bytes()).await?;
    let mut response = String::new();
    timeout(TIMEOUT, stream.read_to_string(&mut response)).await??;
    parse_http(&response)
}

/// Returns the node's health if `/health/{route}` answers 200.
pub async fn probe(ip: Ipv4Addr, route: &str) -> Result<Health, String> {
    match get(ip, &format!("/health/{route}")).await {
        Ok((200, body)) => serde_json::from_str(&body).map_err(|error| format!("{ip}: {error} in {body}")),
        Ok((code, body)) => Err(format!("{ip}: {code} {body}")),
        Err(error) => Err(format!("{ip}: {error}")),
    }
}
