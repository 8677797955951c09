//! The arguments of a command that has verbs and asks a node, such as `topic` in `ferrymq topic list`.

use clap::{Args, Subcommand};

use crate::connection::Server;
use crate::output::Output;

#[derive(Args)]
pub struct Noun<V: Subcommand> {
    #[command(subcommand)]
    pub verb: V,
    #[command(flatten)]
    pub output: Output,
    #[command(flatten)]
    pub server: Server,
}
