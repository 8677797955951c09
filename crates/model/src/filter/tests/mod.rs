mod bounds;
mod seeded;
mod sql;
mod tags;

use super::sql::Condition;
use crate::Properties;

/// From `name=value` pairs separated by spaces.
fn properties(pairs: &str) -> Properties {
    pairs.split_whitespace().map(|pair| pair.split_once('=').unwrap()).collect()
}

fn evaluate(expression: &str, properties: &Properties) -> Option<bool> {
    Condition::parse(expression).unwrap_or_else(|problem| panic!("{expression}: {problem:?}")).evaluate(properties)
}
