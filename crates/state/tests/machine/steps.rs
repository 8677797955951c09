//! No entry does more than a bounded amount of work, and a command that goes in steps acts as if it had not.

use std::ops::Range;

use ferrymq_model::{QueueOffset, Timestamp};
use ferrymq_state::pb::command::Kind;
use ferrymq_state::pb::reset::Target;
use ferrymq_state::pb::timer_record::Schedule;
use ferrymq_state::{Done, Due, ENTRY_WORK, Effect, ITEMS_MAX, Outcome, Refusal, Sweeper, pb, records_touched};

use crate::replica::{Applied, Command, Replica};

const NOW: Timestamp = Timestamp(1000);
const CREATION: Option<pb::Creation> = Some(pb::Creation { count_max: u32::MAX });
/// The most records that one entry may touch. A unit of work is about one record.
const TOUCHED_MAX: u64 = 2 * ENTRY_WORK as u64;
/// A number of queues that is more than one entry moves.
const WIDE: u32 = 1000;

fn touching<T>(work: impl FnOnce() -> T) -> (T, u64) {
    let before = records_touched();
    (work(), records_touched() - before)
}

impl Replica {
    fn bounded_entry(&mut self, commands: &[Command]) -> Applied {
        let (applied, touched) = touching(|| self.apply(NOW, commands));
        assert!(touched <= TOUCHED_MAX, "an entry has touched {touched} records");
        applied
    }

    fn bounded(&mut self, kind: Kind) -> Outcome {
        self.bounded_entry(&[kind.into()]).0.remove(0)
    }

    /// Restarts after the first step, as if another node came to lead. Returns the effects of all steps.
    fn finish_jobs(&mut self) -> Vec<Effect> {
        let mut effects = Vec::new();
        for step in 0..1000 {
            let Some(consumer_group) = self.state().next_to_step("") else { return effects };
            effects.extend(self.bounded_entry(&[Kind::Step(pb::Step { consumer_group }).into()]).1);
            if step == 0 {
                self.flush();
                self.restart();
            }
        }
        panic!("the jobs do not end");
    }

    fn trim_all(&mut self) {
        let floor = self.end();
        for _ in 0..100 {
            if self.state().floor() >= floor {
                return;
            }
            self.bounded(Command::trim(floor).kind).unwrap();
        }
        panic!("the trims do not end");
    }

    fn fill(&mut self, topic: &str, queues: u32, each: usize) {
        self.apply(NOW, &[Command::put_topic(topic, queues)]);
        self.apply(NOW, &Vec::from_iter((0..queues).map(|queue| send(topic, queue, each))));
    }

    fn of(&self, topic: &str) -> pb::GroupTopic {
        let topic = self.state().catalog().topic(topic).unwrap().id.0;
        pb::GroupTopic { consumer_group: "billing".to_owned(), topic }
    }

    fn lease_all(&mut self) -> Vec<pb::Receipt> {
        let lease = pb::Lease { attempt: Some(7), ..self.lease(&self.of("orders"), u64::MAX, true, None) };
        let outcome = self.apply(NOW, &[Kind::Lease(lease).into()]).0.remove(0);
        let Ok(Done::Leased(grants)) = outcome else { panic!("{outcome:?}") };
        grants.iter().map(|grant| grant.receipt).collect()
    }

    fn ack(&mut self, receipt: pb::Receipt) -> bool {
        let ack = pb::Ack { of: Some(self.of("orders")), receipts: vec![receipt] };
        self.bounded(Kind::Ack(ack)) == Ok(Done::Honoured(vec![true]))
    }

    fn offset(&self, topic: &str, queue: u32) -> Option<u64> {
        let queue = self.state().catalog().topic(topic).unwrap().queue(queue);
        self.state().committed("billing", queue).unwrap().map(|committed| committed.offset.0)
    }

    fn assert_empty(&self, tables: &str) {
        assert_eq!(self.tables().into_iter().find(|(table, _)| tables.contains(*table)), None);
    }
}

fn send(topic: &str, queue: u32, count: usize) -> Command {
    let mut command = Command::send(topic, &vec!["m"; count]);
    let Kind::Append(append) = &mut command.kind else { unreachable!() };
    append.queue = Some(queue);
    command
}

