use std::ffi::OsString;
use std::fs;
use std::os::unix::ffi::OsStringExt;
use std::time::Duration;

use super::keys::variable;
use super::kinds::{Kind, List, Time};
use super::*;

fn sets(sets: &[&str]) -> Sources {
    Sources { sets: sets.iter().map(|set| set.to_string()).collect(), ..Sources::default() }
}

fn variables(pairs: &[(&str, &str)]) -> Sources {
    Sources { environment: pairs.iter().map(|(name, value)| (name.into(), value.into())).collect(), ..sets(&[]) }
}

fn load(sources: Sources) -> Result<(Settings, Report), String> {
    Settings::load(&sources).map_err(|error| format!("{error:#}"))
}

fn load_file(content: impl AsRef<[u8]>, sources: Sources) -> Result<(Settings, Report), String> {
    let dir = tempfile::tempdir().unwrap();
    let path = dir.path().join("node.toml");
    fs::write(&path, content).unwrap();
    load(Sources { file: Some(path), ..sources })
}

#[track_caller]
fn assert_mentions(message: &str, parts: &[&str]) {
    for part in parts {
        assert!(message.contains(part), "{part:?} is not in {message:?}");
    }
}

#[test]
fn the_defaults_are_a_group_of_one_on_loopback() {
    let (settings, report) = load(Sources::default()).unwrap();
    assert_eq!(settings.advertise, "127.0.0.1");
    assert_eq!((settings.cluster.as_str(), settings.group.as_str()), ("DefaultCluster", "broker-a"));
    assert_eq!(settings.peers, [(1, "127.0.0.1:10912".to_owned())].into());
    assert_eq!(settings.control, ["127.0.0.1:10912"]);
    let Ports { name, broker, vip, peer, http, .. } = settings.ports;
    assert_eq!([name, broker, vip, peer, http], [9876, 10911, 10909, 10912, 8180]);
    assert!(report.warnings.is_empty());
}

#[test]
fn members_compare_whether_they_serve_anonymous_callers() {
    let compared = |given: &[&str]| load(sets(given)).unwrap().0.group_wide["allow_anonymous"].clone();
    assert_eq!([compared(&[]), compared(&["allow_anonymous=true"])], ["", "true"]);
}

#[test]
fn defaults_follow_other_settings() {
    let (settings, _) = load(sets(&["listen=::1", "node_id=7", "ports.broker=2000", "ports.peer=3000"])).unwrap();
    assert_eq!((settings.advertise.as_str(), settings.ports.vip), ("::1", 1998));
    assert_eq!(settings.peers, [(7, "[::1]:3000".to_owned())].into());

    let (settings, _) = load(sets(&["listen=0.0.0.0", "advertise=mq.example.com"])).unwrap();
    assert_eq!(settings.control, ["127.0.0.1:10912"]);

    let (settings, _) = load(sets(&["peers=2=b:1, 1=a:10912"])).unwrap();
    assert_eq!(settings.control, ["a:10912", "b:1"]);
}

#[test]
fn each_source_overrides_the_ones_below_it() {
    let group = |sources: &Sources| load_file("group = 'file'", sources.clone()).unwrap().0.group;
    let mut sources = Sources { defaults: vec![("group", "default".into())], ..Sources::default() };
    assert_eq!(load(sources.clone()).unwrap().0.group, "default");
    assert_eq!(group(&sources), "file");
    sources.environment.push(("FERRYMQ_GROUP".into(), "variable".into()));
    assert_eq!(group(&sources), "variable");
    sources.sets = vec!["group=first".into(), "group=set".into()];
    assert_eq!(group(&sources), "set");
    sources.flags.push(("group", "flag".into()));
    assert_eq!(group(&sources), "flag");
}

#[test]
fn spellings_of_a_file_agree() {
    let expected = load(sets(&["peers=1=a:10912,2=b:10912", "ports.http=8000", "segment_size=1MiB"])).unwrap().0;
    let plain = "peers = '1=a:10912,2=b:10912'\nports.http = 8000\nsegment_size = '1 mib'\n";
    let utf16 = |unit: fn(u16) -> [u8; 2]| format!("\u{feff}{plain}").encode_utf16().flat_map(unit).collect();
    let files: [Vec<u8>; _] = [
        plain.into(),
        format!("\u{feff}{}", plain.replace('\n', "\r\n")).into(),
        [b"# \xb6\xcb\xbf\xda in GBK\n", plain.as_bytes()].concat(),
        utf16(u16::to_le_bytes),
        utf16(u16::to_be_bytes),
        "peers = ['1=a:10912', '2=b:10912']\nports = { http = '8000' }\nsegment_size = 0x10_0000".into(),
        "segment_size = 1_048_576\n[peers]\n1 = 'a:10912'\n2 = 'B:10912'\n[ports]\nhttp = 8000".into(),
    ];
    for file in files {
        assert_eq!(load_file(file, Sources::default()).unwrap().0, expected);
    }
}

