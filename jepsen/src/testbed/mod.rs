//! The test bed: groups of real processes, each node with a network namespace and a disk of its own.

mod disk;
mod group;
mod memory;
mod namespaces;
mod network;
mod replicas;

use std::path::Path;
use std::process::Command;
use std::sync::Arc;
use std::thread::sleep;
use std::time::{Duration, Instant};

use ferrymq_tests::{Cluster, Launch, Sandbox};

pub use self::disk::Disk;
pub use self::group::Group;
pub use self::memory::cap_memory;
pub use self::namespaces::{Namespaces, enter, is_privileged};
pub use self::network::{Filter, Rule, Throttle};
use crate::fault::Kind;
use crate::options::{Client, Test, Workload};

/// The size of the retained log. Filler passes it in a few seconds, so trims and snapshots happen among the faults.
pub const RETENTION_LEN: usize = 3 << 20;

/// The room for the index, which `retention.size` counts too.
const INDEX_LEN: usize = 1 << 20;

/// How long a group may take to recover, and its consumers to catch up. It bounds a hang, and says nothing of speed.
pub const PATIENCE: Duration = Duration::from_secs(90);

pub const PEER_SECRET: &str = "chaos-tests-only";

const POLL_PAUSE: Duration = Duration::from_millis(100);

const SETTINGS: [(&str, &str); 10] = [
    // With an age limit, a wrong time would take unconsumed messages too.
    ("retention.age", "1d"),
    ("segment_size", "256KiB"),
    ("retention.interval", "1s"),
    ("flush_interval", "1s"),
    ("scrub.interval", "3s"),
    ("drain_timeout", "1s"),
    ("transaction.first_check", "1s"),
    ("transaction.check_interval", "1s"),
    // The checks never run out, so every transaction ends as its producer says.
    ("transaction.max_checks", "100000"),
    // A topic that has been lost must not come back unnoticed.
    ("topic.auto_create", "false"),
];

/// The application workload keeps the defaults, which suit the stock clients' timings.
const QUICK_CLIENT_SETTINGS: [(&str, &str); 2] = [("client_grace", "3s"), ("lease.push_duration", "3s")];

/// Five processes of stock clients that start at once would otherwise cause election after election on a small machine.
const APPLICATION_SETTINGS: [(&str, &str); 1] = [("election_timeout", "500ms")];

/// The gRPC SDK for Java answers checks one at a time, with a round trip each, and queues the rest without bound. On a
/// busy machine a check every second buries it in repeats.
const SDK_SETTINGS: [(&str, &str); 1] = [("transaction.check_interval", "10s")];

/// Starts the groups, and returns once all nodes are ready. Without namespaces, the nodes are on loopback addresses and
/// in plain directories.
pub fn start(test: &Test, kinds: &[Kind], namespaces: Option<&Namespaces>, folder: &Path) -> Vec<Group> {
    let (sandbox, mut groups) = (Arc::new(Sandbox::at(folder)), Vec::<Group>::new());
    for letter in ('a'..).take(test.groups as usize) {
        let name = format!("broker-{letter}");
        let mut builder = Cluster::serve().within(&sandbox).nodes(test.nodes).group(&name);
        builder = builder.set("retention.size", format!("{}KiB", (RETENTION_LEN + INDEX_LEN) >> 10));
        // The addresses in the namespaces are not on loopback, where a node would start without either.
        builder = builder.set("peer.secret", PEER_SECRET).set("allow_anonymous", true);
        let given = test.settings.iter().map(|(key, value)| (&**key, &**value));
        let for_sdk = SDK_SETTINGS.into_iter().filter(|_| test.client == Client::JavaGrpc);
        let for_workload: &[_] =
            if test.workload == Workload::Application { &APPLICATION_SETTINGS } else { &QUICK_CLIENT_SETTINGS };
        builder = SETTINGS
            .into_iter()
            .chain(for_workload.iter().copied())
            .chain(for_sdk)
            .chain(given)
            .fold(builder, |builder, (key, value)| builder.set(key, value));
        if let Some(first) = groups.first() {
            builder = builder.set("control", first.cluster.control_addresses());
        }
        // It costs every reading of the clock a system call.
        if kinds.iter().any(|kind| matches!(kind, Kind::Clock | Kind::SharedJump | Kind::LongStop)) {
            builder = builder.with_wrong_clocks();
        }
        let hosts = Vec::from_iter(
            namespaces.into_iter().flat_map(|namespaces| (0..test.nodes).map(|_| namespaces.add_host())),
        );
        let ips = Vec::from_iter(hosts.iter().map(|(host, _)| host.ip));
        let launches = Vec::from_iter(hosts.iter().map(|(host, disk)| Launch {
            wrapper: host.wrapper(),
            data_dir: Some(disk.data_dir()),
            ..Launch::new(host.ip, &ips)
        }));
        let bug = test.plant.clone();
        builder = builder.configure(move |node, launch| {
            launches.get(node - 1).inspect(|own| launch.clone_from(own));
            launch.environment.extend(bug.clone().map(|bug| ("PLANTED_BUG".to_owned(), bug)));
        });
        if kinds.iter().any(|kind| matches!(kind, Kind::FailingSync | Kind::HangingSync | Kind::SlowDisk)) {
            builder = builder.with_disk_faults();
        }
        groups.push(Group::new(builder.start(), hosts.into_iter().map(|(_, disk)| disk).collect()));
    }
    groups
}

/// Returns whether `holds` comes true in time. It is asked at least once.
pub fn within(patience: Duration, mut holds: impl FnMut() -> bool) -> bool {
    let deadline = Instant::now() + patience;
    while !holds() {
        if Instant::now() >= deadline {
            return false;
        }
        sleep(POLL_PAUSE);
    }
    true
}

/// Runs a system tool, and returns its output. `words` are split at spaces, and `more` are not.
fn try_run(words: &str, more: &[&dyn AsRef<std::ffi::OsStr>]) -> Result<String, String> {
    let mut words = words.split(' ');
    let mut command = Command::new(words.next().unwrap_or_default());
    command.env("PATH", "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin").args(words).args(more);
    match command.output() {
        Ok(output) if output.status.success() => Ok(String::from_utf8_lossy(&output.stdout).into_owned()),
        Ok(output) => Err(format!("{command:?} has failed: {}", String::from_utf8_lossy(&output.stderr).trim())),
        Err(error) => Err(format!("cannot run {command:?}: {error}; scripts/chaos-tools installs what is needed")),
    }
}

#[track_caller]
fn run(words: &str, more: &[&dyn AsRef<std::ffi::OsStr>]) -> String {
    try_run(words, more).unwrap_or_else(|error| panic!("{error}"))
}
