//! What RocketMQ's tools and Prometheus are told, checked against known traffic.

mod commands;
mod dashboard;
mod metrics;
mod scene;
mod scrape;
mod stalled_transaction;

use std::cell::Cell;

use ferrymq_tests::{Cluster, NodeId, Raw, Tools, wait};
use ferrymq_wire::{Frame, request, response};

use self::scene::Scene;

/// One test, since the clients of the scene cost more than all the commands.
#[test]
fn both_releases_of_mqadmin_and_the_dashboards_calls_give_true_figures_for_clients_of_both_protocols() {
    let scene = Scene::set_up();
    scene.assert_metrics_show_the_sdk();
    for tools in [Tools::V5, Tools::V4] {
        let mqadmin = scene.cluster.mqadmin_of(tools);
        commands::check(&scene, &mqadmin, tools);
        dashboard::check(&scene, &mqadmin);
    }
}

/// A connection that knows how far a node's counters can be above the requests that have succeeded.
struct Sender {
    raw: Raw,
    /// Requests that were made again, after the first attempt may or may not have counted.
    doubts: Cell<u64>,
}

impl Sender {
    const PIPELINED: usize = 1000;

    fn to(cluster: &Cluster, node: NodeId) -> Self {
        Self { raw: cluster.raw_to(node), doubts: Cell::new(0) }
    }

    /// An answer to each request, other than that the node cannot serve it for now.
    fn call_all(&self, requests: impl IntoIterator<Item = Frame>) -> Vec<Frame> {
        let is_final =
            |answer: &Frame| ![response::SERVICE_NOT_AVAILABLE, response::SYSTEM_BUSY].contains(&answer.code);
        let (requests, mut answers) = (Vec::from_iter(requests), Vec::new());
        for requests in requests.chunks(Self::PIPELINED) {
            let calls = Vec::from_iter(requests.iter().map(|request| self.raw.start_call(request.clone())));
            for (request, call) in requests.iter().zip(calls) {
                answers.push(call().ok().filter(is_final).unwrap_or_else(|| {
                    wait::for_some("a request to be served", || {
                        self.doubts.set(self.doubts.get() + 2);
                        Some(self.raw.call(request.clone())).filter(is_final)
                    })
                }));
            }
        }
        answers
    }

    #[track_caller]
    fn ask_all(&self, requests: impl IntoIterator<Item = Frame>) -> Vec<Frame> {
        let answers = self.call_all(requests);
        let failed = answers.iter().find(|answer| answer.code != response::SUCCESS);
        assert!(failed.is_none(), "{failed:?}");
        answers
    }

    #[track_caller]
    fn ask(&self, request: Frame) -> Frame {
        self.ask_all([request]).remove(0)
    }
}

/// It stores a message once, however often it is sent.
fn exact_topic(name: &str, queues: u32) -> Frame {
    let request = Frame::request(request::UPDATE_AND_CREATE_TOPIC).with("topic", name).with("perm", 6);
    request.with("readQueueNums", queues).with("writeQueueNums", queues).with("attributes", "+dedup.window=12h")
}

const BODY: &str = "ten bytes.";

/// `properties` are `NAME=VALUE`, with spaces between them.
fn message(topic: &str, queue: u32, number: u64, properties: &str) -> Frame {
    let properties = format!("UNIQ_KEY={number:032X} {properties}").replace('=', "\x01").replace(' ', "\x02");
    Raw::send_request(topic, queue, BODY).with("properties", properties)
}

fn half(topic: &str, number: u64, producer_group: &str) -> Frame {
    let properties = format!("TRAN_MSG=true PGROUP={producer_group} CHECK_IMMUNITY_TIME_IN_SECONDS=3600");
    message(topic, 0, number, &properties).with("producerGroup", producer_group).with("sysFlag", 4)
}

fn position(sent: &Frame) -> i64 {
    sent.fields.require::<ferrymq_wire::record::OffsetMessageId>("msgId").unwrap().position
}

fn decision(half: i64, producer_group: &str, commit: bool) -> Frame {
    let request = Frame::request(request::END_TRANSACTION).with("producerGroup", producer_group);
    request.with("commitLogOffset", half).with("commitOrRollback", if commit { 8 } else { 12 })
}

fn pull(group: &str, topic: &str, offset: u64, count: u32) -> Frame {
    Raw::pull_request(topic, 0, offset).with("consumerGroup", group).with("maxMsgNums", count)
}
