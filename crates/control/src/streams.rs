//! The gRPC streams. Both ends do the same: say what has changed, and take in what the other says.

use std::convert::Infallible;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Duration;

use ferrymq_proto::control::TableUpdate;
use ferrymq_proto::control::control_plane_client::ControlPlaneClient;
use ferrymq_proto::control::control_plane_server::{ControlPlane, ControlPlaneServer};
use futures::stream::{self, BoxStream};
use futures::{Stream, StreamExt, future};
use tokio::time::{Instant, sleep};
use tonic::transport::Endpoint;
use tonic::{Request, Response, Status, Streaming};

use crate::Control;
use crate::delta::VERSION;
use crate::sources::Source;
use crate::table::Table;

/// Changes that come closer together than this share an update.
const PACE: Duration = Duration::from_millis(20);
const RECONNECT_PAUSE: Duration = Duration::from_millis(250);
const UPDATE_LEN_MAX: usize = 256 << 20;

impl Control {
    /// Adds the control plane to what the peer port serves.
    pub fn serve(self: &Arc<Self>, routes: tonic::service::Routes) -> tonic::service::Routes {
        let service = Service { control: self.clone(), count: AtomicU64::new(0) };
        routes.add_service(ControlPlaneServer::new(service).max_decoding_message_size(UPDATE_LEN_MAX))
    }

    /// Holds a stream to each control address. It is up to the endpoints to break a connection that falls silent.
    pub async fn run(self: &Arc<Self>, addresses: Vec<Endpoint>) -> Infallible {
        let streams = addresses.iter().enumerate().map(|(number, to)| self.keep_stream(Source::Outbound(number), to));
        future::join(self.keep_expiring(), future::join_all(streams)).await.0
    }

    async fn keep_stream(self: &Arc<Self>, source: Source, to: &Endpoint) -> Infallible {
        let address = to.uri().authority().map_or("", |authority| authority.as_str());
        let mut is_reported = false;
        loop {
            let opened = async {
                let channel = to.connect().await.map_err(|cause| Status::from_error(cause.into()))?;
                let mut client = ControlPlaneClient::new(channel).max_decoding_message_size(UPDATE_LEN_MAX);
                client.exchange(self.say(source)).await
            };
            let cause = match opened.await {
                Ok(updates) => {
                    is_reported = false;
                    self.listen(source, updates.into_inner()).await
                }
                Err(cause) => cause,
            };
            if !std::mem::replace(&mut is_reported, true) {
                tracing::info!(address, cause = cause.message(), "no stream to a control address; trying again");
            }
            sleep(RECONNECT_PAUSE).await;
        }
    }

    /// Starts with the whole table.
    fn say(self: &Arc<Self>, source: Source) -> impl Stream<Item = TableUpdate> + use<> {
        let start = (self.clone(), self.changed.subscribe(), None::<Table>);
        stream::unfold(start, move |(control, mut changed, said)| async move {
            loop {
                if said.is_some() {
                    sleep(PACE).await;
                    changed.changed().await.ok()?;
                }
                let table = control.read(|sources| sources.table_for(source));
                if said.as_ref() != Some(&table) {
                    let update = said.unwrap_or_default().difference(&table, Instant::now());
                    return Some((update, (control, changed, Some(table))));
                }
            }
        })
    }

    /// Returns why the stream has ended.
    async fn listen(&self, source: Source, mut updates: Streaming<TableUpdate>) -> Status {
        let (_forget, mut table, mut is_reported) = (Forget(self, source), Table::default(), false);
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
            self.change(|sources| {
                let namesake = sources.own.iter().find(|(name, own)| {
                    table.groups.get(*name).is_some_and(|other| other.incarnation != own.incarnation)
                });
                if let Some((group, _)) = namesake.filter(|_| !std::mem::replace(&mut is_reported, true)) {
                    tracing::error!(
                        group,
                        "another group has this one's name, and is ignored; give each its own --group"
                    );
                }
                table.guests.values().for_each(|guest| sources.guests.adopt(guest, now));
                sources.set(source, table.groups.clone());
            });
        }
    }
}

/// However a stream ends, what it reported goes with it.
struct Forget<'a>(&'a Control, Source);

impl Drop for Forget<'_> {
    fn drop(&mut self) {
        self.0.change(|sources| sources.end(self.1));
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
        let said = control.say(source).map(Ok);
        let ended = stream::once(async move { Err(control.listen(source, request.into_inner()).await) });
        Ok(Response::new(stream::select(said, ended).boxed()))
    }
}
