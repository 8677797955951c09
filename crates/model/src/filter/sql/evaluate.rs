//! Applies a tree to one message.

use super::tree::{Comparison, Node};
use super::value::Value;
use crate::Properties;

/// The most property values that are cached. A lookup scans the properties, and a long chain asks for the same few
/// names again and again.
const REMEMBERED_MAX: usize = 16;

pub struct Scope<'a> {
    properties: &'a Properties,
    remembered: [Option<Option<&'a str>>; REMEMBERED_MAX],
}

impl<'a> Scope<'a> {
    pub fn new(properties: &'a Properties) -> Self {
        Self { properties, remembered: [None; REMEMBERED_MAX] }
    }

    /// Returns the truth of a condition, where `None` is SQL's UNKNOWN.
    pub fn truth(&mut self, node: &'a Node) -> Option<bool> {
        self.value(node).truth()
    }

    fn value(&mut self, node: &'a Node) -> Value<'a> {
        match node {
            Node::Null => Value::Null,
            Node::Boolean(truth) => Value::Boolean(*truth),
            Node::Integer(number) => Value::Integer((*number).into()),
            Node::Float(number) => Value::Float(*number),
            Node::Text(text) => Value::Text(text),
            Node::Property { name, slot } => self.property(name, *slot).map_or(Value::Null, Value::Text),
            Node::Negate(operand) => self.value(operand).negate(),
            Node::Not(operand) => self.truth(operand).map(|truth| !truth).into(),
            Node::And(terms) => combine(false, terms.iter().map(|term| self.truth(term))).into(),
            Node::Or(terms) => combine(true, terms.iter().map(|term| self.truth(term))).into(),
            Node::Equal(sides) => self.value(&sides[0]).equals(self.value(&sides[1])).into(),
            Node::Compare(comparison, sides) => {
                let left = self.value(&sides[0]);
                self.compare(left, *comparison, &sides[1]).into()
            }
            Node::Between(operands) => {
                let [subject, low, high] = &**operands;
                let subject = self.value(subject);
                let bounds = [(Comparison::AtLeast, low), (Comparison::AtMost, high)].into_iter();
                combine(false, bounds.map(|(comparison, bound)| self.compare(subject, comparison, bound))).into()
            }
            Node::IsNull(subject) => Value::Boolean(matches!(self.value(subject), Value::Null)),
            Node::In(subject, list) => match self.value(subject) {
                Value::Text(text) => Value::Boolean(list.contains(text)),
                _ => Value::Null,
            },
            Node::Search { subject, anchor, needle, negated } => match self.value(subject) {
                Value::Text(text) if !needle.is_empty() => Value::Boolean(anchor.finds(needle, text) != *negated),
                _ => Value::Boolean(false),
            },
        }
    }

    fn compare(&mut self, left: Value<'a>, comparison: Comparison, right: &'a Node) -> Option<bool> {
        left.order(self.value(right)).map(|ordering| comparison.accepts(ordering))
    }

    fn property(&mut self, name: &str, slot: usize) -> Option<&'a str> {
        match self.remembered.get_mut(slot) {
            Some(value) => *value.get_or_insert_with(|| self.properties.get(name)),
            None => self.properties.get(name),
        }
    }
}

/// One `decisive` term settles the result: FALSE for `AND`, TRUE for `OR`.
fn combine(decisive: bool, terms: impl Iterator<Item = Option<bool>>) -> Option<bool> {
    let mut result = Some(!decisive);
    for term in terms {
        match term {
            Some(truth) if truth == decisive => return term,
            Some(_) => {}
            None => result = None,
        }
    }
    result
}
