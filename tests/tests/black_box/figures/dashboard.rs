//! The calls of RocketMQ's dashboard, through the library that it makes them with.

use ferrymq_tests::{BROKER_PORT, MqAdmin, wait};
use serde_json::{Value, json};

use super::scene::Scene;

struct Dashboard<'a> {
    scene: &'a Scene,
    library: &'a MqAdmin,
    broker: String,
}

pub fn check(scene: &Scene, library: &MqAdmin) {
    let dashboard = Dashboard { scene, library, broker: format!("{}:{BROKER_PORT}", scene.cluster.address()) };
    dashboard.each_minute();
    dashboard.pages();
    dashboard.resend();
}

impl Dashboard<'_> {
    #[track_caller]
    fn call(&self, method: &str, arguments: Value) -> Value {
        self.call_until(method, arguments, |_| true)
    }

    /// A node that is slow to answer is left out of the figures for that once.
    #[track_caller]
    fn call_until(&self, method: &str, arguments: Value, holds: impl Fn(&Value) -> bool) -> Value {
        wait::for_ok(&format!("{method} of {arguments} to be as expected"), || {
            match self.library.try_call(method, arguments.clone()) {
                Ok(answer) if holds(&answer) => Ok(answer),
                other => Err(other),
            }
        })
    }

    fn each_minute(&self) {
        let addresses = |info: &Value| info["brokerAddrTable"]["broker-a"]["brokerAddrs"].as_object().cloned();
        let info =
            self.call_until("examineBrokerClusterInfo", json!([]), |it| addresses(it).is_some_and(|it| it.len() == 4));
        self.scene.pull_as_audit();
        for address in addresses(&info).unwrap().values() {
            self.call_until("fetchBrokerRuntimeStats", json!([address]), |stats| {
                let rates = stats["table"]["getTotalTps"].as_str().unwrap().split(' ');
                matches!(Vec::from_iter(rates.map(|it| it.parse::<f64>().unwrap()))[..], [_, _, longest] if longest > 0.0)
            });
        }
        let groups = self.call("queryTopicConsumeByWho", json!(["orders"]));
        let mut groups: Vec<String> = serde_json::from_value(groups["groupList"].clone()).unwrap();
        groups.sort();
        assert_eq!(groups, ["audit", "shipping"]);

        let sum = |stats: &Value| stats["statsDay"]["sum"].as_u64().unwrap();
        let sent = self.call_until("viewBrokerStatsData", json!([self.broker, "TOPIC_PUT_NUMS", "orders"]), |stats| {
            self.scene.orders_sent.contains(&sum(stats))
        });
        assert!(sent["statsHour"]["tps"].as_f64() > Some(0.0) && sent["statsDay"]["avgpt"] == 1.0, "{sent}");
        self.call_until("viewBrokerStatsData", json!([self.broker, "GROUP_GET_NUMS", "orders@audit"]), |stats| {
            sum(stats) >= 50 && stats["statsDay"]["avgpt"] == 25.0
        });
    }

    fn pages(&self) {
        let topics = self.call("getAllTopicConfig", json!([self.broker, 10_000]));
        assert_eq!(topics["topicConfigTable"]["orders"]["writeQueueNums"], 2, "{topics}");
        let groups = self.call("getAllSubscriptionGroup", json!([self.broker, 10_000]));
        assert_eq!(groups["subscriptionGroupTable"]["mail"]["consumeEnable"], true, "{groups}");
        assert_eq!(self.call("getBrokerConfig", json!([self.broker]))["brokerName"], "broker-a");

        let stats = self.call("examineConsumeStats", json!(["shipping"]));
        let queues = stats["offsetTable"].as_array().unwrap();
        let sum = |field: &str| queues.iter().map(|pair| pair[1][field].as_u64().unwrap()).sum::<u64>();
        assert_eq!((sum("brokerOffset"), sum("consumerOffset")), (100, 60));
    }

    fn resend(&self) {
        let resend = |group: &str| {
            let members = self.call("examineConsumerConnectionInfo", json!([group]));
            json!([group, members["connectionSet"][0]["clientId"], "notes", self.scene.note.msg_id])
        };
        let counts = || [self.scene.billing.deliveries().len(), self.scene.mail.deliveries().len()];
        let before = counts();
        for group in ["billing", "mail"] {
            assert_eq!(self.call("consumeMessageDirectly", resend(group))["consumeResult"], "CR_SUCCESS");
        }
        wait::until("both listeners to get the note again", || {
            counts().iter().zip(before).all(|(now, then)| *now > then)
        });
        assert_eq!(self.scene.mail.deliveries().pop().unwrap().text.as_deref(), Some("buy milk"));

        let to_simple_consumer = resend("shipping");
        wait::for_ok("a refusal", || {
            match self.library.try_call("consumeMessageDirectly", to_simple_consumer.clone()) {
                Err(failure) if failure.text.contains("only a push consumer") => Ok(()),
                other => Err(other),
            }
        });
    }
}
