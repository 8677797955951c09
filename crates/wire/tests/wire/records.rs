//! Records, batch bodies and message ids.

use std::net::{IpAddr, SocketAddr};

use bytes::{Bytes, BytesMut};
use ferrymq_wire::record::{BatchEntry, BatchError, InvalidMessageId, OffsetMessageId, PROPERTIES_BYTES_MAX, Record};
use proptest::collection::vec;
use proptest::prelude::*;

use crate::seeded::{bytes, config, damage, damaged};

fn host() -> impl Strategy<Value = SocketAddr> {
    any::<(IpAddr, u16)>().prop_map(|(ip, port)| SocketAddr::new(ip.to_canonical(), port))
}

prop_compose! {
    fn record()(
        topic in "[a-z]{1,8}|[a-z]{126,129}",
        [queue_id, flag, sys_flag, reconsume_times, crc] in any::<[i32; 5]>(),
        [queue_offset, position, born_timestamp, store_timestamp, prepared_position] in any::<[i64; 5]>(),
        (born_host, store_host) in (host(), host()),
        (body, properties) in (bytes(40), bytes(40)),
    ) -> Record {
        let (topic, sys_flag, body_crc) = (topic.into(), sys_flag & !0x30, (crc & i32::MAX) as u32);
        Record {
            topic, queue_id, queue_offset, position, flag, sys_flag, born_timestamp, born_host, store_timestamp,
            store_host, reconsume_times, prepared_position, body_crc, body, properties,
        }
    }
}

fn entry() -> impl Strategy<Value = BatchEntry> {
    (any::<i32>(), bytes(40), bytes(40)).prop_map(|(flag, body, properties)| BatchEntry { flag, body, properties })
}

fn encoded(records: &[Record]) -> Bytes {
    let mut out = BytesMut::new();
    records.iter().for_each(|record| record.encode(&mut out).unwrap());
    out.freeze()
}

fn batch(entries: &[BatchEntry]) -> Bytes {
    let mut out = BytesMut::new();
    entries.iter().for_each(|entry| entry.encode(&mut out).unwrap());
    out.freeze()
}

fn sample() -> Record {
    Record {
        topic: "T".into(),
        queue_id: 3,
        queue_offset: 5,
        position: 6,
        flag: 4,
        sys_flag: 1,
        born_timestamp: 7,
        born_host: "127.0.0.2:8".parse().unwrap(),
        store_timestamp: 9,
        store_host: "127.0.0.1:10911".parse().unwrap(),
        reconsume_times: 10,
        prepared_position: 11,
        body_crc: 0x8000_0002,
        body: "hi".into(),
        properties: "a\x01b".into(),
    }
}

proptest! {
    #![proptest_config(config())]

    #[test]
    fn records_survive(records in vec(record(), 0..4)) {
        let bytes = encoded(&records);
        prop_assert_eq!(bytes.len(), records.iter().map(Record::encoded_len).sum::<usize>());
        prop_assert_eq!(Record::decode_all(bytes), Ok(records));
    }

    #[test]
    fn batches_survive(entries in vec(entry(), 1..5)) {
        prop_assert_eq!(BatchEntry::decode_all(batch(&entries)), Ok(entries));
    }

    #[test]
    fn a_cut_anywhere_is_noticed(record in record(), entry in entry()) {
        let (record, entry) = (encoded(&[record]), batch(&[entry]));
        prop_assert!((1..record.len()).all(|cut| Record::decode_all(record.slice(..cut)).is_err()));
        prop_assert!((0..entry.len()).all(|cut| BatchEntry::decode_all(entry.slice(..cut)).is_err()));
    }

    #[test]
    fn damage_is_refused_or_leaves_no_byte_over(record in record(), entries in vec(entry(), 2), damage in damage()) {
        let input = Bytes::from(damaged(&encoded(&[record]), &damage));
        if let Ok(records) = Record::decode_all(input.clone()) {
            prop_assert_eq!(encoded(&records).len(), input.len());
        }
        let input = Bytes::from(damaged(&batch(&entries), &damage));
        if let Ok(entries) = BatchEntry::decode_all(input.clone()) {
            prop_assert_eq!(batch(&entries).len(), input.len());
        }
    }

    #[test]
    fn message_ids_survive(store_host in host(), position in any::<i64>()) {
        let id = OffsetMessageId { store_host, position };
        let text = id.to_string();
        prop_assert_eq!(text.len(), if store_host.is_ipv4() { 32 } else { 56 });
        prop_assert_eq!((text.parse(), text.to_lowercase().parse()), (Ok(id), Ok(id)));
    }

    #[test]
    fn a_damaged_message_id_is_refused_or_means_what_it_says(position in any::<i64>(), damage in damage()) {
        let text = OffsetMessageId { store_host: sample().store_host, position }.to_string();
        let text = String::from_utf8_lossy(&damaged(text.as_bytes(), &damage)).into_owned();
        if let Ok(id) = text.parse::<OffsetMessageId>() {
            prop_assert_eq!(id.to_string(), text.to_uppercase());
        }
    }
}

