//! Checks a producer's message field by field, and puts it into the stored form. A refusal names its field.

use std::net::SocketAddr;

use ferrymq_broker::labels::{self, LabelFlaw, TAG_SEPARATOR};
use ferrymq_broker::pb;
use ferrymq_model::compression::{Codec, inflate};
use ferrymq_model::limits::{self, BODY_LEN_MAX};
use ferrymq_model::{Body, Excerpt, Message, Properties, names, property};

use crate::api::{self, Code, Encoding, MessageType, SystemProperties};
use crate::failure::{Failure, InField, Result};
use crate::fields;

const USER_PROPERTIES_MAX: usize = 128;
/// The most bytes in the user properties, the tag and the keys.
const PROPERTIES_LEN_MAX: usize = 16 << 10;
const MESSAGE_GROUP_LEN_MAX: usize = 63;
const ID_LEN_MAX: usize = 256;
/// The bits of `sys_flag` that mark a half message.
const PREPARED: i32 = 0x4;

/// Each type of message as the API and as the broker has it.
const TYPES: [(MessageType, pb::MessageType); 6] = [
    (MessageType::Normal, pb::MessageType::Normal),
    (MessageType::Fifo, pb::MessageType::Fifo),
    (MessageType::Delay, pb::MessageType::Delay),
    (MessageType::Transaction, pb::MessageType::Transaction),
    (MessageType::Priority, pb::MessageType::Priority),
    (MessageType::Lite, pb::MessageType::Lite),
];

pub(crate) fn stored_type(kind: MessageType) -> pb::MessageType {
    TYPES.iter().find(|pair| pair.0 == kind).map(|pair| pair.1).unwrap_or_default()
}

/// The types of message that a topic of this type takes, as a route lists them.
pub(crate) fn accepted_types(topic: pb::MessageType) -> Vec<i32> {
    let accepted = ferrymq_broker::accepted_types(topic);
    TYPES.iter().filter(|pair| accepted.contains(&pair.1)).map(|pair| pair.0.into()).collect()
}

pub(crate) struct Incoming {
    pub kind: MessageType,
    pub message: Message,
}

impl Incoming {
    pub fn decode(mut given: api::Message, born_host: SocketAddr) -> Result<Self> {
        let mut system = given.system_properties.unwrap_or_default();
        // Consumers see the message group among the user properties too, and may pass those on.
        let passed_on = given.user_properties.remove(property::MESSAGE_GROUP);
        system.message_group = system.message_group.filter(|group| !group.is_empty()).or(passed_on);
        let (kind, body) = (kind_of(&system)?, body(given.body, system.body_encoding)?);
        check_system(&system)?;
        let (keys, user) = (system.keys.join(" "), &given.user_properties);
        let len =
            keys.len() + system.tag().len() + user.iter().map(|(name, value)| name.len() + value.len()).sum::<usize>();
        limits::check("their number", user.len(), USER_PROPERTIES_MAX)
            .and(limits::check("their length in bytes, with the tag and the keys,", len, PROPERTIES_LEN_MAX))
            .in_field(Code::MessagePropertiesTooLarge, "user_properties")?;
        for (name, value) in user {
            let code = Code::IllegalMessagePropertyKey;
            if name.is_empty() || property::is_reserved(name) {
                let cause = format!("the name {} is reserved", Excerpt::from(&**name));
                return Err(Failure::in_field(code, "user_properties", cause));
            }
            check_text(code, "user_properties", name).and(check_text(code, "user_properties", value))?;
        }

        let recovery = system.orphaned_transaction_recovery_duration.filter(|_| kind == MessageType::Transaction);
        let recovery = fields::duration(Code::BadRequest, "orphaned_transaction_recovery_duration", recovery)?;
        let number = |number: Option<u64>| number.map(|number| number.to_string()).unwrap_or_default();
        let (due, priority) = (
            number(system.delivery_timestamp.map(|due| fields::time(due).0)),
            number(system.priority.map(|it| it as u64)),
        );
        let immunity =
            number(recovery.map(|recovery| recovery.as_secs().saturating_add((recovery.subsec_nanos() > 0).into())));
        let own = [
            (property::ID, &*system.message_id),
            (property::TAG, system.tag()),
            (property::KEYS, &keys),
            (property::MESSAGE_GROUP, system.message_group()),
            (property::LITE_TOPIC, system.lite_topic()),
            (property::PRIORITY, &priority),
            (property::TIMER_DUE_MILLIS, &due),
            (property::HALF, if kind == MessageType::Transaction { "true" } else { "" }),
            (property::IMMUNITY_SECONDS, &immunity),
            (property::BORN_HOST, &system.born_host),
            (property::TRACE_CONTEXT, system.trace_context()),
        ];
        let user = user.iter().map(|(name, value)| (&**name, &**value));
        let message = Message {
            flag: 0,
            sys_flag: if kind == MessageType::Transaction { PREPARED } else { 0 },
            born_millis: system
                .born_timestamp
                .map_or(0, |born| born.seconds.saturating_mul(1000).saturating_add((born.nanos / 1_000_000).into())),
            born_host,
            retries: 0,
            half: None,
            properties: Properties::from_iter(user.chain(own.into_iter().filter(|(_, value)| !value.is_empty()))),
            body: Body::new(body),
        };
        message.check_limits().in_field(Code::MessagePropertiesTooLarge, "system_properties")?;
        Ok(Self { kind, message })
    }
}

