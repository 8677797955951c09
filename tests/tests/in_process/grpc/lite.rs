//! What the SDKs' own tests leave out of lite topics.

use ferrymq_tests::grpc::requests::{ack, merged, message, receive, tags};
use serde_json::{Value, json};

use crate::harness::{Stubs, in_process, received};

fn subscribe(client: &Stubs, action: &str, lite_topics: &[String], start: Value) -> Value {
    let chats = json!({"name": "chats"});
    let request = json!({"action": action, "topic": chats, "group": chats, "lite_topic_set": lite_topics, "offset_option": start});
    client.call("SyncLiteSubscription", request)["status"]["code"].clone()
}

#[test]
fn clients_share_leave_and_rewind_a_lite_topic() {
    let cluster = in_process().without_group_address().start();
    cluster.create_typed_topic("chats", 1, "LITE");
    let ann = Stubs::of(&cluster).named("ann");
    let bob = ann.named("bob").at(cluster.endpoint(2));
    let send = |tag: &str| {
        let lite = json!({"system_properties": {"message_type": "LITE", "lite_topic": &tag[..1]}});
        ann.ok("SendMessage", json!({"messages": [merged(message("chats", tag), lite)]}));
    };
    let next = |client| received(client, &receive("chats"));
    let [a, b] = ["a", "b"].map(|name| [name.to_owned()]);
    ["a1", "a2", "a3"].into_iter().for_each(send);
    for client in [&ann, &bob] {
        assert_eq!(subscribe(client, "PARTIAL_ADD", &a, Value::Null), "OK");
    }

    // A suspended message stays first, and its next delivery is the same attempt.
    let first = next(&ann).remove(0);
    let handle = &first["system_properties"]["receipt_handle"];
    let suspend = json!({"group": first["topic"], "topic": first["topic"], "receipt_handle": handle});
    ann.ok("ChangeInvisibleDuration", merged(suspend, json!({"invisible_duration": "0s", "suspend": true})));
    let again = next(&bob);
    assert_eq!((tags(&again), &again[0]["system_properties"]["delivery_attempt"]), (vec!["a1"], &json!(1)));
    bob.ok("AckMessage", ack(&again[0]));

    assert_eq!(subscribe(&bob, "COMPLETE_ADD", &b, Value::Null), "OK");
    send("b1");
    assert_eq!(tags(&next(&bob)), ["b1"]);
    assert_eq!(tags(&next(&ann)), ["a2"]);
    for (start, tag) in [(json!({"tail_n": 1}), "a3"), (json!({"policy": "MIN"}), "a1"), (json!({"offset": 1}), "a2")] {
        assert_eq!(subscribe(&ann, "PARTIAL_ADD", &a, start), "OK");
        assert_eq!(tags(&next(&ann)), [tag]);
    }

    let many = Vec::from_iter((0..2000).map(|number| format!("n{number}")));
    assert_eq!(subscribe(&ann, "PARTIAL_ADD", &many, Value::Null), "LITE_SUBSCRIPTION_QUOTA_EXCEEDED");
    assert_eq!(subscribe(&ann, "PARTIAL_REMOVE", &a, Value::Null), "OK");
    assert_eq!(subscribe(&ann, "PARTIAL_ADD", &many, Value::Null), "OK");
}
