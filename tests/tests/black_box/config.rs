//! From RocketMQ's `broker.conf` to a running node, and that node's log in JSON.

use std::fs;
use std::net::Ipv4Addr;
use std::path::PathBuf;
use std::process::Stdio;

use ferrymq_tests::{Caller, HTTP_PORT, NAME_PORT, Process, Raw, Sandbox, programs, wait};
use ferrymq_wire::response;
use serde_json::{Value, json};

const BROKER_PORT: u16 = 20911;
const BROKER_CONF: &str = r#"# 生产环境
brokerClusterName=Shop
brokerName=east
brokerId=0
namesrvAddr=127.0.0.1:9876
brokerIP1=HOST
listenPort=20911

! 生产环境
autoCreateTopicEnable=false
defaultTopicQueueNums=4
deleteWhen=04
fileReservedTime=48
mappedFileSizeCommitLog=8388608
storePathRootDir=store
brokerRole=ASYNC_MASTER
flushDiskType=ASYNC_FLUSH
messageDelayLevel=1s 5s \
    10m 2h
transactionTimeout=3000
authenticationEnabled=true
initAuthenticationUser={"username":"boss","password":"sesame-of-rocketmq"}
"#;
const COMMENT_IN_GBK: &[u8] = b"\xc9\xfa\xb2\xfa\xbb\xb7\xbe\xb3";
const ADMIN_SECRET: &str = "sesame-of-the-administrator";

struct Folder(PathBuf);

struct Ran {
    code: Option<i32>,
    out: String,
    error: String,
}

impl Folder {
    fn write(&self, name: &str, content: impl AsRef<[u8]>) {
        fs::write(self.0.join(name), content).unwrap();
    }

    fn read(&self, name: &str) -> String {
        fs::read_to_string(self.0.join(name)).unwrap()
    }

    fn run(&self, command: &str) -> Ran {
        let output = programs::ferrymq(&self.0).args(command.split(' ')).stdin(Stdio::null()).output().unwrap();
        let [out, error] = [output.stdout, output.stderr].map(|bytes| String::from_utf8(bytes).unwrap());
        assert!(!out.contains("sesame") && !error.contains("sesame"), "`{command}` shows a secret: {out}{error}");
        Ran { code: output.status.code(), out, error }
    }

    #[track_caller]
    fn succeeds(&self, command: &str) -> String {
        let Ran { code, out, error } = self.run(command);
        assert_eq!(code, Some(0), "`{command}`: {error}");
        out
    }

    #[track_caller]
    fn fails(&self, command: &str, words: &str) -> Ran {
        let ran = self.run(command);
        assert!(ran.code == Some(1) && ran.error.contains(words), "`{command}` gave {:?}: {}", ran.code, ran.error);
        ran
    }
}

fn utf16(text: &str, bytes: fn(u16) -> [u8; 2]) -> Vec<u8> {
    format!("\u{feff}{text}").encode_utf16().flat_map(bytes).collect()
}

fn broker_conf(host: Ipv4Addr) -> String {
    BROKER_CONF.replace("HOST", &host.to_string())
}

#[track_caller]
fn json_lines(log: &str) -> Vec<Value> {
    let parse = |line: &str| {
        let parsed = serde_json::from_str::<Value>(line).unwrap_or_else(|_| panic!("not JSON: {line}"));
        assert!(["timestamp", "level", "target"].iter().all(|field| parsed[field].is_string()), "{line}");
        parsed
    };
    log.lines().map(parse).collect()
}

