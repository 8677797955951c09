//! Imports addresses, ports and replicas. Only DLedger names the members of its group, so others get a step to do.

use std::collections::BTreeMap;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr};

use ferrymq_node::settings::{default_ports, parse_peer};

use super::converter::Form::{Number, Text};
use super::converter::{Converter, Parsed};
use super::reasons::Kind;
use crate::address::Address;

const GROUP_STEP: &str = "This broker has replicas, and without `peers` a node has none. List the three nodes of \
                          the group, and give each its own node_id.";

struct Member {
    id: u32,
    address: Address,
}

/// Names the group. Its nodes must agree on the name, and DLedger asks that of `dLegerGroup` but not of `brokerName`.
pub fn name_group(converter: &mut Converter) {
    let uses_dledger = converter.switch("enableDLegerCommitLog") == Some(true);
    let shared = uses_dledger.then(|| converter.carry("dLegerGroup", Text, "group")).flatten();
    let Some(shared) = shared else { return drop(converter.carry("brokerName", Text, "group")) };
    let own = converter.text("brokerName", Text);
    converter.leave("brokerName", Kind::NotNeeded, "The group is named by dLegerGroup.".to_owned());
    if own.is_some_and(|own| own != shared) {
        converter.outcome.notes.push(format!(
            "Clients will see the broker name {shared}: all members share dLegerGroup, while their brokerName may \
             differ. If another DLedger group of the cluster has that name too, change `group` on all nodes of one."
        ));
    }
}

/// Imports the ports and addresses. Returns whether the node listens beyond loopback, or will have to.
pub fn carry(converter: &mut Converter) -> bool {
    // namesrv.conf has the same key for its own port.
    let is_name_server = !converter.has_any("broker")
        && (converter.has("enableControllerInNamesrv")
            || converter.has("kvConfigPath")
            || converter.text("listenPort", Number("")) == Some(default_ports::NAME.to_string()));
    let port = converter.carry("listenPort", Number(""), if is_name_server { "ports.name" } else { "ports.broker" });

    let uses_dledger = converter.switch("enableDLegerCommitLog") == Some(true);
    let own = uses_dledger.then(|| dledger(converter)).flatten();
    let has_replicas = has_replicas(converter) || uses_dledger;
    let replication_port = converter.text("haListenPort", Number(""));
    if own.is_some() {
        converter.leave("haListenPort", Kind::NotNeeded, "The peer port is the one in dLegerPeers.".to_owned());
    } else if replication_port.is_some_and(|port| port != "0") {
        converter.carry("haListenPort", Number(""), "ports.peer");
    } else {
        converter.leave("haListenPort", Kind::NotNeeded, "The peer port follows the broker port.".to_owned());
        // RocketMQ takes the port after the broker's, which keeps the brokers of one host apart.
        if let Some(next) = port.filter(|_| !is_name_server).and_then(|port| port.parse::<u16>().ok()?.checked_add(1)) {
            converter.imply("listenPort", "ports.peer", next);
        }
    }

    let lacks_peers = has_replicas && own.is_none();
    if lacks_peers {
        let port = converter.outcome.carried.iter().find(|it| it.to.setting == "ports.peer");
        let port = port.map_or(default_ports::PEER.to_string(), |it| it.to.text.clone());
        let peers = [1, 2, 3].map(|id| format!("{id}=mq-{id}.example.com:{port}")).join(",");
        converter.require(GROUP_STEP, [("peers", peers), ("node_id", "1".to_owned())]);
    } else if !has_replicas {
        converter.outcome.notes.push("This is a group of one. For replicas, list three nodes in `peers`.".to_owned());
    }
    addresses(converter, own.map(|own| own.address.host), lacks_peers)
}

fn has_replicas(converter: &mut Converter) -> bool {
    let role = converter.read("brokerRole", Text, |role| match role {
        "ASYNC_MASTER" => Ok(false),
        "SYNC_MASTER" | "SLAVE" => Ok(true),
        _ => Err("expected ASYNC_MASTER, SYNC_MASTER or SLAVE".to_owned()),
    });
    let is_controlled = converter.switch("enableControllerMode");
    let has_several = converter.read("totalReplicas", Number(""), |count| Ok(count != "1"));
    [role, is_controlled, has_several].contains(&Some(true))
}

