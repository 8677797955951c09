//! The stock gRPC SDKs, with credentials and TLS and without.

use ferrymq_tests::grpc::{self, Driver, Message, Sdk};
use ferrymq_tests::{Authority, Caller, Failure, Filter, Verdict, for_sdks, wait};

use super::encrypted;

for_sdks!(a_client_needs_credentials_a_grant_and_tls);
fn a_client_needs_credentials_a_grant_and_tls(sdk: Sdk) {
    // The Rust SDK has a switch for TLS, and nothing behind it.
    let has_tls = sdk != Sdk::Rust;
    let (cluster, _) = encrypted(if has_tls { "enforced" } else { "permissive" });
    let place = |caller: Caller| if has_tls { caller } else { caller.in_plaintext() };
    cluster.create_topic("orders", 1);
    let shop = place(cluster.create_user("shop", &["publish,subscribe topic:orders", "subscribe group:billing"]));
    let driver = cluster.sdk_as(&shop, sdk);

    let producer = driver.producer("orders");
    producer.send(Message::new("orders", "plain"));
    producer.send(Message::new("orders", "in a transaction").transaction(Verdict::Commit));
    driver.simple_consumer("billing", "orders", Filter::All).consume(&["plain", "in a transaction"]);

    let unknown = ["40100", "unauthorized"];
    assert_refused(&unknown, || try_send(&driver.calling_as(&shop.unsigned())));
    assert_refused(&unknown, || try_send(&driver.calling_as(&shop.with_secret("a wrong guess"))));
    let forbidden = ["40300", "forbidden"];
    let idle = driver.calling_as(&place(cluster.create_user("idle", &[])));
    assert_refused(&forbidden, || try_send(&idle));
    assert_refused(&forbidden, || idle.try_simple_consumer("billing", "orders")?.try_receive(1, 30).map(drop));
    if has_tls {
        assert_refused(&["tls"], || try_send(&driver.calling_as(&shop.in_plaintext()).plaintext()));
    }
    if sdk == Sdk::Python {
        let doubter = cluster.sdk_as(&shop.over_tls(&Authority::new(cluster.sandbox())), sdk);
        assert_refused(&["certificate"], || try_send(&doubter));
    }

    // A producer that has started is refused at its next send.
    cluster.run(1, "user revoke shop publish topic:orders");
    assert_refused(&forbidden, || producer.try_send(&Message::new("orders", "refused")).map(drop));
    assert!(cluster.assert_replicas_agree("orders").0.values().all(|record| record.body != "refused"));
}

fn try_send(driver: &Driver) -> Result<(), Failure> {
    driver.try_producer("orders")?.try_send(&Message::new("orders", "refused")).map(drop)
}

/// The error must have one of `signs`. An attempt that only times out is repeated.
#[track_caller]
fn assert_refused(signs: &[&str], attempt: impl Fn() -> Result<(), Failure>) {
    wait::for_ok("a refusal", || {
        let text = attempt().expect_err("it was let in").text.to_lowercase();
        let is_refusal = signs.iter().any(|sign| text.contains(sign));
        assert!(is_refusal || grpc::is_timeout(&text), "none of {signs:?} is in: {text}");
        if is_refusal { Ok(()) } else { Err(text) }
    });
}
