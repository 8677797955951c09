//! Offsets, locks, leases and lite topics.

use ferrymq_model::limits::{LITE_TOPICS_MAX, QUEUES_MAX, RECEIPTS_MAX};
use ferrymq_state::pb::command::Kind;
use ferrymq_state::pb::reset::Target;
use ferrymq_state::{Sweeper, pb};

use crate::bed::*;

const DAY_MILLIS: u64 = 86_400_000;

fn each_queue(queues: u32, offset: u64) -> impl Iterator<Item = (String, String, u32, u64)> {
    (0..queues).map(move |queue| ("billing".to_owned(), "orders".to_owned(), queue, offset))
}

fn reset(target: Option<Target>) -> pb::Reset {
    let (consumer_group, topic) = ("billing".to_owned(), "orders".to_owned());
    pb::Reset { consumer_group, topic, target, may_skip: true, ..Default::default() }
}

fn with_leases(queues: u32) -> Bed {
    let mut bed = Bed::new();
    bed.fill("orders", queues, 200_000 / queues + 1);
    bed.lease("billing", "orders", u64::from(200_000 / queues));
    bed
}

pub fn commits(report: &mut Report) {
    let mut bed = Bed::new();
    bed.fill("orders", QUEUES_MAX, 2);
    bed.time(report, "The first in each of 65,536 queues", |bed| bed.commit(each_queue(QUEUES_MAX, 1)));
    let consumer = pb::Consumer { broadcasting: true, ..Default::default() };
    let client = |it| pb::Client {
        id: name("client", it),
        consumers: [("billing".into(), consumer.clone())].into(),
        ..Default::default()
    };
    bed.all((0..CONNECTIONS).map(|it| join(it, client(it))));
    bed.time(report, "The next, in a group of 50,000 members", |bed| bed.commit(each_queue(QUEUES_MAX, 2)));
    bed.time(report, "The first of 100,000 groups", |bed| {
        bed.commit((0..NAMES).map(|it| (name("group", it), "orders".to_owned(), 0, 1)))
    });
    let topic = bed.topic("orders").id.0;
    bed.time(report, "In each of 65,536 queues", |bed| {
        bed.all(each_queue(QUEUES_MAX, 1).map(|(_, name, queue, offset)| {
            let queue = Some(pb::GroupQueue { consumer_group: "audit".to_owned(), topic: name, queue });
            Kind::Resume(pb::Resume { queue, offset, topic, groups: CREATION, was_running: false })
        }))
    });
    with_leases(1).time(report, "Past 199,999 of 200,000 leases", |bed| bed.commit(each_queue(1, 199_999)));
    with_leases(64).time(report, "Past 200,000 leases in 64 queues", |bed| bed.commit(each_queue(64, 3126)));
}

pub fn resets(report: &mut Report) {
    let to_end = |bed: &mut Bed| bed.one(Kind::Reset(reset(None)));
    with_leases(64).time(report, "Past 200,000 leases in 64 queues", to_end);
    with_leases(1).time(report, "Past 200,000 leases in one queue", to_end);
    with_leases(QUEUES_MAX).time(report, "Past 200,000 leases in 65,536 queues", to_end);

    let mut bed = Bed::new();
    bed.fill("orders", QUEUES_MAX, 2);
    bed.commit(each_queue(QUEUES_MAX, 2));
    bed.time(report, "65,536 queues to one offset", |bed| bed.one(Kind::Reset(reset(Some(Target::Offset(0))))));
    bed.time(report, "65,536 queues, each to its own offset", |bed| {
        bed.one(Kind::Reset(pb::Reset { offsets: (0..QUEUES_MAX).map(|queue| (queue, 1)).collect(), ..reset(None) }))
    });
    bed.time(report, "65,536 resets of one queue each", |bed| {
        bed.all((0..QUEUES_MAX).map(|queue| Kind::Reset(pb::Reset { queue: Some(queue), ..reset(None) })))
    });

    let mut bed = Bed::new();
    bed.fill("orders", 1024, 4096);
    bed.commit(each_queue(1024, 4096));
    bed.time(report, "1,024 queues of 4,096 messages, by time", |bed| {
        bed.one(Kind::Reset(reset(Some(Target::TimeMillis(0)))))
    });
}

