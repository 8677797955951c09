use super::{evaluate, properties};
use crate::{Filter, FilterKind, Properties};

fn rows(table: &str) -> impl Iterator<Item = [&str; 3]> {
    let lines = table.lines().filter(|line| !line.is_empty() && !line.starts_with('#'));
    lines.map(|line| line.split(" | ").map(str::trim).collect::<Vec<_>>().try_into().expect(line))
}

fn check_results(table: &str) {
    for [expression, pairs, expected] in rows(table) {
        let properties = properties(pairs);
        let result = evaluate(expression, &properties).map_or("UNKNOWN", |truth| if truth { "TRUE" } else { "FALSE" });
        assert_eq!(result, expected, "{expression} with {pairs}");
        let filter = Filter::parse(FilterKind::Sql, expression).unwrap();
        assert_eq!(filter.matches(&properties), expected == "TRUE", "{expression} with {pairs}");
        assert!(filter.may_match(0));
    }
}

#[test]
fn results_are_those_of_rocketmq() {
    check_results(include_str!("as_rocketmq.txt"));
}

#[test]
fn the_faults_of_rocketmq_are_corrected() {
    check_results(include_str!("unlike_rocketmq.txt"));
}

#[test]
fn a_refusal_says_what_and_where() {
    for [expression, character, reason] in rows(include_str!("refused.txt")) {
        assert_eq!(
            Filter::parse(FilterKind::Sql, expression).expect_err(expression).to_string(),
            format!("the SQL92 filter {expression:?} is invalid at character {character}: {reason}")
        );
    }
}

#[test]
fn a_line_comment_ends_with_its_line() {
    for end in ["\n", "\r", "\r\n"] {
        let expression = format!("a = 1 -- it's the first{end}\tOR\u{c}b = 2");
        assert_eq!(evaluate(&expression, &properties("a=0 b=2")), Some(true));
    }
}

#[test]
fn spaces_around_a_number_are_ignored() {
    assert_eq!(evaluate("a = 5 AND a = 5.0 AND a <> '5'", &Properties::from_iter([("a", " 5\n")])), Some(true));
}