fn reset(target: Option<Target>) -> pb::Reset {
    let (consumer_group, topic) = ("billing".to_owned(), "orders".to_owned());
    pb::Reset { consumer_group, topic, target, may_skip: true, ..Default::default() }
}

fn commit(group: &str, topic: &str, queues: Range<u32>, offset: u64) -> Kind {
    let queue = |queue| Some(pb::GroupQueue { consumer_group: group.to_owned(), topic: topic.to_owned(), queue });
    let offsets = queues.map(|id| pb::commit::Offset { queue: queue(id), offset, ..Default::default() });
    Kind::Commit(pb::Commit { offsets: offsets.collect(), groups: CREATION })
}

fn unfinished() -> Outcome {
    Err(Refusal::Unfinished("billing".to_owned()))
}

fn connection(number: u64) -> pb::ConnectionId {
    pb::ConnectionId { replica: 1, boot: 1, number }
}

fn join(number: u64, groups: impl IntoIterator<Item = String>) -> Command {
    let subscriptions = [("orders".to_owned(), pb::Subscription::default())].into();
    let consumer = pb::Consumer { subscriptions, ..Default::default() };
    let consumers = groups.into_iter().map(|group| (group, consumer.clone())).collect();
    let client =
        pb::Client { id: number.to_string(), consumers, producer_groups: vec!["shop".into()], ..Default::default() };
    Kind::Join(pb::Join { connection: Some(connection(number)), client: Some(client), groups: CREATION }).into()
}

#[test]
fn the_members_of_a_large_group_come_and_go_at_a_cost_that_does_not_grow_with_it() {
    const MEMBERS: u64 = 4000;
    let (mut replica, member) = (Replica::new(), |number| join(number, ["billing".to_owned()]));
    replica.apply(NOW, &Vec::from_iter((1..MEMBERS).map(member)));
    let (_, touched) = touching(|| replica.apply(NOW, &[member(0)]));
    assert!(touched < 30, "a join has touched {touched} records");

    let attached = |replica: &Replica| {
        Vec::from_iter(replica.state().roster().connections().filter(|it| it.1.is_none()).map(|it| it.0))
    };
    let (mut detaches, mut expiries) = (0, 0);
    while !attached(&replica).is_empty() {
        replica.bounded(Kind::Detach(pb::Detach { connections: attached(&replica), grace_millis: 0 })).unwrap();
        detaches += 1;
    }
    assert_eq!(replica.state().roster().member_ids("billing").len() as u64, MEMBERS);
    while replica.state().roster().connections().next().is_some() {
        let (_, effects) = replica.bounded_entry(&[Kind::ExpireClients(pb::ExpireClients {}).into()]);
        assert_eq!(effects, [Effect::MembersChanged("billing".to_owned())]);
        expiries += 1;
    }
    assert_eq!((detaches, expiries), (4, 4));
}

#[test]
fn a_check_walks_the_producers_of_a_group_once() {
    let mut replica = Replica::new();
    replica.apply(NOW, &Vec::from_iter((0..1000).map(|number| join(number, []))));
    let mut half = send("orders", 0, 1);
    let Kind::Append(append) = &mut half.kind else { unreachable!() };
    append.half = Some(pb::append::Half { producer_group: "shop".to_owned(), first_check_millis: 0 });
    replica.apply(NOW, &[Command::put_topic("orders", 1)]);
    replica.apply(NOW, &vec![half; ITEMS_MAX]);
    let positions = replica.checks().iter().map(|due| due.position.0).collect();
    let check = pb::Check { positions, checks_max: 1, age_max_millis: 1, ..Default::default() };
    let (_, effects) = replica.bounded_entry(&[Kind::Check(check).into()]);
    assert_eq!(effects.iter().filter(|effect| matches!(effect, Effect::Check { .. })).count(), ITEMS_MAX);
}

#[test]
fn a_heartbeat_creates_so_many_groups_and_the_next_one_the_rest() {
    let (mut replica, heartbeat) = (Replica::new(), join(0, (0..=ITEMS_MAX).map(|it| it.to_string())));
    for expected in [ITEMS_MAX, ITEMS_MAX + 1] {
        replica.bounded_entry(std::slice::from_ref(&heartbeat));
        assert_eq!(replica.state().catalog().consumer_groups().len(), expected);
    }
}

