//! Nodes prove to each other that they belong to the cluster.

use std::sync::Arc;

use ferrymq_tests::{Authority, Caller, Cluster, Launch, PEER_PORT, Raw, Sandbox, wait};
use ferrymq_wire::response;

use super::{PEER_SECRET, write_file};

/// The preface of HTTP/2 and empty settings, which any gRPC server would answer with its own.
const GREETING: &[u8] = b"PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n\0\0\0\x04\0\0\0\0\0";
const TLS_ALERT: u8 = 0x15;

#[test]
fn a_group_with_a_secret_keeps_out_whoever_lacks_it() {
    let sandbox = Arc::new(Sandbox::new());
    let right = write_file(&sandbox, "secret", &format!("{PEER_SECRET}\n"));
    let wrong = write_file(&sandbox, "secret", "the-secret-of-another-cluster");
    let file = right.clone();
    let cluster = Cluster::serve().within(&sandbox).without_group_address().configure(move |node, launch| match node {
        1 => launch.set("peer.secret", PEER_SECRET),
        _ => launch.set("peer.secret_file", file.display()),
    });
    let cluster = replicating(cluster.start());
    assert_is_mute(&cluster, &Caller::nobody());

    for command in ["backup none", &format!("backup wrong --peer-secret-file {}", wrong.display())] {
        cluster.assert_refuses(1, command, "peer credential");
    }
    cluster.run(1, &format!("backup right --peer-secret-file {}", right.display()));

    assert_are_kept_out(&cluster, &[&|launch| launch.set("peer.secret_file", wrong.display()), &|_| {}]);
}

#[test]
fn a_group_with_mutual_tls_keeps_out_other_certificates() {
    let sandbox = Arc::new(Sandbox::new());
    let (authority, other) = (Arc::new(Authority::new(&sandbox)), Authority::new(&sandbox));
    let cluster = Cluster::serve().within(&sandbox).with_certificates(&authority);
    let cluster = replicating(cluster.set("peer.ca", authority.path().display()).start());
    let foreign = other.issue("node-3", &[cluster.ip(3)]);
    let client = cluster.operator();
    for caller in [&Caller::nobody(), client, &client.showing(&foreign)] {
        assert_is_mute(&cluster, caller);
    }

    let backup = |name| format!("backup {name} --peer-ca {}", authority.path().display());
    assert!(cluster.try_run_as(client, 1, &backup("none")).is_err());
    cluster.try_run_as(&client.showing(&authority.issue("backup", &[])), 1, &backup("right")).unwrap();

    let show_foreign = |launch: &mut Launch| {
        launch.set("tls.certificate", foreign.chain.display());
        launch.set("tls.key", foreign.key.display());
    };
    assert_are_kept_out(&cluster, &[&show_foreign]);
}

fn replicating(cluster: Cluster) -> Cluster {
    cluster.create_topic("orders", 1);
    for node in cluster.nodes() {
        cluster.raw_to(node).ask(Raw::send_request("orders", 0, "hello"));
    }
    assert!(cluster.assert_replicas_agree("orders").0.len() >= 3);
    cluster
}

#[track_caller]
fn assert_is_mute(cluster: &Cluster, caller: &Caller) {
    let answer = caller.exchange((cluster.ip(1), PEER_PORT), GREETING).unwrap();
    assert!(answer.first().is_none_or(|&kind| kind == TLS_ALERT), "{answer:?}");
}

/// Node 3 comes back on its own data as each impostor, while the group needs it for a majority. Then as itself.
fn assert_are_kept_out(cluster: &Cluster, impostors: &[&dyn Fn(&mut Launch)]) {
    let genuine = cluster.launch(3);
    cluster.make_leader(1);
    cluster.kill(&[3]);
    cluster.raw_to(1).ask(Raw::send_request("orders", 0, "without node 3"));
    let missed = cluster.health(1).unwrap().applied_index;
    cluster.kill(&[2]);

    for disguise in impostors {
        cluster.configure(3, |launch| {
            launch.arguments.clear();
            disguise(launch);
        });
        cluster.restart(&[3]);
        wait::for_some("the impostor to run", || cluster.health(3));
        // The node holds this send while it looks for a majority, which a genuine node 3 would give it.
        let answer = cluster.raw_to(1).try_call(Raw::send_request("orders", 0, "with an impostor"));
        assert!(!answer.is_ok_and(|answer| answer.code == response::SUCCESS));
        let health = wait::for_some("the impostor's health", || cluster.health(3));
        assert!(!health.ready && health.applied_index < missed, "{health:?}");
        cluster.kill(&[3]);
    }

    cluster.configure(3, |launch| *launch = genuine);
    cluster.restart(&[3]);
    assert!(cluster.assert_replicas_agree("orders").0.values().any(|record| record.body == "without node 3"));
}
