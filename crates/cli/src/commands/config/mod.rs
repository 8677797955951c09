//! `ferrymq config`: makes settings from RocketMQ's, and checks them. It needs no running node.

mod check;
mod import;

use clap::Subcommand;

const EXAMPLES: &str = "\
Examples:
  ferrymq config import broker.conf --output ferrymq.toml
  ferrymq config check ferrymq.toml";

#[derive(Subcommand)]
#[command(after_help = EXAMPLES)]
pub enum Config {
    /// Make settings from RocketMQ's broker.conf, and list what is not carried over
    Import(import::Import),
    /// Find the mistakes that would stop `serve`, without starting
    Check(Box<check::Check>),
}

pub fn run(command: &Config) -> anyhow::Result<()> {
    match command {
        Config::Import(arguments) => import::run(arguments),
        Config::Check(arguments) => check::run(arguments),
    }
}
