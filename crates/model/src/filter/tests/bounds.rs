use std::thread;

use super::{evaluate, properties};
use crate::filter::EXPRESSION_LEN_MAX;
use crate::{Filter, FilterKind};

/// A runtime's worker has 2 MiB, and an unoptimized build takes the most.
fn on_a_small_stack(test: fn()) {
    thread::Builder::new().stack_size(1536 << 10).spawn(test).unwrap().join().unwrap();
}

fn series(item: fn(usize) -> String, separator: &str) -> String {
    (0..10_000).map(item).collect::<Vec<_>>().join(separator)
}

#[test]
fn long_chains_and_lists_are_not_nesting() {
    on_a_small_stack(|| {
        let last = properties("a=9999 p9999=1");
        assert_eq!(evaluate(&series(|n| format!("(a = {n})"), " OR "), &last), Some(true));
        assert_eq!(evaluate(&series(|n| format!("a <> {n}"), " AND "), &last), Some(false));
        assert_eq!(evaluate(&series(|n| format!("p{n} = 1"), " OR "), &last), Some(true));
        assert_eq!(evaluate(&format!("a IN ({})", series(|n| format!("'{n}'"), ", ")), &last), Some(true));
    });
}

#[test]
fn every_way_to_nest_is_bounded() {
    on_a_small_stack(|| {
        let ways = [
            ("(", ")"),
            ("NOT ", ""),
            ("+", ""),
            ("(", " OR a)"),
            ("a AND (", ")"),
            ("a = (", ")"),
            ("", " = a"),
            ("", " IS NULL"),
            ("", " CONTAINS 'x'"),
        ];
        for (before, after) in ways {
            let nest = |depth| format!("{}a{}", before.repeat(depth), after.repeat(depth));
            assert!(evaluate(&nest(200), &properties("a=true")).is_some());
            for depth in [201, 10_000] {
                let error = Filter::parse(FilterKind::Sql, &nest(depth)).unwrap_err().to_string();
                assert!(error.ends_with("it nests too deeply, and the limit is 200 levels"), "{error}");
            }
        }
        // The path through the parser that takes the most stack for each level.
        assert!(Filter::parse(FilterKind::Sql, &"a OR a AND a = a BETWEEN 1 AND (".repeat(1_000)).is_err());
    });
}

#[test]
fn the_length_is_bounded_and_the_error_stays_short() {
    for kind in [FilterKind::Tag, FilterKind::Sql] {
        assert!(Filter::parse(kind, &"a".repeat(EXPRESSION_LEN_MAX)).is_ok());
        let error = Filter::parse(kind, &"a".repeat(EXPRESSION_LEN_MAX + 1)).unwrap_err().to_string();
        assert!(error.ends_with(r#"a..." is invalid: its length in bytes is 262145, and the limit is 262144"#));
        assert!(error.len() < 300);
    }
}

#[test]
fn threads_can_share_a_filter() {
    fn shared(_: impl Send + Sync) {}
    shared(Filter::all());
}
