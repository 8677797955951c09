use std::collections::HashMap;

use crate::{Filter, FilterKind, Properties, digest, property};

fn tagged(tag: &str) -> Properties {
    Properties::from_iter([(property::TAG, tag)])
}

#[test]
fn tags_are_trimmed_and_then_compared_exactly() {
    let cases = [
        ("*", "paid", true),
        ("*", "", true),
        ("", "paid", true),
        ("paid", "paid", true),
        ("paid", "Paid", false),
        ("paid", " paid", false),
        ("paid", "", false),
        ("paid||sent", "sent", true),
        (" paid\t||\nsent ", "paid", true),
        ("|| paid |||| ", "paid", true),
        ("paid || ", "", false),
        ("not paid", "not paid", true),
        ("\u{3000}已付", "已付", false),
        ("paid|sent", "paid", false),
        ("paid|||sent", "|sent", true),
        ("paid || *", "sent", false),
        (" * ", "paid", false),
        (" * ", "*", true),
        (" ", "paid", false),
    ];
    for (expression, tag, expected) in cases {
        let filter = Filter::parse(FilterKind::Tag, expression).unwrap();
        assert_eq!(filter.matches(&tagged(tag)), expected, "{expression:?} on {tag:?}");
        assert_eq!(filter.may_match(digest::short(tag)), expected, "{expression:?} on the digest of {tag:?}");
    }
}

#[test]
fn all_matches_everything() {
    assert!(Filter::all().matches(&Properties::default()));
    assert!(Filter::all().may_match(7));
}

#[test]
fn a_digest_collision_lets_nothing_through() {
    let mut seen = HashMap::new();
    let mut tags = (0..).map(|number| format!("tag-{number}"));
    let (wanted, other) = tags.find_map(|tag| Some((seen.insert(digest::short(&tag), tag.clone())?, tag))).unwrap();

    let filter = Filter::parse(FilterKind::Tag, &wanted).unwrap();
    assert!(filter.may_match(digest::short(&other)));
    assert!(!filter.matches(&tagged(&other)));
    assert!(filter.matches(&tagged(&wanted)));
}

#[test]
fn separators_alone_are_refused() {
    assert_eq!(
        Filter::parse(FilterKind::Tag, "||").unwrap_err().to_string(),
        r#"the tag filter "||" is invalid: it has only separators; name a tag, or use * for every message"#
    );
}
