//! Sends: checks the messages, and describes them to apply.

use std::collections::HashMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use bytestring::ByteString;
use ferrymq_access::{Caller, Resource};
use ferrymq_model::access::Actions;
use ferrymq_model::limits::{self, BATCH_MESSAGES_MAX, LOOKED_UP_BATCH_MESSAGES_MAX};
use ferrymq_model::{Message, QueueId, digest, names, property};
use ferrymq_state::pb::command::Kind;
use ferrymq_state::{Done, Sent, pb};
use futures::FutureExt;
use futures::future::Either;
use smallvec::SmallVec;
use tokio::time::sleep_until;

use crate::timers::Cancel;
use crate::{Broker, Error, Recall, SendKind, Session, delay, replies};

pub struct SendRequest {
    pub topic: ByteString,
    /// `None` lets the broker pick.
    pub queue: Option<QueueId>,
    pub template: Option<Template>,
    pub producer_group: ByteString,
    /// The consumer's own limit, when it sends to its retry topic.
    pub retries_max: Option<u32>,
    /// It answers a request, and is pushed to the client that is named in its properties.
    pub is_reply: bool,
    /// It is a part of a batch that has passed [`check_quota`](ferrymq_access::Guard::check_quota), and must not be cut short.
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
    /// Of the first message.
    pub id: ByteString,
}

impl Receipt {
    /// Only a lone timer has one.
    pub fn recall_handle(&self, group: &str, topic: &str) -> Option<String> {
        let (due, &[position]) = (self.sent.due?, &self.sent.positions[..]) else { return None };
        Some(Recall { topic: topic.to_owned(), due, position, id: self.id.to_string() }.handle(group))
    }
}

impl Broker {
    /// Whether the send is proposed at once and answered when that ends. A retry and a cancel have to read first, and
    /// a quota may hold an answer back.
    pub fn answers_in_order(&self, request: &SendRequest) -> bool {
        let may_cancel = |message: &Message| message.properties.text().contains(property::TIMER_CANCEL);
        !request.messages.first().is_some_and(may_cancel)
            && names::retried_group(&request.topic).is_none()
            && !self.guard().quotas.are_set()
    }

    pub fn send(
        self: &Arc<Self>,
        caller: &Caller,
        session: &Session,
        request: SendRequest,
    ) -> Result<impl Future<Output = Result<Receipt, Error>> + Send + use<>, Error> {
        self.send_from(caller, Some(session), request)
    }

