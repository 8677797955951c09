//! Addresses, ports and replicas. DLedger names the members of its group; masters and slaves do not.

use std::collections::BTreeMap;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr};

use super::ledger::Form::{Number, Text};
use super::ledger::{Ledger, Parsed};
use super::reasons::Kind;
use crate::address::Address;
use ferrymq_node::settings::{default_ports, parse_peer};

const GROUP_STEP: &str = "This broker has replicas, and without `peers` a node has none. List the three nodes of \
                          the group, and give each its own node_id.";

struct Member {
    id: u32,
    address: Address,
}

/// The nodes of a group must agree on its name. DLedger asks that only of `dLegerGroup`, and not of `brokerName`.
pub fn name_group(ledger: &mut Ledger) {
    let uses_dledger = ledger.switch("enableDLegerCommitLog") == Some(true);
    let shared = uses_dledger.then(|| ledger.carry("dLegerGroup", Text, "group")).flatten();
    let Some(shared) = shared else { return drop(ledger.carry("brokerName", Text, "group")) };
    let own = ledger.text("brokerName", Text);
    ledger.leave("brokerName", Kind::NotNeeded, "The group is named by dLegerGroup.".to_owned());
    if own.is_some_and(|own| own != shared) {
        ledger.outcome.notes.push(format!(
            "Clients will see the broker name {shared}: all members share dLegerGroup, while their brokerName may \
             differ. If another DLedger group of the cluster has that name too, change `group` on all nodes of one."
        ));
    }
}

/// Returns whether the node listens beyond loopback, or must.
pub fn carry(ledger: &mut Ledger) -> bool {
    // namesrv.conf has the same key for its own port.
    let is_name_server = !ledger.has_any("broker")
        && (ledger.has("enableControllerInNamesrv")
            || ledger.has("kvConfigPath")
            || ledger.text("listenPort", Number("")) == Some(default_ports::NAME.to_string()));
    let port = ledger.carry("listenPort", Number(""), if is_name_server { "ports.name" } else { "ports.broker" });

    let uses_dledger = ledger.switch("enableDLegerCommitLog") == Some(true);
    let own = uses_dledger.then(|| dledger(ledger)).flatten();
    let has_replicas = has_replicas(ledger) || uses_dledger;
    let replication_port = ledger.text("haListenPort", Number(""));
    if own.is_some() {
        ledger.leave("haListenPort", Kind::NotNeeded, "The peer port is the one in dLegerPeers.".to_owned());
    } else if replication_port.is_some_and(|port| port != "0") {
        ledger.carry("haListenPort", Number(""), "ports.peer");
    } else {
        ledger.leave("haListenPort", Kind::NotNeeded, "The peer port follows the broker port.".to_owned());
        // RocketMQ's rule, which keeps apart the brokers of one host.
        if let Some(next) = port.filter(|_| !is_name_server).and_then(|port| port.parse::<u16>().ok()?.checked_add(1)) {
            ledger.imply("listenPort", "ports.peer", next);
        }
    }

    let lacks_peers = has_replicas && own.is_none();
    if lacks_peers {
        let port = ledger.outcome.carried.iter().find(|it| it.to.setting == "ports.peer");
        let port = port.map_or(default_ports::PEER.to_string(), |it| it.to.text.clone());
        let peers = [1, 2, 3].map(|id| format!("{id}=mq-{id}.example.com:{port}")).join(",");
        ledger.require(GROUP_STEP, [("peers", peers), ("node_id", "1".to_owned())]);
    } else if !has_replicas {
        ledger.outcome.notes.push("This is a group of one. For replicas, list three nodes in `peers`.".to_owned());
    }
    addresses(ledger, own.map(|own| own.address.host), lacks_peers)
}

fn has_replicas(ledger: &mut Ledger) -> bool {
    let role = ledger.read("brokerRole", Text, |role| match role {
        "ASYNC_MASTER" => Ok(false),
        "SYNC_MASTER" | "SLAVE" => Ok(true),
        _ => Err("expected ASYNC_MASTER, SYNC_MASTER or SLAVE".to_owned()),
    });
    let is_controlled = ledger.switch("enableControllerMode");
    let has_several = ledger.read("totalReplicas", Number(""), |count| Ok(count != "1"));
    [role, is_controlled, has_several].contains(&Some(true))
}

