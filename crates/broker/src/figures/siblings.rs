//! Asks the other nodes of the group for what is not in the log: their traffic and their pulls.

use std::collections::HashMap;
use std::time::Duration;

use ferrymq_model::{QueueOffset, Timestamp};
use ferrymq_proto::siblings::siblings_client::SiblingsClient;
use ferrymq_proto::siblings::{Query, ReadersRequest, ReportRequest, Reported, Window, report_request};
use ferrymq_raft::peer_endpoint;
use ferrymq_state::Reading;
use futures::future::join_all;
use parking_lot::Mutex;
use tokio::time::timeout;
use tonic::transport::Channel;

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
