//! The console, in headless Chromium.

use ferrymq_tests::{Browser, Caller, Cluster, HTTP_PORT, Raw, Tab, wait};
use ferrymq_wire::{Frame, request};
use serde_json::json;

/// A place for each kind of markup. Any of them that became an element would match [`INTRUDERS`].
const BODY: &str = "<img src=x onerror=alert(1)><script>alert(2)</script> &amp; 订单";
const TAG: &str = "<i>tag</i>";
const KEY: &str = "<u>\"key\"&#/?</u>";
const PROPERTY: (&str, &str) = ("<em>name</em>", "<iframe src=/></iframe>");
const CLIENT: &str = "<s>client</s>";
const INTRUDERS: &str = "main :is(img, script, i, u, em, iframe, s)";
const ORDERS: u64 = 5;
/// More than a page.
const SPARE_TOPICS: usize = 55;
const FILTER: &str = "role=searchbox";

fn button(name: &str) -> String {
    format!("role=button[name={name:?}]")
}

fn link(name: &str) -> String {
    format!("main >> role=link[name={name:?}]")
}

#[track_caller]
fn open(tab: &Tab, page: &str) {
    tab.click(&format!("nav >> role=link[name={page:?}]"));
    tab.see("h1", page);
}

fn send(topic: &str, body: &str, properties: &[(&str, &str)]) -> Frame {
    let properties = Vec::from_iter(properties.iter().map(|(name, value)| format!("{name}\x01{value}")));
    Raw::send_request(topic, 0, body.to_owned()).with("properties", properties.join("\x02"))
}

/// `billing` has consumed all of `orders`, and has given up on the first three. The first has the markup.
fn trade(cluster: &Cluster) {
    let raw = cluster.raw();
    (0..SPARE_TOPICS).for_each(|number| raw.create_topic(&format!("spare-{number:02}"), 1));
    cluster.create_topic("orders", 1);
    raw.ask(send("orders", BODY, &[("UNIQ_KEY", "ORDER0"), ("TAGS", TAG), ("KEYS", KEY), PROPERTY]));
    for (number, body) in (1..ORDERS).zip([&b"plain"[..], b"plain", "\x1b[2J\u{202e}turned".as_bytes(), b"\xff\x00"]) {
        raw.ask(send("orders", "", &[("UNIQ_KEY", &format!("ORDER{number}"))]).with_body(body));
    }
    drop(join(cluster, "first", "*"));
    raw.ask(Raw::offset_request("billing", "orders", 0, ORDERS));
    for record in &raw.pull("orders", 0, 0)[..3] {
        let send_back = Frame::request(request::CONSUMER_SEND_MSG_BACK).with("offset", record.position);
        raw.ask(send_back.with("group", "billing").with("delayLevel", -1));
    }
    raw.ask(send("spare-00", "later", &[("UNIQ_KEY", "TIMER0"), ("TIMER_DELAY_SEC", "7200")]));
    let half = send("spare-00", "maybe", &[("UNIQ_KEY", "HALF0"), ("TRAN_MSG", "true"), ("PGROUP", "bank")]);
    raw.ask(half.with("producerGroup", "bank").with("sysFlag", 4));
}

/// A member of `billing` for as long as the connection lasts.
fn join(cluster: &Cluster, client: &str, filter: &str) -> Raw {
    let subscription = json!({"topic": "orders", "subString": filter, "expressionType": "TAG", "subVersion": 1});
    let consumer = json!({"groupName": "billing", "messageModel": "CLUSTERING", "subscriptionDataSet": [subscription]});
    let (raw, body) = (cluster.raw(), json!({"clientID": client, "consumerDataSet": [consumer]}));
    raw.ask(Frame::request(request::HEART_BEAT).with_body(body.to_string()));
    raw
}

