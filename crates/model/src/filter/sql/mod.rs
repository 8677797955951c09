//! RocketMQ's subset of SQL92: conditions on a message's properties, in three-valued logic.

mod evaluate;
mod lexer;
mod parser;
mod term;
mod tree;
mod value;

pub(super) use self::evaluate::Scope;
pub(super) use self::parser::parse;
pub(super) use self::tree::Node;
