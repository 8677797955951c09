//! `ferrymq bench` against real nodes. These check what it counts, and not how fast anything is.

use ferrymq_tests::Cluster;
use serde_json::Value;

#[test]
fn every_kind_of_load_is_stored_and_read_back() {
    let cluster = Cluster::serve().start();
    let (raw, grpc) = (cluster.raw(), format!("--grpc={}:8081 --read=during", cluster.address()));
    let bench = |flags: String| -> Value { serde_json::from_str(&cluster.run(1, &format!("bench {flags}"))).unwrap() };
    let place = |topic: &str| format!("--json --server={} --topic={topic} --queues=1", cluster.address());

    for (topic, flags) in [
        ("batches", "--batch=32"),
        ("paced", "--rate=500 --read=during"),
        ("transactions", "--transactions"),
        ("grpc", &grpc),
    ] {
        let report = bench(format!("produce {} --messages=100 --in-flight=32 --timeout=30 {flags}", place(topic)));
        assert_eq!((&report["acknowledged"], &report["reading"]["duplicates"]), (&100.into(), &0.into()), "{report}");
        assert_eq!(raw.max_offset(topic, 0), 100, "{topic}");
    }
    let report = bench(format!("consume {} --seconds=90", place("batches")));
    assert_eq!((&report["messages"], &report["reached_the_end"]), (&100.into(), &true.into()), "{report}");
}
