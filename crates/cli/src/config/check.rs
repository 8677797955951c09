//! `ferrymq config check`: what a start checks, without the start.

use std::path::PathBuf;

use clap::Args;
use serde_json::{Value, json};

use crate::cli::NodeFlags;
use crate::terminal::{note, print, print_json};
use ferrymq_node::Defences;
use ferrymq_node::settings::{Mistake, Mistakes, Origin, Report, Role, Settings, Sources};

pub const EXAMPLES: &str = "\
It takes the file, variables and flags that `serve` takes, and reads the certificates and secrets that they name.
It binds no port and writes nothing. The exit code is 1 if there is a mistake.

Examples:
  ferrymq config check ferrymq.toml
  ferrymq config check --config ferrymq.toml --node-id 2 --set ports.http=8181
  ferrymq config check ferrymq.toml --json";

#[derive(Args)]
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

/// The steps that `serve` takes before it binds a port.
pub fn as_at_start(sources: &Sources) -> anyhow::Result<(Settings, Report)> {
    let (settings, report) = Settings::load_for_start(sources)?;
    Defences::new(&settings)?;
    Ok((settings, report))
}

pub fn run(arguments: &Check) -> anyhow::Result<()> {
    let mut sources = arguments.node.sources();
    sources.file = arguments.file.clone().or(sources.file);
    let checked = as_at_start(&sources);
    if arguments.json {
        let warnings = checked.as_ref().map_or(&[][..], |(_, report)| &report.warnings);
        let mistakes = checked.as_ref().err().map_or(Vec::new(), mistakes);
        print_json(&json!({"valid": checked.is_ok(), "mistakes": mistakes, "warnings": warnings}))?;
        return checked.map(drop);
    }
    let (settings, report) = checked?;
    warn(&report);
    let source = sources
        .file
        .map_or("No file is named. The settings".to_owned(), |file| format!("The settings of {}", file.display()));
    let node = match settings.role {
        Role::Broker => format!("node {} of {} in {}", settings.node_id, settings.peers.len(), settings.group),
        Role::Name => "a name node".to_owned(),
    };
    print(format_args!("{source} are valid: {node}, listening on {}.", settings.listen))
}

pub fn warn(report: &Report) {
    for warning in &report.warnings {
        note(&format!("warning: {warning}"));
    }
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
