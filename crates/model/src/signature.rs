//! RocketMQ's access-key signatures: HMAC-SHA1 under the user's secret.

use std::fmt::{self, Write};
use std::time::{Duration, SystemTime};

use hmac::{Hmac, KeyInit, Mac};
use sha1::Sha1;

/// The header that holds what an [`Authorization`] signs.
pub const TIME_HEADER: &str = "x-mq-date-time";
const SCHEME: &str = "MQv2-HMAC-SHA1";
const TIME_LEN_MAX: usize = 40;
/// How far a client's clock may be from the node's.
const SKEW_MAX: Duration = Duration::from_mins(15);
/// How far the time zones reach behind UTC, and ahead of it.
const ZONES: (Duration, Duration) = (Duration::from_hours(12), Duration::from_hours(14));
/// In a Thai locale, Java counts the years from this many before the common era.
const BUDDHIST_YEARS: u32 = 543;

/// A secret key. It never shows in `Debug`, and compares in constant time.
#[derive(Clone)]
pub struct Secret {
    text: String,
    keyed: Hmac<Sha1>,
}

impl Secret {
    pub fn new(text: impl Into<String>) -> Self {
        let text = text.into();
        Self { keyed: Hmac::new_from_slice(text.as_bytes()).expect("HMAC takes a key of any length"), text }
    }

    pub fn expose(&self) -> &str {
        &self.text
    }

    /// Signs the parts, joined with nothing between them.
    pub fn sign(&self, parts: &[&[u8]]) -> [u8; 20] {
        self.fed(parts).finalize().into_bytes().into()
    }

    pub fn has_signed(&self, parts: &[&[u8]], signature: &[u8]) -> bool {
        self.fed(parts).verify_slice(signature).is_ok()
    }

    pub fn is(&self, text: &str) -> bool {
        self.has_signed(&[text.as_bytes()], &self.sign(&[self.text.as_bytes()]))
    }

    fn fed(&self, parts: &[&[u8]]) -> Hmac<Sha1> {
        let mut mac = self.keyed.clone();
        parts.iter().for_each(|part| mac.update(part));
        mac
    }
}

impl PartialEq for Secret {
    fn eq(&self, other: &Self) -> bool {
        self.is(&other.text)
    }
}

impl fmt::Debug for Secret {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("(secret)")
    }
}

/// The `authorization` header of a gRPC call.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Authorization<'a> {
    /// The access key, which the Python SDK sends empty if it has none.
    pub access_key: &'a str,
    signature: Vec<u8>,
}

impl<'a> Authorization<'a> {
    pub fn new(access_key: &'a str, secret: &Secret, time: &str) -> Self {
        Self { access_key, signature: secret.sign(&[time.as_bytes()]).into() }
    }

    /// Reads the header. A signature that is missing or malformed proves nothing, but the header still names its key.
    pub fn parse(header: &'a str) -> Option<Self> {
        let fields = header.strip_prefix(SCHEME)?.split(',').filter_map(|field| field.trim().split_once('='));
        let field = |name| fields.clone().find(|(key, _)| *key == name).map(|(_, value)| value);
        let digit = |digit: u8| char::from(digit).to_digit(16);
        let (pairs, _) = field("Signature").unwrap_or_default().as_bytes().as_chunks();
        let signature = pairs.iter().map(|&[high, low]| Some((digit(high)? << 4 | digit(low)?) as u8));
        // Go appends a region and a service.
        let access_key = field("Credential")?.split('/').next()?;
        Some(Self { access_key, signature: signature.collect::<Option<_>>().unwrap_or_default() })
    }

    /// Whether the header signs `time` with the secret. `time` must look like a time, or the signature of any remoting
    /// request would pass with that request as its time.
    pub fn proves(&self, secret: &Secret, time: &str) -> bool {
        let is_time = (1..=TIME_LEN_MAX).contains(&time.len())
            && time.bytes().all(|byte| byte.is_ascii_digit() || b"TZ:.+-".contains(&byte));
        is_time && secret.has_signed(&[time.as_bytes()], &self.signature)
    }
}

impl fmt::Display for Authorization<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut hex = String::new();
        self.signature.iter().try_for_each(|byte| write!(hex, "{byte:02x}"))?;
        write!(f, "{SCHEME} Credential={}, SignedHeaders={TIME_HEADER}, Signature={hex}", self.access_key)
    }
}

