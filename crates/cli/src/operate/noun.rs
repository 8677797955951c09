//! What the commands with verbs share, such as `topic` in `ferrymq topic list`.

use clap::{Args, Subcommand};

use super::output::Output;
use super::server::Server;

#[derive(Args)]
pub struct Noun<V: Subcommand> {
    #[command(subcommand)]
    pub(super) verb: V,
    #[command(flatten)]
    pub(super) output: Output,
    #[command(flatten)]
    pub(super) server: Server,
}
