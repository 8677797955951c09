//! Finding messages in any number of topics, parked or not.

use std::collections::HashSet;
use std::ops::ControlFlow;

use ferrymq_model::{Position, Timestamp, digest, property};
use ferrymq_state::TopicId;

use super::Story;
use ferrymq_broker::{Delivery, Error, Reader, keys_of, unless_gone};

/// Of one search: about 100 MB of the key index, and so many messages and bytes.
const INDEX_READS_MAX: usize = 1 << 15;
const READS_MAX: usize = 1 << 16;
const READ_LEN_MAX: usize = 512 << 20;

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Sought {
    Id(String),
    Key(String),
    Position(Position),
}

pub struct Stories {
    /// The newest first.
    pub stories: Vec<Story>,
    /// Set if the search has reached its bounds: what was stored before this time may have been missed.
    pub cut_at: Option<Timestamp>,
}

pub(super) struct Finder<'a> {
    reader: &'a Reader,
    reads: usize,
    read_len: usize,
    pub cut_at: Option<Timestamp>,
}

impl<'a> Finder<'a> {
    pub fn new(reader: &'a Reader) -> Self {
        Self { reader, reads: 0, read_len: 0, cut_at: None }
    }

    /// Shows `visit` each match, the newest first, for as long as it returns `true`.
    pub fn find(
        &mut self,
        topics: &[TopicId],
        sought: &[Sought],
        mut visit: impl FnMut(Delivery) -> bool,
    ) -> Result<(), Error> {
        let (mut ids, mut keys, mut positions) = (HashSet::new(), HashSet::new(), Vec::new());
        for it in sought {
            match it {
                Sought::Id(id) => _ = ids.insert(&**id),
                Sought::Key(key) => _ = keys.insert(&**key),
                Sought::Position(position) => positions.push(*position),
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
            let is_sought = id.is_some_and(|id| ids.contains(id))
                || keys_of(its_keys).any(|key| keys.contains(key))
                || positions.contains(&position);
            Ok::<_, Error>(!is_sought || visit(found))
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
