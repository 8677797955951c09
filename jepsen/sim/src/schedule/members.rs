//! An operator adds a node, and once that votes, removes another. So the harmed nodes stay a minority throughout.

use ferrymq_raft::{Change, NodeId};
use rand::RngExt;
use rand::seq::IndexedRandom;

use super::Schedule;
use crate::checks::Verdict;
use crate::net;
use crate::node::{Death, Node};

const ATTEMPTS_MAX: usize = 10;

#[derive(Clone, Copy)]
pub(super) enum Replacement {
    NotBegun,
    /// It may first be added as a non-voter.
    Adding {
        non_voter: bool,
    },
    Removing(NodeId),
}

impl Schedule {
    fn newcomer(&self) -> NodeId {
        self.world.setup.founders + 1
    }

    /// Takes the next step, or asks for the last one again.
    pub(super) fn change_members(&mut self) -> Option<String> {
        let (newcomer, asked) = (self.newcomer(), *self.world.ids().choose(&mut self.world.rng)?);
        let seat = self.world[asked].broker()?.replica.members().nodes.remove(&newcomer);
        self.replacement = match (self.replacement, &seat) {
            (Replacement::NotBegun, _) => {
                self.world.add_node(newcomer);
                Replacement::Adding { non_voter: self.world.rng.random_bool(0.3) }
            }
            (Replacement::Adding { .. }, Some(seat)) if seat.is_voter => {
                let any = self.world.rng.random_range(1..=newcomer);
                let leaver = self.world.leader().filter(|_| self.world.rng.random()).unwrap_or(any);
                self.world[leaver].may_renew = true;
                Replacement::Removing(leaver)
            }
            (unchanged, _) => unchanged,
        };
        let change = self.change(seat.is_some())?;
        let detail = format!("{change:?} through node {asked}");
        self.world[asked].spawn(|client| async move { _ = client.supervisor.replica.change(change).await });
        Some(detail)
    }

    fn change(&self, is_added: bool) -> Option<Change> {
        let node = self.newcomer();
        Some(match self.replacement {
            Replacement::NotBegun => return None,
            Replacement::Adding { .. } if is_added => Change::Promote(node),
            Replacement::Adding { non_voter } => Change::Add { node, address: net::address(node), non_voter },
            Replacement::Removing(node) => Change::Remove(node),
        })
    }

    /// The outcome of the last step may be unknown, so it is asked for until it is confirmed.
    pub(super) fn finish_replacement(&mut self) -> Verdict {
        let (newcomer, mut last) = (self.newcomer(), None);
        let leaver = if let Replacement::Removing(node) = self.replacement { Some(node) } else { None };
        for _ in 0..ATTEMPTS_MAX {
            if self.change(false).is_none() {
                return Ok(());
            }
            let is_fit = |node: &&Node| node.is_ready() && Some(node.id) != leaver;
            self.wait("a node is ready", |world| world.nodes.iter().any(|node| is_fit(&node)))?;
            let asked = self.world.nodes.iter().find(is_fit).expect("one is ready");
            let is_added = asked.broker().is_some_and(|it| it.replica.members().nodes.contains_key(&newcomer));
            let change = self.change(is_added).expect("it has begun");
            last = self.world.call(asked.id, |client| async move { client.supervisor.replica.change(change).await })?;
            if last == Some(Ok(())) && (is_added || leaver.is_some()) {
                for mut node in self.world.nodes.extract_if(.., |node| Some(node.id) == leaver) {
                    node.kill(Death::Crash);
                }
                return Ok(());
            }
            self.world.run_for(if last == Some(Ok(())) { 100 } else { 1000 })?;
        }
        Err(format!("no service: the change of members ends in {last:?}"))
    }
}
