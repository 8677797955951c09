//! After the faults: every node must serve again, deliver what is parked, and hold the same state.

use std::collections::BTreeSet;

use ferrymq_raft::{Change, NodeId};
use futures::future::try_join_all;
use rand::RngExt;
use rand::seq::IndexedRandom;

use super::Schedule;
use crate::checks::Verdict;
use crate::checks::{check_enough, require};
use crate::clients::{Client, QUEUES};
use crate::history::Kind;
use crate::node::{Node, Until};
use crate::setup::Sabotage;
use crate::world::World;
use crate::{net, os, trace};

const PATIENCE_MILLIS: u64 = 30_000;
/// A node may still restart itself to repair damage that it finds only now.
const ATTEMPTS_MAX: usize = 10;
const LOAD_MILLIS: u64 = 200;
const LOAD_MILLIS_MAX: u64 = 5000;

impl Schedule {
    pub(super) fn heal(&mut self) -> Verdict {
        tracing::info!("the faults end");
        net::with(net::Net::heal);
        self.world.until = Default::default();
        for node in &mut self.world.nodes {
            node.until = Until { disk_failing: Some(0), ..Until::default() };
        }
        if self.world.setup.has(Sabotage::NoHeal) {
            net::with(|net| self.world.ids().into_iter().for_each(|id| net.link(id, 1).cut_until = u64::MAX));
        }
        let (healed_at, load) = (os::now(), std::mem::take(&mut self.world.load));
        self.finish_replacement()?;
        self.wait_for_service()?;
        trace::count("milliseconds to full service", os::now() - healed_at);

        self.world.load = load;
        if self.world.rng.random_bool(0.3) {
            self.pass_leadership()?;
        }
        self.world.run_for(LOAD_MILLIS)?;
        self.world.run_until(LOAD_MILLIS_MAX, |world| check_enough(&world.clients.history.lock()).is_ok())?;
        self.world.load = 0.0;
        self.world.ids().into_iter().try_for_each(|id| self.insist(id, send_one))?;
        self.wait("nothing is parked", |world| is_level(world) && world.nodes.iter().all(has_nothing_parked))?;
        self.world.ids().into_iter().try_for_each(|id| self.insist(id, read_all))?;
        self.wait("the replicas are level", is_level)?;
        self.compare_replicas()
    }

    pub(super) fn wait_for_service(&mut self) -> Verdict {
        let has_all_votes = |node: &Node, world: &World| {
            let seats = node.broker().map(|broker| broker.replica.members().nodes).unwrap_or_default();
            seats.into_iter().map(|(id, seat)| (id, seat.is_voter)).eq(world.nodes.iter().map(|node| (node.id, true)))
        };
        self.wait("every node is a ready voter", |world| {
            world.nodes.iter().all(Node::is_ready) && world.nodes.iter().all(|node| has_all_votes(node, world))
        })
    }

    pub(super) fn wait(&mut self, what: &str, is_so: impl FnMut(&World) -> bool) -> Verdict {
        let trouble = |node: &Node| (node.id, node.local().map(|local| local.trouble()));
        require!(
            self.world.run_until(PATIENCE_MILLIS, is_so)?,
            "no service: it never comes about that {what}: {:?}",
            Vec::from_iter(self.world.nodes.iter().map(trouble))
        );
        Ok(())
    }

    /// Whatever a node has been through, it can lead.
    fn pass_leadership(&mut self) -> Verdict {
        let id = *self.world.ids().choose(&mut self.world.rng).expect("there are nodes");
        self.insist(id, |client| async move {
            client.supervisor.replica.change(Change::Lead(Some(id))).await.map_err(|error| error.to_string())
        })
    }

    fn insist<F>(&mut self, id: NodeId, task: impl Fn(Client) -> F) -> Verdict
    where
        F: Future<Output = Result<(), String>> + Send + 'static,
    {
        let mut last = None;
        for _ in 0..ATTEMPTS_MAX {
            self.wait("the node is ready", |world| world[id].is_ready())?;
            last = self.world.call(id, &task)?;
            if last == Some(Ok(())) {
                return Ok(());
            }
            self.world.run_for(500)?;
        }
        Err(format!("no service: node {id} answers {last:?}"))
    }

    fn compare_replicas(&self) -> Verdict {
        let dump = |node: &Node| {
            let keys = node.broker().expect("it is level").admin.state().dump();
            keys.collect::<Result<BTreeSet<_>, _>>().map_err(|error| format!("divergence: node {}: {error}", node.id))
        };
        let first = dump(&self.world.nodes[0])?;
        for node in &self.world.nodes[1..] {
            let difference = dump(node)?.symmetric_difference(&first).next().cloned();
            require!(difference.is_none(), "divergence: node {} differs from the first in {difference:?}", node.id);
        }
        first.iter().for_each(|(_, value)| trace::absorb(value));
        Ok(())
    }
}

async fn send_one(client: Client) -> Result<(), String> {
    client.send(Kind::Plain, 0).await.map(drop).ok_or("a send has failed".to_owned())
}

async fn read_all(client: Client) -> Result<(), String> {
    client.committed().await;
    let drained = try_join_all((0..QUEUES).map(|queue| client.drain(queue))).await;
    drained.map(drop).map_err(|error| error.to_string())
}

/// Whether all are ready, and have applied the same entries.
fn is_level(world: &World) -> bool {
    let applied = |node: &Node| node.broker()?.replica.applied_index();
    world.nodes.iter().all(|node| node.is_ready() && applied(node) == applied(&world.nodes[0]))
}

fn has_nothing_parked(node: &Node) -> bool {
    node.broker().map(|broker| broker.admin.state().pending()).is_some_and(|parked| parked.timers + parked.halves == 0)
}
