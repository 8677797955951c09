//! `ferrymq timer`: a delayed message can be seen until it fires, which it does once.

use std::collections::BTreeMap;
use std::ops::RangeInclusive;
use std::time::{Duration, UNIX_EPOCH};

use ferrymq_tests::{Cluster, wait};
use serde_json::Value;

use super::{Shell, has, json_lines};

type Dues = BTreeMap<String, u64>;

fn dues(timers: &[Value]) -> Dues {
    timers.iter().map(|it| (it["id"].as_str().unwrap().to_owned(), it["due_millis"].as_u64().unwrap())).collect()
}

/// In small batches, since a slow machine may not confirm a large one in time.
#[track_caller]
fn schedule(shell: &Shell, numbers: RangeInclusive<u32>, delay: &str) -> Dues {
    let (mut receipts, last) = (String::new(), *numbers.end());
    for first in numbers.step_by(100) {
        let lines = format!("seq {first} {}", last.min(first + 99));
        receipts += &shell.ok(&format!("{lines} | ferrymq produce orders --input text --json --delay {delay}"));
    }
    dues(&json_lines(&receipts))
}

/// Waits until just these timers are pending, and asserts that the topic holds 1 to `last`, each once.
#[track_caller]
fn expect(shell: &Shell, pending: &Dues, last: u32) {
    wait::for_ok(&format!("{} pending timers", pending.len()), || {
        let ran = shell.run("ferrymq timer list --limit 2000 --json");
        let listed: Value = serde_json::from_str(&ran.out).map_err(|_| ran.error)?;
        let is_right = dues(listed["timers"].as_array().unwrap()) == *pending && listed["total"] == pending.len();
        is_right.then_some(()).ok_or_else(|| listed["total"].to_string())
    });
    let read = wait::for_ok("the topic", || {
        let ran = shell.run("ferrymq consume orders --no-follow | sort -n");
        if ran.code == Some(0) { Ok(ran.out) } else { Err(ran.error) }
    });
    assert_eq!(read, super::numbered_lines(1..=last));
}

#[test]
fn timers_are_listed_until_they_fire_once_through_an_outage_and_steps_of_the_clock() {
    let cluster = Cluster::serve().with_own_clocks().start();
    let (all, shell) = (cluster.nodes(), Shell::new(&cluster, 2));
    cluster.create_topic("orders", 4);
    let (later, soon) = (schedule(&shell, 1001..=1010, "5h"), schedule(&shell, 1..=1000, "1h"));
    let both = Dues::from_iter(soon.clone().into_iter().chain(later.clone()));
    assert_eq!(both.len(), 1010);
    expect(&shell, &both, 0);

    let table = shell.run("ferrymq timer list --topic orders --limit 1");
    let id = table.out.lines().nth(1).and_then(|row| row.split(' ').next()).unwrap();
    assert_eq!(Some(&soon[id]), soon.values().min());
    let due = humantime::format_rfc3339_seconds(UNIX_EPOCH + Duration::from_millis(soon[id]));
    assert!(has(&table.out, &[&format!("orders broker-a {due} ")]) && has(&table.error, &["1010"]), "{table:?}");
    shell.says(&format!("ferrymq message find --id {id}"), &[&format!("parked until {due}")]);

    cluster.kill(&all);
    cluster.set_clocks(&all, 2);
    cluster.restart(&all);
    cluster.wait_ready();
    expect(&shell, &later, 1000);
    shell.says(&format!("ferrymq message find --id {id}"), &["state stored"]);

    cluster.set_clocks(&all, -2);
    expect(&shell, &later, 1000);
    cluster.set_clocks(&all, 6);
    expect(&shell, &Dues::new(), 1010);
    shell.comes_to_say("ferrymq timer list", &["No timers are pending."]);
}
