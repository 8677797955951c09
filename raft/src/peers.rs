//! The other members: their addresses, the connections to them, and what they have last reported.
//!
//! Every call carries an envelope that names the group's incarnation and both replicas, and a node refuses any call
//! that was meant for another group or another disk.

use std::collections::btree_map::Entry;
use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::sync::atomic::{AtomicU32, AtomicU64};
use std::time::Duration;

use ferrymq_proto::raft as pb;
use ferrymq_proto::raft::peer_client::PeerClient;
use parking_lot::Mutex;
use prost::Message;
use tokio::sync::{Notify, watch};
use tokio::time::{Instant, timeout};
use tonic::metadata::{BinaryMetadataValue, MetadataMap};
use tonic::service::Interceptor;
use tonic::service::interceptor::InterceptedService;
use tonic::transport::{Channel, Endpoint, Server};
use tonic::{Request, Status};
use tower::util::MapRequest;

use crate::clock::Clocks;
use crate::codec::MESSAGE_LEN_MAX;
use crate::reports::Reports;
use crate::types::{Member, Membership};
use crate::{Dialer, Disk, GroupSpace, Options, ReplicaId, uncopied};

const VERSION: u32 = 1;
const ENVELOPE: &str = "ferrymq-envelope-bin";
const WINDOW_LEN: u32 = 8 << 20;
const FRAME_LEN: u32 = 1 << 20;
const PING_INTERVAL: Duration = Duration::from_secs(1);
const PING_TIMEOUT: Duration = Duration::from_secs(2);
const STRANGER_TIMEOUT: Duration = Duration::from_secs(5);

/// How to reach a peer port. A peer that falls silent breaks the connection within seconds.
pub fn peer_endpoint(address: &str) -> Result<Endpoint, tonic::transport::Error> {
    Ok(Endpoint::from_shared(format!("http://{address}"))?
        .connect_timeout(Duration::from_secs(1))
        .http2_keep_alive_interval(PING_INTERVAL)
        .keep_alive_timeout(PING_TIMEOUT)
        // Followers call each other only in an election, which is too late to find the connection dead.
        .keep_alive_while_idle(true)
        .initial_stream_window_size(WINDOW_LEN)
        .initial_connection_window_size(2 * WINDOW_LEN))
}

/// The other end of [`peer_endpoint`].
pub fn peer_server() -> Server {
    Server::builder()
        .http2_keepalive_interval(Some(PING_INTERVAL))
        .http2_keepalive_timeout(Some(PING_TIMEOUT))
        .initial_stream_window_size(WINDOW_LEN)
        .initial_connection_window_size(2 * WINDOW_LEN)
        .max_frame_size(FRAME_LEN)
        .max_concurrent_streams(256)
        // A node that was paused wakes to a run of heartbeats that their sender has given up on.
        .http2_max_pending_accept_reset_streams(Some(256))
}

/// Each lane has its own connection, so that a vote or a heartbeat never queues behind entries.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Lane {
    Bulk,
    Control,
}

pub(crate) type Client = PeerClient<InterceptedService<MapRequest<Channel, fn(Call) -> Call>, Envelope>>;
type Call = tonic::codegen::http::Request<tonic::body::Body>;

#[derive(Clone)]
pub(crate) struct Envelope(BinaryMetadataValue);

impl Interceptor for Envelope {
    fn call(&mut self, mut request: Request<()>) -> Result<Request<()>, Status> {
        request.metadata_mut().insert_bin(ENVELOPE, self.0.clone());
        Ok(request)
    }
}

fn connect(dialer: &Dialer, address: &str) -> Result<Channel, Status> {
    peer_endpoint(address).map(&**dialer).map_err(|error| Status::invalid_argument(error.to_string()))
}

pub(crate) fn client(channel: Channel, incarnation: u64, sender: ReplicaId, recipient: ReplicaId) -> Client {
    let envelope = pb::Envelope { version: VERSION, incarnation, recipient: recipient.0, sender: sender.0 };
    let channel = MapRequest::new(channel, uncopied::put_back as fn(Call) -> Call);
    PeerClient::with_interceptor(channel, Envelope(BinaryMetadataValue::from_bytes(&envelope.encode_to_vec())))
        .max_decoding_message_size(MESSAGE_LEN_MAX)
}

/// Greets a node from outside its group, as the offline commands do. Returns its report and the connection.
pub(crate) async fn greet_as_stranger(dialer: &Dialer, address: &str) -> Result<(pb::Report, Channel), Status> {
    let channel = connect(dialer, address)?;
    let mut stranger = client(channel.clone(), 0, ReplicaId::default(), ReplicaId::default());
    let answer = timeout(STRANGER_TIMEOUT, stranger.greet(pb::Report::default())).await;
    Ok((answer.map_err(|_| Status::deadline_exceeded("no answer"))??.into_inner(), channel))
}

pub(crate) struct Peers {
    pub disk: Arc<Disk>,
    pub clocks: Arc<Clocks>,
    pub options: Options,
    /// When this node began to listen. Silence means little until some time after that.
    pub started: Instant,
    /// The peers' last reports. No borrow of them leaves this file, because a second one on the same thread would
    /// deadlock with a waiting writer.
    reports: watch::Sender<Arc<Reports>>,
    /// This replica's latest membership, or a peer's until Raft runs.
    pub membership: Mutex<Membership>,
    /// The index of the membership that has admitted this replica, if that was in this run.
    pub admitted_at: AtomicU64,
    pub greeting_due: Notify,
    /// The highest level of commands that every member of the committed membership can apply.
    pub level: AtomicU32,
    /// Raft has been asked to purge the entries before this one, whichever follower still lacks them.
    pub purge_end: watch::Sender<u64>,
    pub space: Mutex<GroupSpace>,
    channels: Mutex<BTreeMap<(String, Lane), Channel>>,
}

