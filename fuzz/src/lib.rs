//! Checks of every parser, for a fuzzer and for seeded tests.
//!
//! Each target has a `check`, which panics if a property does not hold for its input, and `seeds`, which are valid
//! inputs to start from.

pub mod batches;
pub mod filters;
pub mod frames;
pub mod headers;
pub mod json;
pub mod log_recovery;
pub mod receipts;

use std::fmt::Display;
use std::path::Path;
use std::{env, fs};

type Check = fn(&[u8]);
type Seeds = fn() -> Vec<Vec<u8>>;

pub const TARGETS: [(&str, Check, Seeds); 7] = [
    ("batches", batches::check, batches::seeds),
    ("filters", filters::check, filters::seeds),
    ("frames", frames::check, frames::seeds),
    ("headers", headers::check, headers::seeds),
    ("json", json::check, json::seeds),
    ("log_recovery", log_recovery::check, log_recovery::seeds),
    ("receipts", receipts::check, receipts::seeds),
];

/// Fills the directory that `FERRYMQ_FUZZ_SEEDS` names, if any. Each fuzzer does that itself, which saves a build.
pub fn write_seeds(seeds: Seeds) {
    let Some(dir) = env::var_os("FERRYMQ_FUZZ_SEEDS") else { return };
    for (number, seed) in seeds().iter().enumerate() {
        let path = Path::new(&dir).join(format!("seed-{number}"));
        fs::write(&path, seed).unwrap_or_else(|cause| panic!("cannot write {}: {cause}", path.display()));
    }
}

/// One of the parsers that share a target. An input's first byte picks it.
struct Part(Check, Seeds);

fn check_part(parts: &[Part], data: &[u8]) {
    if let [choice, rest @ ..] = data {
        parts[usize::from(*choice) % parts.len()].0(rest);
    }
}

fn seeds_of(parts: &[Part]) -> Vec<Vec<u8>> {
    let labelled = |(part, choice): (&Part, u8)| part.1().into_iter().map(move |seed| [vec![choice], seed].concat());
    parts.iter().zip(0..).flat_map(labelled).collect()
}

fn texts(texts: &[&str]) -> Vec<Vec<u8>> {
    texts.iter().map(|text| text.as_bytes().to_vec()).collect()
}

/// Cuts the input into short pieces of uneven length. The cuts follow from the contents, so every mutation moves them.
fn pieces(mut rest: &[u8]) -> impl Iterator<Item = &[u8]> {
    let mut state = crc32fast::hash(rest);
    std::iter::from_fn(move || {
        state = state.wrapping_mul(1_664_525).wrapping_add(1_013_904_223);
        let len = 1 + (state >> 28) as usize;
        rest.split_off(..len.min(rest.len())).filter(|piece| !piece.is_empty())
    })
}

/// An error goes into a reply and a log, so it must stay short whatever it quotes.
fn assert_short(error: impl Display) {
    let text = error.to_string();
    assert!(text.chars().count() <= 4096, "{text}");
}
