//! What the property tests share.

use bytes::Bytes;
use proptest::collection::vec;
use proptest::prelude::*;
use proptest::sample::{Index, select};
use proptest::test_runner::RngSeed;

/// The same cases on every run. Set `PROPTEST_RNG_SEED` and `PROPTEST_CASES` to explore others.
pub fn config() -> ProptestConfig {
    ProptestConfig { rng_seed: RngSeed::Fixed(10_911), failure_persistence: None, ..ProptestConfig::default() }
}

pub fn bytes(length_max: usize) -> impl Strategy<Value = Bytes> {
    vec(any::<u8>(), 0..=length_max).prop_map(Bytes::from)
}

/// Any characters, with plenty of those that JSON treats specially.
pub fn text() -> impl Strategy<Value = String> {
    let special = select(&['"', '\\', '/', '\u{1}', '\u{2}', '\n', '{', '}', ':', ',', '0', 'u', 'é', '😀'][..]);
    vec(prop_oneof![any::<char>(), special], 0..12).prop_map(String::from_iter)
}

#[derive(Clone, Debug)]
pub enum Edit {
    Replace(u8),
    Insert(u8),
    Remove,
    Truncate,
}

/// A few changes to make to valid input, which reach deeper into a parser than random bytes do.
pub fn damage() -> impl Strategy<Value = Vec<(Index, Edit)>> {
    let byte = || prop_oneof![any::<u8>(), select(&b"\"\\{}[]:,-u09\0\x7f\xff"[..])];
    let edit = prop_oneof![
        4 => byte().prop_map(Edit::Replace),
        2 => byte().prop_map(Edit::Insert),
        2 => Just(Edit::Remove),
        1 => Just(Edit::Truncate),
    ];
    vec((any::<Index>(), edit), 1..4)
}

pub fn damaged(input: &[u8], damage: &[(Index, Edit)]) -> Vec<u8> {
    let mut bytes = input.to_vec();
    for (index, edit) in damage {
        if bytes.is_empty() {
            break;
        }
        let at = index.index(bytes.len());
        match *edit {
            Edit::Replace(byte) => bytes[at] = byte,
            Edit::Insert(byte) => bytes.insert(at, byte),
            Edit::Remove => _ = bytes.remove(at),
            Edit::Truncate => bytes.truncate(at),
        }
    }
    bytes
}