/// Returns the message's type. As in RocketMQ, the fields that are set decide, and only a transaction has no field of
/// its own.
fn kind_of(system: &SystemProperties) -> Result<MessageType> {
    let marks = [
        (MessageType::Transaction, "message_type", system.message_type() == MessageType::Transaction),
        (MessageType::Fifo, "message_group", !system.message_group().is_empty()),
        (MessageType::Delay, "delivery_timestamp", system.delivery_timestamp.is_some()),
        (MessageType::Lite, "lite_topic", !system.lite_topic().is_empty()),
        (MessageType::Priority, "priority", system.priority.is_some()),
    ];
    let conflict = |field, cause| Err(Failure::in_field(Code::MessagePropertyConflictWithType, field, cause));
    if let Some((kind, field, _)) = marks.iter().find(|(kind, _, is_set)| *kind == system.message_type() && !is_set) {
        return conflict(field, format!("a {} message needs it", kind.as_str_name()));
    }
    let mut set = marks.into_iter().filter(|mark| mark.2);
    match (set.next(), set.next()) {
        (Some((kind, ..)), Some((_, field, _))) => {
            conflict(field, format!("a {} message cannot have it", kind.as_str_name()))
        }
        (first, _) => Ok(first.map_or(MessageType::Normal, |mark| mark.0)),
    }
}

fn body(body: bytes::Bytes, encoding: i32) -> Result<bytes::Bytes> {
    limits::check("its length in bytes", body.len(), BODY_LEN_MAX).in_field(Code::MessageBodyTooLarge, "body")?;
    let body = match Encoding::try_from(encoding).in_field(Code::MessageCorrupted, "body_encoding")? {
        Encoding::Unspecified | Encoding::Identity => body,
        // The C++ SDK writes zlib under this name, and the others write gzip.
        Encoding::Gzip => {
            [Codec::Gzip, Codec::Zlib].into_iter().find_map(|it| inflate(it, &body, BODY_LEN_MAX)).ok_or_else(|| {
                let cause = format!("it does not inflate within {BODY_LEN_MAX} bytes");
                Failure::in_field(Code::MessageCorrupted, "body", cause)
            })?
        }
    };
    if body.is_empty() { Err(Failure::in_field(Code::MessageBodyEmpty, "body", "it is empty")) } else { Ok(body) }
}

fn check_system(system: &SystemProperties) -> Result<()> {
    let check_len = |code, field, text: &str, len_max| {
        limits::check("its length in bytes", text.len(), len_max).in_field(code, field)?;
        check_word(code, field, text, &[])
    };
    check_len(Code::IllegalMessageId, "message_id", &system.message_id, ID_LEN_MAX)?;
    if !system.message_group().is_empty() {
        check_len(Code::IllegalMessageGroup, "message_group", system.message_group(), MESSAGE_GROUP_LEN_MAX)?;
    }
    if !system.tag().is_empty() {
        check_word(Code::IllegalMessageTag, "tag", system.tag(), &[TAG_SEPARATOR])?;
    }
    if !system.lite_topic().is_empty() {
        names::check_lite_topic(system.lite_topic()).in_field(Code::IllegalLiteTopic, "lite_topic")?;
    }
    system.keys.iter().try_for_each(|key| check_word(Code::IllegalMessageKey, "keys", key, &[]))?;
    fields::natural(Code::BadRequest, "priority", system.priority().into())?;
    check_text(Code::BadRequest, "born_host", &system.born_host)?;
    check_text(Code::BadRequest, "trace_context", system.trace_context())
}

fn check_word(code: Code, field: &str, text: &str, separators: &[char]) -> Result<()> {
    labels::check_label(text, separators).map_err(|flaw| flawed(code, field, text, flaw))
}

fn check_text(code: Code, field: &str, text: &str) -> Result<()> {
    labels::check_text(text, &[]).map_err(|flaw| flawed(code, field, text, flaw))
}

fn flawed(code: Code, field: &str, text: &str, flaw: LabelFlaw) -> Failure {
    let LabelFlaw::Contains(found) = flaw else { return Failure::in_field(code, field, "it is blank") };
    let reason = if found == TAG_SEPARATOR { ", which separates the tags in a filter" } else { "" };
    Failure::in_field(code, field, format_args!("{} contains {found:?}{reason}", Excerpt::from(text)))
}

#[cfg(test)]
mod tests {
    use ferrymq_model::compression::{gzip, zlib};

    use super::*;

    #[test]
    fn a_body_that_is_declared_gzip_may_be_in_either_form_that_the_sdks_write() {
        let read = |sent| body(sent, Encoding::Gzip.into()).ok();
        assert_eq!([read(gzip(b"order")), read(zlib(b"order"))], [Some("order".into()), Some("order".into())]);
        assert_eq!(read("order".into()), None);
    }
}