#[test]
fn the_record_layout_is_rocketmq_s() {
    let expected: [&[u8]; 7] = [
        b"\0\0\0\x61\xDA\xA3\x20\xA7\0\0\0\x02\0\0\0\x03\0\0\0\x04",
        b"\0\0\0\0\0\0\0\x05\0\0\0\0\0\0\0\x06\0\0\0\x01",
        b"\0\0\0\0\0\0\0\x07\x7f\0\0\x02\0\0\0\x08",
        b"\0\0\0\0\0\0\0\x09\x7f\0\0\x01\0\0\x2a\x9f",
        b"\0\0\0\x0a\0\0\0\0\0\0\0\x0b",
        b"\0\0\0\x02hi\x01T",
        b"\0\x03a\x01b",
    ];
    assert_eq!(encoded(&[sample()]), expected.concat());
}

#[test]
fn only_a_long_topic_gets_the_second_magic() {
    let magic = |length| encoded(&[Record { topic: "t".repeat(length).into(), ..sample() }])[7];
    assert_eq!((magic(127), magic(128)), (0xA7, 0xAB));
}

#[test]
fn the_hosts_decide_the_ipv6_bits() {
    let sys_flag =
        |born: &str, sys_flag| encoded(&[Record { born_host: born.parse().unwrap(), sys_flag, ..sample() }])[39];
    assert_eq!(sys_flag("[::1]:1", 0x01), 0x11);
    assert_eq!(sys_flag("[::ffff:127.0.0.1]:1", 0x31), 0x01);
}

#[test]
fn extra_properties_follow_while_they_fit() {
    let extra = [("X", "1"), ("Y", "2")];
    let with_extra = |own: &str| {
        let (record, mut out) = (Record { properties: own.to_owned().into(), ..sample() }, BytesMut::new());
        record.encode_with(&mut out, &extra).unwrap();
        assert_eq!(out.len(), record.encoded_len_with(&extra));
        Record::decode_all(out.freeze()).unwrap()[0].properties.slice(own.len()..)
    };
    assert_eq!(with_extra(""), "X\x011\x02Y\x012\x02");
    assert_eq!(with_extra("a\x01b\x02"), "X\x011\x02Y\x012\x02");
    assert_eq!(with_extra("a\x01b"), "\x02X\x011\x02Y\x012\x02");
    assert_eq!(with_extra(&"p".repeat(PROPERTIES_BYTES_MAX - 5)), "\x02X\x011\x02");
    assert_eq!(with_extra(&"p".repeat(PROPERTIES_BYTES_MAX - 4)), "");
}

#[test]
fn oversized_properties_write_nothing() {
    let (properties, mut out) = (Bytes::from(vec![b'p'; PROPERTIES_BYTES_MAX + 1]), BytesMut::new());
    let entry = BatchEntry { flag: 0, body: Bytes::new(), properties: properties.clone() };
    assert_eq!(entry.encode(&mut out).unwrap_err().what, "properties");
    assert_eq!(Record { properties, ..sample() }.encode(&mut out).unwrap_err().what, "properties");
    assert!(out.is_empty());
}

#[test]
fn the_batch_layout_is_rocketmq_s_and_errors_name_the_entry() {
    let bytes = b"\0\0\0\x1b\0\0\0\0\0\0\0\0\0\0\0\x04\0\0\0\x02hi\0\x03a\x01b";
    assert_eq!(batch(&[BatchEntry { flag: 4, body: "hi".into(), properties: "a\x01b".into() }]), bytes[..]);
    assert_eq!(BatchEntry::decode_all(Bytes::new()), Err(BatchError::Empty));
    let error = BatchEntry::decode_all([bytes, &bytes[..21]].concat().into()).unwrap_err();
    assert_eq!(error.to_string(), "entry 1 of the batch is malformed: the body needs 2 bytes but only 1 remain");
}

#[test]
fn a_message_id_is_address_port_and_position() {
    let id = OffsetMessageId { store_host: sample().store_host, position: 1024 };
    assert_eq!(id.to_string(), "7F00000100002A9F0000000000000400");
    for text in ["", "7F00000100012A9F0000000000000400", &"é".repeat(16)] {
        assert_eq!(text.parse::<OffsetMessageId>(), Err(InvalidMessageId));
    }
}
