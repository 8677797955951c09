//! `ferrymq restore`: makes a data directory from a backup.

mod overdue;

use std::path::{Path, PathBuf};

use clap::Args;
use ferrymq_node::settings::Settings;
use ferrymq_raft::offline::{self, Inspection};

use self::overdue::Overdue;
use crate::node_flags::NodeFlags;
use crate::offline::{describe_inspection, inspection_json, options_for, with_index};
use crate::output::Output;

const EXAMPLES: &str = "\
Run it on one node only. It takes the flags of `serve`, and the group's name from the backup. Start the node with the
same flags, and the other nodes in --peers on empty disks: they join by themselves.

Examples:
  ferrymq restore ./backups/monday --data-dir ./data-1 --node-id 1 --peers 1=mq-1:10912,2=mq-2:10912,3=mq-3:10912";

#[derive(Args)]
#[command(after_help = EXAMPLES)]
pub struct Restore {
    /// A directory that `ferrymq backup` has written
    #[arg(value_name = "BACKUP")]
    backup: PathBuf,
    #[command(flatten)]
    output: Output,
    #[command(flatten)]
    node: NodeFlags,
}

pub fn run(Restore { backup, output, node }: &Restore) -> anyhow::Result<()> {
    let (settings, report) = Settings::load(&node.sources())?;
    let options = |found: &Inspection| options_for(found, &settings, &report);
    let (policy, mut overdue) = (ferrymq_node::options::policy(&settings), Overdue::default());
    let (found, summary) = with_index(|mark, show| {
        let mut check = |dir: &Path| {
            let checked = mark(dir)?;
            overdue = Overdue::count(dir, &policy)?;
            Ok(checked)
        };
        offline::restore(backup, &settings.data_dir, options, &mut check, show)
    })?;
    let ferrymq_raft::Options { cluster, group, node_id, .. } = options(&found);
    let mut facts = inspection_json(&found, summary.as_ref());
    facts["past_their_age"] = serde_json::json!(overdue);
    output.show(&facts, || {
        format!(
            "{}\n\n{}Restored. Start the other nodes on empty disks, and this one with:\n  \
             ferrymq serve --data-dir {} --cluster {cluster} --group {group} --node-id {node_id} ...",
            describe_inspection(&found, summary.as_ref()),
            overdue.describe(&policy, found.last_millis),
            settings.data_dir.display()
        )
    })
}
