//! Members of consumer groups, and their pulls.

use ferrymq_tests::Raw;
use ferrymq_wire::Frame;
use ferrymq_wire::request::*;
use serde_json::{Value, json};

use super::{Side, about};
use crate::differential::answer::{Answer, json, records};
use crate::differential::step::{Draft, Filter, Membership, Pull, Queue, retry_topic};

/// The bits of a pull's `sysFlag`.
const COMMITS: i32 = 1;
const MAY_WAIT: i32 = 2;
const HAS_FILTER: i32 = 4;

impl Side {
    pub(super) fn heartbeat(&mut self, client: usize, memberships: &[Membership]) -> Answer {
        let consumers = memberships.iter().map(|Membership { group, topic, filter, version }| {
            let retries = subscription(&retry_topic(group), &Filter::Tags("*".to_owned()), 1);
            json!({
                "groupName": group,
                "consumeType": "CONSUME_PASSIVELY",
                "messageModel": "CLUSTERING",
                "consumeFromWhere": "CONSUME_FROM_LAST_OFFSET",
                "subscriptionDataSet": [subscription(topic, filter, *version), retries],
            })
        });
        let body = json!({ "clientID": self.client_id(client), "consumerDataSet": Vec::from_iter(consumers) });
        Answer::of(&self.call_as(client, Frame::request(HEART_BEAT).with_body(body.to_string())))
    }

    pub(super) fn members(&self, group: &str) -> Answer {
        let response = self.call(Frame::request(GET_CONSUMER_LIST_BY_GROUP).with("consumerGroup", group));
        Answer::of(&response).with_list("members", sorted(&json(&response)["consumerIdList"], ""))
    }

    pub(super) fn connections(&self, group: &str) -> Answer {
        let response = self.call(Frame::request(GET_CONSUMER_CONNECTION_LIST).with("consumerGroup", group));
        let body = json(&response);
        let subscriptions = body["subscriptionTable"].as_object().into_iter().flatten();
        let mut subscriptions = Vec::from_iter(subscriptions.map(|(topic, it)| format!("{topic}:{}", it["subString"])));
        subscriptions.sort();
        Answer::of_body(&response, &["/consumeType", "/messageModel", "/consumeFromWhere"])
            .with_list("members", sorted(&body["connectionSet"], "/clientId"))
            .with_list("subscriptions", subscriptions)
    }

    pub(super) fn pull(&mut self, index: usize, pull: &Pull) -> Answer {
        let Pull { client, group, at, offset, max, filter, commit } = pull;
        let flags = commit.map_or(0, |_| COMMITS) | filter.as_ref().map_or(0, |_| HAS_FILTER);
        let mut request = Raw::pull_request(&at.0, at.1, *offset).with("consumerGroup", group).with("sysFlag", flags);
        if let Some(filter) = filter {
            request = request.with("subscription", filter.text()).with("expressionType", filter.kind());
            // Lite pull consumers name their filters too.
            request.code = [PULL_MESSAGE, LITE_PULL_MESSAGE][index % 2];
        }
        let response = self.call_as(*client, request.with("maxMsgNums", max).with("commitOffset", commit.unwrap_or(0)));
        self.pulled.insert(index, records(&response));
        self.with_stored(pulled(&response), group, at)
    }

    pub(super) fn wake(&mut self, client: usize, group: &str, at: &Queue, draft: &Draft) -> Answer {
        let offset = self.end(at);
        let request = waiting(Raw::pull_request(&at.0, at.1, offset).with("consumerGroup", group));
        let answered = self.client(client).start_call(request);
        // No server shows that it has parked a pull, so a round trip gives it the time to.
        self.call_as(client, about(GET_MAX_OFFSET, at));
        let sent = self.send(at, draft, true);
        let answer = pulled(&answered().expect("a waiting pull got no answer")).with("sendCode", sent.code());
        // The end that a pull names is the old one if the pull did not wait.
        self.with_stored(answer.without("maxOffset").with("end", self.end(at)), group, at)
    }
}

pub(super) fn waiting(pull: Frame) -> Frame {
    pull.with("sysFlag", MAY_WAIT | HAS_FILTER).with("suspendTimeoutMillis", 60_000)
}

/// With the hashes of the tags, which a stock broker filters by.
pub(super) fn subscription(topic: &str, filter: &Filter, version: u32) -> Value {
    let tags = match filter {
        Filter::Tags(tags) if tags != "*" => tags.split("||").map(str::trim).collect(),
        _ => Vec::new(),
    };
    let hash =
        |tag: &&str| tag.encode_utf16().fold(0_i32, |hash, unit| hash.wrapping_mul(31).wrapping_add(unit.into()));
    json!({
        "topic": topic,
        "subString": filter.text(),
        "expressionType": filter.kind(),
        "subVersion": version,
        "codeSet": Vec::from_iter(tags.iter().map(hash)),
        "tagsSet": tags,
    })
}

fn pulled(response: &Frame) -> Answer {
    Answer::of_fields(response, &["nextBeginOffset", "minOffset", "maxOffset", "suggestWhichBrokerId"])
        .with_messages(&records(response))
}

fn sorted<'a>(list: &'a Value, pointer: &str) -> Vec<&'a str> {
    let items = list.as_array().into_iter().flatten();
    let mut texts = Vec::from_iter(items.filter_map(|item| item.pointer(pointer)?.as_str()));
    texts.sort();
    texts
}
