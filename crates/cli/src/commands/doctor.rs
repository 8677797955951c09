//! `ferrymq doctor`: reports what the cluster knows to be wrong, and which advertised addresses cannot be reached.

use std::collections::BTreeSet;
use std::future::ready;
use std::net::IpAddr;
use std::time::Duration;

use anyhow::{bail, ensure};
use clap::Args;
use ferrymq_model::parse_duration;
use ferrymq_net::dial;
use ferrymq_proto::admin as pb;
use ferrymq_proto::admin::diagnosis::{Advertised, Finding};
use futures::{StreamExt, stream};
use tokio::time::{Instant, sleep};

use crate::address::Address;
use crate::connection::{Server, answer};
use crate::output::{Output, Progress, counted, escape, sections};

const PROBE_TIMEOUT: Duration = Duration::from_secs(5);
const PROBES_AT_ONCE: usize = 32;
const WAIT_PAUSE: Duration = Duration::from_secs(1);
const UNREACHABLE: &str = "unreachable-address";

const EXAMPLES: &str = "\
Run it where the clients run: it also connects to every address that they are given. It fails if it finds anything.

Examples:
  ferrymq doctor --server mq-1
  ferrymq doctor --wait 5m
  ferrymq doctor --listener outside --json";

#[derive(Args)]
#[command(after_help = EXAMPLES)]
pub struct Doctor {
    /// Connect only to the addresses of this listener
    #[arg(long, value_name = "NAME")]
    listener: Option<String>,
    /// Connect to no advertised address, because clients do not run here. The nodes try them instead
    #[arg(long, conflicts_with = "listener")]
    no_probe: bool,
    /// Look again until nothing is wrong, for at most this long
    #[arg(long, value_name = "DURATION", value_parser = parse_duration)]
    wait: Option<Duration>,
    #[command(flatten)]
    output: Output,
    #[command(flatten)]
    server: Server,
}

pub async fn run(doctor: Doctor) -> anyhow::Result<()> {
    let (start, progress) = (Instant::now(), Progress::new());
    progress.show("asking the cluster".to_owned());
    let diagnosis = loop {
        let examined = doctor.examine().await;
        let trouble = match &examined {
            Ok(diagnosis) => diagnosis.findings.first().map(|finding| finding.problem.clone()),
            Err(cause) => Some(format!("{cause:#}")),
        };
        match trouble.filter(|_| doctor.wait.is_some_and(|wait| start.elapsed() < wait)) {
            Some(trouble) => progress.say(format!("waiting: {trouble}")),
            None => break examined?,
        }
        sleep(WAIT_PAUSE).await;
    };
    drop(progress);
    let probed = diagnosis.advertised.iter().filter(|it| doctor.probes(it)).count();
    doctor.output.show(&diagnosis, || {
        let rank = |finding: &Finding| if finding.critical { "CRITICAL" } else { "WARNING" };
        let verdict = match (&diagnosis.findings[..], probed) {
            ([], 0) => "Nothing is wrong.".to_owned(),
            ([], _) => format!("Nothing is wrong, and all {probed} advertised addresses can be reached from here."),
            (findings, _) => sections(findings.iter().map(|finding| Some(describe(rank(finding), finding)))),
        };
        sections([verdict].into_iter().chain(diagnosis.notices.iter().map(|it| describe("NOTICE", it))).map(Some))
    })?;
    ensure!(diagnosis.findings.is_empty(), "found {}", counted(diagnosis.findings.len() as u64, "problem"));
    Ok(())
}

impl Doctor {
    fn probes(&self, advertised: &Advertised) -> bool {
        !self.no_probe && self.listener.as_ref().is_none_or(|name| *name == advertised.listener)
    }

    async fn examine(&self) -> anyhow::Result<pb::Diagnosis> {
        let api = self.server.connect().await?;
        let mut diagnosis = answer(api.health().diagnose(pb::GroupRequest { group: api.group() }).await)?;
        let probed = Vec::from_iter(diagnosis.advertised.iter().filter(|it| self.probes(it)));
        if let Some(name) = self.listener.as_ref().filter(|_| probed.is_empty() && !diagnosis.advertised.is_empty()) {
            let known = BTreeSet::from_iter(diagnosis.advertised.iter().map(|it| &*it.listener));
            bail!("there is no listener {name}; there are: {}", Vec::from_iter(known).join(", "));
        }
        // An address need only work from where the clients are, whatever the nodes make of it.
        diagnosis.findings.retain(|finding| self.no_probe || finding.kind != UNREACHABLE);
        let probes = stream::iter(probed).map(async |it| Some((it, probe(it, self.server.host()).await.err()?)));
        let failed = probes.buffered(PROBES_AT_ONCE).filter_map(ready).collect::<Vec<_>>().await;
        let whose = |it: &Advertised| (it.group.clone(), it.listener.clone(), it.node_id);
        for failed in failed.chunk_by(|one, other| whose(one.0) == whose(other.0)) {
            let addresses = Vec::from_iter(failed.iter().map(|(it, _)| &*it.address)).join(" and ");
            diagnosis.findings.push(unreachable(failed[0].0, &addresses, &failed[0].1));
        }
        diagnosis.findings.sort_by_key(|finding| !finding.critical);
        Ok(diagnosis)
    }
}

async fn probe(advertised: &Advertised, server: &str) -> Result<(), String> {
    let Address { host, port } = Address::with_port(&advertised.address)?;
    let is_loopback = |host: &str| host == "localhost" || host.parse().is_ok_and(|ip: IpAddr| ip.is_loopback());
    if is_loopback(&host) && server.parse().is_ok_and(|ip: IpAddr| !ip.is_loopback() && !ip.is_unspecified()) {
        return Err("it is a loopback address".to_owned());
    }
    dial::probe((host, port), PROBE_TIMEOUT).await
}

fn unreachable(Advertised { group, node_id, listener, .. }: &Advertised, addresses: &str, cause: &str) -> Finding {
    let (whose, fix) = match node_id {
        Some(node) => (
            format!("node {node}"),
            format!(
                "If node {node} is running, open the port to its clients, or set `advertise` and `advertised_ports` \
                 to what they can reach."
            ),
        ),
        None => (
            "the group address".to_owned(),
            "Check the load balancer, or set `group_address` and `group_ports` to what clients can reach.".to_owned(),
        ),
    };
    Finding {
        kind: UNREACHABLE.to_owned(),
        critical: node_id.is_none(),
        group: group.clone(),
        problem: format!(
            "clients of listener {listener} are sent to {addresses} for {whose}, which cannot be reached from here: {cause}"
        ),
        fix: format!("{fix} If they do not run here, pass --listener or --no-probe."),
    }
}

fn describe(rank: &str, finding: &Finding) -> String {
    let [kind, group, problem, fix] =
        [&finding.kind, &finding.group, &finding.problem, &finding.fix].map(|text| escape::line(text));
    let within = if group.is_empty() { group } else { format!(" in {group}") };
    format!("{rank}: {kind}{within}\n  {problem}\n  Fix: {fix}")
}
