//! Works out the addresses, directories and arguments of the nodes.

use std::net::{IpAddr, Ipv4Addr, SocketAddr};
use std::path::PathBuf;

use anyhow::{Context, ensure};
use ferrymq_node::settings::{Origin, Report, Settings, Sources};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Nodes {
    One = 1,
    Three = 3,
}

#[derive(Debug)]
pub struct Plan {
    /// The settings of the only node, or of the group address.
    pub settings: Settings,
    /// The child processes. There are none when the only node runs in this process.
    pub(super) members: Vec<Member>,
}

/// A node that runs as a child process.
#[derive(Clone, Debug)]
pub(super) struct Member {
    pub id: u32,
    pub ip: IpAddr,
    pub arguments: Vec<String>,
    pub log: PathBuf,
}

impl Plan {
    pub fn new(nodes: Nodes, sources: &Sources) -> anyhow::Result<(Self, Report)> {
        let count = nodes as u32;
        let defaults = vec![("data_dir", format!("ferrymq-data/dev-{count}"))];
        let chosen_by_dev: &[&str] = match nodes {
            Nodes::One => &["role", "peers"],
            Nodes::Three => &["role", "node_id", "peers", "control", "advertise", "group_address"],
        };
        if nodes == Nodes::Three {
            // This comes first. Otherwise `--listen 0.0.0.0` would ask for an `advertise`, which `dev` then refuses.
            let listen = sources.flags.iter().find(|(key, _)| *key == "listen").and_then(|(_, ip)| ip.parse().ok());
            listen.map(|listen| address_after(listen, count)).transpose()?;
        }
        let (settings, report) = Settings::load(&Sources { defaults, ..sources.clone() })?;
        for key in chosen_by_dev {
            let origin = report.origin(key);
            ensure!(
                *origin == Origin::Default,
                "{origin}: `dev --nodes {count}` chooses {key} itself; leave it out, or use `ferrymq serve`"
            );
        }
        let members = if nodes == Nodes::One { Vec::new() } else { members(&settings, count, &sources.sets)? };
        Ok((Self { settings, members }, report))
    }
}

fn members(settings: &Settings, count: u32, sets: &[String]) -> anyhow::Result<Vec<Member>> {
    let ips =
        (1..=count).map(|id| Ok((id, address_after(settings.listen, id)?))).collect::<anyhow::Result<Vec<_>>>()?;
    let peer = |(id, ip): &(u32, IpAddr)| format!("{id}={}", SocketAddr::new(*ip, settings.ports.peer));
    let peers = Vec::from_iter(ips.iter().map(peer)).join(",");
    let member = |(id, ip)| {
        let data_dir = settings.data_dir.join(format!("node-{id}"));
        let mut arguments = vec![
            "serve".to_owned(),
            "--stop-with-stdin".to_owned(),
            format!("--data-dir={}", data_dir.display()),
            format!("--listen={ip}"),
            format!("--group-address={}", settings.listen),
            format!("--node-id={id}"),
            format!("--peers={peers}"),
        ];
        arguments.extend((settings.security.allow_anonymous == Some(true)).then(|| "--allow-anonymous".to_owned()));
        arguments.extend(sets.iter().map(|set| format!("--set={set}")));
        Member { id, ip, arguments, log: data_dir.with_extension("log") }
    };
    Ok(ips.into_iter().map(member).collect())
}

fn address_after(listen: IpAddr, steps: u32) -> anyhow::Result<IpAddr> {
    let address = match listen {
        IpAddr::V4(listen) if listen.is_loopback() => Some(Ipv4Addr::from_bits(listen.to_bits() + steps)),
        _ => None,
    };
    address.filter(Ipv4Addr::is_loopback).map(IpAddr::V4).with_context(|| {
        format!(
            "three nodes take the three loopback addresses after the listen address, and {listen} has none; \
             pass one such as --listen 127.0.0.1"
        )
    })
}

#[cfg(test)]
mod tests {
    use clap::Parser;

    use super::*;
    use crate::commands::{Cli, Command};

    fn plan(nodes: Nodes, listen: &str, set: &str) -> Result<Plan, String> {
        let sources = Sources { flags: vec![("listen", listen.into())], sets: vec![set.into()], ..Sources::default() };
        Plan::new(nodes, &sources).map(|(plan, _)| plan).map_err(|error| error.to_string())
    }

    #[test]
    fn children_form_a_group_behind_the_listen_address() {
        let member = plan(Nodes::Three, "127.0.5.1", "ports.peer=7000").unwrap().members.remove(1);
        let command = Cli::parse_from(["ferrymq".to_owned()].into_iter().chain(member.arguments)).command;
        let Command::Serve(serve) = command else { panic!("not serve") };
        let (child, _) =
            Settings::load(&Sources { file: None, environment: Vec::new(), ..serve.node.sources() }).unwrap();

        assert!(serve.stop_with_stdin);
        assert_eq!((child.node_id, child.advertise.as_str(), child.ports.peer), (2, "127.0.5.3", 7000));
        assert_eq!(child.group_address.as_deref(), Some("127.0.5.1"));
        assert_eq!(child.control, ["127.0.5.2:7000", "127.0.5.3:7000", "127.0.5.4:7000"]);
        assert_eq!(child.data_dir, PathBuf::from("ferrymq-data/dev-3/node-2"));
        assert_eq!(member.log, PathBuf::from("ferrymq-data/dev-3/node-2.log"));
    }

    #[test]
    fn one_node_may_listen_anywhere() {
        let plan = plan(Nodes::One, "0.0.0.0", "advertise=laptop").unwrap();
        assert_eq!(plan.settings.data_dir, PathBuf::from("ferrymq-data/dev-1"));
        assert!(plan.members.is_empty());
    }

    #[test]
    fn three_nodes_refuse_what_cannot_work() {
        for listen in ["0.0.0.0", "::1", "192.0.2.1", "127.255.255.254"] {
            assert!(plan(Nodes::Three, listen, "group=g").unwrap_err().contains("--listen 127.0.0.1"), "{listen}");
        }
        assert!(plan(Nodes::Three, "127.0.0.1", "advertise=a").unwrap_err().contains("chooses advertise itself"));
    }
}
