//! Times every command on the state machine, at the limits in `docs/limits.md`. An argument picks the commands whose
//! names contain it.

mod bed;
mod catalog;
mod clients;
mod consumption;
mod messages;

use std::mem::discriminant;
use std::time::Duration;

use ferrymq_state::pb;
use ferrymq_state::pb::command::Kind;
use prost::Message;
use prost::encoding::{WireType, encode_key};

use crate::bed::{Report, Row};

/// The server's allocator. The C library's can take hundreds of milliseconds to tidy up after a flush.
#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

const TARGET: Duration = Duration::from_millis(50);

/// Finds the case that times a command. A command without a case does not compile.
fn case_of(kind: &Kind) -> fn(&mut Report) {
    use Kind::*;
    match kind {
        Append(_) => messages::appends,
        Release(_) | Recall(_) | Carry(_) | AbandonBodies(_) => messages::timers,
        Resolve(_) | Check(_) | Checked(_) => messages::transactions,
        Redrive(_) => messages::redrives,
        Trim(_) => messages::trims,
        Keep(_) | NoteBroadcasts(_) => messages::keeps,
        Retime(_) => messages::rewinds,

        Commit(_) | Resume(_) => consumption::commits,
        Reset(_) | Step(_) => consumption::resets,
        Lock(_) | Unlock(_) => consumption::locks,
        Lease(_) | Ack(_) | Extend(_) | Bury(_) => consumption::leases,
        Subscribe(_) | Sweep(_) => consumption::lite_topics,

        Join(_) | Leave(_) | Unregister(_) | Detach(_) | ExpireClients(_) => clients::clients,

        PutTopic(_) | DeleteTopic(_) | RetireQueues(_) | Introduce(_) => catalog::topics,
        PutConsumerGroup(_) | DeleteConsumerGroup(_) | SetConsumeMode(_) => catalog::consumer_groups,
        ChangeDocument(_) | SetReadOnly(_) | SetNeighbours(_) | Restored(_) => catalog::settings,
    }
}

/// Lists an empty command of each kind, found by trying the field numbers.
fn kinds() -> impl Iterator<Item = Kind> {
    (1..1000).filter_map(|field| {
        let mut bytes = Vec::new();
        encode_key(field, WireType::LengthDelimited, &mut bytes);
        bytes.push(0);
        pb::Command::decode(&bytes[..]).ok()?.kind
    })
}

fn name_of(kind: &Kind) -> String {
    format!("{kind:?}").chars().take_while(char::is_ascii_alphabetic).collect()
}

fn main() {
    let (wanted, mut report) = (std::env::args().nth(1).unwrap_or_default(), Report::default());
    let kinds = Vec::from_iter(kinds().filter(|kind| name_of(kind).contains(&wanted)));
    println!("| Command | Case | Entries | Slowest entry, ms |\n|---|---|--:|--:|");
    for kind in &kinds {
        let printed = report.rows.len();
        if !report.timed.contains(&discriminant(kind)) {
            case_of(kind)(&mut report);
        }
        assert!(report.timed.contains(&discriminant(kind)), "the case for {} does not time it", name_of(kind));
        for Row { kind, case, entries, slowest } in &report.rows[printed..] {
            let name = self::kinds().find(|it| discriminant(it) == *kind).map(|it| name_of(&it)).unwrap_or_default();
            let verdict = if *slowest < TARGET { "" } else { ", a miss" };
            println!("| {name} | {case} | {entries} | {:.1}{verdict} |", slowest.as_secs_f64() * 1000.0);
        }
    }
    let misses = report.rows.iter().filter(|row| row.slowest >= TARGET).count();
    println!("\n{misses} of {} cases have missed the target of {TARGET:?}.", report.rows.len());
}
