//! The settings of a replica, and the configuration of openraft that follows from them.

use std::collections::BTreeMap;
use std::io;
use std::path::Path;
use std::time::Duration;

use bytes::Bytes;
use openraft::{Config, SnapshotPolicy};

use crate::clock::{Clock, system_clock, uptime};
use crate::space::{self, IndexLen, Space};
use crate::{Dialer, Error, NodeId, host};

#[derive(Clone)]
pub struct Options {
    pub cluster: String,
    pub group: String,
    pub node_id: NodeId,
    /// The peer port of this node, and of the members that it first looks for.
    pub peers: BTreeMap<NodeId, String>,
    /// The length of a log segment. On a small volume, segments are smaller.
    pub segment_len: usize,
    pub flush_interval: Duration,
    pub heartbeat: Duration,
    /// A follower waits out a lease of twice this, then one to two times this, before it campaigns.
    pub election_timeout: Duration,
    /// How long a proposal or a barrier waits for a majority.
    pub hold: Duration,
    /// The wall clock, in Unix time.
    pub clock: Clock,
    /// A clock that cannot jump.
    pub uptime: Clock,
    /// How long a jump of `clock` must last to be believed.
    pub jump_hold: Duration,
    /// Measures the volume under a directory.
    pub space: fn(&Path) -> io::Result<Space>,
    /// Measures the state machine's files in a data directory.
    pub index_len: fn(&Path) -> IndexLen,
    pub dialer: Dialer,
    /// The highest level of commands that the state machine can apply, from 1.
    pub level: u32,
    /// What the members should agree on. Like the level, it is announced and put into the log, and not looked at here.
    pub settings: Bytes,
    /// How fast a snapshot is fetched. Like `scrub_rate`, it is in bytes a second.
    pub snapshot_rate: u64,
    pub scrub_interval: Duration,
    pub scrub_rate: u64,
    /// The room that is held back for a full disk. By default it follows from the sizes of a segment and of the volume.
    pub reserve_len: Option<u64>,
}

impl Options {
    pub fn new(cluster: &str, group: &str, node_id: NodeId, peers: BTreeMap<NodeId, String>) -> Self {
        Self {
            cluster: cluster.to_owned(),
            group: group.to_owned(),
            node_id,
            peers,
            segment_len: 64 << 20,
            flush_interval: Duration::from_secs(5),
            heartbeat: Duration::from_millis(50),
            election_timeout: Duration::from_millis(150),
            // This is a little under the 3 s after which stock clients give up.
            hold: Duration::from_millis(2800),
            clock: system_clock(),
            uptime: uptime(),
            jump_hold: Duration::from_mins(15),
            space: Space::under,
            index_len: space::index_len,
            dialer: host::plain_dialer(),
            level: 1,
            settings: Bytes::new(),
            snapshot_rate: 64 << 20,
            scrub_interval: Duration::from_secs(24 * 3600),
            scrub_rate: 8 << 20,
            reserve_len: None,
        }
    }

    pub(crate) fn config(&self) -> Result<Config, Error> {
        if !self.peers.contains_key(&self.node_id) {
            return Err(Error::Settings(format!("--peers does not list this node, {}", self.node_id)));
        }
        let election_timeout = self.election_timeout.as_millis() as u64;
        let config = Config {
            cluster_name: self.group.clone(),
            heartbeat_interval: self.heartbeat.as_millis() as u64,
            election_timeout_min: election_timeout,
            election_timeout_max: 2 * election_timeout,
            enable_pre_vote: Some(true),
            // A restarted leader would campaign at once and without a pre-vote, which unseats its successor.
            enable_leader_restore: Some(false),
            // The log is also the message store, so only retention may purge it.
            snapshot_policy: SnapshotPolicy::Never,
            max_in_snapshot_log_to_keep: u64::MAX,
            // A leader that can send but not hear falls silent now and then, so that the others can elect.
            quorum_loss_probe_interval: Some(10 * election_timeout),
            ..Config::default()
        };
        config.validate().map_err(|error| Error::Settings(error.to_string()))
    }
}
