//! What a server has made of a step, without the parts that are its own, such as positions and times.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt::{self, Display};

use ferrymq_wire::Frame;
use ferrymq_wire::record::Record;
use serde_json::{Deserializer, Value};

/// Only the presence of these can be compared.
const OWN_VALUES: [&str; 9] = [
    "1ST_POP_TIME",
    "ORIGIN_MESSAGE_ID",
    "POP_CK",
    "TIMER_DELIVER_MS",
    "TIMER_DEQUEUE_MS",
    "TIMER_ENQUEUE_MS",
    "TIMER_OUT_MS",
    "TRANSACTION_CHECK_TIMES",
    "TRAN_PREPARED_QUEUE_OFFSET",
];

/// The fields that a step reads back after its request, to show what that has changed.
pub const EFFECTS: [&str; 4] = ["end", "stored", "retries", "deadLetters"];

/// Fields by name. Those of the third message, or of queue 2, are named as in `2.offset`.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Answer {
    fields: BTreeMap<String, String>,
    /// Shown, but not compared.
    remark: Option<String>,
}

impl Answer {
    pub fn of(response: &Frame) -> Self {
        Self { remark: response.remark.clone(), ..Self::default() }.with("code", response.code)
    }

    /// With these fields of the response's header.
    pub fn of_fields(response: &Frame, names: &[&str]) -> Self {
        let present = names.iter().filter_map(|name| Some((name, response.fields.get(name)?)));
        present.fold(Self::of(response), |answer, (name, value)| answer.with(name, value))
    }

    /// With these values of the response's body, named by JSON pointers.
    pub fn of_body(response: &Frame, pointers: &[&str]) -> Self {
        let body = json(response);
        let present = pointers.iter().filter_map(|pointer| Some((pointer.rsplit('/').next()?, body.pointer(pointer)?)));
        present.fold(Self::of(response), |answer, (name, value)| answer.with(name, value))
    }

    /// With these values of each queue in the body's `offsetTable`. The empty pointer names the whole value.
    pub fn of_table(response: &Frame, pointers: &[&str]) -> Self {
        let table = offset_table(&String::from_utf8_lossy(&response.body));
        let mut answer = Self::of(response).with_list("queues", table.keys());
        for (queue, value) in &table {
            for pointer in pointers {
                let name = pointer.strip_prefix('/').unwrap_or("offset");
                answer = answer.with(&format!("{queue}.{name}"), value.pointer(pointer).unwrap_or(&Value::Null));
            }
        }
        answer
    }

    pub fn with(mut self, name: &str, value: impl Display) -> Self {
        self.fields.insert(name.to_owned(), value.to_string());
        self
    }

    pub fn without(mut self, name: &str) -> Self {
        self.fields.remove(name);
        self
    }

    pub fn with_list(self, name: &str, values: impl IntoIterator<Item: Display>) -> Self {
        self.with(name, Vec::from_iter(values.into_iter().map(|value| value.to_string())).join(" "))
    }

    pub fn with_messages(mut self, records: &[Record]) -> Self {
        for (index, record) in records.iter().enumerate() {
            let mut set = |name: &str, value: &dyn Display| {
                self.fields.insert(format!("{index}.{name}"), value.to_string());
            };
            set("topic", &record.topic);
            set("queue", &record.queue_id);
            set("offset", &record.queue_offset);
            set("flag", &record.flag);
            set("sysFlag", &record.sys_flag);
            set("born", &record.born_timestamp);
            set("retries", &record.reconsume_times);
            set("hasHalf", &(record.prepared_position != 0));
            set("body", &format_args!("{} (CRC {})", String::from_utf8_lossy(&record.body), record.body_crc));
            let properties = String::from_utf8_lossy(&record.properties);
            for (name, value) in properties.split('\x02').filter_map(|pair| pair.split_once('\x01')) {
                // The ids that a sequence gives have a dash, and those that a server makes have none.
                let is_own = OWN_VALUES.contains(&name) || (name == "UNIQ_KEY" && !value.contains('-'));
                set(name, if is_own { &"set" } else { &value });
            }
        }
        self.with_list("messages", records.iter().map(number))
    }

    pub fn get(&self, name: &str) -> Option<&str> {
        self.fields.get(name).map(String::as_str)
    }

    pub fn number(&self, name: &str) -> Option<u64> {
        self.get(name)?.parse().ok()
    }

    pub fn numbers(&self, name: &str) -> Vec<u32> {
        self.get(name).unwrap_or_default().split(' ').filter_map(|number| number.parse().ok()).collect()
    }

    pub fn code(&self) -> i32 {
        self.number("code").map_or(0, |code| code as i32)
    }

    /// The names of the fields that differ. If the code or a list does, only the effects can still be paired.
    pub fn differences<'a>(&'a self, other: &'a Self) -> Vec<&'a str> {
        let differs = |name: &&str| self.get(name) != other.get(name);
        if let Some(name) = ["code", "messages", "queues"].into_iter().find(differs) {
            return [name].into_iter().chain(EFFECTS.into_iter().filter(differs)).collect();
        }
        let names = BTreeSet::from_iter(self.fields.keys().chain(other.fields.keys()).map(String::as_str));
        names.into_iter().filter(differs).collect()
    }
}

/// The fields of single messages are shown only in the alternate form.
impl Display for Answer {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        let is_whole = out.alternate() || self.get("messages").is_none();
        for (name, value) in self.fields.iter().filter(|(name, _)| is_whole || !name.contains('.')) {
            write!(out, "{name}={value:?} ")?;
        }
        self.remark.iter().try_for_each(|remark| write!(out, "({:.160})", remark.replace('\n', " ")))
    }
}

pub fn json(response: &Frame) -> Value {
    serde_json::from_slice(&response.body).unwrap_or_default()
}

pub fn records(response: &Frame) -> Vec<Record> {
    Record::decode_all(response.body.clone()).expect("the records are malformed")
}

pub fn number(record: &Record) -> u32 {
    let body = String::from_utf8_lossy(&record.body);
    body.split(' ').next().and_then(|number| number.parse().ok()).expect("a body begins with its number")
}

/// The table's keys are objects, so it is not JSON as a whole.
fn offset_table(body: &str) -> BTreeMap<u64, Value> {
    let mut rest = body.split_once(r#""offsetTable":{"#).map_or("", |parts| parts.1);
    let mut next = || {
        let mut values = Deserializer::from_str(rest).into_iter::<Value>();
        let value = values.next()?.ok()?;
        rest = rest[values.byte_offset()..].trim_start_matches([':', ',']);
        Some(value)
    };
    std::iter::from_fn(|| Some((next()?["queueId"].as_u64()?, next()?))).collect()
}
