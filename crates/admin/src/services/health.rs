//! The `Health` service: the diagnosis that `ferrymq doctor` prints, and the counters behind the console's charts.

use std::collections::BTreeSet;
use std::sync::Arc;

use ferrymq_access::Caller;
use ferrymq_proto::admin::health_server::Health;
use ferrymq_proto::admin::{self as pb, rpc};
use tonic::{Code, Request, Response};

use crate::call::{Authorizer, Needs, Reply};
use crate::diagnosis::{self, groups};
use crate::error::Failure;
use crate::fan_out::{Effect, FanOut};
use crate::forwarding::FOREIGN_USERS;
use crate::local_node::LocalNode;

pub struct HealthService {
    pub auth: Authorizer,
    pub fan_out: FanOut,
    pub node: Arc<LocalNode>,
}

#[tonic::async_trait]
impl Health for HealthService {
    /// A group that does not answer is a finding, and no failure of the call.
    async fn diagnose(&self, request: Request<pb::GroupRequest>) -> Reply<pb::Diagnosis> {
        let call = self.auth.check(request, |_| Needs::Observer).await?;
        let (mut all, is_of_cluster) = (pb::Diagnosis::default(), call.request.group.is_empty());
        let results = match self.fan_out.ask(Effect::Read, &call, rpc::DIAGNOSE, diagnose_part).await {
            Err(status) if status.code() == Code::Unavailable && is_of_cluster => {
                all.findings.push(groups::none_connected());
                Vec::new()
            }
            results => results?.0,
        };
        for (group, result) in results {
            match result {
                Ok(part) => {
                    all.findings.extend(part.findings);
                    all.notices.extend(part.notices);
                    all.advertised.extend(part.advertised);
                }
                Err(status) if status.message() == FOREIGN_USERS => {
                    all.findings.push(groups::foreign_users(&group, &self.node.control()?.document().home));
                }
                Err(status) => all.findings.push(groups::silent(&group, status.message())),
            }
        }
        if is_of_cluster {
            all.findings.extend(diagnosis::of_replaced_groups(&self.node));
        }
        // Several nodes may have seen the same group replaced.
        let mut reported = BTreeSet::new();
        all.findings.retain(|finding| finding.kind != groups::FORMED_ANEW || reported.insert(finding.group.clone()));
        all.findings.sort_by_key(|finding| !finding.critical);
        Ok(Response::new(all))
    }

    async fn sample(&self, request: Request<pb::GroupRequest>) -> Reply<pb::Samples> {
        let call = self.auth.check(request, |_| Needs::Observer).await?;
        let (parts, missing) = self.fan_out.ask(Effect::Read, &call, rpc::SAMPLE, sample_part).await?.partial()?;
        let samples = parts.into_iter().flat_map(|(_, part)| part.samples).collect();
        Ok(Response::new(pb::Samples { samples, missing }))
    }
}

async fn diagnose_part(node: Arc<LocalNode>, request: pb::GroupRequest) -> Result<pb::Diagnosis, Failure> {
    Ok(diagnosis::of_own_group(&node, node.member()?, &request.group).await)
}

async fn sample_part(node: Arc<LocalNode>, request: pb::GroupRequest) -> Result<pb::Samples, Failure> {
    let admin = node.admin()?;
    let progress = admin.broker.statistics.progress(&Caller::NODE, None).await?;
    let (totals, pending) = (admin.statistics.topic_totals().await?, admin.state().pending());
    let sample = pb::samples::Sample {
        group: request.group,
        time_millis: admin.broker.now().0,
        produced: totals.iter().map(|it| it.end).sum(),
        consumed: progress.iter().flat_map(|it| &it.queues).filter_map(|queue| Some(queue.offset?.0)).sum(),
        lag: progress.iter().map(|it| it.behind().total()).sum(),
        retained: totals.iter().map(|it| it.retained).sum(),
        timers: pending.timers,
        open_transactions: pending.halves,
    };
    Ok(pb::Samples { samples: vec![sample], missing: Vec::new() })
}
