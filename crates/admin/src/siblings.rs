//! Both ends of the peer port's `Siblings` service, by which nodes ask for what only one of them knows.
//!
//! The asking node has checked the caller. Every call has a timeout, and a failure is just no answer.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use ferrymq_broker::{GroupAdmin, Lane};
use ferrymq_model::Timestamp;
use ferrymq_proto::siblings::relayed::Outcome;
use ferrymq_proto::siblings::siblings_client::SiblingsClient;
use ferrymq_proto::siblings::siblings_server::{Siblings, SiblingsServer};
use ferrymq_proto::siblings::{ReadersRequest, Readings, RelayRequest, Relayed, ReportRequest, Reported};
use ferrymq_raft::{LocalMember, peer_endpoint};
use futures::FutureExt;
use futures::future::{BoxFuture, join_all, select_ok};
use parking_lot::Mutex;
use tokio::time::timeout;
use tonic::service::Routes;
use tonic::transport::Channel;
use tonic::{Request, Response, Status};

/// This is well within the time that tools give a request. A node that takes longer is left out of the statistics.
const REPORT_TIMEOUT: Duration = Duration::from_secs(2);
/// A member that has been silent for longer is not waited for.
const SILENCE_MAX: Duration = Duration::from_secs(3);
const READERS_TIMEOUT: Duration = Duration::from_secs(10);
const RESPONSE_LEN_MAX: usize = 32 << 20;

pub struct SiblingCalls {
    local: Arc<LocalMember>,
    /// The channels to the other members, by address.
    channels: Mutex<HashMap<String, Channel>>,
}

impl SiblingCalls {
    pub fn new(local: Arc<LocalMember>) -> Arc<Self> {
        Arc::new(Self { local, channels: Mutex::default() })
    }

    fn siblings(&self) -> Vec<SiblingsClient<Channel>> {
        let (mut members, options) = (self.local.members(), self.local.options());
        members.retain(|it| it.node_id != options.node_id && it.silence.is_some_and(|it| it < SILENCE_MAX));
        let mut channels = self.channels.lock();
        channels.retain(|address, _| members.iter().any(|member| member.address == *address));
        for member in members {
            if !channels.contains_key(&member.address)
                && let Ok(endpoint) = peer_endpoint(&member.address)
            {
                channels.insert(member.address, (options.dialer)(endpoint));
            }
        }
        channels.values().cloned().map(client).collect()
    }
}

/// Asks a node of another broker group who reads one topic there, or each. Each answer is a topic, a consumer
/// group, and since when that reads it.
pub async fn readers_at(
    local: &LocalMember,
    group: &str,
    address: &str,
    only: Option<&str>,
) -> Option<Vec<(String, String, Timestamp)>> {
    let mut node = client((local.options().dialer)(peer_endpoint(address).ok()?));
    let request = ReadersRequest { group: group.to_owned(), topic: only.map(str::to_owned) };
    let readings = timeout(READERS_TIMEOUT, node.readers(request)).await.ok()?.ok()?.into_inner().readings;
    Some(readings.into_iter().map(|it| (it.topic, it.consumer_group, Timestamp(it.since_millis))).collect())
}

fn client(channel: Channel) -> SiblingsClient<Channel> {
    SiblingsClient::new(channel).max_decoding_message_size(RESPONSE_LEN_MAX)
}

impl ferrymq_broker::Siblings for SiblingCalls {
    fn reports(&self, request: ReportRequest) -> BoxFuture<'_, Vec<Reported>> {
        let calls = self.siblings().into_iter().map(|mut sibling| {
            let request = ReportRequest { group: self.local.options().group.clone(), ..request.clone() };
            async move { Some(timeout(REPORT_TIMEOUT, sibling.report(request)).await.ok()?.ok()?.into_inner()) }
        });
        join_all(calls).map(|reports| reports.into_iter().flatten().collect()).boxed()
    }

    fn relay<'a>(&'a self, request: &'a RelayRequest, wait: Duration) -> BoxFuture<'a, Option<Outcome>> {
        // All are asked, and only the one with the connection acts on it.
        let calls = Vec::from_iter(self.siblings().into_iter().map(|mut sibling| {
            let call =
                async move { timeout(wait, sibling.relay(request.clone())).await.ok()?.ok()?.into_inner().outcome };
            call.map(|outcome| outcome.ok_or(())).boxed()
        }));
        async move { if calls.is_empty() { None } else { Some(select_ok(calls).await.ok()?.0) } }.boxed()
    }
}

pub fn add_siblings(routes: Routes, admin: &Arc<GroupAdmin>) -> Routes {
    routes.add_service(SiblingsServer::new(Service(admin.clone())))
}

struct Service(Arc<GroupAdmin>);

impl Service {
    fn check_group(&self, group: &str) -> Result<(), Status> {
        match group == self.0.broker.name() {
            true => Ok(()),
            false => Err(Status::failed_precondition(format!("this node belongs to group {}", self.0.broker.name()))),
        }
    }
}

#[tonic::async_trait]
impl Siblings for Service {
    async fn report(&self, request: Request<ReportRequest>) -> Result<Response<Reported>, Status> {
        let (admin, ReportRequest { group, queries, pulls }) = (self.0.clone(), request.into_inner());
        self.check_group(&group)?;
        // Walking every session would hold up Raft's heartbeats, which share this runtime.
        let report = ferrymq_raft::spawn_blocking(move || {
            let pulls = pulls.map(|of| admin.statistics.pulls(of.consumer_group.as_deref())).unwrap_or_default();
            Reported { windows: admin.statistics.windows(&queries), pulls }
        });
        report.await.map(Response::new).map_err(|cause| Status::unavailable(cause.to_string()))
    }

    async fn readers(&self, request: Request<ReadersRequest>) -> Result<Response<Readings>, Status> {
        self.check_group(&request.get_ref().group)?;
        let readings = async {
            self.0.barrier().await?;
            let only = request.into_inner().topic;
            self.0.read(Lane::Cold, move |reader| Ok(reader.state.readings(only.as_deref())?)).await
        };
        let readings = readings.await.map_err(|cause| Status::unavailable(cause.to_string()))?;
        Ok(Response::new(Readings { readings }))
    }

    async fn relay(&self, request: Request<RelayRequest>) -> Result<Response<Relayed>, Status> {
        Ok(Response::new(Relayed { outcome: self.0.relay(request.get_ref()).await }))
    }
}
