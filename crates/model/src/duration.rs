//! Durations as operators write and read them.

use std::time::Duration;

use crate::Excerpt;

/// The most digits in a duration. humantime panics on some sums close to 2^64 seconds, which take more.
const DIGITS_MAX: usize = 16;

/// Reads a whole number of milliseconds, such as `1h 30m`. The error quotes the text.
pub fn parse_duration(text: &str) -> Result<Duration, String> {
    let fail = |cause| Err(format!("{} {cause}", Excerpt::from(text)));
    if text.bytes().filter(u8::is_ascii_digit).count() > DIGITS_MAX {
        return fail("has too many digits");
    }
    match humantime::parse_duration(text) {
        Ok(duration) if duration.subsec_nanos().is_multiple_of(1_000_000) => Ok(duration),
        Ok(_) => fail("is not a whole number of milliseconds"),
        Err(_) if text.parse::<f64>().is_ok() => fail("needs a unit (ms, s, m, h, d or y)"),
        Err(_) => fail("is not a number with a unit (ms, s, m, h, d or y)"),
    }
}

/// Writes a duration in its two largest units, such as `3h 20m`.
pub fn span(millis: u64) -> String {
    let seconds = millis / 1000;
    match seconds {
        0..60 => format!("{seconds}s"),
        60..3600 => format!("{}m {}s", seconds / 60, seconds % 60),
        3600..86_400 => format!("{}h {}m", seconds / 3600, seconds / 60 % 60),
        _ => format!("{}d {}h", seconds / 86_400, seconds / 3600 % 24),
    }
}
