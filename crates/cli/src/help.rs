//! What the command line says about itself: examples, and completions for shells.

use clap::{Args, Command, CommandFactory};
use clap_complete::Shell;

use crate::cli::Cli;
use crate::terminal::write;

pub const EXAMPLES: &str = "\
Examples:
  ferrymq completions bash > ~/.local/share/bash-completion/completions/ferrymq
  ferrymq completions zsh > ~/.zfunc/_ferrymq
  ferrymq completions fish > ~/.config/fish/completions/ferrymq.fish";

#[derive(Args)]
pub struct Completions {
    shell: Shell,
}

pub fn completions(Completions { shell }: &Completions) -> anyhow::Result<()> {
    let mut script = Vec::new();
    clap_complete::generate(*shell, &mut command(), "ferrymq", &mut script);
    write(&script).map(drop)
}

/// The command line, in which a verb without examples of its own shows its share of its noun's.
pub fn command() -> Command {
    share_examples(Cli::command(), "ferrymq")
}

fn share_examples(noun: Command, path: &str) -> Command {
    let examples = noun.get_after_help().map(ToString::to_string).unwrap_or_default();
    noun.mut_subcommands(|mut verb| {
        let path = format!("{path} {}", verb.get_name());
        let own = examples.lines().filter(|line| format!("{line} ").contains(&format!("  {path} ")));
        let own = Vec::from_iter(own.map(str::trim)).join("\n  ");
        if verb.get_after_help().is_none() && !own.is_empty() {
            verb = verb.after_help(format!("Examples:\n  {own}"));
        }
        // A noun alone is a question.
        let is_noun = verb.has_subcommands();
        share_examples(verb.arg_required_else_help(is_noun), &path)
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Each call of `ferrymq`, without its pipe, its redirection and its comment.
    fn examples(command: &Command) -> Vec<String> {
        let help = command.get_after_help().map(ToString::to_string).unwrap_or_default().replace("\\\n        ", "");
        let calls = help.lines().flat_map(|line| line.split(" | ")).map(str::trim);
        let calls = calls.filter(|call| call.starts_with("ferrymq "));
        calls
            .map(|call| ["  ", " < ", " > "].iter().fold(call, |call, end| call.split(end).next().unwrap()).into())
            .collect()
    }

    fn check(noun: &Command, path: &str) {
        let examples = examples(noun);
        assert!(examples.iter().any(|it| it.starts_with(path)), "the help of `{path}` has no example");
        assert!(noun.get_about().is_some(), "`{path}` has no description");
        for example in examples {
            if let Err(error) = command().try_get_matches_from(example.split(' ')) {
                panic!("{example}: {error}");
            }
        }
        noun.get_subcommands().for_each(|verb| check(verb, &format!("{path} {}", verb.get_name())));
    }

    #[test]
    fn every_command_has_an_example_and_every_example_parses() {
        command().debug_assert();
        check(&command(), "ferrymq");
    }
}
