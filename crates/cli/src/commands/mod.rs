//! The table of commands.
//!
//! A command is one module here, with its arguments, its examples and a `run` function. It takes part through a variant
//! of [`Command`], whose comment is its line in the help, and an arm of [`Command::run`].

mod backup;
mod cluster;
mod completions;
mod config;
mod consume;
mod consumer;
mod dev;
mod dlq;
mod doctor;
mod inspect;
mod message;
mod pending;
mod produce;
mod quota;
mod recover;
mod restore;
mod serve;
mod skip_entry;
mod topic;

mod user;

use clap::{CommandFactory, FromArgMatches, Parser, Subcommand};

use crate::noun::Noun;
use crate::{bench, help};

const EXAMPLES: &str = "\
Examples:
  ferrymq dev --nodes 3                   Start a cluster on this machine; its name server is 127.0.0.1:9876
  ferrymq topic create orders --queues 4
  echo hello | ferrymq produce orders
  ferrymq consume orders --count 1
  ferrymq doctor                          Is it healthy?
  ferrymq consumer describe billing       Why is this consumer group behind?
  ferrymq message find --key order-1042   Where is my message?
  ferrymq cluster status                  See who leads, who lags and what is wrong
  ferrymq serve --check                   List the settings of a node
  ferrymq bench produce --server 127.0.0.1 --size 1024 --in-flight 64 --seconds 5";

/// A Raft-replicated message broker for Apache RocketMQ clients
#[derive(Parser)]
#[command(name = "ferrymq", version, after_help = EXAMPLES)]
struct Cli {
    #[command(subcommand)]
    command: Command,
}

#[derive(Subcommand)]
pub enum Command {
    /// Run a cluster on this machine, with no configuration
    Dev(dev::Dev),
    /// Run one node
    Serve(serve::Serve),
    /// Import RocketMQ's broker.conf, and check settings
    #[command(subcommand)]
    Config(config::Config),
    /// Name what is wrong with a cluster, and the fix
    Doctor(doctor::Doctor),
    /// Create, see, change and delete topics
    Topic(Noun<topic::Verb>),
    /// See consumer groups and their lag, and move their offsets
    Consumer(Noun<consumer::Verb>),
    /// Send each line of standard input as a message
    Produce(produce::Produce),
    /// Print a topic's messages, one a line
    Consume(consume::Consume),
    /// Find a message, and what has become of it
    Message(Noun<message::Verb>),
    /// See dead letters, and deliver them again
    Dlq(Noun<dlq::Verb>),
    /// See the delayed messages that are not due yet
    #[command(alias = "timers")]
    Timer(Noun<pending::TimerVerb>),
    /// See the transactions that are not decided yet
    #[command(alias = "transactions")]
    Transaction(Noun<pending::TransactionVerb>),
    /// See and change members, leaders and groups
    Cluster(Noun<cluster::Verb>),
    /// Say who may publish, subscribe and administer
    User(Noun<user::Verb>),
    /// Limit the rates of topics, consumer groups and users
    Quota(Noun<quota::Verb>),
    /// Copy a running group into a directory
    Backup(backup::Backup),
    /// Make a data directory from a backup
    Restore(restore::Restore),
    /// Describe a stopped node's data or a backup, and check all of it
    Inspect(inspect::Inspect),
    /// Force a group from one survivor, when a majority is lost for good
    Recover(recover::Recover),
    /// Print an entry of the log on which every node fails, and have the group skip it
    SkipEntry(skip_entry::SkipEntry),
    /// Generate load, against FerryMQ or RocketMQ
    #[command(subcommand, after_help = bench::EXAMPLES)]
    Bench(bench::Bench),
    /// Print a script that completes these commands in a shell
    Completions(completions::Completions),
}

impl Command {
    pub fn starts_nodes(&self) -> bool {
        matches!(self, Self::Dev(_) | Self::Serve(_))
    }

