//! What a node says and writes down: never a secret, and always who has done what.

use std::fs;
use std::sync::Arc;

use ferrymq_tests::{Caller, HTTP_PORT, Raw, Sandbox, wait};
use ferrymq_wire::request::*;
use serde_json::{Value, json};

use super::{PEER_SECRET, broker_port, frame, guarded, may_publish, write_file};

#[test]
fn no_secret_shows_and_the_audit_log_says_who_did_what() {
    let sandbox = Arc::new(Sandbox::new());
    let audit = write_file(&sandbox, "audit.log", "");
    let cluster = guarded().within(&sandbox).set("peer.secret", PEER_SECRET).set("log.level", "trace");
    let cluster = cluster.set("audit.file", audit.display()).start();
    cluster.create_topic("orders", 1);
    let (root, shop) = (cluster.operator(), cluster.create_user("shop", &["publish topic:orders"]));
    let mut said = Vec::new();

    let damaged = write_file(&sandbox, "plain_acl.yml", "accounts:\n  - accessKey: a\n    secretKey: [sesame-of-a\n");
    let config = write_file(&sandbox, "ferrymq.toml", "[auth]\nadmin_secret = sesame-without-quotes\n");
    let check = "serve --check --set=auth.admin_key=root";
    for command in [
        "user list",
        "user list --json",
        "user describe shop",
        "user describe shop --json",
        "user update shop --secret sesame-of-shop",
        "user --help",
        "cluster status --json",
        &format!("{check} --set=auth.admin_secret=sesame-set --set=peer.secret={PEER_SECRET}"),
    ] {
        said.push(cluster.run(1, command));
    }
    for command in [
        "user create shop --secret sesame-again",
        "user create short --secret sesame",
        &format!("user import {}", damaged.display()),
        &format!("{check} --set=auth.admin_secret=sesame"),
        "serve --check --set=peer.secret=sesame-short",
        &format!("serve --check --config={}", config.display()),
    ] {
        said.push(cluster.try_run(1, command).expect_err(command));
    }

    let (raw, wrong) = (cluster.raw(), shop.with_secret("sesame-misspelled"));
    for request in [
        frame(AUTH_GET_USER, "username=shop"),
        frame(AUTH_GET_USER, "username=root"),
        frame(AUTH_LIST_USER, ""),
        frame(GET_BROKER_CONFIG, ""),
        frame(AUTH_CREATE_USER, "username=a").with_body(r#"{"username": "a", "password": "sesame-of-a"}"#),
        frame(AUTH_CREATE_USER, "username=b").with_body(r#"{"username": "b", "password": "sesame-of-b""#),
        frame(AUTH_CREATE_USER, "username=c").with_body(r#""sesame-of-c""#),
        frame(UPDATE_BROKER_CONFIG, "").with_body("auth.admin_secret=sesame-remote\n"),
    ] {
        said.push(format!("{:?}", raw.call(request)));
    }
    said.push(format!("{:?}", broker_port(&cluster, &wrong).call(Raw::send_request("orders", 0, "hello"))));
    said.extend([root, &wrong].map(|caller| caller.get((cluster.ip(1), HTTP_PORT), "/metrics").unwrap().1));
    let api = cluster.stubs().calling_as(root).admin();
    said.push(format!("{:?}", api.stream("ListUsers", json!({}))));

    assert!(!may_publish(&broker_port(&cluster, &shop), "payroll"));
    let is_logged = |user: &str, words: &str, is_refused| {
        let text = fs::read_to_string(&audit).unwrap();
        text.lines().filter_map(|line| serde_json::from_str::<Value>(line).ok()).any(|line| {
            let is_from_here = line["address"].as_str().is_some_and(|address| address.starts_with("127."));
            let is_action = line["action"].as_str().is_some_and(|action| action.contains(words));
            line["user"] == user && is_from_here && is_action && (line["outcome"] == "refused") == is_refused
        })
    };
    wait::until("the audit log to have the new topic", || is_logged("root", "orders", false));
    wait::until("the audit log to have the new user", || is_logged("root", "shop", false));
    wait::until("the audit log to have the refusal", || is_logged("shop", "payroll", true));
    for (command, action) in [
        ("topic update orders --queues 2 --type fifo", r#"update topic "orders" queues=2 message_type=fifo"#),
        ("quota set topic:orders --produce-messages 5", r#"set the quota of "topic:orders" produce_messages=5"#),
        ("cluster home --group broker-a", r#"put the home in group "broker-a""#),
    ] {
        cluster.run(1, command);
        wait::until(action, || is_logged("root", action, false));
    }

    cluster.stop(&[1]);
    said.push(cluster.run(1, "inspect node-1 --json"));
    said.extend([cluster.log(1), fs::read_to_string(&audit).unwrap()]);
    let leaks = said.iter().flat_map(|text| text.lines()).filter(|line| line.contains(Caller::SECRET_MARK));
    assert_eq!(Vec::from_iter(leaks), [""; 0]);
}
