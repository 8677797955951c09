//! `ferrymq dev`: a cluster on this machine, with no configuration.

mod child;
mod console;
mod plan;
mod probe;
mod roster;

use std::future::ready;
use std::{env, fs, process};

use anyhow::Context;
use ferrymq_net::balancer::{Balancer, HOLD, NodeClose};
use tokio::sync::watch;
use tokio::task::JoinSet;
use tokio_util::sync::CancellationToken;

use self::child::Child;
pub use self::child::stop_with_stdin;
pub use self::plan::{Nodes, Plan};
use self::roster::Roster;
use ferrymq_node::Node;
use ferrymq_node::settings::Settings;

pub async fn run(plan: &Plan, stop: CancellationToken) -> anyhow::Result<()> {
    if plan.members.is_empty() { run_in_process(&plan.settings, stop).await } else { run_group(plan, stop).await }
}

async fn run_in_process(settings: &Settings, stop: CancellationToken) -> anyhow::Result<()> {
    check_ports(settings)?;
    Node::new(settings.clone())?
        .run(stop, || {
            let node = console::node_line(settings.node_id, process::id(), settings.listen, "leader");
            console::print(&format!("{}\n{node}", console::banner(settings, None)));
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
    services.spawn(console::narrate(settings.clone(), members.len(), roster.subscribe()));

    // Asked once, because the answer changes when a rebuild replaces the file.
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
