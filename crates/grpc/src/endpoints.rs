//! Chooses the addresses in a route, so that the client that asks can dial them.

use std::collections::BTreeMap;
use std::convert::Infallible;
use std::net::IpAddr;
use std::time::Duration;

use ferrymq_control::{Control, Routes};
use parking_lot::Mutex;

use crate::api::{Address, AddressScheme, Endpoints};

/// The prefix that makes Node's joined list of addresses a target that its gRPC library can dial.
const NODE_LIST_PREFIX: &str = "ipv4:";
const NOTE_INTERVAL: Duration = Duration::from_secs(1);

/// The addresses that each group advertises. A dead voter stays, because SDKs key their streams on the whole list.
#[derive(Default)]
pub(crate) struct Members(Mutex<BTreeMap<String, Advertised>>);

#[derive(Clone, Default)]
struct Advertised {
    group_address: Option<Address>,
    nodes: BTreeMap<u32, Address>,
    first: u32,
}

/// What is known of the client that asks for a route.
#[derive(Clone, Copy)]
pub(crate) struct RouteQuery<'a> {
    pub access_point: Option<&'a Endpoints>,
    pub is_node: bool,
    /// The group that it is connected to.
    pub group: &'a str,
}

impl Members {
    pub async fn keep_noting(&self, control: &Control, listener: &str) -> Infallible {
        loop {
            self.note(&control.routes(listener));
            tokio::time::sleep(NOTE_INTERVAL).await;
        }
    }

    pub fn note(&self, routes: &Routes) {
        let mut groups = self.0.lock();
        groups.retain(|name, _| routes.groups.contains_key(name));
        for (name, grpc) in routes.groups.iter().filter_map(|(name, group)| Some((name, group.grpc.as_ref()?))) {
            let known = groups.entry(name.clone()).or_default();
            known.group_address = grpc.group_address.as_deref().and_then(parse);
            known.nodes.extend(grpc.nodes.iter().filter_map(|(&id, address)| Some((id, parse(address)?))));
            known.nodes.retain(|id, _| grpc.voters.contains(id));
            known.first = grpc.first;
        }
    }

    /// Returns `None` for a group that serves no gRPC.
    pub fn endpoints(&self, group: &str, query: RouteQuery<'_>) -> Option<Endpoints> {
        let groups = self.0.lock();
        let advertised = groups.get(group)?;
        let is_advertised = |given: &Address| {
            let mut all = groups.values().flat_map(|group| group.nodes.values().chain(&group.group_address));
            let host = given.host.trim_start_matches(NODE_LIST_PREFIX);
            all.any(|known| known.port == given.port && known.host.eq_ignore_ascii_case(host))
        };
        let own = query.access_point.filter(|given| group == query.group && !given.addresses.is_empty());
        // The client has come through a mapped port or a name of its own, and may reach nothing else.
        if let Some(own) = own.filter(|own| !own.addresses.iter().all(is_advertised)) {
            return Some(own.clone());
        }
        let addresses = match &advertised.group_address {
            Some(address) => vec![address.clone()],
            None => advertised.nodes.values().cloned().collect(),
        };
        let first = advertised.nodes.get(&advertised.first).and_then(|first| list(vec![first.clone()], query.is_node));
        list(addresses, query.is_node).or(own.cloned()).or(first)
    }
}

/// Returns `None` if the SDK could not dial such a list.
fn list(mut addresses: Vec<Address>, is_node: bool) -> Option<Endpoints> {
    let scheme = scheme_of(addresses.first()?);
    if addresses.len() > 1 {
        let is_uniform = addresses.iter().all(|address| scheme_of(address) == scheme);
        match scheme {
            AddressScheme::IPv4 if is_uniform && is_node => addresses[0].host.insert_str(0, NODE_LIST_PREFIX),
            AddressScheme::IPv4 | AddressScheme::IPv6 if is_uniform && !is_node => {}
            _ => return None,
        }
    }
    Some(Endpoints { scheme: scheme.into(), addresses })
}

fn scheme_of(address: &Address) -> AddressScheme {
    match address.host.parse() {
        Ok(IpAddr::V4(_)) => AddressScheme::IPv4,
        Ok(IpAddr::V6(_)) => AddressScheme::IPv6,
        Err(_) => AddressScheme::DomainName,
    }
}

fn parse(address: &str) -> Option<Address> {
    let (host, port) = address.rsplit_once(':')?;
    Some(Address { host: host.trim_matches(['[', ']']).to_owned(), port: port.parse().ok()? })
}

#[cfg(test)]
mod tests {
    use super::*;

    fn route(group_address: Option<&str>, nodes: &[&str], access_point: &[&str], is_node: bool) -> String {
        let addresses = |texts: &[&str]| Vec::from_iter(texts.iter().map(|text| parse(text).unwrap()));
        let advertised = Advertised {
            group_address: group_address.and_then(parse),
            nodes: (1..).zip(addresses(nodes)).collect(),
            first: 1,
        };
        let members = Members(Mutex::new([("a".to_owned(), advertised)].into()));
        let access_point = Endpoints { scheme: 1, addresses: addresses(access_point) };
        let found = members.endpoints("a", RouteQuery { access_point: Some(&access_point), is_node, group: "a" });
        Vec::from_iter(found.unwrap().addresses.iter().map(|it| format!("{}:{}", it.host, it.port))).join(",")
    }

    #[test]
    fn a_route_is_one_that_the_client_can_dial() {
        let ips = ["10.0.0.1:81", "10.0.0.2:82"];
        assert_eq!(route(Some("front:81"), &ips, &["10.0.0.2:82"], false), "front:81");
        assert_eq!(route(None, &ips, &["10.0.0.2:82"], false), "10.0.0.1:81,10.0.0.2:82");
        assert_eq!(route(None, &ips, &[], true), "ipv4:10.0.0.1:81,10.0.0.2:82");
        assert_eq!(route(Some("front:81"), &ips, &["10.0.0.2:9000"], false), "10.0.0.2:9000");
        assert_eq!(route(None, &ips, &["localhost:81"], false), "localhost:81");
        assert_eq!(route(None, &["one:81", "two:81"], &["two:81"], false), "two:81");
        assert_eq!(route(None, &["one:81", "two:81"], &[], false), "one:81");
    }
}
