//! Clients of both protocols on all three nodes, in a known state. Tools go to node 1, so that it has to ask the others.
//!
//! | Consumer group | Topic | Client | State |
//! |---|---|---|---|
//! | `shipping` | `orders`, with 60 and 40 messages | A simple consumer over gRPC | 60 acked, 10 held |
//! | `audit` | `orders` | Pulls without heartbeats | 20 committed, 25 more pulled |
//! | `billing` | `notes`, with one message | A remoting push consumer | Done |
//! | `mail` | `notes` | A push consumer over gRPC | Done |

use std::ops::RangeInclusive;

use ferrymq_tests::grpc::{self, Sdk};
use ferrymq_tests::{
    Client, Cluster, Consume, Failure, Filter, Message, Produce, PushConsumer, Raw, Sent, Tuning, wait,
};
use ferrymq_wire::{Frame, request};
use serde_json::json;

use super::scrape::Scrape;
use super::{Sender, exact_topic, message, pull};

pub struct Scene {
    pub billing: PushConsumer,
    pub mail: grpc::PushConsumer,
    pub note: Sent,
    /// How many sends to `orders` the nodes have counted.
    pub orders_sent: RangeInclusive<u64>,
    audit: Sender,
    pub cluster: Cluster,
}

impl Scene {
    pub fn set_up() -> Self {
        let cluster = Cluster::serve().with_administrator().set("allow_anonymous", true).start();
        let senders = Vec::from_iter(cluster.nodes().into_iter().map(|node| Sender::to(&cluster, node)));
        senders[0].ask(exact_topic("orders", 2));
        senders[0].ask(exact_topic("notes", 1));
        for node in cluster.nodes() {
            for topic in ["orders", "notes"] {
                cluster.name_port(node).wait_for_route(topic, Cluster::GROUP);
            }
        }
        for (sender, numbers) in senders.iter().zip([0..30, 30..60, 60..100]) {
            sender.ask_all(numbers.map(|number| message("orders", (number / 60) as u32, number, "TAGS=red")));
        }
        let orders_sent = 100..=100 + senders.iter().map(|sender| sender.doubts.get()).sum::<u64>();

        let audit = Sender::to(&cluster, 3);
        // mqadmin finds a group by its retry topic, which the first heartbeat makes.
        let (gone, heartbeat) = (&senders[0], json!({"clientID": "gone", "consumerDataSet": [{"groupName": "audit"}]}));
        gone.ask(Frame::request(request::HEART_BEAT).with_body(heartbeat.to_string()));
        gone.ask(Frame::request(request::UNREGISTER_CLIENT).with("clientID", "gone").with("consumerGroup", "audit"));
        audit.ask_all([Raw::offset_request("audit", "orders", 0, 20), Raw::offset_request("audit", "orders", 1, 0)]);

        cluster.steer_to(2);
        let driver = cluster.driver_with(Client::Java5, Tuning::quick());
        let billing = driver.push_consumer(Consume::group("billing").subscribe("notes", Filter::Tags("memo || todo")));
        let shop = driver.producer_with(Produce::group("shop"));
        let note = Message::text("notes", "buy milk").tag("memo").key("note-1").object("note");
        let note = wait::for_ok("the note to be sent", || shop.try_send(note.clone()));

        let sdk = cluster.sdk(Sdk::Java).plaintext().through(&cluster.endpoint(3).to_string());
        let (_, mail) = (sdk.producer("notes"), sdk.push_consumer("mail", "notes", Filter::All));
        let shipping = sdk.simple_consumer("shipping", "orders", Filter::Tags("red"));
        wait::for_ok("60 acks and 10 leases", || ack_60_and_hold_10(&cluster, &shipping));
        billing.wait_for(1);
        mail.wait_for(&["buy milk"]);
        cluster.steer_to(1);
        Self { billing, mail, note, orders_sent, audit, cluster }
    }

    /// A node knows of a pull only while its connection lasts.
    pub fn pull_as_audit(&self) {
        self.audit.ask(pull("audit", "orders", 20, 25));
    }

    pub fn assert_metrics_show_the_sdk(&self) {
        let sums = [
            ("rocketmq_consumer_connections consumer_group=shipping consume_mode=pop", 1),
            ("rocketmq_consumer_connections consumer_group=billing consume_mode=push", 1),
            ("rocketmq_consumer_ready_messages consumer_group=shipping topic=orders", 30),
            ("rocketmq_consumer_inflight_messages consumer_group=shipping topic=orders", 10),
            ("rocketmq_consumer_lag_messages consumer_group=shipping topic=orders", 40),
        ];
        let scrapes = self.cluster.nodes().into_iter().map(|node| Scrape::wait_for(&self.cluster, node, &sums));
        let scrapes = Vec::from_iter(scrapes);
        let sum = |selector| scrapes.iter().filter_map(|scrape| scrape.sum(selector)).sum::<u64>();
        assert!(sum("rocketmq_messages_out_total consumer_group=shipping topic=orders") >= 70);
        assert!(sum("rocketmq_rpc_latency_milliseconds_count protocol_type=grpc request_code=AckMessage") >= 60);
    }
}

/// It starts from the beginning, since a call that has failed may have left leases behind.
fn ack_60_and_hold_10(cluster: &Cluster, shipping: &grpc::SimpleConsumer) -> Result<(), Failure> {
    let reset = Frame::request(request::INVOKE_BROKER_TO_RESET_OFFSET).with("group", "shipping");
    Sender::to(cluster, 1).ask(reset.with("topic", "orders").with("timestamp", 0).with("isForce", true));
    let mut held = Vec::new();
    wait::for_some("70 messages", || match shipping.try_receive((70 - held.len()).min(32), 3600) {
        Ok(more) => {
            held.extend(more);
            (held.len() == 70).then_some(Ok(()))
        }
        Err(failure) => Some(Err(failure)),
    })?;
    // Not the first ones, so that no offset could tell the figures.
    held[10..].iter().try_for_each(|delivery| shipping.try_ack(delivery))
}
