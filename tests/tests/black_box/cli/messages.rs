//! `ferrymq produce` and `ferrymq consume`.

use std::io::Write;

use ferrymq_tests::{Client, Cluster, Consume, Message, wait};
use serde_json::json;

use super::{Shell, has, json_lines, numbered_lines};

#[test]
fn what_goes_in_comes_out() {
    let cluster = Cluster::serve().nodes(1).start();
    let shell = Shell::new(&cluster, 1);
    for topic in ["orders", "saved", "broken", "hostile", "copy"] {
        shell.ok(&format!("ferrymq topic create {topic} --queues 2"));
    }
    stock_clients_and_places(&cluster, &shell);
    input_as_people_save_it(&shell);
    a_bad_line_loses_nothing(&shell);
    contents_stay_text(&shell);
}

fn stock_clients_and_places(cluster: &Cluster, shell: &Shell) {
    let flags = "--queue 1 --tag new --key o-1 --key shop-7 --property shop=east";
    shell.says(&format!("echo first | ferrymq produce orders {flags}"), &["1 message", "queue 1, offset 0"]);
    shell.write("in", r#"{"body": {"n": 1.10}, "tag": "paid", "keys": ["o-2"], "properties": {"shop": "west"}}"#);
    let receipt = &json_lines(&shell.ok("ferrymq produce orders --queue 1 --json < in"))[0];

    cluster.name_port(1).wait_for_route("orders", Cluster::GROUP);
    let driver = cluster.driver(Client::Go);
    let mut got = driver.push_consumer(Consume::group("billing").topic("orders")).wait_for(2);
    got.sort_by_key(|it| it.offset);
    let seen = Vec::from_iter(got.iter().map(|it| json!([it.text, it.tag, it.keys, it.properties["shop"]])));
    assert_eq!(seen[0], json!(["first", "new", ["o-1", "shop-7"], "east"]));
    assert_eq!(seen[1], json!([r#"{"n": 1.10}"#, "paid", ["o-2"], "west"]));
    assert_eq!(receipt["id"], got[1].msg_id);

    // The client compresses it.
    let large = "large ".repeat(1000);
    let sent = driver.producer().send(Message::text("orders", &large).tag("stock"));
    assert_eq!(shell.ok("ferrymq consume orders --from start --count 3"), format!("first\n{{\"n\": 1.10}}\n{large}\n"));
    shell.says("ferrymq consume orders --from 1h --no-follow --long", &[&format!("{} stock - large", sent.msg_id)]);

    shell.says("seq 2500 | ferrymq produce orders --queue 0", &["Stored 2500 messages in orders."]);
    let read = |flags: &str| shell.ok(&format!("ferrymq consume orders --queue 0 {flags}"));
    assert_eq!(read("--from -2500 --no-follow"), numbered_lines(1..=2500));
    assert_eq!(read("--from -3 --count 2"), "2498\n2499\n");
    assert_eq!(read("--from end --no-follow"), "");
    assert_eq!(read("--from 2020-01-01T00:00+08:00 --count 1"), read("--from 0 --count 1"));
    // It ends with its reader, though no further message comes.
    assert_eq!(read("--from -1 | head -1"), "2500\n");
}

fn input_as_people_save_it(shell: &Shell) {
    let expected = "订单 上\n two \n";
    for (flag, text) in [("", "订单 上\n\n \n two "), ("--json", "{\"body\": \"订单 上\"}\n \n {\"body\": \" two \"} ")]
    {
        let windows = format!("\u{feff}{}\r\n", text.replace('\n', "\r\n"));
        let utf16 = |bytes: fn(u16) -> [u8; 2]| Vec::from_iter(windows.encode_utf16().flat_map(bytes));
        let forms = [text.into(), windows.clone().into_bytes(), utf16(u16::to_le_bytes), utf16(u16::to_be_bytes)];
        for saved in forms {
            shell.write("in", saved);
            shell.ok(&format!("ferrymq produce saved {flag} < in"));
        }
    }
    assert_eq!(shell.ok("ferrymq consume saved --no-follow --raw"), expected.repeat(8));
    let guessed = shell.run(r#"echo '{"body": "a"}' | ferrymq produce saved"#);
    assert!(guessed.code == Some(0) && has(&guessed.error, &["whole line", "--json"]), "{guessed:?}");
    shell.write("in", b"\xff\xfea\0\n\0b");
    let cut = shell.run("ferrymq produce saved < in");
    assert!(cut.code == Some(1) && has(&cut.error, &["line 2", "not valid UTF-16"]), "{cut:?}");
}

fn a_bad_line_loses_nothing(shell: &Shell) {
    let too_long = [b"e\n", &vec![b'x'; (4 << 20) + 1][..], b"\nnever\n"].concat();
    for (flag, input, cause) in [
        ("--json", &b"{\"body\": \"a\"}\n{\"body\": \"x\"\n{\"body\": \"never\"}"[..], "stops being JSON"),
        // It is the node that refuses this one.
        ("--json", b"{\"body\": \"b\"}\n{\"body\": \"x\", \"tag\": \"a|b\"}\n{\"body\": \"never\"}", "contains '|'"),
        ("", b"c\n\xb6\xa9\xb5\xa5\nnever\n", "--input bytes"),
        ("", b"d\nx\rnever\r", "a CR without an LF"),
        ("", &too_long, "4194304"),
    ] {
        shell.write("in", input);
        shell.fails(&format!("ferrymq produce broken {flag} < in"), &["line 2:", cause, "1 message, up to line 1"]);
    }
    shell.write("in", b"n\0o\0\n\0");
    shell.fails("ferrymq produce broken < in", &["line 1", "save the input as UTF-8", "Nothing was stored"]);
    assert_eq!(shell.ok("ferrymq consume broken --no-follow"), "a\nb\nc\nd\ne\n");
}

fn contents_stay_text(shell: &Shell) {
    let hostile = "\u{1b}[2J\u{9b}\u{7}\r\n\u{202e}";
    let first =
        json!({"body": hostile, "tag": "\u{202e}t", "key": "k", "message_group": "g", "properties": {"a": "b"}});
    shell.write("in", format!("{first}\n{}", json!({"body_base64": "/5sA", "key": "k"})));
    shell.ok("ferrymq produce hostile --json < in");

    let escaped = r"\u{1b}[2J\u{9b}\u{7}\r\n\u{202e}";
    assert_eq!(shell.ok("ferrymq consume hostile --count 2"), format!("{escaped}\n\\xff\\x9b\\u{{0}}\n"));
    assert_eq!(shell.ok("ferrymq consume hostile --count 1 --raw"), format!("{hostile}\n"));
    assert!(shell.on_terminal("ferrymq consume hostile --count 1 --raw", "").out.contains(escaped));
    let (consume, find) = ("ferrymq consume hostile --count 2", "ferrymq message find --key k");
    let shown = shell.ok(&format!("{consume} --long; {consume} --json; {find}; {find} --json"));
    assert!(shown.chars().all(|it| it == '\n' || it.is_ascii() && !it.is_control()), "{shown:?}");

    shell.ok("ferrymq consume hostile --no-follow --json | ferrymq produce copy");
    let copies = json_lines(&shell.ok("ferrymq consume copy --no-follow --json"));
    for key in ["body", "tag", "message_group", "properties"] {
        assert_eq!(copies[0][key], first[key]);
    }
    assert_eq!((&copies[1]["body_base64"], &copies[1]["keys"]), (&json!("/5sA"), &json!(["k"])));
}

#[test]
fn produce_waits_for_a_quota() {
    let cluster = Cluster::serve().nodes(1).start();
    let shell = Shell::new(&cluster, 1);
    shell.ok("ferrymq topic create slow --queues 1; ferrymq quota set topic:slow --produce-bytes 1");
    // This leaves a debt of hours, so the next lines are stored only once the quota is gone.
    shell.ok("seq -s, 5000 | ferrymq produce slow");
    let lift = "{ read -r said; echo $said; ferrymq quota delete topic:slow; cat; }";
    let produce = format!("seq 3 | ferrymq produce slow 2>&1 | {lift}");
    shell.says(&produce, &["Waiting at line 1: the quota of", "Stored 3 messages"]);
    assert_eq!(cluster.raw().max_offset("slow", 0), 4);
}

#[test]
fn consume_follows_a_topic_past_the_death_of_its_server() {
    let cluster = Cluster::serve().start();
    cluster.create_topic("orders", 2);
    let leader = cluster.leader();
    let (doomed, other) = (Shell::new(&cluster, leader), Shell::new(&cluster, cluster.others(leader)[0]));
    let mut consume = doomed.start("consume orders --count 20", "read");
    let mut produce = other.start("produce orders", "stored");
    let mut typed = produce.stdin.take().unwrap();

    // Lines are sent as they come, and not when the input ends.
    typed.write_all(numbered_lines(0..10).as_bytes()).unwrap();
    wait::for_value("the output", numbered_lines(0..10), || doomed.read("read"));
    cluster.kill(&[leader]);
    cluster.wait_ready();
    typed.write_all(numbered_lines(10..20).as_bytes()).unwrap();
    drop(typed);

    wait::until("both to end", || produce.has_ended() && consume.has_ended());
    assert!(produce.wait().unwrap().success() && consume.wait().unwrap().success());
    assert_eq!(other.read("stored"), "Stored 20 messages in orders.\n");
    assert_eq!(doomed.read("read"), numbered_lines(0..20));
}
