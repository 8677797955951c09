//! A request names a topic or group of the caller's own, and a position or receipt of someone else's.

use base64::Engine;
use base64::prelude::BASE64_URL_SAFE;
use ferrymq_tests::grpc::Stubs;
use ferrymq_tests::{Caller, Cluster, Raw, wait};
use ferrymq_wire::{Frame, Language, request, response};
use serde_json::json;

use super::victim::{self, Popped, Received};
use super::{broker_port, frame, guarded, outcome};

struct Scene {
    cluster: Cluster,
    intruder: Caller,
    raw: Raw,
    stubs: Stubs,
    owner: Raw,
    owner_stubs: Stubs,
}

#[test]
fn what_is_named_by_position_stays_with_its_owner() {
    let cluster = guarded().set("transaction.first_check", "100ms").set("transaction.check_interval", "200ms");
    let cluster = cluster.set("transaction.max_checks", 1000).start();
    let (intruder, stubs) = (victim::set_up(&cluster), cluster.stubs());
    let scene = Scene {
        raw: broker_port(&cluster, &intruder),
        stubs: stubs.calling_as(&intruder).named("intruder"),
        owner: cluster.raw(),
        owner_stubs: stubs.calling_as(cluster.operator()),
        intruder,
        cluster,
    };
    scene.lookups_and_send_backs();
    scene.transaction_ends();
    scene.recalls();
    scene.receipts();
    scene.checks();
    scene.parked_pulls();
}

impl Scene {
    #[track_caller]
    fn assert_refused(&self, request: Frame) {
        let answer = self.raw.call(request);
        assert!(answer.code == response::NO_PERMISSION && answer.body.is_empty(), "{answer:?}");
    }

    fn lookups_and_send_backs(&self) {
        let own = victim::position(&victim::send(&self.raw, "chatter", ""));
        let parked = victim::position(&victim::send(&self.owner, "payroll", "DELAY\x0118"));
        let lookup = frame(request::VIEW_MESSAGE_BY_ID, "topic=chatter");
        // At this level the copy would go to the intruder's own dead letters at once.
        let send_back = frame(request::CONSUMER_SEND_MSG_BACK, "group=gossip originTopic=chatter delayLevel=-1");
        let foreign = self.owner.pull("payroll", 0, 0)[0].position;
        for request in [&lookup, &send_back] {
            self.assert_refused(request.clone().with("offset", foreign));
            self.raw.ask(request.clone().with("offset", own));
        }
        self.assert_refused(lookup.with("offset", parked));

        // Go takes any answer for success, and would lose the message.
        let from_go = Frame { language: Language::Go, ..send_back.with("offset", foreign) };
        let answer = broker_port(&self.cluster, &self.intruder).try_call(from_go);
        assert!(answer.is_err(), "{answer:?}");
        assert_eq!(self.owner.max_offset("%DLQ%gossip", 0), 1);
    }

    fn transaction_ends(&self) {
        // Anyone can name a producer group, and over gRPC the topic's name serves as one.
        let half = victim::half(&self.owner, "payroll", "chatter");
        for decision in [8, 12] {
            self.assert_refused(victim::commit("chatter", "chatter", half).with("commitOrRollback", decision));
        }
        let end = |half: i64, resolution| {
            let request =
                json!({"topic": {"name": "chatter"}, "transaction_id": half.to_string(), "resolution": resolution});
            outcome(&self.stubs, "EndTransaction", request)
        };
        assert_eq!([end(half, "COMMIT"), end(half, "ROLLBACK")], ["FORBIDDEN"; 2]);
        assert_eq!(end(victim::half(&self.raw, "chatter", "chatter"), "COMMIT"), "OK");

        // It is still open, or this would fail.
        self.owner.ask(victim::commit("chatter", "payroll", half));
        wait::for_value("the end of the queue", victim::MESSAGES + 1, || self.owner.max_offset("payroll", 0));
        // Nor does the answer tell how it has ended.
        assert_eq!([end(half, "COMMIT"), end(half, "ROLLBACK")], ["FORBIDDEN"; 2]);
    }

    fn recalls(&self) {
        let timers = || self.owner_stubs.admin().stream("DescribeBacklog", json!({}))[0]["timers"].clone();
        let handle = victim::timer(&self.owner, "payroll");
        let text = String::from_utf8(BASE64_URL_SAFE.decode(&handle).unwrap()).unwrap();
        let relabelled = BASE64_URL_SAFE.encode(text.replace("payroll", "chatter"));
        let before = timers();
        for handle in [&handle, &relabelled] {
            let answer = self.raw.call(frame(request::RECALL_MESSAGE, "topic=chatter").with("recallHandle", handle));
            assert_ne!(answer.code, response::SUCCESS);
            let request = json!({"topic": {"name": "chatter"}, "recall_handle": handle});
            assert_ne!(outcome(&self.stubs, "RecallMessage", request), "OK");
        }
        assert_eq!(timers(), before);
        self.owner.ask(frame(request::RECALL_MESSAGE, "topic=payroll").with("recallHandle", handle));
        assert_ne!(timers(), before);
    }

    fn receipts(&self) {
        let (popped, received) = (Popped::take(&self.owner), Received::take(&self.owner_stubs));
        for (group, topic) in [("gossip", "payroll"), ("accounts", "chatter")] {
            popped.requests(group, topic).into_iter().for_each(|request| self.assert_refused(request));
            for (method, request) in received.requests(group, topic) {
                assert_eq!(outcome(&self.stubs, method, request), "FORBIDDEN", "{method} as {group} in {topic}");
            }
        }
        // A receipt means something only within the group and topic that are named beside it.
        for request in popped.requests("gossip", "chatter") {
            assert_ne!(self.raw.call(request).code, response::SUCCESS);
        }
        let [change, ack, burial] = received.requests("gossip", "chatter").map(|it| outcome(&self.stubs, it.0, it.1));
        assert!(change != "OK" && ack != "OK", "{change} {ack} {burial}");
        assert_eq!(self.owner.max_offset("%DLQ%gossip", 0), 1);

        let ([_, ack, _], [_, (method, request), _]) =
            (popped.requests("accounts", "payroll"), received.requests("accounts", "payroll"));
        self.owner.ask(ack);
        self.owner_stubs.ok(method, request);
    }

    fn checks(&self) {
        self.raw.ask(victim::producer_heartbeat("wages", "intruder"));
        victim::half(&self.owner, "payroll", "wages");
        victim::half(&self.raw, "chatter", "wages");
        wait::until("several rounds of checks", || self.raw.checks().len() >= 4);

        self.owner.ask(victim::producer_heartbeat("wages", "owner"));
        wait::until("the owner's check", || self.owner.checks().iter().any(|half| half.body == "payroll"));
        assert!(self.raw.checks().iter().all(|half| half.body == "chatter"), "{:?}", self.raw.checks());
    }

    fn parked_pulls(&self) {
        let pull = Raw::pull_request("chatter", 0, self.raw.max_offset("chatter", 0)).with("consumerGroup", "gossip");
        let answer = self.raw.start_call(pull.with("sysFlag", 6).with("suspendTimeoutMillis", 60_000));
        // Pulls are taken up in their order, so the first is parked once this one is answered.
        self.raw.ask(Raw::pull_request("chatter", 0, 0).with("consumerGroup", "gossip"));

        self.cluster.run(1, "user revoke bystander subscribe topic:chatter");
        assert_eq!(answer().unwrap().code, response::NO_PERMISSION);
    }
}
