//! Tag expressions: `paid || shipped`.

use std::collections::BTreeSet;

use super::error::Problem;
use super::trim;
use crate::digest;

const SEPARATOR: &str = "||";

#[derive(Debug)]
pub(super) struct Tags {
    pub names: BTreeSet<Box<str>>,
    pub digests: BTreeSet<u32>,
}

impl Tags {
    pub(super) fn parse(expression: &str) -> Result<Self, Problem> {
        if expression.split(SEPARATOR).all(str::is_empty) {
            return Err(Problem::whole("it has only separators; name a tag, or use * for every message"));
        }
        // Java clients check tags again on receipt, so this trims exactly what Java does.
        let names = expression.split(SEPARATOR).map(trim);
        let names: BTreeSet<Box<str>> = names.filter(|name| !name.is_empty()).map(Box::from).collect();
        let digests = names.iter().map(|name| digest::short(name)).collect();
        Ok(Self { names, digests })
    }
}
