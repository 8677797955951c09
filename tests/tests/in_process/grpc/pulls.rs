//! The calls of the service that pull, which no SDK makes.

use ferrymq_tests::grpc::requests::{merged, message, messages, queue, tags};
use serde_json::{Value, json};

use crate::harness::{Stubs, in_process};

fn offset(response: &Value) -> &str {
    response["offset"].as_str().unwrap_or("0")
}

#[test]
fn a_queue_can_be_pulled_and_its_offset_kept() {
    let cluster = in_process().without_group_address().start();
    cluster.create_topic("log", 1);
    let stubs = Stubs::of(&cluster);
    let [second, third] = [2, 3].map(|node| stubs.at(cluster.endpoint(node)));
    let sent = stubs.ok("SendMessage", json!({"messages": (["a", "b", "c", "d"].map(|tag| message("log", tag)))}));
    assert_eq!(Vec::from_iter(sent["entries"].as_array().unwrap().iter().map(offset)), ["0", "1", "2", "3"]);

    for (policy, time, expected) in [
        ("BEGINNING", None, "0"),
        ("END", None, "4"),
        ("TIMESTAMP", Some("2001-01-01T00:00:00Z"), "0"),
        ("TIMESTAMP", Some("2201-01-01T00:00:00Z"), "4"),
    ] {
        let request = json!({"message_queue": queue("log"), "query_offset_policy": policy, "timestamp": time});
        assert_eq!(offset(&second.ok("QueryOffset", request)), expected, "{policy} {time:?}");
    }

    let reader = json!({"group": {"name": "reader"}, "message_queue": queue("log")});
    let pull = |offset: u64, batch_size: u32, tags: &str| {
        let filter = json!({"type": "TAG", "expression": tags});
        let request = json!({
            "offset": offset, "batch_size": batch_size, "filter_expression": filter, "long_polling_timeout": "1s",
        });
        let responses = second.stream("PullMessage", merged(reader.clone(), request));
        let next = responses.iter().find_map(|response| response["next_offset"].as_str()).unwrap_or("none");
        format!("{:?}, next {next}", tags_of(&responses))
    };
    assert_eq!(pull(1, 2, "*"), r#"["b", "c"], next 3"#);
    assert_eq!(pull(0, 32, "a || d"), r#"["a", "d"], next 4"#);
    assert_eq!(pull(4, 32, "*"), "[], next 4");

    assert_eq!(third.call("GetOffset", reader.clone())["status"]["code"], "OFFSET_NOT_FOUND");
    assert_eq!(
        second.call("UpdateOffset", merged(reader.clone(), json!({"offset": 5})))["status"]["code"],
        "ILLEGAL_OFFSET"
    );
    second.ok("UpdateOffset", merged(reader.clone(), json!({"offset": 3})));
    assert_eq!(offset(&third.ok("GetOffset", reader)), "3");
    assert_eq!(cluster.raw().committed("reader", "log", 0), Some(3));
}

fn tags_of(responses: &[Value]) -> Vec<String> {
    tags(&messages(responses)).into_iter().map(String::from).collect()
}
