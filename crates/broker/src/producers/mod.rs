//! Takes sends: checks the caller and the messages, and describes the messages to apply.
//!
//! An ordinary send is proposed before the call returns, so the sends of one connection keep their order. A send that
//! is refused has stored nothing.

mod cancel;
pub mod labels;
mod typed;

use std::collections::HashMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Duration;

use bytestring::ByteString;
use ferrymq_access::{Caller, Guard, Resource};
use ferrymq_model::access::Actions;
use ferrymq_model::handle::Recall;
use ferrymq_model::limits::{self, BATCH_MESSAGES_MAX, LOOKED_UP_BATCH_MESSAGES_MAX};
use ferrymq_model::{Message, QueueId, digest, names, property};
use ferrymq_state::pb::command::Kind;
use ferrymq_state::{Sent, pb};
use futures::future::Either;
use futures::{FutureExt, TryFutureExt};
use smallvec::SmallVec;
use tokio::time::sleep_until;

use self::cancel::Cancel;
pub use self::typed::{TypedSend, accepted_types};
use crate::attached::summary;
use crate::statistics::Counters;
use crate::{
    Clients, Deferred, Error, Log, Options, Result, Retries, SendKind, Session, Topics, delay, millis, replies,
};

pub struct SendRequest {
    pub topic: ByteString,
    /// The queue to send to. With `None` the broker picks one.
    pub queue: Option<QueueId>,
    pub template: Option<Template>,
    pub producer_group: ByteString,
    /// The consumer's own limit, when it sends to its retry topic.
    pub retries_max: Option<u32>,
    /// Whether the message answers a request, and so is pushed to the client that is named in its properties.
    pub is_reply: bool,
    /// Whether the send is part of a batch that has passed its quota as a whole, and must not be cut short.
    pub is_admitted: bool,
    pub messages: SmallVec<[Message; 1]>,
}

/// How to create the topic if there is none.
pub struct Template {
    pub topic: ByteString,
    pub queues: u32,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Receipt {
    pub sent: Sent,
    /// The id of the first message.
    pub id: ByteString,
}

impl Receipt {
    /// Returns the handle by which the message can be recalled. Only a lone timer has one.
    pub fn recall_handle(&self, group: &str, topic: &str) -> Option<String> {
        let (due, &[position]) = (self.sent.due?, &self.sent.positions[..]) else { return None };
        Some(Recall { topic: topic.to_owned(), due, position, id: self.id.to_string() }.handle(group))
    }
}

/// The part that takes sends, and takes back timers.
pub struct Producers {
    pub(crate) log: Arc<Log>,
    pub(crate) guard: Arc<Guard>,
    pub(crate) options: Arc<Options>,
    pub(crate) topics: Arc<Topics>,
    pub(crate) clients: Arc<Clients>,
    pub(crate) retries: Arc<Retries>,
    pub(crate) counters: Arc<Counters>,
    pub(crate) message_ids: MessageIds,
}

impl Producers {
    /// Whether the send is proposed at once and answered when that ends. A retry and a cancel have to read first, and
    /// a quota may hold an answer back.
    pub fn answers_in_order(&self, request: &SendRequest) -> bool {
        let may_cancel = |message: &Message| message.properties.text().contains(property::TIMER_CANCEL);
        !request.messages.first().is_some_and(may_cancel)
            && names::retried_group(&request.topic).is_none()
            && !self.guard.quotas().are_set()
    }

