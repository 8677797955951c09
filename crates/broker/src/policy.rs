//! The settings by which a group gives things up. Each voter announces its own into the log, and the one that keeps
//! most counts, so no single node's mistake destroys anything.

use std::collections::BTreeMap;
use std::time::Duration;

use bytes::Bytes;
use ferrymq_proto::siblings::Settings;
use ferrymq_raft::{Announcement, NodeId};
use prost::Message;

use crate::millis;

/// Members announce their settings from this level on.
const ANNOUNCING_LEVEL: u32 = 3;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Policy {
    /// How long consumed messages stay.
    pub age: Duration,
    /// Whether unconsumed messages go at that age too. Otherwise they stay while there is room.
    pub is_deadline: bool,
    /// The most bytes that the data directory may take.
    pub len_max: Option<u64>,
    /// The longest that nothing expires or is abandoned after a gap.
    pub grace: Duration,
    /// A half is abandoned if it is this old and no producer of its group is connected.
    pub half_age_max: Duration,
    pub checks_max: u32,
    pub check_interval: Duration,
}

impl Policy {
    /// Encodes the policy as this node announces it. `texts` are all the settings that should be the same on every
    /// member, by key, for [`setting_texts`].
    pub fn announce(&self, texts: BTreeMap<String, String>) -> Bytes {
        let settings = Settings {
            age_millis: millis(self.age),
            is_deadline: self.is_deadline,
            len_max: self.len_max,
            grace_millis: millis(self.grace),
            half_age_max_millis: millis(self.half_age_max),
            checks_max: self.checks_max,
            check_interval_millis: millis(self.check_interval),
            texts,
        };
        settings.encode_to_vec().into()
    }

    fn of(announced: &Bytes) -> Option<Self> {
        let settings = decode(announced)?;
        Some(Self {
            age: Duration::from_millis(settings.age_millis),
            is_deadline: settings.is_deadline,
            len_max: settings.len_max,
            grace: Duration::from_millis(settings.grace_millis),
            half_age_max: Duration::from_millis(settings.half_age_max_millis),
            checks_max: settings.checks_max,
            check_interval: Duration::from_millis(settings.check_interval_millis),
        })
    }

    /// Returns the policy that keeps all that either would keep.
    fn or(self, other: Self) -> Self {
        Self {
            age: self.age.max(other.age),
            is_deadline: self.is_deadline && other.is_deadline,
            len_max: self.len_max.zip(other.len_max).map(|(one, other)| one.max(other)),
            grace: self.grace.max(other.grace),
            half_age_max: self.half_age_max.max(other.half_age_max),
            checks_max: self.checks_max.max(other.checks_max),
            check_interval: self.check_interval.max(other.check_interval),
        }
    }

    /// Merges the voters' policies, or fails with a voter whose settings are unknown. One of an earlier release has no
    /// say, since it never tells.
    pub(crate) fn agreed(announcements: &[Announcement]) -> Result<Self, NodeId> {
        let is_known = |node| announcements.iter().any(|it| it.node_id == node && !it.settings.is_empty());
        if let Some(silent) = announcements.iter().find(|it| it.level >= ANNOUNCING_LEVEL && !is_known(it.node_id)) {
            return Err(silent.node_id);
        }
        let agreed = announcements.iter().filter_map(|it| Self::of(&it.settings)).reduce(Self::or);
        agreed.ok_or_else(|| announcements.first().map_or(0, |own| own.node_id))
    }
}

fn decode(announced: &Bytes) -> Option<Settings> {
    Settings::decode(&announced[..]).ok().filter(|_| !announced.is_empty())
}

/// Returns the settings that a member has announced, by key, or `None` if it has announced nothing.
pub fn setting_texts(announced: &Bytes) -> Option<BTreeMap<String, String>> {
    decode(announced).map(|settings| settings.texts)
}

#[cfg(test)]
mod tests {
    use super::*;

    const DAY: Duration = Duration::from_hours(24);
    const USUAL: Policy = Policy {
        age: DAY,
        is_deadline: true,
        len_max: Some(1000),
        grace: DAY,
        half_age_max: DAY,
        checks_max: 15,
        check_interval: DAY,
    };

    fn agreed(all: &[(NodeId, u32, Option<Policy>)]) -> Result<Policy, NodeId> {
        let announce = |&(node_id, level, policy): &(_, _, Option<Policy>)| Announcement {
            node_id,
            level,
            settings: policy.map(|policy| policy.announce(BTreeMap::new())).unwrap_or_default(),
        };
        Policy::agreed(&Vec::from_iter(all.iter().map(announce)))
    }

    #[test]
    fn each_setting_that_keeps_most_counts() {
        let zero = Duration::ZERO;
        let hasty = Policy { age: zero, len_max: Some(1), grace: zero, half_age_max: zero, checks_max: 1, ..USUAL };
        assert_eq!(agreed(&[(1, 3, Some(hasty)), (2, 3, Some(USUAL)), (3, 3, Some(hasty))]), Ok(USUAL));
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
