//! Large jobs go in steps, and a backlog of timers holds up nothing else.

use std::time::Duration;

use ferrymq_tests::frames::{HALF, commit, send};
use ferrymq_tests::{Cluster, Raw, frame, now_ms, runtime, wait};
use ferrymq_wire::request::{
    BATCH_ACK_MESSAGE, HEART_BEAT, INVOKE_BROKER_TO_RESET_OFFSET, LOCK_BATCH_MQ, POP_MESSAGE, UNLOCK_BATCH_MQ,
};
use ferrymq_wire::{Frame, response};
use serde_json::{Value, json};

use crate::harness::in_process;

/// A seek of so many takes about ten entries.
const QUEUES: u32 = 4000;
const LAST: u32 = QUEUES - 1;

/// The first queue and the last two have a message, which the group has yet to consume.
fn with_wide_topic() -> Cluster {
    let cluster = in_process().start();
    let raw = cluster.raw();
    raw.create_topic("orders", QUEUES);
    for queue in [0, LAST - 1, LAST] {
        raw.ask(Raw::send_request("orders", queue, "an order"));
        raw.ask(Raw::offset_request("billing", "orders", queue, 0));
    }
    cluster
}

fn seek(target: &str) -> Frame {
    frame(INVOKE_BROKER_TO_RESET_OFFSET, &format!("group=billing topic=orders isForce=true {target}"))
}

#[test]
fn a_seek_in_steps_is_never_seen_in_part_and_answers_for_every_queue() {
    let cluster = with_wide_topic();
    let (operator, watcher) = (cluster.raw_to(1), cluster.raw_to(2));
    // Only the second queue lacks that offset among the first few, so nothing may move.
    assert_ne!(operator.call(seek("timestamp=-1 offset=1")).code, response::SUCCESS);
    assert_eq!(watcher.committed("billing", "orders", 0), Some(0));

    let answer = operator.start_call(seek("timestamp=-1"));
    wait::for_value("the first queue to move", Some(1), || watcher.committed("billing", "orders", 0));
    assert_eq!(watcher.committed("billing", "orders", LAST), Some(1));
    let table = String::from_utf8(answer().unwrap().body.into()).unwrap();
    assert_eq!(table.matches("queueId").count(), QUEUES as usize);

    let raw = cluster.raw();
    cluster.run(1, "consumer seek billing --topic orders --to -1 --force");
    assert_eq!([0, LAST].map(|queue| raw.committed("billing", "orders", queue)), [Some(0); 2]);
}

#[test]
fn the_next_leader_finishes_the_seek_of_one_that_has_died() {
    let cluster = with_wide_topic();
    let leader = cluster.leader();
    let (operator, survivor) = (cluster.raw_to(leader), cluster.raw_to(cluster.others(leader)[0]));
    let applied = || cluster.health(leader).unwrap().applied_index.unwrap();
    let (before, answer) = (applied(), operator.start_call(seek("timestamp=-1")));
    wait::until("the first steps of the seek", || applied() >= before + 2);
    cluster.kill(&[leader]);
    assert!(answer().is_err(), "the seek had ended before the leader died");
    assert_eq!([0, LAST].map(|queue| survivor.committed("billing", "orders", queue)), [Some(1); 2]);
}

#[test]
fn a_long_list_of_queues_is_locked_and_unlocked_whole() {
    let cluster = in_process().nodes(1).start();
    let raw = cluster.raw();
    raw.create_topic("orders", QUEUES);
    let ask = |code, client| {
        let queues = (0..QUEUES).map(|id| json!({"topic": "orders", "brokerName": "broker-a", "queueId": id}));
        let body = json!({"consumerGroup": "billing", "clientId": client, "mqSet": Vec::from_iter(queues)});
        raw.ask(Frame::request(code).with_body(body.to_string())).body
    };
    let lock = |client| {
        let answer: Value = serde_json::from_slice(&ask(LOCK_BATCH_MQ, client)).unwrap();
        answer["lockOKMQSet"].as_array().unwrap().len() as u32
    };
    assert_eq!((lock("ann"), lock("bob")), (QUEUES, 0));
    ask(UNLOCK_BATCH_MQ, "ann");
    assert_eq!(lock("bob"), QUEUES);
}

