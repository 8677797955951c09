//! Asks the other nodes of the group for what is not in the log: their traffic and their pulls.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use ferrymq_model::{QueueOffset, Timestamp};
use ferrymq_proto::siblings::siblings_client::SiblingsClient;
use ferrymq_proto::siblings::siblings_server::{Siblings, SiblingsServer};
use ferrymq_proto::siblings::{
    Query, ReadersRequest, Readings, RelayRequest, Relayed, ReportRequest, Reported, Window, readings, report_request,
    reported,
};
use ferrymq_raft::peer_endpoint;
use ferrymq_state::Reading;
use futures::future::join_all;
use parking_lot::Mutex;
use tokio::time::timeout;
use tonic::service::Routes;
use tonic::transport::Channel;
use tonic::{Request, Response, Status};

use crate::{Broker, Puller, Pulling};

/// Well within the time that tools give a request. A node that takes longer is left out of the figures.
const REPORT_TIMEOUT: Duration = Duration::from_secs(2);
/// A member that has been silent for longer is not waited for.
const SILENCE_MAX: Duration = Duration::from_secs(3);
const READERS_TIMEOUT: Duration = Duration::from_secs(10);
const RESPONSE_LEN_MAX: usize = 32 << 20;

/// By address.
#[derive(Default)]
pub(super) struct Channels(Mutex<HashMap<String, Channel>>);

impl Broker {
    /// For the peer port.
    pub fn serve_siblings(self: &Arc<Self>, routes: Routes) -> Routes {
        routes.add_service(SiblingsServer::new(Service(self.clone())))
    }

    /// The queues that clients pull on the other nodes of the group, for [`merge_pulls`](crate::merge_pulls).
    pub async fn pulls_elsewhere(&self, consumer_group: Option<&str>) -> Vec<Pulling> {
        let pulls = Some(report_request::Pulls { consumer_group: consumer_group.map(str::to_owned) });
        let reports = self.reports(ReportRequest { pulls, ..Default::default() }).await;
        let pulls = reports.into_iter().flat_map(|report| report.pulls).map(|pull| Pulling {
            queue: pull.queue.unwrap_or_default(),
            puller: Puller {
                client_id: pull.client_id,
                next: QueueOffset(pull.next),
                seen: Timestamp(pull.seen_millis),
            },
        });
        pulls.collect()
    }

    /// Who reads one topic, or each, in another broker group, if its node at the peer address answers.
    pub async fn readings_at(&self, group: &str, address: &str, only: Option<&str>) -> Option<Vec<Reading>> {
        let channel = (self.raft_options.dialer)(peer_endpoint(address).ok()?);
        let mut node = SiblingsClient::new(channel).max_decoding_message_size(RESPONSE_LEN_MAX);
        let request = ReadersRequest { group: group.to_owned(), topic: only.map(str::to_owned) };
        let answer = timeout(READERS_TIMEOUT, node.readers(request)).await;
        let readings = answer.ok()?.ok()?.into_inner().readings.into_iter().map(|it| Reading {
            topic: it.topic.into(),
            consumer_group: it.consumer_group,
            since: Timestamp(it.since_millis),
        });
        Some(readings.collect())
    }

    pub(super) async fn windows_of_siblings(&self, queries: Vec<Query>) -> impl Iterator<Item = Vec<Window>> {
        self.reports(ReportRequest { queries, ..Default::default() }).await.into_iter().map(|report| report.windows)
    }

    async fn reports(&self, request: ReportRequest) -> Vec<Reported> {
        let request = &ReportRequest { group: self.name().to_owned(), ..request };
        let ask = async |mut sibling: SiblingsClient<Channel>| {
            Some(timeout(REPORT_TIMEOUT, sibling.report(request.clone())).await.ok()?.ok()?.into_inner())
        };
        join_all(self.siblings().into_iter().map(ask)).await.into_iter().flatten().collect()
    }

    pub(crate) fn siblings(&self) -> Vec<SiblingsClient<Channel>> {
        let mut members = self.replica.local().members();
        members.retain(|it| it.node_id != self.raft_options.node_id && it.silence.is_some_and(|it| it < SILENCE_MAX));
        let mut channels = self.figures.siblings.0.lock();
        channels.retain(|address, _| members.iter().any(|member| member.address == *address));
        for member in members {
            if !channels.contains_key(&member.address)
                && let Ok(endpoint) = peer_endpoint(&member.address)
            {
                channels.insert(member.address, (self.raft_options.dialer)(endpoint));
            }
        }
        channels
            .values()
            .map(|it| SiblingsClient::new(it.clone()).max_decoding_message_size(RESPONSE_LEN_MAX))
            .collect()
    }
}

struct Service(Arc<Broker>);

impl Service {
    fn check_group(&self, group: &str) -> Result<(), Status> {
        match group == self.0.name() {
            true => Ok(()),
            false => Err(Status::failed_precondition(format!("this node belongs to group {}", self.0.name()))),
        }
    }
}

#[tonic::async_trait]
impl Siblings for Service {
    async fn report(&self, request: Request<ReportRequest>) -> Result<Response<Reported>, Status> {
        let (broker, ReportRequest { group, queries, pulls }) = (self.0.clone(), request.into_inner());
        self.check_group(&group)?;
        // Raft's heartbeats share this runtime.
        let report = ferrymq_raft::spawn_blocking(move || {
            let pulls = pulls.map(|of| broker.pulls(of.consumer_group.as_deref())).unwrap_or_default();
            let pulls = pulls.into_iter().map(|Pulling { queue, puller }| reported::Pull {
                queue: Some(queue),
                client_id: puller.client_id,
                next: puller.next.0,
                seen_millis: puller.seen.0,
            });
            Reported { windows: broker.windows(&queries), pulls: pulls.collect() }
        });
        report.await.map(Response::new).map_err(|cause| Status::unavailable(cause.to_string()))
    }

    async fn readers(&self, request: Request<ReadersRequest>) -> Result<Response<Readings>, Status> {
        self.check_group(&request.get_ref().group)?;
        let readings = async {
            self.0.barrier().await?;
            self.0.own_readings(request.into_inner().topic).await
        };
        let readings = readings.await.map_err(|cause| Status::unavailable(cause.to_string()))?.into_iter();
        let readings = readings.map(|Reading { topic, consumer_group, since }| readings::Reading {
            topic: topic.to_string(),
            consumer_group,
            since_millis: since.0,
        });
        Ok(Response::new(Readings { readings: readings.collect() }))
    }

    async fn relay(&self, request: Request<RelayRequest>) -> Result<Response<Relayed>, Status> {
        Ok(Response::new(Relayed { outcome: self.0.relay(request.get_ref()).await }))
    }
}
