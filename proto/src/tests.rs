//! The console's types are checked in, so that it can be linted without a Rust build.

use std::{env, fs};

const GENERATED: &str = include_str!(concat!(env!("OUT_DIR"), "/proto.d.ts"));
const PATH: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../crates/admin/console/proto.d.ts");

#[test]
fn console_types_are_current() {
    if env::var_os("UPDATE_DOCS").is_some() {
        fs::write(PATH, GENERATED).unwrap();
    }
    let is_current = fs::read_to_string(PATH).is_ok_and(|written| written == GENERATED);
    assert!(is_current, "proto.d.ts is stale; run: UPDATE_DOCS=1 cargo test -p ferrymq-proto console_types");
}
