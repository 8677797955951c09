//! The methods of `MessagingService` and of the admin API.

use std::collections::BTreeSet;

use ferrymq_proto::{admin, messaging};
use ferrymq_tests::grpc::Stubs;
use ferrymq_tests::{Cluster, PEER_PORT, wait};
use prost::Message;
use prost_types::FileDescriptorSet;
use serde_json::{Value, json};

use super::Rule::{self, Filtered, Open, Refused};
use super::{Walk, tells};
use crate::access::victim::{self, Received};
use crate::access::{guarded, outcome};

/// All but the first are open even to nobody. Each version of reflection lists only itself.
const SERVICES: [&str; 3] =
    ["apache.rocketmq.v2.MessagingService", "grpc.health.v1.Health", "grpc.reflection.v1alpha.ServerReflection"];

type Table = Vec<(Rule, &'static str, Value)>;

impl Walk {
    pub fn grpc(&mut self) {
        let stubs = self.cluster.stubs();
        assert_eq!(stubs.health(""), "SERVING");
        self.compare("service", stubs.services(), SERVICES.map(String::from).into());

        let table = messaging_calls(&self.cluster, &stubs.calling_as(self.cluster.operator()));
        self.service(&stubs, messaging::DESCRIPTORS, table, ["UNAUTHORIZED", "FORBIDDEN"]);
        let table = admin_calls(&self.cluster);
        self.service(&stubs.admin(), admin::DESCRIPTORS, table, ["UNAUTHENTICATED", "PERMISSION_DENIED"]);
    }

    /// `refusals` are those of a stranger and of a user.
    fn service(&mut self, stubs: &Stubs, descriptors: &[u8], table: Table, refusals: [&str; 2]) {
        self.compare("method", methods(descriptors), table.iter().map(|(_, method, _)| method.to_string()).collect());
        for (caller, is_known) in self.callers() {
            let stubs = stubs.calling_as(&caller).named(caller.name());
            for (rule, method, request) in &table {
                let rule = self.rule_for(&caller, *rule);
                let expected = if rule == Refused { refusals[usize::from(is_known)] } else { "OK" };
                let answer = outcome(&stubs, method, request.clone());
                self.expect(answer == expected, &caller, method, answer);
                if rule == Filtered {
                    let list = json!(stubs.stream(method, request.clone())).to_string();
                    self.expect(!tells(&list), &caller, method, list);
                }
            }
        }
        // Otherwise the refusals could be those of malformed requests.
        let root = self.cluster.operator().clone();
        for (rule, method, request) in table {
            let answer = outcome(&stubs.calling_as(&root), method, request.clone());
            self.expect(answer == "OK", &root, method, answer);
            if rule == Filtered {
                let list = json!(stubs.calling_as(&root).stream(method, request)).to_string();
                self.expect(tells(&list), &root, method, list);
            }
        }
    }
}

fn methods(descriptors: &[u8]) -> BTreeSet<String> {
    let services = FileDescriptorSet::decode(descriptors).unwrap().file.into_iter().flat_map(|file| file.service);
    services.flat_map(|service| service.method).map(|method| method.name().to_owned()).collect()
}

fn messaging_calls(cluster: &Cluster, stubs: &Stubs) -> Table {
    cluster.create_typed_topic("payroll-lite", 1, "LITE");
    let (raw, queue) = (cluster.raw(), victim::queue());
    let (topic, group) = (json!({"name": "payroll"}), json!({"name": "accounts"}));
    let endpoints =
        json!({"scheme": "IPv4", "addresses": [{"host": cluster.ip(1), "port": cluster.endpoint(1).port()}]});
    let system = json!({"message_id": "01", "message_type": "NORMAL", "body_encoding": "IDENTITY"});
    let half = victim::half(&raw, "payroll", "payroll").to_string();
    let [change, ack, _] = Received::take(stubs).requests("accounts", "payroll");
    let [_, _, burial] = Received::take(stubs).requests("accounts", "payroll");
    let subscription = json!({"group": group, "subscriptions": [{"topic": topic}]});
    let refused = [
        ("QueryRoute", json!({"topic": topic, "endpoints": endpoints})),
        ("QueryAssignment", json!({"topic": topic, "group": group, "endpoints": endpoints})),
        ("Telemetry", json!({"settings": {"client_type": "PRODUCER", "publishing": {"topics": [topic]}}})),
        ("Telemetry", json!({"settings": {"client_type": "SIMPLE_CONSUMER", "subscription": subscription}})),
        ("SendMessage", json!({"messages": [{"topic": topic, "system_properties": system, "body": "d2FnZXM="}]})),
        ("EndTransaction", json!({"topic": topic, "transaction_id": half, "resolution": "COMMIT"})),
        ("RecallMessage", json!({"topic": topic, "recall_handle": victim::timer(&raw, "payroll")})),
        ("ReceiveMessage", victim::receive_request()),
        change,
        ack,
        burial,
        ("SyncLiteSubscription", json!({"topic": {"name": "payroll-lite"}, "group": group, "lite_topic_set": ["a"]})),
        ("PullMessage", json!({"group": group, "message_queue": queue, "batch_size": 1})),
        ("UpdateOffset", json!({"group": group, "message_queue": queue, "offset": 1})),
        ("GetOffset", json!({"group": group, "message_queue": queue})),
        ("QueryOffset", json!({"message_queue": queue, "query_offset_policy": "END"})),
    ];
    let open = [("Heartbeat", json!({"group": group})), ("NotifyClientTermination", json!({"group": group}))];
    let refused = refused.into_iter().map(|(method, request)| (Refused, method, request));
    refused.chain(open.map(|(method, request)| (Open, method, request))).collect()
}

/// Those that change the group ask for what is already so.
fn admin_calls(cluster: &Cluster) -> Table {
    // The bystander consumes as this one, which gives it no say over its offsets or its dead letters.
    cluster.configure_group(json!({"groupName": "gossip"}));
    let gone = guarded().beside(cluster).group("gone").set("control", cluster.control_addresses()).start();
    wait::until("the other group", || cluster.run(1, "cluster status").contains("group gone"));
    gone.kill(&[1]);
    wait::for_ok("its retirement", || cluster.try_run(1, "cluster retire --group gone --force"));
    let calls = [
        ("DescribeCluster", json!({})),
        ("DescribeGroup", json!({})),
        ("DescribeBacklog", json!({})),
        ("AddMember", json!({"node_id": 1, "address": format!("{}:{PEER_PORT}", cluster.ip(1))})),
        ("PromoteMember", json!({"node_id": 1})),
        ("RemoveMember", json!({"node_id": 2})),
        ("TransferLeadership", json!({"node_id": 1})),
        ("ConfirmClock", json!({})),
        ("SetReadOnly", json!({"read_only": false})),
        ("MoveHome", json!({"group": Cluster::GROUP})),
        ("RetireGroup", json!({"group": "gone"})),
        ("ListUsers", json!({})),
        ("EditUsers", json!({"edits": [{"name": "spy", "create": {"secret": "sesame-of-spy", "admin": true}}]})),
        ("AdoptGroup", json!({"group": Cluster::GROUP})),
        ("ListQuotas", json!({})),
        ("SetQuota", json!({"subject": "topic:other", "produce_messages": 1000})),
        ("Diagnose", json!({})),
        ("Sample", json!({})),
        ("DescribeTopic", json!({"name": "payroll"})),
        ("CreateTopic", json!({"name": "bonuses"})),
        ("UpdateTopic", json!({"name": "bonuses", "settings": {"queues": 2}})),
        ("DeleteTopic", json!({"name": "bonuses"})),
        ("DescribeConsumerGroup", json!({"name": "accounts"})),
        ("Seek", json!({"consumer_group": "accounts", "topic": "payroll", "dry_run": true})),
        ("Seek", json!({"consumer_group": "accounts", "topic": "chatter"})),
        ("Seek", json!({"consumer_group": "gossip", "topic": "chatter"})),
        ("Produce", json!({"topic": "payroll", "drafts": [{"body": "d2FnZXM="}]})),
        ("Browse", json!({"topic": "payroll"})),
        ("Browse", json!({"topic": "%DLQ%accounts"})),
        ("FindMessages", json!({"topic": "payroll", "key": "wages"})),
        ("ListDeadLetters", json!({"consumer_group": "accounts"})),
        ("Redrive", json!({"consumer_group": "accounts"})),
        ("Redrive", json!({"consumer_group": "gossip"})),
        ("ListTimers", json!({"topic": "payroll"})),
        ("ListTransactions", json!({"topic": "payroll"})),
    ];
    let lists = [
        ("ListTopics", json!({"with_internal": true})),
        ("ListConsumerGroups", json!({})),
        ("FindMessages", json!({"key": "wages"})),
        ("ListTimers", json!({})),
        ("ListTransactions", json!({})),
    ];
    let refused = calls.into_iter().map(|(method, request)| (Refused, method, request));
    refused.chain(lists.map(|(method, request)| (Filtered, method, request))).collect()
}
