//! Writes `docs/settings.md` from the table.

use std::{env, fs};

use super::Settings;
use super::keys::variable;
use super::reader::Entry;

const PATH: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../../docs/settings.md");
const REGENERATE: &str = "UPDATE_DOCS=1 cargo test -p ferrymq-node settings::reference";
pub(super) const INTRODUCTION: &str = include_str!("reference.md");

fn page() -> String {
    let report = Settings::describe().unwrap();
    let mut page = format!(
        "<!-- Generated from table.rs and reference.md in crates/node/src/settings by: {REGENERATE} -->\n\n\
         {INTRODUCTION}\n| Key and variable | Default | Accepts | Meaning |\n|---|---|---|---|\n"
    );
    for Entry { key, default, accepts, help, .. } in report.entries {
        let cells = [format!("`{key}`<br>`{}`", variable(&key)), default, accepts, help.to_owned()];
        page += &format!("| {} |\n", cells.map(|cell| cell.replace('|', "\\|")).join(" | "));
    }
    page
}

#[test]
fn the_page_is_current() {
    if env::var_os("UPDATE_DOCS").is_some() {
        fs::write(PATH, page()).unwrap();
    }
    let current = fs::read_to_string(PATH).is_ok_and(|written| written == page());
    assert!(current, "docs/settings.md is stale; regenerate it with: {REGENERATE}");
}
