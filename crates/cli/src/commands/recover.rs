//! `ferrymq recover`: forces a group from one survivor. It refuses while another member may be running.

use anyhow::ensure;
use clap::Args;
use ferrymq_node::PeerPort;
use ferrymq_node::settings::{Origin, Security, Settings};
use ferrymq_raft::Options;
use ferrymq_raft::offline::Recovery;

use crate::node_flags::NodeFlags;
use crate::offline::{describe_inspection, options_for, with_index};
use crate::output::{confirm, or_dash, print, time};

const EXAMPLES: &str = "\
It takes the flags of `serve`. Those that are left out come from the directory, but --peers needs --node-id too.

Examples:
  See what would be lost; without a terminal, nothing is changed:
    ferrymq recover --data-dir ./data-2

  Go ahead:
    ferrymq recover --data-dir ./data-2 --force";

#[derive(Args)]
#[command(after_help = EXAMPLES)]
pub struct Recover {
    #[command(flatten)]
    node: NodeFlags,
    /// Do not ask for confirmation
    #[arg(long)]
    force: bool,
    /// Go on although a member's peer port takes connections without answering
    #[arg(long)]
    assume_stopped: bool,
}

pub async fn run(arguments: &Recover) -> anyhow::Result<()> {
    let (settings, report) = Settings::load(&arguments.node.sources())?;
    let (recovery, summary) = with_index(|mark, show| Recovery::plan(&settings.data_dir, mark, show))?;
    let Security { peer, needs_tls, .. } = &settings.security;
    let unknown = recovery.check_that_the_group_is_down(&PeerPort::new(peer, *needs_tls)?.dialer()).await?;
    ensure!(
        unknown.is_empty() || arguments.assume_stopped,
        "the group may be running: something takes connections at {}, and does not answer; give this command the \
         node's --config or --set with its peer credential, or stop what runs there. If that is only a proxy, pass \
         --assume-stopped",
        unknown.join(" and ")
    );
    let mut options = options_for(&recovery.found, &settings, &report);
    if *report.origin("peers") == Origin::Default {
        let own = recovery.found.members.iter().find(|member| member.node_id == options.node_id);
        options.peers.extend(own.map(|own| (own.node_id, own.address.clone())));
    }
    print(format!("{}\n\n{}\n", describe_inspection(&recovery.found, summary.as_ref()), losses(&recovery, &options)))?;
    confirm(
        "Are the other members gone for good, and is this the survivor with the highest term and longest log?",
        arguments.force,
    )?;
    recovery.execute(&options)?;
    print(format!(
        "Node {} is now the only voter. Start it with its usual command, and then the others on empty disks: they rejoin \
         by themselves.",
        options.node_id
    ))
}

fn losses(recovery: &Recovery, options: &Options) -> String {
    let (found, end) = (&recovery.found, recovery.cut.unwrap_or(recovery.found.entries.end));
    let mut lines =
        vec![format!("This makes node {} the only voter of {}. What may be lost:", options.node_id, options.group)];
    lines.push(format!(
        "- Whatever the group acknowledged from entry {end} on: messages, offsets, acks, and decisions on transactions. \
         The last write here is from {}. Clients may have seen offsets that will now be given to other messages.",
        or_dash(found.last_millis.map(time))
    ));
    lines.extend(recovery.cut.map(|cut| {
        format!("- That includes {} entries of this log, since entry {cut} cannot be read.", found.entries.end - cut)
    }));
    let blanked: u64 = recovery.blanked.iter().map(|hole| hole.end - hole.start).sum();
    lines.extend((blanked > 0).then(|| {
        format!("- The messages in {blanked} damaged entries. A consumer stops at one until it expires, or its offset is reset.")
    }));
    lines.extend(recovery.rebuilds_index.then(|| "The index is rebuilt from the log at the next start.".to_owned()));
    lines.push("Writes that were never acknowledged, but are in this log, take effect.".to_owned());
    lines.join("\n")
}
