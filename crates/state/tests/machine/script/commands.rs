//! The verbs that go into the log.

use ferrymq_model::{Permissions, digest};
use ferrymq_state::pb;
use ferrymq_state::pb::change_document::Change;
use ferrymq_state::pb::command::Kind;
use ferrymq_state::pb::reset::Target;

use super::Script;
use super::args::{Args, connection, topic_and_queue};
use crate::replica::{Command, describe};

const LEASE_MILLIS: u64 = 60_000;
const GRACE_MILLIS: u64 = 40_000;
const IMMUNITY_MILLIS: u64 = 6000;
const CHECK_INTERVAL_MILLIS: u64 = 30_000;
const CHECK_RETRY_MILLIS: u64 = 5000;
const CHECKS_MAX: u32 = 3;
const HALF_AGE_MAX_MILLIS: u64 = 3_600_000;

impl Script {
    pub(super) fn command(&self, verb: &str, args: &mut Args<'_>) -> Option<Command> {
        let kind = match verb {
            "send" => return Some(send(args)),
            "redrive" => return Some(self.redrive(args)),
            "topic" => Kind::PutTopic(put_topic(args)),
            "delete-topic" => Kind::DeleteTopic(pb::DeleteTopic { name: args.word() }),
            "group" => {
                let (retry_queues, retries_max) = (args.get("retry-queues"), args.get("retries"));
                let config = Some(pb::ConsumerGroupConfig { retry_queues, retries_max, ..Default::default() });
                Kind::PutConsumerGroup(pb::PutConsumerGroup { name: args.word(), config, groups_max: args.get("max") })
            }
            "delete-group" => Kind::DeleteConsumerGroup(pb::DeleteConsumerGroup {
                name: args.word(),
                with_offsets: args.flag("with-offsets"),
            }),
            "set" | "home" | "adopt" | "access" => Kind::ChangeDocument(change_document(verb, args)),
            "read-only" => Kind::SetReadOnly(pb::SetReadOnly { read_only: args.word().parse().unwrap() }),

            "reset" => Kind::Reset(reset(args)),
            "lock" => Kind::Lock(lock(args)),
            "unlock" => Kind::Unlock(lock(args)),

            // release [early] [bare]: with `early` every timer is taken to be due, and with `bare` no message is
            // attached.
            "release" => {
                let (is_early, is_bare, mut timers) = (args.flag("early"), args.flag("bare"), self.replica.timers());
                timers.retain(|timer| is_early || timer.due.time <= self.now);
                return Some(self.replica.release(&timers, |timer| !is_bare && self.replica.is_deliverable(timer)));
            }
            // recall TOPIC MESSAGE id=ID [due=TIME]
            "recall" => {
                let (topic, (position, due)) = (args.word(), self.labelled(&args.word()));
                let due_millis = args.millis("due").or(due.map(|due| due.0)).unwrap();
                let id = digest::short(&args.get::<String>("id").unwrap());
                Kind::Recall(pb::Recall { topic, due_millis, position: position.0, id })
            }
            // commit-half PRODUCER-GROUP MESSAGE
            "commit-half" | "roll-back" => Kind::Resolve(pb::Resolve {
                producer_group: args.word(),
                position: self.labelled(&args.word()).0.0,
                commit: verb == "commit-half",
            }),
            // check: names every open half, due or not.
            "check" => Kind::Check(pb::Check {
                positions: self.replica.checks().iter().map(|due| due.position.0).collect(),
                interval_millis: CHECK_INTERVAL_MILLIS,
                retry_millis: CHECK_RETRY_MILLIS,
                checks_max: CHECKS_MAX,
                age_max_millis: HALF_AGE_MAX_MILLIS,
            }),
            "asked" => Kind::Checked(pb::Checked {
                positions: args.rest().iter().map(|label| self.labelled(label).0.0).collect(),
                interval_millis: CHECK_INTERVAL_MILLIS,
            }),

            "join" => Kind::Join(join(args)),
            "leave" => Kind::Leave(pb::Leave { connection: Some(connection(&args.word())) }),
            "unregister" => Kind::Unregister(pb::Unregister {
                user: args.get("user").unwrap_or_default(),
                client_id: args.word(),
                producer_group: args.get("produces"),
                consumer_group: args.get("consumes"),
            }),
            "detach" => Kind::Detach(pb::Detach {
                connections: args.rest().iter().map(|text| connection(text)).collect(),
                grace_millis: GRACE_MILLIS,
            }),
            "expire" => Kind::ExpireClients(pb::ExpireClients {}),
            _ => {
                let consuming = self.consuming_command(verb, args).map(Command::from);
                return consuming
                    .or_else(|| self.lease_command(verb, args))
                    .or_else(|| self.retention_command(verb, args));
            }
        };
        Some(kind.into())
    }
}

