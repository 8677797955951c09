//! A reply reaches the user who has asked, and no other.

use std::time::Duration;

use ferrymq_tests::{Caller, Client, Cluster, Consume, Message, Raw, for_clients, wait};
use ferrymq_wire::{Frame, request, response};

use super::{broker_port, frame, guarded, victim};

const REPLIES: &str = "DefaultCluster_REPLY_TOPIC";
const REPLY_TO: &str = "REPLY_TO_CLIENT";

fn create_responder(cluster: &Cluster) -> Caller {
    cluster.create_topic("questions", 1);
    cluster.create_user("oracle", &["subscribe topic:questions group:oracle", &format!("publish topic:{REPLIES}")])
}

for_clients!(a_requester_needs_no_grant_on_the_reply_topic);
fn a_requester_needs_no_grant_on_the_reply_topic(client: Client) {
    let cluster = guarded().start();
    let oracle = cluster.driver_as(&create_responder(&cluster), client);
    oracle.push_consumer(Consume::group("oracle").topic("questions").reply_with(&oracle.producer()));
    let shop = oracle.calling_as(&cluster.create_user("shop", &["publish topic:questions"])).producer();
    assert_eq!(shop.request(Message::text("questions", "why"), Duration::from_secs(30)).unwrap().text, "re:why");
}

#[test]
fn no_other_user_gets_a_reply_by_its_client_id_or_from_the_reply_topic() {
    let cluster = guarded().start();
    let (root, oracle) = (cluster.raw(), broker_port(&cluster, &create_responder(&cluster)));
    let shop = broker_port(&cluster, &cluster.create_user("shop", &["publish topic:questions"]));
    let neighbour = cluster.create_user("neighbour", &["all *"]);
    let other = broker_port(&cluster, &neighbour);
    // Returns what a responder copies into its reply.
    let ask = |raw: &Raw, reply_to: &str| {
        let offset = root.max_offset("questions", 0);
        victim::send(raw, "questions", &format!("{REPLY_TO}\x01{reply_to}"));
        ferrymq_tests::property(&root.pull("questions", 0, offset)[0], REPLY_TO).unwrap().to_owned()
    };
    let reply = |to: &str, text: &'static str| {
        let send = Raw::send_request(REPLIES, 0, text).with("properties", format!("{REPLY_TO}\x01{to}\x02KEYS\x01key"));
        oracle.ask(Frame { code: request::SEND_REPLY_MESSAGE, ..send })
    };
    // Replies are pushed in order, so the last one shows that the others have not come.
    let assert_replies = |raw: &Raw, expected: &[&str]| {
        wait::until("the last reply", || raw.replies().last().is_some_and(|it| it == expected.last().unwrap()));
        assert_eq!(raw.replies(), expected);
    };

    let to_shop = ask(&shop, "host@1");
    other.ask(victim::producer_heartbeat("any", "host@1"));
    let to_other = ask(&other, "host@1");
    let position = victim::position(&reply(&to_shop, "for the shop"));
    reply("host@1", "for nobody in particular");
    // A service that passes a request on does not become its requester.
    reply(&ask(&other, &to_shop), "passed on");
    reply(&to_other, "for the neighbour");
    assert_replies(&shop, &["for the shop", "passed on"]);
    assert_replies(&other, &["for the neighbour"]);

    // The requester has gone, and the neighbour alone has its client id.
    drop(shop);
    let mut expected = vec!["for the neighbour"];
    reply(&to_shop, "too late");
    reply(&to_other, "again");
    expected.push("again");
    assert_replies(&other, &expected);

    // A request from before an upgrade names no user. Its requester has the grant that it needed then.
    wait::until("a reply that names no user", || {
        reply("host@1", "unnamed");
        other.replies().len() > expected.len()
    });

    let window = format!("topic={REPLIES} key=key maxNum=8 beginTimestamp=0 endTimestamp={}", i64::MAX);
    let pop = victim::pop_request().with("topic", REPLIES);
    for read in [
        Raw::pull_request(REPLIES, 0, 0),
        pop,
        frame(request::QUERY_MESSAGE, &window),
        frame(request::VIEW_MESSAGE_BY_ID, "topic=questions").with("offset", position),
        frame(request::CONSUMER_SEND_MSG_BACK, "group=any delayLevel=-1").with("offset", position),
    ] {
        let answer = other.call(read.clone());
        assert!(answer.code == response::NO_PERMISSION && answer.body.is_empty(), "{answer:?}");
        root.ask(read);
    }
    let browse = format!(r#"{{"topic": "{REPLIES}"}}"#);
    let api = |caller: &Caller, method: &str, body: &str| {
        caller.post((cluster.ip(1), ferrymq_tests::HTTP_PORT), &format!("/api/Messages/{method}"), body).unwrap()
    };
    assert_eq!(api(&neighbour, "Browse", &browse).0, 403);
    let found =
        |caller| api(caller, "FindMessages", r#"{"key": "key"}"#).1.contains(&format!(r#""topic":"{REPLIES}""#));
    assert_eq!([cluster.operator(), &neighbour].map(found), [true, false]);
}
