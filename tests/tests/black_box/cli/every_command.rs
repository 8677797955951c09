//! What holds for all commands: help with examples, completions, failures that name the cause and the fix, and a
//! manual whose commands work.

use std::collections::BTreeSet;

use ferrymq_tests::{Cluster, NAME_PORT, Raw};

use super::{Shell, has};

const MANUAL: &str = include_str!("../../../../docs/cli.md");

/// A command, its arguments, the cause and the fix. `$NODE` is a group of one, and nothing listens at `$VACANT`.
#[rustfmt::skip]
const FAILURES: &[[&str; 4]] = &[
    ["dev", "--listen $NODE --data-dir dev", "in use", "--listen"],
    ["serve", "--listen $VACANT --set ports.htp=1", "ports.htp", "ports.http"],
    ["config import", "nowhere.conf", "nowhere.conf", "cannot read"],
    ["config check", "typo.toml", "lisen", "listen"],
    ["doctor", "--listener outside", "no listener outside", "there are: "],
    ["doctor", "--server $VACANT", "cannot reach", "--server"],
    ["topic create", "orders", "exists already", "ferrymq topic update orders"],
    ["topic create", "'a b'", "' '", "letters"],
    ["topic list", "--group nowhere", "no group nowhere", "broker-a"],
    ["topic list", "--server $NAME_SERVER", "connection", "HTTP port"],
    ["topic describe", "nothing", "nothing", "ferrymq topic list"],
    ["topic update", "orders", "nothing to change", "--queues"],
    ["topic delete", "nothing --force", "nothing", "ferrymq topic list"],
    ["consumer list", "--access-key root", "--access-key needs", "FERRYMQ_SECRET_KEY"],
    ["consumer describe", "nobody", "nobody", "ferrymq consumer list"],
    ["consumer seek", "billing --queue 9 --to end --force", "queue 9", "ferrymq topic describe orders"],
    ["produce", "nothing <<< hello", "nothing", "ferrymq topic create nothing"],
    ["produce", "orders --delay 9y <<< hello", "line 1", "timer.max_delay"],
    ["consume", "nothing", "nothing", "ferrymq topic list"],
    ["message find", "--key unknown", "no message has the key unknown", "retention.age"],
    ["dlq list", "nobody", "nobody", "ferrymq consumer list"],
    ["dlq redrive", "nobody --force", "nobody", "ferrymq consumer list"],
    ["timer list", "--topic nothing", "nothing", "ferrymq topic list"],
    ["transaction list", "--topic nothing", "nothing", "ferrymq topic list"],
    ["cluster status", "--server $VACANT", "cannot reach", "--server"],
    ["cluster add", "1=$VACANT:10912", "node 1 is already", "ferrymq cluster status"],
    ["cluster promote", "7", "node 7 is not a member", "ferrymq cluster status"],
    ["cluster remove", "1 --force", "the only voter", "ferrymq cluster status"],
    ["cluster replace", "1 1=$VACANT:10912", "its own id", "an empty disk"],
    ["cluster transfer", "7", "node 7", "ferrymq cluster status"],
    ["cluster confirm-clock", "", "Are the clocks of broker-a right?", "--force"],
    ["cluster read-only", "--group nowhere", "no group nowhere", "broker-a"],
    ["cluster writable", "--group nowhere", "no group nowhere", "broker-a"],
    ["cluster drain", "", "No other group takes sends", "--force"],
    ["cluster retire", "--group nowhere --force", "no group", "ferrymq cluster status"],
    ["cluster home", "--group nowhere", "nowhere", "ferrymq cluster status"],
    ["cluster adopt", "--force", "name the group", "--group"],
    ["user create", "shop", "nobody who can administer", "--admin"],
    ["user update", "nobody --enabled false", "no user nobody", "ferrymq user list"],
    ["user delete", "nobody --force", "no user nobody", "ferrymq user list"],
    ["user list", "--server $VACANT", "cannot reach", "--server"],
    ["user describe", "nobody", "no user nobody", "ferrymq user list"],
    ["user grant", "nobody publish topic:orders", "no user nobody", "ferrymq user list"],
    ["user deny", "nobody publish topic:orders", "no user nobody", "ferrymq user list"],
    ["user revoke", "nobody publish topic:orders", "no user nobody", "ferrymq user list"],
    ["user import", "nowhere.yml", "nowhere.yml", "cannot read"],
    ["quota set", "topic:orders", "no rate", "--produce-messages"],
    ["quota list", "--server $VACANT", "cannot reach", "--server"],
    ["quota delete", "topic:orders", "no quota", "ferrymq quota list"],
    ["backup", "monday", "holds a backup already", "directory"],
    ["restore", "monday --data-dir monday", "not empty", "directory"],
    ["inspect", "$DATA", "in use", "stop"],
    ["recover", "--data-dir $DATA --force", "in use", "stop"],
    ["skip-entry", "--data-dir restored", "records no entry", "--entry"],
    ["bench produce", "--server $VACANT", "refused", "--server"],
    ["bench consume", "--server $VACANT", "refused", "--server"],
];

/// The commands at and below `path` that have no verbs. Asserts that the help of each has an example.
fn commands(shell: &Shell, path: &str) -> Vec<String> {
    let help = shell.ok(&format!("{path} --help"));
    let examples = help.split_once("\nExample").map_or("", |(_, examples)| examples);
    assert!(examples.contains(path), "the help of `{path}` has no example");
    let Some((_, verbs)) = help.split_once("\nCommands:\n") else { return vec![path.to_owned()] };
    let verbs = verbs.lines().map_while(|line| line.split_whitespace().next()).filter(|verb| *verb != "help");
    verbs.flat_map(|verb| commands(shell, &format!("{path} {verb}"))).collect()
}

