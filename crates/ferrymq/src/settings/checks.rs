//! Rules that span several settings.

use anyhow::{bail, ensure};

use super::{Origin, Report, Settings};

pub(super) fn run(settings: &Settings, report: &mut Report) -> anyhow::Result<()> {
    addresses(settings, report)?;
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
    ensure!(
        settings.tls_certificate.is_some() == settings.tls_key.is_some(),
        "only one of tls.certificate and tls.key is set; set both, or neither for a self-signed certificate"
    );
    Ok(())
}

fn addresses(settings: &Settings, report: &Report) -> anyhow::Result<()> {
    ensure!(
        !settings.listen.is_unspecified() || *report.origin("advertise") != Origin::Default,
        "{}: listen is {}, which clients cannot connect to; also set advertise to the host at which they reach this node",
        report.origin("listen"),
        settings.listen,
    );
    Ok(())
}

fn ports(settings: &Settings, report: &mut Report) -> anyhow::Result<()> {
    let (broker, vip) = (settings.ports.broker, settings.ports.vip);
    ensure!(
        vip != 0,
        "{}: ports.broker is {broker}, which leaves no port 2 below it; raise it or set ports.vip",
        report.origin("ports.broker"),
    );
    let all = settings.ports.all();
    for (index, (key, port)) in all.iter().enumerate() {
        if let Some((other, _)) = all[..index].iter().find(|(_, taken)| taken == port) {
            let (first, second) = (report.origin(other), report.origin(key));
            bail!("{other} ({first}) and {key} ({second}) are both {port}; give each a port of its own");
        }
    }
    if broker.checked_sub(2) != Some(vip) {
        report.warnings.push(format!(
            "ports.vip is {vip}, but clients that use the VIP channel connect 2 below ports.broker, which is {broker}"
        ));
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
    // Not an error: a NAT or a proxy may stand between the members.
    if !own.ends_with(&format!(":{}", ports.peer)) {
        report.warnings.push(format!(
            "peers has this node at {own}, but ports.peer is {}; unless that port is forwarded, make them agree",
            ports.peer
        ));
    }
    Ok(())
}
