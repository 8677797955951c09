//! What `mqadmin` prints. It ends with status 0 whatever happens, so only that counts.

use std::fs;

use ferrymq_tests::{BROKER_PORT, Caller, MqAdmin, Raw, Tools, wait};
use ferrymq_wire::body::{Assignments, JsonBody, KeyValues};
use ferrymq_wire::{Frame, request, response};
use serde_json::{Value, json};

use super::scene::Scene;
use super::{Sender, exact_topic, message};

struct Shell<'a> {
    scene: &'a Scene,
    mqadmin: &'a MqAdmin,
    is_v5: bool,
    /// The group address, with its port.
    broker: String,
}

pub fn check(scene: &Scene, mqadmin: &MqAdmin, tools: Tools) {
    let broker = format!("{}:{BROKER_PORT}", scene.cluster.address());
    let shell = Shell { scene, mqadmin, is_v5: tools == Tools::V5, broker };
    shell.cluster();
    shell.topic_figures();
    shell.progress();
    shell.clients();
    shell.lookups();
    shell.export();
    shell.changes();
    shell.settings();
    if shell.is_v5 {
        shell.users();
    }
}

/// In `pattern`, a star stands for anything.
fn matches(pattern: &str, line: &str) -> bool {
    let Some((start, pattern)) = pattern.split_once('*') else { return pattern == line };
    let Some(rest) = line.strip_prefix(start) else { return false };
    (0..=rest.len()).any(|skipped| rest.get(skipped..).is_some_and(|rest| matches(pattern, rest)))
}

/// The words after `start` in the first line that has it.
fn after<'a>(lines: &'a [String], start: &str) -> Vec<&'a str> {
    lines.iter().find_map(|line| line.strip_prefix(start)).unwrap_or_default().split_whitespace().collect()
}