impl Peers {
    pub fn new(disk: Arc<Disk>, options: Options) -> Self {
        Self {
            disk,
            clocks: Arc::new(Clocks::new(options.clock.clone(), options.uptime.clone(), options.jump_hold)),
            options,
            started: Instant::now(),
            reports: watch::Sender::default(),
            membership: Mutex::default(),
            admitted_at: 0.into(),
            greeting_due: Notify::new(),
            level: 1.into(),
            purge_end: watch::Sender::new(0),
            space: Mutex::default(),
            channels: Mutex::default(),
        }
    }

    pub fn reports(&self) -> Arc<Reports> {
        self.reports.borrow().clone()
    }

    pub fn change_reports(&self, change: impl FnOnce(&mut Reports)) {
        self.reports.send_modify(|reports| change(Arc::make_mut(reports)));
    }

    /// A receiver that wakes when a report arrives. It hides the reports, so that nobody can borrow them.
    pub fn report_changes(&self) -> watch::Receiver<impl Send + Sync + use<>> {
        self.reports.subscribe()
    }

    /// Sends the next greetings early, because this node has news.
    pub fn greet_soon(&self) {
        self.greeting_due.notify_one();
    }

    /// Where to reach a member. The settings win, since a proxy may stand between the members, unless the member itself
    /// has moved.
    pub fn address(&self, replica: ReplicaId, member: &Member) -> String {
        let announced = self.reports().last(replica).map(|peer| peer.identity.address.clone());
        let configured = self.options.peers.get(&member.node_id).filter(|_| !member.moved);
        announced.filter(|address| *address != member.address).or(configured.cloned()).unwrap_or(member.address.clone())
    }

    /// The addresses of the other members, as far as the membership is known.
    pub fn member_addresses(&self) -> Vec<String> {
        let (own, membership) = (self.disk.identity.get(), self.membership.lock().clone());
        if membership.nodes().next().is_none() {
            return own.others;
        }
        let others = membership.nodes().filter(|(_, member)| member.node_id != own.node_id);
        others.map(|(&replica, member)| self.address(replica, member)).collect()
    }

    /// Every address at which another member may be.
    pub fn all_addresses(&self) -> BTreeSet<String> {
        let own = self.options.node_id;
        let configured =
            self.options.peers.iter().filter(|(node, _)| **node != own).map(|(_, address)| address.clone());
        configured.chain(self.member_addresses()).collect()
    }

    /// Whether this node knows of no other member.
    pub fn is_alone(&self) -> bool {
        self.all_addresses().is_empty()
    }

    pub fn client(&self, recipient: ReplicaId, member: &Member, lane: Lane) -> Result<Client, Status> {
        self.client_at(self.address(recipient, member), recipient, lane)
    }

    pub fn client_at(&self, address: String, recipient: ReplicaId, lane: Lane) -> Result<Client, Status> {
        if !self.may_deal_with(recipient) {
            return Err(Status::unavailable("it has not answered a greeting since this node started"));
        }
        let channel = match self.channels.lock().entry((address, lane)) {
            Entry::Occupied(known) => known.get().clone(),
            Entry::Vacant(vacant) => {
                let channel = connect(&self.options.dialer, &vacant.key().0)?;
                vacant.insert(channel).clone()
            }
        };
        Ok(client(channel, self.disk.incarnation().unwrap_or_default(), self.disk.replica_id(), recipient))
    }

    /// Whether this node may exchange votes and entries with `peer`. A greeting may show that this disk is an older
    /// copy, or tell of an entry to skip, so it must come first unless the disk has only just been formatted. The
    /// default id stands for a caller that is no replica.
    fn may_deal_with(&self, peer: ReplicaId) -> bool {
        peer == ReplicaId::default() || self.disk.run.boot == 1 || self.reports().last(peer).is_some()
    }

    pub fn keep_channels(&self, addresses: &BTreeSet<String>) {
        self.channels.lock().retain(|(address, _), _| addresses.contains(address));
    }

    /// Refuses a call that was meant for another group, or for a disk that this node no longer has.
    pub fn admit(&self, metadata: &MetadataMap) -> Result<(), Status> {
        let envelope = open_envelope(metadata)?;
        match self.disk.incarnation() {
            None => Err(Status::unavailable("this node has not joined its group yet")),
            Some(incarnation) if incarnation != envelope.incarnation => {
                Err(Status::failed_precondition("this node belongs to another group"))
            }
            Some(_) if envelope.recipient != self.disk.replica_id().0 => {
                Err(Status::failed_precondition("this node is another member of the group; check --peers"))
            }
            Some(_) if !self.may_deal_with(ReplicaId(envelope.sender)) => {
                Err(Status::unavailable("this node has just started, and has yet to exchange a greeting"))
            }
            Some(_) => Ok(()),
        }
    }
}

pub(crate) fn open_envelope(metadata: &MetadataMap) -> Result<pb::Envelope, Status> {
    let envelope = metadata.get_bin(ENVELOPE).and_then(|value| pb::Envelope::decode(value.to_bytes().ok()?).ok());
    match envelope {
        Some(envelope) if envelope.version == VERSION => Ok(envelope),
        Some(pb::Envelope { version, .. }) => {
            Err(Status::failed_precondition(format!("this node speaks peer protocol {VERSION}, not {version}")))
        }
        None => Err(Status::invalid_argument("the call has no envelope")),
    }
}
