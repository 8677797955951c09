use ferrymq_raft::Space;

use super::*;

const GIB: u64 = 1 << 30;
const NOW: u64 = 1_800_000_000_000;

fn healthy(node_id: u32) -> MemberStatus {
    MemberStatus {
        node_id,
        address: format!("mq-{node_id}:10912"),
        role: if node_id == 1 { Role::Leader } else { Role::Voter },
        silence: Some(Duration::ZERO),
        is_answering: true,
        is_ready: true,
        trouble: None,
        is_disk_full: false,
        space: Some(Space { free_len: 500 * GIB, total_len: 1000 * GIB }),
        room: ferrymq_raft::Room::Ample,
        jump: None,
        settings: Default::default(),
        held_floor: None,
        clock_millis: Some(NOW + 900 * u64::from(node_id)),
        sync_time: Some(Duration::from_millis(30)),
        damaged_entries: 0,
        lag: Some(3),
        progress: None,
        release: String::new(),
        level: 1,
    }
}

fn silence(member: &mut MemberStatus) {
    (member.is_answering, member.is_ready, member.clock_millis) = (false, false, None);
}

/// The findings about three members, and their kinds with a `!` after each that is critical.
fn judge(log_len: u64, change: impl FnOnce(&mut [MemberStatus; 3])) -> (String, Vec<Finding>) {
    let mut members = [1, 2, 3].map(healthy);
    change(&mut members);
    let mut findings = of_members("a", &members, None);
    findings.extend(members.iter().filter_map(|member| filling_disk("a", member, log_len)));
    let kinds = findings.iter().map(|it| format!("{}{}", it.kind, if it.critical { "!" } else { "" }));
    (Vec::from_iter(kinds).join(" "), findings)
}

#[test]
fn a_lost_member_is_a_warning_and_a_lost_majority_is_not() {
    assert_eq!(judge(0, |_| {}).0, "");
    let (kinds, findings) = judge(0, |members| silence(&mut members[2]));
    assert_eq!(kinds, "member-down");
    assert!(findings[0].fix.contains("ferrymq cluster replace 3 "), "{findings:?}");

    let (kinds, findings) = judge(0, |members| {
        members[1..].iter_mut().for_each(silence);
        (members[0].is_ready, members[0].trouble) = (false, Some("out of touch".into()));
    });
    assert_eq!(kinds, "no-majority! member-down member-down");
    assert!(findings[0].fix.starts_with("Start node 2 or node 3,"), "{findings:?}");
    let without_voters = judge(0, |members| {
        members[2].role = Role::NonVoter;
        silence(&mut members[1]);
    });
    assert_eq!(without_voters.0, "no-majority! member-down");
    assert_eq!(judge(0, |members| members.iter_mut().for_each(|it| it.is_ready = false)).0, "no-majority!");
    assert!(of_members("a", &[], Some("the group has not formed".into()))[0].problem.ends_with("has not formed"));
}

#[test]
fn the_member_that_is_off_is_named() {
    for (wrong, words) in [(NOW + 3_601_800, "node 1 is 59m 59s ahead of"), (NOW - 58_200, "node 1 is 1m behind")] {
        let (kinds, findings) = judge(0, |members| members[0].clock_millis = Some(wrong));
        assert!(kinds == "clock-skew" && findings[0].problem.contains(words), "{findings:?}");
    }
    let (kinds, findings) = judge(0, |members| (members[1].lag, members[2].damaged_entries) = (Some(5000), 2));
    assert_eq!((&*kinds, &*findings[0].problem), ("lagging-replica damage", "node 2 lacks 5000 entries"));
    let (kinds, findings) = judge(0, |members| members[1].sync_time = Some(Duration::from_millis(700)));
    assert!(kinds == "slow-disk" && findings[0].problem.contains("node 2 takes 700 ms"), "{findings:?}");
}

#[test]
fn a_disk_is_filling_if_little_is_left_both_of_it_and_beside_the_log() {
    let with = |log_len, free_len, total_len| {
        judge(log_len, |members| members[0].space = Some(Space { free_len, total_len })).0
    };
    assert_eq!(with(800 * GIB, 140 * GIB, 1000 * GIB), "filling-disk");
    assert_eq!(with(800 * GIB, 160 * GIB, 1000 * GIB), "");
    assert_eq!([with(1, 5 * GIB, 1000 * GIB), with(1, GIB / 2, 1000 * GIB)], ["", "filling-disk"]);
    assert_eq!([with(1, 30 << 20, 64 << 20), with(1, 8 << 20, 64 << 20)], ["", "filling-disk"]);
    assert_eq!(judge(0, |members| members[1].is_disk_full = true).0, "filling-disk!");
}
