//! Sends, timers, transactions and retention.

use ferrymq_model::limits::{BATCH_MESSAGES_MAX, LOOKED_UP_BATCH_MESSAGES_MAX, QUEUES_MAX};
use ferrymq_model::{Permissions, Position};
use ferrymq_state::pb::command::Kind;
use ferrymq_state::{Demand, Done, Due, Timer, Topic, pb};

use crate::bed::*;

const BATCH: u32 = BATCH_MESSAGES_MAX as u32;
const LOOKED_UP: u32 = LOOKED_UP_BATCH_MESSAGES_MAX as u32;
const TIMERS: u32 = 500_000;
/// The steps that the leader gives to one trim.
const TRIM_STEPS: u32 = 8192;
/// The most bodies that the leader carries with one command.
const COPIES_MAX: usize = 512;

pub fn appends(report: &mut Report) {
    let mut bed = Bed::new();
    bed.fill("wide", QUEUES_MAX, 1);
    bed.time(report, "A batch of 65,536", |bed| bed.one(Kind::Append(send("wide", 0, 0..BATCH))));
    bed.time(report, "A batch of 4 MiB of keys", |bed| {
        let mut batch = send("wide", 0, 0..128);
        batch.messages.iter_mut().for_each(|message| message.keys = (0..16_000).collect());
        bed.one(Kind::Append(batch))
    });
    bed.time(report, "A send to each of 65,536 queues", |bed| {
        bed.all((0..QUEUES_MAX).map(|it| Kind::Append(send("wide", it.wrapping_mul(7919) % QUEUES_MAX, it..it + 1))))
    });
    bed.time(report, "100,000 sends that create their topics", |bed| {
        let create = Some(pb::append::Create { template: None, queues: 4, topics_max: None });
        let sends = (0..NAMES).map(|it| pb::Append { create: create.clone(), ..send(&name("topic", it), 0, 0..1) });
        bed.all(sends.map(Kind::Append))
    });

    let mut bed = Bed::new();
    let plain = Topic::plain_config(1, Permissions::READ_WRITE);
    bed.one(put_topic_with("once", pb::TopicConfig { dedup_window_millis: Some(60_000), ..plain }));
    bed.one(put_lite_topic("lite"));
    bed.time(report, "65,536 sends to a topic that deduplicates", |bed| {
        bed.all((0..BATCH).map(|it| Kind::Append(send("once", 0, it..it + 1))))
    });
    bed.time(report, "A batch of 4,096 to that topic", |bed| {
        bed.one(Kind::Append(send("once", 0, BATCH..BATCH + LOOKED_UP)))
    });
    for (case, count) in [("A batch of 1,024, each to a new lite topic", 1024), ("The same with 4,096", LOOKED_UP)] {
        let mut batch = send("lite", 0, 0..count);
        batch.messages.iter_mut().for_each(|it| it.lite_topic = Some(format!("{count}-{}", it.id)));
        bed.time(report, case, |bed| bed.one(Kind::Append(batch)));
    }
}

pub fn timers(report: &mut Report) {
    let mut bed = Bed::new();
    bed.fill("wide", QUEUES_MAX, 1);
    bed.time(report, "500,000 timers", |bed| {
        let delay = |it: u32| Some(pb::Delay { after_millis: 1000 + u64::from(it % 1000), until_millis: 0 });
        let timer =
            |it| pb::Append { delay: delay(it), is_findable: true, ..send("wide", it % QUEUES_MAX, it..it + 1) };
        bed.all((0..TIMERS).map(timer).map(Kind::Append))
    });
    let timers = bed.state().timers(Due::default()).collect::<Result<Vec<Timer>, _>>().unwrap();
    bed.time(report, "10,000 of 500,000 timers", |bed| {
        bed.all(timers.iter().step_by(50).map(|Timer { due, message, .. }| {
            let (due_millis, position) = (due.time.0, due.position.0);
            Kind::Recall(pb::Recall { topic: "wide".to_owned(), due_millis, position, id: message.id })
        }))
    });
    let bodies = Vec::from_iter(bed.state().entry_contents(0..bed.index + 1, None).flat_map(|it| it.unwrap().pending));
    bed.time(report, "65,536 of 500,000 timers", |bed| {
        let bodies = bodies[..65_536].chunks(COPIES_MAX).map(|part| part.iter().map(|body| body.carry(0)).collect());
        bed.all(bodies.map(|bodies| Kind::Carry(pb::Carry { bodies })))
    });
    bed.time(report, "10,000 of 500,000 timers", |bed| {
        let bodies = parts(bodies.iter().skip(65_536).take(10_000).map(|body| body.carry(0)));
        bed.all(bodies.map(|bodies| Kind::AbandonBodies(pb::AbandonBodies { bodies })))
    });
    bed.now = bed.now.plus_millis(10_000);
    bed.time(report, "500,000 timers to 65,536 queues", |bed| {
        let timers = timers.iter().map(|Timer { due, .. }| pb::release::Timer {
            due_millis: due.time.0,
            position: due.position.0,
            message: Some(message(due.position.ordinal())),
        });
        bed.all(parts(timers).map(|timers| Kind::Release(pb::Release { timers })))
    });
}

