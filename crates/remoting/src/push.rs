//! Writes the requests from the broker to a client. None of them blocks, so a client that does not read holds up no
//! other.

use std::sync::Arc;
use std::sync::atomic::{AtomicU8, Ordering};

use ferrymq_broker::{ANSWER_TIMEOUT, Addressee, Answer, Delivery, Link, Push, Question};
use ferrymq_model::{QueueId, QueueOffset, names, property};
use ferrymq_wire::body::{MessageQueue, OffsetTable};
use ferrymq_wire::{Connection, Frame, Language, request};
use futures::future::BoxFuture;

use crate::records::{LongTopics, Records};

/// The other end of a connection to a broker port.
#[derive(Clone)]
pub(crate) struct Client {
    connection: Connection,
    records: Arc<Records>,
    /// The client's language, from its last heartbeat.
    language: Arc<AtomicU8>,
}

impl Link for Client {
    fn push(&self, push: Push<'_>) -> bool {
        let request = match push {
            Push::MembersChanged { consumer_group } => {
                Some(Frame::request(request::NOTIFY_CONSUMER_IDS_CHANGED).with("consumerGroup", consumer_group))
            }
            Push::Check { half, number } => self.check(half, number),
            Push::Reply(reply) => Some(self.reply(reply)),
            Push::Rewind { consumer_group, topic, offsets } => Some(self.rewind(consumer_group, topic, offsets)),
        };
        request.is_some_and(|request| self.connection.oneway(request).is_ok())
    }

    fn ask(&self, to: Addressee<'_>, question: Question<'_>) -> BoxFuture<'static, Result<Answer, String>> {
        let call = self.question(question).and_then(|request| {
            let request = request.with("consumerGroup", to.consumer_group).with("clientId", to.client_id);
            self.connection.start_call(request, ANSWER_TIMEOUT).map_err(|cause| cause.to_string())
        });
        Box::pin(async move {
            let Frame { code, remark, body, .. } = call?.await.map_err(|cause| cause.to_string())?;
            Ok(Answer { code, remark, body })
        })
    }
}

impl Client {
    pub fn new(connection: Connection, records: Arc<Records>) -> Self {
        Self { connection, records, language: Arc::default() }
    }

    pub fn set_language(&self, language: Language) {
        self.language.store(language as u8, Ordering::Relaxed);
    }

    fn question(&self, question: Question<'_>) -> Result<Frame, String> {
        Ok(match question {
            Question::Describe { with_stacks } => {
                Frame::request(request::GET_CONSUMER_RUNNING_INFO).with("jstackEnable", with_stacks)
            }
            Question::Consume(it) => {
                let record = self.records.encode(&self.connection, LongTopics(false), std::slice::from_ref(it), &[]);
                Frame::request(request::CONSUME_MESSAGE_DIRECTLY)
                    .with("topic", &it.topic)
                    .with("brokerName", &self.records.group)
                    .with("msgId", self.records.id(&self.connection, it.placement.position))
                    .with_body(record.map_err(|cause| cause.to_string())?)
            }
        })
    }

    fn check(&self, half: &Delivery, number: u32) -> Option<Frame> {
        let (id, number) = (half.message.properties.get(property::ID).unwrap_or_default(), number.to_string());
        let extra = [(property::CHECKS, &*number), (property::TRANSACTION_ID, id)];
        let record =
            self.records.encode(&self.connection, LongTopics(false), std::slice::from_ref(half), &extra).ok()?;
        let request = Frame::request(request::CHECK_TRANSACTION_STATE)
            .with("topic", &half.topic)
            .with("bname", &self.records.group)
            .with("tranStateTableOffset", 0)
            .with("commitLogOffset", half.placement.position)
            .with("msgId", id)
            .with("transactionId", id)
            .with("offsetMsgId", self.records.id(&self.connection, half.placement.position));
        Some(request.with_body(record))
    }

    fn reply(&self, Delivery { topic, placement, message }: &Delivery) -> Frame {
        let mut properties = message.properties.clone();
        properties.set(property::REPLY_PUSHED_MILLIS, placement.stored);
        Frame::request(request::PUSH_REPLY_MESSAGE_TO_CLIENT)
            // Java insists on these three, and uses none.
            .with("producerGroup", &self.records.group)
            .with("defaultTopic", names::TEMPLATE_TOPIC)
            .with("defaultTopicQueueNums", 1)
            .with("topic", topic)
            .with("queueId", placement.queue.id)
            .with("sysFlag", message.sys_flag)
            .with("flag", message.flag)
            .with("properties", properties.text())
            .with("reconsumeTimes", message.retries)
            .with("unitMode", false)
            .with("bornTimestamp", message.born_millis)
            .with("bornHost", message.born_host)
            .with("storeTimestamp", placement.stored)
            .with("storeHost", self.records.store_host(&self.connection))
            .with_body(message.body.bytes().clone())
    }

    fn rewind(&self, consumer_group: &str, topic: &str, offsets: &[(QueueId, QueueOffset)]) -> Frame {
        let table = offset_table(&self.records.group, topic, offsets);
        let is_cpp = Language::from_number(self.language.load(Ordering::Relaxed)) == Language::Cpp;
        Frame::request(request::RESET_CONSUMER_CLIENT_OFFSET)
            .with("topic", topic)
            .with("group", consumer_group)
            // Clients only log these two.
            .with("timestamp", 0)
            .with("isForce", true)
            .with_body(if is_cpp { table.encode_as_list() } else { table.encode() })
    }
}

pub(crate) fn offset_table(group: &str, topic: &str, offsets: &[(QueueId, QueueOffset)]) -> OffsetTable {
    let queue = |queue_id| MessageQueue { broker_name: group.to_owned(), queue_id, topic: topic.to_owned() };
    OffsetTable(offsets.iter().map(|&(id, offset)| (queue(id), offset.0)).collect())
}
