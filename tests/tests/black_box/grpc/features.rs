//! Everything that each SDK can do. Starting processes is most of the cost, so the scenarios of an SDK share one
//! cluster and one driver, each with topics and groups of its own.

use std::thread;

use ferrymq_tests::grpc::{Driver, Sdk};
use ferrymq_tests::{Cluster, for_sdks};

use super::{connections, message_types, missing_topics, retries};

type Scenario = fn(&Cluster, &Driver);

const ALL: &[Sdk] = &[Sdk::Java, Sdk::Go, Sdk::Python, Sdk::Node, Sdk::Rust];
const BUT_RUST: &[Sdk] = &[Sdk::Java, Sdk::Go, Sdk::Python, Sdk::Node];

/// Each with the SDKs that have the calls for it.
const SCENARIOS: &[(&str, &[Sdk], Scenario)] = &[
    ("filters", ALL, message_types::filters),
    ("fifo", ALL, message_types::fifo),
    ("delay", ALL, message_types::delay),
    ("transactions", ALL, message_types::transactions),
    ("redelivery", ALL, retries::redelivery),
    ("push filters", BUT_RUST, message_types::push_filters),
    ("recall", BUT_RUST, message_types::recall),
    ("priority", BUT_RUST, message_types::priority),
    ("lite push", BUT_RUST, message_types::lite_push),
    ("lite simple", &[Sdk::Java, Sdk::Python], message_types::lite_simple),
    ("change of invisible time", BUT_RUST, retries::change_of_invisible_time),
    ("push retries", BUT_RUST, retries::push),
    ("FIFO push retries", BUT_RUST, retries::fifo_push),
    ("a FIFO topic beside a normal one", BUT_RUST, retries::fifo_beside_normal),
    ("a consumer before its topic", ALL, missing_topics::consumer_first),
    ("a deleted topic", BUT_RUST, missing_topics::deleted_under_a_push_consumer),
];

for_sdks!(every_feature_works);
fn every_feature_works(sdk: Sdk) {
    let cluster = Cluster::dev()
        // The scenarios count attempts, which the needless elections of a busy machine would use up.
        .set("election_timeout", "500ms")
        .set("timer.levels", "1s 1s 1s")
        .set("transaction.first_check", "1s")
        .set("transaction.check_interval", "1s")
        .set("transaction.max_checks", 1000)
        .start();
    let driver = cluster.sdk(sdk);
    message_types::normal(&cluster, &driver);
    thread::scope(|scope| {
        for (name, _, scenario) in SCENARIOS.iter().filter(|(_, sdks, _)| sdks.contains(&sdk)) {
            let thread = thread::Builder::new().name(format!("{sdk:?}: {name}"));
            thread.spawn_scoped(scope, || scenario(&cluster, &driver)).unwrap();
        }
    });
    connections::every_way_in(&cluster, &driver);
}