pub fn locks(report: &mut Report) {
    let mut bed = Bed::new();
    bed.all([put_topic("orders", QUEUES_MAX), put_topic("other", 1)]);
    let all = |group: &'static str| {
        parts((0..QUEUES_MAX).map(|queue| pb::TopicQueue { topic: "orders".to_owned(), queue })).map(|queues| {
            pb::Lock { consumer_group: group.to_owned(), client_id: "c".repeat(1024), queues, lease_millis: 60_000 }
        })
    };
    bed.time(report, "65,536 queues", |bed| bed.all(all("billing").chain(all("audit")).map(Kind::Lock)));
    bed.time(report, "65,536 queues", |bed| bed.all(all("audit").map(Kind::Unlock)));
    bed.time(report, "Beside 65,536 locks", |bed| bed.one(Kind::DeleteTopic(pb::DeleteTopic { name: "other".into() })));
    bed.now = bed.now.plus_millis(DAY_MILLIS);
    bed.time(report, "With 65,536 expired locks", |bed| {
        bed.one(Kind::DeleteConsumerGroup(pb::DeleteConsumerGroup { name: "billing".into(), with_offsets: true }))
    });
    bed.time(report, "The rest of those locks", sweep);
}

pub fn leases(report: &mut Report) {
    for (queues, spread) in [(1, "one queue"), (QUEUES_MAX, "65,536 queues")] {
        let (mut bed, each) = (Bed::new(), RECEIPTS_MAX as u32 / queues);
        bed.fill("orders", queues, each);
        let case = format!("65,536 messages in {spread}");
        let receipts = bed.time(report, &case, |bed| bed.lease("billing", "orders", each.into()));
        let (of, all) = (bed.of("billing", "orders"), || parts(receipts.iter().copied()));
        bed.time(report, &case, |bed| {
            let extend = |receipts| pb::Extend { of: of.clone(), receipts, invisible_millis: 9, ..Default::default() };
            bed.all(all().map(extend).map(Kind::Extend))
        });
        bed.time(report, &case, |bed| bed.all(all().map(|receipts| Kind::Ack(pb::Ack { of: of.clone(), receipts }))));
        let (receipts, of) = (bed.lease("audit", "orders", each.into()), bed.of("audit", "orders"));
        bed.time(report, &case, |bed| {
            let bury =
                |it| pb::Bury { of: of.clone(), receipt: Some(it), message: Some(message(0)), only_if_expired: false };
            bed.all(receipts.into_iter().map(bury).map(Kind::Bury))
        });
    }
}

pub fn lite_topics(report: &mut Report) {
    let mut bed = Bed::new();
    bed.one(put_lite_topic("lite"));
    let of = bed.of("billing", "lite");
    let subscribe = |client: u32, first: u32, count: u32| {
        Kind::Subscribe(pb::Subscribe {
            of: of.clone(),
            client_id: name("client", client),
            action: pb::subscribe::Action::Replace.into(),
            lite_topics: (first..first + count).map(|it| name("lite", it)).collect(),
            start: Some(pb::subscribe::Start::TimeMillis(0)),
            lite_topics_max: LITE_TOPICS_MAX,
            idle_max_millis: DAY_MILLIS,
        })
    };
    let full = |client, round: u32| subscribe(client, (50 * round + client) * LITE_TOPICS_MAX, LITE_TOPICS_MAX);
    bed.time(report, "50 clients, to 2,000 lite topics each", |bed| bed.all((0..50).map(|client| full(client, 0))));
    bed.time(report, "Each to 2,000 others", |bed| bed.all((0..50).map(|client| full(client, 1))));
    bed.time(report, "50,000 more clients, to one each", |bed| {
        bed.all((50..CONNECTIONS).map(|client| subscribe(client, client, 1)))
    });
    bed.now = bed.now.plus_millis(2 * DAY_MILLIS);
    bed.time(report, "Those clients and their 200,000 lite topics", sweep);
}

fn sweep(bed: &mut Bed) {
    let mut sweeper = Sweeper::default();
    while let Some(command) = sweeper.look(bed.state(), bed.now, DAY_MILLIS).unwrap() {
        bed.one(Kind::Sweep(command));
    }
}
