//! The service's definition, its reflection and its health.

use ferrymq_tests::{Cluster, wait};

const SERVICE: &str = "apache.rocketmq.v2.MessagingService";

#[test]
fn the_served_definition_is_the_published_one_and_every_node_is_healthy() {
    let cluster = Cluster::serve().without_group_address().start();
    let stubs = cluster.stubs();
    for node in cluster.nodes().into_iter().map(|node| stubs.at(cluster.endpoint(node))) {
        for service in ["", SERVICE] {
            wait::for_value("the health", "SERVING".into(), || node.health(service));
        }
    }
    let services = stubs.services();
    assert!(services.contains(SERVICE) && services.contains("grpc.health.v1.Health"), "{services:?}");

    let layouts = stubs.layouts();
    let (served, published) = (&layouts["served"], &layouts["published"]);
    assert!(published.len() > 340, "{published:?}");
    assert_eq!(Vec::from_iter(published.difference(served)), [""; 0], "these are missing or differ");
    let added = served.difference(published).map(|line| line.trim_start_matches("apache.rocketmq.v2."));
    assert_eq!(
        Vec::from_iter(added.map(|line| line.split(' ').next().unwrap())),
        [
            "Code.INVALID_CLIENT_PROPERTIES",
            "Settings.ClientPropertiesEntry",
            "Settings.ClientPropertiesEntry.key",
            "Settings.ClientPropertiesEntry.value",
            "Settings.client_properties",
        ]
    );
}
