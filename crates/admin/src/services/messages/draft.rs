//! Turns an operator's draft into a message. No field of a draft can become a property that RocketMQ reserves.

use ferrymq_access::Caller;
use ferrymq_broker::Error;
use ferrymq_broker::labels::{LabelFlaw, TAG_SEPARATOR, check_label};
use ferrymq_model::properties::{NAME_END, VALUE_END};
use ferrymq_model::{Body, Excerpt, Message, Properties, Timestamp, property};
use ferrymq_proto::admin::Draft;

/// A new message must be one that clients of both protocols could send. A copy only has to be stored unchanged.
fn check_draft(draft: &Draft) -> Result<(), String> {
    let check = |what: &str, text: &str, separators: &[char]| {
        let flaw = match draft.is_copy {
            false => check_label(text, separators).err(),
            true if text.is_empty() => Some(LabelFlaw::Blank),
            true => text.chars().find(|it| *it == VALUE_END || separators.contains(it)).map(LabelFlaw::Contains),
        };
        match flaw {
            None => Ok(()),
            Some(LabelFlaw::Blank) => Err(format!("a {what} is blank; leave it out")),
            Some(LabelFlaw::Contains(it)) => {
                Err(format!("the {what} {} contains {it:?}, which it may not", Excerpt::from(text)))
            }
        }
    };
    if draft.compression != 0 && draft.compression != draft.compression & Message::COMPRESSION | Message::COMPRESSED {
        return Err(format!("the compression is {}; use 1 for zlib, 257 for LZ4 or 513 for zstd", draft.compression));
    }
    if draft.body.is_empty() && !draft.is_copy {
        return Err("the body is empty, and needs at least one byte".to_owned());
    }
    draft.tag.iter().try_for_each(|tag| check("tag", tag, if draft.is_copy { &[] } else { &[TAG_SEPARATOR] }))?;
    draft.keys.iter().try_for_each(|key| check("key", key, &[' ']))?;
    draft.message_group.iter().try_for_each(|group| check("message group", group, &[]))?;
    draft.system_properties.iter().try_for_each(|(name, value)| {
        if !property::DESCRIPTIVE.contains(&&**name) {
            let (name, known) = (Excerpt::from(&**name), property::DESCRIPTIVE.join(", "));
            return Err(format!("the system property {name} cannot be set; there are {known}"));
        }
        check("property value", value, &[])
    })?;
    draft.properties.iter().try_for_each(|(name, value)| {
        if property::is_reserved(name) {
            return Err(format!("the property {name} belongs to RocketMQ; use another name"));
        }
        check("property name", name, &[NAME_END]).and(check("property value", value, &[]))
    })
}

pub fn into_message(draft: Draft, caller: &Caller, now: Timestamp) -> Result<Message, Error> {
    check_draft(&draft).map_err(Error::IllegalMessage)?;
    let keys = Some(draft.keys.join(" ")).filter(|keys| !keys.is_empty());
    let delay = (draft.delay_millis > 0).then(|| draft.delay_millis.to_string());
    let own = [
        (property::TAG, draft.tag),
        (property::KEYS, keys),
        (property::MESSAGE_GROUP, draft.message_group),
        (property::TIMER_DELAY_MILLIS, delay),
    ];
    let own = own.iter().filter_map(|(name, value)| Some((*name, value.as_deref()?)));
    let given = draft.properties.iter().chain(&draft.system_properties).map(|(name, it)| (&**name, &**it));
    let (properties, flag, sys_flag) = (Properties::from_iter(given.chain(own)), draft.flag, draft.compression);
    let (born_millis, born_host, body) = (now.0 as i64, caller.address(), Body::new(draft.body));
    Ok(Message { flag, sys_flag, born_millis, born_host, retries: 0, half: None, properties, body })
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeMap;

    use bytes::Bytes;

    use super::*;

    #[test]
    fn a_copy_may_hold_all_but_what_would_become_other_properties() {
        let one = |name: &str, value: &str| BTreeMap::from([(name.to_owned(), value.to_owned())]);
        let plain = || Draft { body: "b".into(), ..Draft::default() };
        for (draft, is_copied) in [
            (Draft { body: Bytes::new(), ..plain() }, true),
            (Draft { tag: Some("paid|gift".into()), ..plain() }, true),
            (Draft { keys: vec!["\t".into()], message_group: Some(" ".into()), ..plain() }, true),
            (Draft { properties: one("\n", "a\u{1}b"), ..plain() }, true),
            (Draft { tag: Some("a\u{2}DELAY\u{1}3".into()), ..plain() }, false),
            (Draft { keys: vec!["a b".into()], ..plain() }, false),
            (Draft { properties: one("DELAY\u{1}3", "b"), ..plain() }, false),
            (Draft { properties: one("DELAY", "3"), ..plain() }, false),
            (Draft { properties: one("a", ""), ..plain() }, false),
            (Draft { system_properties: one("DELAY", "3"), ..plain() }, false),
            (Draft { compression: 0x5, ..plain() }, false),
            (Draft { compression: 0x100, ..plain() }, false),
        ] {
            let refusal = check_draft(&draft).unwrap_err();
            assert_eq!(check_draft(&Draft { is_copy: true, ..draft }).is_ok(), is_copied, "{refusal}");
        }
    }
}
