//! Every setting: its key, the values it accepts, its default and its description.
//!
//! An entry here gives a field of [`Settings`] its TOML key, its variable, its `--set`, its line in
//! `serve --check` and its row in `docs/settings.md`. Entries must be read unconditionally, as a run without input
//! is how the keys are listed. `listeners.rs` and `security.rs` hold the entries of those two topics.

use std::collections::BTreeMap;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr};
use std::time::Duration;

use super::address::{ADDRESS, HOST, IP, Peers, host_port};
use super::kinds::{Bool, Choice, Count, Kind, LOG_FILTER, List, Name, PORT, Path, Size, Time};
use super::reader::Reader;
use super::{
    Limits, Log, LogFormat, Ports, Retention, Role, Settings, Storage, Timer, Transaction, listeners, security,
};

/// The default ports, which the commands and the importer assume too.
pub mod default_ports {
    pub const NAME: u16 = 9876;
    pub const BROKER: u16 = 10911;
    pub const GRPC: u16 = 8081;
    pub const PEER: u16 = 10912;
    pub const HTTP: u16 = 8180;
}

/// The settings that should be the same on every member of a group, each as its key or the start of its key.
const GROUP_WIDE: [&str; 14] = [
    "retention.",
    "transaction.",
    "timer.",
    "topic.auto_create",
    "consumer_group.auto_create",
    "limits.names",
    "limits.self_created_names",
    "client_grace",
    "lease.push_duration",
    "clock.jump_hold",
    "heartbeat",
    "election_timeout",
    "disk.reserve",
    "allow_anonymous",
];

const RATE: Size = Size("1KiB", "1TiB");
/// How long a stopping node may take to move its clients off, once the drain delays are over.
const MOVE_TIME: Duration = Duration::from_secs(6);

pub(super) fn read(reader: &mut Reader) -> anyhow::Result<Settings> {
    // These come first because other defaults follow from them.
    let listen = reader
        .get("listen", IP, "127.0.0.1")?
        .help("The address that every port binds, except those of further listeners.");
    let node_id = reader.get("node_id", Count(1, u32::MAX), "1")?.help("This node's number in `peers`.");
    let ports = ports(reader)?;
    let alone = [(node_id, host_port(&own_address(listen).to_string(), ports.peer))].into();
    let peers = reader.derive("peers", Peers, ("this node alone", alone))?.help(
        "The peer port of every member of the group, this node included. It forms a new group, and lets a node with \
         an empty disk find its own. Members are changed with `ferrymq cluster`.",
    );
    let advertise = reader
        .derive("advertise", HOST, ("`listen`", listen.to_string()))?
        .help("The host at which clients reach this node. It is required when `listen` is `0.0.0.0` or `::`.");
    let group_address = reader.optional("group_address", &HOST)?.help(
        "A load balancer or floating IP in front of the group. Routes name it instead \
         of the leader, so that clients get through a failover by reconnecting.",
    );
    let listeners = listeners::read(reader, (listen, advertise.clone(), group_address.clone()), ports)?;
    let drain_delay = listeners.iter().map(|listener| listener.drain_delay).max().unwrap_or_default();
    let drain_rule = ("the longest `drain_delay` + `6s`", drain_delay + MOVE_TIME);
    let control_rule = ("the addresses in `peers`", peers.values().cloned().collect());

    Ok(Settings {
        drain_timeout: reader
            .derive("drain_timeout", Time("0s", "2h"), drain_rule)?
            .help("The longest that a stopping node goes on serving. It stops sooner once no client is left."),
        role: reader
            .get("role", Choice(&[("broker", Role::Broker), ("name", Role::Name)]), "broker")?
            .help("A `name` node runs only the control plane, the name port and the HTTP port, and keeps no data."),
        data_dir: reader
            .get("data_dir", Path, "ferrymq-data/node")?
            .help("Where the node keeps its log and its state. A relative path starts at the working directory."),
        cluster: reader
            .get("cluster", Name, "DefaultCluster")?
            .help("The cluster's name. It also resolves as a topic."),
        group: reader
            .get("group", Name, "broker-a")?
            .help("The name of this node's Raft group: RocketMQ's broker name. It also resolves as a topic."),
        control: reader.derive("control", List(ADDRESS), control_rule)?.help(
            "The peer ports of the nodes that keep the cluster's route table: the same on every node of the cluster. \
             The default follows the group's members as they change.",
        ),
        topic_auto_create: reader
            .get("topic.auto_create", Bool, "true")?
            .help("Create a topic on the first send to it."),
        consumer_group_auto_create: reader
            .get("consumer_group.auto_create", Bool, "true")?
            .help("Create a consumer group on its first use."),
        segment_size: reader
            .get("segment_size", Size("64KiB", "1GiB"), "64MiB")?
            .help("The size of each log file. It is at most a quarter of the reserve."),
        retention: retention(reader)?,
        storage: storage(reader)?,
        flush_interval: reader.get("flush_interval", Time("10ms", "1h"), "5s")?.help(
            "How often derived state is flushed, which bounds the replay after a crash. Messages are synced before \
             they are acknowledged, whatever this is.",
        ),
        heartbeat: reader
            .get("heartbeat", Time("1ms", "10s"), "50ms")?
            .help("How often a leader contacts idle followers. It must be less than `election_timeout`."),
        election_timeout: reader
            .get("election_timeout", Time("10ms", "1m"), "150ms")?
            .help("A follower campaigns when its leader has been silent for three to four times this."),
        jump_hold: reader.get("clock.jump_hold", Time("0s", "1y"), "15m")?.help(
            "How long a jump of the wall clock must last before the node goes by it; see \
             [clocks](operations.md#clocks).",
        ),
        idle_timeout: reader
            .get("idle_timeout", Time("100ms", "1d"), "2m")?
            .help("A remoting connection that is silent for this long is closed."),
        client_grace: reader.get("client_grace", Time("100ms", "1h"), "45s")?.help(
            "How long the clients of a dead node stay in their consumer groups. Stock clients need more than their \
             30 s heartbeat.",
        ),
        client_timeout: reader.get("client_timeout", Time("100ms", "1d"), "2m")?.help(
            "A client that sends no heartbeat for this long leaves its groups, even if its connection stays open.",
        ),
        stock_broker_timeout: reader.get("stock_broker_timeout", Time("100ms", "1d"), "2m")?.help(
            "A stock RocketMQ broker that is silent for this long leaves the routes, unless it names its own timeout.",
        ),
        timer: timer(reader)?,
        transaction: transaction(reader)?,
        push_lease: reader.get("lease.push_duration", Time("100ms", "1h"), "30s")?.help(
            "How long a gRPC push consumer's messages stay invisible once its connection is lost. Until then its \
             node renews them.",
        ),
        security: security::read(reader)?,
        limits: limits(reader)?,
        log: Log {
            level: reader.get("log.level", LOG_FILTER, "info")?.help(
                "What is logged to stderr. Unless they are named, `openraft` is off and the HTTP and gRPC libraries \
                 log only warnings and errors.",
            ),
            format: log_format(reader)?,
            audit_file: reader.optional("audit.file", &Path)?.help(
                "Admin actions and refusals are appended to it, as JSON. Without it they are logged, \
                 as target `audit`.",
            ),
        },
        group_wide: group_wide(reader),
        listen,
        advertise,
        group_address,
        listeners,
        node_id,
        peers,
        ports,
    })
}

