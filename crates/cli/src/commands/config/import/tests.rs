use std::collections::BTreeSet;
use std::fs;
use std::time::Duration;

use ferrymq_node::settings::{Settings, Sources};

use super::outcome::Outcome;
use super::reasons::{self, Kind};
use super::rules::convert;

fn load(toml: &str) -> anyhow::Result<Settings> {
    let file = tempfile::NamedTempFile::new().unwrap();
    fs::write(&file, toml).unwrap();
    Ok(Settings::load_for_start(&Sources { file: Some(file.path().into()), ..Sources::default() })?.0)
}

/// Loads the imported settings with the proposed lines in force.
fn completed(outcome: &Outcome) -> Settings {
    let is_proposal = |line: &str| line.starts_with('#') && !line.starts_with("# ");
    let toml = String::from_iter(outcome.toml().split_inclusive('\n').map(|line| &line[is_proposal(line).into()..]));
    load(&toml).unwrap_or_else(|error| panic!("{error:#} in\n{toml}"))
}

fn proposed(outcome: &Outcome) -> Vec<&str> {
    outcome.left_to_do.iter().flat_map(|step| &step.add).map(|it| it.setting).collect()
}

#[test]
fn counterparts_keep_their_meaning() {
    let outcome = convert(
        "brokerClusterName=Shop\nbrokerName=east\nlistenPort=20911\nautoCreateTopicEnable=FALSE\n\
         autoCreateSubscriptionGroup=false\nfileReservedTime=48\ncleanResourceInterval=10000\n\
         mappedFileSizeCommitLog=1073741824\nflushConsumeQueueThoroughInterval=60000\n\
         serverChannelMaxIdleTimeSeconds=90\nchannelExpiredTimeout=70000\nwaitTimeMillsInSendQueue=400\n\
         messageDelayLevel=1s 2m 3h 4d\ntimerMaxDelaySec=86400\ntransactionTimeOut=3000\n\
         transactionCheckInterval=20000\ntransactionCheckMax=5\nenableShutdownGracefully=true\n\
         shutdownWaitTimeSeconds=40\nstorePathRootDir=/data/rocketmq",
    )
    .unwrap();
    let expected = "cluster = 'Shop'\ngroup = 'east'\nports = { broker = 20911, peer = 20912 }\n\
         topic.auto_create = false\nconsumer_group.auto_create = false\nretention = { age = '2d', interval = '10s' }\n\
         segment_size = '1GiB'\nflush_interval = '1m'\nidle_timeout = '90s'\nclient_timeout = '70s'\n\
         flow.patience = '400ms'\ntimer = { levels = '1s 2m 3h 4d', max_delay = '1d' }\n\
         transaction = { first_check = '3s', check_interval = '20s', max_checks = 5 }\ndrain_delay = '40s'";
    assert_eq!(load(&outcome.toml()).unwrap(), load(expected).unwrap());
    assert!(outcome.left_to_do.is_empty() && outcome.notes.concat().contains("segment_size"), "{outcome}");
    assert_eq!(completed(&convert("listenPort=9886\nenableControllerInNamesrv=true").unwrap()).ports.name, 9886);
}

#[test]
fn every_other_key_gets_its_reason() {
    let outcome = convert(
        "brokerName=a\nbrokerName=b\nflushDiskType=SYNC_FLUSH\nmaxMessageSize=65536\ndefaultTopicQueueNums=4\n\
         transactionTimeout=1\nzebra=1\nfileReservedTime=2d\ntransactionCheckMax=0\nbrokerClusterName=a.b\n\
         autoCreateTopicEnable=yes\nbrokerIP1=\nlistenPort＝1\nstorePathRootDir=D:\\store\\\ndeleteWhen=04",
    )
    .unwrap();
    let expected = [
        (Kind::Overridden, "Line 2"),
        (Kind::NotNeeded, "synced"),
        (Kind::NoCounterpart, "4 MiB"),
        (Kind::Instead, "--queues"),
        (Kind::Unknown, "Did you mean transactionTimeOut?"),
        (Kind::Unknown, "ignores it too."),
        (Kind::Unreadable, "whole number"),
        (Kind::Unreadable, "too small"),
        (Kind::Unreadable, "contains '.'"),
        (Kind::Unreadable, "true or false"),
        (Kind::NotNeeded, "empty"),
        (Kind::Unreadable, "ASCII ="),
        (Kind::Unreadable, "swallows line 15"),
    ];
    assert_eq!(outcome.not_carried.len(), expected.len(), "{outcome}");
    for ((found, (kind, words)), line) in outcome.not_carried.iter().zip(expected).zip([1].into_iter().chain(3..)) {
        assert!(found.line == line && found.kind == kind && found.why.contains(words), "{found:?}");
    }
    assert_eq!(load(&outcome.toml()).unwrap(), load("group = 'b'").unwrap());
    assert!(convert("group = 'a'").is_err() && convert("").is_err());
}

