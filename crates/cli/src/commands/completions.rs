//! `ferrymq completions`: prints a script that completes the commands in a shell.

use clap::{Args, Command};
use clap_complete::Shell;

use crate::output::write;

const EXAMPLES: &str = "\
Examples:
  ferrymq completions bash > ~/.local/share/bash-completion/completions/ferrymq
  ferrymq completions zsh > ~/.zfunc/_ferrymq
  ferrymq completions fish > ~/.config/fish/completions/ferrymq.fish";

#[derive(Args)]
#[command(after_help = EXAMPLES)]
pub struct Completions {
    shell: Shell,
}

pub fn run(Completions { shell }: Completions, mut root: Command) -> anyhow::Result<()> {
    let mut script = Vec::new();
    clap_complete::generate(shell, &mut root, "ferrymq", &mut script);
    write(&script).map(drop)
}
