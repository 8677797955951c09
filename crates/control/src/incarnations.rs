//! Remembers the incarnation that each group was last seen with.
//!
//! A group that has lost every disk forms anew and cannot know that, so only the other nodes can report it.

use std::collections::BTreeMap;
use std::time::Duration;

use tokio::time::Instant;

use crate::Groups;

/// How long a loss is reported. Nothing can be done about it afterwards, so it must not keep `doctor` failing for long.
const REPORTED_FOR: Duration = Duration::from_hours(1);
const GROUPS_MAX: usize = 4096;

struct Seen {
    incarnation: u64,
    formed_millis: u64,
    /// When this incarnation, which began empty, was seen to replace another.
    replaced_at: Option<Instant>,
}

#[derive(Default)]
pub(crate) struct Incarnations(BTreeMap<String, Seen>);

impl Incarnations {
    pub fn note(&mut self, groups: &Groups) {
        for (name, group) in groups {
            let (incarnation, formed_millis, seen) = (group.incarnation, group.formed_millis, self.0.get(name));
            // Streams may report the earlier incarnation for a while after the later one has come.
            let is_stale =
                |seen: &Seen| seen.incarnation == incarnation || (1..seen.formed_millis).contains(&formed_millis);
            if seen.map_or(self.0.len() >= GROUPS_MAX, is_stale) {
                continue;
            }
            let replaced_at = (seen.is_some() && formed_millis > 0).then(Instant::now);
            if replaced_at.is_some() {
                tracing::error!(group = name, "a group has formed anew, without the data that it had");
            }
            self.0.insert(name.clone(), Seen { incarnation, formed_millis, replaced_at });
        }
    }

    /// The groups that have lately formed anew, with how long ago.
    pub fn formed_anew(&self) -> Vec<(String, Duration)> {
        let all = self.0.iter().filter_map(|(name, seen)| Some((name.clone(), seen.replaced_at?.elapsed())));
        all.filter(|(_, age)| *age < REPORTED_FOR).collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::Group;

    #[tokio::test(start_paused = true)]
    async fn only_an_empty_group_in_the_place_of_another_is_reported() {
        let mut incarnations = Incarnations::default();
        let mut reports = |incarnation, formed_millis| {
            incarnations.note(&[("a".to_owned(), Group { incarnation, formed_millis, ..Default::default() })].into());
            incarnations.formed_anew().len()
        };
        assert_eq!([reports(1, 100), reports(1, 100)], [0, 0]);
        assert_eq!([reports(2, 200), reports(1, 100)], [1, 1]);
        assert_eq!(reports(3, 0), 0, "it has been restored");
        assert_eq!(reports(4, 400), 1);
        tokio::time::advance(REPORTED_FOR).await;
        assert_eq!(reports(4, 400), 0);
    }
}
