//! `ferrymq restore`: makes a data directory from a backup.

use std::path::{Path, PathBuf};
use std::time::Duration;

use clap::Args;
use ferrymq_broker::Policy;
use ferrymq_model::Timestamp;
use ferrymq_node::settings::Settings;
use ferrymq_raft::GAP_MIN;
use ferrymq_raft::offline::{self, Inspection};
use ferrymq_state::State;

use crate::node_flags::NodeFlags;
use crate::offline::{describe_inspection, inspection_json, options_for, with_index};
use crate::output::{Output, counted, now_millis};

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

/// What has outlived its time in a backup.
#[derive(Clone, Copy, Default, serde::Serialize)]
struct Overdue {
    /// The number of messages that are older than `retention.age`.
    messages: u64,
    /// The number of open transactions that are older than `transaction.max_age`.
    open_transactions: u64,
}

impl Overdue {
    /// Counts them in the index in `dir`.
    fn count(dir: &Path, policy: &Policy) -> Result<Self, ferrymq_state::Error> {
        let state = State::open_read_only(dir)?;
        let since = |age_millis| Timestamp(now_millis().saturating_sub(age_millis));
        let (messages, since) = (state.stored_before(since(policy.age_millis))?, since(policy.half_age_max_millis));
        let mut halves = state.halves();
        let open_transactions =
            halves.try_fold(0, |count, it| it.map(|(_, it)| count + u64::from(it.stored_millis < since.0)))?;
        Ok(Self { messages, open_transactions })
    }

    /// Says what will become of them, in a backup whose last entry was written at `last_millis`.
    fn describe(&self, policy: &Policy, last_millis: Option<u64>) -> String {
        let gap =
            last_millis.map_or(Duration::ZERO, |millis| Duration::from_millis(now_millis().saturating_sub(millis)));
        let grace = Duration::from_secs(if gap > GAP_MIN { gap.as_secs().min(policy.grace_millis / 1000) } else { 0 });
        let kept = match grace.is_zero() {
            true => "The backup is too new for a grace, or retention.grace is 0".to_owned(),
            false => format!("Everything is kept for {} after the start", humantime::format_duration(grace)),
        };
        let (age, mut lines) = (humantime::format_duration(Duration::from_millis(policy.age_millis)), Vec::new());
        if self.messages > 0 {
            let then = if policy.is_deadline {
                "they expire. To keep them longer, raise retention.age on every node"
            } else {
                "the consumed ones expire, and the rest stay while there is room"
            };
            lines.push(format!("Older than {age}: {}. {kept}; then {then}.", counted(self.messages, "message")));
        }
        if self.open_transactions > 0 {
            lines.push(format!(
                "Older than transaction.max_age: {}. {kept}; then they are abandoned, unless their producers are running.",
                counted(self.open_transactions, "open transaction")
            ));
        }
        String::from_iter(lines.into_iter().map(|line| line + "\n\n"))
    }
}