#[test]
fn the_report_reads_back_as_the_same_settings() {
    let given = ["listen=::1", "data_dir=a \"b\"\\c", "idle_timeout=1m 30s", "log.level=warn,openraft=debug"];
    let (settings, report) = load(sets(&given)).unwrap();
    assert_mentions(&report.to_string(), &["idle_timeout = \"90s\"", "# --set", "# group_address is not set"]);
    assert_eq!(load_file(report.to_string(), Sources::default()).unwrap().0, settings);
}

#[test]
fn the_documented_file_is_valid() {
    let example = reference::INTRODUCTION.split("```").find_map(|block| block.strip_prefix("toml")).unwrap();
    let (settings, report) = load_file(example, Sources::default()).unwrap();
    assert_eq!((settings.peers.len(), settings.topic_auto_create, settings.log.format), (3, false, LogFormat::Json));
    assert!(report.warnings.is_empty());
}

#[test]
fn no_two_settings_share_a_variable() {
    let report = Settings::describe().unwrap();
    let mut names = std::collections::BTreeSet::from([CONFIG_VARIABLE.to_owned()]);
    for entry in report.entries {
        assert!(names.insert(variable(&entry.key)), "{}", entry.key);
    }
}

#[test]
fn a_mistake_in_a_file_names_its_line_and_the_fix() {
    let cases: &[(&[u8], &[&str])] = &[
        (b"\n[ports]\nbrokr = 1", &["node.toml:3:1: unknown key \"ports.brokr\"; did you mean ports.broker?"]),
        (b"[ports]\nhttp = 1\nlisten = '::1'", &["node.toml:3", "did you mean listen?"]),
        (b"dataDir = 'x'", &["node.toml:1", "did you mean data_dir?"]),
        (b"log = 'debug'", &["node.toml:1", "did you mean log.level or log.format?"]),
        (b"zebra = 1", &["node.toml:1", "serve --check"]),
        (b"# slow\r\nheartbeat = 50", &["node.toml:2:13: heartbeat: \"50\" needs a unit", "from 1ms to 10s"]),
        (b"\nheartbeat = 50ms", &["node.toml:2", "heartbeat = 50ms", "need quotes"]),
        (b"data_dir = ['a', 'b']", &["node.toml:1:12: data_dir", "one value"]),
        (b"control = [['a:1']]", &["node.toml:1:11: control", "nested array"]),
        (b"group = 'a'\ngroup = 'b'", &["node.toml:2", "duplicate"]),
        (b"ports.http = 1\n'ports.http' = 2", &["node.toml:2", "also set at", "node.toml:1"]),
        (b"\ndata_dir = 'caf\xe9'", &["node.toml:2:12", "UTF-8"]),
        (b"g\0r\0", &["UTF-16 without"]),
        (b"\ntls.key = 'k'", &["node.toml:2:11: only one of"]),
        (b"brokerName=broker-a", &["node.toml:1:12", "config import"]),
        (b"\xff\xfea", &["UTF-16"]),
    ];
    for (file, parts) in cases {
        assert_mentions(&load_file(file, Sources::default()).unwrap_err(), parts);
    }
    assert_mentions(&load_file("node_id = 0", sets(&["node_id=1"])).unwrap_err(), &["node.toml:1:11: node_id"]);
    assert_mentions(&load_file(vec![b'\n'; 2 << 20], Sources::default()).unwrap_err(), &["larger than 1MiB"]);
}

#[test]
fn all_mistakes_are_told_at_once_in_their_order() {
    let file = "ports.http = 0\nzebra = 1\nlog = { format = 'json' }\nlisten = 'here'";
    let error = load_file(file, sets(&["group"])).unwrap_err();
    assert_eq!(error.lines().count(), 4, "{error}");
    for (line, part) in error.lines().zip([":1:14: ports.http", ":2:1: unknown key", ":4:10: listen", "--set: "]) {
        assert_mentions(line, &[part]);
    }
    let foreign = String::from_iter((0..100).map(|number| format!("zebra{number} = 1\n")));
    assert_eq!(load_file(foreign, Sources::default()).unwrap_err().lines().count(), 20);
}

