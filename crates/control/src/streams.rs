//! The gRPC streams of the control plane: which of them a node holds, and one task for each. Both ends do the same:
//! they send what has changed, and take in what the other sends.

use std::collections::BTreeMap;
use std::convert::Infallible;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering};
use std::time::Duration;

use ferrymq_proto::control::control_plane_client::ControlPlaneClient;
use ferrymq_proto::control::control_plane_server::{ControlPlane, ControlPlaneServer};
use ferrymq_proto::control::{ChangeRequest, ChangeResponse, TableUpdate};
use futures::stream::{self, BoxStream};
use futures::{Stream, StreamExt, future};
use tokio::sync::{oneshot, watch};
use tokio::task::{AbortHandle, JoinSet};
use tokio::time::{Instant, sleep};
use tonic::transport::Channel;
use tonic::{Request, Response, Status, Streaming};

use crate::sources::Source;
use crate::table::{SharedDocument, Table, VERSION};
use crate::{Control, Document};

/// Changes that come closer together than this share an update.
const PACE: Duration = Duration::from_millis(20);
const RECONNECT_PAUSE: Duration = Duration::from_millis(250);
/// A control address that has just started, or was cut off, hears from every running group within this time.
const SETTLE_TIME: Duration = Duration::from_secs(5);
const UPDATE_LEN_MAX: usize = 256 << 20;
/// The least time between two reviews of the streams. The members of a group seldom change, whereas the table may do so
/// all the time.
const REVIEW_PACE: Duration = Duration::from_millis(100);

impl Control {
    /// Holds a stream to each control address, and to each member of the node's group, so that the group's own routes
    /// need no control address. `first_members` stand in until the group has formed.
    ///
    /// A node that is `given` no control addresses takes those of another member, or else the members themselves.
    pub async fn run(self: &Arc<Self>, given: &[String], first_members: &[String]) -> Infallible {
        tokio::select! {
            never = self.keep_links(given, first_members) => never,
            never = self.keep_expiring() => never,
            never = self.keep_own_lineage() => never,
            never = self.keep_rejoining() => never,
        }
    }

    async fn keep_links(self: &Arc<Self>, given: &[String], first_members: &[String]) -> Infallible {
        let (mut tasks, mut links) = (JoinSet::new(), BTreeMap::<String, (bool, AbortHandle)>::new());
        let (mut changes, mut count) = (self.changes(), 0);
        loop {
            let wanted = self.wanted_links(given, first_members);
            let unwanted = links.extract_if(.., |address, (is_control, _)| wanted.get(address) != Some(is_control));
            unwanted.for_each(|(_, (_, task))| task.abort());
            while tasks.try_join_next().is_some() {}
            for (address, is_control) in wanted {
                links.entry(address).or_insert_with_key(|address| {
                    count += 1;
                    let source = if is_control { Source::Control(count) } else { Source::Member(count) };
                    (is_control, tasks.spawn(self.clone().keep_stream(source, address.clone())))
                });
            }
            sleep(REVIEW_PACE).await;
            // The sender lives in `self`, so the wait does not fail.
            _ = changes.changed().await;
        }
    }

    /// The addresses to hold a stream to, each with whether it is a control address.
    fn wanted_links(&self, given: &[String], first_members: &[String]) -> BTreeMap<String, bool> {
        let own = self.own.as_ref().and_then(|own| self.groups().remove(own.name())).unwrap_or_default();
        let members = Vec::from_iter(own.members.into_values().map(|member| member.peer_address));
        let members = if members.is_empty() { first_members } else { &members };
        let control = [given, &own.control_addresses].into_iter().find(|it| !it.is_empty()).unwrap_or(members);
        let members = members.iter().map(|address| (address.clone(), false));
        members.chain(control.iter().map(|address| (address.clone(), true))).collect()
    }

    /// Adds the control plane to what the peer port serves.
    pub fn serve(self: &Arc<Self>, routes: tonic::service::Routes) -> tonic::service::Routes {
        let service = Service { control: self.clone(), count: AtomicU64::new(0) };
        routes.add_service(ControlPlaneServer::new(service).max_decoding_message_size(UPDATE_LEN_MAX))
    }

    /// Connects to a peer, and resolves its host name anew each time.
    pub(crate) async fn connect(&self, address: &str) -> Result<ControlPlaneClient<Channel>, Status> {
        let connected = (self.dial)(address).await;
        let channel = connected.map_err(|cause| Status::from_error(cause.into()))?;
        Ok(ControlPlaneClient::new(channel).max_decoding_message_size(UPDATE_LEN_MAX))
    }

