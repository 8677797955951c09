//! Runs the fuzzers' checks without a fuzzer, on the same inputs every time.

use ferrymq_fuzz::TARGETS;
use proptest::collection::vec;
use proptest::prelude::*;
use proptest::sample::{Index, select};
use proptest::test_runner::{RngSeed, TestRunner};

#[derive(Clone, Debug)]
enum Edit {
    Replace(u8),
    Insert(u8),
    Remove,
    Truncate,
}

/// Valid input with a few changes, which reaches deeper into a parser than random bytes do.
fn damaged(seeds: Vec<Vec<u8>>) -> impl Strategy<Value = Vec<u8>> {
    let byte = || prop_oneof![any::<u8>(), select(&b"\"'\\{}[]():,*- u09\0\x01\x02\x7f\xff"[..])];
    let edit = prop_oneof![
        4 => byte().prop_map(Edit::Replace),
        2 => byte().prop_map(Edit::Insert),
        2 => Just(Edit::Remove),
        1 => Just(Edit::Truncate),
    ];
    (select(seeds), vec((any::<Index>(), edit), 1..4)).prop_map(|(mut bytes, edits)| {
        for (index, edit) in edits {
            if bytes.is_empty() {
                break;
            }
            let at = index.index(bytes.len());
            match edit {
                Edit::Replace(byte) => bytes[at] = byte,
                Edit::Insert(byte) => bytes.insert(at, byte),
                Edit::Remove => _ = bytes.remove(at),
                Edit::Truncate => bytes.truncate(at),
            }
        }
        bytes
    })
}

#[test]
fn every_check_holds_for_seeds_damaged_seeds_and_random_bytes() {
    for (name, check, seeds) in TARGETS {
        seeds().iter().for_each(|seed| check(seed));
        let cases = if name == "log_recovery" { 300 } else { 2000 };
        let config =
            ProptestConfig { cases, rng_seed: RngSeed::Fixed(7), failure_persistence: None, ..Default::default() };
        let inputs = prop_oneof![4 => damaged(seeds()), 1 => vec(any::<u8>(), 0..100)];
        let result = TestRunner::new(config).run(&inputs, |input| {
            check(&input);
            Ok(())
        });
        result.unwrap_or_else(|failure| panic!("{name}: {failure}"));
    }
}

#[test]
fn every_target_has_its_fuzzer() {
    let dir = concat!(env!("CARGO_MANIFEST_DIR"), "/fuzz_targets");
    let manifest = include_str!("../Cargo.toml");
    assert_eq!(std::fs::read_dir(dir).unwrap().count(), TARGETS.len());
    assert_eq!(manifest.matches("[[bin]]").count(), TARGETS.len());
    for (name, ..) in TARGETS {
        assert!(manifest.contains(&format!("name = \"{name}\"\npath = \"fuzz_targets/{name}.rs\"")), "{name}");
        let source = std::fs::read_to_string(format!("{dir}/{name}.rs")).unwrap();
        assert!(source.contains(&format!("{name}::check")) && source.contains(&format!("{name}::seeds")), "{name}");
    }
}
