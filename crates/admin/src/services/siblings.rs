//! The peer port's `Siblings` service, by which other nodes ask for what only this node knows.
//!
//! The asking node has checked the caller.

use std::sync::Arc;

use ferrymq_broker::{GroupAdmin, Lane, Pulling};
use ferrymq_proto::siblings::siblings_server::{Siblings, SiblingsServer};
use ferrymq_proto::siblings::{
    ReadersRequest, Readings, RelayRequest, Relayed, ReportRequest, Reported, readings, reported,
};
use ferrymq_state::Reading;
use tonic::service::Routes;
use tonic::{Request, Response, Status};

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
            let pulls = pulls.into_iter().map(|Pulling { queue, puller }| reported::Pull {
                queue: Some(queue),
                client_id: puller.client_id,
                next: puller.next.0,
                seen_millis: puller.seen.0,
            });
            Reported { windows: admin.statistics.windows(&queries), pulls: pulls.collect() }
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
