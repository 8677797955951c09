//! Faults beyond what the product promises to survive.

use std::sync::atomic::Ordering;

use super::Schedule;
use crate::checks::Verdict;
use crate::node::Death;
use crate::os;
use crate::setup::Sabotage;

impl Schedule {
    pub(super) fn sabotage(&mut self) -> Verdict {
        self.world.nodes.iter_mut().for_each(|node| node.may_renew = true);
        match self.world.setup.sabotage {
            Some(Sabotage::LyingDisks) => self.world.nodes.iter_mut().for_each(|node| node.kill(Death::PowerLoss)),
            Some(Sabotage::Rollback) => {
                let copies = Vec::from_iter(self.world.nodes.iter().map(|node| node.drive.memory.fork()));
                self.world.run_for(300)?;
                for (node, copy) in self.world.nodes.iter_mut().zip(copies) {
                    node.kill(Death::Crash);
                    node.drive.wipe();
                    node.drive.memory = copy;
                }
            }
            Some(Sabotage::FastClocks) => {
                for node in &mut self.world.nodes {
                    node.skew_millis.store(3000, Ordering::Relaxed);
                    node.until.clock_wrong = os::now() + 3000;
                }
            }
            _ => {}
        }
        self.world.run_for(1000)
    }
}
