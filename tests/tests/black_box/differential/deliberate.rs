//! Where FerryMQ means to differ. `docs/compatibility.md` has a row for each case, with the reason.

use ferrymq_wire::response::*;

use super::case::Case;
use super::scene::{Turn, consumer, destination};
use super::step::{Cancel, Decision, Filter, Flaw, Pull, Queue, Step, Target, retry_topic};

pub struct Difference {
    /// The first cell of its row.
    pub name: &'static str,
    /// It leaves the servers in different states, even if no field shows that.
    pub lasts: bool,
    pub explains: fn(&Case) -> bool,
}

const fn passing(name: &'static str, explains: fn(&Case) -> bool) -> Difference {
    Difference { name, lasts: false, explains }
}

const fn lasting(name: &'static str, explains: fn(&Case) -> bool) -> Difference {
    Difference { name, lasts: true, explains }
}

pub const DIFFERENCES: &[Difference] = &[
    // Sends.
    passing("A send to a topic that may not be written", |case| {
        let config = destination(case.step).and_then(|to| case.scene.config(&to.0));
        let is_refused = case.codes() == (NO_PERMISSION, SUCCESS)
            || (case.ferrymq.code() == NO_PERMISSION && case.stock.code() == INVALID_PARAMETER);
        is_refused && config.is_some_and(|config| config.perm & 2 == 0)
    }),
    passing("A header field that is no number", |case| {
        matches!(case.step, Step::BadSend { flaw: Flaw::NoQueueField, .. })
            && case.field == "code"
            && case.codes() == (INVALID_PARAMETER, SYSTEM_ERROR)
    }),
    passing("The properties of a batch's messages", |case| {
        case.message().is_some_and(|it| {
            matches!(it.sent_by, Step::Batch { .. })
                && ["WAIT", "CLUSTER", "MSG_REGION", "TRACE_ON"].contains(&it.name)
                && case.values().1.is_none()
        })
    }),
    passing("The properties of a message that was pending", |case| {
        let Some(message) = case.message().filter(|it| it.was_parked()) else { return false };
        match (message.name, case.values()) {
            ("REAL_TOPIC" | "REAL_QID" | "TIMER_ENQUEUE_MS" | "TIMER_DEQUEUE_MS", (None, _)) => true,
            ("TRAN_MSG" | "TRANSACTION_CHECK_TIMES", (None, _)) => message.was_half(),
            ("DELAY", (None, _)) => message.is_retry,
            ("TIMER_DELAY_SEC" | "TIMER_DELAY_MS" | "TIMER_DELIVER_MS", (_, None)) => message.is_retry,
            ("WAIT", (_, Some("false"))) => true,
            _ => false,
        }
    }),
    passing("The marks of a transaction", |case| match (case.message(), case.values()) {
        (Some(it), _) if it.name == "sysFlag" => {
            matches!(case.step, Step::AwaitCheck { .. })
                && case.numbers().is_some_and(|(ours, theirs)| ours == theirs | 4)
        }
        (Some(it), (Some("true"), Some("false"))) => it.name == "hasHalf" && it.was_half() && it.is_retry,
        _ => false,
    }),
    passing("The flag of a half that was checked", |case| {
        let Some(message) = case.message().filter(|it| it.name == "flag") else { return false };
        let Step::AwaitCheck { draft, .. } = message.sent_by else { return false };
        case.values() == (Some(&draft.flag.to_string()), Some("0"))
    }),
    passing("A commit after another decision", |case| {
        let Step::Decide { half, decision: Decision::Commit, .. } = case.step else { return false };
        let decides = |turn: &Turn| matches!(&turn.step, Step::Decide { half: it, decision, .. } if it == half && *decision != Decision::Unknown);
        case.scene.turns.iter().any(decides) && case.numbers().is_some_and(|(ours, theirs)| theirs == ours + 1)
    }),
    passing("A cancel that names the timer's topic", |case| {
        matches!(case.step, Step::Cancel { by: Cancel::TopicAndId, .. })
            && case.numbers().is_some_and(|(ours, theirs)| theirs == ours + 1)
    }),
    // Topics and queues that are gone, or never were.
    passing("A topic or queue that does not exist", |case| {
        let missing = |queue: &Queue| match case.scene.config(&queue.0) {
            None => Some(TOPIC_NOT_EXIST),
            Some(_) => case.lacks(queue).then_some(INVALID_PARAMETER),
        };
        let code = case.queue().as_ref().and_then(missing);
        match case.step {
            Step::MinOffset { .. }
            | Step::MaxOffset { .. }
            | Step::FirstStoreTime { .. }
            | Step::Search { .. }
            | Step::Commit { .. }
            | Step::Reset { .. } => code.is_some_and(|code| case.codes() == (code, SUCCESS)),
            Step::Find { topic, .. } => case.scene.config(topic).is_none() && case.ferrymq.code() == TOPIC_NOT_EXIST,
            _ => code.is_some() && case.field == "end" && case.values().0 == Some("0"),
        }
    }),
    lasting("A lock of a queue that does not exist", |case| {
        let Step::Lock { queues, .. } = case.step else { return false };
        let exists = |id: &u32| !case.lacks(&Queue(queues[0].0.clone(), *id));
        case.ferrymq.numbers("queues") == Vec::from_iter(case.stock.numbers("queues").into_iter().filter(exists))
    }),
    lasting("A lock of a deleted topic", |case| match case.step {
        Step::Lock { group, queues, .. } => {
            let (ours, theirs) = (case.ferrymq.numbers("queues"), case.stock.numbers("queues"));
            let queue = |id: &u32| Queue(queues[0].0.clone(), *id);
            ours.iter().all(|id| theirs.contains(id) || case.lost_locks(group).contains(&queue(id)))
                && theirs.iter().all(|id| ours.contains(id) || case.lacks(&queue(id)))
        }
        // A group that holds a lock is orderly, and what it sends to its retry topic becomes a dead letter.
        Step::SendRetry { group, .. } => {
            let dead = case.ferrymq.number("deadLetters").map(|dead| dead + 1);
            !case.lost_locks(group).is_empty() && case.stock.number("deadLetters") == dead
        }
        _ => false,
    }),
    passing("A queue that was taken away", |case| match case.step {
        Step::Route { topic } | Step::ShowTopic { topic } => {
            let is_draining = |(ours, theirs)| theirs < ours && ours <= u64::from(case.taken_away(topic).end);
            case.field == "readQueueNums" && case.numbers().is_some_and(is_draining)
        }
        Step::TopicStatus { topic } | Step::Progress { topic, .. } => case.lists_more(case.taken_away(topic)),
        Step::Pull(Pull { at, .. }) => case.taken_away(&at.0).contains(&at.1) && case.stock.code() == INVALID_PARAMETER,
        Step::Ack { .. } | Step::Extend { .. } => {
            case.queue().is_some_and(|it| case.taken_away(&it.0).contains(&it.1))
                && case.codes() == (SUCCESS, MESSAGE_ILLEGAL)
        }
        _ => false,
    }),
    lasting("A send, pop or reset in a queue that was taken away", |case| {
        let is_taken = |queue: &Queue| case.taken_away(&queue.0).contains(&queue.1);
        match case.step {
            Step::PopAll { .. } | Step::Lapse { .. } => {
                let [ours, theirs] =
                    [case.ferrymq, case.stock].map(|it| [it.numbers("messages"), it.numbers("first")].concat());
                let mut more = ours.iter().filter(|number| !theirs.contains(number)).peekable();
                more.peek().is_some()
                    && more.all(|&number| case.queue_of(number).is_some_and(is_taken))
                    && theirs.iter().all(|number| ours.contains(number))
            }
            Step::Release { .. } => case.queue().as_ref().is_some_and(is_taken) && case.stock.code() == MESSAGE_ILLEGAL,
            Step::Reset { topic, queue: None, .. } => case.lists_more(case.taken_away(topic)),
            step => destination(step).is_some_and(is_taken) && case.codes() == (SUCCESS, INVALID_PARAMETER),
        }
    }),
    passing("A message of a deleted topic", |case| match case.step {
        Step::View { message } | Step::SendBack { message, .. } => {
            case.is_deleted_since(&message.from.0, message.step) && case.codes() == (SYSTEM_ERROR, SUCCESS)
        }
        Step::Find { .. } => {
            let (ours, theirs) = case.surplus();
            ours.is_empty() && !theirs.is_empty() && theirs.iter().all(|&number| case.has_lost_its_topic(number))
        }
        Step::Decide { half, decision: Decision::Commit, .. } => {
            case.has_lost_its_topic(*half) && case.numbers().is_some_and(|(ours, theirs)| theirs == ours + 1)
        }
        _ => false,
    }),
    passing("A retry topic before its first use", |case| match case.step {
        Step::Route { topic } => topic.starts_with("%RETRY%") && case.codes() == (SUCCESS, TOPIC_NOT_EXIST),
        Step::ShowTopic { topic } | Step::TopicStatus { topic } => {
            let fails = |step: &Step| matches!(step, Step::SendBack { group, .. } | Step::SendRetry { group, .. } if retry_topic(group) == *topic);
            case.scene.turns.iter().any(|turn| fails(&turn.step))
                && case.scene.end(&Queue(topic.clone(), 0)) == 0
                && case.codes() == (TOPIC_NOT_EXIST, SUCCESS)
        }
        _ => false,
    }),
    passing("The retry topic of a group without retry queues", |case| {
        let is_its = |name: &str| {
            case.scene.turns.iter().any(|turn| {
                matches!(&turn.step, Step::PutGroup { group, config } if config.retry_queues == 0 && retry_topic(group) == name)
            })
        };
        match case.step {
            Step::Route { topic } | Step::ShowTopic { topic } => is_its(topic) && case.numbers() == Some((1, 0)),
            Step::TopicStatus { topic } => is_its(topic) && case.values() == (Some("0"), Some("")),
            Step::Pull(pull) => is_its(&pull.at.0) && case.stock.code() == INVALID_PARAMETER,
            Step::SendRetry { group, .. } => {
                is_its(&retry_topic(group)) && case.codes() == (SUCCESS, INVALID_PARAMETER)
            }
            _ => false,
        }
    }),
    // Pulls.
    passing("The subscription of a member that has left", |case| {
        let group = match case.step {
            Step::Connections { group } if case.field == "subscriptions" => group,
            Step::Pull(Pull { group, filter: None, .. }) if case.filter().is_some() && case.field != "stored" => group,
            _ => return false,
        };
        let all = case.scene.turns.iter().flat_map(|turn| match &turn.step {
            Step::Heartbeat { memberships, .. } => &memberships[..],
            _ => &[],
        });
        let newest = all.filter(|it| it.group == *group).max_by_key(|it| it.version);
        let present = case.scene.members_of(group).into_iter().max_by_key(|it| it.version);
        newest.zip(present).is_some_and(|(newest, present)| newest.filter != present.filter)
    }),
    passing("A pull past the end", |case| {
        let is_past = case.pull().is_some_and(|pull| pull.offset > case.scene.end(&pull.at));
        let own = case.ferrymq.number("stored").unwrap_or(0);
        is_past && case.field == "nextBeginOffset" && case.ferrymq.number(case.field) == Some(own)
    }),
    passing("An offset from a deleted topic", |case| {
        let Some((_, _, queue)) = consumer(case.step).filter(|it| case.is_deleted_since(&it.2.0, 0)) else {
            return false;
        };
        let own = case.ferrymq.number("stored").unwrap_or(0);
        let is_sent_back = case.ferrymq.code() == PULL_OFFSET_MOVED
            && case.ferrymq.number("nextBeginOffset") == Some(own)
            && case.offset().is_some_and(|offset| own < offset);
        !case.lacks(queue) && (is_sent_back || (case.has_dropped_commit() && case.commit() > Some(own)))
    }),
    passing("The groups of a deleted topic", |case| {
        let is_recreated = case.queue().is_some_and(|queue| case.is_deleted_since(&queue.0, 0) && !case.lacks(&queue));
        is_recreated
            && match case.step {
                Step::Committed { .. } => {
                    case.codes() == (SUCCESS, QUERY_NOT_FOUND) && case.ferrymq.number("offset") == Some(0)
                }
                _ => case.field == "stored" && case.values() == (Some("0"), Some("none")),
            }
    }),
    passing("A pull with a malformed SQL92 filter", |case| {
        let is_malformed = matches!(case.pull(), Some(Pull { filter: Some(filter), .. }) if filter.is_malformed());
        is_malformed && case.ferrymq.code() == SUBSCRIPTION_PARSE_FAILED
    }),
    passing("A pull before its subscription is known", |case| {
        case.pull().is_some_and(|pull| pull.filter.is_none())
            && case.filter().is_none()
            && case.stock.code() == SUBSCRIPTION_NOT_EXIST
            && [SUCCESS, PULL_NOT_FOUND, PULL_OFFSET_MOVED].contains(&case.ferrymq.code())
    }),
    passing("Tags with the same hash", |case| {
        let Some(Filter::Tags(tags)) = case.filter() else { return false };
        let collides = |&number: &u32| case.sent(number).is_some_and(|it| it.0.property("TAGS") == Some("BB"));
        tags == "Aa" && case.surplus().1.iter().any(collides) && case.surplus().1.iter().all(collides)
    }),
    // Offsets.
    passing("A query of an empty queue", |case| {
        let Step::Committed { at, or_zero: true, .. } = case.step else { return false };
        case.scene.end(at) == 0
            && case.codes() == (SUCCESS, QUERY_NOT_FOUND)
            && case.ferrymq.number("offset") == Some(0)
    }),
    lasting("What creates a consumer group", |case| match case.step {
        Step::Commit { group, .. } => {
            case.since_group_was_absent(group).is_some() && case.stock.code() == SUBSCRIPTION_GROUP_NOT_EXIST
        }
        Step::Reset { group, .. } => {
            let codes = [case.ferrymq.code(), case.stock.code()];
            case.since_group_was_absent(group).is_some() && codes.contains(&SUBSCRIPTION_GROUP_NOT_EXIST)
        }
        _ => false,
    }),
    passing("The progress in a topic that a group does not subscribe to", |case| {
        let Step::Progress { group, topic } = case.step else { return false };
        let members = case.scene.members_of(group);
        !members.iter().any(|member| member.topic == *topic)
            && match case.values() {
                (Some(""), _) => !case.has_offsets(group, topic),
                (_, Some("")) => !members.is_empty(),
                _ => false,
            }
    }),
    passing("The progress of a deleted group", |case| {
        let Step::Progress { group, .. } = case.step else { return false };
        let commits =
            |turn: &Turn| matches!(&turn.step, Step::Commit { group: it, .. } if it == group && turn.has_succeeded());
        let since = case.since_group_was_absent(group).filter(|since| since.len() < case.scene.turns.len());
        since.is_some_and(|since| !since.iter().any(commits)) && case.values().0 == Some("")
    }),
    lasting("A queue that can only be written", |case| {
        let (Step::Progress { topic, .. } | Step::Reset { topic, .. }) = case.step else { return false };
        let Some(config) = case.scene.config(topic).filter(|config| config.read < config.write) else { return false };
        case.lists_more(config.read..config.write.max(case.taken_away(topic).end))
    }),
    passing("A consumer's first pull", |case| {
        case.field == "stored"
            && case.values().1 == Some("none")
            && case.commit().is_none()
            && case.offset().is_some()
            && case.ferrymq.number("stored") == case.offset()
    }),
    passing("The commit in a pull that is refused", |case| {
        let is_refused =
            ![SUCCESS, PULL_NOT_FOUND, PULL_RETRY_IMMEDIATELY, PULL_OFFSET_MOVED].contains(&case.stock.code());
        case.pull().is_some()
            && is_refused
            && case.field == "stored"
            && case.commit().is_some()
            && case.ferrymq.number("stored") == case.commit()
    }),
    passing("A commit past the end", |case| {
        case.has_dropped_commit() && case.queue().is_some_and(|queue| case.commit() > Some(case.scene.end(&queue)))
    }),
    passing("A reset that no consumer has to be told of", |case| {
        let (Some((index, to)), Some((_, group, _))) = (case.reset(), consumer(case.step)) else { return false };
        let is_untold = !case.uses_since(index).any(|turn| turn.stock.code() == PULL_OFFSET_MOVED);
        let is_empty = |turns| !case.scene.members_after(turns).keys().any(|key| key.1 == group);
        let is_needless = case.offset() == Some(to)
            || (index..=case.scene.turns.len()).any(is_empty)
            || case.is_deleted_since(&case.queue().expect("a consumer has a queue").0, index);
        let is_held = match case.step {
            Step::Commit { .. } => case.field == "stored" && case.ferrymq.number("stored") == case.commit(),
            _ => case.stock.code() == PULL_OFFSET_MOVED && case.stock.number("nextBeginOffset") == Some(to),
        };
        is_untold && is_needless && is_held
    }),
    passing("A consumer that was moved, and has not followed", |case| {
        let is_sent_again = case.reset().is_some_and(|(_, to)| {
            case.ferrymq.code() == PULL_OFFSET_MOVED
                && [case.ferrymq.number("nextBeginOffset"), case.ferrymq.number("stored")] == [Some(to); 2]
        });
        let was_moved =
            case.reset().is_some() || case.uses_since(0).any(|turn| turn.ferrymq.code() == PULL_OFFSET_MOVED);
        let is_fenced = case.pull().is_some() || case.ferrymq.code() == SYSTEM_ERROR;
        is_sent_again || (was_moved && is_fenced && case.has_dropped_commit())
    }),
    lasting("A reset to one past the end", |case| {
        let Step::Reset { to: Target::Offset(offset), .. } = case.step else { return false };
        case.queue().is_some_and(|queue| *offset > case.scene.end(&queue)) && case.ferrymq.code() == INVALID_PARAMETER
    }),
    lasting("A reset without `isForce`", |case| {
        matches!(case.step, Step::Reset { is_forced: false, to: Target::Time(_) | Target::End, .. })
            && case.part().is_some()
            && case.numbers().is_some_and(|(ours, theirs)| ours < theirs)
    }),
    // Pops.
    passing("A popped message that comes again", |case| {
        let is_again = matches!(case.step, Step::Release { .. } | Step::Lapse { .. });
        case.message().filter(|it| is_again && it.is_retry).is_some_and(|it| match it.name {
            "queue" | "offset" => true,
            "POP_CK" | "1ST_POP_TIME" | "ORIGIN_GROUP" => case.values().0.is_none(),
            _ => false,
        })
    }),
    lasting("An orderly pop among several keys", |case| {
        let Step::PopInOrder { popper, .. } = case.step else { return false };
        let is_acked = |number| {
            let acks = |step: &Step| matches!(step, Step::Ack { number: it, .. } if *it == number);
            case.scene.turns.iter().any(|turn| acks(&turn.step))
        };
        let sent = case.scene.drafts().filter(|it| destination(&it.1.step).is_some_and(|to| to.0 == popper.topic));
        let open = sent.map(|it| (it.0.number, it.0.property("__SHARDINGKEY"))).filter(|it| !is_acked(it.0));
        let (open, ours) = (Vec::from_iter(open), case.ferrymq.numbers("messages"));
        let is_in_order = |&(number, key): &(u32, _)| {
            !ours.contains(&number) || open.iter().all(|it| it.1 != key || it.0 > number || ours.contains(&it.0))
        };
        open.iter().any(|it| it.1 != open[0].1) && open.iter().all(is_in_order)
    }),
];
