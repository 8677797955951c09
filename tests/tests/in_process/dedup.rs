//! With `dedup.window`, a resend gets the first result and stores nothing.

use ferrymq_client::requests;
use ferrymq_tests::frames::position;
use ferrymq_tests::property;
use ferrymq_wire::Frame;

use crate::harness::in_process;
use crate::harness::load::{kill_leader_during, order, send_all};

/// Returns the queue, the offset and the position that a send was acknowledged with.
fn result(answer: &Frame) -> (u32, u64, u64) {
    (answer.fields.require("queueId").unwrap(), answer.fields.require("queueOffset").unwrap(), position(answer))
}

#[test]
fn the_next_leader_knows_what_was_sent() {
    const COUNT: u64 = 2032;
    let cluster = in_process().start();
    cluster.raw().ask(requests::create_topic("orders", 4).with("attributes", "+dedup.window=1h"));
    let first_send = |number| order(number, number as u32 % 4, "");

    let mut firsts = send_all(&cluster, 0..1000, &first_send);
    firsts.extend(kill_leader_during(&cluster, 1000..1032, &first_send).1);
    cluster.wait_ready();
    firsts.extend(send_all(&cluster, 1032..COUNT, &first_send));
    // A client chooses the next queue for a resend.
    let resends = send_all(&cluster, 0..COUNT, &|number| order(number, (number as u32 + 1) % 4, ""));

    for (number, first) in &firsts {
        assert_eq!(result(&resends[number]), result(first));
    }
    let stored = cluster.assert_replicas_agree("orders");
    for (number, resend) in &resends {
        let (queue, offset, _) = result(resend);
        assert_eq!(property(&stored.0[&(queue, offset)], "n"), Some(&*number.to_string()));
    }
    stored.assert_holds_once(0..COUNT);
}