#[test]
fn a_seek_voids_all_leases_at_once_and_removes_them_in_steps() {
    const EACH: u64 = 6000;
    let mut replica = Replica::new();
    replica.fill("orders", 3, EACH as usize);
    let receipts = replica.lease_all();
    assert!(replica.ack(receipts[1]));

    assert!(matches!(replica.bounded(Kind::Reset(reset(Some(Target::Offset(2))))), Ok(Done::Begun(_))));
    // One is in the first queue, whose leases are being removed, and one in the last, which is not moved yet.
    assert!(!replica.ack(receipts[EACH as usize - 1]) && !replica.ack(*receipts.last().unwrap()));
    assert_eq!(replica.lease_all(), []);

    replica.finish_jobs();
    replica.assert_empty("axymJ");
    assert_eq!([0, 1, 2].map(|queue| replica.offset("orders", queue)), [Some(2); 3]);
    let skipped = replica.state().progress(Some("billing"), NOW).unwrap().remove(0).skipped;
    assert_eq!(skipped.totals[&pb::skip::Cause::Seek], 5);
    assert_eq!(replica.lease_all().len() as u64, 3 * (EACH - 2));
}

#[test]
fn a_seek_of_many_queues_holds_for_all_from_its_own_entry_on() {
    let (mut replica, last) = (Replica::new(), WIDE - 1);
    replica.fill("orders", WIDE, 2);
    replica.apply(NOW, &[commit("billing", "orders", 0..WIDE, 1).into()]);

    let index = replica.end();
    assert_eq!(replica.bounded(Kind::Reset(reset(None))), Ok(Done::Begun(index)));
    assert_eq!(replica.bounded(commit("billing", "orders", last..WIDE, 0)), unfinished());
    assert_eq!(replica.bounded(Kind::Reset(reset(None))), unfinished());
    assert_eq!(replica.bounded(commit("audit", "orders", last..WIDE, 0)), Ok(Done::Nothing));
    replica.apply(NOW, &[send("orders", last, 1), Command::trim(u64::MAX)]);
    assert_eq!(replica.state().floor(), 0, "a trim waits");

    let offsets = Vec::from_iter((0..WIDE).map(|queue| (queue, QueueOffset(2))));
    assert!(replica.finish_jobs().contains(&Effect::Moved { index, of: replica.of("orders"), offsets }));
    assert!((0..WIDE).all(|queue| replica.offset("orders", queue) == Some(2)), "the later send is not passed over");
    replica.assert_empty("J");
}

#[test]
fn a_seek_that_names_its_queues_moves_only_those() {
    let mut replica = Replica::new();
    replica.fill("orders", WIDE, 2);
    replica.apply(NOW, &[commit("billing", "orders", 0..WIDE, 1).into()]);
    let offsets = (0..WIDE).step_by(2).map(|queue| (queue, u64::from(queue))).collect();
    replica.bounded(Kind::Reset(pb::Reset { offsets, ..reset(None) })).unwrap();
    assert_eq!(replica.bounded(commit("billing", "orders", WIDE - 2..WIDE - 1, 0)), unfinished());
    assert_eq!(replica.bounded(commit("billing", "orders", WIDE - 1..WIDE, 0)), Ok(Done::Nothing));
    replica.finish_jobs();
    assert_eq!([0, 1, 2, WIDE - 2, WIDE - 1].map(|queue| replica.offset("orders", queue).unwrap()), [0, 1, 2, 2, 0]);
}

#[test]
fn the_commands_of_an_entry_share_one_allowance() {
    let (mut replica, groups) = (Replica::new(), Vec::from_iter((0..30).map(|it| it.to_string())));
    replica.fill("orders", 200, 1);
    replica.apply(NOW, &Vec::from_iter(groups.iter().map(|group| commit(group, "orders", 0..1, 0).into())));
    let resets = groups.iter().map(|it| Kind::Reset(pb::Reset { consumer_group: it.clone(), ..reset(None) }).into());
    let (outcomes, _) = replica.bounded_entry(&Vec::from_iter(resets));
    assert!(matches!(&outcomes[..], [Ok(Done::Reset(_)), Ok(Done::Begun(_)), ..]));
    replica.finish_jobs();
    assert!(replica.state().lags().unwrap().iter().all(|lag| lag.unconsumed == 0));
}

