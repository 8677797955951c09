//! Builds the tree, and refuses operands that an operator cannot take.

use std::collections::BTreeSet;
use std::iter;

use super::tree::{Anchor, Comparison, Node};
use crate::filter::error::Problem;

/// Parsing, evaluating and dropping recurse, so this bounds the stack that they use.
const DEPTH_MAX: usize = 200;

pub(super) fn check_depth(depth: usize, offset: usize) -> Result<(), Problem> {
    if depth > DEPTH_MAX {
        return Err(Problem::at(offset, format_args!("it nests too deeply, and the limit is {DEPTH_MAX} levels")));
    }
    Ok(())
}

/// A part of the tree, with where it stands in the expression.
pub(super) struct Term {
    /// The node, which is boxed to keep the frames of the recursive parser small.
    node: Box<Node>,
    offset: usize,
    /// The height of the node's tree. It is counted apart from the parser's depth, since `a = b = c = …` deepens the
    /// tree while the parser only loops.
    height: usize,
}

impl Term {
    pub(super) fn leaf(node: Node, offset: usize) -> Self {
        Self { node: Box::new(node), offset, height: 0 }
    }

    pub(super) fn into_condition(self) -> Result<Node, Problem> {
        match *self.node {
            Node::Text(_) => Err(self.refuse("expected a condition, found a string")),
            Node::Integer(_) | Node::Float(_) | Node::Negate(_) => {
                Err(self.refuse("expected a condition, found a number"))
            }
            node => Ok(node),
        }
    }

    pub(super) fn chain(self, others: Vec<Self>, join: fn(Vec<Node>) -> Node) -> Result<Self, Problem> {
        let (offset, height) = (self.offset, others.iter().map(|term| term.height).fold(self.height, usize::max));
        let nodes = iter::once(self).chain(others).map(Self::into_condition).collect::<Result<_, _>>()?;
        Self::above(join(nodes), offset, height)
    }

    pub(super) fn not(self) -> Result<Self, Problem> {
        let (offset, height) = (self.offset, self.height);
        Self::above(Node::Not(Box::new(self.into_condition()?)), offset, height)
    }

    pub(super) fn not_if(self, negated: bool) -> Result<Self, Problem> {
        if negated { self.not() } else { Ok(self) }
    }

    pub(super) fn negate(self) -> Result<Self, Problem> {
        self.wrap(Node::Negate)
    }

    pub(super) fn test_null(self) -> Result<Self, Problem> {
        self.wrap(Node::IsNull)
    }

    pub(super) fn search(self, anchor: Anchor, needle: Box<str>, negated: bool) -> Result<Self, Problem> {
        self.wrap(|subject| Node::Search { subject, anchor, needle, negated })
    }

    pub(super) fn among(self, list: BTreeSet<Box<str>>) -> Result<Self, Problem> {
        match *self.node {
            Node::Property { .. } => self.wrap(|subject| Node::In(subject, list)),
            _ => Err(self.refuse("only a property can stand before IN")),
        }
    }

    pub(super) fn equal(self, right: Self) -> Result<Self, Problem> {
        const NULL: &str = "nothing equals NULL; use IS NULL or IS NOT NULL";
        match (&*self.node, &*right.node) {
            (Node::Null, _) => Err(self.refuse(NULL)),
            (_, Node::Null) => Err(right.refuse(NULL)),
            (Node::Boolean(_), Node::Integer(_) | Node::Float(_) | Node::Text(_)) => {
                Err(right.refuse("TRUE and FALSE cannot be compared with a number or a string"))
            }
            _ => Self::join([self, right], Node::Equal),
        }
    }

    pub(super) fn compare(self, comparison: Comparison, right: Self) -> Result<Self, Problem> {
        Self::join([self.ordered()?, right.ordered()?], |sides| Node::Compare(comparison, sides))
    }

    pub(super) fn between(self, low: Self, high: Self, negated: bool) -> Result<Self, Problem> {
        let is_reversed = match (&*low.node, &*high.node) {
            (Node::Integer(low), Node::Integer(high)) => low > high,
            (Node::Integer(low), Node::Float(high)) => *low as f64 > *high,
            (Node::Float(low), Node::Integer(high)) => *low > *high as f64,
            (Node::Float(low), Node::Float(high)) => low > high,
            _ => false,
        };
        // RocketMQ accepts reversed bounds after NOT, and when one has a minus sign.
        if is_reversed && !negated {
            return Err(low.refuse("the low bound of BETWEEN is above the high bound"));
        }
        Self::join([self.ordered()?, low.ordered()?, high.ordered()?], Node::Between)?.not_if(negated)
    }

    fn ordered(self) -> Result<Self, Problem> {
        let found = match *self.node {
            Node::Integer(_) | Node::Float(_) | Node::Negate(_) | Node::Property { .. } => return Ok(self),
            Node::Text(_) => "a string",
            Node::Null => "NULL",
            _ => "a condition",
        };
        Err(self.refuse(&format!("<, <=, >, >= and BETWEEN take numbers and properties, and this is {found}")))
    }

    fn wrap(self, parent: impl FnOnce(Box<Node>) -> Node) -> Result<Self, Problem> {
        Self::above(parent(self.node), self.offset, self.height)
    }

    fn join<const N: usize>(terms: [Self; N], parent: impl FnOnce(Box<[Node; N]>) -> Node) -> Result<Self, Problem> {
        let (offset, height) = (terms[0].offset, terms.iter().map(|term| term.height).fold(0, usize::max));
        Self::above(parent(Box::new(terms.map(|term| *term.node))), offset, height)
    }

    fn above(node: Node, offset: usize, height_below: usize) -> Result<Self, Problem> {
        let height = height_below + 1;
        check_depth(height, offset)?;
        Ok(Self { node: Box::new(node), offset, height })
    }

    fn refuse(&self, reason: &str) -> Problem {
        Problem::at(self.offset, reason)
    }
}
