//! Readers that lose a race with a trim, a deletion or a restore.

use std::ops::ControlFlow;
use std::thread;

use ferrymq_model::{QueueOffset, Timestamp, digest};
use ferrymq_state::pb::command::Kind;
use ferrymq_state::{Error, State, pb};

use crate::replica::{Command, Replica};

#[test]
fn a_slot_that_has_gone_is_no_damage() {
    let mut replica = Replica::new();
    replica.apply(Timestamp(0), &[Command::put_topic("orders", 1), Command::send("orders", &["old"; 130])]);
    let queue = replica.state().catalog().topic("orders").unwrap().queue(0);
    let is_overtaken = |replica: &Replica, offset| {
        let result = replica.state().slots(queue, QueueOffset(offset)..QueueOffset(offset + 1));
        result.is_err_and(|error| matches!(error, Error::Overtaken) && !error.is_damage())
    };
    replica.apply(Timestamp(0), &[Command::trim(2)]);
    assert!(is_overtaken(&replica, 0) && is_overtaken(&replica, 129));
    replica.apply(Timestamp(0), &[Command::send("orders", &["new"])]);
    assert!(is_overtaken(&replica, 129) && !is_overtaken(&replica, 130));
    replica.apply(Timestamp(0), &[Kind::DeleteTopic(pb::DeleteTopic { name: "orders".to_owned() }).into()]);
    assert!(is_overtaken(&replica, 130));
}

fn read_the_oldest(state: &State) -> Result<(), Error> {
    let Some(topic) = state.catalog().find_topic("orders") else { return Ok(()) };
    let bounds = state.bounds(topic.queue(0))?;
    if !bounds.is_empty() {
        let placement = state.slots(topic.queue(0), bounds.clone())?[0].placement;
        assert!(placement.offset == Some(bounds.start) && placement.location.len == 1, "{placement:?}");
    }
    state.search(topic.queue(0), Timestamp(0))?;
    let times = Timestamp(0)..=Timestamp::MAX;
    state.find_digest(topic.id, digest::short("absent"), &times, ControlFlow::Break).map(drop)
}

#[test]
fn a_reader_beside_trims_deletions_and_restores_never_finds_damage() {
    let mut replica = Replica::new();
    let state = replica.machine().state().clone();
    let writer = thread::spawn(move || {
        let dir = tempfile::tempdir().unwrap();
        for round in 1..=200_u64 {
            let mut send = Command::send("orders", &["m"; 100]);
            let Kind::Append(append) = &mut send.kind else { unreachable!() };
            append.messages[0].keys = (0..4000).collect();
            replica.apply(Timestamp(0), &[Command::put_topic("orders", 1), send]);
            // The floor is far enough behind to leave sealed runs at first, and later so close that the open run is
            // dropped.
            replica.apply(
                Timestamp(0),
                &[Command::trim(replica.end().saturating_sub(if round < 120 { 80 } else { round % 3 }))],
            );
            if round % 30 == 0 {
                replica.apply(Timestamp(0), &[Kind::DeleteTopic(pb::DeleteTopic { name: "orders".to_owned() }).into()]);
            }
            if round % 50 == 0 {
                let copy = dir.path().join(round.to_string());
                replica.flush();
                replica.machine().state().checkpoint(&copy).unwrap();
                replica.restore(&copy);
            }
        }
        replica
    });
    while !writer.is_finished() {
        let result = read_the_oldest(&state);
        assert!(matches!(result, Ok(()) | Err(Error::Overtaken)), "{result:?}");
    }
    drop(state);
    read_the_oldest(writer.join().unwrap().state()).unwrap();
}
