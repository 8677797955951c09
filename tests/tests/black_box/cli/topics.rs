//! `ferrymq topic`, in a cluster of two groups.

use ferrymq_tests::{Cluster, wait};

use super::{Shell, has};

#[test]
fn a_topic_lives_in_every_group_and_a_silent_group_is_never_passed_over() {
    let a = Cluster::serve().nodes(1).start();
    let b = Cluster::serve().beside(&a).group("broker-b").nodes(1).set("control", a.control_addresses()).start();
    let shell = Shell::new(&a, 1);
    shell.comes_to_say("ferrymq cluster status", &["group broker-a", "group broker-b"]);
    shell.comes_to_say("ferrymq topic list", &["No topics found."]);

    shell.says("ferrymq topic create orders --queues 3 --dedup-window 10m", &["Created topic orders."]);
    shell.ok("ferrymq topic create payments --queues 1 --type fifo --group broker-b");
    let queues = |group| a.name_port(1).wait_for_route("orders", group).write_queue_nums;
    assert_eq!([queues("broker-a"), queues("broker-b")], [3, 3]);
    shell.ok("seq 5 | ferrymq produce orders --group broker-b --queue 2");
    shell.says("ferrymq topic list", &["NAME TYPE QUEUES RETAINED PRODUCED\n", " 6 5 5\n", "payments fifo 1 0 0\n"]);
    assert_eq!(shell.ok("ferrymq topic list PAY --names"), "payments\n");
    shell.says("ferrymq topic describe orders", &["5 messages retained", "true true 10m\n", "broker-b 2 0 5 5 20"]);
    assert_eq!(shell.json("ferrymq topic describe orders")["parts"][1]["queues"][2]["end"], 5);

    shell
        .says("ferrymq topic update orders --queues 4 --dry-run", &["broker-b: queues: 3 -> 4", "nothing was changed"]);
    shell.says("ferrymq topic update orders --queues 3", &["has these settings already"]);
    shell.fails("ferrymq topic update orders --queues 2", &["5 messages", "--force"]);
    shell.says("ferrymq topic update orders --queues 4", &["broker-a: queues: 3 -> 4", "Updated topic orders."]);
    wait::for_value("the queues", [4, 4], || [queues("broker-a"), queues("broker-b")]);
    shell.ok("ferrymq topic update payments --writable false");
    shell.fails("echo 1 | ferrymq produce payments", &["--writable true", "Nothing was stored"]);

    shell.fails("ferrymq topic delete payments", &["nothing was changed", "no terminal", "--force"]);
    let declined = shell.on_terminal("ferrymq topic delete payments", "");
    assert!(declined.code == Some(1) && has(&declined.out, &["[y/N]", "nothing was changed"]), "{declined:?}");
    let agreed = shell.on_terminal("ferrymq topic delete payments", "y");
    assert!(agreed.code == Some(0) && has(&agreed.out, &["Deleted topic payments."]), "{agreed:?}");
    assert_eq!(shell.ok("ferrymq topic list --names"), "orders\n");

    b.kill(&[1]);
    let partial = shell.fails("ferrymq topic list", &["incomplete", "broker-b", "ferrymq doctor"]);
    assert!(has(&partial, &["orders", " 4 0 0\n"]), "{partial}");
    wait::until("broker-b to be dropped", || {
        shell.fails("ferrymq cluster status", &["incomplete"]).contains("is running")
    });
    shell.fails("ferrymq cluster status --group broker-b", &["no node of group broker-b is running"]);
    shell.says("ferrymq cluster status --group broker-a", &["group broker-a"]);
    shell.fails("ferrymq consume orders --no-follow", &["incomplete", "broker-b"]);
    shell.fails("ferrymq topic delete orders --force", &["nothing was changed", "broker-b"]);
    assert_eq!(shell.ok("ferrymq topic list --names --group broker-a"), "orders\n");
}
