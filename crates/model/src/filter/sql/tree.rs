//! A parsed expression.

use std::cmp::Ordering;
use std::collections::BTreeSet;

/// `AND`, `OR` and `IN` hold lists, so a long chain makes the tree wide and not deep.
#[derive(Debug)]
pub enum Node {
    Null,
    Boolean(bool),
    Integer(i64),
    Float(f64),
    Text(Box<str>),
    /// A property, whose `slot` numbers the expression's distinct names from 0.
    Property {
        name: Box<str>,
        slot: usize,
    },
    Negate(Box<Node>),
    Not(Box<Node>),
    And(Vec<Node>),
    Or(Vec<Node>),
    Equal(Box<[Node; 2]>),
    Compare(Comparison, Box<[Node; 2]>),
    /// The subject, the low bound and the high bound.
    Between(Box<[Node; 3]>),
    IsNull(Box<Node>),
    In(Box<Node>, BTreeSet<Box<str>>),
    /// A search in a string. It holds its own `NOT`, since both forms are FALSE when there is nothing to search.
    Search {
        subject: Box<Node>,
        anchor: Anchor,
        needle: Box<str>,
        negated: bool,
    },
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Comparison {
    Less,
    AtMost,
    Greater,
    AtLeast,
}

impl Comparison {
    pub(super) fn accepts(self, ordering: Ordering) -> bool {
        match self {
            Self::Less => ordering.is_lt(),
            Self::AtMost => ordering.is_le(),
            Self::Greater => ordering.is_gt(),
            Self::AtLeast => ordering.is_ge(),
        }
    }
}

/// Where `CONTAINS`, `STARTSWITH` and `ENDSWITH` look.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Anchor {
    Anywhere,
    Start,
    End,
}

impl Anchor {
    pub(super) fn finds(self, needle: &str, text: &str) -> bool {
        match self {
            Self::Anywhere => text.contains(needle),
            Self::Start => text.starts_with(needle),
            Self::End => text.ends_with(needle),
        }
    }
}
