//! Decides which streams a node holds, and keeps one task for each.

use std::collections::BTreeMap;
use std::convert::Infallible;
use std::sync::Arc;
use std::time::Duration;

use tokio::task::{AbortHandle, JoinSet};

use crate::Control;
use crate::sources::Source;

/// The least time between two reviews of the streams. The members of a group seldom change, whereas the table may do so
/// all the time.
const PACE: Duration = Duration::from_millis(100);

impl Control {
    /// Holds a stream to each control address, and to each member of the node's group, so that the group's own routes
    /// need no control address. `first_members` stand in until the group has formed.
    ///
    /// A node that is `given` no control addresses takes those of another member, or else the members themselves.
    pub async fn run(self: &Arc<Self>, given: &[String], first_members: &[String]) -> Infallible {
        tokio::select! {
            never = self.keep_links(given, first_members) => never,
            never = self.keep_expiring() => never,
            never = self.keep_own_lineage() => never,
            never = self.keep_rejoining() => never,
        }
    }

    async fn keep_links(self: &Arc<Self>, given: &[String], first_members: &[String]) -> Infallible {
        let (mut tasks, mut links) = (JoinSet::new(), BTreeMap::<String, (bool, AbortHandle)>::new());
        let (mut changes, mut count) = (self.changes(), 0);
        loop {
            let wanted = self.wanted_links(given, first_members);
            let unwanted = links.extract_if(.., |address, (is_control, _)| wanted.get(address) != Some(is_control));
            unwanted.for_each(|(_, (_, task))| task.abort());
            while tasks.try_join_next().is_some() {}
            for (address, is_control) in wanted {
                links.entry(address).or_insert_with_key(|address| {
                    count += 1;
                    let source = if is_control { Source::Control(count) } else { Source::Member(count) };
                    (is_control, tasks.spawn(self.clone().keep_stream(source, address.clone())))
                });
            }
            tokio::time::sleep(PACE).await;
            // The sender lives in `self`, so the wait does not fail.
            _ = changes.changed().await;
        }
    }

    /// The addresses to hold a stream to, each with whether it is a control address.
    fn wanted_links(&self, given: &[String], first_members: &[String]) -> BTreeMap<String, bool> {
        let own = self.own.as_ref().and_then(|own| self.groups().remove(own.name())).unwrap_or_default();
        let members = Vec::from_iter(own.members.into_values().map(|member| member.peer_address));
        let members = if members.is_empty() { first_members } else { &members };
        let control = [given, &own.control_addresses].into_iter().find(|it| !it.is_empty()).unwrap_or(members);
        let members = members.iter().map(|address| (address.clone(), false));
        members.chain(control.iter().map(|address| (address.clone(), true))).collect()
    }
}
