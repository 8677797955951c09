//! Which of RocketMQ's keys stands for which setting. Addresses and replicas are in `network.rs`, and access control
//! and TLS in `access.rs`.

use ferrymq_node::settings::{Settings, Sources};

use super::converter::Converter;
use super::converter::Form::{self, Number, Switch, Text};
use super::outcome::{Assignment, Outcome};
use super::{access, network, properties};

const READ_AND_WRITE: &str = "6";

/// The keys that have a setting of the same meaning.
const COUNTERPARTS: &[(&str, Form, &str)] = &[
    ("brokerClusterName", Text, "cluster"),
    ("autoCreateTopicEnable", Switch, "topic.auto_create"),
    ("autoCreateSubscriptionGroup", Switch, "consumer_group.auto_create"),
    ("fileReservedTime", Number("h"), "retention.age"),
    ("cleanResourceInterval", Number("ms"), "retention.interval"),
    ("mappedFileSizeCommitLog", Number("B"), "segment_size"),
    ("flushConsumeQueueThoroughInterval", Number("ms"), "flush_interval"),
    ("serverChannelMaxIdleTimeSeconds", Number("s"), "idle_timeout"),
    ("channelExpiredTimeout", Number("ms"), "client_timeout"),
    ("waitTimeMillsInSendQueue", Number("ms"), "flow.patience"),
    ("messageDelayLevel", Text, "timer.levels"),
    ("timerMaxDelaySec", Number("s"), "timer.max_delay"),
    ("transactionTimeOut", Number("ms"), "transaction.first_check"),
    ("transactionCheckInterval", Number("ms"), "transaction.check_interval"),
    ("transactionCheckMax", Number(""), "transaction.max_checks"),
];

pub fn convert(text: &str) -> anyhow::Result<Outcome> {
    let mut converter = Converter::new(properties::parse(text))?;
    for &(key, form, setting) in COUNTERPARTS {
        converter.carry(key, form, setting);
    }
    network::name_group(&mut converter);
    if converter.switch("enableShutdownGracefully") == Some(true) {
        converter.carry("shutdownWaitTimeSeconds", Number("s"), "drain_delay");
    }
    let is_exposed = network::carry(&mut converter);
    access::carry(&mut converter, is_exposed);
    if converter.text("brokerPermission", Number("")).is_some_and(|permission| permission != READ_AND_WRITE) {
        converter.require(
            "This broker refuses sends or pulls, and a new group serves both. Before clients connect, make it \
             read-only with `mqadmin updateBrokerConfig -k brokerPermission -v 4`, or use `ferrymq user deny`.",
            [],
        );
    }
    note_costs(&mut converter.outcome);

    // Values that are each valid may still clash, as ports do.
    let Outcome { carried, left_to_do, .. } = &converter.outcome;
    let proposed = left_to_do.iter().flat_map(|step| &step.add);
    if let Err(error) = Settings::load(&sources(carried.iter().map(|it| &it.to).chain(proposed))) {
        converter.require(without_origins(&error), []);
    }
    converter.outcome.carried.sort_by_key(|it| it.line);
    converter.finish()
}

fn note_costs(outcome: &mut Outcome) {
    let loaded = |sources| Settings::load(&sources).map(|(settings, _)| settings.segment_size).ok();
    let given = outcome.carried.iter().map(|it| &it.to).filter(|to| to.setting == "segment_size");
    if loaded(sources(given)) > loaded(Sources::default()) {
        outcome.notes.push(
            "A node writes each segment out ahead of time, and keeps four in reserve. Leave out segment_size to \
             use less disk."
                .to_owned(),
        );
    }
}

pub fn sources<'a>(assignments: impl Iterator<Item = &'a Assignment>) -> Sources {
    Sources { sets: assignments.map(|it| format!("{}={}", it.setting, it.text)).collect(), ..Sources::default() }
}

/// Words an error without its mentions of `--set`, which the operator has not passed.
pub fn without_origins(error: &anyhow::Error) -> String {
    format!("Put this right: {error:#}.").replace(" (--set)", "").replace("--set: ", "").replace('\n', " ")
}
