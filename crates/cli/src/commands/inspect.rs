//! `ferrymq inspect`: shows what a data directory or a backup holds, and checks that it is whole. It changes nothing.

use std::path::PathBuf;

use anyhow::ensure;
use clap::Args;
use ferrymq_raft::offline::Inspection;

use crate::offline::{describe_inspection, inspection_json, with_index};
use crate::output::Output;

const EXAMPLES: &str = "\
Examples:
  ferrymq inspect ./data-2
  ferrymq inspect ./backups/monday --json";

#[derive(Args)]
#[command(after_help = EXAMPLES)]
pub struct Inspect {
    /// The data directory of a stopped node, or a backup
    #[arg(value_name = "DIR", required_unless_present = "data_dir")]
    dir: Option<PathBuf>,
    /// The same as DIR
    #[arg(long, value_name = "DIR", conflicts_with = "dir")]
    data_dir: Option<PathBuf>,
    #[command(flatten)]
    output: Output,
}

pub fn run(arguments: Inspect) -> anyhow::Result<()> {
    let dir = arguments.dir.or(arguments.data_dir).unwrap_or_default();
    let (found, index) = with_index(|mark, show| Inspection::of(&dir, mark, show))?;
    arguments.output.show(&inspection_json(&found, index.as_ref()), || describe_inspection(&found, index.as_ref()))?;
    ensure!(found.damage.is_empty(), "{} is damaged; a node that has peers repairs that by itself", dir.display());
    Ok(())
}
