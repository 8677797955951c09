//! What a node asks for before it listens beyond loopback. `--check` binds nothing.

use std::process::{Command, Stdio};

use ferrymq_tests::{Caller, Cluster, programs, wait};
use ferrymq_wire::{request, response};

use super::{PEER_SECRET, broker_port, frame, guarded, may_publish, name_port, write_file};

#[test]
fn a_node_beyond_loopback_needs_a_peer_credential_and_users() {
    let cluster = Cluster::serve().nodes(1).without_group_address().start();
    let secret = write_file(cluster.sandbox(), "secret", PEER_SECRET).display().to_string();
    let bare = "serve --check --listen 192.0.2.1";
    let with_peers = format!("{bare} --set=peer.secret_file={secret}");
    for command in [bare, &format!("{bare} --allow-anonymous")] {
        cluster.assert_refuses(1, command, "peer.secret_file");
    }
    for fix in ["auth.admin_key", "--allow-anonymous"] {
        cluster.assert_refuses(1, &with_peers, fix);
    }
    cluster.run(1, &format!("{with_peers} --allow-anonymous"));
    cluster.run(1, &format!("{with_peers} --set=auth.admin_key=root --set=auth.admin_secret_file={secret}"));

    // A real start is refused too. It gets a network of its own, in case it is not.
    let folder = cluster.sandbox().folder("exposed");
    let unshare = programs::unshare("--net");
    let mut start = Command::new(&unshare[0]);
    start.args(&unshare[1..]).arg(programs::ferrymq(&folder).get_program()).current_dir(&folder);
    start.args(["serve", "--stop-with-stdin", "--listen=0.0.0.0", "--advertise=192.0.2.1"]).stdin(Stdio::null());
    let output = start.output().unwrap();
    let error = String::from_utf8_lossy(&output.stderr);
    assert!(!output.status.success() && error.contains("peer.secret_file"), "{error}");

    // Loopback needs no set-up, and stays open beside users only if that is asked for.
    cluster.create_topic("orders", 1);
    let nobody = broker_port(&cluster, &Caller::nobody());
    assert!(may_publish(&nobody, "orders"));
    cluster.run(1, "user create boss --admin");
    assert!(!may_publish(&nobody, "orders"));
    // Without `audit.file`, the ordinary log has it.
    wait::until("the refusal to be logged", || {
        cluster.log(1).lines().any(|line| line.contains("audit") && line.contains("refused"))
    });
    cluster.stop(&[1]);
    cluster.configure(1, |launch| launch.arguments.push("--allow-anonymous".into()));
    cluster.restart(&[1]);
    cluster.wait_ready();
    assert!(may_publish(&nobody, "orders"));
}

#[test]
fn a_node_on_loopback_that_is_given_another_address_is_on_a_network() {
    let cluster = Cluster::serve().nodes(1).without_group_address().start();
    let check = "serve --check --listen 127.0.0.1";
    let outside = "--set=listeners.out.listen=127.0.0.2 --set=listeners.out.group_address=mq.test";
    for address in ["--set=group_address=192.0.2.1", "--advertise=mq.test", "--advertise=2001:db8::1", outside] {
        cluster.assert_refuses(1, &format!("{check} {address}"), "which is not loopback, needs users");
        cluster.run(1, &format!("{check} {address} --allow-anonymous"));
        cluster.run(1, &format!("{check} {address} --set=auth.admin_key=root --set=auth.admin_secret={PEER_SECRET}"));
    }
    for host in ["localhost", "mq.localhost", "127.0.0.9", "::1"] {
        cluster.run(1, &format!("{check} --advertise={host}"));
    }
    cluster.assert_refuses(1, &format!("{check} --peers=1=mq.test:10912"), "needs a peer credential");

    // A node with data may have users, so it shows only when it runs that it has none.
    cluster.stop(&[1]);
    cluster.configure(1, |launch| launch.set("advertise", "mq.test"));
    cluster.restart(&[1]);
    wait::until("the node to give up", || cluster.log(1).contains("mq.test, which is not loopback, needs users"));
}

#[test]
fn open_routes_open_nothing_else() {
    let cluster = guarded().set("auth.open_routes", "true").start();
    cluster.create_topic("orders", 1);
    let names = name_port(&cluster, &Caller::nobody());
    assert_eq!(names.call(frame(request::GET_ROUTEINFO_BY_TOPIC, "topic=orders")).code, response::SUCCESS);
    for code in [request::GET_BROKER_CLUSTER_INFO, request::GET_ALL_TOPIC_LIST_FROM_NAMESERVER] {
        assert_eq!(names.call(frame(code, "")).code, response::NO_PERMISSION);
    }
    assert!(!may_publish(&broker_port(&cluster, &Caller::nobody()), "orders"));
}
