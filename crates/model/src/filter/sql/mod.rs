//! RocketMQ's subset of SQL92: conditions on a message's properties, in three-valued logic.

mod evaluate;
mod lexer;
mod parser;
mod term;
mod tree;
mod value;

use self::evaluate::Scope;
use self::tree::Node;
use super::error::Problem;
use crate::Properties;

#[derive(Debug)]
pub(super) struct Condition(Node);

impl Condition {
    pub(super) fn parse(expression: &str) -> Result<Self, Problem> {
        parser::parse(expression).map(Self)
    }

    /// Returns the truth of the condition, where `None` is SQL's UNKNOWN.
    pub(super) fn evaluate(&self, properties: &Properties) -> Option<bool> {
        Scope::new(properties).truth(&self.0)
    }
}
