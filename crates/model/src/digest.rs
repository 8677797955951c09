//! The hashes that let apply index a message without reading it. They are stored, so they never change.

use xxhash_rust::xxh3::{xxh3_64, xxh3_128_with_seed};

/// The digest of a tag, a key or a message id. It only narrows a search, so a match must be confirmed on the text.
pub fn short(text: &str) -> u32 {
    xxh3_64(text.as_bytes()) as u32
}

/// The digest of a message group, or of an id that is not checked against its text.
pub fn long(text: &str) -> u64 {
    xxh3_64(text.as_bytes())
}

/// Lamping and Veach's jump hash: when the buckets grow, only the digests that the new ones get move.
pub fn bucket(mut digest: u64, buckets: u32) -> u32 {
    let (mut bucket, mut next) = (0, 0);
    while next < u64::from(buckets) {
        bucket = next;
        digest = digest.wrapping_mul(2_862_933_555_777_941_757).wrapping_add(1);
        next = ((bucket + 1) << 31) / ((digest >> 33) + 1);
    }
    bucket as u32
}

/// Extends `sum`, the digest of a sequence so far, by one item.
pub fn chain(sum: u128, item: &[u8]) -> u128 {
    sum.rotate_left(64) ^ xxh3_128_with_seed(item, sum as u64)
}

/// A digest that is equal for a message and its resend.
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

    #[test]
    fn a_new_bucket_takes_a_fair_share_and_moves_nothing_else() {
        let mut counts = [0; 5];
        for digest in (0..10_000).map(|number| long(&number.to_string())) {
            let (before, after) = (bucket(digest, 4), bucket(digest, 5));
            assert!(after == before || after == 4);
            counts[after as usize] += 1;
        }
        assert!(counts.iter().all(|count| (1800..2200).contains(count)), "{counts:?}");
    }
}
