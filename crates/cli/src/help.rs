//! Gives every verb examples in its help, so that they are written once, with its noun.

use clap::Command;

/// Has each verb below `noun` that has no examples of its own show those of its noun that call it.
pub fn share_examples(noun: Command, path: &str) -> Command {
    let examples = noun.get_after_help().map(ToString::to_string).unwrap_or_default();
    noun.mut_subcommands(|mut verb| {
        let path = format!("{path} {}", verb.get_name());
        let own = examples.lines().filter(|line| format!("{line} ").contains(&format!("  {path} ")));
        let own = Vec::from_iter(own.map(str::trim)).join("\n  ");
        if verb.get_after_help().is_none() && !own.is_empty() {
            verb = verb.after_help(format!("Examples:\n  {own}"));
        }
        // A noun without a verb prints its help.
        let is_noun = verb.has_subcommands();
        share_examples(verb.arg_required_else_help(is_noun), &path)
    })
}
