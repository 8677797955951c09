//! Clients that come and go.

use std::ops::Range;

use ferrymq_state::pb;
use ferrymq_state::pb::command::Kind;

use crate::bed::*;

fn client(id: u32, groups: Range<u32>, topics: Range<u32>) -> pb::Client {
    let subscription = pb::Subscription { expression: "*".to_owned(), sql: false, version: 1 };
    let subscriptions = topics.map(|it| (name("topic", it), subscription.clone())).collect();
    let consumer = pb::Consumer { subscriptions, ..Default::default() };
    let consumers = groups.map(|it| (name("group", it), consumer.clone())).collect();
    pb::Client { id: name("client", id), consumers, ..Default::default() }
}

/// Detaches all, and ends their grace, as the leader does.
fn lose_all(bed: &mut Bed, report: &mut Report, case: &str) {
    bed.time(report, case, |bed| {
        loop {
            let roster = bed.state().roster();
            let attached = roster.connections().filter(|(_, expires)| expires.is_none()).map(|(id, _)| id);
            let Some(connections) = parts(attached).next() else { break };
            drop(roster);
            bed.one(Kind::Detach(pb::Detach { connections, grace_millis: 0 }));
        }
    });
    bed.time(report, case, |bed| {
        while bed.state().roster().connections().next().is_some() {
            bed.one(Kind::ExpireClients(pb::ExpireClients {}));
        }
    });
}

pub fn clients(report: &mut Report) {
    let (mut bed, case) = (Bed::new(), "50,000 members of one group");
    let all = || (0..CONNECTIONS).map(|it| join(it, client(it, 0..1, 0..2)));
    let leave = |it| Kind::Leave(pb::Leave { connection: Some(connection(it)) });
    let unregister = |it| {
        let (client_id, consumer_group) = (name("client", it), Some(name("group", 0)));
        Kind::Unregister(pb::Unregister { client_id, consumer_group, ..Default::default() })
    };
    bed.time(report, case, |bed| bed.all(all()));
    lose_all(&mut bed, report, case);
    bed.all(all());
    bed.time(report, case, |bed| bed.all((0..CONNECTIONS).map(unregister)));
    bed.all(all());
    bed.time(report, case, |bed| bed.all((0..CONNECTIONS).map(leave)));

    let case = "1,000 connections with one client id";
    bed.time(report, case, |bed| bed.all((0..1000).map(|it| join(it, client(0, 0..1, 0..2)))));
    bed.time(report, case, |bed| bed.one(unregister(0)));
    bed.all((0..1000).map(leave));

    // A heartbeat names at most 32,768 groups and subscriptions.
    let case = "A heartbeat of 32,767 subscriptions";
    bed.time(report, case, |bed| bed.one(join(0, client(0, 0..1, 0..32_767))));
    bed.time(report, case, |bed| bed.one(leave(0)));
    let case = "A heartbeat of 16,384 new groups with a subscription each";
    bed.time(report, case, |bed| bed.all((0..16).map(|_| join(0, client(0, 0..16_384, 0..1)))));
    lose_all(&mut bed, report, case);
}
