//! The address of a server, as people type it on the command line and as routes hold it.

use std::fmt;
use std::net::Ipv6Addr;

use ferrymq_node::settings::{default_ports, host_port};
use serde::{Serialize, Serializer};

/// A host name or IP address, and a port. A name is resolved at each connect.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Address {
    pub host: String,
    pub port: u16,
}

impl Address {
    pub fn name_server(text: &str) -> Result<Self, String> {
        Self::with_default_port(text, default_ports::NAME)
    }

    /// Reads `HOST` or `HOST:PORT`. An IPv6 address needs brackets to take a port.
    pub fn with_default_port(text: &str, port: u16) -> Result<Self, String> {
        if text.contains(':') && !text.ends_with(']') && text.parse::<Ipv6Addr>().is_err() {
            Self::with_port(text)
        } else {
            Self::new(text, port)
        }
    }

    /// Reads `HOST:PORT`. The last colon divides the two, since routes may hold IPv6 addresses without brackets.
    pub fn with_port(text: &str) -> Result<Self, String> {
        let (host, port) = text.rsplit_once(':').ok_or("expected HOST:PORT, such as 127.0.0.1:10911")?;
        let port = port.parse().ok().filter(|&port| port != 0).ok_or("the port must be a number from 1 to 65535")?;
        Self::new(host, port)
    }

    fn new(host: &str, port: u16) -> Result<Self, String> {
        let host = host.strip_prefix('[').and_then(|host| host.strip_suffix(']')).unwrap_or(host);
        let is_name =
            !host.is_empty() && host.bytes().all(|byte| byte.is_ascii_alphanumeric() || b".-_".contains(&byte));
        if !is_name && host.parse::<Ipv6Addr>().is_err() {
            return Err(format!("{host:?} is not one host name or IP address"));
        }
        Ok(Self { host: host.to_owned(), port })
    }
}

impl fmt::Display for Address {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str(&host_port(&self.host, self.port))
    }
}

impl Serialize for Address {
    fn serialize<S: Serializer>(&self, out: S) -> Result<S::Ok, S::Error> {
        out.collect_str(self)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_name_server_has_a_default_port() {
        for (text, expected) in [
            ("mq.example", "mq.example:9876"),
            ("127.0.0.1:7", "127.0.0.1:7"),
            ("::1", "[::1]:9876"),
            ("[::1]", "[::1]:9876"),
            ("[::1]:7", "[::1]:7"),
        ] {
            assert_eq!(Address::name_server(text).unwrap().to_string(), expected);
        }
        for text in ["", ":7", "a:", "a:0", "a:65536", "a:1;b:2", "http://a:1", "[::1"] {
            assert!(Address::name_server(text).is_err(), "{text}");
        }
    }

    #[test]
    fn a_broker_needs_its_port() {
        assert_eq!(Address::with_port("0:0:0:0:0:0:0:1:10911").unwrap().port, 10911);
        assert!(Address::with_port("localhost").is_err());
    }
}
