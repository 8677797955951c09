//! `ferrymq user`, and where its changes reach.

use ferrymq_tests::{Caller, Cluster, HTTP_PORT, Raw, wait};
use ferrymq_wire::{request, response};

use super::{PEER_SECRET, broker_port, frame, guarded, may_publish, name_port, write_file};

const PLAIN_ACL: &str = "\
globalWhiteRemoteAddresses:
  - 127.*.*.*
accounts:
  - accessKey: shop
    secretKey: sesame-of-shop
    whiteRemoteAddress:
    admin: false
    defaultTopicPerm: SUB
    defaultGroupPerm: DENY
    topicPerms:
      - payroll=DENY
      - orders=PUB|SUB
    groupPerms:
      - billing=SUB
  - accessKey: boss
    secretKey: 12345678
    admin: true
";

#[test]
fn users_reach_every_node_and_outlast_a_restart_of_all() {
    let single = || Cluster::serve().nodes(1).without_group_address().set("peer.secret", PEER_SECRET);
    let names = single().start_name_nodes();
    let group = |name| single().beside(&names).group(name).set("control", names.control_addresses()).start();
    let (a, b) = (group("broker-a"), group("broker-b"));
    let all = [&names, &a, &b];
    for group in [&a, &b] {
        group.create_topic("orders", 1);
    }
    // The same connections are asked each time, since a change must reach those that are open.
    let ports = |caller: &Caller| (all.map(|it| name_port(it, caller)), [&a, &b].map(|it| broker_port(it, caller)));
    let wait_for = |(names, brokers): &([Raw; 3], [Raw; 2]), code| {
        wait::for_value("the answers of all ports", vec![code; 5], || {
            let routes = names.iter().map(|raw| raw.call(frame(request::GET_ROUTEINFO_BY_TOPIC, "topic=orders")));
            let sends = brokers.iter().map(|raw| raw.call(Raw::send_request("orders", 0, "hello")));
            routes.chain(sends).map(|answer| answer.code).collect()
        });
    };
    let (boss, shop) = (Caller::user("boss"), Caller::user("shop"));
    let (nobody, first) = (ports(&Caller::nobody()), ports(&shop));
    wait_for(&nobody, response::SUCCESS);

    // The first user ends anonymous access.
    a.run(1, &format!("user create boss --admin --secret {}", boss.secret()));
    wait_for(&nobody, response::NO_PERMISSION);
    let run = |cluster: &Cluster, command: &str| cluster.try_run_as(&boss, 1, command).unwrap();
    run(&b, &format!("user create shop --secret {}", shop.secret()));
    run(&names, "user grant shop publish topic:ord*");
    assert!(run(&b, "user describe shop").contains("topic:ord*"));
    wait_for(&first, response::SUCCESS);
    run(&a, "user update shop --enabled false");
    wait_for(&first, response::NO_PERMISSION);
    run(&b, "user update shop --enabled true --secret sesame-anew");
    let renewed = shop.with_secret("sesame-anew");
    wait_for(&ports(&renewed), response::SUCCESS);
    wait_for(&first, response::NO_PERMISSION);

    all.iter().for_each(|cluster| cluster.kill(&[1]));
    // Each group keeps a copy, and is not open before it has read that.
    for group in [&b, &a] {
        group.restart(&[1]);
        let answer = broker_port(group, &Caller::nobody()).call(Raw::send_request("orders", 0, "hello"));
        assert_ne!(answer.code, response::SUCCESS);
        group.wait_ready();
        assert!(may_publish(&broker_port(group, &boss), "orders"));
    }
    names.restart(&[1]);
    let renewed = ports(&renewed);
    wait_for(&renewed, response::SUCCESS);
    wait_for(&nobody, response::NO_PERMISSION);
    wait::for_ok("a change after the restart", || b.try_run_as(&boss, 1, "user delete shop --force"));
    wait_for(&renewed, response::NO_PERMISSION);
}

