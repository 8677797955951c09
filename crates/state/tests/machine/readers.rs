//! Reads take no lock that apply waits for across a command, and must still never see a gap.

use std::ops::ControlFlow;
use std::thread;

use ferrymq_model::{Position, QueueOffset, Timestamp, digest};
use ferrymq_state::State;
use ferrymq_state::pb::command::Kind;

use crate::replica::{Command, Replica};

const MESSAGES: u64 = 600;
/// The keys of each message, which are enough to seal two runs of the key index on the way.
const KEYS_EACH: u32 = 500;
const FLUSH_EVERY: u64 = 40;

/// The message at offset 0 is in entry 2.
fn position(offset: u64) -> Position {
    Position::new(offset + 2, 0).unwrap()
}

/// Checks the newest messages, and returns how many the queue held.
fn check_the_newest(state: &State) -> u64 {
    let topic = state.catalog().topic("orders").unwrap();
    let end = state.bounds(topic.queue(0)).unwrap().end;
    let Some(newest) = end.0.checked_sub(1) else { return 0 };
    assert_eq!(state.slots(topic.queue(0), QueueOffset(newest)..end).unwrap()[0].placement.position, position(newest));
    // The entry of the newest message may not be fully applied yet.
    if let Some(offset) = newest.checked_sub(1) {
        let (digest, times) = (digest::short(&offset.to_string()), Timestamp(0)..=Timestamp::MAX);
        assert_eq!(state.find_digest(topic.id, digest, &times, ControlFlow::Break).unwrap(), Some(position(offset)));
        assert_eq!(state.placement(position(offset)).unwrap().unwrap().offset, Some(QueueOffset(offset)));
    }
    end.0
}

#[test]
fn a_reader_beside_applies_and_flushes_finds_all_that_the_bounds_promise() {
    let mut replica = Replica::new();
    replica.apply(Timestamp(0), &[Command::put_topic("orders", 1)]);
    let state = replica.machine().state().clone();
    let writer = thread::spawn(move || {
        let mut flush = thread::spawn(replica.start_flush());
        for offset in 0..MESSAGES {
            let mut send = Command::send("orders", &[offset]);
            let Kind::Append(append) = &mut send.kind else { unreachable!() };
            append.messages[0].keys = (0..KEYS_EACH).collect();
            replica.apply(Timestamp(offset), &[send]);
            if offset % FLUSH_EVERY == 0 {
                flush.join().unwrap().unwrap();
                flush = thread::spawn(replica.start_flush());
            }
        }
        flush.join().unwrap().unwrap();
        replica
    });
    let mut seen = 0;
    while !writer.is_finished() {
        let count = check_the_newest(&state);
        assert!(count >= seen, "the end went back from {seen} to {count}");
        seen = count;
    }
    drop(state);
    assert_eq!(check_the_newest(writer.join().unwrap().state()), MESSAGES);
}
