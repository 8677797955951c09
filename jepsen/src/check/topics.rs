//! A topic that has been created stays, unless a restore takes it back.

use std::collections::BTreeMap;

use super::{Findings, Kind};
use crate::history::{Event, Op};

pub(super) fn check(ops: &[Op], found: &mut Findings) {
    let mut created = BTreeMap::new();
    let restores = Vec::from_iter(ops.iter().filter(|op| matches!(op.event, Event::Restore {})));
    let is_taken_back =
        |op: &Op| restores.iter().any(|it| it.group == op.group && it.start < op.end && op.start < it.end);
    for op in ops.iter().filter(|op| op.is_ok()) {
        match op.event {
            Event::CreateTopic { id } if !is_taken_back(op) => drop(created.insert(id, op)),
            Event::FindTopic { id, found: false } => {
                if let Some(creation) = created.get(&id).filter(|creation| creation.end < op.start) {
                    found.add(Kind::LostTopic, format!("topic {id} was created, and is gone"), &[creation, op]);
                }
            }
            _ => {}
        }
    }
}
