//! Takes an entry apart, and gives each command to its feature.

use std::cell::Cell;
use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;

use ferrymq_model::{Position, QueueOffset, Timestamp};

use crate::keys::{POSTING_LEN, SLOT_LEN};
use crate::store::Store;
use crate::{ENTRY_WORK, Effect, Error, Queue, State, TopicId, command, pb};

/// One entry being applied.
pub(crate) struct Apply<'a> {
    pub state: &'a State,
    pub store: &'a Store,
    pub index: u64,
    pub now: Timestamp,
    /// Whose rules the present command is applied by.
    pub level: u32,
    /// How much of the entry's allowance for work is used.
    spent: Cell<usize>,
    /// Of the next attached message: its number in the entry, and its first byte.
    ordinal: u32,
    pub start: u32,
    pub effects: Vec<Effect>,
    /// Each is told once, however many of its members the entry moves: a notice makes all of them rebalance.
    pub changed_groups: BTreeSet<String>,
    /// The topics whose pending messages have changed.
    pub tallied: BTreeSet<TopicId>,
    pub new_slots: BTreeMap<Queue, NewSlots>,
    pub placements: Vec<u8>,
    pub postings: Vec<[u8; POSTING_LEN]>,
    /// The earliest store time among the messages of `postings`.
    pub oldest_posted: Timestamp,
}

/// An attached message with its place in the log.
pub(crate) struct Located<'a> {
    pub position: Position,
    pub location: pb::Location,
    pub attached: &'a pb::Attached,
}

/// What a run of sends adds to one queue. It is stored at the run's end, which saves each of them three lookups.
pub(crate) struct NewSlots {
    pub stored: Range<QueueOffset>,
    pub slots: Vec<[u8; SLOT_LEN]>,
}

impl<'a> Apply<'a> {
    pub fn new(state: &'a State, index: u64, now: Timestamp) -> Self {
        Self {
            state,
            store: &state.store,
            index,
            now,
            level: 0,
            spent: Cell::new(0),
            ordinal: 0,
            start: 0,
            effects: Vec::new(),
            changed_groups: BTreeSet::new(),
            tallied: BTreeSet::new(),
            new_slots: BTreeMap::new(),
            placements: Vec::new(),
            postings: Vec::new(),
            oldest_posted: now,
        }
    }

    /// What is left of the entry's allowance. A log from before there was one has to replay as it first did.
    pub fn allowance(&self) -> usize {
        if self.goes_in_steps() { ENTRY_WORK.saturating_sub(self.spent.get()) } else { usize::MAX }
    }

    pub fn is_spent(&self) -> bool {
        self.allowance() == 0
    }

    pub fn spend(&self, work: usize) {
        self.spent.set(self.spent.get().saturating_add(work));
    }

    /// Whether skips are recorded, and commits are checked. A log from before that has to replay as it first did.
    pub fn guards_offsets(&self) -> bool {
        self.level >= command::GUARDED_LEVEL
    }

    /// Whether the command may leave work for later entries, and a timer may be outside the first schedule.
    pub fn goes_in_steps(&self) -> bool {
        self.level >= command::STEPPED_LEVEL
    }

    /// Whether a copy of a document of another lineage is passed over, unless an operator has asked for it.
    pub fn keeps_lineages_apart(&self) -> bool {
        self.level >= ferrymq_proto::document::LINEAGE_LEVEL
    }

    /// Whether a timer with this delay keeps its time when applied time is brought back.
    pub fn is_absolute(&self, delay: Option<pb::Delay>) -> bool {
        self.level >= command::REWINDING_LEVEL && delay.is_some_and(|delay| delay.until_millis > 0)
    }

    pub fn moment(&self) -> pb::Moment {
        pb::Moment { index: self.index, millis: self.now.0 }
    }

    /// Called for every attached message, stored or not, so that a position depends on the log alone.
    pub fn locate<'m>(&mut self, attached: &'m pb::Attached) -> Result<Located<'m>, Error> {
        let position = Position::new(self.index, self.ordinal).ok_or(Error::UnknownCommand(self.index))?;
        let location = pb::Location { index: self.index, start: self.start, len: attached.len };
        self.ordinal += 1;
        self.start += attached.len;
        Ok(Located { position, location, attached })
    }
}