#[test]
fn a_log_of_the_last_release_does_all_its_work_at_once() {
    let mut replica = Replica::new();
    replica.level = 2;
    replica.fill("orders", WIDE, 7);
    replica.lease_all();
    let (outcomes, _) = replica.apply(NOW, &[Kind::Reset(reset(None)).into()]);
    assert!(matches!(&outcomes[0], Ok(Done::Reset(moved)) if moved.len() == WIDE as usize));
    replica.assert_empty("axymJ");
}

#[test]
fn a_job_ends_with_its_topic() {
    let mut replica = Replica::new();
    replica.fill("orders", WIDE, 7);
    replica.lease_all();
    replica.bounded(Kind::Reset(reset(None))).unwrap();
    replica.bounded(Kind::DeleteTopic(pb::DeleteTopic { name: "orders".to_owned() })).unwrap();
    replica.finish_jobs();
    replica.assert_empty("axymozJ");
}

#[test]
fn a_commit_past_many_leases_settles_them_in_steps() {
    let mut replica = Replica::new();
    replica.fill("orders", 1, 5000);
    let receipts = replica.lease_all();
    replica.bounded(commit("billing", "orders", 0..1, 4998)).unwrap();
    assert!(replica.state().has_jobs("billing"));
    assert!(replica.ack(receipts[4997]) && replica.ack(receipts[4998]));
    replica.finish_jobs();
    assert_eq!(replica.offset("orders", 0), Some(4999));
    assert_eq!(replica.state().lags().unwrap()[0].unconsumed, 1);
}

#[test]
fn deleting_a_consumer_group_costs_nothing_for_topics_that_nobody_reads_and_goes_in_steps_through_the_others() {
    let (mut replica, topics) = (Replica::new(), Vec::from_iter((0..3000).map(|it| it.to_string())));
    let delete = || Kind::DeleteConsumerGroup(pb::DeleteConsumerGroup { name: "billing".into(), with_offsets: true });
    replica.apply(NOW, &Vec::from_iter(topics.iter().map(|topic| Command::put_topic(topic, 1))));
    replica.apply(NOW, &[commit("billing", "7", 0..1, 0).into()]);
    let (outcome, touched) = touching(|| replica.bounded(delete()));
    assert_eq!((outcome, replica.offset("7", 0)), (Ok(Done::Nothing), None));
    assert!(touched < 30, "it has touched {touched} records");

    for group in ["audit", "billing", "shipping"] {
        replica.apply(NOW, &Vec::from_iter(topics.iter().map(|topic| commit(group, topic, 0..1, 0).into())));
    }
    assert!(matches!(replica.bounded(delete()), Ok(Done::Begun(_))));
    // A group of that name would begin with the offsets that are left, and then lose its own.
    assert_eq!(replica.bounded(commit("billing", "0", 0..1, 0)), unfinished());
    let put = pb::PutConsumerGroup { name: "billing".to_owned(), ..Default::default() };
    assert_eq!(replica.bounded(Kind::PutConsumerGroup(put)), unfinished());
    replica.bounded_entry(&[join(0, ["billing".to_owned()])]);
    assert_eq!(replica.state().catalog().consumer_group("billing"), None);

    replica.finish_jobs();
    assert!(topics.iter().all(|topic| replica.offset(topic, 0).is_none()));
    assert_eq!(replica.tables()[&'o'], 2 * topics.len());
    assert_eq!(replica.bounded(commit("billing", "0", 0..1, 0)), Ok(Done::Nothing));
}

