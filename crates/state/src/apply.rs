//! The context in which the commands of one entry are applied.
//!
//! Each feature adds its own methods to [`Apply`]. This file has what they share: the entry's time, the level whose
//! rules hold, the allowance for work, and the writes that are gathered until the entry ends. A command is always
//! applied by the rules of the level that it names, so that an old log replays as it first did.

use std::cell::Cell;
use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;

use ferrymq_model::{Position, QueueOffset, Timestamp};

use crate::keys::{POSTING_LEN, SLOT_LEN};
use crate::store::Store;
use crate::{ENTRY_WORK, Effect, Error, Queue, State, TopicId, command, pb};

/// One log entry while it is being applied.
pub(crate) struct Apply<'a> {
    pub state: &'a State,
    pub store: &'a Store,
    pub index: u64,
    /// The time that the leader wrote into the entry. It is the only time that apply knows.
    pub now: Timestamp,
    /// The level whose rules apply to the present command.
    pub level: u32,
    /// The part of the entry's allowance for work that is used up.
    spent: Cell<usize>,
    /// The number of the next attached message within the entry.
    ordinal: u32,
    /// The first byte of the next attached message within the entry's data.
    pub start: u32,
    pub effects: Vec<Effect>,
    /// The groups whose members have changed. Each is told only once for an entry, since a notice makes all of its
    /// members rebalance.
    pub changed_groups: BTreeSet<String>,
    /// The topics whose tallies of pending messages have changed, and must be stored when the entry ends.
    pub tallied: BTreeSet<TopicId>,
    /// The slots that have been given offsets but are not stored yet.
    pub new_slots: BTreeMap<Queue, NewSlots>,
    /// The encoded rows of the entry's placement record, which is stored when the entry ends.
    pub placements: Vec<u8>,
    /// The entry's additions to the key index, which are stored when it ends.
    pub postings: Vec<[u8; POSTING_LEN]>,
    /// The earliest store time among the messages of `postings`.
    pub oldest_posted: Timestamp,
}

/// An attached message with its address in the log.
pub(crate) struct Located<'a> {
    pub position: Position,
    pub location: pb::Location,
    pub attached: &'a pb::Attached,
}

/// The slots that consecutive sends add to one queue. They are stored together after the last of the sends, which saves
/// each send three lookups.
pub(crate) struct NewSlots {
    /// The queue's bounds before these slots.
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

    /// Returns what is left of the entry's allowance for work. It is unlimited below [`command::STEPPED_LEVEL`].
    pub fn allowance(&self) -> usize {
        if self.goes_in_steps() { ENTRY_WORK.saturating_sub(self.spent.get()) } else { usize::MAX }
    }

    pub fn is_spent(&self) -> bool {
        self.allowance() == 0
    }

    pub fn spend(&self, work: usize) {
        self.spent.set(self.spent.get().saturating_add(work));
    }

    /// Whether the command records skips and checks commits.
    pub fn guards_offsets(&self) -> bool {
        self.level >= command::GUARDED_LEVEL
    }

    /// Whether the command may leave work for later entries, and may put a timer into a schedule other than the first.
    pub fn goes_in_steps(&self) -> bool {
        self.level >= command::STEPPED_LEVEL
    }

    /// Whether a copy of a document of another lineage is ignored, unless an operator has asked for it.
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

    /// Gives the next attached message its position. It must be called for every attached message, stored or not, so
    /// that positions depend on the log alone.
    pub fn locate<'m>(&mut self, attached: &'m pb::Attached) -> Result<Located<'m>, Error> {
        let position = Position::new(self.index, self.ordinal).ok_or(Error::UnknownCommand(self.index))?;
        let location = pb::Location { index: self.index, start: self.start, len: attached.len };
        self.ordinal += 1;
        self.start += attached.len;
        Ok(Located { position, location, attached })
    }
}
