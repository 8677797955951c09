//! The flags that give a node's settings, for `serve` and for the commands that work on a stopped node.
//!
//! Their values stay text here, so that the table of settings checks them as it checks those of every other source.

use std::env;
use std::path::PathBuf;

use clap::Args;
use ferrymq_node::Network;
use ferrymq_node::settings::{CONFIG_VARIABLE, Report, Settings, Sources};

use crate::output::note;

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
        ];
        let named = env::var_os(CONFIG_VARIABLE).filter(|path| !path.is_empty()).map(PathBuf::from);
        Sources { file: self.config.clone().or(named), ..sources(&self.sets, &flags, self.allow_anonymous) }
    }
}

/// Gathers the environment, the values of `--set`, and the flags that were given, by the keys of their settings.
pub fn sources(sets: &[String], flags: &[(&'static str, &Option<String>)], allow_anonymous: bool) -> Sources {
    let flags = flags.iter().filter_map(|&(key, value)| Some((key, value.clone()?)));
    Sources {
        environment: env::vars_os().collect(),
        sets: sets.to_vec(),
        flags: flags.chain(allow_anonymous.then(|| ("allow_anonymous", true.to_string()))).collect(),
        ..Sources::default()
    }
}

/// Makes every check that `serve` makes before it binds a port.
pub fn check_start(sources: &Sources) -> anyhow::Result<(Settings, Report)> {
    let (settings, report) = Settings::load_for_start(sources)?;
    Network::new(&settings)?;
    Ok((settings, report))
}

pub fn print_warnings(report: &Report) {
    for warning in &report.warnings {
        note(&format!("warning: {warning}"));
    }
}
