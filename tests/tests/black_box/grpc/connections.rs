//! The ways in which users point an SDK at a cluster. Lists and names also go through kills, in `failover`.

use ferrymq_tests::grpc::{Driver, Forwarder, Message, Sdk};
use ferrymq_tests::{Cluster, Filter};

use super::distinct;

pub fn every_way_in(cluster: &Cluster, driver: &Driver) {
    round_trip(&driver.through(&cluster.endpoint(2).to_string()), "one-node");
    let mapped = Forwarder::to([cluster.endpoint(3)]);
    round_trip(&driver.through(&mapped.address.to_string()), "mapped-port");
    // These two have used TLS so far, and the others plaintext.
    if matches!(driver.sdk, Sdk::Java | Sdk::Go) {
        round_trip(&driver.plaintext(), "plaintext");
    }
}

fn round_trip(driver: &Driver, name: &str) {
    driver.producer(name).send(Message::new(name, name));
    assert_eq!(distinct(&driver.simple_consumer(name, name, Filter::All).consume(&[name])), [name]);
}
