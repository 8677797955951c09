//! A topic that has been created stays.

use std::collections::BTreeMap;

use super::{Findings, Kind};
use crate::history::{Event, Op};

pub(super) fn check(ops: &[Op], found: &mut Findings) {
    let mut created = BTreeMap::new();
    for op in ops.iter().filter(|op| op.is_ok()) {
        match op.event {
            Event::CreateTopic { id } => drop(created.insert(id, op)),
            Event::FindTopic { id, found: false } => {
                if let Some(creation) = created.get(&id).filter(|creation| creation.end < op.start) {
                    found.add(Kind::LostTopic, format!("topic {id} was created, and is gone"), &[creation, op]);
                }
            }
            _ => {}
        }
    }
}
