//! What a restart or a restore finds, and what it has to apply again.

use ferrymq_model::Timestamp;
use ferrymq_state::Error;

use crate::replica::{Applied, Command, Replica};

fn with_topic() -> Replica {
    let mut replica = Replica::new();
    replica.apply(Timestamp(0), &[Command::put_topic("orders", 1)]);
    replica
}

fn send(replica: &mut Replica, texts: &[&str]) -> Vec<Applied> {
    texts.iter().map(|text| replica.apply(Timestamp(0), &[Command::send("orders", &[text])])).collect()
}

#[test]
fn a_restart_replays_only_the_unflushed_tail() {
    let mut replica = with_topic();
    send(&mut replica, &["a", "b", "c"]);
    assert_eq!(replica.restart().len(), 4, "nothing was flushed");

    replica.flush();
    assert_eq!(replica.machine().dirty_len(), 0);
    let tail = send(&mut replica, &["d", "e"]);
    assert_ne!(replica.machine().dirty_len(), 0);
    assert_eq!(replica.restart(), tail);

    replica.flush();
    assert_eq!(replica.restart(), []);
    assert_eq!(replica.texts("orders"), ["a", "b", "c", "d", "e"]);
}

#[test]
fn a_flush_holds_nothing_that_was_applied_after_it_started() {
    let mut replica = with_topic();
    send(&mut replica, &["a"]);
    let end_flush = replica.start_flush();
    let tail = send(&mut replica, &["b"]);
    end_flush().unwrap();
    assert_eq!(replica.restart(), tail);
    assert_eq!(replica.texts("orders"), ["a", "b"]);
}

#[test]
fn no_flush_vouches_for_an_earlier_one_that_never_ended() {
    let mut replica = with_topic();
    replica.flush();
    let tail = send(&mut replica, &["a"]);
    drop(replica.start_flush());
    assert!(matches!(replica.start_flush()(), Err(Error::Unflushed)));
    assert_eq!(replica.restart(), tail);
}

#[test]
fn a_restore_replaces_everything_and_is_durable() {
    let (mut source, mut target, dir) = (with_topic(), with_topic(), tempfile::tempdir().unwrap());
    send(&mut source, &["a"]);
    source.flush();
    send(&mut source, &["b"]);
    source.machine().state().checkpoint(&dir.path().join("copy")).unwrap();

    // The target is ahead of the checkpoint, both on disk and in memory.
    send(&mut target, &["a"]);
    let mut tail = send(&mut target, &["b"]);
    tail.push(target.apply(Timestamp(0), &[Command::put_topic("refunds", 1)]));
    target.flush();
    tail.extend(send(&mut target, &["c"]));
    let before = target.dump();

    assert_eq!(target.restore(&dir.path().join("copy")), tail);
    assert_eq!(target.restart(), tail);
    assert_eq!(target.dump(), before);
}
