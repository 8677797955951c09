//! A node's place in its group. It is there before Raft starts, since a disk may need its peers to be repaired.

use std::io;
use std::path::Path;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering};
use std::sync::{Arc, OnceLock, Weak};
use std::time::Duration;

use ferrymq_commitlog as commitlog;
use ferrymq_proto::raft::Charter;
use ferrymq_proto::raft::identity::Need;
use ferrymq_proto::raft::peer_server::PeerServer;
use ferrymq_proto::raft::report::HeldFloor;
use parking_lot::Mutex;
use tokio::sync::watch;
use tokio::time::{Instant, sleep, timeout};
use tonic::service::{LayerExt, Routes};
use tower::util::MapRequestLayer;

use crate::applier::Applier;
use crate::disk::INDEX;
use crate::host::blocking;
use crate::peers::{MESSAGE_LEN_MAX, Peers};
use crate::repair::Mender;
use crate::replica::Core;
use crate::rivals::Rivals;
use crate::service::Service;
use crate::witness::Witness;
use crate::{Disk, Error, Options, Progress, Room, Usage, repair, skips};

const SPACE_INTERVAL: Duration = Duration::from_millis(100);
/// The files are measured only at some of the looks at the free space.
const USAGE_INTERVAL: Duration = Duration::from_millis(300);
/// An idle node would otherwise not notice that its disk has failed.
const PROBE_INTERVAL: Duration = Duration::from_secs(2);
/// A leader whose disk takes longer than this hands over.
pub(crate) const STALL_MAX: Duration = Duration::from_secs(1);

pub struct LocalMember {
    pub(crate) peers: Arc<Peers>,
    pub(crate) options: Options,
    pub(crate) mender: Mender,
    pub(crate) started: Instant,
    /// Counted in this run of the local member.
    pub(crate) scrubs: AtomicU64,
    /// Of a group that has called on this node before it had one, with the other members' addresses.
    pub(crate) claim: Mutex<Option<(Charter, Vec<String>)>>,
    pub(crate) rivals: Rivals,
    pub(crate) witness: Witness,
    pub(crate) skip_news: skips::News,
    /// What keeps retention from going on, if this node leads.
    pub(crate) held_floor: Mutex<Option<HeldFloor>>,
    usage: Mutex<Usage>,
    core: OnceLock<Weak<Core>>,
    fault: watch::Sender<Option<Error>>,
    is_retiring: AtomicBool,
    /// The index of the membership that has let this replica in, if that was in this run.
    admitted_at: AtomicU64,
    /// What keeps Raft from starting.
    waiting: Mutex<(String, Option<Progress>)>,
}

/// What an operator watches.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct DiskStats {
    pub log_start: u64,
    pub log_end: u64,
    pub log_len: u64,
    pub free_len: u64,
    /// Of the whole volume.
    pub total_len: u64,
    pub is_full: bool,
    pub stall: Duration,
    /// How long its syncs usually take.
    pub sync_time: Duration,
    /// Entries that are damaged now.
    pub damaged: u64,
    /// These two count from the node's last start.
    pub repairs: u64,
    pub scrubs: u64,
}

impl LocalMember {
    /// Nothing happens unless [`run`](Self::run) is being polled and [`routes`](Self::routes) are served.
    pub fn new(disk: Arc<Disk>, options: Options) -> Arc<Self> {
        let (peers, started) = (Arc::new(Peers::new(disk, &options)), Instant::now());
        let (mender, scrubs, claim, rivals, core, fault, is_retiring, admitted_at) = Default::default();
        let waiting = Mutex::new(("the node is starting".to_owned(), None));
        Arc::new(Self {
            witness: Witness::new(&peers.disk),
            skip_news: skips::News::default(),
            peers,
            options,
            mender,
            started,
            scrubs,
            claim,
            rivals,
            held_floor: Mutex::default(),
            usage: Mutex::default(),
            core,
            fault,
            is_retiring,
            admitted_at,
            waiting,
        })
    }

    pub fn disk(&self) -> &Arc<Disk> {
        &self.peers.disk
    }

    pub fn options(&self) -> &Options {
        &self.options
    }

    /// What to serve on the peer port.
    pub fn routes(self: &Arc<Self>) -> Routes {
        let server = PeerServer::new(Service(self.clone())).max_decoding_message_size(MESSAGE_LEN_MAX);
        Routes::new(MapRequestLayer::new(crate::uncopied::set_aside).named_layer(server))
    }

