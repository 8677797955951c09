//! Why an expression is refused.

use std::fmt;

use super::FilterKind;
use crate::Excerpt;

/// What a parser found wrong.
#[derive(Debug)]
pub(super) struct Problem {
    offset: Option<usize>,
    reason: Box<str>,
}

impl Problem {
    /// `offset` counts bytes from the start of the expression.
    pub(super) fn at(offset: usize, reason: impl fmt::Display) -> Self {
        Self { offset: Some(offset), reason: reason.to_string().into() }
    }

    pub(super) fn whole(reason: impl fmt::Display) -> Self {
        Self { offset: None, reason: reason.to_string().into() }
    }
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct InvalidFilter {
    kind: FilterKind,
    expression: Excerpt,
    /// The character at which the problem is, counted from 1.
    character: Option<usize>,
    reason: Box<str>,
}

impl InvalidFilter {
    pub(super) fn new(kind: FilterKind, expression: &str, problem: Problem) -> Self {
        let character = problem.offset.map(|offset| expression[..offset].chars().count() + 1);
        Self { kind, expression: expression.into(), character, reason: problem.reason }
    }
}

impl fmt::Display for InvalidFilter {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let kind = match self.kind {
            FilterKind::Tag => "tag",
            FilterKind::Sql => "SQL92",
        };
        write!(f, "the {kind} filter {} is invalid", self.expression)?;
        if let Some(character) = self.character {
            write!(f, " at character {character}")?;
        }
        write!(f, ": {}", self.reason)
    }
}

impl std::error::Error for InvalidFilter {}