/// Whether an SDK could have written `time` at `now`. A signature covers nothing else, so this alone makes it expire.
///
/// The Rust SDK writes RFC 3339, which names its zone. The others write `20270101T093000Z`: Node in UTC, but Java, Go and
/// Python in their local time. Nothing that is signed tells which SDK it was, so that form is taken for any zone's.
pub fn is_recent(time: &str, now: SystemTime) -> bool {
    let is_within = |time: SystemTime, (behind, ahead): (Duration, Duration)| match now.duration_since(time) {
        Ok(age) => age <= behind + SKEW_MAX,
        Err(early) => early.duration() <= ahead + SKEW_MAX,
    };
    let mut local = [0, BUDDHIST_YEARS].into_iter().filter_map(|era| parse_local(time, era));
    local.any(|time| is_within(time, ZONES))
        || parse_zoned(time).is_some_and(|time| is_within(time, Default::default()))
}

fn parse_local(text: &str, era: u32) -> Option<SystemTime> {
    let text = Some(text).filter(|text| text.is_ascii() && text.len() == "20270101T000000Z".len())?;
    let year = text[..4].parse::<u32>().ok()?.checked_sub(era)?;
    humantime::parse_rfc3339(&format!("{year}-{}-{}:{}:{}", &text[4..6], &text[6..11], &text[11..13], &text[13..])).ok()
}

fn parse_zoned(text: &str) -> Option<SystemTime> {
    if text.ends_with('Z') {
        return humantime::parse_rfc3339(text).ok();
    }
    let (local, zone) = text.split_at_checked(text.len().checked_sub("+00:00".len())?)?;
    let (local, (sign, zone)) = (humantime::parse_rfc3339(&format!("{local}Z")).ok()?, zone.split_at_checked(1)?);
    let (hours, minutes) = zone.split_once(':')?;
    let offset = Duration::from_hours(hours.parse().ok()?) + Duration::from_mins(minutes.parse().ok()?);
    match sign {
        "+" => local.checked_sub(offset),
        "-" => local.checked_add(offset),
        _ => None,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const TIME: &str = "20270101T000000Z";

    #[test]
    fn a_header_proves_only_its_secret_and_its_time() {
        let secret = Secret::new("open sesame");
        let header = Authorization::new("shop", &secret, TIME).to_string();
        let (start, hex) = header.rsplit_once('=').unwrap();
        for header in [header.replace("=shop", "=shop//Rocketmq"), format!("{start}={}", hex.to_uppercase())] {
            let parsed = Authorization::parse(&header).unwrap();
            assert!(parsed.access_key == "shop" && parsed.proves(&secret, TIME));
            assert!(!parsed.proves(&Secret::new("open barley"), TIME) && !parsed.proves(&secret, "20270101T000001Z"));
        }
        assert!(!Authorization::parse(&header[..header.len() - 2]).unwrap().proves(&secret, TIME));
    }

    #[test]
    fn a_signed_request_does_not_pass_for_a_time() {
        let secret = Secret::new("open sesame");
        assert!(!Authorization::new("shop", &secret, "shoporders").proves(&secret, "shoporders"));
    }

    #[test]
    fn a_time_is_recent_only_if_some_clock_on_earth_shows_it() {
        let now = humantime::parse_rfc3339("2027-01-02T12:00:00Z").unwrap();
        for (recent, not) in [
            ("20270101T234500Z", "20270101T234459Z"),
            ("20270103T021500Z", "20270103T021501Z"),
            ("25700102T190000Z", "25700104T190000Z"),
            ("2027-01-02T11:45:00Z", "2027-01-02T11:44:59Z"),
            ("2027-01-02T12:15:00Z", "2027-01-02T12:15:01Z"),
            ("2027-01-02T17:45:00.123456789+05:45", "2027-01-02T12:00:00+05:45"),
            ("2027-01-02T04:00:00-08:00", "2027-01-02T04:00:00+08:00"),
        ] {
            assert_eq!([recent, not].map(|time| is_recent(time, now)), [true, false], "{recent} and {not}");
        }
        for wrong in ["20200101T000000Z", "", "é", "éééééééé", "00000102T120000Z", "2027-01-02T12:00:00", "+99:99"]
        {
            assert!(!is_recent(wrong, now), "{wrong}");
        }
    }

    #[test]
    fn a_secret_does_not_show() {
        assert_eq!(format!("{:?}", Secret::new("open sesame")), "(secret)");
    }
}
