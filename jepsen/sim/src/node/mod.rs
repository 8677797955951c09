//! A machine: its disk, its clock, the faults that it is under, and a supervisor that restarts its process.

mod instance;

use std::sync::Arc;
use std::sync::atomic::{AtomicI64, Ordering};

use ferrymq_broker::Supervisor;
use ferrymq_raft::{Error, LocalMember, NodeId, ReplicaId};

use self::instance::Instance;
use crate::checks::{Verdict, require};
use crate::clients::{Client, Clients};
use crate::disk::Drive;
use crate::setup::Setup;
use crate::{host, net, os, trace};

const RESTART_PAUSE_MILLIS: u64 = 250;
/// A node that makes no change to its disk for this long dies without one.
const FUSE_MILLIS: u64 = 300;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Death {
    Crash,
    PowerLoss,
}

/// The time at which each fault of a node ends.
#[derive(Default)]
pub struct Until {
    pub down: u64,
    pub paused: u64,
    pub disk_slow: u64,
    pub disk_failing: Option<u64>,
    pub clock_wrong: u64,
}

pub struct Node {
    pub id: NodeId,
    pub drive: Drive,
    pub until: Until,
    /// The error of the node's wall clock.
    pub skew_millis: Arc<AtomicI64>,
    pub slow_disk_millis: u64,
    /// Only harm to its data, or its removal, is a reason to give up its identity.
    pub may_renew: bool,
    /// Whether its next start gets settings that would keep next to nothing.
    pub has_odd_settings: bool,
    instance: Option<Instance>,
    /// How the node dies when the fuse of its disk blows, and the time at which it dies anyway.
    doom: Option<(Death, u64)>,
    sync_at: u64,
    replica: Option<ReplicaId>,
}

impl Node {
    pub fn new(id: NodeId, drive: Drive) -> Self {
        let (until, skew_millis) = Default::default();
        Self {
            id,
            drive,
            until,
            skew_millis,
            slow_disk_millis: 0,
            may_renew: false,
            has_odd_settings: false,
            instance: None,
            doom: None,
            sync_at: 0,
            replica: None,
        }
    }

    pub fn is_up(&self) -> bool {
        self.instance.is_some()
    }

    pub fn local(&self) -> Option<&Arc<LocalMember>> {
        self.instance.as_ref()?.parts.local.get()
    }

    pub fn client(&self) -> Option<&Client> {
        self.instance.as_ref()?.parts.client.get()
    }

    pub fn broker(&self) -> Option<&Arc<Supervisor>> {
        Some(&self.client()?.supervisor)
    }

    pub fn is_ready(&self) -> bool {
        self.broker().is_some_and(|it| it.broker.is_ready())
    }

    /// Runs it as a task of the node, if that has a broker. Returns whether it has.
    pub fn spawn<F: Future<Output = ()> + Send + 'static>(&self, task: impl FnOnce(Client) -> F) -> bool {
        self.instance
            .as_ref()
            .zip(self.client())
            .map(|(instance, client)| instance.runtime.spawn(task(client.clone())))
            .is_some()
    }

    /// Begins a planned stop, in which the node hands over and flushes.
    pub fn stop(&self) {
        self.instance.iter().for_each(|instance| instance.parts.stop.notify_one());
    }

    /// Has the node die in place of a later change to its disk.
    pub fn doom(&mut self, death: Death, changes: i64) {
        if let Some(instance) = &self.instance {
            instance.mount.blow_after(changes);
            self.doom = Some((death, os::now() + FUSE_MILLIS));
        }
    }

    pub fn kill(&mut self, death: Death) {
        if death == Death::PowerLoss {
            net::with(|net| net.cut_power(self.id));
        }
        if let Some(instance) = self.instance.take() {
            instance.mount.blow_after(0);
            host::turn(self.id, 0, || drop(instance));
        }
        if death == Death::PowerLoss {
            self.drive.memory.lose_power(rand::random());
        }
        (self.doom, self.until.paused) = (None, 0);
    }

    /// Fails if the process has ended for a cause that needs an operator.
    pub fn take_turn(&mut self, setup: &Setup, clients: &Clients) -> Verdict {
        let now = os::now();
        if self.until.disk_failing.take_if(|until| *until <= now).is_some() {
            self.drive.memory.heal();
        }
        if self.until.clock_wrong <= now {
            self.skew_millis.store(0, Ordering::Relaxed);
        }
        if self.instance.is_none() && self.until.down <= now {
            net::with(|net| net.restore_power(self.id));
            let raft = setup.raft(self.id, self.skew_millis.clone(), self.has_odd_settings);
            self.instance = Some(Instance::begin(self.drive.mount(), raft, setup.broker(), clients.clone()));
        }
        if self.until.paused <= now {
            self.run(setup);
        }
        self.supervise()
    }

    fn run(&mut self, setup: &Setup) {
        let (Some(instance), now) = (&mut self.instance, os::now()) else { return };
        let disk_millis = if self.until.disk_slow > now { self.slow_disk_millis } else { setup.disk_millis };
        let opened = host::turn(self.id, disk_millis, || {
            if let Some(log) = instance.log.as_ref().filter(|_| self.sync_at <= now) {
                log.sync();
                if rand::random_bool(setup.spare_chance) {
                    log.fill_spare();
                }
                self.sync_at = now + rand::random_range(0..=disk_millis);
            }
            instance.run();
        });
        instance.log = opened.or(instance.log.take());
    }

    fn supervise(&mut self) -> Verdict {
        if let Some(replica) = self.local().map(|local| local.disk().replica_id())
            && self.replica.replace(replica).is_some_and(|old| old != replica)
        {
            require!(self.may_renew, "needless rebuild: node {} has given up a sound disk's identity", self.id);
            trace::count("new identities", 1);
        }
        let Some(instance) = &mut self.instance else { return Ok(()) };
        if let Some((death, _)) = self.doom.filter(|&(_, at)| instance.mount.is_blown() || at <= os::now()) {
            tracing::info!("node {} dies: {death:?}", self.id);
            self.kill(death);
        } else if let Some(ended) = instance.end() {
            tracing::info!("node {} has ended: {ended:?}", self.id);
            self.kill(Death::Crash);
            match ended {
                Ok(()) | Err(Error::Restart(_)) => {}
                Err(error) if error.is_disk_failure() => {}
                Err(error) => return Err(format!("exit: node {} has stopped for good: {error}", self.id)),
            }
            self.until.down = self.until.down.max(os::now() + rand::random_range(0..RESTART_PAUSE_MILLIS));
        }
        Ok(())
    }
}
