//! A reply finds its requester, on whichever node that is.

use std::time::Duration;

use ferrymq_tests::{Client, Cluster, Consume, Message, for_clients, wait};
use ferrymq_wire::response;

const TIMEOUT: Duration = Duration::from_secs(30);

for_clients!(a_reply_reaches_its_requester_on_any_node);
fn a_reply_reaches_its_requester_on_any_node(client: Client) {
    let cluster = Cluster::serve().start();
    cluster.create_topic("questions", 2);
    cluster.create_topic("notes", 1);
    let leader = cluster.leader();
    let followers = cluster.others(leader);
    let driver = cluster.driver(client);

    cluster.steer_to(leader);
    let (responder, near) = (driver.producer(), driver.producer());
    driver.push_consumer(Consume::group("oracle").topic("questions").reply_with(&responder));
    assert_eq!(near.request(Message::text("questions", "near"), TIMEOUT).unwrap().text, "re:near");

    cluster.steer_to(followers[0]);
    let far = driver.producer();
    // Clients compress the long one, and its reply.
    for text in ["far".to_owned(), "far".repeat(2000)] {
        assert_eq!(far.request(Message::text("questions", &text), TIMEOUT).unwrap().text, format!("re:{text}"));
    }

    // The group does not know yet that the old connection is gone.
    cluster.steer_to(followers[1]);
    cluster.kill(&followers[..1]);
    wait::for_ok("a new connection", || far.try_send(Message::text("notes", "back")));
    assert_eq!(far.request(Message::text("questions", "again"), TIMEOUT).unwrap().text, "re:again");
}

for_clients!(a_responder_learns_that_the_requester_has_left);
fn a_responder_learns_that_the_requester_has_left(client: Client) {
    let cluster = Cluster::dev().start();
    cluster.create_topic("questions", 1);
    let leaving = cluster.driver(Client::Go);
    let requester = leaving.producer();
    let raw = cluster.raw();
    wait::until("a stored request", || {
        assert!(requester.request(Message::text("questions", "anyone?"), Duration::from_millis(500)).is_err());
        raw.max_offset("questions", 0) > 0
    });
    leaving.kill();

    let driver = cluster.driver(client);
    let responder = driver.producer();
    driver.push_consumer(Consume::group("oracle").topic("questions").reply_with(&responder));

    let refusal = wait::for_some("the reply's outcome", || responder.outcomes().pop()).error.unwrap();
    assert_eq!(refusal.code, Some(response::SYSTEM_ERROR), "{refusal:?}");
    assert!(refusal.text.contains(&format!("{} is not connected", requester.name())), "{refusal:?}");
}
