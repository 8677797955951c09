//! Topics, consumer groups and cluster-wide settings.

use ferrymq_model::limits::QUEUES_MAX;
use ferrymq_state::pb;
use ferrymq_state::pb::change_document::Change;
use ferrymq_state::pb::command::Kind;

use crate::bed::*;

fn delete_topic(name: &str) -> Kind {
    Kind::DeleteTopic(pb::DeleteTopic { name: name.to_owned() })
}

fn delete_group(name: String) -> Kind {
    Kind::DeleteConsumerGroup(pb::DeleteConsumerGroup { name, with_offsets: true })
}

fn readers(count: u32) -> Vec<pb::introduce::Reader> {
    (0..count).map(|it| pb::introduce::Reader { consumer_group: name("reader", it), since_millis: 1 }).collect()
}

/// Leaves the topic one queue, as the leader does.
fn shrink(bed: &mut Bed, report: &mut Report, case: &str) {
    bed.time(report, &format!("Shrinking {case}"), |bed| bed.one(put_topic("orders", 1)));
    let topic = bed.topic("orders").id.0;
    bed.time(report, &format!("Shrinking {case}"), |bed| {
        let mut queues = 0;
        while std::mem::replace(&mut queues, bed.topic("orders").queues()) != queues {
            bed.one(Kind::RetireQueues(pb::RetireQueues { topic }));
        }
    });
}

pub fn topics(report: &mut Report) {
    let mut bed = Bed::new();
    bed.time(report, "100,000 topics", |bed| bed.all((0..NAMES).map(|it| put_topic(&name("topic", it), 8))));
    bed.time(report, "A new topic with 1,024 readers", |bed| {
        let Kind::PutTopic(put) = put_topic("read", QUEUES_MAX) else { unreachable!() };
        bed.one(Kind::PutTopic(pb::PutTopic { readers: readers(1024), groups: CREATION, ..put }))
    });
    bed.time(report, "1,000 of 100,000 topics", |bed| bed.all((0..1000).map(|it| delete_topic(&name("topic", it)))));

    let mut bed = Bed::new();
    bed.fill("orders", QUEUES_MAX, 1);
    bed.commit((0..QUEUES_MAX).map(|queue| ("billing".to_owned(), "orders".to_owned(), queue, 1)));
    shrink(&mut bed, report, "65,536 drained queues");

    let mut bed = Bed::new();
    bed.fill("orders", QUEUES_MAX, 1);
    bed.one(Kind::Trim(pb::Trim { floor: u64::MAX, steps_max: u32::MAX, kept_before_millis: 0 }));
    let topic = bed.topic("orders").id.0;
    bed.time(report, "16 groups to 65,536 queues with expired messages", |bed| {
        bed.one(Kind::Introduce(pb::Introduce { topic, readers: readers(16), groups: CREATION, has_unknown: None }))
    });
    bed.fill("leased", QUEUES_MAX, 3);
    bed.lease("billing", "leased", 3);
    bed.time(report, "65,536 queues with 200,000 leases", |bed| bed.one(delete_topic("leased")));

    for (groups, case) in [(2048, "a topic that 2,048 groups read"), (NAMES, "a topic that 100,000 groups read")] {
        let mut bed = Bed::new();
        bed.fill("orders", 4, 1);
        bed.commit((0..4 * groups).map(|it| (name("group", it / 4), "orders".to_owned(), it % 4, 1)));
        shrink(&mut bed, report, case);
        bed.time(report, &format!("Deleting {case}"), |bed| bed.one(delete_topic("orders")));
        bed.time(report, &format!("Creating again {case}"), |bed| bed.one(put_topic("orders", 4)));
    }
}

pub fn consumer_groups(report: &mut Report) {
    let mut bed = Bed::new();
    bed.time(report, "100,000 groups", |bed| {
        let put = |it| pb::PutConsumerGroup { name: name("group", it), ..Default::default() };
        bed.all((0..NAMES).map(put).map(Kind::PutConsumerGroup))
    });
    bed.all((0..NAMES).map(|it| put_topic(&name("topic", it), 4)));
    bed.commit((0..4 * NAMES).map(|it| (name("group", it / 4), name("topic", it / 4), it % 4, 0)));
    bed.time(report, "20 groups among 100,000 topics that are read", |bed| {
        bed.all((0..20).map(|it| delete_group(name("group", it * 5000))))
    });
    bed.commit((0..NAMES).map(|it| ("everything".to_owned(), name("topic", it), 0, 0)));
    bed.time(report, "One that reads 100,000 topics", |bed| bed.one(delete_group("everything".to_owned())));
    bed.fill("leased", QUEUES_MAX, 3);
    bed.lease("billing", "leased", 3);
    bed.time(report, "One with 200,000 leases in 65,536 queues", |bed| bed.one(delete_group("billing".to_owned())));
    bed.time(report, "One group pops 4,000 topics", |bed| {
        let pop = |topic| pb::SetConsumeMode { consumer_group: "billing".into(), topic, pop: true, groups: CREATION };
        bed.all((0..4000).map(|it| Kind::SetConsumeMode(pop(name("topic", it)))))
    });
}

pub fn settings(report: &mut Report) {
    let mut bed = Bed::new();
    let change = |change| Kind::ChangeDocument(pb::ChangeDocument { broker_group: "a".into(), change: Some(change) });
    let rule = |it| pb::Rule { resource: format!("Topic:{}", name("topic", it)), actions: 3, ..Default::default() };
    let user = pb::User { secret: "s".repeat(32), rules: (0..10_000).map(rule).collect(), ..Default::default() };
    let users = (0..10).map(|it| (name("user", it), user.clone())).collect();
    let access = pb::Access { revision: 1, users, ..Default::default() };
    bed.time(report, "4 MiB of users and rules", |bed| {
        bed.one(change(Change::Access(access.clone())));
        bed.one(change(Change::Access(pb::Access { revision: 2, ..access })));
        let edit = pb::EditDocument { namespace: "n".into(), key: "k".into(), value: Some("v".into()) };
        bed.one(change(Change::Edit(edit)));
        let document = bed.state().catalog().document().clone();
        bed.one(change(Change::Copy(pb::Document { version: document.version + 1, ..document })))
    });
    bed.time(report, "1,000 groups", |bed| {
        bed.one(Kind::SetNeighbours(pb::SetNeighbours { names: (0..1000).map(|it| name("broker", it)).collect() }))
    });
    bed.time(report, "1,000 times", |bed| {
        bed.all((0..1000).map(|it| Kind::SetReadOnly(pb::SetReadOnly { read_only: it % 2 == 0 })))
    });
    bed.time(report, "1,000 times", |bed| bed.all((0..1000).map(|index| Kind::Restored(pb::Restored { index }))));
}