/// Returns this node, if the file says which it is.
fn dledger(ledger: &mut Ledger) -> Option<Member> {
    let members = ledger.read("dLegerPeers", Text, members);
    let own = ledger.read("dLegerSelfId", Text, |name| {
        let is_listed = members.as_ref().is_none_or(|members| members.contains_key(name));
        is_listed.then(|| name.to_owned()).ok_or("it is not one of dLegerPeers".to_owned())
    });
    let (Some(mut members), Some(own)) = (members, own) else {
        for key in ["dLegerPeers", "dLegerSelfId"] {
            ledger.leave(key, Kind::Instead, "Set peers and node_id. It takes both keys to tell them.".to_owned());
        }
        return None;
    };
    let peers = members.values().map(|Member { id, address }| format!("{id}={address}"));
    ledger.carry_as("dLegerPeers", Text, "peers", |_| Ok(Vec::from_iter(peers).join(",")))?;
    let own = members.remove(&own)?;
    ledger.imply("dLegerSelfId", "node_id", own.id);
    ledger.imply("dLegerPeers", "ports.peer", own.address.port);
    if members.values().any(|other| other.id < own.id && other.address.host == own.address.host) {
        let ports = [
            ("ports.name", default_ports::NAME),
            ("ports.grpc", default_ports::GRPC),
            ("ports.http", default_ports::HTTP),
        ];
        let ports = ports.map(|(setting, first)| (setting, (u32::from(first) + own.id - 1).to_string()));
        ledger.require(
            "Another member is on the same host, so this one needs ports and a directory of its own.",
            ports.into_iter().chain([("data_dir", format!("ferrymq-data/node-{}", own.id))]),
        );
    }
    Some(own)
}

/// `n0-HOST:PORT;n1-HOST:PORT`. Ids follow the names' order, so that the files of all members agree.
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

/// RocketMQ binds every address unless told otherwise, and guesses the one to advertise.
fn addresses(ledger: &mut Ledger, member_host: Option<String>, lacks_peers: bool) -> bool {
    let bound = ledger.carry("bindAddress", Text, "listen").and_then(|ip| ip_of(&ip));
    let advertised = ledger.carry("brokerIP1", Text, "advertise").map(|host| ("brokerIP1", host));
    let is_given = advertised.is_some();
    let reached = advertised.or(member_host.map(|host| ("dLegerPeers", host)));
    if let Some((key, host)) = reached.as_ref().filter(|_| !is_given && bound.is_none_or(|ip| ip.is_unspecified())) {
        ledger.imply(key, "advertise", host);
    }
    let advertise = ("advertise", "mq-1.example.com".to_owned());
    match (bound, reached) {
        (Some(ip), reached) => {
            if ip.is_unspecified() && reached.is_none() {
                ledger.require("Name the host at which clients reach this node.", [advertise]);
            }
            !ip.is_loopback()
        }
        // Binding every address in its place would expose more than the file asks for.
        (None, _) if ledger.has("bindAddress") => false,
        (None, Some((key, host))) => {
            // The advertised address may be that of a NAT, which cannot be bound.
            let listen = match ip_of(&host) {
                Some(ip) if ip.is_loopback() => ip,
                None if host.eq_ignore_ascii_case("localhost") => Ipv4Addr::LOCALHOST.into(),
                Some(IpAddr::V6(_)) => Ipv6Addr::UNSPECIFIED.into(),
                _ => Ipv4Addr::UNSPECIFIED.into(),
            };
            ledger.imply(key, "listen", listen);
            !listen.is_loopback()
        }
        (None, None) if lacks_peers => {
            ledger.require(
                "Let the other nodes and the clients reach this one.",
                [("listen", "0.0.0.0".into()), advertise],
            );
            true
        }
        (None, None) => {
            let note = "The file names no address, so the node listens on loopback. To serve a network, set `listen`.";
            ledger.outcome.notes.push(note.to_owned());
            false
        }
    }
}

fn ip_of(host: &str) -> Option<IpAddr> {
    host.trim_matches(['[', ']']).parse().ok()
}
