//! What a node has been told, by whom, and how that adds up.

use std::collections::BTreeMap;

use crate::Routes;
use crate::guests::Guests;
use crate::table::{Groups, Table};

/// One stream.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Source {
    /// From a node that has this one as a control address.
    Inbound(u64),
    /// To this node's control address of that number.
    Outbound(usize),
}

#[derive(Default)]
pub(crate) struct Sources {
    /// This node's group, once that has formed.
    pub own: Groups,
    pub guests: Guests,
    live: BTreeMap<Source, Groups>,
    /// What control addresses said before they were lost. Clients keep their routes while those are unreachable.
    remembered: Groups,
}

impl Sources {
    pub fn set(&mut self, source: Source, groups: Groups) {
        if let Source::Outbound(_) = source {
            self.remembered.clear();
        }
        self.live.insert(source, groups);
    }

    pub fn end(&mut self, source: Source) {
        let groups = self.live.remove(&source);
        if !self.live.keys().any(|source| matches!(source, Source::Outbound(_)))
            && let (Source::Outbound(_), Some(groups)) = (source, groups)
        {
            self.remembered = groups;
        }
    }

    /// What to say on a stream. Nothing that came from a control address is passed on, so no group outlives its nodes.
    pub fn table_for(&self, source: Source) -> Table {
        let groups = match source {
            Source::Inbound(_) => self.merged(|source| matches!(source, Source::Inbound(_))),
            Source::Outbound(_) => self.own.clone(),
        };
        Table { groups, guests: self.guests.all().clone() }
    }

    pub fn groups(&self) -> Groups {
        let mut groups = self.merged(|_| true);
        for (name, group) in &self.remembered {
            groups.entry(name.clone()).or_insert_with(|| group.clone());
        }
        groups
    }

    pub fn routes(&self) -> Routes {
        Routes::new(self.groups(), &self.guests)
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