#[test]
fn an_operator_uses_every_page_through_a_failover() {
    // So that a busy machine does not move the leader: the console never repeats a change by itself.
    let cluster = Cluster::serve().with_administrator().set("election_timeout", "1s").start();
    let browser = Browser::start(cluster.sandbox());
    let tab = browser.tab(cluster.operator(), cluster.ip(cluster.others(cluster.leader())[0]));

    tab.go("/");
    nothing_yet(&tab);
    trade(&cluster);
    topics(&tab);
    messages(&tab);
    consumers(&cluster, &tab);
    dead_letters(&cluster, &tab);
    parked(&tab);
    credentials(&cluster, &browser);
    failover(&cluster, &browser);
    assert_eq!(browser.close(), [""; 0]);
}

fn nothing_yet(tab: &Tab) {
    tab.see("header", "1 broker group · 3 nodes");
    for (page, words) in [
        ("Topics", "No topics yet"),
        ("Consumer groups", "No consumer groups yet"),
        ("Dead letters", "No dead letters"),
        ("Timers", "No pending timers"),
        ("Transactions", "No open transactions"),
    ] {
        open(tab, page);
        tab.see(".empty", words);
    }
    tab.go("/#/topics/no-such-topic");
    tab.see("role=alert", "no-such-topic");
    // No topic or consumer group can have such a name, but a link can.
    tab.go("/#/consumers/%3Cimg%20src=x%3E");
    tab.see("h1", "<img src=x>");
    tab.see("role=alert", "<img src=x>");
    assert_eq!(tab.texts(INTRUDERS), [""; 0]);
    tab.go("/#/nowhere/%");
    tab.see("h1", "No such page");
}

fn topics(tab: &Tab) {
    open(tab, "Topics");
    tab.see("td", "spare-48");
    assert_eq!(tab.texts("tbody tr").len(), 50);
    tab.click(&link("Next page"));
    tab.see("td", "spare-54");
    assert_eq!(tab.texts("tbody tr").len(), SPARE_TOPICS + 1 - 50);

    tab.fill(FILTER, "ORD");
    tab.see("td", "orders");
    assert!(tab.url().ends_with("/#/topics?q=ORD"), "{}", tab.url());
    assert_eq!(tab.texts("tbody a"), ["orders"]);
    tab.click(&link("orders"));
    tab.see(".stat:has-text('Retained') b", &ORDERS.to_string());
    tab.see("td", "billing");
    tab.click(&button("Show"));
    tab.see("td", BODY);
    tab.see("td", r"\u001b[2J\u202eturned");
    assert_eq!(tab.texts(INTRUDERS), [""; 0]);
}

fn messages(tab: &Tab) {
    open(tab, "Messages");
    tab.fill(FILTER, "unknown");
    tab.press("Enter");
    tab.see(".empty", "No message found");
    tab.fill(FILTER, KEY);
    tab.press("Enter");
    tab.see(".steps li:has-text('billing') .badge", "dead");
    assert_eq!(tab.texts("pre"), [BODY]);
    let facts = tab.texts("dt, dd");
    assert!([TAG, KEY, PROPERTY.0, PROPERTY.1].iter().all(|it| facts.iter().any(|fact| fact == it)), "{facts:?}");
    assert_eq!(tab.texts(INTRUDERS), [""; 0]);

    tab.fill(FILTER, "ORDER4");
    tab.press("Enter");
    tab.see(".steps li:has-text('billing') .badge", "consumed");
    tab.see(".steps", "queue 0, offset 4");
    tab.see("pre", "ff 00");
}

