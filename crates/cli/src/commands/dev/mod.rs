//! `ferrymq dev`: a cluster on this machine, with no configuration.

mod announce;
mod child;
mod plan;
mod probe;
mod roster;

use std::future::ready;
use std::{env, fs, process};

use anyhow::Context;
use clap::Args;
use clap::builder::{PossibleValuesParser, TypedValueParser};
use ferrymq_net::balancer::{Balancer, HOLD, NodeClose};
use ferrymq_node::Node;
use ferrymq_node::settings::{LogFormat, Settings};
use tokio::sync::watch;
use tokio::task::JoinSet;
use tokio_util::sync::CancellationToken;

use self::child::Child;
use self::plan::{Nodes, Plan};
use self::roster::Roster;
use crate::{logging, node_flags};

const EXAMPLES: &str = "\
Examples:
  One node:
    ferrymq dev

  Three processes behind one address; kill any of them to watch a failover:
    ferrymq dev --nodes 3

  A second cluster beside the first:
    ferrymq dev --nodes 3 --listen 127.0.1.1 --data-dir ./second --set topic.auto_create=false";

#[derive(Args)]
#[command(after_help = EXAMPLES)]
pub struct Dev {
    /// One node in this process, or three processes behind a group address
    #[arg(long, value_name = "COUNT", default_value = "1", value_parser = nodes())]
    nodes: Nodes,
    /// The address for clients; three nodes also take the next three [default: 127.0.0.1]
    #[arg(long, value_name = "IP")]
    listen: Option<String>,
    /// Where the data is kept from run to run [default: ferrymq-data/dev-COUNT]
    #[arg(long, value_name = "DIR")]
    data_dir: Option<String>,
    /// Serve clients that have no credentials, even off loopback or once there are users
    #[arg(long)]
    allow_anonymous: bool,
    /// Change a setting on every node; may be repeated (`ferrymq serve --check` lists them)
    #[arg(long = "set", value_name = "KEY=VALUE")]
    sets: Vec<String>,
}

fn nodes() -> impl TypedValueParser<Value = Nodes> {
    PossibleValuesParser::new(["1", "3"]).map(|count| if count == "1" { Nodes::One } else { Nodes::Three })
}

pub async fn run(Dev { nodes, listen, data_dir, allow_anonymous, sets }: Dev) -> anyhow::Result<()> {
    let sources = node_flags::sources(&sets, &[("listen", &listen), ("data_dir", &data_dir)], allow_anonymous);
    let checked = Plan::new(nodes, &sources).and_then(|(plan, mut report)| {
        plan.settings.check_exposure(&mut report)?;
        Ok((plan, report))
    });
    let (plan, report) = checked.inspect_err(|_| logging::fail_in(LogFormat::asked_for(&sources)))?;
    let stop = crate::process::prepare_for_node(&plan.settings, &report)?;
    if plan.members.is_empty() { run_in_process(&plan.settings, stop).await } else { run_group(&plan, stop).await }
}

async fn run_in_process(settings: &Settings, stop: CancellationToken) -> anyhow::Result<()> {
    check_ports(settings)?;
    Node::new(settings.clone())?
        .run(stop, || {
            let node = announce::node_line(settings.node_id, process::id(), settings.listen, "leader");
            announce::print(&format!("{}\n{node}", announce::banner(settings, None)));
        })
        .await
}

async fn run_group(plan: &Plan, stop: CancellationToken) -> anyhow::Result<()> {
    let Plan { settings, members } = plan;
    let roster = watch::Sender::new(Roster::default());

    let mut services = JoinSet::new();
    let ports = settings.ports;
    for (port, node_close) in [
        (ports.name, NodeClose::Reset),
        (ports.broker, NodeClose::Reset),
        (ports.vip, NodeClose::Reset),
        (ports.grpc, NodeClose::Reset),
        (ports.http, NodeClose::Forward),
    ] {
        let roster = roster.subscribe();
        let ready_nodes = move || ready(roster.borrow().ready().iter().map(|(_, process)| process.ip).collect());
        services.spawn(Balancer { ready_nodes, port, node_close, hold: HOLD }.serve(settings.bind(port)?));
    }
    for member in members {
        check_ports(&Settings { listen: member.ip, ..settings.clone() })?;
    }
    fs::create_dir_all(&settings.data_dir)
        .with_context(|| format!("cannot create {}; pass another --data-dir", settings.data_dir.display()))?;
    services.spawn(announce::narrate(settings.clone(), members.len(), roster.subscribe()));

    // This is asked only once, because the answer changes when a rebuild replaces the file.
    let program = env::current_exe().context("cannot find this program's file")?;
    let mut children = JoinSet::new();
    for member in members {
        let child =
            Child { program: program.clone(), member: member.clone(), http_port: ports.http, roster: roster.clone() };
        children.spawn(child.supervise(stop.clone()));
    }
    let mut result = Ok(());
    while let Some(ended) = children.join_next().await {
        stop.cancel();
        result = result.and(ended?);
    }
    result
}

/// Fails before anything is written, and before another server's health could be taken for a node's.
fn check_ports(settings: &Settings) -> anyhow::Result<()> {
    settings.ports.all().into_iter().try_for_each(|(_, port)| settings.bind(port).map(drop))
}
