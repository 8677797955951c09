//! Leases through lost replies, resets and the ends of their clients.

use ferrymq_tests::Raw;
use ferrymq_tests::grpc::requests::{ack, fifo_message, merged, message, messages, receive, tags};
use ferrymq_wire::record::Record;
use ferrymq_wire::{Frame, request};
use serde_json::json;

use crate::harness::{Stubs, in_process, received};

#[test]
fn a_receive_that_is_repeated_gets_the_same_messages_on_any_node() {
    let cluster = in_process().without_group_address().start();
    cluster.create_typed_topic("steps", 1, "FIFO");
    let stubs = Stubs::of(&cluster);
    let steps = ["a1", "b1", "a2", "b2"].map(|tag| fifo_message("steps", tag, &tag[..1]));
    stubs.ok("SendMessage", json!({"messages": steps}));
    let attempt = |id| merged(receive("steps"), json!({"attempt_id": id}));

    // The server cannot tell a reply that is ignored from one that is lost.
    assert_eq!(tags(&received(&stubs, &attempt("lost"))), ["a1", "b1"]);
    let rival = stubs.named("rival").at(cluster.endpoint(3));
    assert_eq!(tags(&messages(&rival.stream("ReceiveMessage", attempt("rival")))), [""; 0]);
    cluster.kill(&[1]);
    let stubs = stubs.at(cluster.endpoint(2));
    let repeated = received(&stubs, &attempt("lost"));
    assert_eq!(tags(&repeated), ["a1", "b1"]);

    stubs.ok("AckMessage", ack(&repeated[0]));
    assert_eq!(tags(&received(&rival, &attempt("rival"))), ["a2"]);
}

#[test]
fn a_reset_rewinds_an_ordered_group_and_fences_its_receipts() {
    let cluster = in_process().without_group_address().start();
    cluster.create_typed_topic("steps", 1, "FIFO");
    cluster.configure_group(json!({"groupName": "steps", "consumeMessageOrderly": true}));
    let stubs = Stubs::of(&cluster);
    stubs.ok("SendMessage", json!({"messages": (["1", "2", "3"].map(|tag| fifo_message("steps", tag, "key")))}));
    let next = || received(&stubs, &merged(receive("steps"), json!({"batch_size": 1})));
    stubs.ok("AckMessage", ack(&next()[0]));
    let in_flight = next();
    assert_eq!(tags(&in_flight), ["2"]);

    let reset = Frame::request(request::INVOKE_BROKER_TO_RESET_OFFSET).with("topic", "steps").with("group", "steps");
    cluster.raw().ask(reset.with("timestamp", 0).with("isForce", true));
    assert_eq!(stubs.call("AckMessage", ack(&in_flight[0]))["status"]["code"], "INVALID_RECEIPT_HANDLE");
    for tag in ["1", "2", "3"] {
        let messages = next();
        assert_eq!(tags(&messages), [tag]);
        // The old receipt must not pass for the new one of the same message.
        stubs.call("AckMessage", ack(&in_flight[0]));
        stubs.ok("AckMessage", ack(&messages[0]));
    }
}

#[test]
fn a_push_lease_lasts_as_long_as_its_client() {
    let cluster = in_process().without_group_address().set("lease.push_duration", "4s").start();
    cluster.create_topic("jobs", 1);
    let (holder, other) = (Stubs::of(&cluster).named("holder"), Stubs::of(&cluster).at(cluster.endpoint(2)));
    other.ok("SendMessage", json!({"messages": [message("jobs", "held")]}));
    let push = merged(receive("jobs"), json!({"auto_renew": true, "invisible_duration": null}));
    assert_eq!(tags(&received(&holder, &push)), ["held"]);

    // A fixed lease that starts later and is twice as long ends first.
    other.ok("SendMessage", json!({"messages": [message("jobs", "clock")]}));
    assert_eq!(tags(&received(&other, &merged(receive("jobs"), json!({"invisible_duration": "8s"})))), ["clock"]);
    assert_eq!(tags(&received(&other, &receive("jobs"))), ["clock"]);
    drop(holder);
    assert_eq!(tags(&received(&other, &receive("jobs"))), ["held"]);
}

#[test]
fn a_client_that_ends_gives_back_its_messages_and_takes_no_more() {
    let cluster = in_process().without_group_address().set("lease.push_duration", "1h").start();
    cluster.create_topic("jobs", 1);
    let stubs = Stubs::of(&cluster);
    let (holder, other) = (stubs.named("holder"), stubs.at(cluster.endpoint(2)));
    let push = merged(receive("jobs"), json!({"auto_renew": true, "attempt_id": "x", "long_polling_timeout": "20s"}));

    // The first try is still waiting when its repeat comes.
    let tries = [(); 2].map(|()| holder.start_stream("ReceiveMessage", push.clone()));
    assert_eq!(other.call("ReceiveMessage", receive("jobs"))["status"]["code"], "MESSAGE_NOT_FOUND");
    // The body is "job" in gzip.
    let packed = json!({"body": "H4sIAAAAAAACA8vKTwIA+ODY+wMAAAA=", "system_properties": {"body_encoding": "GZIP"}});
    other.ok("SendMessage", json!({"messages": [merged(message("jobs", "held"), packed)]}));
    let tries = tries.map(|responses| messages(&responses().unwrap()));
    assert!(tries.iter().all(|messages| tags(messages) == ["held"] && messages[0]["body"] == "am9i"), "{tries:?}");

    holder.ok("NotifyClientTermination", json!({}));
    assert_eq!(tags(&received(&other, &receive("jobs"))), ["held"]);
}

#[test]
fn pops_are_acked_in_a_batch() {
    let cluster = in_process().without_group_address().start();
    cluster.create_topic("jobs", 1);
    let raw = cluster.raw();
    (0..4).for_each(|_| drop(raw.ask(Raw::send_request("jobs", 0, "job"))));
    let pop = || {
        let pop = Frame::request(request::POP_MESSAGE).with("consumerGroup", "jobs").with("topic", "jobs");
        let response = raw.ask(pop.with("maxMsgNums", 32).with("invisibleTime", 10).with("pollTime", 5000));
        let records = Record::decode_all(response.body.clone()).unwrap();
        (response, Vec::from_iter(records.iter().map(|record| (record.queue_offset, record.reconsume_times))))
    };
    let (response, popped) = pop();
    assert_eq!(popped, [(0, 0), (1, 0), (2, 0), (3, 0)]);

    let token: u32 = response.fields.require("reviveQid").unwrap();
    let batch = |ranges, bits: &str| {
        let range = json!({"c": "jobs", "t": "jobs", "q": 0, "rq": token, "so": 0, "b": bits});
        Frame::request(request::BATCH_ACK_MESSAGE).with_body(json!({"acks": vec![range; ranges]}).to_string())
    };
    // The limit is for all ranges together.
    let refusal = raw.call(batch(2, &"/".repeat(8000))).remark.unwrap();
    assert!(refusal.contains("receipts is 96000, and the limit is 65536"), "{refusal}");
    // The bits of offsets 0 and 2.
    cluster.raw_to(2).ask(batch(1, "BQ=="));
    assert_eq!(pop().1, [(1, 1), (3, 1)]);
}