#[test]
fn a_start_needs_somewhere_to_write() {
    let dir = tempfile::tempdir().unwrap();
    fs::create_dir_all(dir.path().join("store/commitlog")).unwrap();
    fs::create_dir(dir.path().join("store/config")).unwrap();
    fs::write(dir.path().join("file"), "").unwrap();
    let start = |key, path| Settings::load_for_start(&sets(&[&format!("{key}={}", dir.path().join(path).display())]));
    for (key, path, part) in [
        ("data_dir", "store", "store of RocketMQ"),
        ("data_dir", "file/node", "is a file"),
        ("audit.file", "store", "is a directory"),
        ("audit.file", "new/audit.log", "no directory"),
    ] {
        assert_mentions(&format!("{:#}", start(key, path).unwrap_err()), &[key, part]);
    }
    assert!(start("data_dir", "new/node").is_ok() && start("audit.file", "new").is_ok());
    assert!(!dir.path().join("new").exists());
}

#[test]
fn a_bad_value_names_its_key_and_what_is_accepted() {
    let long_name = format!("group={}", "g".repeat(128));
    for (set, part) in [
        ("ports.http=0", "from 1 to 65535"),
        ("ports.http=65536", "out of range"),
        ("node_id=two", "not a whole number"),
        ("listen=localhost", "127.0.0.1"),
        ("advertise=mq:10911", "without a port"),
        ("advertise=10.0.0.256", "not a host"),
        ("group_address=0.0.0.0", "nobody can connect"),
        ("cluster=a.b", "contains '.'"),
        ("cluster=TBW102", "reserved"),
        ("cluster=", "has 0 characters"),
        (&long_name, "has 128 characters"),
        ("peers=a:1", "node id"),
        ("peers=0=a:1", "node id"),
        ("peers=1=a", "has no port"),
        ("peers=1=::1:10912", "brackets"),
        ("peers=1=a:1,1=b:1", "node 1 is listed twice"),
        ("peers=1=a:1,2=A:1", "nodes 1 and 2 are both at a:1"),
        ("control=a:0", "port from 1"),
        ("control=,", "empty"),
        ("topic.auto_create=maybe", "true or false"),
        ("segment_size=64MB", "MiB"),
        ("segment_size=2GiB", "from 64KiB to 1GiB"),
        ("segment_size=99999999999999999999999999999999TiB", "too large"),
        ("heartbeat=0s", "too small"),
        ("heartbeat=1500us", "milliseconds"),
        ("heartbeat=18446744073709551615s 1000ms", "too many digits"),
        ("data_dir=~/mq", "home directory"),
        ("log.level=debgu", "not a level"),
        ("log.level=info,openraft=", "not a level"),
        ("log.format=xml", "text or json"),
    ] {
        let key = set.split_once('=').unwrap().0;
        assert_mentions(&load(sets(&[set])).unwrap_err(), &[&format!("--set: {key}: "), part]);
    }
    assert_mentions(&load(sets(&["ports.http"])).unwrap_err(), &["KEY=VALUE"]);
    assert_mentions(&load(sets(&["topic.autocreate=1"])).unwrap_err(), &["--set", "did you mean topic.auto_create?"]);
    let flag = Sources { flags: vec![("node_id", "0".into())], ..Sources::default() };
    assert_mentions(&load(flag).unwrap_err(), &["--node-id: node_id"]);
}

#[test]
fn combinations_are_checked() {
    for (set, part) in [
        ("listen=0.0.0.0", "also set advertise"),
        ("ports.http=9876", "ports.name (default) and ports.http (--set) are both 9876"),
        ("ports.broker=10914", "ports.vip (default) and ports.peer (default) are both 10912"),
        ("ports.broker=2", "set ports.vip"),
        ("peers=2=a:1,3=b:1", "node_id is 1 (default), but peers (--set) lists only 2, 3"),
        ("heartbeat=150ms", "make election_timeout longer"),
    ] {
        assert_mentions(&load(sets(&[set])).unwrap_err(), &[part]);
    }
    for (set, part) in [("peers=1=a:7000", "ports.peer is 10912"), ("ports.vip=7000", "VIP channel")] {
        assert_mentions(&load(sets(&[set])).unwrap().1.warnings.concat(), &[part]);
    }
}

