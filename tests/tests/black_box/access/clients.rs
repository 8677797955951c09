//! The stock remoting clients, with credentials and TLS and without.

use ferrymq_tests::{
    Admin, Caller, Client, Cluster, Consume, Driver, Failure, Message, Produce, Producer, Queue, Verdict, for_clients,
    now_ms, numbers, wait,
};
use ferrymq_wire::response;

use super::{encrypted, guarded};

struct Users {
    shop: Caller,
    /// It may read the topic, so it gets a route, and its send reaches the broker.
    reader: Caller,
    /// They get no route.
    outsiders: [Caller; 4],
}

fn set_up(cluster: &Cluster) -> Users {
    cluster.create_topic("orders", 1);
    let shop = cluster.create_user("shop", &["publish,subscribe topic:orders*", "subscribe group:billing"]);
    let nobody = cluster.operator().unsigned();
    let neighbour = cluster.create_user("neighbour", &["publish,subscribe topic:other"]);
    let outsiders = [nobody, shop.with_secret("a wrong guess"), cluster.create_user("idle", &[]), neighbour];
    Users { reader: cluster.create_user("reader", &["subscribe topic:orders"]), shop, outsiders }
}

for_clients!(a_client_needs_credentials_a_grant_and_tls);
fn a_client_needs_credentials_a_grant_and_tls(client: Client) {
    let (cluster, _) = encrypted("enforced");
    let users = set_up(&cluster);
    let driver = cluster.driver_as(&users.shop, client);
    sends_and_consumes(&driver);
    if client != Client::Go {
        transacts_and_queries(&driver);
        tells_why_it_is_refused(&cluster, &driver, &users);
    }
    is_refused(&driver, &users);
    assert!(try_send(&driver.calling_as(&users.shop.in_plaintext())).is_err());
    assert!(!cluster.assert_replicas_agree("orders").numbers().contains(&REFUSED));
}

/// It has no TLS.
#[test]
fn the_released_go_client_needs_credentials_and_a_grant() {
    let cluster = guarded().start();
    let users = set_up(&cluster);
    let driver = cluster.driver_as(&users.shop, Client::Go);
    sends_and_consumes(&driver);
    is_refused(&driver, &users);
    assert!(!cluster.assert_replicas_agree("orders").numbers().contains(&REFUSED));
}

/// It has no TLS, and reports every failed send as a missing route.
#[test]
fn the_cpp_client_needs_credentials_and_a_grant() {
    let cluster = guarded().set("timer.levels", "10ms").start();
    let users = set_up(&cluster);
    let driver = cluster.driver_as(&users.shop, Client::Cpp);
    send(&driver.producer(), Message::numbered("orders", 1).fail_first(1));
    driver.push_consumer(Consume::group("billing").topic("orders")).wait_for_numbers([1]);
    for stranger in users.outsiders.iter().chain([&users.reader]) {
        assert!(try_send(&driver.calling_as(stranger)).is_err(), "{stranger:?}");
    }
    assert_eq!(cluster.assert_replicas_agree("orders").numbers(), [1]);
}

/// The number of each message that must not be stored.
const REFUSED: u64 = 666;

/// A JVM's first handshake can outlast the client's timeouts.
fn send(producer: &Producer, message: Message) {
    wait::for_ok("a send", || producer.try_send(message.clone()));
}

fn try_send(driver: &Driver) -> Result<(), Failure> {
    driver.producer().try_send(Message::numbered("orders", REFUSED)).map(drop)
}

fn sends_and_consumes(driver: &Driver) {
    let producer = driver.producer();
    send(&producer, Message::numbered("orders", 1).key("first"));
    send(&producer, Message::numbered("orders", 2).fail_first(1));
    // A topic creates itself for a user who may publish to it.
    send(&producer, Message::numbered("orders-new", 1));
    let consumer = driver.push_consumer(Consume::group("billing").topic("orders").next_delay_level(1));
    let deliveries = consumer.wait_for_numbers(1..=2);
    // A client whose send-back is refused retries by itself, and then the message has no such property.
    assert!(deliveries.iter().any(|it| it.properties.contains_key("ORIGIN_MESSAGE_ID")), "{deliveries:?}");
    consumer.close();
}

fn transacts_and_queries(driver: &Driver) {
    let producer = driver.producer_with(Produce::group("checkout").transactional());
    producer.send_in_transaction(Message::numbered("orders", 3));
    producer.send_in_transaction(Message::numbered("orders", 4).local(Verdict::Unknown).checks(&[Verdict::Commit]));
    driver.push_consumer(Consume::group("billing").topic("orders")).wait_for_numbers(3..=4);

    let admin = driver.admin();
    let found = admin.find_by_key("orders", "first", 8, 0..=now_ms()).unwrap().remove(0);
    let by_id = admin.find_by_id("orders", &found.msg_id).unwrap();
    let by_position = admin.find_by_offset_id("orders", &found.offset_msg_id).unwrap();
    assert_eq!(numbers(&[found, by_id, by_position]), [1; 3]);
}

fn is_refused(driver: &Driver, users: &Users) {
    for outsider in &users.outsiders {
        assert!(try_send(&driver.calling_as(outsider)).is_err(), "{outsider:?}");
    }
    let failure = try_send(&driver.calling_as(&users.reader)).unwrap_err();
    assert!(failure.text.contains("reader") && failure.text.contains("publish"), "{failure:?}");
}

/// A producer only says that it has no route. Other calls pass the refusal on.
fn tells_why_it_is_refused(cluster: &Cluster, driver: &Driver, users: &Users) {
    let queue = &Queue::all("orders", cluster.group(), 1)[0];
    let refusals = |admin: Admin| [admin.route("orders").unwrap_err(), admin.max_offset(queue).unwrap_err()];
    for outsider in &users.outsiders {
        for failure in refusals(driver.calling_as(outsider).admin()) {
            assert_eq!(failure.code, Some(response::NO_PERMISSION), "{outsider:?}: {failure:?}");
        }
    }
    for failure in refusals(driver.calling_as(&users.shop.in_plaintext()).admin()) {
        assert!(failure.code == Some(response::NO_PERMISSION) && failure.text.contains("TLS"), "{failure:?}");
    }
    let foreign_group = driver.calling_as(&users.reader).pull_consumer(Consume::group("billing"));
    assert_eq!(foreign_group.pull(queue, 0, 1).unwrap_err().code, Some(response::NO_PERMISSION));
}
