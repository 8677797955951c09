//! Finds messages by id, key or position in any number of topics, pending ones included.
//!
//! The work of one search is bounded. One that reaches a bound says how far back in time it has got.

use std::collections::HashSet;
use std::net::SocketAddr;
use std::ops::ControlFlow;
use std::time::Duration;

use ferrymq_broker::{Delivery, Error, GroupAdmin, Reader, TopicId, keys_of, unless_gone};
use ferrymq_model::{Position, Timestamp, digest, property};
use ferrymq_wire::record::OffsetMessageId;
use futures::future::join_all;
use tokio::net::lookup_host;
use tokio::time::timeout;

use crate::local_node::LocalNode;

const RESOLVE_TIMEOUT: Duration = Duration::from_secs(1);
/// The most reads of the key index in one pass, which cover about 100 MB of it.
const INDEX_READS_MAX: usize = 1 << 15;
/// The most messages, and the most bytes of them, that one search reads.
const READS_MAX: usize = 1 << 16;
const READ_LEN_MAX: usize = 512 << 20;

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum SearchTerm {
    Id(String),
    Key(String),
    Position(Position),
}

pub struct Search<'a> {
    reader: &'a Reader,
    reads: usize,
    read_len: usize,
    /// This is set once the search has reached a bound. What was stored before this time may have been missed.
    pub cut_at: Option<Timestamp>,
}

impl<'a> Search<'a> {
    pub fn new(reader: &'a Reader) -> Self {
        Self { reader, reads: 0, read_len: 0, cut_at: None }
    }

    /// Shows `visit` each match, the newest first, for as long as it returns `true`.
    pub fn find(
        &mut self,
        topics: &[TopicId],
        terms: &[SearchTerm],
        mut visit: impl FnMut(Delivery) -> bool,
    ) -> Result<(), Error> {
        let (mut ids, mut keys, mut positions) = (HashSet::new(), HashSet::new(), Vec::new());
        for it in terms {
            match it {
                SearchTerm::Id(id) => _ = ids.insert(&**id),
                SearchTerm::Key(key) => _ = keys.insert(&**key),
                SearchTerm::Position(position) => positions.push(*position),
            }
        }
        let (reader, wanted) = (self.reader, HashSet::<&TopicId>::from_iter(topics));
        let state = &reader.state;
        let mut consider = |position: Position| {
            let Some(placement) = state.placement(position)?.filter(|it| wanted.contains(&it.queue.topic)) else {
                return Ok(true);
            };
            if self.reads >= READS_MAX || self.read_len >= READ_LEN_MAX {
                self.cut_at = self.cut_at.max(Some(placement.stored));
                return Ok(false);
            }
            (self.reads, self.read_len) = (self.reads + 1, self.read_len + placement.location.len as usize);
            let Some(found) = unless_gone(reader.delivery(placement))? else { return Ok(true) };
            // The index holds digests, so the message itself decides.
            let [id, its_keys] = found.message.properties.get_each([property::ID, property::KEYS]);
            let is_match = id.is_some_and(|id| ids.contains(id))
                || keys_of(its_keys).any(|key| keys.contains(key))
                || positions.contains(&position);
            Ok::<_, Error>(!is_match || visit(found))
        };

        let mut goes_on = Ok(true);
        let mut step = |position| {
            goes_on = consider(position);
            if goes_on == Ok(true) { ControlFlow::Continue(()) } else { ControlFlow::Break(()) }
        };
        let digests = Vec::from_iter(ids.iter().chain(&keys).map(|text| digest::short(text)));
        let mut searched = positions.iter().copied().try_for_each(&mut step).map_break(|()| None);
        if searched.is_continue() && !digests.is_empty() {
            searched = state.find_digests(topics, &digests, INDEX_READS_MAX, &mut step)?;
        }
        if searched.is_continue() && !digests.is_empty() {
            for position in state.pending_below_floor().take(16 * READS_MAX) {
                if step(position?).is_break() {
                    break;
                }
            }
        }
        self.cut_at = self.cut_at.max(searched.break_value().flatten());
        goes_on.map(drop)
    }
}

/// Waits for a read barrier, and returns the id of the topic that a request names, or `None` if it names none.
pub async fn topic_to_search(admin: &GroupAdmin, name: &str) -> Result<Option<TopicId>, Error> {
    admin.barrier().await?;
    Ok((!name.is_empty()).then(|| admin.state().catalog().topic(name)).transpose()?.map(|topic| topic.id))
}

/// The terms that find these message ids or offset ids in this group. Every group has the same positions, so an offset
/// id counts only if its host is not another group's.
pub async fn terms_of_ids(node: &LocalNode, ids: &[String]) -> Vec<SearchTerm> {
    let mut terms = Vec::from_iter(ids.iter().map(|id| SearchTerm::Id(id.trim().to_owned())));
    let offset_ids = Vec::from_iter(ids.iter().filter_map(|id| id.trim().parse::<OffsetMessageId>().ok()));
    if !offset_ids.is_empty() {
        let foreign = other_store_hosts(node).await;
        let own = offset_ids.into_iter().filter(|id| !foreign.contains(&id.store_host));
        terms.extend(own.filter_map(|id| Some(SearchTerm::Position(Position(id.position.try_into().ok()?)))));
    }
    terms
}

async fn other_store_hosts(node: &LocalNode) -> Vec<SocketAddr> {
    let groups = node.running_groups().into_iter().filter(|(name, _)| !node.is_in(name));
    let listeners = groups.flat_map(|(_, group)| group.nodes.into_values()).flat_map(|it| it.listeners.into_values());
    let addresses = listeners.filter_map(|listener| Some(listener.group.or(listener.node)?.broker));
    let lookups = Vec::from_iter(addresses.map(|address| timeout(RESOLVE_TIMEOUT, lookup_host(address))));
    join_all(lookups).await.into_iter().flatten().flatten().flatten().collect()
}
