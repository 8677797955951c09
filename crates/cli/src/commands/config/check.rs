//! `ferrymq config check`: makes the checks that `serve` makes, without starting a node.

use std::path::PathBuf;

use clap::Args;
use ferrymq_node::settings::{Mistake, Mistakes, Origin, Role};
use serde_json::{Value, json};

use crate::node_flags::{NodeFlags, check_start, print_warnings};
use crate::output::{print, print_json};

const EXAMPLES: &str = "\
It takes the file, variables and flags that `serve` takes, and reads the certificates and secrets that they name.
It binds no port and writes nothing. The exit code is 1 if there is a mistake.

Examples:
  ferrymq config check ferrymq.toml
  ferrymq config check --config ferrymq.toml --node-id 2 --set ports.http=8181
  ferrymq config check ferrymq.toml --json";

#[derive(Args)]
#[command(after_help = EXAMPLES)]
pub struct Check {
    /// The same as --config
    #[arg(conflicts_with = "config")]
    file: Option<PathBuf>,
    #[command(flatten)]
    node: NodeFlags,
    /// Print the mistakes and warnings as one JSON object
    #[arg(long)]
    json: bool,
}

pub fn run(arguments: &Check) -> anyhow::Result<()> {
    let mut sources = arguments.node.sources();
    sources.file = arguments.file.clone().or(sources.file);
    let checked = check_start(&sources);
    if arguments.json {
        let warnings = checked.as_ref().map_or(&[][..], |(_, report)| &report.warnings);
        let mistakes = checked.as_ref().err().map_or(Vec::new(), mistakes);
        print_json(&json!({"valid": checked.is_ok(), "mistakes": mistakes, "warnings": warnings}))?;
        return checked.map(drop);
    }
    let (settings, report) = checked?;
    print_warnings(&report);
    let source = sources
        .file
        .map_or("No file is named. The settings".to_owned(), |file| format!("The settings of {}", file.display()));
    let node = match settings.role {
        Role::Broker => format!("node {} of {} in {}", settings.node_id, settings.peers.len(), settings.group),
        Role::Name => "a name node".to_owned(),
    };
    print(format_args!("{source} are valid: {node}, listening on {}.", settings.listen))
}

fn mistakes(error: &anyhow::Error) -> Vec<Value> {
    let one = |mistake: &Mistake| match &mistake.origin {
        Origin::File { path, line, column } => {
            json!({"message": mistake.to_string(), "file": path.to_string_lossy(), "line": line, "column": column})
        }
        _ => json!({"message": mistake.to_string()}),
    };
    match error.downcast_ref::<Mistakes>() {
        Some(mistakes) => mistakes.iter().map(one).collect(),
        None => vec![json!({"message": format!("{error:#}")})],
    }
}
