//! `ferrymq config import`: turns RocketMQ's broker.conf into settings, and reports on every key in it.
//!
//! `properties` parses the file. `rules`, `network` and `access` say what each key becomes, through a `converter`.

mod access;
mod converter;
mod network;
mod outcome;
mod properties;
mod reasons;
mod rules;
#[cfg(test)]
mod tests;

use std::fs::{self, File};
use std::io::{self, ErrorKind, Write};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use anyhow::{Context, bail, ensure};
use clap::Args;
use ferrymq_node::text;
use serde::Serialize;

use self::outcome::{Outcome, Step};
use self::reasons::Kind;
use crate::node_flags::check_start;
use crate::output::{escape, print, print_json};

const EXAMPLES: &str = "\
Without --output the settings go to standard output, and the report to standard error. The exit code is 1 if a
value could not be read. No secret is carried over or shown, and data_dir never names RocketMQ's store.

Examples:
  ferrymq config import broker.conf
  ferrymq config import broker.conf --output ferrymq.toml
  ferrymq config import broker.conf --json";

#[derive(Args)]
#[command(after_help = EXAMPLES)]
pub struct Import {
    /// RocketMQ's broker.conf, or another file of its properties
    file: PathBuf,
    /// Write the settings to this file
    #[arg(long, short, value_name = "FILE")]
    output: Option<PathBuf>,
    /// Replace the output file if it exists
    #[arg(long, requires = "output")]
    force: bool,
    /// Print the settings and the report as one JSON object
    #[arg(long)]
    json: bool,
}

#[derive(Serialize)]
struct Json<'a> {
    config: &'a str,
    passes_check: bool,
    #[serde(flatten)]
    outcome: &'a Outcome,
}

pub fn run(Import { file, output, force, json }: &Import) -> anyhow::Result<()> {
    let outcome = rules::convert(&text::read(file)?);
    let mut outcome = outcome.with_context(|| format!("nothing was imported from {}", file.display()))?;
    let checked = check_start(&rules::sources(outcome.carried.iter().map(|it| &it.to)));
    if let Err(error) = &checked
        && outcome.left_to_do.is_empty()
    {
        outcome.left_to_do.push(Step { what: rules::without_origins(error), add: Vec::new() });
    }

    let config = outcome.toml();
    if let Some(output) = output {
        write(output, &config, file, *force)?;
    }
    let name = output.as_ref().map_or("FILE".to_owned(), |output| output.display().to_string());
    let unreadable = outcome.not_carried.iter().filter(|it| it.kind == Kind::Unreadable);
    let bad_lines = Vec::from_iter(unreadable.map(|it| format!("{} (line {})", it.key, it.line))).join(", ");
    let next = if !bad_lines.is_empty() {
        "Correct what is unreadable, and import again.".to_owned()
    } else if outcome.left_to_do.is_empty() {
        format!("Nothing is left to add. Start a node with `ferrymq serve --config {name}`.")
    } else {
        format!("The settings hold these steps as comments. After them, run `ferrymq config check {name}`.")
    };
    if *json {
        print_json(&Json { config: &config, passes_check: checked.is_ok(), outcome: &outcome })?;
    } else if output.is_some() {
        print(format_args!("{outcome}Wrote {name}. {next}"))?;
    } else {
        print(config.trim_end())?;
        _ = writeln!(io::stderr(), "\n{}{next}", escape::lines(&outcome.to_string()));
    }

    ensure!(bad_lines.is_empty(), "the settings lack what could not be read in {}: {bad_lines}", file.display());
    Ok(())
}

fn write(path: &Path, config: &str, source: &Path, force: bool) -> anyhow::Result<()> {
    let identity = |path| fs::metadata(path).ok().map(|file| (file.dev(), file.ino()));
    ensure!(
        identity(path).is_none() || identity(path) != identity(source),
        "{} is the file that is being imported; pass another --output",
        path.display()
    );
    let file = if force { File::create(path) } else { File::create_new(path) };
    match file.and_then(|mut file| file.write_all(config.as_bytes())) {
        Err(error) if error.kind() == ErrorKind::AlreadyExists => {
            bail!("{} exists; pass --force to replace it, or another --output", path.display())
        }
        written => written.with_context(|| format!("cannot write {}", path.display())),
    }
}
