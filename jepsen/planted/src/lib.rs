//! Bugs that show that the chaos tests can fail. They are compiled only with the feature `planted-bugs`.

use std::sync::LazyLock;

#[cfg(all(feature = "used", not(debug_assertions)))]
compile_error!("a release must not have the feature planted-bugs");

static CHOSEN: LazyLock<String> = LazyLock::new(|| std::env::var("PLANTED_BUG").unwrap_or_default());

pub fn is_on(bug: &str) -> bool {
    *CHOSEN == bug
}
