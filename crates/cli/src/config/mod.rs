//! `ferrymq config`: makes settings from RocketMQ's, and checks them. It needs no running node.

mod access;
pub mod check;
mod import;
mod ledger;
mod network;
mod outcome;
mod properties;
mod reasons;
mod rules;
#[cfg(test)]
mod tests;

use clap::Subcommand;

pub const EXAMPLES: &str = "\
Examples:
  ferrymq config import broker.conf --output ferrymq.toml
  ferrymq config check ferrymq.toml";

#[derive(Subcommand)]
pub enum Config {
    /// Make settings from RocketMQ's broker.conf, and list what is not carried over
    #[command(after_help = import::EXAMPLES)]
    Import(import::Import),
    /// Find the mistakes that would stop `serve`, without starting
    #[command(after_help = check::EXAMPLES)]
    Check(Box<check::Check>),
}

pub fn run(command: &Config) -> anyhow::Result<()> {
    match command {
        Config::Import(arguments) => import::run(arguments),
        Config::Check(arguments) => check::run(arguments),
    }
}
