//! Reads from a message's properties when it is to be delivered.
//!
//! As in RocketMQ, a delay level overrides a time, and a message that has waited for its time does not wait again when
//! an application sends it on.

use std::time::Duration;

use ferrymq_model::{Excerpt, Message, Properties, Timestamp, property};
use ferrymq_state::pb;

use crate::{Error, Options, Result, millis};

const TIMER_PROPERTIES: [&str; 3] =
    [property::TIMER_DELAY_SECONDS, property::TIMER_DELAY_MILLIS, property::TIMER_DUE_MILLIS];

/// The values of a message's delay properties. Of the first four, the first that asks for a delay decides.
#[derive(Clone, Copy, Default)]
pub(crate) struct Request<'a> {
    pub level: Option<&'a str>,
    pub seconds: Option<&'a str>,
    pub millis: Option<&'a str>,
    pub due: Option<&'a str>,
    /// The mark of a message that has been delivered as a timer, which only a level can delay again.
    pub fired: Option<&'a str>,
}

impl Request<'_> {
    pub fn resolve(self, options: &Options, now: impl FnOnce() -> Timestamp) -> Result<Option<pb::Delay>> {
        let level = self.level.map(|level| number(property::DELAY_LEVEL, level)).transpose()?;
        if let Some(level) = level.filter(|&level| level > 0) {
            return Ok(Some(after(of_level(&options.delay_levels, level))));
        }
        let (name, text, unit_millis) = match self {
            Self { fired: Some(_), .. } => return Ok(None),
            Self { seconds: Some(text), .. } => (property::TIMER_DELAY_SECONDS, text, 1000),
            Self { millis: Some(text), .. } => (property::TIMER_DELAY_MILLIS, text, 1),
            Self { due: Some(text), .. } => (property::TIMER_DUE_MILLIS, text, 1),
            _ => return Ok(None),
        };
        let value = number(name, text)?.saturating_mul(unit_millis);
        let (ahead, delay) = match name {
            property::TIMER_DUE_MILLIS => {
                (Timestamp(value).since(now()), pb::Delay { after_millis: 0, until_millis: value })
            }
            _ => (Duration::from_millis(value), pb::Delay { after_millis: value, until_millis: 0 }),
        };
        if ahead > options.delay_max {
            let (ahead, limit) = (millis(ahead), millis(options.delay_max));
            let cause = format!("{name}={text} is {ahead} ms ahead, and the limit, timer.max_delay, is {limit} ms");
            return Err(Error::IllegalMessage(cause));
        }
        Ok(Some(delay))
    }
}

/// Whether a message waits, or would wait, for a time of its own and not for a level.
pub(crate) fn is_timer(properties: &Properties) -> bool {
    has_time(properties) && !has_level(properties) && properties.get(property::TIMER_FIRED_MILLIS).is_none()
}

fn has_time(properties: &Properties) -> bool {
    properties.get_each(TIMER_PROPERTIES).iter().any(Option::is_some)
}

fn has_level(properties: &Properties) -> bool {
    properties
        .get(property::DELAY_LEVEL)
        .is_some_and(|level| number(property::DELAY_LEVEL, level).is_ok_and(|it| it > 0))
}

/// Keeps a message that has waited until `due` from asking for its time again when an application sends it on.
pub(crate) fn mark_fired(message: &mut Message, due: Timestamp) {
    if !has_time(&message.properties) {
        return;
    }
    // As in RocketMQ, a time that a level has overridden is dropped. So is one that leaves no room for the mark.
    if !has_level(&message.properties) {
        let unmarked = message.properties.clone();
        message.properties.set_if_absent(property::TIMER_FIRED_MILLIS, due.0);
        if message.check_limits().is_ok() {
            return;
        }
        message.properties = unmarked;
    }
    TIMER_PROPERTIES.into_iter().for_each(|name| message.properties.remove(name));
}

/// Level 1 is the first, and a level past the last means the last.
pub(crate) fn of_level(levels: &[Duration], level: u64) -> Duration {
    levels[level.clamp(1, levels.len() as u64) as usize - 1]
}

pub(crate) fn after(delay: Duration) -> pb::Delay {
    pb::Delay { after_millis: millis(delay), until_millis: 0 }
}

