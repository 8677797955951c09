//! The settings by which a group gives things up. Each voter announces its own into the log, and the one that keeps
//! most counts, so no single node's mistake destroys anything.

use std::collections::BTreeMap;

use bytes::Bytes;
pub use ferrymq_proto::siblings::Settings as Policy;
use ferrymq_raft::{Announcement, NodeId};
use prost::Message;

/// Members announce their settings from this level on.
const ANNOUNCING_LEVEL: u32 = 3;

/// Encodes a node's policy as its replica announces it.
pub fn announce(policy: &Policy) -> Bytes {
    policy.encode_to_vec().into()
}

fn decode(announced: &Bytes) -> Option<Policy> {
    Policy::decode(&announced[..]).ok().filter(|_| !announced.is_empty())
}

/// Returns the settings that a member has announced, by key, or `None` if it has announced nothing.
pub fn setting_texts(announced: &Bytes) -> Option<BTreeMap<String, String>> {
    decode(announced).map(|policy| policy.texts)
}

/// Merges the voters' policies, or fails with a voter whose settings are unknown. One of an earlier release has no say,
/// since it never tells.
pub(crate) fn agreed(announcements: &[Announcement]) -> Result<Policy, NodeId> {
    let is_known = |node| announcements.iter().any(|it| it.node_id == node && !it.settings.is_empty());
    if let Some(silent) = announcements.iter().find(|it| it.level >= ANNOUNCING_LEVEL && !is_known(it.node_id)) {
        return Err(silent.node_id);
    }
    let agreed = announcements.iter().filter_map(|it| decode(&it.settings)).reduce(merge);
    agreed.ok_or_else(|| announcements.first().map_or(0, |own| own.node_id))
}

/// Returns the policy that keeps all that either would keep.
fn merge(one: Policy, other: Policy) -> Policy {
    Policy {
        age_millis: one.age_millis.max(other.age_millis),
        is_deadline: one.is_deadline && other.is_deadline,
        len_max: one.len_max.zip(other.len_max).map(|(one, other)| one.max(other)),
        grace_millis: one.grace_millis.max(other.grace_millis),
        half_age_max_millis: one.half_age_max_millis.max(other.half_age_max_millis),
        checks_max: one.checks_max.max(other.checks_max),
        check_interval_millis: one.check_interval_millis.max(other.check_interval_millis),
        texts: BTreeMap::new(),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const DAY: u64 = 86_400_000;
    const USUAL: Policy = Policy {
        age_millis: DAY,
        is_deadline: true,
        len_max: Some(1000),
        grace_millis: DAY,
        half_age_max_millis: DAY,
        checks_max: 15,
        check_interval_millis: DAY,
        texts: BTreeMap::new(),
    };

    fn agreed(all: &[(NodeId, u32, Option<Policy>)]) -> Result<Policy, NodeId> {
        let announcement = |&(node_id, level, ref policy): &(_, _, Option<Policy>)| Announcement {
            node_id,
            level,
            settings: policy.as_ref().map(announce).unwrap_or_default(),
        };
        super::agreed(&Vec::from_iter(all.iter().map(announcement)))
    }

    #[test]
    fn each_setting_that_keeps_most_counts() {
        let hasty =
            Policy { age_millis: 0, len_max: Some(1), grace_millis: 0, half_age_max_millis: 0, checks_max: 1, ..USUAL };
        assert_eq!(agreed(&[(1, 3, Some(hasty.clone())), (2, 3, Some(USUAL)), (3, 3, Some(hasty.clone()))]), Ok(USUAL));
        let unset = Policy { is_deadline: false, len_max: None, ..hasty };
        let both = Policy { is_deadline: false, len_max: None, ..USUAL };
        assert_eq!(agreed(&[(1, 3, Some(unset)), (2, 3, Some(USUAL))]), Ok(both));
    }

    #[test]
    fn a_voter_that_has_yet_to_tell_holds_everything_unless_it_cannot() {
        assert_eq!(agreed(&[(1, 3, Some(USUAL)), (2, 3, None)]), Err(2));
        assert_eq!(agreed(&[(1, 3, Some(USUAL)), (2, 3, None), (2, 3, Some(USUAL))]), Ok(USUAL));
        assert_eq!(agreed(&[(1, 3, Some(USUAL)), (2, 2, None)]), Ok(USUAL));
    }
}
