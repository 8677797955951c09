//! How long a signature holds, and for what.

use std::time::{Duration, SystemTime};

use ferrymq_tests::for_sdks;
use ferrymq_tests::grpc::{Message, Sdk};
use serde_json::json;

use super::{guarded, outcome};

for_sdks!(a_client_is_let_in_from_the_furthest_time_zones);
fn a_client_is_let_in_from_the_furthest_time_zones(sdk: Sdk) {
    let cluster = guarded().start();
    cluster.create_topic("orders", 1);
    // The signs of these names are the opposite of the usual ones.
    for zone in ["Etc/GMT+12", "Etc/GMT-14"] {
        assert!(std::path::Path::new("/usr/share/zoneinfo").join(zone).exists(), "install the package tzdata");
        cluster.sdk_in_zone(cluster.operator(), sdk, zone).producer("orders").send(Message::new("orders", zone));
    }
}

#[test]
fn a_signature_of_the_sdks_form_expires_and_does_not_open_the_admin_api() {
    let cluster = guarded().start();
    let stubs = cluster.stubs().calling_as(cluster.operator());
    let zoned =
        |minutes| humantime::format_rfc3339_seconds(SystemTime::now() - Duration::from_mins(minutes)).to_string();
    let local = |minutes| zoned(minutes).replace(['-', ':'], "");
    let beat = |time: String| outcome(&stubs.signed_at(&time), "Heartbeat", json!({"client_type": "PRODUCER"}));
    assert_eq!([zoned(10), local(12 * 60)].map(beat), ["OK"; 2]);
    assert_eq!([zoned(20), local(13 * 60), "20200101T000000Z".to_owned()].map(beat), ["UNAUTHORIZED"; 3]);

    for time in [zoned(0), local(0)] {
        let refusal = stubs.admin().signed_at(&time).try_stream("ListUsers", json!({})).unwrap_err();
        assert!(refusal.text.contains("UNAUTHENTICATED") && refusal.text.contains("SDKs"), "{refusal:?}");
    }
}
