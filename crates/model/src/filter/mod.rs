//! Which of a topic's messages a subscriber gets. `docs/filters.md` describes the two languages.

mod error;
mod sql;
mod tags;
#[cfg(test)]
mod tests;

pub use error::InvalidFilter;

use self::error::Problem;
use self::tags::Tags;
use crate::{Properties, limits, property};

const EXPRESSION_LEN_MAX: usize = 256 << 10;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum FilterKind {
    Tag,
    Sql,
}

/// A parsed expression. Applying it allocates nothing.
#[derive(Debug)]
pub struct Filter(Rule);

#[derive(Debug)]
enum Rule {
    All,
    Tags(Tags),
    Sql(sql::Node),
}

impl Filter {
    pub fn all() -> Self {
        Self(Rule::All)
    }

    pub fn parse(kind: FilterKind, expression: &str) -> Result<Self, InvalidFilter> {
        Rule::parse(kind, expression).map(Self).map_err(|problem| InvalidFilter::new(kind, expression, problem))
    }

    /// The tags that a tag expression names.
    pub fn tags(&self) -> impl Iterator<Item = &str> {
        let tags = if let Rule::Tags(tags) = &self.0 { Some(tags) } else { None };
        tags.into_iter().flat_map(|tags| &tags.names).map(|name| &**name)
    }

    pub fn matches(&self, properties: &Properties) -> bool {
        match &self.0 {
            Rule::All => true,
            Rule::Tags(tags) => properties.get(property::TAG).is_some_and(|tag| tags.names.contains(tag)),
            Rule::Sql(condition) => sql::Scope::new(properties).truth(condition) == Some(true),
        }
    }

    /// Returns false only if no message whose tag has this [`digest::short`](crate::digest::short) matches, so that the
    /// message need not be read. A message without a tag has the digest of the empty string.
    pub fn may_match(&self, tag_digest: u32) -> bool {
        match &self.0 {
            Rule::Tags(tags) => tags.digests.contains(&tag_digest),
            Rule::All | Rule::Sql(_) => true,
        }
    }
}

impl Rule {
    fn parse(kind: FilterKind, expression: &str) -> Result<Self, Problem> {
        limits::check("its length in bytes", expression.len(), EXPRESSION_LEN_MAX).map_err(Problem::whole)?;
        match (kind, expression) {
            (FilterKind::Tag, "" | "*") => Ok(Self::All),
            (FilterKind::Tag, _) => Tags::parse(expression).map(Self::Tags),
            (FilterKind::Sql, _) => sql::parse(expression).map(Self::Sql),
        }
    }
}

/// Trims the same characters as Java's `String.trim`.
fn trim(text: &str) -> &str {
    text.trim_matches(|c| c <= ' ')
}
