//! Clients record what became of a message, as messages to a trace topic.

use ferrymq_tests::{Client, Cluster, Consume, Message, Produce, PushConsumer, for_clients, now_ms, texts, wait};

const TRACES: &str = "RMQ_SYS_TRACE_TOPIC";

/// The fields of the first trace of a kind that names the message.
#[track_caller]
fn wait_for_trace(reader: &PushConsumer, kind: &str, id: &str) -> Vec<String> {
    wait::for_some(&format!("a {kind} trace"), || {
        let deliveries = reader.deliveries();
        let traces = texts(&deliveries).into_iter().flat_map(|text| text.split('\x02'));
        let mut traces = traces.map(|trace| Vec::from_iter(trace.split('\x01').map(str::to_owned)));
        traces.find(|fields| fields[0] == kind && fields.iter().any(|field| field == id))
    })
}

for_clients!(producers_and_consumers_leave_traces);
fn producers_and_consumers_leave_traces(client: Client) {
    let cluster = Cluster::dev().start();
    cluster.create_topic("orders", 1);
    cluster.create_topic("billing-traces", 1);
    let driver = cluster.driver(client);
    let reader = driver.push_consumer(Consume::group("console").topic(TRACES).topic("billing-traces"));
    driver.push_consumer(Consume::group("billing").topic("orders").trace("billing-traces"));

    let producer = driver.producer_with(Produce::group("shop").trace(TRACES));
    let sent = producer.send(Message::text("orders", "hello").tag("new").key("o-7"));

    let published = wait_for_trace(&reader, "Pub", &sent.msg_id);
    assert_eq!(published[2..8], ["DefaultRegion", "shop", "orders", &sent.msg_id, "new", "o-7"]);
    assert!(published.contains(sent.offset_msg_id.as_ref().unwrap()), "{published:?}");
    assert_eq!(wait_for_trace(&reader, "SubBefore", &sent.msg_id)[3], "billing");
    assert_eq!(wait_for_trace(&reader, "SubAfter", &sent.msg_id)[4], "true");

    // This is how mqadmin and the dashboard find them. Go has no lookup.
    if client != Client::Go {
        let found = driver.admin().find_by_key(TRACES, &sent.msg_id, 10, 0..=now_ms()).unwrap();
        assert!(matches!(texts(&found)[..], [trace] if trace.starts_with("Pub\x01")), "{found:?}");
    }
}
