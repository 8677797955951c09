//! A history, sorted by message.

use std::collections::BTreeMap;

use super::{Findings, Kind as Anomaly};
use crate::history::{Event, Kind, Micros, Op};
use crate::names::{Id, Queue, Topic};

/// An offset in a queue.
pub(super) type QueueOffset = (Queue, u64);

pub(super) struct Index<'a> {
    pub messages: BTreeMap<Id, Story<'a>>,
    /// The first read of each offset.
    pub reads: BTreeMap<QueueOffset, &'a Op>,
}

/// All that happened to one message.
pub(super) struct Story<'a> {
    pub kind: Kind,
    pub sends: Vec<&'a Op>,
    /// Where it was read in the main topic, with the read that ended first.
    pub copies: BTreeMap<QueueOffset, &'a Op>,
    pub dead_letters: BTreeMap<QueueOffset, &'a Op>,
    pub deliveries: Vec<&'a Op>,
    pub recalls: Vec<&'a Op>,
    /// The decisions, each with whether it is a commit.
    pub decisions: Vec<(&'a Op, bool)>,
    pub leases: Vec<Lease<'a>>,
    /// The acks, each with the attempt that it is for.
    pub acks: Vec<(&'a Op, u32)>,
}

#[derive(Clone, Copy)]
pub(super) struct Lease<'a> {
    pub receive: &'a Op,
    pub attempt: u32,
    /// The earliest time at which the lease can have run out.
    pub until: Micros,
}

impl<'a> Story<'a> {
    fn new(kind: Kind) -> Self {
        let (sends, copies, dead_letters, deliveries, recalls, decisions, leases, acks) = Default::default();
        Self { kind, sends, copies, dead_letters, deliveries, recalls, decisions, leases, acks }
    }

    /// The first send that succeeded.
    pub fn acknowledged(&self) -> Option<&'a Op> {
        self.sends.iter().copied().find(|send| send.is_ok())
    }

    /// The acknowledgement, if consumers must get the message.
    pub fn owed(&self) -> Option<&'a Op> {
        let is_void = self.kind == Kind::Half { commit: false } || self.recalls.iter().any(|op| op.may_have_happened());
        self.acknowledged().filter(|_| !is_void)
    }

    /// Returns the operation in which any consumer first had the message.
    pub fn first_sight(&self) -> Option<&'a Op> {
        let leases = self.leases.iter().map(|lease| &lease.receive);
        self.copies.values().chain(&self.deliveries).chain(leases).copied().min_by_key(|op| op.end)
    }
}

impl<'a> Index<'a> {
    /// Reports what a client got, and none has sent.
    pub fn of(ops: &'a [Op], found: &mut Findings) -> Self {
        let (mut messages, mut reads) = (BTreeMap::new(), BTreeMap::new());
        for op in ops {
            if let Event::Send { id, kind, .. } = op.event {
                messages.entry(id).or_insert_with(|| Story::new(kind)).sends.push(op);
            }
        }
        for op in ops {
            let mut tell = |id: Option<Id>, add: &dyn Fn(&mut Story<'a>)| match id.and_then(|id| messages.get_mut(&id))
            {
                Some(story) => add(story),
                None => {
                    found.add(Anomaly::GarbageRead, format!("a client got a message that none sent: {id:?}"), &[op])
                }
            };
            match op.event {
                Event::Read { queue, messages: ref seen, .. } => {
                    for seen in seen {
                        reads.entry((queue, seen.offset)).or_insert(op);
                        tell(seen.id, &|story| {
                            let offsets =
                                if queue.topic == Topic::Main { &mut story.copies } else { &mut story.dead_letters };
                            let first = offsets.entry((queue, seen.offset)).or_insert(op);
                            *first = if op.end < first.end { op } else { first };
                        });
                    }
                }
                Event::Receive { invisible, ref leases } => {
                    for leased in leases {
                        let lease = Lease { receive: op, attempt: leased.attempt, until: op.start + invisible };
                        tell(leased.id, &|story| story.leases.push(lease));
                    }
                }
                Event::Deliver { id } => tell(id, &|story| story.deliveries.push(op)),
                Event::Recall { id } => tell(Some(id), &|story| story.recalls.push(op)),
                Event::Decide { id, commit } => tell(Some(id), &|story| story.decisions.push((op, commit))),
                Event::Ack { id, attempt } => tell(Some(id), &|story| story.acks.push((op, attempt))),
                _ => {}
            }
        }
        Self { messages, reads }
    }
}
