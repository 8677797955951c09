//! Tag expressions: `paid || shipped`.

use std::collections::BTreeSet;

use super::error::Problem;
use super::trim;
use crate::{Properties, digest, property};

const SEPARATOR: &str = "||";

#[derive(Debug)]
pub(super) struct Tags {
    names: BTreeSet<Box<str>>,
    digests: BTreeSet<u32>,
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

    pub(super) fn names(&self) -> impl Iterator<Item = &str> {
        self.names.iter().map(|name| &**name)
    }

    pub(super) fn matches(&self, properties: &Properties) -> bool {
        properties.get(property::TAG).is_some_and(|tag| self.names.contains(tag))
    }

    pub(super) fn may_match(&self, digest: u32) -> bool {
        self.digests.contains(&digest)
    }
}