fn consumers(cluster: &Cluster, tab: &Tab) {
    let members = [join(cluster, CLIENT, "paid"), join(cluster, "second", "new")];
    open(tab, "Consumer groups");
    tab.click(&link("billing"));
    tab.see(".notice:has-text('disagree on orders')", CLIENT);
    tab.see("td", CLIENT);
    tab.see("svg[aria-label='Consumer lag: Messages 0']", "");
    assert_eq!(tab.texts(INTRUDERS), [""; 0]);
    drop(members);
    tab.see(".empty", "No member is connected");

    let (raw, waiting) = (cluster.raw(), ".stat:has-text('Waiting') b");
    tab.click(&button("Seek…"));
    tab.click(&button("Preview"));
    tab.see("dialog", "Preview: 5 messages delivered again");
    // What is confirmed is always what was previewed.
    tab.choose("select[name=target]", "Before the end");
    tab.miss(&button("Move the offsets"));
    tab.fill("input[name=value]", "2");
    tab.press("Enter");
    tab.see("dialog", "Preview: 2 messages delivered again");
    assert_eq!((raw.committed("billing", "orders", 0), tab.texts(waiting)), (Some(ORDERS), vec!["0".to_owned()]));
    // The end moves on, and the place that was previewed does not.
    raw.ask(Raw::send_request("orders", 0, "late"));
    tab.click(&button("Move the offsets"));
    tab.see("dialog", "Moved: 2 messages delivered again");
    tab.press("Escape");
    tab.miss("dialog");
    tab.see(waiting, "3");
    assert_eq!(raw.committed("billing", "orders", 0), Some(ORDERS - 2));
}

fn dead_letters(cluster: &Cluster, tab: &Tab) {
    let retried = || Vec::from_iter(cluster.raw().pull("%RETRY%billing", 0, 0).into_iter().map(|record| record.body));
    open(tab, "Dead letters");
    tab.click(&link("billing"));
    tab.see("h2", "3 dead letters");
    tab.see("td", BODY);
    assert_eq!(tab.texts(INTRUDERS), [""; 0]);
    tab.click("role=checkbox[name='Select ORDER1']");
    tab.click(&button("Redrive selected…"));
    tab.click(&button("Redrive"));
    tab.see("dialog", "1 message redriven");
    tab.click(&button("Close"));
    tab.see("main h2", "2 dead letters");
    assert_eq!(tab.texts("td .id"), ["ORDER0", "ORDER2"]);

    tab.click(&button("Redrive all…"));
    tab.click(&button("Redrive"));
    tab.see("dialog", "2 messages redriven");
    tab.click(&button("Close"));
    tab.see(".empty", "No dead letters");
    wait::until("the dead letters to be retried", || retried().len() == 3);
    assert_eq!(retried(), ["plain", BODY, "plain"]);
}

fn parked(tab: &Tab) {
    open(tab, "Timers");
    tab.click(&link("TIMER0"));
    tab.see(".steps", "Parked until");
    open(tab, "Transactions");
    tab.see("tr:has-text('HALF0')", "bank");
    tab.click(&link("HALF0"));
    tab.see(".steps", "Waits for its transaction");
}

fn credentials(cluster: &Cluster, browser: &Browser) {
    let clerk = cluster.create_user("clerk", &["observe topic:orders", "observe group:billing"]);
    for stranger in [Caller::nobody(), clerk.with_secret("wrong")] {
        let tab = browser.tab(&stranger, cluster.ip(1));
        assert_eq!(tab.go("/"), Some(401), "{}", stranger.name());
    }
    let tab = browser.tab(&clerk, cluster.ip(1));
    assert_eq!(tab.go("/"), Some(200));
    tab.see("role=alert", "user clerk has no grant");
    open(&tab, "Topics");
    tab.see("td", "orders");
    assert_eq!(tab.texts("tbody a"), ["orders"]);
    tab.go("/#/messages?id=ORDER0");
    tab.see(".story", "for users who may subscribe");
    assert_eq!(tab.texts("pre, .chip"), [""; 0]);
    tab.go("/#/consumers/billing");
    tab.click(&button("Seek…"));
    tab.click(&button("Preview"));
    tab.see("dialog >> role=alert", "Not allowed");

    // What a user has seen goes when the user does.
    tab.press("Escape");
    cluster.run(1, "user delete clerk --force");
    tab.see("main >> role=alert", "Not signed in");
    assert_eq!(tab.texts("main table"), [""; 0]);
}

