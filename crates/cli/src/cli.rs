//! The command line.

use std::env;
use std::path::PathBuf;

use clap::builder::{PossibleValuesParser, TypedValueParser};
use clap::{Args, Parser, Subcommand};

use crate::bench::{self, Bench};
use crate::config::{self, Config};
use crate::dev::Nodes;
use crate::help::{self, Completions};
use crate::operate::backup::{self, Backup, Restore};
use crate::operate::cluster::{self, Cluster};
use crate::operate::consume::{self, Consume};
use crate::operate::consumer::{self, Consumer};
use crate::operate::dlq::{self, Dlq};
use crate::operate::doctor::{self, Doctor};
use crate::operate::inspect::{self, Inspect};
use crate::operate::message::{self, Message};
use crate::operate::parked::{self, Parked};
use crate::operate::produce::{self, Produce};
use crate::operate::quota::{self, Quota};
use crate::operate::recover::{self, Recover};
use crate::operate::skip_entry::{self, SkipEntry};
use crate::operate::topic::{self, Topic};
use crate::operate::user::{self, User};
use ferrymq_node::settings::{CONFIG_VARIABLE, Sources};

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

const SERVE_EXAMPLES: &str = "\
A flag overrides --set, which overrides FERRYMQ_* variables, which override the file.

Examples:
  A group of one:
    ferrymq serve --data-dir ./data

  The second node of three:
    ferrymq serve --data-dir ./data-2 --listen 127.0.0.2 --group broker-a --node-id 2 \\
        --peers 1=127.0.0.1:10912,2=127.0.0.2:10912,3=127.0.0.3:10912

  On the network, which needs a peer credential and an administrator:
    ferrymq serve --listen 10.0.0.1 --set peer.secret_file=peer.secret \\
        --set auth.admin_key=admin --set auth.admin_secret_file=admin.secret

  A name server that belongs to no group; the groups list it in --control:
    ferrymq serve --role name --listen 127.0.0.9

  Every setting, its value and where that came from:
    ferrymq serve --set ports.http=8181 --check";

const DEV_EXAMPLES: &str = "\
Examples:
  One node:
    ferrymq dev

  Three processes behind one address; kill any of them to watch a failover:
    ferrymq dev --nodes 3

  A second cluster beside the first:
    ferrymq dev --nodes 3 --listen 127.0.1.1 --data-dir ./second --set topic.auto_create=false";

/// A Raft-replicated message broker for Apache RocketMQ clients
#[derive(Parser)]
#[command(name = "ferrymq", version, after_help = EXAMPLES)]
pub struct Cli {
    #[command(subcommand)]
    pub command: Command,
}

#[derive(Subcommand)]
pub enum Command {
    /// Run a cluster on this machine, with no configuration
    #[command(after_help = DEV_EXAMPLES)]
    Dev(Dev),
    /// Run one node
    #[command(after_help = SERVE_EXAMPLES)]
    Serve(Serve),
    /// Import RocketMQ's broker.conf, and check settings
    #[command(subcommand, after_help = config::EXAMPLES)]
    Config(Config),
    /// Name what is wrong with a cluster, and the fix
    #[command(after_help = doctor::EXAMPLES)]
    Doctor(Doctor),
    /// Create, see, change and delete topics
    #[command(after_help = topic::EXAMPLES)]
    Topic(Topic),
    /// See consumer groups and their lag, and move their offsets
    #[command(after_help = consumer::EXAMPLES)]
    Consumer(Consumer),
    /// Send each line of standard input as a message
    #[command(after_help = produce::EXAMPLES)]
    Produce(Produce),
    /// Print a topic's messages, one a line
    #[command(after_help = consume::EXAMPLES)]
    Consume(Consume),
    /// Find a message, and what has become of it
    #[command(after_help = message::EXAMPLES)]
    Message(Message),
    /// See dead letters, and deliver them again
    #[command(after_help = dlq::EXAMPLES)]
    Dlq(Dlq),
    /// See the delayed messages that are not due yet
    #[command(alias = "timers", after_help = parked::TIMER_EXAMPLES)]
    Timer(Parked),
    /// See the transactions that are not decided yet
    #[command(alias = "transactions", after_help = parked::TRANSACTION_EXAMPLES)]
    Transaction(Parked),
    /// See and change members, leaders and groups
    #[command(after_help = cluster::EXAMPLES)]
    Cluster(Cluster),
    /// Say who may publish, subscribe and administer
    #[command(after_help = user::EXAMPLES)]
    User(User),
    /// Limit the rates of topics, consumer groups and users
    #[command(after_help = quota::EXAMPLES)]
    Quota(Quota),
    /// Copy a running group into a directory
    #[command(after_help = backup::BACKUP_EXAMPLES)]
    Backup(Backup),
    /// Make a data directory from a backup
    #[command(after_help = backup::RESTORE_EXAMPLES)]
    Restore(Restore),
    /// Describe a stopped node's data or a backup, and check all of it
    #[command(after_help = inspect::EXAMPLES)]
    Inspect(Inspect),
    /// Force a group from one survivor, when a majority is lost for good
    #[command(after_help = recover::EXAMPLES)]
    Recover(Recover),
    /// Print an entry of the log on which every node fails, and have the group skip it
    #[command(after_help = skip_entry::EXAMPLES)]
    SkipEntry(SkipEntry),
    /// Generate load, against FerryMQ or RocketMQ
    #[command(subcommand, after_help = bench::EXAMPLES)]
    Bench(Bench),
    /// Print a script that completes these commands in a shell
    #[command(after_help = help::EXAMPLES)]
    Completions(Completions),
}

