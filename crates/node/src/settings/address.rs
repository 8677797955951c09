//! Hosts and addresses as values of settings.

use std::collections::BTreeMap;
use std::net::{IpAddr, Ipv6Addr};

use super::kinds::{Kind, Parsed, Text, quoted, split_list};

const HOST_LEN_MAX: usize = 253;

pub(super) const IP: Text<IpAddr> = Text { accepts: "an IP address without a port", parse: parse_ip };
pub(super) const HOST: Text<String> = Text { accepts: "a host name or IP address without a port", parse: parse_host };
pub(super) const ADDRESS: Text<String> = Text { accepts: "`HOST:PORT`", parse: parse_address };

/// Spells `HOST:PORT`, with brackets around an IPv6 address.
pub fn host_port(host: &str, port: u16) -> String {
    if host.parse::<Ipv6Addr>().is_ok() { format!("[{host}]:{port}") } else { format!("{host}:{port}") }
}

fn parse_ip(text: &str) -> Parsed<IpAddr> {
    let bare = text.strip_prefix('[').and_then(|text| text.strip_suffix(']')).unwrap_or(text);
    bare.parse().map_err(|_| format!("{text:?} is not an address such as 127.0.0.1, 0.0.0.0 or ::1"))
}

/// Parses a host that others connect to, into one spelling so that equal hosts compare equal.
fn parse_host(text: &str) -> Parsed<String> {
    let is_label = |label: &str| {
        (1..=63).contains(&label.len()) && label.bytes().all(|c| c.is_ascii_alphanumeric() || b"-_".contains(&c))
    };
    let is_name = text.len() <= HOST_LEN_MAX
            && text.strip_suffix('.').unwrap_or(text).split('.').all(is_label)
            // Otherwise a mistyped IPv4 address would pass for a name.
            && !text.bytes().all(|c| c.is_ascii_digit() || c == b'.');
    match parse_ip(text) {
        Ok(ip) if ip.is_unspecified() => Err(format!("nobody can connect to {text:?}")),
        Ok(ip) => Ok(ip.to_string()),
        Err(_) if is_name => Ok(text.to_ascii_lowercase()),
        Err(_) => Err(format!("{text:?} is not a host")),
    }
}

fn parse_address(text: &str) -> Parsed<String> {
    let Some((host, port)) = text.rsplit_once(':').filter(|_| !text.ends_with(']')) else {
        return Err(format!("{text:?} has no port"));
    };
    if host.parse::<Ipv6Addr>().is_ok() || text.parse::<Ipv6Addr>().is_ok() {
        return Err(format!("{text:?} needs brackets and a port, as in [::1]:10912"));
    }
    match port.parse() {
        Ok(port @ 1..) => Ok(host_port(&parse_host(host)?, port)),
        _ => Err(format!("{text:?} does not end in a port from 1 to 65535")),
    }
}

/// One member of a group, as `ID=HOST:PORT`.
pub fn parse_peer(text: &str) -> Parsed<(u32, String)> {
    match text.split_once('=').map(|(id, address)| (id.trim().parse(), address)) {
        Some((Ok(id @ 1..), address)) => Ok((id, parse_address(address.trim())?)),
        _ => Err(format!("{text:?} does not start with a node id of 1 or more")),
    }
}

/// The members of a group by node id.
pub(super) struct Peers;

impl Kind for Peers {
    type Value = BTreeMap<u32, String>;

    fn accepts(&self) -> String {
        "a list, each item `ID=HOST:PORT`".to_owned()
    }

    fn parse(&self, text: &str) -> Parsed<Self::Value> {
        self.parse_items(&split_list(text))
    }

    fn parse_items(&self, items: &[String]) -> Parsed<Self::Value> {
        let mut peers = BTreeMap::new();
        for item in items {
            let (id, address) = parse_peer(item)?;
            if let Some((other, _)) = peers.iter().find(|(other, taken)| **other != id && **taken == address) {
                return Err(format!("nodes {other} and {id} are both at {address}"));
            }
            if peers.insert(id, address).is_some() {
                return Err(format!("node {id} is listed twice"));
            }
        }
        if peers.is_empty() { Err("the list is empty".to_owned()) } else { Ok(peers) }
    }

    fn show(&self, peers: &Self::Value) -> String {
        format!("[{}]", Vec::from_iter(peers.iter().map(|(id, address)| quoted(format!("{id}={address}")))).join(", "))
    }
}
