//! Checks the texts that a client hands back to name a message.

use base64::Engine;
use base64::prelude::{BASE64_STANDARD, BASE64_URL_SAFE};
use ferrymq_model::QueueOffset;
use ferrymq_model::handle::{Recall, ReceiptHandle, offsets_in, revive_id, token_in};
use ferrymq_wire::record::OffsetMessageId;

use crate::{Part, check_part, seeds_of, texts};

const GROUP: &str = "a";
const RECALL: &str = "v1 orders a 1800000000000 any text 4294967296";

const PARTS: &[Part] = &[
    Part(receipt, || texts(&["3 17 9", "4294967295 18446744073709551615 4294967295"])),
    Part(extra_info, || texts(&["17 1800000000000 30000 1009 0 a 3 17"])),
    Part(ack_bits, || vec![b"\0\0\0\0\0\0\0\x07BQE=".into(), b"\xff\xff\xff\xff\xff\xff\xff\xfe////".into()]),
    Part(recall, || texts(&[&BASE64_URL_SAFE.encode(RECALL)])),
    Part(|words| recall(BASE64_URL_SAFE.encode(words).as_bytes()), || texts(&[RECALL])),
    Part(message_id, || {
        texts(&["C000020100002A9F0000000100000007", "20010db800000000000000000000000100002A9F0000000100000007"])
    }),
];

pub fn check(data: &[u8]) {
    check_part(PARTS, data);
}

pub fn seeds() -> Vec<Vec<u8>> {
    seeds_of(PARTS)
}

fn receipt(data: &[u8]) {
    let Some(handle) = ReceiptHandle::read(&String::from_utf8_lossy(data)) else { return };
    assert_eq!(ReceiptHandle::read(&handle.write()), Some(handle));
}

fn extra_info(data: &[u8]) {
    let Some(token) = token_in(&String::from_utf8_lossy(data)) else { return };
    assert_eq!(token_in(&format!("0 0 0 {} 0", revive_id(token))), Some(token));
}

fn ack_bits(data: &[u8]) {
    let Some((start, bits)) = data.split_first_chunk() else { return };
    let start = QueueOffset(u64::from_be_bytes(*start));
    let Some(offsets) = offsets_in(&String::from_utf8_lossy(bits), start) else { return };
    let (offsets, bits) = (Vec::from_iter(offsets), BASE64_STANDARD.decode(bits).unwrap());
    assert_eq!(offsets.len(), bits.iter().map(|byte| byte.count_ones() as usize).sum::<usize>());
    assert!(offsets.is_sorted());
    for offset in offsets.into_iter().filter(|offset| offset.0 != u64::MAX) {
        let bit = (offset.0 - start.0) as usize;
        assert_ne!(bits[bit / 8] & (1 << (bit % 8)), 0);
    }
}

fn recall(data: &[u8]) {
    let handle = String::from_utf8_lossy(data);
    let Some(recall) = Recall::from_handle(GROUP, &handle) else { return };
    assert_eq!(Recall::from_handle("other", &handle), None);
    assert_eq!(Recall::from_handle(GROUP, &recall.handle(GROUP)), Some(recall));
}

fn message_id(data: &[u8]) {
    let text = String::from_utf8_lossy(data);
    let Ok(mut id) = text.parse::<OffsetMessageId>() else { return };
    let written = id.to_string();
    // An IPv4 address in IPv6 form is written without its prefix.
    assert!(text.to_ascii_uppercase().ends_with(&written));
    id.store_host.set_ip(id.store_host.ip().to_canonical());
    assert_eq!(written.parse(), Ok(id));
}