    /// Works until a fault after which the node must not go on.
    pub async fn run(self: &Arc<Self>) -> Error {
        tokio::select! {
            error = self.fault() => error,
            error = self.keep_probing() => error,
            error = self.keep_witnessing() => error,
            error = self.learn_skips() => error,
            never = self.keep_room() => match never {},
            never = self.keep_greeting() => match never {},
            never = repair::keep_mending(self) => match never {},
        }
    }

    /// Waits until the disk is fit for Raft, which may take the peers and a snapshot, and then opens the state
    /// machine in the directory that `open` is given.
    pub async fn open_state<M: Send + 'static>(
        self: &Arc<Self>,
        open: impl FnOnce(&Path) -> io::Result<M> + Send + 'static,
    ) -> Result<M, Error> {
        Box::pin(repair::prepare(self)).await?;
        let dir = self.disk().dir.join(INDEX);
        blocking(move || open(&dir)).await.map_err(|cause| self.state_failed(&cause))
    }

    /// Why the node cannot serve.
    pub fn trouble(&self) -> Option<String> {
        let stall = self.disk().volume.stall();
        let status = self.core().map(|core| *core.status.borrow());
        Some(match status {
            Some(status) if status.in_touch => return None,
            _ if stall >= STALL_MAX => format!("the disk has not finished a write for {} s", stall.as_secs()),
            _ if let Some(rivalry) = self.rivalry() => rivalry,
            None => self.waiting.lock().0.clone(),
            _ if self.disk().incarnation().is_none() => {
                "the group has not formed: its first start needs every node in --peers".to_owned()
            }
            Some(status) if status.caught_up => "the node has caught up, and is waiting to be made a voter".to_owned(),
            Some(_) => "the node is catching up, or is out of touch with a majority of its group".to_owned(),
        })
    }

    /// Of the snapshot that this node is fetching.
    pub fn progress(&self) -> Option<Progress> {
        self.waiting.lock().1.clone()
    }

    pub async fn disk_stats(self: &Arc<Self>) -> DiskStats {
        let (disk, log) = (self.disk(), self.disk().log.clone());
        let (entries, (damaged, repairs)) = (log.range(), self.mender.counts());
        DiskStats {
            log_start: entries.start,
            log_end: entries.end,
            log_len: blocking(move || log.stored_len()).await,
            free_len: disk.volume.free_len(),
            total_len: disk.volume.total_len(),
            is_full: disk.volume.is_full(),
            stall: disk.volume.stall(),
            sync_time: disk.volume.syncs.usual(),
            damaged,
            repairs,
            scrubs: self.scrubs.load(Ordering::Relaxed),
        }
    }

    /// As of a moment ago.
    pub fn usage(&self) -> Usage {
        *self.usage.lock()
    }

    /// Tells the other members, so that any of them can report it.
    pub fn set_held_floor(&self, held: Option<HeldFloor>) {
        *self.held_floor.lock() = held;
    }

    /// Stops the node, which rebuilds its state when it starts again. Blocks on the disk.
    pub fn state_is_damaged(&self, cause: &str) {
        self.stop(self.state_failed(&io::Error::new(io::ErrorKind::InvalidData, cause)));
    }

    pub(crate) fn state_failed(&self, cause: &io::Error) -> Error {
        let dir = self.disk().dir.join(INDEX);
        match cause.kind() {
            io::ErrorKind::InvalidData => {
                self.restart(format!("{} is rebuilt: {cause}", dir.display()), self.disk().require(Need::State))
            }
            io::ErrorKind::Interrupted => Error::Restart(cause.to_string()),
            io::ErrorKind::Unsupported => Error::fatal(cause),
            _ => Error::DiskFailed(format!("{}: {cause}", dir.display())),
        }
    }

    /// Raft reports every fault as text, so the cause is looked for where it arose.
    pub(crate) fn explain(&self, applier: &Applier, error: Error) -> Error {
        let fault = self.fault.borrow().clone();
        match (fault, applier.failure(), error) {
            (Some(fault), ..) => fault,
            (None, Some(failure), _) => self.state_failed(&failure),
            (None, None, Error::Fatal(cause)) if self.disk().volume.failure().is_some() => Error::DiskFailed(cause),
            (None, None, error) => error,
        }
    }

    /// `recorded` is the write that tells the next start what to do.
    pub(crate) fn restart(&self, cause: impl ToString, recorded: Result<(), commitlog::Error>) -> Error {
        recorded.map_or_else(Error::from, |()| Error::Restart(cause.to_string()))
    }

    /// Gives up this replica's identity, so that the node rejoins as a new one.
    pub(crate) async fn renounce(self: &Arc<Self>, cause: String) -> Error {
        let local = self.clone();
        let error = blocking(move || local.restart(&cause, local.disk().renew(&cause))).await;
        self.stop(error.clone());
        error
    }

    pub(crate) fn stop(&self, error: Error) {
        self.fault.send_if_modified(|fault| fault.is_none() && fault.replace(error).is_none());
    }

    pub(crate) async fn fault(&self) -> Error {
        let fault = self.fault.subscribe().wait_for(Option::is_some).await.ok().and_then(|fault| fault.clone());
        fault.expect("the sender is in the local")
    }

    pub(crate) fn attach(&self, core: &Arc<Core>) {
        self.core.set(Arc::downgrade(core)).expect("a local has one replica");
        self.waiting.lock().1 = None;
    }

    /// `None` until Raft runs.
    pub(crate) fn core(&self) -> Option<Arc<Core>> {
        self.core.get()?.upgrade()
    }

    /// Logs it, if it is news.
    pub(crate) fn wait_for(&self, what: String, progress: Option<Progress>) {
        let mut waiting = self.waiting.lock();
        if waiting.0 != what {
            tracing::warn!("{what}");
        }
        *waiting = (what, progress);
    }

    pub(crate) fn note_admission(&self, index: u64) {
        self.admitted_at.store(index, Ordering::Relaxed);
    }

    pub(crate) fn admitted_at(&self) -> u64 {
        self.admitted_at.load(Ordering::Relaxed)
    }

    pub(crate) fn retire(&self) {
        self.is_retiring.store(true, Ordering::Relaxed);
        self.peers.greet_soon();
    }

    pub(crate) fn is_retiring(&self) -> bool {
        self.is_retiring.load(Ordering::Relaxed)
    }

    /// To lead.
    pub(crate) fn is_unfit(&self) -> bool {
        self.is_retiring() || self.disk().volume.stall() >= STALL_MAX
    }

    async fn keep_room(&self) -> std::convert::Infallible {
        let (mut known, mut usage_at, mut last_len_max) = (Room::Ample, Instant::now(), None);
        loop {
            let (disk, index_len, is_measured) =
                (self.disk().clone(), self.options.index_len, usage_at <= Instant::now());
            // A volume that cannot even be measured fails the probe too.
            let usage = blocking(move || {
                _ = disk.volume.adjust();
                is_measured.then(|| disk.volume.usage(disk.log.stored_len(), index_len(&disk.dir)))
            });
            let mut is_short = false;
            if let Some(usage) = usage.await {
                usage_at = Instant::now() + USAGE_INTERVAL;
                // A segment leaves the log a moment before its room is free, so only two low readings in a row count.
                let both = usage.log_len_max.zip(std::mem::replace(&mut last_len_max, usage.log_len_max));
                let log_len_max = both.map(|(now, before)| now.max(before));
                is_short = log_len_max.is_some_and(|len_max| len_max < usage.log_len);
                *self.usage.lock() = Usage { log_len_max, ..usage };
            }
            let (room, dir, free) =
                (self.disk().volume.room(), self.disk().dir.display(), self.disk().volume.free_len());
            let earlier = std::mem::replace(&mut known, room);
            match (earlier, room) {
                (old, new) if old == new => {}
                (_, Room::Ample) => tracing::info!(%dir, free, "the disk has room again"),
                (Room::Ample, _) => {
                    let room = room.as_str_name();
                    tracing::error!(%dir, free, room, "the disk is full, so the group refuses sends until there is room");
                }
                (_, room) => tracing::error!(%dir, free, room = room.as_str_name(), "the disk is down to its reserve"),
            }
            if is_short || room != earlier {
                self.take_stock();
                self.peers.greet_soon();
            }
            _ = timeout(SPACE_INTERVAL, self.disk().volume.outdated.notified()).await;
        }
    }

    async fn keep_probing(&self) -> Error {
        loop {
            sleep(PROBE_INTERVAL).await;
            let (fs, path) = (self.disk().fs.clone(), self.disk().dir.join("probe"));
            let probe = blocking(move || {
                let file = fs.open(&path).or_else(|_| fs.create(&path));
                let synced = file.and_then(|file| file.write_at(b"probe", 0).and_then(|()| file.sync()));
                synced.map_err(commitlog::Error::io("write", &path))
            });
            if let Err(error) = probe.await {
                self.stop(Error::DiskFailed(error.to_string()));
                return self.fault().await;
            }
        }
    }
}