    async fn keep_stream(self: Arc<Self>, source: Source, address: String) -> Infallible {
        // `is_foreign` outlasts a connection, since it matters most when the other end has restarted.
        let (mut is_reported, is_foreign) = (false, Arc::<AtomicBool>::default());
        loop {
            // The connection polls the updates on a task of its own, which must not outlive this one.
            let (_stop, stopped) = oneshot::channel::<()>();
            let sent = self.updates_for(source, is_foreign.clone()).take_until(stopped);
            let opened = async { self.connect(&address).await?.exchange(sent).await };
            let cause = match opened.await {
                Ok(updates) => {
                    is_reported = false;
                    let settle = async {
                        sleep(SETTLE_TIME).await;
                        self.update(|sources| sources.settle(source));
                        future::pending().await
                    };
                    tokio::select! {
                        cause = self.receive(source, updates.into_inner(), &is_foreign) => cause,
                        never = settle => never,
                    }
                }
                Err(cause) => cause,
            };
            if !std::mem::replace(&mut is_reported, true) {
                tracing::info!(address, cause = cause.message(), "no control stream to this address; trying again");
            }
            sleep(RECONNECT_PAUSE).await;
        }
    }

    /// The updates to send on a stream, of which the first is the whole table. A control address that has a document of
    /// another lineage is not sent this one, or a name node that restarts might take it first.
    fn updates_for(
        self: &Arc<Self>,
        source: Source,
        is_foreign: Arc<AtomicBool>,
    ) -> impl Stream<Item = TableUpdate> + use<> {
        let start = (self.clone(), is_foreign, self.changed.subscribe(), None::<Table>);
        stream::unfold(start, move |(control, is_foreign, mut changed, sent)| async move {
            loop {
                if sent.is_some() {
                    sleep(PACE).await;
                    changed.changed().await.ok()?;
                }
                let mut table = control.read(|sources| sources.table_for(source));
                let is_withheld = matches!(source, Source::Control(_)) && is_foreign.load(Ordering::Relaxed);
                table.document = Some(SharedDocument(control.document())).filter(|it| it.0.version > 0 && !is_withheld);
                if sent.as_ref() != Some(&table) {
                    let update = sent.unwrap_or_default().difference(&table, Instant::now());
                    return Some((update, (control, is_foreign, changed, Some(table))));
                }
            }
        })
    }

    /// Takes in a stream's updates until it ends, and returns why it has ended.
    async fn receive(&self, source: Source, updates: Streaming<TableUpdate>, is_foreign: &AtomicBool) -> Status {
        let told = watch::Sender::default();
        tokio::select! {
            cause = self.take_updates(source, updates, &told) => cause,
            never = self.keep_comparing(&told, is_foreign) => match never {},
        }
    }

    async fn take_updates(
        &self,
        source: Source,
        mut updates: Streaming<TableUpdate>,
        told: &watch::Sender<Arc<Document>>,
    ) -> Status {
        let (_end, mut table, mut is_reported) = (EndOnDrop(self, source), Table::default(), false);
        loop {
            let update = match updates.message().await {
                Ok(Some(update)) if update.version == VERSION => update,
                Ok(Some(TableUpdate { version, .. })) => {
                    return Status::failed_precondition(format!(
                        "this node speaks control protocol {VERSION}, not {version}"
                    ));
                }
                Ok(None) => return Status::unavailable("the stream has ended"),
                Err(cause) => return cause,
            };
            let now = Instant::now();
            table.apply(update, now);
            if let Some(shared) = table.document.take() {
                self.offer_document(shared.0.clone());
                told.send_replace(shared.0);
            }
            self.update(|sources| {
                let namesake = sources.own.iter().find(|(name, own)| {
                    table.groups.get(*name).is_some_and(|other| other.incarnation != own.incarnation)
                });
                if let Some((group, _)) = namesake.filter(|_| !std::mem::replace(&mut is_reported, true)) {
                    tracing::error!(
                        group,
                        "another group has this one's name, and is ignored; give each its own --group, or if one \
                         is a copy of the other, start its nodes on empty disks"
                    );
                }
                table.stock_brokers.values().for_each(|broker| sources.stock_brokers.adopt(broker, now));
                sources.set(source, table.groups.clone());
            });
        }
    }
}

/// A guard that forgets a stream's report however the stream ends.
struct EndOnDrop<'a>(&'a Control, Source);

impl Drop for EndOnDrop<'_> {
    fn drop(&mut self) {
        self.0.update(|sources| sources.end(self.1));
    }
}

struct Service {
    control: Arc<Control>,
    count: AtomicU64,
}

#[tonic::async_trait]
impl ControlPlane for Service {
    type ExchangeStream = BoxStream<'static, Result<TableUpdate, Status>>;

    async fn exchange(
        &self,
        request: Request<Streaming<TableUpdate>>,
    ) -> Result<Response<Self::ExchangeStream>, Status> {
        let (control, source) = (self.control.clone(), Source::Inbound(self.count.fetch_add(1, Ordering::Relaxed)));
        let sent = control.updates_for(source, Arc::default()).map(Ok);
        let ended =
            stream::once(
                async move { Err(control.receive(source, request.into_inner(), &AtomicBool::default()).await) },
            );
        Ok(Response::new(stream::select(sent, ended).boxed()))
    }

    async fn change(&self, request: Request<ChangeRequest>) -> Result<Response<ChangeResponse>, Status> {
        self.control.answer(request.into_inner()).await.map(Response::new)
    }
}