/// Picks the group-wide settings from those that have been read.
fn group_wide(reader: &Reader) -> BTreeMap<String, String> {
    let entries = reader.report.entries.iter().filter(|entry| GROUP_WIDE.iter().any(|it| entry.key.starts_with(it)));
    entries.map(|entry| (entry.key.clone(), entry.value.as_deref().unwrap_or_default().replace('"', ""))).collect()
}

pub(super) fn log_format(reader: &mut Reader) -> anyhow::Result<LogFormat> {
    Ok(reader
        .get("log.format", Choice(&[("text", LogFormat::Text), ("json", LogFormat::Json)]), "text")?
        .help("`text` writes lines for people, and `json` one JSON object per line."))
}

fn retention(reader: &mut Reader) -> anyhow::Result<Retention> {
    const SIZE: Size = Size("16KiB", "1024TiB");
    let age = reader.optional("retention.age", &Time("100ms", "100y"))?.help(
        "A message expires this long after it became visible, consumed or not. If it is unset, consumed messages stay \
         for three days, and the others while there is room; see [retention](operations.md#retention).",
    );
    let size = reader
        .optional("retention.size", &SIZE)?
        .help("The oldest messages also expire, consumed or not, once the log and its index are larger.");
    let parked_rule = ("a quarter of `retention.size`, or 16GiB", size.map_or(16 << 30, |size| size / 4));
    Ok(Retention {
        age,
        size,
        grace: reader.get("retention.grace", Time("0s", "1y"), "1d")?.help(
            "After an outage of the group, no message expires by its age and no transaction is abandoned for as long \
             as the outage lasted. This is the longest such pause.",
        ),
        parked_size: reader.derive("retention.parked_size", Size("1KiB", "1024TiB"), parked_rule)?.help(
            "The most bytes that may wait in timers and open transactions, which never expire. Each message counts 256 \
             bytes more than its size. Once the limit is reached, new ones are refused.",
        ),
        interval: reader
            .get("retention.interval", Time("10ms", "1h"), "5s")?
            .help("How often the leader looks for messages that have expired."),
    })
}

fn storage(reader: &mut Reader) -> anyhow::Result<Storage> {
    Ok(Storage {
        snapshot_rate: reader
            .get("snapshot.rate", RATE, "64MiB")?
            .help("How many bytes a second a node fetches of a snapshot, on top of twice the rate of the sends."),
        scrub_interval: reader
            .get("scrub.interval", Time("100ms", "1y"), "1d")?
            .help("How often a node scrubs: it reads all of its data to find damage."),
        scrub_rate: reader.get("scrub.rate", RATE, "8MiB")?.help("How many bytes a second a scrub reads."),
        disk_reserve: reader.optional("disk.reserve", &Size("1MiB", "1024TiB"))?.help(
            "Room that is held back so that acks and trimming go on when the disk is full. If unset, it is four \
             segments, and at least 16MiB. It is never more than an eighth of the volume.",
        ),
    })
}

