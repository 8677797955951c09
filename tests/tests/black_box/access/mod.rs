//! Users, their rules, and TLS.

mod clients;
mod defaults;
mod lineages;
mod mqadmin;
mod peers;
mod positions;
mod replies;
mod sdks;
mod secrets;
mod signatures;
mod tls;
mod users;
mod victim;
mod walk;

use std::fs;
use std::path::PathBuf;
use std::sync::Arc;

use ferrymq_tests::grpc::Stubs;
use ferrymq_tests::{Authority, BROKER_PORT, Caller, Cluster, ClusterBuilder, NAME_PORT, Raw, Sandbox};
use ferrymq_wire::{Frame, response};
use serde_json::Value;

const PEER_SECRET: &str = "sesame-of-all-the-peers";

/// One node that lets no anonymous caller in.
fn guarded() -> ClusterBuilder {
    Cluster::serve().nodes(1).without_group_address().with_administrator()
}

/// As [`guarded`], with TLS in the given mode.
fn encrypted(mode: &str) -> (Cluster, Arc<Authority>) {
    let sandbox = Arc::new(Sandbox::new());
    let authority = Arc::new(Authority::new(&sandbox));
    let cluster = guarded().within(&sandbox).with_certificates(&authority).set("tls.mode", mode);
    (cluster.set("transaction.first_check", "1s").set("transaction.check_interval", "1s").start(), authority)
}

fn broker_port(cluster: &Cluster, caller: &Caller) -> Raw {
    Raw::connect_as(caller, (cluster.ip(1), BROKER_PORT))
}

fn name_port(cluster: &Cluster, caller: &Caller) -> Raw {
    Raw::connect_as(caller, (cluster.ip(1), NAME_PORT))
}

/// `fields` are `KEY=VALUE`, with spaces between them.
fn frame(code: i32, fields: &str) -> Frame {
    let fields = fields.split_whitespace().map(|field| field.split_once('=').unwrap());
    fields.fold(Frame::request(code), |frame, (key, value)| frame.with(key, value))
}

/// Whether a send to the topic is stored or refused. Anything else fails the test.
#[track_caller]
fn may_publish(raw: &Raw, topic: &str) -> bool {
    let answer = raw.call(Raw::send_request(topic, 0, "hello"));
    assert!([response::SUCCESS, response::NO_PERMISSION].contains(&answer.code), "{answer:?}");
    answer.code == response::SUCCESS
}

/// The code in the response's own status, else the name of gRPC's error, else `OK`.
fn outcome(stubs: &Stubs, method: &str, request: Value) -> String {
    match stubs.try_stream(method, request) {
        Ok(responses) => responses.iter().find_map(|it| it["status"]["code"].as_str()).unwrap_or("OK").to_owned(),
        Err(failure) => {
            let name = failure.text.split_once("StatusCode.").and_then(|(_, rest)| rest.split_whitespace().next());
            name.unwrap_or(&failure.text).to_owned()
        }
    }
}

fn write_file(sandbox: &Sandbox, name: &str, text: &str) -> PathBuf {
    let path = sandbox.folder("file").join(name);
    fs::write(&path, text).unwrap();
    path
}