pub fn transactions(report: &mut Report) {
    let mut bed = Bed::new();
    bed.one(put_topic("orders", 8));
    let producer =
        |it| pb::Client { id: name("client", it), producer_groups: vec!["shop".into()], ..Default::default() };
    bed.all((0..CONNECTIONS).map(|it| join(it, producer(it))));
    let sent = bed.time(report, "65,536 halves", |bed| {
        let half = Some(pb::append::Half { producer_group: "shop".to_owned(), first_check_millis: 0 });
        bed.all((0..BATCH).map(|it| Kind::Append(pb::Append { half: half.clone(), ..send("orders", 0, it..it + 1) })))
    });
    let halves = Vec::from_iter(sent.into_iter().map(|done| match done {
        Done::Sent(sent) => sent.positions[0],
        other => panic!("a send ended in {other:?}"),
    }));
    let all = || parts(halves.iter().map(|&Position(position)| position));
    bed.time(report, "65,536 halves, and 50,000 producers in their group", |bed| {
        let settings = pb::Check { checks_max: 15, age_max_millis: 1 << 30, retry_millis: 5000, ..Default::default() };
        bed.all(all().map(|positions| Kind::Check(pb::Check { positions, ..settings })))
    });
    bed.time(report, "65,536 halves", |bed| {
        bed.all(all().map(|positions| Kind::Checked(pb::Checked { positions, interval_millis: 30_000 })))
    });
    bed.time(report, "65,536 commits", |bed| {
        let commit = |position| Kind::Resolve(pb::Resolve { position, producer_group: "shop".into(), commit: true });
        bed.all(all().flatten().map(commit))
    });
}

pub fn redrives(report: &mut Report) {
    let mut bed = Bed::new();
    bed.fill("letters", 1, 32_768);
    bed.fill("wide", QUEUES_MAX, 1);
    let topic = bed.topic("letters").id.0;
    bed.time(report, "Every other of 32,768 letters", |bed| {
        let letter = |it: u32| pb::redrive::Letter { queue: 0, offset: it.into(), copy: Some(send("wide", it, 0..1)) };
        let letters = parts((0..32_768).step_by(2).map(letter));
        bed.all(letters.map(|letters| Kind::Redrive(pb::Redrive { topic, letters })))
    });
}

pub fn trims(report: &mut Report) {
    let trim = |bed: &mut Bed| {
        let floor = bed.index + 1;
        while bed.state().floor() < floor {
            bed.one(Kind::Trim(pb::Trim { floor, steps_max: TRIM_STEPS, kept_before_millis: 0 }));
        }
    };
    let read = |bed: &mut Bed, groups: u32, queues: u32| {
        bed.commit((0..groups * queues).map(|it| (name("group", it / queues), "orders".to_owned(), it % queues, 0)));
    };
    for (case, queues, groups) in [
        ("65,536 queues that one group has yet to read", QUEUES_MAX, 1),
        ("The same with four groups", QUEUES_MAX, 4),
        ("8 queues that 1,000 groups have yet to read", 8, 1000),
        ("A queue that 100,000 groups have yet to read", 1, NAMES),
    ] {
        let mut bed = Bed::new();
        bed.fill("orders", queues, 1);
        read(&mut bed, groups, queues);
        bed.time(report, case, trim);
    }
    let mut bed = Bed::new();
    bed.fill("orders", 64, 3125);
    bed.lease("billing", "orders", 3125);
    bed.time(report, "200,000 leased messages", trim);

    let mut bed = Bed::new();
    bed.fill("orders", 1, BATCH);
    bed.lease("billing", "orders", BATCH.into());
    bed.time(report, "A leased batch of 65,536", trim);
}

pub fn keeps(report: &mut Report) {
    let mut bed = Bed::new();
    bed.fill("wide", QUEUES_MAX, 1);
    let (floor, demand) = (bed.index + 1, Demand::new(bed.state(), ""));
    let wanted = Vec::from_iter(bed.state().entry_contents(0..floor, Some(demand)).flat_map(|it| it.unwrap().wanted));
    bed.time(report, "A message of each of 65,536 queues", |bed| {
        let bodies = parts((0..).zip(wanted).map(|(number, it)| it.keep(message(number))));
        bed.all(bodies.map(|bodies| Kind::Keep(pb::Keep { bodies })))
    });
    bed.time(report, "Those, at their deadline", |bed| {
        while bed.state().first_kept().unwrap().is_some() {
            bed.one(Kind::Trim(pb::Trim { floor, steps_max: TRIM_STEPS, kept_before_millis: u64::MAX }));
        }
    });
    bed.all((0..1024).map(|it| put_topic(&name("topic", it), 1)));
    bed.time(report, "1,024 topics come, and 1,024 go", |bed| {
        bed.one(Kind::NoteBroadcasts(pb::NoteBroadcasts {
            present: (1..=1024).collect(),
            gone: (1025..=2048).collect(),
        }))
    });
}

pub fn rewinds(report: &mut Report) {
    let mut bed = Bed::new();
    bed.fill("orders", 64, 3125);
    bed.lease("billing", "orders", 3125);
    let delay = Some(pb::Delay { after_millis: 1000, until_millis: 0 });
    bed.all((0..TIMERS).map(|it| Kind::Append(pb::Append { delay, ..send("orders", 0, it..it + 1) })));
    bed.rewind(500_000);
    bed.time(report, "200,000 leases and 500,000 timers", |bed| {
        while bed.state().is_retiming() {
            bed.one(Kind::Retime(pb::Retime {}));
        }
    });
}