#[test]
fn a_topic_that_many_groups_read_is_deleted_and_created_again_in_steps_and_keeps_every_reader() {
    let (mut replica, groups) = (Replica::new(), Vec::from_iter((0..20_000).map(|it| format!("group-{it:05}"))));
    let delete = || Kind::DeleteTopic(pb::DeleteTopic { name: "orders".to_owned() });
    let busy = Err(Refusal::TopicUnfinished("orders".to_owned()));
    replica.fill("orders", 1, 2);
    replica.apply(NOW, &Vec::from_iter(groups.iter().map(|group| commit(group, "orders", 0..1, 2).into())));
    replica.apply(NOW, &[commit("billing", "orders", 0..1, 2).into()]);

    assert!(matches!(replica.bounded(delete()), Ok(Done::Begun(_))));
    assert_eq!(replica.bounded(delete()), busy);
    replica.finish_jobs();
    assert_eq!(replica.state().catalog().find_topic("orders"), None);
    replica.assert_empty("o");

    replica.bounded_entry(&[Command::put_topic("orders", 1), send("orders", 0, 3)]);
    assert_eq!(replica.bounded(delete()), busy);
    // The job has yet to reach this group, and must leave its new offset alone.
    let seek = pb::Reset { consumer_group: "group-19999".to_owned(), ..reset(Some(Target::Offset(1))) };
    replica.bounded(Kind::Reset(seek)).unwrap();
    replica.finish_jobs();
    let lags = replica.state().lags().unwrap();
    assert_eq!(lags.len(), groups.len() + 1);
    assert_eq!(lags.iter().map(|it| it.unconsumed).sum::<u64>(), 3 * lags.len() as u64 - 1);
    replica.assert_empty("fZJ");
}

#[test]
fn a_topic_loses_many_queues_in_steps_and_keeps_the_one_that_is_not_drained() {
    let mut replica = Replica::new();
    replica.fill("orders", 5000, 1);
    replica.apply(NOW, &[commit("billing", "orders", 10..5000, 1).into()]);
    let (topic, queues) =
        (replica.of("orders").topic, |it: &Replica| it.state().catalog().topic("orders").unwrap().queues());
    replica.bounded(Command::put_topic("orders", 1).kind).unwrap();
    assert!((11..5000).contains(&queues(&replica)));
    (0..4).for_each(|_| drop(replica.bounded(Kind::RetireQueues(pb::RetireQueues { topic }))));
    assert_eq!(queues(&replica), 10);
}

#[test]
fn a_topic_with_too_many_readers_to_ask_keeps_a_queue_until_that_is_empty() {
    let mut replica = Replica::new();
    replica.fill("orders", 2, 1);
    replica.apply(NOW, &Vec::from_iter((0..3000).map(|it| commit(&it.to_string(), "orders", 1..2, 1).into())));
    let (_, touched) = touching(|| replica.bounded(Command::put_topic("orders", 1).kind));
    assert!(touched < 3000, "it has touched {touched} records");
    assert_eq!(replica.state().catalog().topic("orders").unwrap().queues(), 2);

    replica.trim_all();
    replica.bounded(Kind::RetireQueues(pb::RetireQueues { topic: replica.of("orders").topic })).unwrap();
    assert_eq!(replica.state().catalog().topic("orders").unwrap().queues(), 1);
}

#[test]
fn what_had_expired_before_an_introduction_is_recorded_in_steps() {
    let mut replica = Replica::new();
    replica.fill("orders", 5000, 1);
    replica.trim_all();
    let readers = vec![pb::introduce::Reader { consumer_group: "billing".to_owned(), since_millis: 1 }];
    let topic = replica.of("orders").topic;
    replica.bounded(Kind::Introduce(pb::Introduce { topic, readers, groups: CREATION, has_unknown: None })).unwrap();
    assert!(replica.state().has_jobs("billing"));
    replica.finish_jobs();
    assert_eq!(replica.state().lags().unwrap()[0].missed, 5000);
}

