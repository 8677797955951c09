//! Every command is applied at most once, in its node's order, and the same everywhere.

use std::time::Duration;

use bytes::BufMut;
use ferrymq_raft::{NodeId, Options, ProposeError};
use rand::rngs::StdRng;
use rand::{RngExt, SeedableRng};

use crate::harness::{BRISK, Group, LinkState, Load, NEVER};

const ALL: [NodeId; 3] = [1, 2, 3];

fn lively(hold: Duration) -> impl Fn(&mut Options) {
    move |options| {
        (options.election_timeout, options.hold) = (BRISK, hold);
        options.flush_interval = Duration::from_millis(200);
    }
}

/// Every kind of fault, `rounds` times, under load. `FERRYMQ_TEST_SEED` picks another order and other victims.
fn run_through_faults(seed: u64, rounds: usize, hold: Duration) -> Load {
    let seed = std::env::var("FERRYMQ_TEST_SEED").map_or(seed, |seed| seed.parse().unwrap());
    let mut rng = StdRng::seed_from_u64(seed);
    let mut faults: Vec<_> = (0..7 * rounds).map(|turn| turn % 7).collect();
    let mut group = Group::formed(lively(hold));
    let load = Load::on_all(&group);
    while !faults.is_empty() {
        let fault = faults.swap_remove(rng.random_range(0..faults.len()));
        let leader = group.leader();
        let followers = group.others(leader);
        let follower = followers[rng.random_range(0..2)];
        println!("seed {seed}: fault {fault}, leader {leader}, follower {follower}");
        match fault {
            0..=2 => {
                let victim = if fault == 2 { follower } else { leader };
                if fault == 0 {
                    group[victim].kill()
                } else {
                    group[victim].lose_power(rng.random())
                }
                load.wait_for_progress(&group, &group.others(victim));
                group[victim].start();
                load.add(&group[victim]);
            }
            3 => group.wait_until("another node leads", || group[leader].hand_over()),
            4 => {
                group.isolate(leader, LinkState::Silent);
                load.wait_for_progress(&group, &followers);
            }
            5 => {
                group.isolate(follower, LinkState::Refusing);
                load.wait_for_progress(&group, &group.others(follower));
            }
            _ => {
                // The leader takes the follower's batches, which learns nothing of them and has to send them again.
                group.link(leader, follower).set(LinkState::Silent);
                load.wait_for_progress(&group, &group.others(follower));
                group.link(follower, leader).set(LinkState::Refusing);
                load.wait_for_progress(&group, &group.others(follower));
            }
        }
        group.heal();
        load.wait_for_progress(&group, &ALL);
    }
    load.finish(&group);
    load
}

#[test]
fn a_fault_is_a_pause_and_never_an_error() {
    assert_eq!(run_through_faults(1, 3, NEVER).failures(), 0);
}

#[test]
fn promises_are_kept_when_holds_run_out() {
    // A cut-off leader is replaced only after a lease and an election timeout, so its holds end first.
    assert_ne!(run_through_faults(2, 2, 2 * BRISK).failures(), 0);
}

#[test]
fn the_largest_command_reaches_every_node() {
    const LEN: usize = 16 << 20;
    let group = Group::formed(|_| {});
    let propose = |len: usize| {
        group[2].replica().propose(len, 0.0, |out| {
            out.put_u64(10);
            out.put_bytes(0xa5, len - size_of::<u64>());
        })
    };
    assert_eq!(group[2].block_on(propose(LEN + 1)), Err(ProposeError::TooLarge));
    assert_eq!(group[2].block_on(propose(LEN)), Ok(0));
    let [item] = group.agreed()[..] else { panic!("one command was proposed") };
    for node in group.up() {
        let read = |start| node.disk().read_data(item.index, start..start + 8).unwrap();
        assert_eq!(read(item.start), 10u64.to_be_bytes()[..]);
        assert_eq!(read(item.start + LEN - 8), [0xa5; 8][..]);
    }
}
