//! A star of network namespaces. The harness is at its centre: it routes between the nodes, and drops or slows what it
//! likes.

use std::fs;
use std::net::Ipv4Addr;
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicU32, Ordering};

use ferrymq_tests::PEER_PORT;

use super::run;

pub(super) fn become_router() {
    run("ip link set lo up", &[]);
    fs::write("/proc/sys/net/ipv4/ip_forward", "1").expect("cannot turn on forwarding in the test's namespace");
}

fn link_to(host: Ipv4Addr) -> String {
    format!("host{}", host.octets()[2])
}

pub(super) struct Host {
    pub ip: Ipv4Addr,
    namespace: PathBuf,
}

impl Host {
    pub fn new(number: u8, folder: &Path) -> Self {
        let (router, ip) = (Ipv4Addr::new(10, 0, number, 1), Ipv4Addr::new(10, 0, number, 2));
        let (namespace, link) = (folder.join("net"), link_to(ip));
        fs::write(&namespace, "").expect("cannot create a namespace's file");
        let option = format!("--net={}", namespace.display());
        run("unshare", &[&option, &"true"]);
        run(&format!("ip link add name {link} up type veth peer name eth0 netns"), &[&namespace]);
        run(&format!("ip address add {router}/24 dev {link}"), &[]);
        let set_up = format!(
            "ip link set lo up && ip link set eth0 up && ip address add {ip}/24 dev eth0 && \
             ip route add default via {router}"
        );
        run("nsenter", &[&option, &"sh", &"-c", &set_up]);
        Self { ip, namespace }
    }

    pub fn wrapper(&self) -> Vec<String> {
        vec!["nsenter".to_owned(), format!("--net={}", self.namespace.display())]
    }
}

/// Which packets are dropped.
#[derive(Clone, Copy, Debug)]
pub enum Rule {
    Between(Ipv4Addr, Ipv4Addr),
    /// Every packet from the first to the second.
    Towards(Ipv4Addr, Ipv4Addr),
    /// The first cannot call the second, which can still call it.
    Calls(Ipv4Addr, Ipv4Addr),
    /// Drops a share of the packets from and to a node, including those of its clients.
    Percent(Ipv4Addr, u32),
}

impl Rule {
    fn matches(self) -> Vec<String> {
        let towards = |from, to| format!("ip saddr {from} ip daddr {to}");
        match self {
            Self::Between(one, other) => vec![towards(one, other), towards(other, one)],
            Self::Towards(from, to) => vec![towards(from, to)],
            Self::Calls(from, to) => vec![format!("{} tcp dport {PEER_PORT}", towards(from, to))],
            Self::Percent(ip, percent) => {
                ["saddr", "daddr"].map(|end| format!("ip {end} {ip} numgen random mod 100 < {percent}")).into()
            }
        }
    }
}

/// An nftables table. Several can be in force at once.
#[must_use]
pub struct Filter(String);

impl Filter {
    pub fn add(rules: impl IntoIterator<Item = Rule>) -> Self {
        static COUNT: AtomicU32 = AtomicU32::new(0);
        let name = format!("fault{}", COUNT.fetch_add(1, Ordering::Relaxed));
        let rules = String::from_iter(rules.into_iter().flat_map(Rule::matches).map(|it| it + " counter drop; "));
        // The output hook is avoided, because it would tell a client's socket that its packet is lost.
        let chains =
            ["forward", "input"].map(|hook| format!("chain {hook} {{ type filter hook {hook} priority 0; {rules}}}; "));
        run("nft", &[&format!("table ip {name} {{ {}}}", chains.concat())]);
        Self(name)
    }

    /// Removes the table, and returns how many packets it has dropped.
    pub fn remove(self) -> u64 {
        let listing = run("nft list table ip", &[&self.0]);
        run("nft delete table ip", &[&self.0]);
        listing.split("packets ").skip(1).filter_map(|rest| rest.split(' ').next()?.parse::<u64>().ok()).sum()
    }
}

/// A narrow queue for the packets that some hosts send to one. A host has one at a time.
#[must_use]
pub struct Throttle(String);

impl Throttle {
    pub fn add(from: impl IntoIterator<Item = Ipv4Addr>, to: Ipv4Addr, kilobytes_a_second: u32) -> Self {
        let link = link_to(to);
        // Packets that no filter puts in a class pass at full speed.
        run(&format!("tc qdisc add dev {link} root handle 1: htb"), &[]);
        run(&format!("tc class add dev {link} parent 1: classid 1:1 htb rate {kilobytes_a_second}kbps"), &[]);
        for ip in from {
            run(&format!("tc filter add dev {link} parent 1: protocol ip u32 match ip src {ip} flowid 1:1"), &[]);
        }
        Self(link)
    }

    /// Returns how often a packet has had to wait.
    pub fn remove(self) -> u64 {
        let listing = run("tc -statistics qdisc show dev", &[&self.0]);
        run(&format!("tc qdisc delete dev {} root", self.0), &[]);
        listing.split("overlimits ").skip(1).filter_map(|rest| rest.split(' ').next()?.parse::<u64>().ok()).sum()
    }
}
