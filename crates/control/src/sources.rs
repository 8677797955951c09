//! What a node has been told, by whom, and how that adds up.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use tokio::time::Instant;

use crate::guests::Guests;
use crate::incarnations::Incarnations;
use crate::table::{Edition, Group, Groups, Table};

/// A group that has vanished counts as missing for this long, and after that as retired.
pub const MISSED_FOR: Duration = Duration::from_mins(10);
/// For how long the name of a group that has vanished is kept.
const LOST_FOR: Duration = Duration::from_hours(24);

/// One stream, by a number of its own. The more direct kinds come first.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Source {
    /// From another node.
    Inbound(u64),
    /// To a member of this node's group that is no control address.
    Member(u64),
    /// To a control address.
    Control(u64),
}

#[derive(Default)]
pub(crate) struct Sources {
    /// This node's group, once that has formed.
    pub own: Groups,
    pub guests: Guests,
    pub incarnations: Incarnations,
    /// The newest that anyone has told of.
    pub document: Option<Edition>,
    live: BTreeMap<Source, Groups>,
    /// The control addresses that every running group has had the time to reach.
    settled: BTreeSet<Source>,
    /// What control addresses said before they were lost. Clients keep their routes until one has settled again.
    remembered: Groups,
    /// When a stream last stopped telling of each group, or else when it was first named as a neighbour.
    dropped: BTreeMap<String, Instant>,
}

impl Sources {
    pub fn set_own(&mut self, name: &str, group: Group) {
        self.expect(&group.neighbours);
        self.own.insert(name.to_owned(), group);
    }

    pub fn set(&mut self, source: Source, groups: Groups) {
        groups.values().for_each(|group| self.expect(&group.neighbours));
        self.incarnations.note(&groups);
        self.remembered.retain(|name, _| !groups.contains_key(name));
        let old = self.live.insert(source, groups).unwrap_or_default();
        self.note_dropped(Vec::from_iter(old.into_keys().filter(|name| !self.live[&source].contains_key(name))));
    }

    /// From now on, a group that this control address does not tell of is gone.
    pub fn settle(&mut self, source: Source) {
        if matches!(source, Source::Control(_)) && self.live.contains_key(&source) {
            self.settled.insert(source);
            self.remembered.clear();
        }
    }

    pub fn end(&mut self, source: Source) {
        let groups = self.live.remove(&source).unwrap_or_default();
        self.note_dropped(groups.keys().cloned());
        self.settled.remove(&source);
        if matches!(source, Source::Control(_)) && self.settled.is_empty() {
            self.remembered.extend(groups);
        }
    }

    /// What to say on a stream. No group that came from a control address is passed on, so none outlives its nodes.
    pub fn table_for(&self, source: Source) -> Table {
        let groups = match source {
            Source::Inbound(_) => self.merged(|source| matches!(source, Source::Inbound(_))),
            Source::Member(_) | Source::Control(_) => self.own.clone(),
        };
        Table { groups, guests: self.guests.all().clone(), document: self.document.clone() }
    }

    pub fn groups(&self) -> Groups {
        let mut groups = self.merged(|_| true);
        for (name, group) in &self.remembered {
            groups.entry(name.clone()).or_insert_with(|| group.clone());
        }
        groups
    }

    pub fn clusters(&self) -> BTreeSet<String> {
        let told = self.live.values().chain([&self.own, &self.remembered]);
        told.flat_map(Groups::values).map(|group| group.cluster.clone()).collect()
    }

    pub fn lost_groups(&self) -> Vec<(String, Duration)> {
        let (known, all) = (self.groups(), self.dropped.iter().map(|(name, at)| (name.clone(), at.elapsed())));
        all.filter(|(name, since)| *since < LOST_FOR && !known.contains_key(name)).collect()
    }

    /// A name that is told again keeps its time, or groups would remind each other of a retired one for ever.
    fn expect(&mut self, names: &BTreeSet<String>) {
        names.iter().for_each(|name| _ = self.dropped.entry(name.clone()).or_insert_with(Instant::now));
    }

    fn note_dropped(&mut self, names: impl IntoIterator<Item = String>) {
        self.dropped.retain(|_, at| at.elapsed() < LOST_FOR);
        self.dropped.extend(names.into_iter().map(|name| (name, Instant::now())));
    }

    /// Where they disagree about a node or an incarnation, the most direct source is believed.
    fn merged(&self, is_wanted: impl Fn(&Source) -> bool) -> Groups {
        let mut merged = self.own.clone();
        for (name, group) in self.live.iter().filter(|(source, _)| is_wanted(source)).flat_map(|(_, groups)| groups) {
            merged.entry(name.clone()).and_modify(|known| known.merge(group)).or_insert_with(|| group.clone());
        }
        merged
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_group_is_remembered_until_a_control_address_has_settled_without_it() {
        let groups = |names: &[&str]| Groups::from_iter(names.iter().map(|&name| (name.into(), Default::default())));
        let (old, restarted, member) = (Source::Control(0), Source::Control(1), Source::Member(2));
        let mut sources = Sources::default();
        for (source, told) in [(member, groups(&[])), (old, groups(&["a", "b"]))] {
            sources.set(source, told);
            sources.settle(source);
        }
        sources.end(old);
        for told in [groups(&[]), groups(&["a"])] {
            sources.set(restarted, told);
            sources.settle(member);
            assert_eq!(sources.groups(), groups(&["a", "b"]));
        }
        sources.settle(restarted);
        assert_eq!(sources.groups(), groups(&["a"]));
    }

    #[tokio::test(start_paused = true)]
    async fn a_neighbour_is_lost_from_its_first_mention_until_it_is_heard() {
        let naming = |name: &str| Group { neighbours: [name.into()].into(), ..Default::default() };
        let (control, mut sources) = (Source::Control(0), Sources::default());
        sources.set_own("a", naming("b"));
        assert_eq!(sources.lost_groups(), [("b".into(), Duration::ZERO)]);
        sources.set(control, [("b".into(), naming("c"))].into());
        assert_eq!(sources.lost_groups(), [("c".into(), Duration::ZERO)]);
        tokio::time::advance(MISSED_FOR).await;
        sources.set(control, [("b".into(), naming("c"))].into());
        assert_eq!(sources.lost_groups(), [("c".into(), MISSED_FOR)]);
    }
}
