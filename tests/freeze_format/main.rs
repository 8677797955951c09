//! Has the binary write a data directory with every kind of state, and archives that: `make freeze-format`.
//!
//! It follows the product. A new command or table of the index gets a use here, before the next version is frozen.

mod consuming;
mod settings;
mod storing;

use std::path::PathBuf;
use std::{env, fs};

use ferrymq_tests::frozen::{Notes, Stage, locking};
use ferrymq_tests::{Cluster, frame, programs, wait};
use ferrymq_wire::request;
use serde_json::json;

/// 2025-01-01, which is in the past wherever the tests run. The directory is frozen on day 4.
const DAY_0: u64 = 1_735_689_600_000;
const MINUTE: u64 = 60_000;
const DAY: u64 = 24 * 60 * MINUTE;
/// RocksDB writes the host's name into its files.
const AS_ANOTHER_HOST: &str = r#"hostname ferrymq && exec "$@""#;

fn main() {
    let archive = PathBuf::from(env::args_os().nth(1).expect("usage: freeze-format ARCHIVE"));
    assert!(!archive.exists(), "{} exists, and a frozen directory is never replaced", archive.display());
    let builder = Cluster::serve().set("disk.reserve", "1MiB").set("retention.interval", "100ms");
    let builder = builder.configure(|_, launch| launch.wrapper = programs::unshare_with("--uts", AS_ANOTHER_HOST));
    let (mut stage, mut notes) = (Stage::start(builder, DAY_0 - 4 * DAY, |_| ()), Notes::default());

    // All that follows the snapshot is in the log behind it, as well as in the index.
    storing::cause_a_snapshot(&mut stage);
    storing::outlive_retention(&mut stage, &mut notes);
    settings::topics_and_groups(&stage);
    settings::document(&stage);
    storing::messages(&stage);
    outlive_a_client(&mut stage);
    storing::parked(&mut stage, &mut notes);
    consuming::offsets(&stage);
    consuming::failures(&stage);
    consuming::leases(&stage, &mut notes);
    storing::fill_a_run_of_keys(&stage);

    let topics = stage.admin("ListTopics", json!({"with_internal": true}));
    for topic in topics["topics"].as_array().unwrap().iter().filter(|topic| topic.get("retained").is_some()) {
        let name = topic["name"].as_str().unwrap();
        notes.messages.insert(name.to_owned(), stage.messages(name));
    }

    // These last, since they hold for less than a minute.
    let member = stage.member("billing", "stays");
    member.ask(locking(request::LOCK_BATCH_MQ, "stays", &[0, 1]));
    member.ask(locking(request::UNLOCK_BATCH_MQ, "stays", &[1]));
    stage.admin("SetReadOnly", json!({"read_only": true}));
    stage.freeze(notes, &archive);
    println!("Wrote {}: {} bytes.", archive.display(), fs::metadata(&archive).unwrap().len());
}

/// One client unregisters. Another is cut off by a restart and never comes back, so it expires, and so does its lock.
fn outlive_a_client(stage: &mut Stage) {
    stage.member("billing", "leaves").ask(frame(request::UNREGISTER_CLIENT, "clientID=leaves consumerGroup=billing"));
    let lost = stage.member("billing", "lost");
    lost.ask(locking(request::LOCK_BATCH_MQ, "lost", &[1]));
    stage.cluster.stop(&[1]);
    stage.cluster.restart(&[1]);
    stage.cluster.wait_ready();
    let members = |stage: &Stage| stage.admin("DescribeConsumerGroup", json!({"name": "billing"}))["members"].take();
    wait::until("the client to be detached", || members(stage)[0]["detached"] == true);
    stage.set_clock(stage.clock() + 10 * MINUTE);
    wait::until("the client to expire", || members(stage).is_null());
}