#[test]
fn each_known_key_has_one_reason() {
    let keys = Vec::from_iter(reasons::all().map(|(key, _)| key));
    assert_eq!(BTreeSet::from_iter(&keys).len(), keys.len());
    let outcome = convert(&String::from_iter(keys.iter().map(|key| format!("{key}=false\n")))).unwrap();
    assert_eq!(outcome.not_carried.len(), keys.len());
    assert!(outcome.not_carried.iter().all(|it| it.kind != Kind::Unknown));
}

#[test]
fn what_follows_a_value_is_dropped_and_pointed_out() {
    let outcome = convert("brokerName=a \nfileReservedTime=48 \nlistenPort=20911 # 端口\naclEnable=false ").unwrap();
    let settings = completed(&outcome);
    assert_eq!((settings.retention.age, settings.ports.broker), (Some(Duration::from_hours(48)), 20911));
    assert!(outcome.notes.concat().contains("read here: fileReservedTime, listenPort."), "{outcome}");
}

#[test]
fn a_dledger_group_becomes_a_raft_group() {
    let member = |peers: &str, own: &str| {
        convert(&format!("enableDLegerCommitLog=true\ndLegerPeers={peers}\ndLegerSelfId={own}")).unwrap()
    };
    let settings = completed(&member("n2-mq-c:40913;n0-mq-a:40911;n1-mq-b:40912;", "n2"));
    assert_eq!(Vec::from_iter(settings.peers.values()), ["mq-a:40911", "mq-b:40912", "mq-c:40913"]);
    assert_eq!((settings.node_id, settings.ports.peer, &*settings.advertise), (3, 40913, "mq-c"));

    let one_host = "n0-127.0.0.1:40911;n1-127.0.0.1:40912";
    let [first, second] = ["n0", "n1"].map(|own| completed(&member(one_host, own)));
    assert!(first.listen.is_loopback() && first.ports.http != second.ports.http && first.data_dir != second.data_dir);

    for (peers, own) in [(one_host, "n7"), ("n0-a:1;n0-b:1", "n0"), ("n0-a:1;n1-a:1", "n0"), ("a:1", "n0")] {
        let outcome = member(peers, own);
        assert!(outcome.not_carried.iter().any(|it| it.kind == Kind::Unreadable), "{outcome}");
        assert!(proposed(&outcome).contains(&"peers"), "{outcome}");
    }
}

#[test]
fn the_members_of_a_dledger_group_agree_on_its_name() {
    let member = |switch: bool, more: &str| {
        let peers = "dLegerPeers=n0-mq-a:40911;n1-mq-b:40911\ndLegerSelfId=n0";
        convert(&format!("enableDLegerCommitLog={switch}\n{peers}\n{more}")).unwrap()
    };
    for (switch, more, group, is_noted) in [
        (true, "brokerName=node-0\ndLegerGroup=east", "east", true),
        (true, "brokerName=east\ndLegerGroup=east", "east", false),
        (true, "dLegerGroup=east", "east", false),
        (true, "brokerName=node-0", "node-0", false),
        (false, "brokerName=node-0\ndLegerGroup=east", "node-0", false),
    ] {
        let outcome = member(switch, more);
        assert_eq!(completed(&outcome).group, group, "{outcome}");
        assert_eq!(outcome.notes.concat().contains("dLegerGroup"), is_noted, "{outcome}");
    }
    let outcome = member(true, "brokerName=node-0\ndLegerGroup=a.b");
    assert!(outcome.not_carried.iter().any(|it| it.key == "dLegerGroup" && it.kind == Kind::Unreadable), "{outcome}");
}