fn failover(cluster: &Cluster, browser: &Browser) {
    let old = cluster.leader();
    let [node, third] = cluster.others(old)[..] else { panic!("the group has three nodes") };
    let tab = &browser.tab(cluster.operator(), cluster.ip(node));
    let see_leader = || {
        wait::until("the page to name the leader", || {
            tab.texts(".card-head").concat().contains(&format!("Led by node {},", cluster.leader()))
        });
    };
    tab.go("/");
    see_leader();
    tab.see(".stat:has-text('Pending timers') b", "1");
    let raw = cluster.raw();
    wait::until("the chart to show the sends", || {
        raw.ask(send("spare-01", "more", &[]));
        tab.texts(".stat:has-text('Produced') b").iter().any(|rate| rate.parse().is_ok_and(|rate: f64| rate > 0.0))
    });
    tab.see("svg[aria-label^='Messages a second']", "Produced");

    cluster.kill(&[old]);
    tab.see(&format!("tr:has-text('{}:')", cluster.ip(old)), "Not ready");
    see_leader();
    tab.see(".notice.warn", &format!("node {old}"));
    cluster.kill(&[third]);
    tab.see("role=alert", "only 1 of its 3 voters");
    cluster.restart(&[old, third]);
    cluster.wait_ready();
    tab.miss("role=alert");
    see_leader();

    // Now the page loses its own node.
    open(tab, "Topics");
    tab.fill(FILTER, "ord");
    tab.miss(&link("spare-00"));
    tab.see("td", "orders");
    cluster.kill(&[node]);
    tab.see(".notice", "cannot be reached");
    tab.see(".stale", "orders");
    cluster.create_topic("orders-new", 1);
    cluster.restart(&[node]);
    tab.see("td", "orders-new");
    tab.miss(".notice");
    assert_eq!(tab.value("input:focus"), "ord");
}

#[test]
fn a_topic_of_many_queues_is_skipped_and_the_skip_shows() {
    const QUEUES: u32 = 300;
    let cluster = Cluster::serve().nodes(1).with_administrator().start();
    cluster.create_topic("orders", QUEUES);
    let (raw, browser) = (cluster.raw(), Browser::start(cluster.sandbox()));
    raw.ask(Raw::offset_request("billing", "orders", 0, 0));
    for queue in [0, QUEUES - 1] {
        raw.ask(Raw::send_request("orders", queue, "unwanted"));
    }
    let tab = browser.tab(cluster.operator(), cluster.ip(1));
    tab.go("/#/consumers/billing");
    tab.click(&button("Seek…"));
    tab.choose("select[name=target]", "The end");
    tab.click(&button("Preview"));
    tab.click(&button("Move the offsets"));
    tab.see("dialog", "Moved: 2 messages skipped");
    tab.press("Escape");
    tab.see("tr:has-text('0 to 0')", "A seek");
    assert!(
        (0..QUEUES).all(|queue| raw.committed("billing", "orders", queue) == Some(raw.max_offset("orders", queue)))
    );
}

#[test]
fn without_credentials_it_answers_only_to_its_own_names() {
    let cluster = Cluster::serve().nodes(1).without_group_address().set("group_address", "mq.test");
    let cluster = cluster.set("allow_anonymous", true).start();
    for (host, code) in [("mq.test:8180", "200"), ("elsewhere.test:8180", "403")] {
        let request = format!("GET / HTTP/1.0\r\nHost: {host}\r\n\r\n");
        let answer = Caller::nobody().exchange((cluster.ip(1), HTTP_PORT), request.as_bytes()).unwrap();
        assert_eq!(String::from_utf8_lossy(&answer).split(' ').nth(1), Some(code), "{host}");
    }
}
