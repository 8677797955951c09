//! `ferrymq doctor` names each fault and its fix, and is content once that is done.

use ferrymq_tests::{Cluster, wait};

use super::{Shell, has};
use crate::holdings::{Holdings, keeping_little};

/// Waits for a finding that has all of these, and returns it.
#[track_caller]
fn finding(shell: &Shell, flags: &str, parts: &[&str]) -> String {
    wait::for_ok(&format!("a finding with {parts:?}"), || {
        let ran = shell.run(&format!("ferrymq doctor {flags}"));
        let Some(found) = ran.out.split("\n\n").find(|finding| has(finding, parts)) else { return Err(ran) };
        assert!(ran.code == Some(1) && has(&ran.error, &["found", "problem"]), "{ran:?}");
        Ok(found.to_owned())
    })
}

#[track_caller]
fn wait_for_health(shell: &Shell) {
    shell.says("ferrymq doctor --wait 80s", &["Nothing is wrong"]);
}

#[test]
fn each_fault_of_a_group_is_named_with_its_fix() {
    let cluster = keeping_little().with_volumes(16).without_group_address().start();
    let (holdings, shell) = (Holdings::new(&cluster, 50), Shell::new(&cluster, 1));
    wait_for_health(&shell);

    holdings.add(&cluster.raw(), 1);
    cluster.set_clocks(&cluster.nodes(), 1);
    let stuck = finding(&shell, "", &["WARNING: stuck-queue in broker-a", "billing", "topic orders", "no member"]);
    let fix = stuck.split('`').find(|part| part.starts_with("ferrymq consumer seek")).unwrap();
    wait::for_value("the fix's status", Some(0), || shell.run(&format!("{fix} --force")).code);
    wait_for_health(&shell);

    cluster.set_clocks(&[2], 3);
    finding(&shell, "", &["WARNING: clock-skew", "node 2", "ahead of the others", "NTP"]);
    cluster.set_clocks(&[2], 1);
    wait_for_health(&shell);

    cluster.fill_volume(3);
    finding(&shell, "", &["CRITICAL: filling-disk", "node 3", "refuses sends", "Fix: Free or add space"]);
    cluster.free_volume(3);
    wait_for_health(&shell);

    // Its volume goes with it, so it has all to fetch.
    cluster.kill(&[3]);
    // At the first asking, since a rolling upgrade goes by it.
    assert_eq!(shell.run("ferrymq doctor").code, Some(1));
    finding(&shell, "", &["WARNING: member-down", "Fix: Start node 3"]);
    cluster.configure(3, |launch| launch.set("snapshot.rate", "1KiB"));
    cluster.restart(&[3]);
    finding(&shell, "", &["WARNING: lagging-replica", "node 3 is fetching a snapshot", "snapshot.rate"]);

    cluster.kill(&[2, 3]);
    finding(&shell, "", &["CRITICAL: no-majority", "Fix: Start node 2", "ferrymq recover"]);
    finding(&shell, "--wait 1s --json", &[r#""kind": "no-majority""#, r#""critical": true"#]);
    shell.fails("ferrymq topic create more", &["majority", "ferrymq doctor"]);
}

#[test]
fn an_advertised_address_that_takes_no_connection_is_named() {
    let cluster = Cluster::serve().nodes(1).without_group_address().start();
    let (shell, vacant) = (Shell::new(&cluster, 1), cluster.sandbox().addresses(1)[0]);
    wait_for_health(&shell);
    shell.ok("ferrymq cluster read-only");
    finding(&shell, "", &["WARNING: read-only", "ferrymq cluster writable"]);
    shell.ok("ferrymq cluster writable");

    cluster.kill(&[1]);
    cluster.configure(1, |launch| launch.set("advertise", vacant));
    cluster.restart(&[1]);
    for flags in ["", "--no-probe"] {
        finding(&shell, flags, &["unreachable-address", &format!("{vacant}:10911"), "node 1", "`advertise`"]);
    }
}