    /// An operator has no session.
    pub fn send_from(
        self: &Arc<Self>,
        caller: &Caller,
        session: Option<&Session>,
        mut request: SendRequest,
    ) -> Result<impl Future<Output = Result<Receipt, Error>> + Send + use<>, Error> {
        names::check_topic(&request.topic)?;
        self.guard().check(caller, Actions::PUBLISH, Resource::Topic(&request.topic))?;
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
                self.name_requester(caller, message);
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
        let cancel = Cancel::of(&request, &append, || self.now())?;

        if !request.is_admitted {
            self.guard().check_quota(caller, &request.topic)?;
        }
        let len: usize = request.messages.iter().map(|message| message.body.bytes().len()).sum();
        let answer_at = self.guard().charge_production(caller, &request.topic, count, len);
        let (meter, kind) = (self.figures.sent.meter(&request.topic), send_kind(&append));

        let sent = if let Some(cancel) = cancel {
            Either::Right(self.cancel(caller, request, cancel).boxed())
        } else if let Some(group) = retried_group {
            if append.half.is_some() {
                return Err(Error::InvalidArgument(format!("topic {} takes no transactions", request.topic)));
            }
            let (group, broker) = (group.to_owned(), self.clone());
            names::check_consumer_group(&group)?;
            Either::Right(async move { broker.send_retry(&group, request, append.delay).await }.boxed())
        } else {
            self.address(caller, session, &request, &mut append)?;
            append.pending_len_max =
                (append.delay.is_some() || append.half.is_some()).then_some(self.options.parked_len_max);
            Either::Left(self.append(append, &request.messages))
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

    fn check_batch(&self, topic: &str, count: usize) -> Result<(), limits::OverLimit> {
        // Most sends are small, and need not take the catalog's lock.
        if count <= LOOKED_UP_BATCH_MESSAGES_MAX {
            return Ok(());
        }
        let (what, limit) = match self.catalog().find_topic(topic).map(|topic| topic.config) {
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

    /// Whether a send would take the message, so that several can be checked before any is stored.
    pub fn check_message(&self, message: &Message, producer_group: &str) -> Result<(), Error> {
        self.admit(&mut message.clone(), producer_group, &mut pb::Append::default()).map(drop)
    }

    pub(crate) fn append(
        &self,
        append: pb::Append,
        messages: &[Message],
    ) -> impl Future<Output = Result<Sent, Error>> + Send + use<> {
        self.propose_with(Kind::Append(append), messages).map(|done| match done? {
            Done::Sent(sent) => Ok(sent),
            other => unreachable!("an append ended in {other:?}"),
        })
    }

    /// Adds the message to the command, and returns its id.
    fn admit(&self, message: &mut Message, producer_group: &str, append: &mut pb::Append) -> Result<ByteString, Error> {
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
        let delay = delay::Request { level, seconds, millis, due, fired }.resolve(&self.options, || self.now())?;
        append.delay = append.delay.or(delay);
        // A consumer that sends a committed message back may leave the mark on it.
        if half.is_some_and(|half| half.eq_ignore_ascii_case("true")) && message.retries == 0 {
            append.half = Some(self.half(message, producer_group)?);
        }
        if receipt.is_some() {
            message.properties.remove(property::POP_RECEIPT);
        }
        // Or a producer could keep a message from a consumer group.
        if properties.text().contains(property::ADDRESSEE) {
            message.properties.remove(property::ADDRESSEE);
        }
        // A plain send is no resend of one that is parked, and may never be delivered.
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

    /// Settles who the send creates, who it is for, and who it is from.
    fn address(
        &self,
        caller: &Caller,
        session: Option<&Session>,
        request: &SendRequest,
        append: &mut pb::Append,
    ) -> Result<(), Error> {
        if let Some(template) = request.template.as_ref().filter(|template| template.queues > 0)
            && self.catalog().find_topic(&request.topic).is_none()
            && names::check_topic(&template.topic).is_ok()
        {
            append.create = Some(pb::append::Create {
                template: Some(template.topic.to_string()),
                queues: template.queues,
                topics_max: Some(self.options.self_created_max),
            });
        }
        if request.is_reply {
            return self.address_reply(&request.messages[0], append);
        }
        let Some(session) = session else { return Ok(()) };
        let client_id = replies::own_client_id(caller, &request.messages[0]);
        self.recognize(caller, session, append.half.as_ref().map(|half| &*half.producer_group), client_id);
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

/// Entries of one batch can share an id, and one is never a resend of another.
fn number_twins(messages: &mut [pb::Attached]) {
    if messages.len() > 1 {
        let mut counts = HashMap::new();
        for fingerprint in messages.iter_mut().filter_map(|message| message.fingerprint.as_mut()) {
            fingerprint.low ^= *counts.entry(*fingerprint).and_modify(|count| *count += 1).or_insert(0);
        }
    }
}

/// For a copy that the broker makes. No resend can follow, so it has no fingerprint.
pub(crate) fn describe(message: &Message) -> pb::Attached {
    summary(message, message.properties.get_each([property::ID, property::TAG, property::KEYS, property::LITE_TOPIC]))
}

fn summary(message: &Message, [id, tag, keys, lite_topic]: [Option<&str>; 4]) -> pb::Attached {
    pb::Attached {
        len: message.stored_len() as u32,
        tag: digest::short(tag.unwrap_or_default()),
        id: digest::short(id.unwrap_or_default()),
        keys: keys_of(keys).map(digest::short).collect(),
        fingerprint: None,
        lite_topic: lite_topic.map(str::to_owned),
    }
}

/// The keys in the value of a message's `KEYS` property.
pub fn keys_of(keys: Option<&str>) -> impl Iterator<Item = &str> {
    keys.unwrap_or_default().split(' ').filter(|key| !key.is_empty())
}

/// Ids for messages that come without one.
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
    /// Java clients take bytes 10 to 13 for a time in the month, and look for the message from then on.
    fn next(&self) -> String {
        let count = self.count.fetch_add(1, Ordering::Relaxed) & 0xFFFF_FFFF_FFFF;
        format!("{:08X}{count:012X}00000000{:04X}", self.process as u32, self.process >> 48)
    }
}
