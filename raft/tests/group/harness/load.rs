//! Writers on every node, and the check of what they were told against what was applied.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use bytes::BufMut;
use ferrymq_raft::{NodeId, ProposeError};
use futures::{StreamExt, stream};
use parking_lot::Mutex;

use super::machine::TRIM;
use super::{Group, Node};

const IN_FLIGHT: usize = 16;
/// The command that ends a load. It is above those of the writers, and is no trim.
const LAST: u64 = TRIM - 1;

#[derive(Default)]
pub struct Load(Arc<Mutex<Ledger>>);

#[derive(Default)]
struct Ledger {
    /// Commands are numbered in the order in which they were proposed.
    proposers: Vec<NodeId>,
    answers: BTreeMap<u64, Result<usize, ProposeError>>,
    acknowledged: BTreeMap<NodeId, usize>,
    stopped: bool,
}

impl Load {
    pub fn on_all(group: &Group) -> Self {
        let load = Self::default();
        group.up().for_each(|node| load.add(node));
        load
    }

    /// Starts a writer on the node, which ends with the node's process.
    pub fn add(&self, node: &Node) {
        let (id, replica, ledger) = (node.id(), node.replica().clone(), self.0.clone());
        let drive = node.drive.clone();
        node.spawn(async move {
            let proposals = std::iter::from_fn(|| {
                let mut ledger = ledger.lock();
                if ledger.stopped {
                    return None;
                }
                let command = ledger.proposers.len() as u64;
                ledger.proposers.push(id);
                let padding = command as usize % 200;
                let proposal = replica.propose(size_of::<u64>() + padding, 0.0, |out| {
                    out.put_u64(command);
                    out.put_bytes(0xa5, padding);
                });
                Some(async move { (command, proposal.await) })
            });
            let mut answers = stream::iter(proposals).buffered(IN_FLIGHT);
            while let Some((command, answer)) = answers.next().await {
                if answer.is_err() && drive.is_frozen() {
                    // The replica has seen its disk go, which in a real power loss it would not live to tell.
                    break;
                }
                let mut ledger = ledger.lock();
                ledger.answers.insert(command, answer);
                *ledger.acknowledged.entry(id).or_default() += usize::from(answer.is_ok());
            }
        });
    }

    /// Waits until each of the nodes has acknowledged commands that were proposed after this call.
    #[track_caller]
    pub fn wait_for_progress(&self, group: &Group, ids: &[NodeId]) {
        let count = |id| self.0.lock().acknowledged.get(&id).copied().unwrap_or(0);
        let goals: Vec<_> = ids.iter().map(|&id| (id, count(id) + 2 * IN_FLIGHT)).collect();
        group.wait_until("writes go on", || goals.iter().all(|&(id, goal)| count(id) >= goal));
    }

    pub fn failures(&self) -> usize {
        self.0.lock().answers.values().filter(|answer| answer.is_err()).count()
    }

    /// Stops the writers, and checks every promise that they were given.
    pub fn finish(&self, group: &Group) {
        self.0.lock().stopped = true;
        // A node's commands apply in order, so none of the earlier ones can follow this one.
        group.up().for_each(|node| group.wait_until("a last write is applied", || node.try_write(LAST).is_ok()));
        let applied = group.agreed();
        assert!(applied.is_sorted_by_key(|item| item.time_millis), "time went back");

        let ledger = self.0.lock();
        let (mut last, mut seen) = (BTreeMap::new(), BTreeSet::new());
        for command in applied.iter().map(|item| item.command).filter(|&command| command != LAST) {
            assert!(seen.insert(command), "{command} was applied twice");
            let previous = last.insert(ledger.proposers[command as usize], command);
            assert!(previous < Some(command), "{command} was applied after {previous:?} of the same node");
        }
        for (command, answer) in &ledger.answers {
            match answer {
                Ok(index) => assert_eq!(applied.get(*index).map(|item| &item.command), Some(command), "at {index}"),
                Err(ProposeError::Unknown) => {}
                Err(refusal) => assert!(!seen.contains(command), "{command} was applied after \"{refusal}\""),
            }
        }
    }
}
