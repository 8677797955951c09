use std::collections::BTreeMap;

use rand::rngs::StdRng;
use rand::{RngExt, SeedableRng};

use super::*;

fn contents(scan: Scan<'_>) -> BTreeMap<Key, Vec<u8>> {
    scan.collect::<Result<_, _>>().unwrap()
}

#[test]
fn it_behaves_as_a_map_whatever_is_flushed() {
    for seed in 0..10 {
        let (dir, mut rng) = (tempfile::tempdir().unwrap(), StdRng::seed_from_u64(seed));
        let mut store = Store::open(dir.path()).unwrap();
        let (mut model, mut durable, mut frozen) = (BTreeMap::<Key, Vec<u8>>::new(), BTreeMap::new(), None);
        for step in 0..2000_u32 {
            let parts = [0, 1, u32::MAX];
            let [key, end] = [(); 2].map(|()| {
                (0..rng.random_range(1..4)).fold(Table::Pages.key(), |key, _| key.u32(parts[rng.random_range(0..3)]))
            });
            match rng.random_range(0..100) {
                0..30 => {
                    store.put(key.clone(), &step);
                    model.insert(key.clone(), step.encode_to_vec());
                }
                30..60 => {
                    match model.contains_key(&key) {
                        true => store.append(key.clone(), b"+").unwrap(),
                        false => store.insert_bytes(key.clone(), b"+".to_vec()),
                    }
                    model.entry(key.clone()).or_default().push(b'+');
                }
                60..83 => {
                    store.delete(key.clone());
                    model.remove(&key);
                }
                83..88 => {
                    store.clear_range(key.clone()..end.clone());
                    model.retain(|other, _| !(&key..&end).contains(&other));
                }
                88..95 => {
                    store.clear(key.clone());
                    model.retain(|other, _| !other.starts_with(&key));
                }
                95..99 => match frozen.take() {
                    Some(flushed) => (_, durable) = (store.flush(b"mark").unwrap(), flushed),
                    None => (_, frozen) = (store.freeze().unwrap(), Some(model.clone())),
                },
                _ => {
                    drop(store);
                    (store, model, frozen) = (Store::open(dir.path()).unwrap(), durable.clone(), None);
                }
            }
            assert_eq!(store.read(&key, <[u8]>::to_vec).unwrap().as_ref(), model.get(&key), "seed {seed}, step {step}");
            let rest = model.range(&key..).map(|(key, value)| (key.clone(), value.clone())).collect();
            assert_eq!(contents(store.scan(key, Table::Pages.key().prefix_end())), rest, "seed {seed}, step {step}");
        }
    }
}

#[test]
fn a_scan_keeps_its_keys_across_a_flush() {
    let dir = tempfile::tempdir().unwrap();
    let store = Store::open(dir.path()).unwrap();
    (0..10).for_each(|number| store.put(Table::Pages.key().u32(number), &number));
    let mut scan = store.records::<u32>(Table::Pages.key()).map(|item| item.unwrap().1);
    assert_eq!(scan.by_ref().take(3).collect::<Vec<_>>(), [0, 1, 2]);
    store.freeze().unwrap();
    assert_eq!(scan.by_ref().take(3).collect::<Vec<_>>(), [3, 4, 5]);
    store.flush(b"mark").unwrap();
    assert_eq!(scan.collect::<Vec<_>>(), [6, 7, 8, 9]);
}

#[test]
fn a_scan_leaps_over_a_cleared_range_but_not_over_what_was_put_there_since() {
    let dir = tempfile::tempdir().unwrap();
    let (store, key) = (Store::open(dir.path()).unwrap(), |number| Table::Pages.key().u32(number));
    (0..1000).for_each(|number| store.put(key(number), &number));
    store.freeze().and_then(|()| store.flush(b"mark")).unwrap();
    store.clear_range(key(1)..key(999));
    store.put(key(500), &500_u32);
    let before = meter::records_touched();
    assert_eq!(Vec::from_iter(store.records::<u32>(Table::Pages.key()).map(|item| item.unwrap().1)), [0, 500, 999]);
    assert!(meter::records_touched() - before < 10);
}

#[test]
fn a_later_format_is_refused() {
    let dir = tempfile::tempdir().unwrap();
    let store = Store::open(dir.path()).unwrap();
    store.put(Table::Format.key(), &(FORMAT_VERSION + 1));
    store.freeze().and_then(|()| store.flush(b"mark")).unwrap();
    drop(store);
    assert!(matches!(Store::open(dir.path()), Err(Error::Format { found, .. }) if found == FORMAT_VERSION + 1));
}
