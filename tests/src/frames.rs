//! Short forms of the remoting requests and answers that many tests use.

use ferrymq_client::requests;
use ferrymq_wire::record::Record;
use ferrymq_wire::{Frame, request, response};

use crate::Raw;

/// The properties of a half message of the producer group `raw`.
pub const HALF: &str = "TRAN_MSG\x01true\x02PGROUP\x01raw\x02";
/// The properties of a timer that fires only when a test steps the clocks.
pub const IN_FIVE_HOURS: &str = "TIMER_DELAY_SEC\x0118000\x02";
/// A position is its entry's index, shifted by this.
pub const PLACE_BITS: u32 = 18;

/// Returns a send to the first queue.
pub fn send(topic: &str, body: &str, properties: &str) -> Frame {
    Raw::send_request(topic, 0, body.to_owned()).with("properties", properties)
}

/// Returns a send to the first queue, whose number [`Replica::numbers`](crate::Replica::numbers) finds.
pub fn numbered(topic: &str, number: u64, bytes: usize) -> Frame {
    Raw::send_request(topic, 0, vec![b'x'; bytes]).with("properties", format_args!("n\x01{number}"))
}

/// Returns the commit of a half message, given the response to its send.
pub fn commit(half: &Frame) -> Frame {
    requests::end_transaction("raw", position(half), true)
}

/// Returns the position in a send's response, which is the last 16 digits of its id.
pub fn position(sent: &Frame) -> u64 {
    let id: String = sent.fields.require("msgId").unwrap();
    u64::from_str_radix(&id[id.len() - 16..], 16).unwrap()
}

pub fn bodies(records: Vec<Record>) -> Vec<String> {
    records.into_iter().map(|record| String::from_utf8(record.body.into()).unwrap()).collect()
}

pub fn fill(raw: &Raw, topic: &str, queue: u32, count: usize) {
    (0..count).for_each(|_| drop(raw.ask(Raw::send_request(topic, queue, "filler"))));
}

/// Returns the indexes of the successes. Every other answer must be "busy", with these words.
#[track_caller]
pub fn accepted(answers: impl IntoIterator<Item = Frame>, words: &str) -> Vec<u64> {
    let mut indexes = Vec::new();
    for (index, answer) in (0..).zip(answers) {
        match answer.code {
            response::SUCCESS => indexes.push(index),
            _ => assert_refusal(&answer, response::SERVICE_NOT_AVAILABLE, words),
        }
    }
    indexes
}

#[track_caller]
pub fn assert_refusal(answer: &Frame, code: i32, words: &str) {
    assert_names(answer, words);
    assert_eq!(answer.code, code, "{:?}", answer.remark);
}

#[track_caller]
pub fn assert_names(answer: &Frame, words: &str) {
    let remark = answer.remark.as_deref().unwrap_or_default();
    assert!(answer.code != response::SUCCESS && remark.contains(words), "no {words:?} in {}: {remark}", answer.code);
}

/// Looks a message up by the position in the response to its send, and returns its body.
pub fn view(raw: &Raw, sent: &Frame) -> Option<String> {
    let answer = raw.call(Frame::request(request::VIEW_MESSAGE_BY_ID).with("offset", position(sent)));
    (answer.code == response::SUCCESS).then(|| bodies(Record::decode_all(answer.body).unwrap()).remove(0))
}
