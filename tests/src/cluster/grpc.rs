//! A cluster as the gRPC SDKs use it.

use std::net::SocketAddr;

use ferrymq_client::requests;
use ferrymq_wire::{Frame, request};
use serde_json::Value;

use super::{Cluster, NodeId};
use crate::GRPC_PORT;
use crate::grpc::{Driver, Sdk, Stubs};

impl Cluster {
    pub fn endpoint(&self, node: NodeId) -> SocketAddr {
        (self.ip(node), GRPC_PORT).into()
    }

    /// What an SDK is given: the group address, or without one all the nodes.
    pub fn endpoints(&self, sdk: Sdk) -> String {
        sdk.endpoint_list(self.front_ips().into_iter().map(|ip| (ip, GRPC_PORT).into()))
    }

    /// Starts a process that holds clients of one SDK.
    pub fn sdk(&self, sdk: Sdk) -> Driver {
        Driver::start(&self.sandbox, sdk, self.endpoints(sdk))
    }

    /// Starts a process that makes calls through generated stubs, by default to node 1.
    pub fn stubs(&self) -> Stubs {
        Stubs::start(&self.sandbox, self.endpoint(1))
    }

    /// Works like [`Self::create_topic`], for a topic that takes one type of message, such as `FIFO`.
    #[track_caller]
    pub fn create_typed_topic(&self, topic: &str, queues: u32, message_type: &str) {
        let request = requests::create_topic(topic, queues).with("attributes", format!("+message.type={message_type}"));
        self.raw().ask(request);
        for node in self.running() {
            self.name_port(node).wait_for_route(topic, &self.group);
        }
    }

    /// `config` is RocketMQ's SubscriptionGroupConfig, as in `{"groupName": "billing", "retryMaxTimes": 2}`.
    #[track_caller]
    pub fn configure_group(&self, config: Value) {
        self.raw().ask(Frame::request(request::UPDATE_AND_CREATE_SUBSCRIPTIONGROUP).with_body(config.to_string()));
    }
}
