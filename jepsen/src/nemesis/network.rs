//! Faults of the network. A partition leaves the clients in touch with every node.

use std::net::Ipv4Addr;

use ferrymq_tests::NodeId;
use rand::prelude::*;

use super::{Scene, Strike};
use crate::bed::{Filter, Rule, Throttle};

pub(super) fn isolate<'a>(scene: &mut Scene<'a>) -> Strike<'a> {
    let nodes = scene.leader_first();
    cut(scene, nodes.split_at(1), Rule::Between)
}

/// The first nodes are the minority.
pub(super) fn halves<'a>(scene: &mut Scene<'a>) -> Strike<'a> {
    let nodes = scene.nodes();
    cut(scene, nodes.split_at(scene.majority() - 1), Rule::Between)
}

/// Between the leader and one follower.
pub(super) fn link<'a>(scene: &mut Scene<'a>) -> Strike<'a> {
    let nodes = scene.leader_first();
    cut(scene, nodes[..2].split_at(1), Rule::Between)
}

pub(super) fn one_way<'a>(scene: &mut Scene<'a>) -> Strike<'a> {
    let nodes = scene.nodes();
    let (one, others) = nodes.split_at(1);
    let sides = if scene.rng.random() { (one, others) } else { (others, one) };
    let (rule, what): (fn(_, _) -> _, _) =
        if scene.rng.random() { (Rule::Towards, "packets") } else { (Rule::Calls, "calls") };
    cut(scene, sides, rule).saying(format_args!("{what} to {:?}", sides.1))
}

pub(super) fn loss<'a>(scene: &mut Scene<'a>) -> Strike<'a> {
    let (count, percent) = (scene.rng.random_range(1..=scene.group.nodes().len()), scene.rng.random_range(2..=25));
    let nodes = scene.first(count);
    let filter = Filter::add(nodes.iter().map(|&node| Rule::Percent(scene.group.cluster.ip(node), percent)));
    Strike::new(&nodes, move || filter.remove() > 0).saying(format_args!("{percent}%"))
}

/// From its peers to one node, which falls behind whenever ballast flows.
pub(super) fn slow_link<'a>(scene: &mut Scene<'a>) -> Strike<'a> {
    let (nodes, rate) = (scene.nodes(), *[16, 64, 256].choose(&mut scene.rng).unwrap());
    let (slowed, peers) = nodes.split_at(1);
    let ip = |node: &NodeId| scene.group.cluster.ip(*node);
    let throttle = Throttle::add(peers.iter().map(ip), ip(&slowed[0]), rate);
    Strike::new(slowed, move || throttle.remove() > 0).saying(format_args!("{rate} kB/s"))
}

fn cut<'a>(scene: &Scene<'a>, (from, to): (&[NodeId], &[NodeId]), rule: fn(Ipv4Addr, Ipv4Addr) -> Rule) -> Strike<'a> {
    let ip = |node: &NodeId| scene.group.cluster.ip(*node);
    let filter = Filter::add(from.iter().flat_map(|from| to.iter().map(move |to| rule(ip(from), ip(to)))));
    Strike::new(from, move || filter.remove() > 0).saying(format_args!("from {to:?}"))
}
