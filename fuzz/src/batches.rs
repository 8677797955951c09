//! Checks messages as producers send them, as the log holds them and as consumers get them.

use std::io::Write;

use bytes::{Bytes, BytesMut};
use ferrymq_grpc::check_send;
use ferrymq_model::compression::{Codec, gzip, inflate};
use ferrymq_model::{Body, Message, Position, Properties};
use ferrymq_wire::record::{BatchEntry, Record};
use ruzstd::encoding::{CompressionLevel, compress_to_vec};

use crate::json::zlib;
use crate::{Part, assert_short, check_part, seeds_of};

const INFLATED_LEN_MAX: usize = 64 << 10;
const PROPERTIES: &str = "TAGS\u{1}é\u{2}";
const HOSTS: [&str; 2] = ["192.0.2.1:5000", "[2001:db8::1]:65535"];

const PARTS: &[Part] = &[
    Part(batch, batch_seeds),
    Part(records, record_seeds),
    Part(stored, stored_seeds),
    Part(send, || vec![b"\x0a\x18\x0a\x03\x12\x01t\x1a\x0b\x08\x96\x01\x15four\x1b\x1c\x10\x22\x04body".repeat(2)]),
    Part(compressed, compressed_seeds),
];

pub fn check(data: &[u8]) {
    check_part(PARTS, data);
}

pub fn seeds() -> Vec<Vec<u8>> {
    seeds_of(PARTS)
}

fn batch(data: &[u8]) {
    let Ok(entries) = BatchEntry::decode_all(Bytes::copy_from_slice(data)).map_err(assert_short) else { return };
    let encoded = encode_batch(&entries);
    assert_eq!(encoded.len(), data.len());
    assert_eq!(BatchEntry::decode_all(encoded), Ok(entries));
}

fn encode_batch(entries: &[BatchEntry]) -> Bytes {
    let mut out = BytesMut::new();
    entries.iter().for_each(|entry| entry.encode(&mut out).unwrap());
    out.freeze()
}

fn batch_seeds() -> Vec<Vec<u8>> {
    let entry = |body: &'static str| BatchEntry { flag: 7, body: body.into(), properties: PROPERTIES.into() };
    vec![encode_batch(&[entry("invoice"), entry("")]).into()]
}

fn records(data: &[u8]) {
    let Ok(mut records) = Record::decode_all(Bytes::copy_from_slice(data)).map_err(assert_short) else { return };
    let encoded = encode_records(&records);
    assert_eq!(encoded.len(), records.iter().map(Record::encoded_len).sum::<usize>());
    assert!(encoded.len() <= data.len());
    // Encoding is meant to make these changes.
    for record in &mut records {
        record.body_crc &= 0x7FFF_FFFF;
        for host in [&mut record.born_host, &mut record.store_host] {
            host.set_ip(host.ip().to_canonical());
        }
    }
    assert_eq!(Record::decode_all(encoded), Ok(records));
}

fn encode_records(records: &[Record]) -> Bytes {
    let mut out = BytesMut::new();
    records.iter().for_each(|record| record.encode(&mut out).unwrap());
    out.freeze()
}

fn record_seeds() -> Vec<Vec<u8>> {
    let record = |topic_len, host: &str| Record {
        topic: "t".repeat(topic_len).into(),
        queue_id: 1,
        queue_offset: 2,
        position: 3,
        flag: 4,
        sys_flag: 0x301,
        born_timestamp: 5,
        born_host: host.parse().unwrap(),
        store_timestamp: 6,
        store_host: host.parse().unwrap(),
        reconsume_times: 7,
        prepared_position: 8,
        body_crc: 9,
        body: "invoice".into(),
        properties: PROPERTIES.into(),
    };
    let both = [record(5, HOSTS[0]), record(130, HOSTS[1])];
    vec![encode_records(&both[..1]).into(), encode_records(&both).into()]
}

fn stored(data: &[u8]) {
    for bytes in [Some(data.to_vec()), with_checksums(data)].into_iter().flatten() {
        let Ok(message) = Message::load(bytes.into()) else { continue };
        assert_eq!(message.stored_len(), data.len());
        assert_eq!(Message::load(store(&message).into()), Ok(message));
    }
}

/// Corrects both checksums of a stored message, which no mutation would.
fn with_checksums(data: &[u8]) -> Option<Vec<u8>> {
    const ADDRESS_AT: usize = 37;
    let length_at = ADDRESS_AT + if *data.get(ADDRESS_AT - 1)? == 4 { 4 } else { 16 } + 2;
    let body_at = length_at + 2 + usize::from(u16::from_le_bytes(*data.get(length_at..)?.first_chunk()?));
    let mut bytes = data.to_vec();
    bytes[4..8].copy_from_slice(&crc32fast::hash(data.get(body_at..)?).to_le_bytes());
    let crc = crc32fast::hash(&bytes[4..body_at]);
    bytes[..4].copy_from_slice(&crc.to_le_bytes());
    Some(bytes)
}

fn store(message: &Message) -> Vec<u8> {
    let mut out = Vec::new();
    message.store(&mut out);
    assert_eq!(with_checksums(&out).as_ref(), Some(&out), "the layout is not the one that this check knows");
    out
}

fn stored_seeds() -> Vec<Vec<u8>> {
    let message = |host: &str| Message {
        flag: -1,
        sys_flag: 0x301,
        born_millis: 1_800_000_000_000,
        born_host: host.parse().unwrap(),
        retries: 2,
        half: Some(Position(7)),
        properties: Properties::new(PROPERTIES),
        body: Body::new("invoice".into()),
    };
    HOSTS.map(|host| store(&message(host))).into()
}

fn send(request: &[u8]) {
    // A field takes a byte at least, so a short request is within every limit.
    assert!(check_send(request).is_ok() || request.len() > 8192);
}

/// The codecs, in the order of the seeds.
const CODECS: [Codec; 4] = [Codec::Gzip, Codec::Zlib, Codec::Lz4, Codec::Zstd];

fn compressed(body: &[u8]) {
    for codec in CODECS {
        let Some(inflated) = inflate(codec, body, INFLATED_LEN_MAX) else { continue };
        assert!(inflated.len() <= INFLATED_LEN_MAX);
        assert_eq!(inflate(codec, body, inflated.len()).as_ref(), Some(&inflated));
        assert_eq!(inflated.len().checked_sub(1).and_then(|less| inflate(codec, body, less)), None);
    }
}

fn compressed_seeds() -> Vec<Vec<u8>> {
    let text = String::from_iter((0..40).map(|number| format!("invoice {} ", number * number))).into_bytes();
    let mut lz4 = lz4_flex::frame::FrameEncoder::new(Vec::new());
    lz4.write_all(&text).unwrap();
    let zstd = compress_to_vec(&text[..], CompressionLevel::Fastest);
    let seeds = vec![gzip(&text).into(), zlib(&text), lz4.finish().unwrap(), zstd];
    seeds.iter().zip(CODECS).for_each(|(seed, codec)| assert_eq!(inflate(codec, seed, text.len()).unwrap(), text));
    seeds
}