#[test]
fn each_has_an_example_and_says_why_it_fails_and_what_to_do() {
    let cluster = Cluster::serve().nodes(1).start();
    let shell = Shell::new(&cluster, 1);
    let covered = FAILURES.iter().map(|[command, ..]| *command).chain(["completions"]);
    let covered = BTreeSet::from_iter(covered.map(|command| format!("ferrymq {command}")));
    assert_eq!(BTreeSet::from_iter(commands(&shell, "ferrymq")), covered);

    cluster.create_topic("orders", 1);
    cluster.raw().ask(Raw::offset_request("billing", "orders", 0, 0));
    assert_eq!(cluster.raw().committed("billing", "orders", 0), Some(0));
    assert_eq!(shell.json("ferrymq backup monday")["backup"], true);
    assert_eq!(shell.json("ferrymq restore monday --data-dir restored")["group"], Cluster::GROUP);
    shell.write("typo.toml", "lisen = \"127.0.0.1\"");
    let (node, vacant, data) = (cluster.ip(1), cluster.sandbox().addresses(1)[0], cluster.data_dir(1));
    let names = format!("NODE={node} NAME_SERVER={node}:{NAME_PORT} VACANT={vacant} DATA='{}'", data.display());
    let unclear = Vec::from_iter(FAILURES.iter().filter_map(|&[command, arguments, cause, fix]| {
        let ran = shell.run(&format!("{names}; ferrymq {command} {arguments}"));
        let is_clear = ran.code == Some(1) && has(&ran.error, &["error: ", cause, fix]);
        (!is_clear).then(|| format!("{command} {arguments}: {:?} {}", ran.code, ran.error))
    }));
    assert!(unclear.is_empty(), "{}", unclear.concat());

    for (command, words) in [("completions dos", "bash"), ("consume orders --from first", "expected start, end")] {
        let ran = shell.run(&format!("ferrymq {command}"));
        assert!(ran.code == Some(2) && ran.error.contains(words), "{ran:?}");
    }
    let complete = "COMP_WORDS=(ferrymq consumer se) COMP_CWORD=2; _ferrymq ferrymq se consumer; echo $COMPREPLY";
    assert_eq!(shell.ok(&format!("source <(ferrymq completions bash); {complete}")), "seek\n");
    users_and_quotas(&shell);
}

/// What they lead to is tested with access and flow. This is what they print.
fn users_and_quotas(shell: &Shell) {
    shell.says("ferrymq quota set topic:orders --produce-messages 5 --dry-run", &["produce-messages: - -> 5"]);
    for flag in ["--dry-run", ""] {
        shell.fails(&format!("ferrymq quota set orders --produce-messages 5 {flag}"), &["write topic:NAME"]);
        shell.fails(&format!("ferrymq quota set group:billing --produce-bytes 5 {flag}"), &["does not produce"]);
    }
    shell.says("ferrymq quota list", &["There are no quotas."]);
    shell.says("ferrymq cluster transfer 1", &["Node 1 leads."]);
    assert_eq!(shell.json("ferrymq user create root --admin --secret 12345678")["created"], "root");
    shell.fails("ferrymq topic list", &["--access-key"]);
    shell.fails("ferrymq user delete root --access-key root --secret-key 12345678", &["serve anyone again"]);

    let root = "export FERRYMQ_ACCESS_KEY=root FERRYMQ_SECRET_KEY=12345678 FERRYMQ_TLS=0; ferrymq user";
    shell.ok(&format!("{root} create shop --secret 87654321; {root} grant shop publish topic:orders"));
    shell.says(&format!("{root} update shop --enabled false --dry-run"), &["enabled: true -> false"]);
    shell.says(&format!("{root} describe shop"), &["shop: user\n", "grant publish topic:orders -\n"]);
    shell.fails(&format!("{root} delete shop"), &["with 1 rule?", "--force"]);
    assert_eq!(shell.ok(&format!("{root} list --names")), "root\nshop\n");
    shell.fails(&format!("{root} deny root publish topic:orders"), &["administrator", "--admin false"]);
    shell.fails(&format!("{root} grant shop publish cluster"), &["observe or administer"]);
    let shop = "--access-key shop --secret-key 87654321";
    shell.ok(&format!("echo hello | ferrymq produce orders {shop}"));
    shell.fails(&format!("ferrymq consume orders {shop}"), &["shop", "subscribe", "orders"]);
}

#[test]
fn those_of_the_manual_work() {
    let cluster = Cluster::serve().nodes(1).start();
    let shell = Shell::new(&cluster, 1);
    let mut blocks = MANUAL.split("```sh\n").skip(1).map(|rest| rest.split_once("```").unwrap().0);
    shell.ok(blocks.next().unwrap());
    cluster.raw().ask(Raw::offset_request("billing", "orders", 0, 0));
    assert_eq!(cluster.raw().committed("billing", "orders", 0), Some(0));
    shell.ok("ferrymq doctor --wait 80s");
    let printed = String::from_iter(blocks.map(|block| shell.ok(block)));
    assert!(has(&printed, &["\nhello\n", "keys order-1042", "Nothing is wrong"]), "{printed}");
}
