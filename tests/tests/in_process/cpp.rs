//! The rules that allow for the C++ client's habits, shown with requests in its language.

use std::time::{Duration, Instant};

use ferrymq_tests::Raw;
use ferrymq_wire::{Frame, Language, response};

use crate::harness::in_process;

/// The client would otherwise repeat it in a busy loop.
#[test]
fn a_refused_pull_is_answered_after_a_pause() {
    let cluster = in_process().nodes(1).start();
    let pull = Raw::pull_request("deleted", 0, 0).with("sysFlag", 6).with("suspendTimeoutMillis", 15_000);
    let (raw, start) = (cluster.raw(), Instant::now());

    assert_eq!(raw.call(Frame { language: Language::Cpp, ..pull }).code, response::TOPIC_NOT_EXIST);
    assert!(start.elapsed() >= Duration::from_secs(1), "{:?}", start.elapsed());
}

/// After a failover the client goes on committing an offset from before it was moved back, and has sent no heartbeat yet.
#[test]
fn a_commit_counts_only_as_far_as_its_connection_was_served() {
    let cluster = in_process().nodes(1).start();
    cluster.create_topic("orders", 1);
    let (tool, client) = (cluster.raw(), cluster.raw());
    (0..9).for_each(|_| drop(tool.ask(Raw::send_request("orders", 0, "m"))));
    tool.ask(Raw::offset_request("billing", "orders", 0, 2));
    let commit = |offset| {
        client.call(Frame { language: Language::Cpp, ..Raw::offset_request("billing", "orders", 0, offset) });
        tool.committed("billing", "orders", 0)
    };

    assert_eq!(commit(8), Some(2));
    client.ask(Raw::pull_request("orders", 0, 4).with("consumerGroup", "billing").with("maxMsgNums", 2));
    assert_eq!([8, 3, 6].map(commit), [2, 3, 6].map(Some));
}

/// A query that times out closes the connection. So the pull comes on a new one, before any heartbeat.
#[test]
fn a_guess_is_sent_back_from_the_end_of_the_queue() {
    let cluster = in_process().nodes(1).start();
    cluster.create_topic("orders", 2);
    let tool = cluster.raw();
    (0..18).for_each(|number| drop(tool.ask(Raw::send_request("orders", number % 2, "m"))));
    tool.ask(Raw::offset_request("billing", "orders", 0, 2));
    let pull = |client: &Raw, queue, offset, commit: i64| {
        let pull = Raw::pull_request("orders", queue, offset).with("consumerGroup", "billing").with("maxMsgNums", 2);
        let answer = client.call(Frame { language: Language::Cpp, ..pull.with("commitOffset", commit) });
        (answer.code, answer.fields.require::<u64>("nextBeginOffset").unwrap())
    };

    for (queue, own) in [(0, 2), (1, 0)] {
        let client = cluster.raw();
        assert_eq!(pull(&client, queue, 9, -1), (response::PULL_OFFSET_MOVED, own));
        // It says -1 until it has handled a message.
        assert_eq!(pull(&client, queue, own, -1), (response::SUCCESS, own + 2));
        assert_eq!(pull(&client, queue, own + 2, -1), (response::SUCCESS, own + 4));
        assert_eq!(pull(&client, queue, 9, -1), (response::PULL_OFFSET_MOVED, own));
    }
    // A pull consumer, and one that broadcasts, choose their offsets.
    assert_eq!(pull(&cluster.raw(), 0, 7, 0), (response::SUCCESS, 9));
}
