//! The values of `--from` and `--to`, which name an offset by its number, its distance from the end or a time.

use std::time::{SystemTime, UNIX_EPOCH};

use chrono::{DateTime, Local, NaiveDate, NaiveDateTime, NaiveTime};
use ferrymq_model::parse_duration;
use ferrymq_proto::admin as pb;

use crate::output::time;

pub const HELP: &str = "In each queue: start, end, -3 for three before the end, an offset, a date such as \
                        2026-03-01T09:00, or a duration such as 90m for that long ago";
const EXPECTED: &str =
    "expected start, end, -COUNT, an offset, a date such as 2026-03-01T09:00, or a duration such as 90m";
/// The first offset that is refused. No queue gets this far, and a time in milliseconds would silently mean the end.
const OFFSET_END: u64 = 1_000_000_000_000;

pub fn parse(text: &str) -> Result<pb::OffsetSpec, String> {
    parse_at(text.trim(), SystemTime::now())
}

fn parse_at(text: &str, now: SystemTime) -> Result<pb::OffsetSpec, String> {
    let mut spec = pb::OffsetSpec::default();
    let unsigned = text.strip_prefix('-').unwrap_or(text);
    match (text, unsigned.parse::<u64>()) {
        ("start", _) => {}
        ("end", _) => spec.before_end = Some(0),
        (_, Ok(count)) if unsigned != text => spec.before_end = Some(count),
        (_, Ok(OFFSET_END..)) => return Err("that is no offset; write a time as a date: 2026-03-01T09:00".to_owned()),
        (_, Ok(offset)) => spec.offset = Some(offset),
        _ => {
            let millis = match parse_duration(unsigned.trim_end_matches("ago").trim_end()) {
                Ok(ago) => now.duration_since(UNIX_EPOCH).unwrap_or_default().saturating_sub(ago).as_millis() as u64,
                Err(_) => date(text)?.try_into().unwrap_or(0),
            };
            spec.time_millis = Some(millis);
        }
    }
    Ok(spec)
}

/// Reads a date as milliseconds since 1970. One without a zone is in local time.
fn date(text: &str) -> Result<i64, String> {
    // The parser would take 01-03-26 for a day in the year 1.
    if text.find('-') != Some("2026".len()) {
        return Err(EXPECTED.to_owned());
    }
    let text = text.replacen(' ', "T", 1);
    for format in ["%Y-%m-%dT%H:%M:%S%.f", "%Y-%m-%dT%H:%M"] {
        if let Ok(zoned) = DateTime::parse_from_str(&text, &format!("{format}%#z")) {
            return Ok(zoned.timestamp_millis());
        } else if let Ok(local) = NaiveDateTime::parse_from_str(&text, format) {
            return in_local_time(local);
        }
    }
    in_local_time(text.parse::<NaiveDate>().map_err(|_| EXPECTED)?.and_time(NaiveTime::MIN))
}

fn in_local_time(time: NaiveDateTime) -> Result<i64, String> {
    let instant = time.and_local_timezone(Local).single();
    let instant = instant.ok_or("clocks were changed at that time; add a zone, such as Z or +08:00")?;
    Ok(instant.timestamp_millis())
}

pub fn describe(spec: &pb::OffsetSpec) -> String {
    match (spec.offset, spec.before_end, spec.time_millis) {
        (Some(offset), ..) => format!("offset {offset}"),
        (_, Some(0), _) => "the end".to_owned(),
        (_, Some(count), _) => format!("{count} before the end"),
        (.., Some(millis)) => time(millis),
        _ => "the start".to_owned(),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_way_to_name_an_offset_is_read() {
        let read = |text| parse_at(text, humantime::parse_rfc3339("2026-03-01T12:00:00Z").unwrap());
        for (text, expected) in [
            ("start", "the start"),
            ("end", "the end"),
            ("-3", "3 before the end"),
            ("17", "offset 17"),
            ("90m", "2026-03-01T10:30:00Z"),
            ("-1h", "2026-03-01T11:00:00Z"),
            ("2d ago", "2026-02-27T12:00:00Z"),
            ("100y", "1970-01-01T00:00:00Z"),
            ("2026-03-01T09:00:05Z", "2026-03-01T09:00:05Z"),
            ("2026-03-01T09:00:05.250+08:00", "2026-03-01T01:00:05Z"),
            ("2026-03-01 09:00-0500", "2026-03-01T14:00:00Z"),
        ] {
            assert_eq!(read(text).map(|spec| describe(&spec)).as_deref(), Ok(expected), "{text}");
        }
        assert_eq!(read("2026-03-01").unwrap(), read("2026-03-01 00:00:00").unwrap());
        for text in ["", "first", "1.5", "01/03/2026", "01-03-26", "2026-02-30", "1772366400000", "--3"] {
            assert!(read(text).is_err(), "{text}");
        }
    }
}