#[test]
fn the_locks_that_a_deletion_leaves_count_for_nothing_and_are_swept() {
    const LOCKS: u32 = 3000;
    let mut replica = Replica::new();
    let queues = (0..LOCKS).map(|queue| pb::TopicQueue { topic: "orders".to_owned(), queue }).collect();
    let lock = pb::Lock { consumer_group: "billing".into(), client_id: "ann".into(), queues, lease_millis: 1 };
    replica.apply(NOW, &[Command::put_topic("orders", LOCKS), Kind::Lock(lock).into()]);
    let (_, touched) = touching(|| replica.bounded(Kind::DeleteTopic(pb::DeleteTopic { name: "orders".to_owned() })));
    assert!(touched < 30, "it has touched {touched} records");
    assert!(!replica.state().holds_a_lock("billing", NOW).unwrap());

    let (mut sweeper, later) = (Sweeper::default(), NOW.plus_millis(1));
    while let Some(sweep) = sweeper.look(replica.state(), later, 0).unwrap() {
        replica.apply(later, &[Kind::Sweep(sweep).into()]);
    }
    replica.assert_empty("l");
}

#[test]
fn commits_and_retries_are_found_and_released_without_a_walk_through_the_timers_before_them() {
    let pending = |change: &dyn Fn(&mut pb::Append)| {
        let mut command = send("orders", 0, 1);
        let Kind::Append(append) = &mut command.kind else { unreachable!() };
        change(append);
        command
    };
    let after = |after_millis| Some(pb::Delay { after_millis, until_millis: 0 });
    // Like a node's, this retry would create its topic.
    let create = Some(pb::append::Create { template: None, queues: 1, topics_max: None });
    let retry = |millis| pending(&|it| (it.delay, it.is_failure, it.create) = (after(millis), true, create.clone()));
    let half = pending(&|it| it.half = Some(pb::append::Half::default()));

    let (mut replica, later) = (Replica::new(), NOW.plus_millis(10));
    replica.level = 2;
    replica.apply(NOW, &[retry(1)]);
    replica.level = ferrymq_state::LEVEL;
    replica.apply(NOW, &[retry(1), half]);
    replica.apply(NOW, &vec![pending(&|it| it.delay = after(2)); 5000]);
    replica.apply(NOW, &[retry(3)]);
    let position = replica.checks()[0].position.0;
    replica.apply(later, &[Kind::Resolve(pb::Resolve { position, commit: true, ..Default::default() }).into()]);

    for (schedule, count) in [(Schedule::Retries, 2), (Schedule::Commits, 1)] {
        let (found, touched) = touching(|| {
            let timers = Vec::from_iter(replica.state().timers_for(schedule, Due::default()).map(Result::unwrap));
            replica.apply(later, &[replica.release(&timers, |_| true)]);
            timers.len()
        });
        assert_eq!(found, count);
        assert!(touched < 50, "{schedule:?} has touched {touched} records");
    }
    replica.assert_empty("b");
    // The retry that the last release has stored is among these.
    assert_eq!(replica.timers().iter().filter(|timer| timer.schedule == Schedule::Timers).count(), 5001);
}

#[test]
fn a_trim_goes_in_steps_through_many_groups_and_leases_and_counts_each_loss_once() {
    const GROUPS: u64 = 5000;
    const LEASED: usize = 12_000;
    let mut replica = Replica::new();
    replica.fill("orders", 1, LEASED);
    replica.lease_all();
    replica.fill("news", 2, 3);
    // None has an offset in the second queue, so nothing but the trim's own record says who has been moved there.
    let offsets = (0..GROUPS).map(|number| {
        let queue = pb::GroupQueue { consumer_group: format!("reader-{number}"), topic: "news".to_owned(), queue: 0 };
        pb::commit::Offset { queue: Some(queue), offset: 1, ..Default::default() }
    });
    replica.apply(NOW, &[Kind::Commit(pb::Commit { offsets: offsets.collect(), groups: CREATION }).into()]);

    let (floor, mut missed, mut steps) = (replica.end(), 0, 0);
    while replica.state().floor() < floor {
        let Ok(Done::Trimmed(losses)) = replica.bounded(Command::trim(floor).kind) else { panic!("it was refused") };
        (missed, steps) = (missed + losses.iter().map(|loss| loss.count).sum::<u64>(), steps + 1);
        if steps % 8 == 0 {
            replica.flush();
            replica.restart();
        }
        assert!(steps < 100, "the trims do not end");
    }
    assert_eq!((missed, replica.state().expired()), (LEASED as u64 + 5 * GROUPS, LEASED as u64 + 6));
    assert_eq!(replica.tables().keys().find(|&&table| "aQep".contains(table)), None);
}
