//! Readers for values that each client types in its own way.

use std::fmt;

use serde::de::{self, Visitor};
use serde::{Deserialize, Deserializer};

/// Reads null as the default.
pub fn or_default<'de, D: Deserializer<'de>, T: Deserialize<'de> + Default>(input: D) -> Result<T, D::Error> {
    Ok(Option::deserialize(input)?.unwrap_or_default())
}

/// Reads a number, a number in a string, or null as 0.
pub fn integer<'de, D: Deserializer<'de>, T: TryFrom<i64>>(input: D) -> Result<T, D::Error> {
    let text = text(input)?;
    let number = if text.is_empty() { Some(0) } else { text.parse::<i64>().ok() };
    number.and_then(|number| number.try_into().ok()).ok_or_else(|| de::Error::custom("expected an integer in range"))
}

/// Reads an enum by its name in any case or by its ordinal. Null and unknown values give the default, because refusing
/// a heartbeat over one of these would cut the client off.
pub fn variant<'de, D: Deserializer<'de>, T: Copy + Default>(
    input: D,
    variants: &[(T, &str, &str)],
) -> Result<T, D::Error> {
    let text = text(input)?;
    let found = variants.iter().find(|(_, name, ordinal)| name.eq_ignore_ascii_case(&text) || *ordinal == text);
    Ok(found.map(|entry| entry.0).unwrap_or_default())
}

/// Reads any scalar as text, and null as empty text.
pub fn text<'de, D: Deserializer<'de>>(input: D) -> Result<String, D::Error> {
    input.deserialize_any(Scalar)
}

struct Scalar;

impl Visitor<'_> for Scalar {
    type Value = String;

    fn expecting(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str("a string, a number or null")
    }

    fn visit_str<E>(self, value: &str) -> Result<String, E> {
        Ok(value.to_owned())
    }

    fn visit_i64<E>(self, value: i64) -> Result<String, E> {
        Ok(value.to_string())
    }

    fn visit_u64<E>(self, value: u64) -> Result<String, E> {
        Ok(value.to_string())
    }

    fn visit_f64<E>(self, value: f64) -> Result<String, E> {
        Ok(value.to_string())
    }

    fn visit_unit<E>(self) -> Result<String, E> {
        Ok(String::new())
    }
}
