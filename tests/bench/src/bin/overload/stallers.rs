//! Clients that make a node hold memory, and then do nothing.

use std::rc::Rc;

use ferrymq_net::tls::Stream;
use ferrymq_tests::Raw;
use tokio::io::AsyncWriteExt;
use tokio::task::spawn_local;
use tokio::time::{Instant, sleep_until, timeout_at};

use crate::ledger::Ledger;
use crate::senders::{encoded, read_answers, set_opaque};

const PULLS: usize = 4;
const PULL_BYTES: usize = 1 << 20;
const UNFINISHED_BYTES: usize = 4 << 20;

/// Stores enough for the largest answer to a pull.
pub fn fill(raw: &Raw, topic: &str) {
    (0..16).for_each(|_| _ = raw.ask(Raw::send_request(topic, 0, vec![b'x'; PULL_BYTES / 16])));
}

pub async fn pull_and_never_read(mut streams: Vec<Stream>, topic: &str, end: Instant, ledger: &Ledger) {
    let pulls = encoded(Raw::pull_request(topic, 0, 0).with("maxMsgBytes", PULL_BYTES)).repeat(PULLS);
    for stream in &mut streams {
        ledger.offer(PULLS as u64);
        if let Ok(Ok(())) = timeout_at(end, stream.write_all(&pulls)).await {
            (0..PULLS).for_each(|_| _ = ledger.next_number());
        }
    }
    sleep_until(end).await;
    streams
        .iter()
        .filter(|stream| stream.socket().is_some_and(|socket| socket.peer_addr().is_err()))
        .for_each(|_| ledger.note_dropped());
}

pub async fn leave_unfinished(streams: Vec<Stream>, topic: &str, end: Instant, ledger: &Rc<Ledger>) {
    let frame = encoded(Raw::send_request(topic, 0, vec![b'x'; UNFINISHED_BYTES]));
    for (stream, sends_half) in streams.into_iter().zip([true, false].into_iter().cycle()) {
        let (mut body, ledger) = (frame.clone(), ledger.clone());
        let mut head = body.split_to(frame.len() - UNFINISHED_BYTES).to_vec();
        ledger.offer(1);
        set_opaque(&mut head, ledger.next_number());
        spawn_local(async move {
            let (input, mut output) = tokio::io::split(stream);
            let parts = if sends_half { [&head[..], &body[..UNFINISHED_BYTES / 2]] } else { [&head[..4], &[]] };
            let writing = async {
                output.write_all(parts[0]).await?;
                output.write_all(parts[1]).await
            };
            _ = tokio::join!(read_answers(input, &ledger), timeout_at(end, writing));
        });
    }
    sleep_until(end).await;
}
