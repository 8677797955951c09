//! Many numbered sends at once, in place of a stock producer's threads.

use std::collections::BTreeMap;
use std::ops::Range;
use std::time::Duration;

use ferrymq_tests::{Cluster, NodeId, Raw, runtime};
use ferrymq_wire::{Frame, response};

/// [`send_all`] sends so many at once and then pauses, which comes to about 2,000 a second.
const BURST: usize = 100;
const BURST_PAUSE: Duration = Duration::from_millis(40);

/// Returns a send to a queue of `orders`, with the number and an id among its properties. `more` gives further ones, as
/// in `DELAY=1 TAGS=new`.
pub fn order(number: u64, queue: u32, more: &str) -> Frame {
    let properties = format!("n={number} UNIQ_KEY=o-{number} {more}").replace('=', "\x01").replace(' ', "\x02");
    Raw::send_request("orders", queue, format!("order {number:058}")).with("properties", properties)
}

/// Starts a send for each number, and returns the wait for those that are acknowledged, with their responses. None is
/// sent twice.
pub fn start_sends(
    raw: &Raw,
    numbers: Range<u64>,
    send: &dyn Fn(u64) -> Frame,
) -> impl FnOnce() -> BTreeMap<u64, Frame> + use<> {
    let calls = Vec::from_iter(numbers.map(|number| (number, raw.start_call(send(number)))));
    || {
        let answers = calls.into_iter().filter_map(|(number, answer)| Some((number, answer().ok()?)));
        answers.filter(|(_, answer)| answer.code == response::SUCCESS).collect()
    }
}

/// Sends each number once, asserts that all are acknowledged, and returns the responses.
#[track_caller]
pub fn send_all(cluster: &Cluster, numbers: Range<u64>, send: &dyn Fn(u64) -> Frame) -> BTreeMap<u64, Frame> {
    let (raw, mut answers) = (cluster.raw(), BTreeMap::new());
    for first in numbers.clone().step_by(BURST) {
        answers.extend(start_sends(&raw, first..numbers.end.min(first + BURST as u64), send)());
        runtime::sleep(BURST_PAUSE);
    }
    assert_eq!(answers.len(), numbers.count(), "not every send was acknowledged");
    answers
}

/// Kills the leader while the sends of `numbers` are on their way, one more in each millisecond, so that its death
/// finds one at every stage. Returns that node, and the responses to those that were acknowledged.
pub fn kill_leader_during(
    cluster: &Cluster,
    numbers: Range<u64>,
    send: &dyn Fn(u64) -> Frame,
) -> (NodeId, BTreeMap<u64, Frame>) {
    let (leader, raw, mut waits) = (cluster.leader(), cluster.raw(), Vec::new());
    for number in numbers {
        waits.push(start_sends(&raw, number..number + 1, send));
        runtime::sleep(Duration::from_millis(1));
    }
    cluster.kill(&[leader]);
    (leader, waits.into_iter().flat_map(|wait| wait()).collect())
}
