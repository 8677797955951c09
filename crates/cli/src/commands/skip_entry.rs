//! `ferrymq skip-entry`: prints an entry on which apply fails, and has every replica pass over it.

use clap::Args;
use ferrymq_node::settings::Settings;
use ferrymq_proto::state as pb;
use ferrymq_raft::offline::StoredBatch;
use prost::Message;
use serde_json::json;

use crate::node_flags::NodeFlags;
use crate::offline::with_index;
use crate::output::{DRY_RUN, Output, confirm, counted, fields, or_dash, sections, time};

/// How much of a command that does not decode is shown.
const RAW_LEN_MAX: usize = 256;

const EXAMPLES: &str = "\
Run it on one stopped node that has named the entry. Then start that node, and the others: they learn of it from there.

Examples:
  See the entry on which apply has failed:
    ferrymq skip-entry --data-dir ./data-2 --dry-run

  Skip it:
    ferrymq skip-entry --data-dir ./data-2";

#[derive(Args)]
#[command(after_help = EXAMPLES)]
pub struct SkipEntry {
    /// The entry's index [default: the one on which apply has failed]
    #[arg(long, value_name = "INDEX")]
    entry: Option<u64>,
    /// Only print the entry
    #[arg(long)]
    dry_run: bool,
    /// Do not ask for confirmation
    #[arg(long)]
    force: bool,
    #[command(flatten)]
    output: Output,
    #[command(flatten)]
    node: NodeFlags,
}

pub fn run(SkipEntry { entry, dry_run, force, output, node }: &SkipEntry) -> anyhow::Result<()> {
    let (settings, _) = Settings::load(&node.sources())?;
    let (stored, _) = with_index(|mark, show| StoredBatch::read(&settings.data_dir, *entry, mark, show))?;
    let (index, written) = (stored.index, time(stored.batch().time_millis));
    let commands = Vec::from_iter(stored.batch().commands().map(|command| describe(command.bytes)));
    let failure = stored.found.failure.as_ref().filter(|(failed, _)| *failed == index).map(|(_, cause)| cause);
    let facts = json!({
        "entry": index,
        "term": stored.term,
        "time": written,
        "node_id": stored.origin,
        "failure": failure,
        "commands": commands,
    });
    output.show(&facts, || {
        let head = fields([
            ("entry", format!("{index}, of term {}", stored.term)),
            ("written", written.clone()),
            ("from node", or_dash(stored.origin)),
            ("failure", or_dash(failure)),
        ]);
        let lines = Vec::from_iter((1..).zip(&commands).map(|(number, command)| format!("{number}. {command}")));
        sections([Some(head), Some(lines.join("\n"))])
    })?;
    if *dry_run {
        return output.tell(format!("\n{DRY_RUN}"));
    }
    stored.check_skip()?;
    let risk = match failure {
        Some(_) => "",
        None => " Apply is not known to have failed on it. If it has succeeded, what was acknowledged is lost.",
    };
    let commands = counted(commands.len() as u64, "command");
    confirm(&format!("Have every replica skip entry {index} with its {commands}, for good?{risk}"), *force)?;
    stored.order_skip()?;
    output.tell(format!(
        "\nStart this node, and then the others. They skip entry {index} once a majority of the voters has been told \
         to, or has failed on it."
    ))
}

/// Describes a command, without message bodies or users' secrets.
fn describe(bytes: &[u8]) -> String {
    let mut attached = bytes;
    match pb::Command::decode_length_delimited(&mut attached) {
        Ok(pb::Command { kind: Some(kind), .. }) if attached.is_empty() => format!("{kind:?}"),
        Ok(pb::Command { kind: Some(kind), .. }) => format!("{kind:?}, with {} bytes of messages", attached.len()),
        _ => {
            let start = String::from_iter(bytes.iter().take(RAW_LEN_MAX).map(|byte| format!("{byte:02x}")));
            format!("{} bytes that are no command of this release, beginning {start}", bytes.len())
        }
    }
}
