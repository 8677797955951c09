//! Checks the rules that span several settings. Each error names where the settings involved came from.

use std::net::IpAddr;

use anyhow::{bail, ensure};

use super::{Listener, Origin, Report, Role, Settings};

pub(super) fn run(settings: &Settings, report: &mut Report) -> anyhow::Result<()> {
    for listener in &settings.listeners {
        addresses(settings, listener, report)?;
        vip_port(listener, report)?;
    }
    ports(settings, report)?;
    members(settings, report)?;
    ensure!(
        settings.heartbeat < settings.election_timeout,
        "heartbeat is {:?} ({}) and election_timeout is {:?} ({}), so followers would depose a healthy leader; \
         make election_timeout longer than heartbeat, usually three times as long",
        settings.heartbeat,
        report.origin("heartbeat"),
        settings.election_timeout,
        report.origin("election_timeout"),
    );
    Ok(())
}

fn addresses(settings: &Settings, listener: &Listener, report: &Report) -> anyhow::Result<()> {
    let (listen, advertise) = (listener.key("listen"), listener.key("advertise"));
    ensure!(
        !listener.listen.is_unspecified()
            || *report.origin(&advertise) != Origin::Default
            || settings.role == Role::Name,
        "{}: {listen} is {}, which clients cannot connect to; also set {advertise} to the host at which they reach \
         this node",
        report.origin(&listen),
        listener.listen,
    );
    Ok(())
}

fn vip_port(listener: &Listener, report: &mut Report) -> anyhow::Result<()> {
    let (broker, vip) = (listener.ports.broker, listener.ports.vip);
    let (broker_key, vip_key) = (listener.key("ports.broker"), listener.key("ports.vip"));
    ensure!(
        vip != 0,
        "{}: {broker_key} is {broker}, which leaves no port 2 below it; raise it or set {vip_key}",
        report.origin(&broker_key),
    );
    if broker.checked_sub(2) != Some(vip) {
        report.warnings.push(format!(
            "{vip_key} is {vip}, but clients that use the VIP channel connect 2 below {broker_key}, which is {broker}"
        ));
    }
    Ok(())
}

fn ports(settings: &Settings, report: &Report) -> anyhow::Result<()> {
    let mut all = Vec::from_iter(settings.ports.all().map(|(key, port)| (key.to_owned(), settings.listen, port)));
    for listener in &settings.listeners[1..] {
        all.extend(listener.all_ports().map(|(key, port)| (key, listener.listen, port)));
    }
    let covers = |ip: IpAddr, other: IpAddr| ip == other || ip.is_unspecified() && (ip.is_ipv6() || other.is_ipv4());
    for (index, (key, ip, port)) in all.iter().enumerate() {
        let mut earlier = all[..index].iter();
        if let Some((other, ..)) =
            earlier.find(|(_, at, taken)| taken == port && (covers(*at, *ip) || covers(*ip, *at)))
        {
            let (first, second) = (report.origin(other), report.origin(key));
            bail!("{other} ({first}) and {key} ({second}) are both {port}; give each a port of its own");
        }
    }
    Ok(())
}

fn members(settings: &Settings, report: &mut Report) -> anyhow::Result<()> {
    let Settings { node_id, peers, ports, .. } = settings;
    let Some(own) = peers.get(node_id) else {
        bail!(
            "node_id is {node_id} ({}), but peers ({}) lists only {}; set node_id to one of those, or add this node",
            report.origin("node_id"),
            report.origin("peers"),
            Vec::from_iter(peers.keys().map(u32::to_string)).join(", "),
        );
    };
    // This is only a warning, because a NAT or a proxy may stand between the members.
    if !own.ends_with(&format!(":{}", ports.peer)) {
        report.warnings.push(format!(
            "peers has this node at {own}, but ports.peer is {}; unless that port is forwarded, make them agree",
            ports.peer
        ));
    }
    Ok(())
}
