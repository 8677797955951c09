//! Checks message filters, and the patterns and actions of access rules.

use ferrymq_model::access::{Actions, Pattern};
use ferrymq_model::{Filter, FilterKind, Properties, digest, property};

use crate::{Part, assert_short, check_part, seeds_of, texts};

const PROPERTIES: &str = "TAGS\u{1}paid\u{2}a\u{1}7\u{2}b\u{1}-1.5e3\u{2}c\u{1}it's\u{2}d\u{1}true";
const CONDITIONS: &[&str] = &[
    "TAGS = 'paid' AND (a > 5 OR NOT b <= -1.5E3)",
    "a BETWEEN 1 AND 9L and b not between -.5 and +2.",
    "c IN ('it''s', '订单') OR c NOT IN ('x')",
    "e IS NULL /* why */ AND a IS NOT NULL -- not",
    "c CONTAINS 't' AND c NOT STARTSWITH 'x' AND c ENDSWITH 's'",
    "d AND d = TRUE AND d <> FALSE AND a >= b AND - -a < 9223372036854775807",
];

const PARTS: &[Part] = &[
    Part(tags, || with_properties(&["*", "paid", " paid || shipped ||"])),
    Part(sql, || with_properties(CONDITIONS)),
    Part(pattern, || texts(&["*", "cluster", "Topic:orders", "group:billing-*", "topic:%RETRY%a", "User:shop"])),
    Part(actions, || texts(&["Pub, administer", "all", "Sub,Get,list,create,update,delete,observe"])),
];

pub fn check(data: &[u8]) {
    check_part(PARTS, data);
}

pub fn seeds() -> Vec<Vec<u8>> {
    seeds_of(PARTS)
}

/// Splits an input into an expression and, after a zero byte, the properties.
fn split(data: &[u8]) -> (String, Properties) {
    let text = String::from_utf8_lossy(data);
    let (expression, properties) = text.split_once('\0').unwrap_or((&text, PROPERTIES));
    (expression.to_owned(), Properties::new(properties))
}

fn with_properties(expressions: &[&str]) -> Vec<Vec<u8>> {
    expressions.iter().map(|expression| format!("{expression}\0{PROPERTIES}").into_bytes()).collect()
}

fn tags(data: &[u8]) {
    let (expression, properties) = split(data);
    let Ok(filter) = Filter::parse(FilterKind::Tag, &expression).map_err(assert_short) else { return };
    let tag = properties.get(property::TAG);
    let is_named = expression.split("||").any(|name| Some(name.trim_matches(|c| c <= ' ')) == tag);
    assert_eq!(filter.matches(&properties), is_named || matches!(&*expression, "" | "*"));
    assert!(!filter.matches(&properties) || filter.may_match(digest::short(tag.unwrap_or_default())));
}

fn sql(data: &[u8]) {
    let (expression, properties) = split(data);
    let matches = |expression: &str| {
        Filter::parse(FilterKind::Sql, expression).map(|filter| filter.matches(&properties)).map_err(assert_short)
    };
    let Ok(is_match) = matches(&expression) else { return };
    // The line break ends a comment. The longer expressions may be refused, as too deep.
    let term = format!("({expression}\n)");
    for same in [format!("NOT (NOT {term})"), format!("{term} AND {term}"), format!("{term} OR FALSE")] {
        assert_ne!(matches(&same), Ok(!is_match), "{same}");
    }
    assert!(!is_match || matches(&format!("NOT {term}")) != Ok(true));
}

fn pattern(data: &[u8]) {
    let Ok(pattern) = String::from_utf8_lossy(data).parse::<Pattern>().map_err(assert_short) else { return };
    assert_eq!(pattern.to_string().parse(), Ok(pattern));
}

fn actions(data: &[u8]) {
    let Ok(actions) = String::from_utf8_lossy(data).parse::<Actions>().map_err(assert_short) else { return };
    assert!(!actions.is_empty() && Actions::ALL.contain(actions));
    for words in [actions.words(), actions.rocketmq_words()] {
        assert_eq!(words.join(",").parse(), Ok(actions));
    }
}
