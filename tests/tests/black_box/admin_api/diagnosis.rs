//! Each trouble is caused, and must be named with its fix, and then no longer.

use ferrymq_tests::{Cluster, Raw, wait};
use ferrymq_wire::{Frame, request};
use serde_json::json;

use super::{Api, rows};

/// Waits until the findings are just of these kinds, and one says these words.
#[track_caller]
fn wait_for_findings(api: &Api, kinds: &str, words: &str) {
    wait::for_ok(&format!("the findings {kinds:?} with {words:?}"), || {
        let findings = api.call("Health/Diagnose", json!({}))["findings"].take();
        let says = rows(&findings, &["problem", "fix"]).concat().contains(words);
        if says && rows(&findings, &["kind"]).join(" ") == kinds { Ok(()) } else { Err(findings) }
    });
}

fn join(raw: &Raw, client: &str, tags: &str) {
    let subscription = json!({"topic": "orders", "subString": tags, "expressionType": "TAG", "subVersion": 1});
    let consumer = json!({
        "groupName": "billing", "consumeType": "CONSUME_PASSIVELY", "messageModel": "CLUSTERING",
        "subscriptionDataSet": [subscription],
    });
    let body = json!({"clientID": client, "producerDataSet": [], "consumerDataSet": [consumer]});
    raw.ask(Frame::request(request::HEART_BEAT).with_body(body.to_string()));
}

#[test]
fn troubles_are_named_with_their_fixes() {
    let cluster = Cluster::serve().without_group_address().with_own_clocks().start();
    let api = Api::of(&cluster, 1);
    cluster.create_topic("orders", 1);
    wait_for_findings(&api, "", "");

    cluster.set_clocks_in_seconds(&[3], -90);
    wait_for_findings(&api, "clock-skew", "the clock of node 3 is 1m");
    cluster.set_clocks(&[3], 0);

    let (one, other) = (cluster.raw_to(1), cluster.raw_to(2));
    join(&one, "ann", "paid");
    join(&other, "bob", "new");
    wait_for_findings(&api, "conflicting-subscriptions", "consumer group billing subscribe to orders differently");
    join(&other, "bob", "paid");
    one.ask(Raw::offset_request("billing", "orders", 0, 0));
    one.ask(Raw::send_request("orders", 0, "poison"));
    wait_for_findings(&api, "", "");
    cluster.set_clocks(&cluster.nodes(), 1);
    let seek = "consumer seek billing --topic orders --group broker-a --queue 0 --to 1";
    wait_for_findings(&api, "stuck-queue", &format!("`ferrymq {seek}`"));
    wait::for_ok("the fix to run", || cluster.try_run(1, &format!("{seek} --force")));
    wait_for_findings(&api, "", "");

    cluster.kill(&[3]);
    wait_for_findings(&api, "member-down", "Start node 3");
    cluster.kill(&[2]);
    wait_for_findings(&api, "no-majority member-down member-down", "Start node 2 or node 3");

    // Nothing listens on that port of its own address.
    cluster.configure(3, |launch| launch.set("advertised_ports.grpc", 8099));
    cluster.restart(&[2, 3]);
    wait_for_findings(&api, "unreachable-address", &format!("{}:8099 for node 3", cluster.ip(3)));
}

#[test]
fn a_full_disk_is_named() {
    let cluster = Cluster::serve().nodes(1).with_volumes(64).start();
    let api = Api::of(&cluster, 1);
    wait_for_findings(&api, "", "");
    cluster.fill_volume(1);
    wait_for_findings(&api, "filling-disk", "the group refuses sends");
    cluster.free_volume(1);
    wait_for_findings(&api, "", "");
}