#[test]
fn a_placeholder_is_never_taken_for_a_value() {
    let outcome = convert(
        "brokerIP1=${POD_IP}\ntls.server.keyPath=${HOME}/mq.key\nauthenticationEnabled=true\n\
         initAuthenticationUser={\"username\":\"${ADMIN}\"}",
    )
    .unwrap();
    let unfilled =
        outcome.not_carried.iter().filter(|it| it.kind == Kind::Unreadable && it.why.contains("placeholder"));
    assert_eq!(Vec::from_iter(unfilled.map(|it| it.line)), [1, 2], "{outcome}");
    assert!(!outcome.toml().contains("${"), "{outcome}");
}

#[test]
fn what_is_proposed_is_what_the_check_lacks() {
    let secrets = ["peer.secret_file", "auth.admin_key", "auth.admin_secret_file"];
    for (file, first) in [
        ("brokerIP1=192.0.2.1", &[][..]),
        ("bindAddress=192.0.2.1\naclEnable=true", &[]),
        ("bindAddress=0.0.0.0", &["advertise"]),
        ("brokerRole=SYNC_MASTER\nbrokerIP1=2001:db8::1", &["peers", "node_id"]),
        ("enableControllerMode=true", &["peers", "node_id", "listen", "advertise"]),
    ] {
        let outcome = convert(file).unwrap();
        assert_eq!(proposed(&outcome), [first, &secrets].concat(), "{file}");
        assert!(!completed(&outcome).listen.is_loopback() && !outcome.toml().contains("\nallow_anonymous = true"));
    }
    for (file, words) in [("listenPort=8180", "both 8180"), ("brokerPermission=4", "read-only")] {
        assert!(convert(file).unwrap().left_to_do[0].what.contains(words), "{file}");
    }
}

#[test]
fn the_result_is_never_less_safe() {
    for switch in ["aclEnable=true", "aclEnable=true ", "aclEnable=on", "aclEnable＝true", "authorizationEnabled:True"]
    {
        let outcome = convert(&format!("brokerName=a\n{switch}")).unwrap();
        assert_eq!(load(&outcome.toml()).unwrap().security.allow_anonymous, Some(false), "{switch}");
        assert_eq!(proposed(&outcome), ["auth.admin_key", "auth.admin_secret_file"]);
    }
    assert_eq!(completed(&convert("aclEnable=false").unwrap()).security.allow_anonymous, None);
    for mode in ["enforcing", "enforced"] {
        let file = format!("tls.server.mode={mode}\ntls.server.need.client.auth=require");
        let security = completed(&convert(&file).unwrap()).security;
        assert!(security.needs_tls && security.needs_client_certificate && security.client_ca.is_some());
    }
    let outcome = convert("tls.server.certPath=/missing/mq.pem\ntls.server.keyPath=/missing/mq.key").unwrap();
    assert_eq!(completed(&outcome).security.certificate.unwrap().key.to_str(), Some("/missing/mq.key"));
    assert_eq!(outcome.left_to_do.len(), 2);
}

#[test]
fn no_secret_shows() {
    let outcome = convert(
        "authenticationEnabled=true\ninitAuthenticationUser={\"username\":\"boss\",\"password\":\"sesame#1\"}\n\
         innerClientAuthenticationCredentials={\"accessKey\":\"a\",\n\"secretKey\":\"sesame2\"}\n\
         tls.server.keyPassword=sesame3\nobjectStoreSecretKey=sesame4\nmyPassword=sesame5\nsesame6\nsesame6\n\
         sesame7==\nbrokerName=a # sesame8\nbrokerIP1=a\\\n {sesame9}\ntls.server.keyPath=a\\\nkey=sesame10\n\
         tls.client.keyPassword：sesame11",
    )
    .unwrap();
    let said = format!("{outcome}{}{}", outcome.toml(), serde_json::to_string(&outcome).unwrap());
    assert!(!said.contains("sesame") && said.contains("auth.admin_key = \"boss\""), "{said}");
}