impl Shell<'_> {
    /// With single spaces.
    fn lines(&self, command: &str) -> Vec<String> {
        let printed = self.mqadmin.run(self.scene.cluster.operator(), command);
        printed.lines().map(|line| Vec::from_iter(line.split_whitespace()).join(" ")).collect()
    }

    /// Repeats a command until it prints a line for each pattern and no stack trace, since it has short timeouts.
    #[track_caller]
    fn shows(&self, command: &str, patterns: &[&str]) -> Vec<String> {
        self.shows_after(|| (), command, patterns)
    }

    #[track_caller]
    fn shows_after(&self, prepare: impl Fn(), command: &str, patterns: &[&str]) -> Vec<String> {
        wait::for_ok(&format!("`{command}` to print {patterns:?}"), || {
            prepare();
            let lines = self.lines(command);
            let holds = patterns.iter().all(|pattern| lines.iter().any(|line| matches(pattern, line)));
            if holds && !lines.iter().any(|line| line.starts_with("at org.")) { Ok(lines) } else { Err(lines) }
        })
    }

    #[track_caller]
    fn fails(&self, command: &str, words: &str) {
        wait::for_ok(&format!("`{command}` to fail with {words:?}"), || {
            let lines = self.lines(command);
            if lines.iter().any(|line| line.contains(words)) { Ok(()) } else { Err(lines) }
        });
    }

    fn cluster(&self) {
        let (cluster, end) = (&self.scene.cluster, if self.is_v5 { "0.* true" } else { "0.*" });
        let addresses = [cluster.address(), cluster.ip(1), cluster.ip(2), cluster.ip(3)];
        let row = |(id, ip)| format!("DefaultCluster broker-a {id} {ip}:{BROKER_PORT} V5_3_3 *(0,0ms) * {end}");
        let rows = Vec::from_iter(addresses.into_iter().enumerate().map(row));
        self.shows("clusterList", &Vec::from_iter(rows.iter().map(String::as_str)));

        // Each address answers for the group, of whose sends node 1 has seen under a third.
        wait::for_ok("the totals of all nodes", || {
            let lines = self.lines("clusterList -m");
            let totals =
                Vec::from_iter(after(&lines, "DefaultCluster broker-a ").iter().flat_map(|it| it.parse::<u64>()));
            let holds = matches!(totals[..], [in_before, out_before, in_today, out_today]
                if (101..200u64).contains(&(in_before + in_today)) && out_before + out_today >= 72);
            if holds { Ok(()) } else { Err(lines) }
        });
        let status = ["brokerActive : true", "timerCongestNum : 0", "putTps : *.* *.* *.*", "commitLogDiskRatio : 0.*"];
        let lines = self.shows(&format!("brokerStatus -b {}", self.broker), &status);
        let time = |key| after(&lines, key)[0].parse::<u64>().unwrap();
        assert!(
            (time("bootTimestamp : ") - 60_000..ferrymq_tests::now_ms()).contains(&time("earliestMessageTimeStamp : "))
        );
    }

    fn topic_figures(&self) {
        self.shows("topicList", &["orders", "notes", "%RETRY%shipping"]);
        self.shows("topicList -c", &["DefaultCluster orders shipping", "DefaultCluster orders audit"]);
        self.shows("topicRoute -t orders", &["\"readQueueNums\":2,", &format!("*0:\"{}\"*", self.broker)]);
        self.shows("topicStatus -t orders", &["broker-a 0 0 60 20*", "broker-a 1 0 40 20*"]);
        self.fails("topicStatus -t absent", "CODE: 17");
    }

    fn progress(&self) {
        let totals = |diff, in_flight| match self.is_v5 {
            true => [format!("Consume Diff Total: {diff}"), format!("Consume Inflight Total: {in_flight}")],
            false => [format!("Diff Total: {diff}"), "Consume TPS: *".to_owned()],
        };
        let [diff, in_flight] = totals(40, 10);
        self.shows(
            "consumerProgress -g shipping",
            &[&diff, &in_flight, "orders broker-a 0 60 *", "orders broker-a 1 40 *"],
        );

        let ([diff, in_flight], pull) = (totals(80, 25), || self.scene.pull_as_audit());
        let first = if self.is_v5 { "orders broker-a 0 60 20 40 25 20*" } else { "orders broker-a 0 60 20 40 20*" };
        let rows = [&diff, &in_flight, first, "orders broker-a 1 40 0 40 *N/A"];
        self.shows_after(pull, "consumerProgress -g audit", &rows);

        self.shows("consumerProgress -g billing -s true", &["notes broker-a 0 1 1 127.0.0.1 0 *"]);
        let groups =
            ["shipping 1 V5_0_0 * 40", "audit 0 OFFLINE * 80", "billing 1 * PUSH CLUSTERING * 0", "mail 1 * 0"];
        self.shows("consumerProgress", &groups);
        self.shows("statsAll -t orders", &["orders shipping 40 *", "orders audit 80 *"]);
    }

    fn clients(&self) {
        let billing = format!("127.0.0.1@{}*", self.scene.billing.name());
        let lines = [&*format!("{billing} JAVA *"), "notes memo || todo", "ConsumeType: CONSUME_PASSIVELY"];
        self.shows("consumerConnection -g billing", &lines);
        let kind = if self.is_v5 { "ConsumeType: CONSUME_POP" } else { "ConsumeType: CONSUME_ACTIVELY" };
        self.shows("consumerConnection -g shipping", &["*@* 127.*:* JAVA V5_0_0", "orders red", kind]);
        self.fails("consumerConnection -g audit", "CODE: 206");

        self.shows("producerConnection -g shop -t notes", &["0001 127.0.0.1@producer-* JAVA *"]);
        self.shows("producerConnection -g notes -t notes", &["0001 *@* JAVA V5_0_0"]);

        let summary = ["Same subscription in the same group of consumer", "Rebalance OK"];
        let lines = self.shows("consumerStatus -g billing", &summary);
        // Only the client knows this, and it is on another node.
        let command = format!("consumerStatus -g billing -i {}", client_id(&lines));
        self.shows(&command, &["*PROP_THREADPOOL_CORE_SIZE*", "notes broker-a 0 ProcessQueueInfo *commitOffset=1,*"]);
        let lines = self.shows("consumerStatus -g shipping", &summary);
        self.shows(&format!("consumerStatus -g shipping -i {}", client_id(&lines)), &["*Topic: orders *red"]);
    }

    fn lookups(&self) {
        let (id, offset_id) = (&self.scene.note.msg_id, self.scene.note.offset_msg_id.as_ref().unwrap());
        let consumed = "*consumerGroup=billing, trackType=CONSUMED,*";
        let found = ["Topic: notes", "Tags: [memo]", "Keys: [note-1]", "Queue Offset: 0", consumed];
        let topic = if self.is_v5 { " -t notes" } else { "" };
        for command in [
            format!("queryMsgById -i {offset_id}{topic}"),
            format!("queryMsgByUniqueKey -t notes -i {id}"),
            "queryMsgByOffset -t notes -b broker-a -i 0 -o 0".to_owned(),
        ] {
            // The tool chooses this path itself.
            let path = after(&self.shows(&command, &found), "Message Body Path: ").concat();
            assert_eq!(fs::read_to_string(&path).unwrap(), "buy milk");
            fs::remove_file(path).unwrap();
        }
        self.shows("queryMsgByKey -t notes -k note-1", &[&format!("{id} 0 0*")]);
        // This is how the dashboard browses.
        let lines = self.shows("printMsg -t orders -b 1", &["MSGID: *003B *BODY: ten bytes.", "MSGID: *0063 *"]);
        assert_eq!(lines.iter().filter(|line| line.starts_with("MSGID: ")).count(), 100);
    }

    fn export(&self) {
        let folder = self.scene.cluster.sandbox().folder("export");
        self.shows(&format!("exportMetadata -c DefaultCluster -f {}", folder.display()), &["export * success"]);
        let exported: Value = serde_json::from_slice(&fs::read(folder.join("metadata.json")).unwrap()).unwrap();
        let topics = exported["topicConfigTable"].as_object().unwrap();
        assert_eq!(Vec::from_iter(topics.keys()), ["notes", "orders"]);
        assert_eq!(topics["orders"]["readQueueNums"], 2);
        assert_eq!(exported["subscriptionGroupTable"]["shipping"]["retryMaxTimes"], 16, "{exported}");
    }

    fn changes(&self) {
        let (cluster, sender) = (&self.scene.cluster, Sender::to(&self.scene.cluster, 2));
        self.shows("updateTopic -c DefaultCluster -t scratch", &["create topic to * success."]);
        wait::for_value("the queues", Some(8), || {
            Some(cluster.name_port(3).route("scratch")?.queue_datas[0].write_queue_nums)
        });
        sender.ask(exact_topic("scratch", 8));
        sender.ask_all((0..5).map(|number| message("scratch", 0, number, "")));

        self.shows("updateSubGroup -c DefaultCluster -g trial -r 3", &["create subscription group to * success."]);
        self.shows("getConsumerConfig -g trial", &["retryMaxTimes = 3"]);
        sender.ask(Raw::offset_request("trial", "scratch", 0, 2));
        for (time, offset) in [("now", 5), ("1", 0)] {
            self.shows(&format!("resetOffsetByTime -g trial -t scratch -s {time}"), &[&format!("broker-a 0 {offset}")]);
            assert_eq!(sender.raw.committed("trial", "scratch", 0), Some(offset));
        }
        if self.is_v5 {
            self.shows(
                "setConsumeMode -c DefaultCluster -t scratch -g trial -m POP",
                &["set consume mode to * success."],
            );
            let query = json!({"topic": "scratch", "consumerGroup": "trial", "clientId": "c", "strategyName": "AVG"});
            let heartbeat = json!({"clientID": "c", "consumerDataSet": [{"groupName": "trial"}]});
            sender.ask(Frame::request(request::HEART_BEAT).with_body(heartbeat.to_string()));
            let answer = sender.ask(Frame::request(request::QUERY_ASSIGNMENT).with_body(query.to_string()));
            assert!(format!("{:?}", Assignments::decode(&answer.body).unwrap()).contains("Pop"), "{answer:?}");
            sender.ask(Frame::request(request::UNREGISTER_CLIENT).with("clientID", "c").with("consumerGroup", "trial"));
        }

        self.shows("deleteSubGroup -c DefaultCluster -g trial", &["delete subscription group [trial] *success."]);
        let groups = sender.ask(Frame::request(request::GET_ALL_SUBSCRIPTIONGROUP_CONFIG));
        assert!(!String::from_utf8_lossy(&groups.body).contains("trial"));
        for _repeated in 0..2 {
            self.shows(
                "deleteTopic -c DefaultCluster -t scratch",
                &["delete topic [scratch] from NameServer success."],
            );
        }
        wait::until("the route to go", || cluster.name_port(3).route("scratch").is_none());
    }

    fn settings(&self) {
        let (cluster, sender) = (&self.scene.cluster, Sender::to(&self.scene.cluster, 3));
        let value = || {
            let list =
                cluster.name_port(3).call(Frame::request(request::GET_KVLIST_BY_NAMESPACE).with("namespace", "shop"));
            KeyValues::decode(&list.body).ok()?.table.remove("colour")
        };
        self.shows("updateKvConfig -s shop -k colour -v red", &["*success."]);
        wait::for_value("the value", Some("red".to_owned()), value);
        self.shows("deleteKvConfig -s shop -k colour", &["*success."]);
        wait::for_value("the value", None, value);

        for (permission, code) in [(4, response::SERVICE_NOT_AVAILABLE), (6, response::SUCCESS)] {
            let broker = &self.broker;
            self.shows(&format!("updateBrokerConfig -b {broker} -k brokerPermission -v {permission}"), &["*success*"]);
            self.shows("getBrokerConfig -c DefaultCluster", &[&format!("brokerPermission = {permission}")]);
            wait::for_value("the answer to a send", (code, permission == 4), || {
                let answer = sender.raw.call(message("DefaultCluster_REPLY_TOPIC", 0, 0, ""));
                (answer.code, answer.remark.is_some_and(|remark| remark.contains("read-only")))
            });
        }
    }

    /// `access::mqadmin` has their rules. Here, what one node is told holds on another.
    fn users(&self) {
        let cluster = &self.scene.cluster;
        let [one, other] = [1, 3].map(|node| format!("-b {}:{BROKER_PORT}", cluster.ip(node)));
        let change = |command: &str, query: &str, row: &str| {
            self.shows_after(|| drop(self.lines(&format!("{command} {one}"))), &format!("{query} {other}"), &[row]);
        };
        change(
            &format!("createUser -u clerk -p {}", Caller::user("clerk").secret()),
            "getUser -u clerk",
            "clerk *enable",
        );
        change("updateUser -u clerk -s disable", "listUser", "clerk *Normal disable");
        let rule = "-s User:clerk -r Topic:orders -d Allow -a";
        change(&format!("createAcl {rule} Pub"), "getAcl -s User:clerk", "User:clerk Custom Topic:orders [Pub] *");
        change(&format!("updateAcl {rule} Sub"), "listAcl", "User:clerk Custom Topic:orders [Sub] *");
        for (command, query) in [("deleteAcl -s User:clerk", "listAcl"), ("deleteUser -u clerk", "listUser")] {
            wait::until(command, || {
                self.lines(&format!("{command} {one}"));
                !self.shows(&format!("{query} {other}"), &[]).iter().any(|line| line.contains("clerk"))
            });
        }
    }
}

/// Of the first row that `consumerStatus` prints.
fn client_id(lines: &[String]) -> &str {
    let row = lines.iter().find(|line| line.contains('@')).expect("a client is listed");
    row.split(' ').nth(1).unwrap()
}