#[test]
fn any_source_can_add_a_listener() {
    let file =
        "group_address = 'front'\n[listeners.outside]\nadvertise = 'mq'\nports = { name = 1, broker = 4, grpc = 5 }";
    let sources = Sources {
        sets: vec!["listeners.six.listen=::1".into()],
        ..variables(&[("FERRYMQ_LISTENERS_OUTSIDE_ADVERTISED_PORTS_BROKER", "30911")])
    };
    let (settings, report) = load_file(file, sources).unwrap();
    let [default, outside, six] = &settings.listeners[..] else { panic!("{:?}", settings.listeners) };
    assert_eq!((&*outside.name, outside.listen, outside.ports.vip), ("outside", default.listen, 2));
    assert_eq!((&outside.group_address, outside.advertised_ports), (&None, RoutedPorts { broker: 30911, grpc: 5 }));
    assert_eq!((&*six.advertise, six.ports), ("::1", default.ports));
    assert_eq!([default.drain_delay, six.drain_delay, settings.drain_timeout], [2, 32, 38].map(Duration::from_secs));
    assert_eq!(load_file(report.to_string(), Sources::default()).unwrap().0, settings);

    for (set, part) in [
        ("listeners.out.advertize=mq", "did you mean listeners.out.advertise?"),
        ("listeners.Out_side.listen=::1", "cannot name a listener"),
        ("listeners.default.listen=::1", "at the top level"),
        ("listeners.out.advertise=mq", "ports.name (default) and listeners.out.ports.name (default) are both 9876"),
        ("listeners.out.listen=0.0.0.0", "also set listeners.out.advertise"),
    ] {
        assert_mentions(&load(sets(&[set])).unwrap_err(), &[part]);
    }
}

#[test]
fn an_unknown_variable_only_warns() {
    let (settings, report) = load(variables(&[
        ("FERRYMQ_PORT_HTTP", "1"),
        ("FERRYMQ_SERVICE_HOST", "10.0.0.1"),
        ("FERRYMQ_TOPIC_AUTO_CREATE", "False"),
        ("FERRYMQ_ADVERTISE", ""),
        ("FERRYMQ_CONFIG", "node.toml"),
        ("HOME", "/"),
    ]))
    .unwrap();
    assert_eq!((settings.ports.http, settings.topic_auto_create), (8180, false));
    assert_eq!(report.warnings.len(), 2);
    assert_mentions(&report.warnings[0], &["FERRYMQ_PORT_HTTP", "did you mean FERRYMQ_PORTS_HTTP?"]);
    assert_mentions(&report.warnings[1], &["FERRYMQ_SERVICE_HOST", "serve --check"]);
}

#[test]
fn a_bad_variable_is_named() {
    assert_mentions(&load(variables(&[("FERRYMQ_NODE_ID", "x")])).unwrap_err(), &["FERRYMQ_NODE_ID: node_id"]);
    let environment = vec![("FERRYMQ_GROUP".into(), OsString::from_vec(vec![0xff]))];
    assert_mentions(&load(Sources { environment, ..Sources::default() }).unwrap_err(), &["FERRYMQ_GROUP", "UTF-8"]);
}

#[test]
fn a_list_of_durations_takes_commas_or_spaces() {
    let kind = List(Time("1s", "10y"));
    let durations = kind.parse("1s 1h30m, 400d").unwrap();
    assert_eq!(durations, [1, 5400, 400 * 86_400].map(Duration::from_secs));
    assert_eq!(kind.show(&durations), r#"["1s", "90m", "400d"]"#);
    assert_mentions(&kind.parse("1s 11y").unwrap_err(), &["\"11y\" is too large"]);
}

#[test]
fn only_ipv6_hosts_get_brackets() {
    assert_eq!(["::1", "10.0.0.1", "mq"].map(|host| host_port(host, 80)), ["[::1]:80", "10.0.0.1:80", "mq:80"]);
}

#[tokio::test]
async fn a_port_in_use_names_its_setting() {
    let taken = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
    let port = taken.local_addr().unwrap().port();
    let (settings, _) = load(sets(&[&format!("ports.http={port}")])).unwrap();
    let error = settings.bind(port).unwrap_err().to_string();
    assert_mentions(&error, &[&format!("port {port} is in use"), "--set ports.http=PORT"]);
}
