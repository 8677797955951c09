//! The grammar.
//!
//! ```text
//! or         = and { OR and }
//! and        = not { AND not }
//! not        = NOT not | equality
//! equality   = comparison { (= | <>) comparison | IS [NOT] NULL }
//! comparison = unary { (< | <= | > | >=) unary
//!                    | [NOT] BETWEEN unary AND unary
//!                    | [NOT] IN ( string { , string } )
//!                    | [NOT] (CONTAINS | STARTSWITH | ENDSWITH) string }
//! unary      = (+ | - | NOT) unary | ( or ) | literal | name
//! ```

use std::collections::{BTreeMap, BTreeSet};
use std::mem;

use super::lexer::{Kind, Lexer, Token};
use super::term::{Term, check_depth};
use super::tree::Node;
use crate::filter::error::Problem;

type Parsed = Result<Term, Problem>;

pub(in crate::filter) fn parse(expression: &str) -> Result<Node, Problem> {
    let mut lexer = Lexer::new(expression);
    let mut parser = Parser { next: lexer.token()?, lexer, depth: 0, slots: BTreeMap::new() };
    let term = parser.or()?;
    parser.expect(Kind::End, "an operator or the end")?;
    term.into_condition()
}

struct Parser<'a> {
    lexer: Lexer<'a>,
    next: Token<'a>,
    /// How many parentheses and prefix operators are open.
    depth: usize,
    slots: BTreeMap<&'a str, usize>,
}

impl<'a> Parser<'a> {
    fn or(&mut self) -> Parsed {
        self.chain(Kind::Or, Self::and, Node::Or)
    }

    fn and(&mut self) -> Parsed {
        self.chain(Kind::And, Self::not, Node::And)
    }

    fn chain(&mut self, operator: Kind, operand: fn(&mut Self) -> Parsed, join: fn(Vec<Node>) -> Node) -> Parsed {
        let first = operand(self)?;
        if self.next.kind != operator {
            return Ok(first);
        }
        let mut others = Vec::new();
        while self.accept(operator)? {
            others.push(operand(self)?);
        }
        first.chain(others, join)
    }

    fn not(&mut self) -> Parsed {
        if self.next.kind == Kind::Not { self.nested(Self::not)?.not() } else { self.equality() }
    }

    fn equality(&mut self) -> Parsed {
        let mut left = self.comparison()?;
        while matches!(self.next.kind, Kind::Equal | Kind::NotEqual | Kind::Is) {
            left = self.equality_test(left)?;
        }
        Ok(left)
    }

    fn equality_test(&mut self, left: Term) -> Parsed {
        let operator = self.advance()?.kind;
        if operator == Kind::Is {
            let negated = self.accept(Kind::Not)?;
            self.expect(Kind::Null, "NULL")?;
            left.test_null()?.not_if(negated)
        } else {
            left.equal(self.comparison()?)?.not_if(operator == Kind::NotEqual)
        }
    }

    fn comparison(&mut self) -> Parsed {
        let mut left = self.unary()?;
        while matches!(self.next.kind, Kind::Compare(_) | Kind::Not | Kind::Between | Kind::In | Kind::Search(_)) {
            left = self.comparison_test(left)?;
        }
        Ok(left)
    }

    fn comparison_test(&mut self, left: Term) -> Parsed {
        let negated = self.accept(Kind::Not)?;
        let operator = self.advance()?;
        match operator.kind {
            Kind::Compare(comparison) if !negated => left.compare(comparison, self.unary()?),
            Kind::Between => self.between(left, negated),
            Kind::In => left.among(self.list()?)?.not_if(negated),
            Kind::Search(anchor) => left.search(anchor, self.string()?, negated),
            _ => Err(operator.unexpected("BETWEEN, IN, CONTAINS, STARTSWITH or ENDSWITH")),
        }
    }

    fn between(&mut self, subject: Term, negated: bool) -> Parsed {
        let low = self.unary()?;
        self.expect(Kind::And, "AND")?;
        subject.between(low, self.unary()?, negated)
    }

    fn list(&mut self) -> Result<BTreeSet<Box<str>>, Problem> {
        self.expect(Kind::Open, "an opening parenthesis")?;
        let mut list = BTreeSet::from([self.string()?]);
        while self.accept(Kind::Comma)? {
            list.insert(self.string()?);
        }
        self.expect(Kind::Close, "a comma or a closing parenthesis")?;
        Ok(list)
    }

    fn string(&mut self) -> Result<Box<str>, Problem> {
        self.expect(Kind::Text, "a string in single quotes").map(|token| token.unquote())
    }

    fn unary(&mut self) -> Parsed {
        match self.next.kind {
            Kind::Plus => self.nested(Self::unary),
            Kind::Minus => self.nested(Self::unary).and_then(Term::negate),
            Kind::Not => self.nested(Self::unary).and_then(Term::not),
            Kind::Open => self.nested(Self::group),
            _ => self.leaf(),
        }
    }

    fn group(&mut self) -> Parsed {
        let term = self.or()?;
        self.expect(Kind::Close, "an operator or a closing parenthesis")?;
        Ok(term)
    }

    fn leaf(&mut self) -> Parsed {
        let token = self.next;
        let node = match token.kind {
            Kind::Null => Node::Null,
            Kind::Boolean(truth) => Node::Boolean(truth),
            Kind::Integer(number) => Node::Integer(number),
            Kind::Float(number) => Node::Float(number),
            Kind::Text => Node::Text(token.unquote()),
            Kind::Name => {
                let unused = self.slots.len();
                Node::Property { name: token.source.into(), slot: *self.slots.entry(token.source).or_insert(unused) }
            }
            _ => return Err(token.unexpected("a property or a value")),
        };
        self.advance()?;
        Ok(Term::leaf(node, token.offset))
    }

    /// Steps over a prefix and parses what it opens. Every cycle in the grammar passes through here.
    fn nested(&mut self, inner: fn(&mut Self) -> Parsed) -> Parsed {
        self.depth += 1;
        check_depth(self.depth, self.next.offset)?;
        self.advance()?;
        let term = inner(self);
        self.depth -= 1;
        term
    }

    fn advance(&mut self) -> Result<Token<'a>, Problem> {
        Ok(mem::replace(&mut self.next, self.lexer.token()?))
    }

    fn accept(&mut self, kind: Kind) -> Result<bool, Problem> {
        if self.next.kind == kind { self.advance().map(|_| true) } else { Ok(false) }
    }

    fn expect(&mut self, kind: Kind, expected: &str) -> Result<Token<'a>, Problem> {
        if self.next.kind == kind { self.advance() } else { Err(self.next.unexpected(expected)) }
    }
}