/// Parses a property's number. A negative number counts as zero.
pub(crate) fn number(name: &str, text: &str) -> Result<u64> {
    match text.trim().parse::<i64>() {
        Ok(number) => Ok(number.try_into().unwrap_or(0)),
        Err(_) => Err(Error::IllegalMessage(format!(
            "{name}={} is not a whole number of at most 63 bits",
            Excerpt::from(text)
        ))),
    }
}

#[cfg(test)]
mod tests {
    use ferrymq_model::{Body, limits};

    use super::*;

    #[test]
    fn what_has_fired_is_no_timer_any_more() {
        let fired = |pairs: &[(&str, &str)]| {
            let mut message = Message {
                flag: 0,
                sys_flag: 0,
                born_millis: 0,
                born_host: ([127, 0, 0, 1], 1).into(),
                retries: 0,
                half: None,
                properties: Properties::from_iter(pairs.iter().copied()),
                body: Body::new("b".into()),
            };
            mark_fired(&mut message, Timestamp(1_800_000_000_000));
            assert!(message.check_limits().is_ok() && !is_timer(&message.properties));
            Vec::from_iter(message.properties.iter().map(|(name, _)| name)).join(" ")
        };
        assert_eq!(fired(&[("TIMER_DELAY_SEC", "5")]), "TIMER_DELAY_SEC TIMER_OUT_MS");
        assert_eq!(fired(&[("DELAY", "0"), ("TIMER_DELIVER_MS", "5")]), "DELAY TIMER_DELIVER_MS TIMER_OUT_MS");
        assert_eq!(fired(&[("DELAY", "1"), ("TIMER_DELAY_MS", "5")]), "DELAY");
        assert_eq!(fired(&[("shop", "east")]), "shop");
        let filler = "v".repeat(limits::PROPERTIES_LEN_MAX - 30);
        assert_eq!(fired(&[("TIMER_DELAY_MS", "5"), ("note", &filler)]), "note");
    }

    #[test]
    fn the_first_property_that_asks_for_a_delay_decides() {
        let second = Duration::from_secs(1);
        let options = Options {
            guard: ferrymq_access::Guard::new(Default::default()),
            polls_max: 1,
            names_max: 1,
            self_created_max: 1,
            create_topics: true,
            create_consumer_groups: true,
            client_grace: second,
            heartbeat_timeout: second,
            delay_levels: vec![second, 5 * second],
            delay_max: 60 * second,
            first_check: second,
            push_lease: second,
            retention_interval: second,
            parked_len_max: 0,
        };
        let resolve = |[level, seconds, millis, due]: [&'static str; 4]| {
            let given = |text: &'static str| Some(text).filter(|text| !text.is_empty());
            let request = Request {
                level: given(level),
                seconds: given(seconds),
                millis: given(millis),
                due: given(due),
                fired: None,
            };
            let delay = request.resolve(&options, || Timestamp(100_000)).map_err(|error| error.to_string())?;
            Ok::<_, String>(delay.map(|delay| (delay.after_millis, delay.until_millis)))
        };
        assert_eq!(resolve(["", "", "", ""]), Ok(None));
        assert_eq!(resolve(["0", "", "", ""]), Ok(None));
        assert_eq!(resolve(["1", "junk", "", ""]), Ok(Some((1000, 0))));
        assert_eq!(resolve(["99", "", "", ""]), Ok(Some((5000, 0))));
        assert_eq!(resolve(["-1", "60", "7", ""]), Ok(Some((60_000, 0))));
        assert_eq!(resolve(["", "", "-7", "160000"]), Ok(Some((0, 0))));
        assert_eq!(resolve(["", "", "", "160000"]), Ok(Some((0, 160_000))));
        assert_eq!(
            resolve(["", "", "", "160001"]).unwrap_err(),
            "TIMER_DELIVER_MS=160001 is 60001 ms ahead, and the limit, timer.max_delay, is 60000 ms"
        );
        assert!(resolve(["", "9223372036854775807", "", ""]).is_err());
        let forwarded = Request { seconds: Some("5"), fired: Some("1"), ..Request::default() };
        assert_eq!(forwarded.resolve(&options, Timestamp::default), Ok(None));
        let with_level = Request { level: Some("1"), ..forwarded };
        assert_eq!(with_level.resolve(&options, Timestamp::default), Ok(Some(after(second))));
        assert_eq!(
            resolve(["soon", "", "", ""]).unwrap_err(),
            r#"DELAY="soon" is not a whole number of at most 63 bits"#
        );
    }
}
