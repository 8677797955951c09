//! Reads and writes a topic's attributes as RocketMQ's tools spell them. An attribute that is not supported is refused,
//! and never ignored.

use std::collections::BTreeMap;
use std::time::Duration;

use ferrymq_model::{Excerpt, parse_duration};
use ferrymq_state::pb;

use crate::{Error, Result, millis};

const DEDUP_WINDOW: &str = "dedup.window";
const MESSAGE_TYPE: &str = "message.type";
const MESSAGE_TYPE_PREFIX: &str = "MESSAGE_TYPE_";
/// RocketMQ's attributes, with the one value of each that describes a topic here.
const FIXED_ATTRIBUTES: [(&str, &str); 3] =
    [("queue.type", "SimpleCQ"), ("cleanup.policy", "DELETE"), ("reserve.time", "-1")];

/// Sets a topic attribute, or with `None` removes it.
pub fn set_attribute(config: &mut pb::TopicConfig, name: &str, value: Option<&str>) -> Result<()> {
    let invalid = |wanted: &str| {
        Error::InvalidArgument(format!(
            "the attribute {name} is {}; use {wanted}",
            Excerpt::from(value.unwrap_or_default())
        ))
    };
    match (name, FIXED_ATTRIBUTES.iter().find(|fixed| fixed.0 == name)) {
        (DEDUP_WINDOW, _) => {
            let window = value.map_or(Ok(Duration::ZERO), parse_duration);
            let window = window.map_err(|cause| Error::InvalidArgument(format!("the attribute {name}: {cause}")))?;
            config.dedup_window_millis = Some(millis(window));
        }
        (MESSAGE_TYPE, _) => {
            let kind =
                pb::MessageType::from_str_name(&format!("{MESSAGE_TYPE_PREFIX}{}", value.unwrap_or("UNSPECIFIED")));
            config.set_message_type(
                kind.ok_or_else(|| invalid("NORMAL, FIFO, DELAY, TRANSACTION, PRIORITY, LITE or MIXED"))?,
            );
        }
        (_, Some((_, only))) if value.is_some_and(|value| value != *only) => {
            return Err(invalid(&format!("{only}, since no other value is supported")));
        }
        (_, Some(_)) => {}
        (_, None) => {
            let name = Excerpt::from(name);
            let cause = format!("the attribute {name} is not supported; there are {DEDUP_WINDOW} and {MESSAGE_TYPE}");
            return Err(Error::InvalidArgument(cause));
        }
    }
    Ok(())
}

/// The attributes that are set, in the form that [`set_attribute`] takes.
pub fn attributes(config: &pb::TopicConfig) -> BTreeMap<String, String> {
    let window =
        config.dedup_window_millis.map(|millis| humantime::format_duration(Duration::from_millis(millis)).to_string());
    let kind = config.message_type.map(|_| type_name(config.message_type()).to_owned());
    [(DEDUP_WINDOW, window), (MESSAGE_TYPE, kind)]
        .into_iter()
        .filter_map(|(name, value)| Some((name.to_owned(), value?)))
        .collect()
}

/// The type as RocketMQ spells it, such as `FIFO`.
pub(crate) fn type_name(kind: pb::MessageType) -> &'static str {
    kind.as_str_name().trim_start_matches(MESSAGE_TYPE_PREFIX)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_window_is_a_whole_number_of_milliseconds() {
        let set = |value| {
            let mut config = pb::TopicConfig::default();
            set_attribute(&mut config, DEDUP_WINDOW, Some(value)).map(|()| config.dedup_window_millis)
        };
        assert_eq!(set("1m 500ms"), Ok(Some(60_500)));
        for value in ["18446744073709551615s 1000ms", "500us", "10", ""] {
            assert!(set(value).unwrap_err().to_string().contains(&format!("{value:?}")));
        }
    }
}
