mod bounds;
mod seeded;
mod sql;
mod tags;

use super::sql::{Scope, parse};
use crate::Properties;

/// From `name=value` pairs separated by spaces.
fn properties(pairs: &str) -> Properties {
    pairs.split_whitespace().map(|pair| pair.split_once('=').unwrap()).collect()
}

fn evaluate(expression: &str, properties: &Properties) -> Option<bool> {
    let condition = parse(expression).unwrap_or_else(|problem| panic!("{expression}: {problem:?}"));
    Scope::new(properties).truth(&condition)
}