#[test]
fn a_first_pop_finds_its_message_among_many_queues_and_the_end_of_a_long_batch_acks_it() {
    let cluster = in_process().nodes(1).start();
    let raw = cluster.raw();
    raw.create_topic("orders", QUEUES);
    raw.ask(Raw::send_request("orders", LAST, "an order"));
    let fields = "consumerGroup=billing topic=orders queueId=-1 invisibleTime=3600000 pollTime=0 initMode=0";
    let token: u32 = raw.ask(frame(POP_MESSAGE, fields).with("maxMsgNums", 1)).fields.require("reviveQid").unwrap();
    assert_eq!(raw.committed("billing", "orders", LAST), Some(0));

    let range = |queue, bits: &str| json!({"c": "billing", "t": "orders", "q": queue, "rq": token, "so": 0, "b": bits});
    // 2,400 void receipts, and then the one for offset 0.
    let acks = [range(0, &"/".repeat(400)), range(LAST, "AQ==")];
    let answer = raw.call(Frame::request(BATCH_ACK_MESSAGE).with_body(json!({"acks": acks}).to_string()));
    assert!(answer.remark.unwrap().contains("the receipt is void"));
    assert_eq!(raw.committed("billing", "orders", LAST), Some(1));
}

#[test]
fn a_heartbeat_with_too_many_groups_is_refused_by_name() {
    let cluster = in_process().nodes(1).start();
    let groups = Vec::from_iter((0..=32_768).map(|it| json!({"groupName": format!("g{it}")})));
    let body = json!({"clientID": "ann", "producerDataSet": groups, "consumerDataSet": []});
    let answer = cluster.raw().call(Frame::request(HEART_BEAT).with_body(body.to_string()));
    let expected = "the number of groups and subscriptions in the heartbeat is 32769, and the limit is 32768";
    assert_eq!(answer.remark.as_deref(), Some(expected));
}

/// Positions tell in which order the copies were appended.
#[test]
fn a_retry_and_a_committed_transaction_do_not_wait_behind_timers_that_are_due() {
    const TIMERS: u64 = 18_000;
    /// What four commands release.
    const SOME: u64 = 4096;
    let cluster = in_process().nodes(1).start();
    let raw = cluster.raw();
    ["timers", "payments"].iter().for_each(|topic| raw.create_topic(topic, 1));
    let due = now_ms() + 6000;
    let at = |millis| format!("TIMER_DELIVER_MS\x01{millis}\x02");
    raw.ask(send("%RETRY%billing", "a retry", &at(due + 1)).with("reconsumeTimes", 1));
    let half = raw.ask(send("payments", "a payment", HALF));
    for _ in 0..TIMERS / 1000 {
        let sends = Vec::from_iter((0..1000).map(|_| raw.start_call(send("timers", "a timer", &at(due)))));
        sends.into_iter().for_each(|sent| assert_eq!(sent().unwrap().code, response::SUCCESS));
    }

    runtime::sleep(Duration::from_millis(due - now_ms()));
    wait::until("the first timers", || raw.max_offset("timers", 0) > 0);
    raw.ask(commit(&half));
    let released = raw.max_offset("timers", 0);
    let position = |topic, offset| wait::for_some("a message", || Some(raw.pull(topic, 0, offset).first()?.position));
    wait::for_value("all timers", TIMERS, || raw.max_offset("timers", 0));
    assert!(position("%RETRY%billing", 0) < position("timers", TIMERS - 1));
    let payment = position("payments", 0);
    assert!(released + SOME < TIMERS, "{released} timers had fired before the commit");
    assert!(payment < position("timers", released + SOME));
}