/// Imports the members of a DLedger group. Returns this node, if the file says which it is.
fn dledger(converter: &mut Converter) -> Option<Member> {
    let members = converter.read("dLegerPeers", Text, members);
    let own = converter.read("dLegerSelfId", Text, |name| {
        let is_listed = members.as_ref().is_none_or(|members| members.contains_key(name));
        is_listed.then(|| name.to_owned()).ok_or("it is not one of dLegerPeers".to_owned())
    });
    let (Some(mut members), Some(own)) = (members, own) else {
        for key in ["dLegerPeers", "dLegerSelfId"] {
            converter.leave(key, Kind::Instead, "Set peers and node_id. It takes both keys to tell them.".to_owned());
        }
        return None;
    };
    let peers = members.values().map(|Member { id, address }| format!("{id}={address}"));
    converter.carry_as("dLegerPeers", Text, "peers", |_| Ok(Vec::from_iter(peers).join(",")))?;
    let own = members.remove(&own)?;
    converter.imply("dLegerSelfId", "node_id", own.id);
    converter.imply("dLegerPeers", "ports.peer", own.address.port);
    if members.values().any(|other| other.id < own.id && other.address.host == own.address.host) {
        let ports = [
            ("ports.name", default_ports::NAME),
            ("ports.grpc", default_ports::GRPC),
            ("ports.http", default_ports::HTTP),
        ];
        let ports = ports.map(|(setting, first)| (setting, (u32::from(first) + own.id - 1).to_string()));
        converter.require(
            "Another member is on the same host, so this one needs ports and a directory of its own.",
            ports.into_iter().chain([("data_dir", format!("ferrymq-data/node-{}", own.id))]),
        );
    }
    Some(own)
}

/// Parses `n0-HOST:PORT;n1-HOST:PORT`. Ids follow the order of the names, so that the files of all members agree.
fn members(text: &str) -> Parsed<BTreeMap<String, Member>> {
    let mut addresses = BTreeMap::new();
    for item in text.split(';').map(str::trim).filter(|item| !item.is_empty()) {
        let (name, address) = item.split_once('-').ok_or("expected NAME-HOST:PORT, with ; between members")?;
        if addresses.insert(name, address).is_some() {
            return Err(format!("{name:?} is listed twice"));
        }
    }
    let member = |(id, (name, address)): (u32, (&str, &str))| {
        let (id, address) = parse_peer(&format!("{id}={address}"))?;
        Ok((name.to_owned(), Member { id, address: Address::with_port(&address)? }))
    };
    (1..).zip(addresses).map(member).collect()
}

/// Sets `listen` and `advertise`. RocketMQ binds every address unless told otherwise, and guesses the one to advertise.
fn addresses(converter: &mut Converter, member_host: Option<String>, lacks_peers: bool) -> bool {
    let bound = converter.carry("bindAddress", Text, "listen").and_then(|ip| ip_of(&ip));
    let advertised = converter.carry("brokerIP1", Text, "advertise").map(|host| ("brokerIP1", host));
    let is_given = advertised.is_some();
    let reached = advertised.or(member_host.map(|host| ("dLegerPeers", host)));
    if let Some((key, host)) = reached.as_ref().filter(|_| !is_given && bound.is_none_or(|ip| ip.is_unspecified())) {
        converter.imply(key, "advertise", host);
    }
    let advertise = ("advertise", "mq-1.example.com".to_owned());
    match (bound, reached) {
        (Some(ip), reached) => {
            if ip.is_unspecified() && reached.is_none() {
                converter.require("Name the host at which clients reach this node.", [advertise]);
            }
            !ip.is_loopback()
        }
        // Binding every address in its place would expose more than the file asks for.
        (None, _) if converter.has("bindAddress") => false,
        (None, Some((key, host))) => {
            // The advertised address may be that of a NAT, which cannot be bound.
            let listen = match ip_of(&host) {
                Some(ip) if ip.is_loopback() => ip,
                None if host.eq_ignore_ascii_case("localhost") => Ipv4Addr::LOCALHOST.into(),
                Some(IpAddr::V6(_)) => Ipv6Addr::UNSPECIFIED.into(),
                _ => Ipv4Addr::UNSPECIFIED.into(),
            };
            converter.imply(key, "listen", listen);
            !listen.is_loopback()
        }
        (None, None) if lacks_peers => {
            converter.require(
                "Let the other nodes and the clients reach this one.",
                [("listen", "0.0.0.0".into()), advertise],
            );
            true
        }
        (None, None) => {
            let note = "The file names no address, so the node listens on loopback. To serve a network, set `listen`.";
            converter.outcome.notes.push(note.to_owned());
            false
        }
    }
}

fn ip_of(host: &str) -> Option<IpAddr> {
    host.trim_matches(['[', ']']).parse().ok()
}