    pub async fn run(self) -> anyhow::Result<()> {
        match self {
            Self::Dev(arguments) => dev::run(arguments).await,
            Self::Serve(arguments) => serve::run(arguments).await,
            Self::Config(arguments) => config::run(&arguments),
            Self::Doctor(arguments) => doctor::run(arguments).await,
            Self::Topic(arguments) => topic::run(arguments).await,
            Self::Consumer(arguments) => consumer::run(arguments).await,
            Self::Produce(arguments) => produce::run(arguments).await,
            Self::Consume(arguments) => consume::run(arguments).await,
            Self::Message(arguments) => message::run(arguments).await,
            Self::Dlq(arguments) => dlq::run(arguments).await,
            Self::Timer(arguments) => pending::run_timer(arguments).await,
            Self::Transaction(arguments) => pending::run_transaction(arguments).await,
            Self::Cluster(arguments) => cluster::run(arguments).await,
            Self::User(arguments) => user::run(arguments).await,
            Self::Quota(arguments) => quota::run(arguments).await,
            Self::Backup(arguments) => backup::run(arguments).await,
            Self::Restore(arguments) => restore::run(&arguments),
            Self::Inspect(arguments) => inspect::run(arguments),
            Self::Recover(arguments) => recover::run(&arguments).await,
            Self::SkipEntry(arguments) => skip_entry::run(&arguments),
            Self::Bench(arguments) => bench::run(arguments).await,
            Self::Completions(arguments) => completions::run(arguments, root()),
        }
    }
}

/// Reads the process's arguments. It exits after a mistake in them, and after printing help.
pub fn parse() -> Command {
    Cli::from_arg_matches(&root().get_matches()).unwrap_or_else(|error| error.exit()).command
}

fn root() -> clap::Command {
    help::share_examples(Cli::command(), "ferrymq")
}

#[cfg(test)]
mod tests {
    use ferrymq_node::settings::{Settings, Sources};

    use super::*;

    #[test]
    fn every_flag_reaches_its_setting() {
        let flags = "--data-dir d --listen 127.0.0.2 --advertise a --group-address b --cluster c --group g \
                     --node-id 2 --peers 2=p:10912 --control q:1 --role broker";
        let command = Cli::parse_from(format!("ferrymq serve {flags}").split(' ')).command;
        let Command::Serve(serve) = command else { panic!("not serve") };
        let (_, report) = Settings::load(&Sources { flags: serve.node.sources().flags, ..Sources::default() }).unwrap();
        for flag in flags.split(' ').step_by(2) {
            assert_eq!(report.origin(&flag[2..].replace('-', "_")).to_string(), flag);
        }
    }

    /// The calls of `ferrymq` in a command's help, without their pipes, redirections and comments.
    fn examples(command: &clap::Command) -> Vec<String> {
        let help = command.get_after_help().map(ToString::to_string).unwrap_or_default().replace("\\\n        ", "");
        let calls = help.lines().flat_map(|line| line.split(" | ")).map(str::trim);
        let calls = calls.filter(|call| call.starts_with("ferrymq "));
        calls
            .map(|call| ["  ", " < ", " > "].iter().fold(call, |call, end| call.split(end).next().unwrap()).into())
            .collect()
    }

    fn check(noun: &clap::Command, path: &str) {
        let examples = examples(noun);
        assert!(examples.iter().any(|it| it.starts_with(path)), "the help of `{path}` has no example");
        assert!(noun.get_about().is_some(), "`{path}` has no description");
        for example in examples {
            if let Err(error) = root().try_get_matches_from(example.split(' ')) {
                panic!("{example}: {error}");
            }
        }
        noun.get_subcommands().for_each(|verb| check(verb, &format!("{path} {}", verb.get_name())));
    }

    #[test]
    fn every_command_has_an_example_and_every_example_parses() {
        root().debug_assert();
        check(&root(), "ferrymq");
    }
}