    /// Takes a send. One from an operator has no session.
    pub fn send(
        self: &Arc<Self>,
        caller: &Caller,
        session: Option<&Session>,
        mut request: SendRequest,
    ) -> Result<impl Deferred<Receipt> + use<>> {
        names::check_topic(&request.topic)?;
        self.guard.check(caller, Actions::PUBLISH, Resource::Topic(&request.topic))?;
        if names::is_reserved(&request.topic) {
            return Err(Error::Reserved(request.topic.into()));
        }
        let count = request.messages.len();
        self.check_batch(&request.topic, count).map_err(Error::illegal_message)?;
        let mut append = pb::Append { topic: request.topic.to_string(), queue: request.queue, ..Default::default() };
        let (mut id, retried_group) = (None, names::retried_group(&request.topic));
        let may_ask = session.is_some() && !request.is_reply && retried_group.is_none();
        for message in &mut request.messages {
            if may_ask {
                replies::name_requester(&self.log, caller, message);
            }
            let admitted = self.admit(message, &request.producer_group, &mut append)?;
            id.get_or_insert(admitted);
        }
        let id = id.ok_or_else(|| Error::illegal_message("the batch is empty"))?;
        number_twins(&mut append.messages);
        if count > 1 && (append.delay.is_some() || append.half.is_some() || retried_group.is_some() || request.is_reply)
        {
            return Err(Error::illegal_message(
                "a batch cannot hold delayed messages, transactions, retries or replies",
            ));
        }
        let cancel = Cancel::of(&request, &append, || self.log.now())?;

        if !request.is_admitted {
            self.guard.check_quota(caller, &request.topic)?;
        }
        let len: usize = request.messages.iter().map(|message| message.body.bytes().len()).sum();
        let answer_at = self.guard.charge_production(caller, &request.topic, count, len);
        let (meter, kind) = (self.counters.sent.meter(&request.topic), send_kind(&append));

        let sent = if let Some(cancel) = cancel {
            Either::Right(self.cancel(caller, request, cancel).boxed())
        } else if let Some(group) = retried_group {
            if append.half.is_some() {
                return Err(Error::InvalidArgument(format!("topic {} takes no transactions", request.topic)));
            }
            let (group, retries) = (group.to_owned(), self.retries.clone());
            names::check_consumer_group(&group)?;
            let (message, retries_max) = (request.messages.remove(0), request.retries_max);
            Either::Right(async move { retries.send_retry(&group, message, retries_max, append.delay).await }.boxed())
        } else {
            self.address(caller, session, &request, &mut append)?;
            append.pending_len_max =
                (append.delay.is_some() || append.half.is_some()).then_some(self.options.parked_len_max);
            Either::Left(self.log.append(append, &request.messages))
        };
        let sent = match answer_at {
            None => Either::Left(sent),
            Some(at) => Either::Right(futures::future::join(sent, sleep_until(at)).map(|(sent, ())| sent).boxed()),
        };
        Ok(sent.map(move |sent| {
            let sent = sent?;
            meter.count(kind, count as u64, len as u64);
            Ok(Receipt { sent, id })
        }))
    }

    pub fn recall(&self, caller: &Caller, recall: Recall) -> Result<impl Deferred<()> + use<>> {
        // Apply finds no timer unless the position is in that topic.
        self.guard.check_named(caller, Actions::PUBLISH, Resource::Topic(&recall.topic))?;
        let Recall { topic, due, position, id } = recall;
        let command = pb::Recall { topic, due_millis: due.0, position: position.0, id: digest::short(&id) };
        Ok(self.log.propose(Kind::Recall(command)).map_ok(drop))
    }

    fn check_batch(&self, topic: &str, count: usize) -> Result<(), limits::OverLimit> {
        // Most sends are small, and need not take the catalog's lock.
        if count <= LOOKED_UP_BATCH_MESSAGES_MAX {
            return Ok(());
        }
        let (what, limit) = match self.log.catalog().find_topic(topic).map(|topic| topic.config) {
            Some(config) if config.dedup_window_millis.is_some() => {
                ("the number of messages in a batch to a topic that deduplicates", LOOKED_UP_BATCH_MESSAGES_MAX)
            }
            Some(config) if config.message_type() == pb::MessageType::Lite => {
                ("the number of messages in a batch to lite topics", LOOKED_UP_BATCH_MESSAGES_MAX)
            }
            _ => ("the number of messages in the batch", BATCH_MESSAGES_MAX),
        };
        limits::check(what, count, limit)
    }

    /// Adds the message to the command, and returns its id.
    fn admit(&self, message: &mut Message, producer_group: &str, append: &mut pb::Append) -> Result<ByteString> {
        message.check_limits().map_err(Error::illegal_message)?;
        let properties = message.properties.clone();
        let [id, tag, keys, level, seconds, millis, due, fired, half, receipt, message_group, lite_topic, priority] =
            properties.get_each([
                property::ID,
                property::TAG,
                property::KEYS,
                property::DELAY_LEVEL,
                property::TIMER_DELAY_SECONDS,
                property::TIMER_DELAY_MILLIS,
                property::TIMER_DUE_MILLIS,
                property::TIMER_FIRED_MILLIS,
                property::HALF,
                property::POP_RECEIPT,
                property::MESSAGE_GROUP,
                property::LITE_TOPIC,
                property::PRIORITY,
            ]);
        lite_topic.map(names::check_lite_topic).transpose()?;
        append.key = append.key.or(message_group.or(lite_topic).map(digest::long));
        let priority = priority.map(|priority| delay::number(property::PRIORITY, priority)).transpose()?;
        append.priority = append.priority.or(priority.map(|priority| priority.try_into().unwrap_or(u32::MAX)));
        let delay = delay::Request { level, seconds, millis, due, fired }.resolve(&self.options, || self.log.now())?;
        append.delay = append.delay.or(delay);
        // A consumer that sends a committed message back may leave the mark of a half on it.
        if half.is_some_and(|half| half.eq_ignore_ascii_case("true")) && message.retries == 0 {
            append.half = Some(self.half(message, producer_group)?);
        }
        if receipt.is_some() {
            message.properties.remove(property::POP_RECEIPT);
        }
        // Only a redrive may address a message to one consumer group. A producer could otherwise hide it from the
        // others.
        if properties.text().contains(property::ADDRESSEE) {
            message.properties.remove(property::ADDRESSEE);
        }
        // A plain send must not pass for a resend of a pending message, since that may never be delivered.
        let kind = u128::from(append.half.is_some()) << 127 | u128::from(delay.is_some()) << 126;
        let fingerprint = id.map(|id| digest::fingerprint(id, message.body.bytes()) ^ kind);
        let id = id.map(|id| properties.text().slice_ref(id)).unwrap_or_else(|| {
            let id = self.message_ids.next();
            message.properties.set(property::ID, &id);
            id.into()
        });
        message.check_limits().map_err(Error::illegal_message)?;
        append.messages.push(pb::Attached {
            fingerprint: fingerprint.map(|whole| pb::Fingerprint { high: (whole >> 64) as u64, low: whole as u64 }),
            ..summary(message, [Some(&id), tag, keys, lite_topic])
        });
        Ok(id)
    }

