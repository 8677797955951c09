//! Each check rejects a sound history after one small change.

use super::*;
use crate::history::{Bounds, OffsetCall, Outcome, Sighting};

const TIMER: usize = 2;
const HALF: usize = 3;

/// Two messages, a timer and a transaction land at offsets 0 to 3. The first has expired by the end.
fn sound() -> History {
    let send = |id: u64, kind, offset| Send {
        kind,
        offset,
        connection: id,
        began: 10 * id + 1,
        outcome: Outcome::Done(10 * id + 2),
        decided: Some(40),
        ..Send::default()
    };
    let sighting = |id: u64| Sighting {
        id: Some(id as usize),
        slot: (0, id),
        position: id,
        stored: 1000 * id,
        at: 50 + id,
        millis: 1000 * id,
    };
    let call = |is_commit, value, began| OffsetCall { is_commit, value, began, outcome: Outcome::Done(began + 1) };
    History {
        sends: vec![
            send(0, Kind::Plain, Some(0)),
            send(1, Kind::Plain, Some(1)),
            send(2, Kind::Timer { due: 2000, is_relative: false }, None),
            send(3, Kind::Half { commit: true }, None),
        ],
        sightings: (0..4).map(sighting).collect(),
        bounds: vec![Bounds { queue: 0, start: 1, end: 4, began: 60, ended: 61, millis: 5000 }],
        offset_calls: vec![call(false, 0, 1), call(true, 7, 3), call(true, 8, 5), call(false, 8, 7)],
        leases: vec![((0, 0), 70)],
        acks: [((0, 0), 71)].into(),
        retention_millis: 4500,
        ..History::default()
    }
}

type Change = fn(&mut History);

fn verdict(change: Change) -> Verdict {
    let mut history = sound();
    change(&mut history);
    check(&history)
}

#[test]
fn each_anomaly_is_named() {
    let cases: &[(&str, Change)] = &[
        ("lost write", |it| _ = it.sightings.remove(1)),
        ("lost write", |it| _ = it.sightings.remove(TIMER)),
        ("lost write", |it| _ = it.sightings.remove(HALF)),
        ("inconsistent offset", |it| it.sends[1].offset = Some(0)),
        ("duplicate", |it| it.sightings.push(Sighting { slot: (0, 4), ..it.sightings[TIMER] })),
        ("divergence", |it| it.sightings.push(Sighting { position: 9, ..it.sightings[1] })),
        ("phantom", |it| it.sightings[1].id = None),
        ("phantom", |it| it.offset_calls[3].value = 9),
        ("phantom", |it| it.offset_calls[2].outcome = Outcome::Refused),
        ("aborted read", |it| it.sends[1].outcome = Outcome::Refused),
        ("aborted read", |it| it.sends[TIMER].recall = Some(Outcome::Done(30))),
        ("aborted read", |it| it.sends[HALF].kind = Kind::Half { commit: false }),
        ("aborted read", |it| it.sends[HALF].decided = Some(99)),
        ("two outcomes", |it| it.sends[HALF].is_overruled = true),
        ("early timer", |it| it.sightings[TIMER].millis -= 1),
        ("early timer", |it| it.sends[TIMER].due = Some(2001)),
        ("send order", |it| it.sends[0].began = 13),
        ("send order", |it| (it.sends[0].began, it.sends[0].connection) = (12, 1)),
        ("early expiry", |it| it.bounds[0].start = 2),
        ("early expiry", |it| it.stops.push(0..it.bounds[0].millis)),
        ("early expiry", |it| (it.keeps_unconsumed, it.offset_calls, it.leases) = (true, Vec::new(), Vec::new())),
        ("stale read", |it| it.bounds[0].end = 3),
        ("stale read", |it| it.offset_calls[3].value = 7),
        ("stale read", |it| it.offset_calls[3].value = 0),
        ("delivery after ack", |it| it.leases.push(((0, 0), 72))),
    ];
    for (number, (name, change)) in cases.iter().enumerate() {
        let verdict = verdict(*change);
        assert!(verdict.as_ref().is_err_and(|anomaly| anomaly.starts_with(name)), "case {number}: {verdict:?}");
    }
    assert!(check_enough(&sound()).is_err_and(|anomaly| anomaly.starts_with("too little")));
}

#[test]
fn what_a_client_cannot_know_may_go_either_way() {
    let cases: &[Change] = &[
        |_| {},
        |it| _ = it.sightings.remove(0),
        |it| it.sends[TIMER].outcome = Outcome::Unknown,
        |it| it.sends[it.sightings.remove(TIMER).slot.1 as usize].recall = Some(Outcome::Unknown),
        |it| (it.offset_calls[1].outcome, it.offset_calls[3].value) = (Outcome::Unknown, 7),
    ];
    for (number, change) in cases.iter().enumerate() {
        assert_eq!(verdict(*change), Ok(()), "case {number}");
    }
}
