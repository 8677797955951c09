//! A message's properties.

use std::fmt::{Display, Write};

use bytestring::ByteString;

use crate::property::ADDRESSEE;

pub const NAME_END: char = '\u{1}';
pub const VALUE_END: char = '\u{2}';

/// Properties in RocketMQ's form, so that they usually pass through untouched: name, 0x01, value, 0x02, repeated.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Properties(ByteString);

impl Properties {
    pub fn new(text: impl Into<ByteString>) -> Self {
        Self(text.into())
    }

    pub fn text(&self) -> &ByteString {
        &self.0
    }

    /// Lists the pairs. As clients do, it skips those without a name or a value.
    pub fn iter(&self) -> impl DoubleEndedIterator<Item = (&str, &str)> {
        let pairs = self.0.split(VALUE_END).filter_map(|pair| pair.split_once(NAME_END));
        pairs.filter(|(name, value)| !name.is_empty() && !value.is_empty())
    }

    /// Finds a value. If the name is repeated, the last one wins.
    pub fn get(&self, name: &str) -> Option<&str> {
        self.iter().rfind(|pair| pair.0 == name).map(|pair| pair.1)
    }

    /// Like [`get`](Self::get) for each name, in one pass.
    pub fn get_each<const N: usize>(&self, names: [&str; N]) -> [Option<&str>; N] {
        let mut values = [None; N];
        for (name, value) in self.iter() {
            if let Some(at) = names.iter().position(|wanted| *wanted == name) {
                values[at] = Some(value);
            }
        }
        values
    }

    /// Whether the message is meant for a consumer group.
    pub fn admit(&self, consumer_group: &str) -> bool {
        !self.0.contains(ADDRESSEE) || self.get(ADDRESSEE).is_none_or(|addressee| addressee == consumer_group)
    }

    pub fn set(&mut self, name: &str, value: impl Display) {
        let others = self.iter().filter(|pair| pair.0 != name);
        let mut text = join(others);
        write!(text, "{name}{NAME_END}{value}{VALUE_END}").expect("a string takes any text");
        self.0 = text.into();
    }

    pub fn set_if_absent(&mut self, name: &str, value: impl Display) {
        if self.get(name).is_none() {
            self.set(name, value);
        }
    }

    pub fn remove(&mut self, name: &str) {
        if self.get(name).is_some() {
            self.0 = join(self.iter().filter(|pair| pair.0 != name)).into();
        }
    }

    /// Adds those of `defaults` that it lacks.
    pub fn inherit(&mut self, defaults: &Self) {
        if !defaults.0.is_empty() {
            self.0 = format!("{}{VALUE_END}{}", defaults.0.trim_end_matches(VALUE_END), self.0).into();
        }
    }
}

impl<'a> FromIterator<(&'a str, &'a str)> for Properties {
    fn from_iter<I: IntoIterator<Item = (&'a str, &'a str)>>(pairs: I) -> Self {
        Self(join(pairs.into_iter()).into())
    }
}

fn join<'a>(pairs: impl Iterator<Item = (&'a str, &'a str)>) -> String {
    let mut text = String::new();
    for (name, value) in pairs {
        text.push_str(name);
        text.push(NAME_END);
        text.push_str(value);
        text.push(VALUE_END);
    }
    text
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn they_read_as_clients_read_them() {
        let properties = Properties::new("a\u{1}1\u{2}junk\u{2}empty\u{1}\u{2}a\u{1}2\u{2}b\u{1}3");
        assert_eq!(properties.get_each(["a", "b", "empty", "junk"]), [Some("2"), Some("3"), None, None]);
        assert_eq!(properties.get("a"), Some("2"));
    }

    #[test]
    fn changes_leave_the_others_alone() {
        let mut properties = Properties::new("a\u{1}1\u{2}b\u{1}a");
        properties.inherit(&Properties::from_iter([("b", "0"), ("c", "0")]));
        properties.set_if_absent("c", 1);
        properties.set("d", 4);
        properties.remove("a");
        assert_eq!(properties.get_each(["a", "b", "c", "d"]), [None, Some("a"), Some("0"), Some("4")]);
    }
}