    fn half(&self, message: &mut Message, producer_group: &str) -> Result<pb::append::Half> {
        // The client picks the producer that answers a check by this property.
        if message.properties.get(property::PRODUCER_GROUP).is_none() {
            names::check_producer_group(producer_group)?;
            message.properties.set(property::PRODUCER_GROUP, producer_group);
        }
        let [group, immunity] = message.properties.get_each([property::PRODUCER_GROUP, property::IMMUNITY_SECONDS]);
        let producer_group = group.unwrap_or_default().to_owned();
        names::check_producer_group(&producer_group)?;
        let immunity = immunity.map(|seconds| delay::number(property::IMMUNITY_SECONDS, seconds)).transpose()?;
        let first_check = immunity.filter(|&seconds| seconds > 0).map_or(self.options.first_check, Duration::from_secs);
        if first_check > self.options.delay_max.max(self.options.first_check) {
            let (name, limit) = (property::IMMUNITY_SECONDS, self.options.delay_max.as_secs());
            let cause = format!("{name} is {}, and the limit, timer.max_delay, is {limit} s", first_check.as_secs());
            return Err(Error::IllegalMessage(cause));
        }
        Ok(pb::append::Half { producer_group, first_check_millis: millis(first_check) })
    }

    /// Adds to the command how to create its topic and whom a reply is for, and notes the producer on the roster.
    fn address(
        &self,
        caller: &Caller,
        session: Option<&Session>,
        request: &SendRequest,
        append: &mut pb::Append,
    ) -> Result<()> {
        if let Some(template) = request.template.as_ref().filter(|template| template.queues > 0)
            && self.log.catalog().find_topic(&request.topic).is_none()
            && names::check_topic(&template.topic).is_ok()
        {
            append.create = Some(pb::append::Create {
                template: Some(template.topic.to_string()),
                queues: template.queues,
                topics_max: Some(self.options.self_created_max),
            });
        }
        if request.is_reply {
            return replies::address_reply(&request.messages[0], append);
        }
        let Some(session) = session else { return Ok(()) };
        let client_id = replies::own_client_id(caller, &request.messages[0]);
        self.clients.recognize(caller, session, append.half.as_ref().map(|half| &*half.producer_group), client_id);
        Ok(())
    }
}

fn send_kind(append: &pb::Append) -> SendKind {
    match append {
        pb::Append { half: Some(_), .. } => SendKind::Transaction,
        pb::Append { key: Some(_), .. } => SendKind::Fifo,
        pb::Append { delay: Some(_), .. } => SendKind::Delay,
        _ => SendKind::Normal,
    }
}

/// Makes the fingerprints of a batch distinct. Its entries can share an id, and one is never a resend of another.
fn number_twins(messages: &mut [pb::Attached]) {
    if messages.len() > 1 {
        let mut counts = HashMap::new();
        for fingerprint in messages.iter_mut().filter_map(|message| message.fingerprint.as_mut()) {
            fingerprint.low ^= *counts.entry(*fingerprint).and_modify(|count| *count += 1).or_insert(0);
        }
    }
}

/// The source of ids for messages that come without one.
pub(crate) struct MessageIds {
    process: u64,
    count: AtomicU64,
}

impl Default for MessageIds {
    fn default() -> Self {
        Self { process: rand::random(), count: AtomicU64::new(0) }
    }
}

impl MessageIds {
    /// Returns a new id. Its bytes 10 to 13 are zero, since Java clients take them for a time in the month, and look
    /// for the message from then on.
    fn next(&self) -> String {
        let count = self.count.fetch_add(1, Ordering::Relaxed) & 0xFFFF_FFFF_FFFF;
        format!("{:08X}{count:012X}00000000{:04X}", self.process as u32, self.process >> 48)
    }
}
