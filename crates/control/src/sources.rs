//! Keeps what each stream has reported, and adds that up to the node's view of the cluster.
//!
//! A stream's report is forgotten when the stream ends. The exception is the loss of the last settled control address,
//! whose groups are remembered so that clients keep their routes.

use std::collections::{BTreeMap, BTreeSet};

use crate::incarnations::Incarnations;
use crate::stock_brokers::StockBrokers;
use crate::table::Table;
use crate::{Document, Group, Groups};

/// One stream, with a number of its own. The more direct kinds sort first.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Source {
    /// A stream that another node has opened.
    Inbound(u64),
    /// A stream to a member of this node's group that is no control address.
    Member(u64),
    /// A stream to a control address.
    Control(u64),
}

#[derive(Default)]
pub(crate) struct Sources {
    /// This node's group, once that has formed.
    pub own: Groups,
    pub stock_brokers: StockBrokers,
    pub incarnations: Incarnations,
    /// The groups that each open stream reports.
    live: BTreeMap<Source, Groups>,
    /// The control addresses that every running group has had the time to reach.
    settled: BTreeSet<Source>,
    /// The groups that control addresses reported before they were lost. They are dropped when one has settled again.
    remembered: Groups,
    /// Every group that a stream has told of, or named as a neighbour.
    named: BTreeSet<String>,
}

impl Sources {
    pub fn set_own(&mut self, name: &str, group: Group) {
        self.named.extend(group.neighbours.iter().cloned());
        self.own.insert(name.to_owned(), group);
    }

    pub fn set(&mut self, source: Source, groups: Groups) {
        self.named.extend(groups.keys().chain(groups.values().flat_map(|group| &group.neighbours)).cloned());
        self.incarnations.note(&groups);
        self.remembered.retain(|name, _| !groups.contains_key(name));
        self.live.insert(source, groups);
    }

    /// Marks a control address as settled. From then on, a group that no stream reports is gone.
    pub fn settle(&mut self, source: Source) {
        if matches!(source, Source::Control(_)) && self.live.contains_key(&source) {
            self.settled.insert(source);
            self.remembered.clear();
        }
    }

    /// Whether a control address has had the time to hear from every running group, and has told what it knows.
    pub fn is_settled(&self) -> bool {
        !self.settled.is_empty()
    }

    pub fn end(&mut self, source: Source) {
        let groups = self.live.remove(&source).unwrap_or_default();
        self.settled.remove(&source);
        if matches!(source, Source::Control(_)) && !self.is_settled() {
            self.remembered.extend(groups);
        }
    }

    /// The table to send on a stream, apart from the document.
    ///
    /// No group that came from a control address is passed on, so none outlives its nodes.
    pub fn table_for(&self, source: Source) -> Table {
        let groups = match source {
            Source::Inbound(_) => self.merged(|source| matches!(source, Source::Inbound(_))),
            Source::Member(_) | Source::Control(_) => self.own.clone(),
        };
        Table { groups, stock_brokers: self.stock_brokers.0.clone(), document: None }
    }

    pub fn groups(&self) -> Groups {
        let mut groups = self.merged(|_| true);
        for (name, group) in &self.remembered {
            groups.entry(name.clone()).or_insert_with(|| group.clone());
        }
        groups
    }

    pub fn clusters(&self) -> BTreeSet<String> {
        self.reports().flat_map(Groups::values).map(|group| group.cluster.clone()).collect()
    }

    pub fn expected_groups(&self, document: &Document) -> BTreeSet<String> {
        let running = self.reports().flat_map(Groups::keys);
        running.chain(self.named.iter().filter(|name| !document.has_retired(name))).cloned().collect()
    }

    fn reports(&self) -> impl Iterator<Item = &Groups> {
        self.live.values().chain([&self.own, &self.remembered])
    }

    /// Merges the wanted streams' groups with the node's own. Where they disagree about a node or an incarnation, the
    /// most direct source wins.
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
    use crate::EditDocument;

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

    #[test]
    fn a_group_is_expected_from_its_first_mention_until_it_is_retired_and_silent() {
        let naming = |name: &str| Group { neighbours: [name.into()].into(), ..Default::default() };
        let expected = |sources: &Sources| String::from_iter(sources.expected_groups(&Document::default()));
        let (stream, mut sources) = (Source::Inbound(0), Sources::default());
        sources.set_own("a", naming("b"));
        assert_eq!(expected(&sources), "ab");
        sources.set(stream, [("c".into(), naming("d"))].into());
        sources.end(stream);
        assert_eq!(expected(&sources), "abcd");

        let (EditDocument { namespace, key, value }, mut document) =
            (Document::retirement("c", true), Document::default());
        document.namespaces.entry(namespace).or_default().values.insert(key, value.unwrap());
        let expected = |sources: &Sources| String::from_iter(sources.expected_groups(&document));
        sources.set_own("a", naming("c"));
        assert_eq!(expected(&sources), "abd");
        sources.set(stream, [("c".into(), naming("a"))].into());
        assert_eq!(expected(&sources), "abcd");
    }
}
