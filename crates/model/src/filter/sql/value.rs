//! What an expression evaluates to, and how a property's text becomes a number or a boolean.

use std::cmp::Ordering;

use crate::filter::trim;

#[derive(Clone, Copy, Debug)]
pub(super) enum Value<'a> {
    /// NULL, which is also the truth value UNKNOWN.
    Null,
    Boolean(bool),
    /// An integer that is wider than a literal, so that an unsigned 64-bit id in a property is compared exactly.
    Integer(i128),
    Float(f64),
    Text(&'a str),
}

impl From<Option<bool>> for Value<'_> {
    fn from(truth: Option<bool>) -> Self {
        truth.map_or(Self::Null, Self::Boolean)
    }
}

impl Value<'_> {
    pub(super) fn truth(self) -> Option<bool> {
        match self {
            Self::Boolean(truth) => Some(truth),
            Self::Text(text) => Some(text.eq_ignore_ascii_case("true")),
            Self::Null | Self::Integer(_) | Self::Float(_) => None,
        }
    }

    pub(super) fn equals(self, other: Self) -> Option<bool> {
        match (self, other) {
            (Self::Null, _) | (_, Self::Null) => None,
            (Self::Text(left), Self::Text(right)) => Some(left == right),
            (Self::Boolean(truth), value) | (value, Self::Boolean(truth)) => Some(value.truth() == Some(truth)),
            _ => self.order(other).map(Ordering::is_eq),
        }
    }

    /// Only numbers have an order.
    pub(super) fn order(self, other: Self) -> Option<Ordering> {
        match (self.number_beside(other), other.number_beside(self)) {
            (Self::Integer(left), Self::Integer(right)) => Some(left.cmp(&right)),
            (left, right) => left.float()?.partial_cmp(&right.float()?),
        }
    }

    pub(super) fn negate(self) -> Self {
        match self {
            Self::Integer(number) => number.checked_neg().map_or(Self::Float(-(number as f64)), Self::Integer),
            Self::Float(number) => Self::Float(-number),
            Self::Text(text) => read_number(trim(text)).negate(),
            Self::Null | Self::Boolean(_) => Self::Null,
        }
    }

    fn number_beside(self, other: Self) -> Self {
        match (self, other) {
            (Self::Text(text), Self::Integer(_)) => read_number(trim(text)),
            // Here RocketMQ reads a Java double, which may end in a type suffix.
            (Self::Text(text), _) => {
                let text = trim(text);
                read_number(text.strip_suffix(['d', 'D', 'f', 'F']).unwrap_or(text))
            }
            _ => self,
        }
    }

    fn float(self) -> Option<f64> {
        match self {
            Self::Integer(number) => Some(number as f64),
            Self::Float(number) => Some(number),
            Self::Null | Self::Boolean(_) | Self::Text(_) => None,
        }
    }
}

fn read_number(text: &str) -> Value<'static> {
    // Rust would also read "nan" and "inf", in any case.
    let unsigned = text.trim_start_matches(['+', '-']);
    if unsigned.starts_with(char::is_alphabetic) && unsigned != "Infinity" {
        return Value::Null;
    }
    text.parse().map(Value::Integer).or_else(|_| text.parse().map(Value::Float)).unwrap_or(Value::Null)
}