#[test]
fn a_change_that_takes_rights_names_each_group_that_has_missed_it() {
    let a = guarded().start();
    let hub = a.control_addresses();
    let b = guarded().beside(&a).group("broker-b").configure(move |_, launch| launch.set("control", &hub)).start();
    b.create_topic("orders", 1);
    a.name_port(1).wait_for_route("orders", "broker-b");
    let shop = a.create_user("shop", &["publish topic:orders topic:refunds"]);
    let still = "the change is made, but group broker-b may still honour";

    b.pause(&[1]);
    a.assert_refuses(1, "user revoke shop publish topic:refunds", still);
    b.resume(&[1]);

    // It comes back cut off from the cluster, and serves its clients.
    let restart_with = |control: String| {
        b.kill(&[1]);
        b.configure(1, |launch| {
            launch.arguments.retain(|argument| !argument.contains("control="));
            launch.set("control", &control);
        });
        b.restart(&[1]);
        b.wait_ready();
    };
    restart_with(b.control_addresses());
    a.run(1, "user grant shop publish topic:news");
    a.run(1, &format!("user update shop --secret {}", shop.secret()));
    for change in ["update shop --secret sesame-anew", "update shop --enabled false", "deny shop publish topic:orders"]
    {
        a.assert_refuses(1, &format!("user {change}"), still);
    }
    a.assert_refuses(1, "user delete shop --force", still);
    let delete = || a.raw().call(frame(request::AUTH_DELETE_USER, "username=shop"));
    let repeated = delete();
    assert!(repeated.code != response::SUCCESS && repeated.remark.unwrap().contains(still));
    assert!(may_publish(&broker_port(&b, &shop), "orders"));

    restart_with(a.control_addresses());
    wait::until("every group to confirm", || delete().code == response::SUCCESS);
    assert!(!may_publish(&broker_port(&b, &shop), "orders"));
}

#[test]
fn rules_come_from_commands_or_from_a_plain_acl_file() {
    let cluster = guarded().start();
    for topic in ["orders", "payroll", "news"] {
        cluster.create_topic(topic, 1);
    }
    import(&cluster);
    commands(&cluster);
}

fn may_pull(raw: &Raw, group: &str, topic: &str) -> bool {
    raw.call(Raw::pull_request(topic, 0, 0).with("consumerGroup", group)).code != response::NO_PERMISSION
}

fn import(cluster: &Cluster) {
    let import = format!("user import {}", write_file(cluster.sandbox(), "plain_acl.yml", PLAIN_ACL).display());
    let raw = broker_port(cluster, &Caller::user("shop"));
    assert!(cluster.run(1, &format!("{import} --dry-run")).contains("shop"));
    assert!(!may_publish(&raw, "orders"));

    assert!(!cluster.run(1, &import).contains(Caller::SECRET_MARK));
    assert_eq!(["orders", "payroll", "news"].map(|topic| may_publish(&raw, topic)), [true, false, false]);
    assert_eq!(["orders", "payroll", "news"].map(|topic| may_pull(&raw, "billing", topic)), [true, false, true]);
    assert!(!may_pull(&raw, "accounts", "orders"));
    cluster.try_run_as(&Caller::nobody().signing("boss", "12345678"), 1, "user list").unwrap();
    // RocketMQ lets anyone in from an address on its white list.
    assert!(!may_publish(&broker_port(cluster, &Caller::nobody()), "orders"));

    cluster.run(1, "user grant shop publish topic:news");
    cluster.assert_refuses(1, &import, "--force");
    assert!(may_publish(&raw, "news"));
    cluster.run(1, &format!("{import} --force"));
    assert!(may_publish(&raw, "orders") && !may_publish(&raw, "news"));
}

fn commands(cluster: &Cluster) {
    let secret_file = write_file(cluster.sandbox(), "secret", "sesame-of-clerk\n");
    cluster.run(1, &format!("user create clerk --secret-file {}", secret_file.display()));
    let clerk = Caller::user("clerk");
    let raw = broker_port(cluster, &clerk);
    cluster.run(1, "user grant clerk publish topic:* --from 192.0.2.0/24");
    assert!(!may_publish(&raw, "orders"));
    cluster.run(1, "user grant clerk publish topic:* --from 127.0.0.0/8");
    cluster.run(1, "user deny clerk publish topic:pay*");
    assert_eq!(["orders", "payroll"].map(|topic| may_publish(&raw, topic)), [true, false]);
    cluster.run(1, "user revoke clerk publish topic:pay*");
    assert!(may_publish(&raw, "payroll"));

    // A retry topic counts as its group, which no rule for topics reaches.
    cluster.run(1, "user grant clerk subscribe topic:* group:billing");
    assert_eq!(["%RETRY%billing", "%RETRY%accounts"].map(|topic| may_pull(&raw, "billing", topic)), [true, false]);

    let metrics = || clerk.get((cluster.ip(1), HTTP_PORT), "/metrics").unwrap().0;
    assert_eq!(metrics(), 403);
    cluster.run(1, "user grant clerk observe cluster");
    assert_eq!(metrics(), 200);
    cluster.try_run_as(&clerk, 1, "cluster status").unwrap();

    cluster.run(1, "user grant clerk all *");
    assert!(cluster.try_run_as(&clerk, 1, "user update clerk --admin true").is_err());

    let printed = cluster.run(1, "user create fresh --admin");
    let mut secrets = printed.split(|it: char| it.is_whitespace() || it == '=').filter(|word| word.len() >= 16);
    assert!(
        secrets.any(|secret| may_publish(&broker_port(cluster, &clerk.signing("fresh", secret)), "news")),
        "{printed}"
    );
}
