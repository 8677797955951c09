//! The hashes that let apply index a message without reading it. They are stored, so they never change.

use xxhash_rust::xxh3::{xxh3_64, xxh3_128_with_seed};

/// Of a tag, a key or a message id. It only narrows a search: a match is confirmed on the text.
pub fn short(text: &str) -> u32 {
    xxh3_64(text.as_bytes()) as u32
}

/// Equal for a message and its resend.
pub fn fingerprint(id: &str, body: &[u8]) -> u128 {
    xxh3_128_with_seed(body, xxh3_64(id.as_bytes()))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_hashes_are_xxh3() {
        assert_eq!(short(""), 0x38D3_94C2);
        assert_ne!(fingerprint("a", b"b"), fingerprint("b", b"b"));
        assert_ne!(fingerprint("a", b"b"), fingerprint("a", b"a"));
    }
}
