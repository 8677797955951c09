//! `ferrymq backup` and `ferrymq restore`.

use std::path::PathBuf;

use anyhow::{Context, ensure};
use clap::Args;
use ferrymq_raft::offline::{self, Inspection};

use super::inspect::{describe, with_index};
use super::recover::options_for;
use super::server::Server;
use super::terminal::{Progress, print};
use crate::address::Address;
use crate::cli::NodeFlags;
use crate::settings::{Settings, parse_rate};

pub const BACKUP_EXAMPLES: &str = "\
The backup holds all that the group had acknowledged when the command began. If it is interrupted, run it again.

Examples:
  ferrymq backup ./backups/monday --server mq-1
  ferrymq backup ./backups/monday-b --server mq-1 --group broker-b --rate 200MiB";

pub const RESTORE_EXAMPLES: &str = "\
Run it on one node only. It takes the flags of `serve`, and the group's name from the backup. Start the node with the
same flags, and the other nodes in --peers on empty disks: they join by themselves.

Examples:
  ferrymq restore ./backups/monday --data-dir ./data-1 --node-id 1 --peers 1=mq-1:10912,2=mq-2:10912,3=mq-3:10912";

#[derive(Args)]
pub struct Backup {
    /// An empty directory, or one that an interrupted backup has left
    #[arg(value_name = "DIR")]
    dir: PathBuf,
    #[command(flatten)]
    server: Server,
    /// The peer port to fetch from [default: that of a ready member, and not the leader's if there is another]
    #[arg(long, value_name = "HOST:PORT", value_parser = Address::with_port)]
    peer: Option<Address>,
    /// At most this much a second
    #[arg(long, value_name = "SIZE", default_value = "64MiB", value_parser = parse_rate)]
    rate: usize,
}

#[derive(Args)]
pub struct Restore {
    /// What `ferrymq backup` has written
    #[arg(value_name = "BACKUP")]
    backup: PathBuf,
    #[command(flatten)]
    node: NodeFlags,
}

pub async fn back_up(Backup { dir, server, peer, rate }: Backup) -> anyhow::Result<()> {
    let (address, group) = match peer {
        Some(address) => (address.to_string(), server.group),
        None => {
            let group = server.describe(&mut server.connect().await?).await?;
            let ready = group.members.into_iter().filter(|member| member.ready);
            let source = ready.min_by_key(|member| member.role != "voter");
            let source = source.with_context(|| format!("no member of {} is ready", group.name))?;
            (server.seen_from_here(source.address), Some(group.name))
        }
    };
    let progress = Progress::new();
    offline::back_up(&address, group.as_deref(), &dir, rate as u64, &|count| progress.count(count)).await?;
    drop(progress);
    let (found, summary) = tokio::task::block_in_place(|| with_index(|mark, show| Inspection::of(&dir, mark, show)))?;
    print(describe(&found, summary.as_ref()))?;
    ensure!(
        found.damage.is_empty(),
        "the backup does not read back whole; delete it, and try again with another --peer"
    );
    Ok(())
}

pub fn restore(Restore { backup, node }: &Restore) -> anyhow::Result<()> {
    let (settings, report) = Settings::load(&node.sources())?;
    let options = |found: &Inspection| options_for(found, &settings, &report);
    let (found, summary) = with_index(|mark, show| offline::restore(backup, &settings.data_dir, options, mark, show))?;
    let ferrymq_raft::Options { cluster, group, node_id, .. } = options(&found);
    print(format!(
        "{}\n\nRestored. Start the other nodes on empty disks, and this one with: ferrymq serve --data-dir {} --cluster {cluster} --group {group} --node-id {node_id} ...",
        describe(&found, summary.as_ref()),
        settings.data_dir.display()
    ))
}