/// send TOPIC[/QUEUE] TEXT... A text is the message's body, and its id unless one is given.
fn send(args: &mut Args<'_>) -> Command {
    let (is_failure, is_findable) = (args.flag("failure"), args.flag("findable"));
    let ((topic, queue), mut texts) = (topic_and_queue(&args.word()), args.rest());
    if let Some(count) = args.get::<u32>("count") {
        texts = (0..count).map(|number| format!("{}{number}", texts[0])).collect();
    }
    let (id, keys) = (args.get::<String>("id"), args.list("keys"));
    let lite_topic = args.get::<String>("lite");
    let keys = keys.iter().map(|key| digest::short(key)).chain(0..args.get("more-keys").unwrap_or(0));
    let messages = texts.iter().map(|text| {
        let id = id.as_ref().unwrap_or(text);
        let whole = digest::fingerprint(id, text.as_bytes());
        let fingerprint = Some(pb::Fingerprint { high: (whole >> 64) as u64, low: whole as u64 });
        pb::Attached {
            id: digest::short(id),
            keys: keys.clone().collect(),
            fingerprint,
            lite_topic: lite_topic.clone(),
            ..describe(text)
        }
    });
    let (after, until) = (args.millis("after"), args.millis("until"));
    let append = pb::Append {
        pending_overhead_len: 0,
        topic,
        queue,
        messages: messages.collect(),
        create: args.get("create").map(|queues| pb::append::Create {
            template: args.get("template"),
            queues,
            topics_max: args.get("max"),
        }),
        delay: after
            .or(until)
            .map(|_| pb::Delay { after_millis: after.unwrap_or(0), until_millis: until.unwrap_or(0) }),
        half: args.get("half").map(|producer_group| pb::append::Half {
            producer_group,
            first_check_millis: args.millis("immunity").unwrap_or(IMMUNITY_MILLIS),
        }),
        reply_to: args.get("reply-to"),
        key: args.get::<String>("key").map(|key| digest::long(&key)),
        priority: args.get("priority"),
        is_failure,
        is_findable,
        pending_len_max: args.get("quota"),
    };
    Command { kind: Kind::Append(append), texts }
}

/// The log is that of group `a`, unless `in=GROUP` says otherwise.
fn change_document(verb: &str, args: &mut Args<'_>) -> pb::ChangeDocument {
    let change = match verb {
        // set NAMESPACE KEY [VALUE] [repeat=N]
        "set" => Change::Edit(pb::EditDocument {
            namespace: args.word(),
            key: args.word(),
            value: args.rest().pop().map(|value| value.repeat(args.get("repeat").unwrap_or(1))),
        }),
        // access REVISION
        "access" => Change::Access(pb::Access { revision: args.word().parse().unwrap(), ..Default::default() }),
        "home" => Change::Home(args.word()),
        // adopt VERSION HOME NAMESPACE KEY VALUE
        _ => Change::Copy(pb::Document {
            version: args.word().parse().unwrap(),
            home: args.word(),
            namespaces: [(args.word(), pb::document::Namespace { values: [(args.word(), args.word())].into() })].into(),
            access: None,
        }),
    };
    pb::ChangeDocument { broker_group: args.get("in").unwrap_or("a".to_owned()), change: Some(change) }
}

fn put_topic(args: &mut Args<'_>) -> pb::PutTopic {
    let queues = args.get("queues").unwrap_or(1);
    let config = pb::TopicConfig {
        read_queues: args.get("read").unwrap_or(queues),
        write_queues: args.get("write").unwrap_or(queues),
        permissions: args.get("permissions").unwrap_or(Permissions::READ_WRITE.0),
        dedup_window_millis: args.millis("dedup"),
        message_type: args
            .get::<String>("type")
            .map(|name| pb::MessageType::from_str_name(&format!("MESSAGE_TYPE_{name}")).unwrap().into()),
        ..Default::default()
    };
    let since_millis = args.millis("since").unwrap_or(0);
    let readers = args.list("readers").into_iter().map(|it| pb::introduce::Reader { consumer_group: it, since_millis });
    pb::PutTopic {
        readers: readers.collect(),
        name: args.word(),
        config: Some(config),
        only_if_absent: args.flag("if-absent"),
        topics_max: args.get("max"),
        groups: creation(args),
    }
}

/// reset GROUP TOPIC[/QUEUE] [time=TIME | offset=N] [may-skip]
fn reset(args: &mut Args<'_>) -> pb::Reset {
    let (consumer_group, (topic, queue)) = (args.word(), topic_and_queue(&args.word()));
    let target = args.millis("time").map(Target::TimeMillis).or(args.get("offset").map(Target::Offset));
    pb::Reset { consumer_group, topic, queue, target, may_skip: args.flag("may-skip"), offsets: [].into() }
}

/// lock GROUP CLIENT QUEUE...
fn lock(args: &mut Args<'_>) -> pb::Lock {
    let (consumer_group, client_id, queues) = (args.word(), args.word(), args.rest());
    let queues = queues.iter().map(|text| topic_and_queue(text));
    let queues = queues.map(|(topic, queue)| pb::TopicQueue { topic, queue: queue.unwrap() }).collect();
    pb::Lock { consumer_group, client_id, queues, lease_millis: LEASE_MILLIS }
}

/// join CONNECTION CLIENT [consumes=GROUP,...] [topics=TOPIC,...] [produces=GROUP,...]
fn join(args: &mut Args<'_>) -> pb::Join {
    let (connection, id) = (Some(connection(&args.word())), args.word());
    let (expression, version) = (args.get("filter").unwrap_or("*".to_owned()), args.get("version").unwrap_or(0));
    let subscription = pb::Subscription { expression, sql: false, version };
    let subscriptions = args.list("topics").into_iter().map(|topic| (topic, subscription.clone())).collect();
    let mode = args.get::<String>("mode").map_or(0, |name| pb::consumer::Mode::from_str_name(&name).unwrap().into());
    let consumer = pb::Consumer { mode, broadcasting: args.flag("broadcasting"), subscriptions, ..Default::default() };
    let client = pb::Client {
        id,
        producer_groups: args.list("produces"),
        consumers: args.list("consumes").into_iter().map(|group| (group, consumer.clone())).collect(),
        user: args.get("user").unwrap_or_default(),
        provisional: args.flag("provisional"),
        version: (!args.flag("sdk")).into(),
        is_sole_connection: args.flag("sole"),
        ..Default::default()
    };
    pb::Join { connection, client: Some(client), groups: creation(args) }
}

pub(super) fn creation(args: &mut Args<'_>) -> Option<pb::Creation> {
    (!args.flag("no-create")).then(|| pb::Creation { count_max: args.get("max").unwrap_or(u32::MAX) })
}