#[derive(Args)]
pub struct Serve {
    #[command(flatten)]
    pub node: NodeFlags,
    /// Validate the settings and print them, without starting
    #[arg(long)]
    pub check: bool,
    /// Stop when standard input closes
    #[arg(long, hide = true)]
    pub stop_with_stdin: bool,
}

// Values stay text here, so that the settings table checks them as it does those of every other source.
#[derive(Args)]
pub struct NodeFlags {
    /// `name` runs only the control plane and the name port, and keeps no data [default: broker]
    #[arg(long, value_name = "ROLE")]
    role: Option<String>,
    /// Where the node keeps its data [default: ferrymq-data/node]
    #[arg(long, value_name = "DIR")]
    data_dir: Option<String>,
    /// The address that every port binds [default: 127.0.0.1]
    #[arg(long, value_name = "IP")]
    listen: Option<String>,
    /// The host at which clients reach this node [default: the listen address]
    #[arg(long, value_name = "HOST")]
    advertise: Option<String>,
    /// A load balancer in front of the group, with the same ports as a node
    #[arg(long, value_name = "HOST")]
    group_address: Option<String>,
    /// The cluster's name [default: DefaultCluster]
    #[arg(long, value_name = "NAME")]
    cluster: Option<String>,
    /// The Raft group's name: RocketMQ's broker name [default: broker-a]
    #[arg(long, value_name = "NAME")]
    group: Option<String>,
    /// This node's number in --peers [default: 1]
    #[arg(long, value_name = "ID")]
    node_id: Option<String>,
    /// Every member of the group, this node included [default: this node alone]
    #[arg(long, value_name = "ID=HOST:PORT,...")]
    peers: Option<String>,
    /// The nodes that keep the cluster's route table [default: the peers]
    #[arg(long, value_name = "HOST:PORT,...")]
    control: Option<String>,
    /// Serve clients that have no credentials, and let them do anything
    #[arg(long)]
    allow_anonymous: bool,
    /// A TOML file of settings [env: FERRYMQ_CONFIG]
    #[arg(long, value_name = "FILE")]
    config: Option<PathBuf>,
    /// Change any setting; may be repeated
    #[arg(long = "set", value_name = "KEY=VALUE")]
    sets: Vec<String>,
}

impl NodeFlags {
    pub fn sources(&self) -> Sources {
        let flags = [
            ("role", &self.role),
            ("data_dir", &self.data_dir),
            ("listen", &self.listen),
            ("advertise", &self.advertise),
            ("group_address", &self.group_address),
            ("cluster", &self.cluster),
            ("group", &self.group),
            ("node_id", &self.node_id),
            ("peers", &self.peers),
            ("control", &self.control),
            ("allow_anonymous", &switch(self.allow_anonymous)),
        ];
        let named = env::var_os(CONFIG_VARIABLE).filter(|path| !path.is_empty()).map(PathBuf::from);
        Sources { file: self.config.clone().or(named), ..sources(&self.sets, &flags) }
    }
}

#[derive(Args)]
pub struct Dev {
    /// One node in this process, or three processes behind a group address
    #[arg(long, value_name = "COUNT", default_value = "1", value_parser = nodes())]
    pub nodes: Nodes,
    /// The address for clients; three nodes also take the next three [default: 127.0.0.1]
    #[arg(long, value_name = "IP")]
    listen: Option<String>,
    /// Where the data is kept from run to run [default: ferrymq-data/dev-COUNT]
    #[arg(long, value_name = "DIR")]
    data_dir: Option<String>,
    /// Serve clients that have no credentials, even off loopback or once there are users
    #[arg(long)]
    allow_anonymous: bool,
    /// Change a setting on every node; may be repeated (`ferrymq serve --check` lists them)
    #[arg(long = "set", value_name = "KEY=VALUE")]
    sets: Vec<String>,
}

impl Dev {
    pub fn sources(&self) -> Sources {
        sources(
            &self.sets,
            &[
                ("listen", &self.listen),
                ("data_dir", &self.data_dir),
                ("allow_anonymous", &switch(self.allow_anonymous)),
            ],
        )
    }
}

fn switch(is_on: bool) -> Option<String> {
    is_on.then(|| true.to_string())
}

fn nodes() -> impl TypedValueParser<Value = Nodes> {
    PossibleValuesParser::new(["1", "3"]).map(|count| if count == "1" { Nodes::One } else { Nodes::Three })
}

fn sources(sets: &[String], flags: &[(&'static str, &Option<String>)]) -> Sources {
    Sources {
        environment: env::vars_os().collect(),
        sets: sets.to_vec(),
        flags: flags.iter().filter_map(|&(key, value)| Some((key, value.clone()?))).collect(),
        ..Sources::default()
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use ferrymq_node::settings::Settings;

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
}
