//! Faults of the network. A partition leaves the clients in touch with every node.

use std::net::Ipv4Addr;

use ferrymq_tests::NodeId;
use rand::prelude::*;

use super::{ActiveFault, Target};
use crate::testbed::{Filter, Rule, Throttle};

pub(super) fn isolate<'a>(target: &mut Target<'a>) -> ActiveFault<'a> {
    let nodes = target.leader_first();
    cut(target, nodes.split_at(1), Rule::Between)
}

/// Cuts a minority off from the other nodes.
pub(super) fn halves<'a>(target: &mut Target<'a>) -> ActiveFault<'a> {
    let nodes = target.nodes();
    cut(target, nodes.split_at(target.majority() - 1), Rule::Between)
}

/// Cuts the link between the leader and one follower.
pub(super) fn link<'a>(target: &mut Target<'a>) -> ActiveFault<'a> {
    let nodes = target.leader_first();
    cut(target, nodes[..2].split_at(1), Rule::Between)
}

pub(super) fn one_way<'a>(target: &mut Target<'a>) -> ActiveFault<'a> {
    let nodes = target.nodes();
    let (one, others) = nodes.split_at(1);
    let sides = if target.rng.random() { (one, others) } else { (others, one) };
    let (rule, what): (fn(_, _) -> _, _) =
        if target.rng.random() { (Rule::Towards, "packets") } else { (Rule::Calls, "calls") };
    cut(target, sides, rule).with_detail(format_args!("{what} to {:?}", sides.1))
}

pub(super) fn loss<'a>(target: &mut Target<'a>) -> ActiveFault<'a> {
    let (count, percent) = (target.rng.random_range(1..=target.group.nodes().len()), target.rng.random_range(2..=25));
    let nodes = target.first(count);
    let filter = Filter::add(nodes.iter().map(|&node| Rule::Percent(target.group.cluster.ip(node), percent)));
    ActiveFault::new(&nodes, move || filter.remove() > 0).with_detail(format_args!("{percent}%"))
}

/// Slows the traffic from its peers to one node, which falls behind whenever filler is sent.
pub(super) fn slow_link<'a>(target: &mut Target<'a>) -> ActiveFault<'a> {
    let (nodes, rate) = (target.nodes(), *[16, 64, 256].choose(&mut target.rng).unwrap());
    let (slowed, peers) = nodes.split_at(1);
    let ip = |node: &NodeId| target.group.cluster.ip(*node);
    let throttle = Throttle::add(peers.iter().map(ip), ip(&slowed[0]), rate);
    ActiveFault::new(slowed, move || throttle.remove() > 0).with_detail(format_args!("{rate} kB/s"))
}

fn cut<'a>(
    target: &Target<'a>,
    (from, to): (&[NodeId], &[NodeId]),
    rule: fn(Ipv4Addr, Ipv4Addr) -> Rule,
) -> ActiveFault<'a> {
    let ip = |node: &NodeId| target.group.cluster.ip(*node);
    let filter = Filter::add(from.iter().flat_map(|from| to.iter().map(move |to| rule(ip(from), ip(to)))));
    ActiveFault::new(from, move || filter.remove() > 0).with_detail(format_args!("from {to:?}"))
}
