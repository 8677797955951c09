//! Cuts an expression into tokens.

use super::tree::{Anchor, Comparison};
use crate::Excerpt;
use crate::filter::error::Problem;

#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Kind {
    Name,
    Text,
    Integer(i64),
    Float(f64),
    Boolean(bool),
    Null,
    Not,
    And,
    Or,
    Is,
    In,
    Between,
    Search(Anchor),
    Compare(Comparison),
    Equal,
    NotEqual,
    Plus,
    Minus,
    Open,
    Close,
    Comma,
    End,
}

const KEYWORDS: [(&str, Kind); 12] = [
    ("TRUE", Kind::Boolean(true)),
    ("FALSE", Kind::Boolean(false)),
    ("NULL", Kind::Null),
    ("NOT", Kind::Not),
    ("AND", Kind::And),
    ("OR", Kind::Or),
    ("IS", Kind::Is),
    ("IN", Kind::In),
    ("BETWEEN", Kind::Between),
    ("CONTAINS", Kind::Search(Anchor::Anywhere)),
    ("STARTSWITH", Kind::Search(Anchor::Start)),
    ("ENDSWITH", Kind::Search(Anchor::End)),
];

/// A symbol comes before its own prefixes.
const SYMBOLS: [(&str, Kind); 11] = [
    ("<>", Kind::NotEqual),
    ("<=", Kind::Compare(Comparison::AtMost)),
    (">=", Kind::Compare(Comparison::AtLeast)),
    ("<", Kind::Compare(Comparison::Less)),
    (">", Kind::Compare(Comparison::Greater)),
    ("=", Kind::Equal),
    ("+", Kind::Plus),
    ("-", Kind::Minus),
    ("(", Kind::Open),
    (")", Kind::Close),
    (",", Kind::Comma),
];

#[derive(Clone, Copy, Debug)]
pub(super) struct Token<'a> {
    pub kind: Kind,
    pub source: &'a str,
    pub offset: usize,
}

impl Token<'_> {
    /// What a [`Kind::Text`] stands for.
    pub(super) fn unquote(&self) -> Box<str> {
        self.source[1..self.source.len() - 1].replace("''", "'").into()
    }

    pub(super) fn unexpected(&self, expected: &str) -> Problem {
        let found = if self.kind == Kind::End { "the end".to_owned() } else { Excerpt::from(self.source).to_string() };
        Problem::at(self.offset, format_args!("expected {expected}, found {found}"))
    }
}

pub(super) struct Lexer<'a> {
    len: usize,
    rest: &'a str,
}

impl<'a> Lexer<'a> {
    pub(super) fn new(expression: &'a str) -> Self {
        Self { len: expression.len(), rest: expression }
    }

    /// After the last token, it returns [`Kind::End`] for ever.
    pub(super) fn token(&mut self) -> Result<Token<'a>, Problem> {
        self.skip_blanks()?;
        let offset = self.offset();
        let (kind, len) = scan(self.rest).map_err(|reason| Problem::at(offset, reason))?;
        let (source, rest) = self.rest.split_at(len);
        self.rest = rest;
        Ok(Token { kind, source, offset })
    }

    fn offset(&self) -> usize {
        self.len - self.rest.len()
    }

    fn skip_blanks(&mut self) -> Result<(), Problem> {
        loop {
            self.rest = self.rest.trim_ascii_start();
            if self.rest.starts_with("--") {
                self.rest = self.rest.trim_start_matches(|c| c != '\n' && c != '\r');
            } else if let Some(comment) = self.rest.strip_prefix("/*") {
                let unclosed = || Problem::at(self.offset(), "the comment has no closing */");
                self.rest = comment.split_once("*/").ok_or_else(unclosed)?.1;
            } else {
                return Ok(());
            }
        }
    }
}

/// The kind and the length of the token that `text` starts with.
fn scan(text: &str) -> Result<(Kind, usize), String> {
    let Some(first) = text.chars().next() else { return Ok((Kind::End, 0)) };
    match text.as_bytes() {
        [b'\'', ..] => string(text),
        [b'0'..=b'9', ..] | [b'.', b'0'..=b'9', ..] => number(text),
        _ if is_in_name(first) => Ok(word(text)),
        _ => {
            let symbol = SYMBOLS.iter().find(|(symbol, _)| text.starts_with(symbol));
            symbol.map(|(symbol, kind)| (*kind, symbol.len())).ok_or_else(|| stray(first))
        }
    }
}

fn is_in_name(c: char) -> bool {
    c.is_ascii_alphanumeric() || c == '_' || c == '$'
}

fn word(text: &str) -> (Kind, usize) {
    let len = text.find(|c| !is_in_name(c)).unwrap_or(text.len());
    let keyword = KEYWORDS.iter().find(|(keyword, _)| keyword.eq_ignore_ascii_case(&text[..len]));
    (keyword.map_or(Kind::Name, |(_, kind)| *kind), len)
}

fn string(text: &str) -> Result<(Kind, usize), String> {
    let mut rest = text;
    // A doubled quote looks like one string that ends where the next begins.
    while let Some(inside) = rest.strip_prefix('\'') {
        rest = inside.split_once('\'').ok_or("the string has no closing quote")?.1;
    }
    Ok((Kind::Text, text.len() - rest.len()))
}

fn number(text: &str) -> Result<(Kind, usize), String> {
    let after_whole = skip_digits(text);
    let after_fraction = after_whole.strip_prefix('.').map_or(after_whole, skip_digits);
    let exponent = after_fraction.strip_prefix(['e', 'E']).map(|rest| rest.strip_prefix(['+', '-']).unwrap_or(rest));
    let rest =
        exponent.filter(|rest| rest.starts_with(|c: char| c.is_ascii_digit())).map_or(after_fraction, skip_digits);
    let literal = &text[..text.len() - rest.len()];

    if rest.len() < after_whole.len() {
        let is_zero = text[..text.len() - after_fraction.len()].chars().all(|c| c == '0' || c == '.');
        return match literal.parse::<f64>() {
            Ok(number) if number.is_finite() && (number != 0.0 || is_zero) => Ok((Kind::Float(number), literal.len())),
            _ => Err(format!("{} is out of the range of a 64-bit float", Excerpt::from(literal))),
        };
    }
    if literal.starts_with('0') && (literal.len() > 1 || rest.starts_with(['x', 'X'])) {
        return Err("an integer is written in decimal, without leading zeros".to_owned());
    }
    let too_large = |_| format!("{} is too large, and the limit is {}", Excerpt::from(literal), i64::MAX);
    let suffix_len = usize::from(rest.starts_with(['l', 'L']));
    Ok((Kind::Integer(literal.parse().map_err(too_large)?), literal.len() + suffix_len))
}

fn skip_digits(text: &str) -> &str {
    text.trim_start_matches(|c: char| c.is_ascii_digit())
}

fn stray(found: char) -> String {
    let advice = match found {
        '!' => "; use <> or NOT",
        '&' => "; use AND",
        '|' => "; use OR",
        '"' => "; put a string in single quotes",
        '*' => "; use TRUE for every message",
        _ => "",
    };
    format!("{found:?} is not allowed outside a string{advice}")
}