#[test]
fn a_node_runs_as_its_broker_conf_says_and_logs_only_json() {
    let sandbox = Sandbox::new();
    let (folder, host) = (Folder(sandbox.folder("node")), sandbox.addresses(1)[0]);
    folder.write("broker.conf", broker_conf(host));
    let report = folder.succeeds("config import broker.conf --output node.toml");
    for words in ["retention.age = \"2d\"", "Did you mean transactionTimeOut?", "auth.admin_key = \"boss\""] {
        assert!(report.contains(words), "{report}");
    }

    let unfinished = folder.run("config check node.toml").error;
    assert!(unfinished.contains("warning: allow_anonymous is false, so nobody can sign in"), "{unfinished}");

    // The proposed lines are comments without a space.
    folder.write("node.toml", folder.read("node.toml").replace("\n#auth.", "\nauth."));
    folder.fails("config check node.toml", "admin.secret");
    // As PowerShell's `>` saves them.
    folder.write("admin.secret", utf16(&format!("{ADMIN_SECRET}\r\n"), u16::to_le_bytes));
    folder.write("peer.secret", utf16("sesame-of-the-peers-here\r\n", u16::to_le_bytes));
    let flags = "--config=node.toml --set=peer.secret_file=peer.secret --set=log.format=json --set=log.level=debug";
    assert!(folder.succeeds(&format!("config check {flags} --set=audit.file=audit")).contains("are valid"));
    assert_eq!(fs::read_dir(&folder.0).unwrap().count(), 4, "a check has written something");

    let mut command = programs::ferrymq(&folder.0);
    command.args(["serve", "--stop-with-stdin"]).args(flags.split(' ')).env("FERRYMQ_ZEBRA", "1");
    let mut node = Process::spawn(&mut command, &folder.0.join("node.log"));
    let boss = Caller::nobody().signing("boss", ADMIN_SECRET);
    wait::for_value("the node to be ready", Some(200), || Some(boss.get((host, HTTP_PORT), "/health/ready").ok()?.0));
    Raw::connect_as(&boss, (host, NAME_PORT)).wait_for_route("Shop", "east");
    let send = |caller| Raw::connect_as(caller, (host, BROKER_PORT)).call(Raw::send_request("orders", 0, "hello")).code;
    let nobody = Caller::nobody();
    wait::for_value("a topic not to create itself", response::TOPIC_NOT_EXIST, || send(&boss));
    assert_eq!(send(&nobody), response::NO_PERMISSION);
    assert!(!folder.0.join("store").exists());

    // Fatal errors: after the log has begun, before that, and when it is off.
    for (more, words) in [("log.level=off", "is in use"), ("zebra=1", "unknown key"), ("audit.file=no/file", "audit")] {
        let log = json_lines(&folder.fails(&format!("serve --stop-with-stdin {flags} --set={more}"), words).error);
        assert_eq!((&log.last().unwrap()["level"], &log.last().unwrap()["target"]), (&json!("ERROR"), &json!("fatal")));
    }

    drop(node.stdin.take());
    wait::until("the node to stop", || node.has_ended());
    let log = json_lines(&folder.read("node.log"));
    assert!(log.iter().any(|line| line["target"] == "audit" && line["outcome"] == "refused"), "{log:?}");
    assert!(log.iter().any(|line| line["level"] == "WARN" && line.to_string().contains("FERRYMQ_ZEBRA")));
}

#[test]
fn the_files_of_a_dledger_group_give_nodes_that_form_one_group() {
    let sandbox = Sandbox::new();
    let hosts = sandbox.addresses(3);
    let peers = Vec::from_iter(hosts.iter().enumerate().map(|(n, host)| format!("n{n}-{host}:40911"))).join(";");
    let _nodes = [0, 1, 2].map(|n| {
        let folder = Folder(sandbox.folder("node"));
        let own = format!("brokerName=node-{n}\nbrokerIP1={}\ndLegerSelfId=n{n}", hosts[n]);
        folder
            .write("broker.conf", format!("{own}\nenableDLegerCommitLog=true\ndLegerGroup=east\ndLegerPeers={peers}"));
        assert!(folder.succeeds("config import broker.conf --output node.toml").contains("Nothing is left to add"));
        let mut command = programs::ferrymq(&folder.0);
        command.args(["serve", "--stop-with-stdin", "--config=node.toml", "--set=segment_size=8MiB"]);
        Process::spawn(&mut command, &folder.0.join("node.log"))
    });
    let port = Raw::connect((hosts[0], NAME_PORT));
    let is_ready = |&host| Caller::nobody().get((host, HTTP_PORT), "/health/ready").is_ok_and(|answer| answer.0 == 200);
    wait::until("the nodes to be ready", || hosts.iter().all(is_ready));
    wait::for_value("the groups and their sizes", vec![("east".to_owned(), 3)], || {
        port.cluster_info().broker_addr_table.into_iter().map(|(name, it)| (name, it.broker_addrs.len())).collect()
    });
}