fn limits(reader: &mut Reader) -> anyhow::Result<Limits> {
    const MEMORY: Size = Size("32MiB", "1TiB");
    const NAMES: Count<u32> = Count(0, 10_000_000);
    let names = reader.get("limits.names", NAMES, "100000")?.help(
        "How many topics a group may have, and as many consumer groups. Retry and dead-letter topics may exceed it.",
    );
    Ok(Limits {
        names,
        self_created_names: reader
            .derive("limits.self_created_names", NAMES, ("half of `limits.names`", names / 2))?
            .help("A topic or a consumer group is created on first use only while the group has fewer than this many."),
        connections: reader
            .get("limits.connections", Count(1, 10_000_000), "50000")?
            .help("The most connections that a node holds on all of its client ports together."),
        parked_polls: reader
            .get("limits.parked_polls", Count(1, 10_000_000), "100000")?
            .help("The most pulls and receives that wait for messages on a node at once. Each takes about 2 KiB."),
        request_memory: reader
            .get("flow.request_memory", MEMORY, "64MiB")?
            .help("The memory for requests that are arriving or unanswered; see [limits](limits.md)."),
        response_memory: reader
            .get("flow.response_memory", MEMORY, "64MiB")?
            .help("The memory for responses that clients have yet to read."),
        patience: reader
            .get("flow.patience", Time("0s", "1h"), "1s")?
            .help("How long a send waits for request memory before its sender is told that the node is busy."),
    })
}

/// Parses a number of bytes, spelled as in a setting.
pub fn parse_size(text: &str) -> Result<usize, String> {
    Size("0", "1TiB").parse(text)
}

/// Parses a number of bytes per second, spelled as in a setting.
pub fn parse_rate(text: &str) -> Result<usize, String> {
    RATE.parse(text)
}

fn timer(reader: &mut Reader) -> anyhow::Result<Timer> {
    const LEVELS: &str = "1s 5s 10s 30s 1m 2m 3m 4m 5m 6m 7m 8m 9m 10m 20m 30m 1h 2h";
    Ok(Timer {
        levels: reader
            .get("timer.levels", List(Time("1ms", "10y")), LEVELS)?
            .help("The delay of each level, from level 1. A higher level gets the last. Retries start at level 3."),
        max_delay: reader.get("timer.max_delay", Time("1s", "10y"), "365d")?.help("How far ahead a timer may be."),
    })
}

fn transaction(reader: &mut Reader) -> anyhow::Result<Transaction> {
    Ok(Transaction {
        first_check: reader.get("transaction.first_check", Time("1ms", "1d"), "6s")?.help(
            "When a producer is first asked about an undecided half message that has no immunity time of its own.",
        ),
        check_interval: reader
            .get("transaction.check_interval", Time("10ms", "1d"), "30s")?
            .help("The time between two checks of one half message."),
        max_checks: reader
            .get("transaction.max_checks", Count(1, u32::MAX), "15")?
            .help("A half message that is undecided after this many checks goes to `TRANS_CHECK_MAX_TIME_TOPIC`."),
        max_age: reader
            .get("transaction.max_age", Time("1s", "10y"), "3d")?
            .help("A half message of this age goes to that topic too, if no producer of its group is connected."),
    })
}

fn ports(reader: &mut Reader) -> anyhow::Result<Ports> {
    use default_ports::{BROKER, GRPC, HTTP, NAME, PEER};
    let name = reader
        .get("ports.name", PORT, &NAME.to_string())?
        .help("The port for name requests, which clients take as their name server.");
    let broker = reader.get("ports.broker", PORT, &BROKER.to_string())?.help("The port for broker requests.");
    Ok(Ports {
        name,
        broker,
        vip: reader.derive("ports.vip", PORT, ("`ports.broker` - 2", broker.saturating_sub(2)))?.help(
            "The port for broker requests on the VIP channel. Clients that use it always subtract 2 from the \
             broker port.",
        ),
        grpc: reader.get("ports.grpc", PORT, &GRPC.to_string())?.help("The port for the gRPC SDKs."),
        peer: reader.get("ports.peer", PORT, &PEER.to_string())?.help("The port for Raft and the control plane."),
        http: reader
            .get("ports.http", PORT, &HTTP.to_string())?
            .help("The port for the console, the admin API, `/metrics` and `/health/*`."),
    })
}

/// Where a node reaches itself. The advertised host may not be reachable from behind a NAT.
fn own_address(listen: IpAddr) -> IpAddr {
    match listen {
        IpAddr::V4(Ipv4Addr::UNSPECIFIED) => Ipv4Addr::LOCALHOST.into(),
        IpAddr::V6(Ipv6Addr::UNSPECIFIED) => Ipv6Addr::LOCALHOST.into(),
        _ => listen,
    }
}
