//! A node's settings, and how they are read and checked. `table.rs` lists every setting.
//!
//! An unknown key or a bad value is never ignored, and every error says where the value came from.

mod address;
mod bind;
mod checks;
mod exposure;
mod file;
mod keys;
mod kinds;
mod listeners;

mod origin;
mod paths;
mod reader;
#[cfg(test)]
mod reference;
mod security;
mod sources;
mod table;
#[cfg(test)]
mod tests;

use std::collections::BTreeMap;
use std::net::IpAddr;
use std::path::PathBuf;
use std::time::Duration;

use tracing_subscriber::filter::Targets;

pub use self::address::{host_port, parse_peer};
pub use self::listeners::{Listener, ROUTE_DELAY, RoutedPorts};

use self::origin::Given;
pub use self::origin::{Mistake, Mistakes, Origin};
use self::reader::Reader;
pub use self::reader::Report;
pub use self::security::{Peer, SecretSource, Security};
pub use self::sources::{CONFIG_VARIABLE, Sources, variables};
pub use self::table::{default_ports, parse_rate, parse_size};

#[derive(Clone, Debug, PartialEq)]
pub struct Settings {
    pub role: Role,
    pub data_dir: PathBuf,
    pub listen: IpAddr,
    /// A host without a port or brackets; see [`host_port`].
    pub advertise: String,
    /// A host like `advertise`. It has the same ports as a node.
    pub group_address: Option<String>,
    pub cluster: String,
    pub group: String,
    pub node_id: u32,
    /// The `HOST:PORT` of every member's peer port, this node's included.
    pub peers: BTreeMap<u32, String>,
    /// The `HOST:PORT` of each node that keeps the route table. There is at least one.
    pub control: Vec<String>,
    pub ports: Ports,
    /// The default listener, which has the addresses and ports above, and then the others by name.
    pub listeners: Vec<Listener>,
    pub drain_timeout: Duration,
    pub topic_auto_create: bool,
    pub consumer_group_auto_create: bool,
    pub segment_size: usize,
    pub retention: Retention,
    pub storage: Storage,
    pub flush_interval: Duration,
    pub heartbeat: Duration,
    pub election_timeout: Duration,
    pub jump_hold: Duration,
    pub idle_timeout: Duration,
    pub client_grace: Duration,
    pub client_timeout: Duration,
    pub stock_broker_timeout: Duration,
    pub timer: Timer,
    pub transaction: Transaction,
    pub push_lease: Duration,
    pub security: Security,
    pub limits: Limits,
    pub log: Log,
    /// The settings above that should be the same on every member, as text by key. An unset one is empty.
    pub group_wide: BTreeMap<String, String>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Role {
    Broker,
    Name,
}

/// The ports of the default listener and of the node itself. No two are equal, and none is 0.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Ports {
    pub name: u16,
    pub broker: u16,
    pub vip: u16,
    pub grpc: u16,
    pub peer: u16,
    pub http: u16,
}

impl Ports {
    /// Each port with the key that sets it.
    pub fn all(&self) -> [(&'static str, u16); 6] {
        let Self { name, broker, vip, grpc, peer, http } = *self;
        [
            ("ports.name", name),
            ("ports.broker", broker),
            ("ports.vip", vip),
            ("ports.grpc", grpc),
            ("ports.peer", peer),
            ("ports.http", http),
        ]
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Retention {
    pub age: Option<Duration>,
    pub size: Option<usize>,
    pub grace: Duration,
    pub parked_size: usize,
    pub interval: Duration,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Limits {
    pub request_memory: usize,
    pub response_memory: usize,
    pub patience: Duration,
    pub connections: usize,
    pub parked_polls: usize,
    pub names: u32,
    pub self_created_names: u32,
}

/// The settings of snapshots, scrubs and the disk reserve. Rates are in bytes per second.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Storage {
    pub snapshot_rate: usize,
    pub scrub_interval: Duration,
    pub scrub_rate: usize,
    pub disk_reserve: Option<usize>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Timer {
    /// The delay of each level, from level 1. There is at least one.
    pub levels: Vec<Duration>,
    pub max_delay: Duration,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Transaction {
    pub first_check: Duration,
    pub check_interval: Duration,
    pub max_checks: u32,
    pub max_age: Duration,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Log {
    pub level: Targets,
    pub format: LogFormat,
    pub audit_file: Option<PathBuf>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum LogFormat {
    Text,
    Json,
}

impl Settings {
    /// Reads and checks every source. The report says where each value came from.
    pub fn load(sources: &Sources) -> anyhow::Result<(Self, Report)> {
        let mut reader = Reader::default();
        let read = collect(sources, &mut reader).and_then(|()| table::read(&mut reader));
        let settings = reader.mistakes.or(read)?;
        checks::run(&settings, &mut reader.report)?;
        Ok((settings, reader.report))
    }

    /// Loads the settings, and also checks what depends on this machine. It writes nothing.
    pub fn load_for_start(sources: &Sources) -> anyhow::Result<(Self, Report)> {
        let (settings, mut report) = Self::load(sources)?;
        paths::check(&settings, &report)?;
        settings.check_exposure(&mut report)?;
        Ok((settings, report))
    }

    /// Lists every setting at its default, with one further listener that stands for any.
    fn describe() -> anyhow::Result<Report> {
        let mut reader = Reader::default();
        let settings = table::read(&mut reader)?;
        listeners::read_named(&mut reader, keys::ANY_NAME, &settings.listeners[0])?;
        Ok(reader.report)
    }
}

fn collect(sources: &Sources, reader: &mut Reader) -> anyhow::Result<()> {
    let keys = Vec::from_iter(Settings::describe()?.entries.into_iter().map(|entry| entry.key));
    sources.collect(&keys, reader)
}

impl LogFormat {
    /// Finds the format in settings that fail to load, so that their mistakes are logged in it.
    pub fn asked_for(sources: &Sources) -> Self {
        let mut reader = Reader::default();
        _ = collect(sources, &mut reader);
        table::log_format(&mut reader).unwrap_or(Self::Text)
    }
}

/// Checks one value by itself, and gives it as a file would hold it.
pub fn spell(key: &str, text: &str) -> Result<toml::Value, String> {
    let mut reader = Reader { given: vec![Given::text(key, text, Origin::Set)], ..Reader::default() };
    // The value may need others beside it, which is no fault of its own.
    _ = table::read(&mut reader);
    if let Some(mistake) = reader.mistakes.iter().next() {
        return Err(mistake.problem.clone());
    }
    let entry = reader.report.entries.into_iter().find(|entry| entry.key == key);
    entry.and_then(|entry| entry.value?.parse().ok()).ok_or_else(|| format!("{key} is not a setting"))
}