#[test]
fn user_import_refuses_a_template() {
    let sandbox = Sandbox::new();
    let folder = Folder(sandbox.folder("files"));
    folder.write("plain_acl.yml", "accounts:\n- accessKey: shop\n  secretKey: ${sesame}\n");
    folder.fails("user import plain_acl.yml --dry-run", "account 1: its secretKey holds a placeholder");
}

#[test]
fn files_read_the_same_however_they_are_saved() {
    let sandbox = Sandbox::new();
    let (folder, clean) = (Folder(sandbox.folder("files")), broker_conf(Ipv4Addr::LOCALHOST));
    let import = |content: &[u8]| {
        folder.write("broker.conf", content);
        let mut json: Value = serde_json::from_str(&folder.succeeds("config import broker.conf --json")).unwrap();
        [json["config"].take(), json["carried"].take(), json["not_carried"].take(), json["passes_check"].take()]
    };
    let expected = import(clean.as_bytes());
    assert_eq!(expected[0], folder.succeeds("config import broker.conf"));
    assert_eq!(expected[1][0], json!({"line": 2, "key": "brokerClusterName", "setting": "cluster", "value": "Shop"}));
    assert_eq!(expected[3], true);

    let windows = clean.replace('\n', "\r\n");
    for (name, content) in [
        ("mark and CRLF", format!("\u{feff}{windows}").into_bytes()),
        ("UTF-16LE", utf16(&windows, u16::to_le_bytes)),
        ("UTF-16BE", utf16(&clean, u16::to_be_bytes)),
        ("GBK", Vec::from_iter(windows.split("生产环境").map(str::as_bytes)).join(COMMENT_IN_GBK)),
        ("spaces", clean.replace('=', " = ").replace('\n', " \t\n  ").into_bytes()),
        ("colons", clean.replace('=', ": ").trim_end().into()),
        ("no separators", clean.replace('=', " ").into_bytes()),
        ("comments after values", clean.replace("=48", "=48 # 两天").replace("=east", "=east\t#东").into_bytes()),
    ] {
        assert_eq!(import(&content), expected, "{name}");
    }
}

#[test]
fn failures_name_their_place_and_the_fix() {
    let sandbox = Sandbox::new();
    let folder = Folder(sandbox.folder("files"));
    folder.write("broker.conf", "brokerName=east\nbrokerIP1=192.0.2.1\n");
    folder.write("node.toml", "kept");
    folder.fails("config import broker.conf --output node.toml", "--force");
    folder.fails("config import broker.conf --output ./broker.conf --force", "being imported");
    folder.fails("config import node.toml", "none of the keys");
    folder.fails("config import absent.conf", "cannot read the file absent.conf");
    assert_eq!(folder.read("node.toml"), "kept");

    // What the import leaves to do is all that the check lacks. A check binds nothing.
    assert!(folder.succeeds("config import broker.conf --output node.toml --force").contains("Left to do"));
    folder.fails("config check node.toml", "peer.secret_file");
    folder.write("node.toml", folder.read("node.toml").replace("\n#auth.", "\nauth.").replace("\n#peer.", "\npeer."));
    folder.write("admin.secret", ADMIN_SECRET);
    folder.write("peer.secret", "sesame-of-the-peers-here");
    folder.succeeds("config check node.toml");
    folder.fails("config check node.toml --set=tls.certificate=mq.pem --set=tls.key=mq.key", "mq.key: No such file");
    folder.fails("config check broker.conf", "config import");

    folder.write("broker.conf", "brokerName=east\nfileReservedTime=30d\n");
    let partial = folder.fails("config import broker.conf", "fileReservedTime (line 2)");
    assert!(partial.out.contains("group = \"east\"") && !partial.error.contains("Start a node"), "{}", partial.error);

    folder.write("node.toml", "[ports]\n  brokr = 1\nhttp = 0\n");
    let checked = folder.fails("config check node.toml --json", "error: node.toml:3:8: ports.http");
    assert!(
        checked.error.starts_with("error: node.toml:2:3: unknown key \"ports.brokr\"; did you mean ports.broker?\n")
    );
    assert_eq!(folder.fails("serve --stop-with-stdin --config node.toml", "").error, checked.error);
    let json: Value = serde_json::from_str(&checked.out).unwrap();
    let second = &json["mistakes"][1];
    assert_eq!(
        json!([json["valid"], second["file"], second["line"], second["column"]]),
        json!([false, "node.toml", 3, 8])
    );
}
