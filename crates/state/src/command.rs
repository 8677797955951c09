//! The encoding of a command in the log, and the levels of commands.
//!
//! A command is its header behind a length, and then the attached messages. A node may propose it only once every
//! member of the broker group has announced its level, so that all replicas apply it alike. Every supported release has
//! level 2 or more. Entries of level 1 lack some flags, and are applied by the same code.

use bytes::BufMut;
use prost::Message;

use crate::pb::command::Kind;
use crate::{pb, work};

/// The highest level among the commands that this release applies.
pub const LEVEL: u32 = 3;
/// From this level on, a consumer group's offset passes no message unrecorded.
pub const GUARDED_LEVEL: u32 = 3;
/// From this level on, work that is too much for one entry is done in steps.
pub const STEPPED_LEVEL: u32 = 3;
/// From this level on, queued messages can outlive the entries that stored them.
pub const KEEPING_LEVEL: u32 = 3;
/// From this level on, applied time can be brought back.
pub const REWINDING_LEVEL: u32 = 3;
/// The estimated bytes that the index and the log take for a pending message, besides the message itself.
const PENDING_OVERHEAD_LEN: u32 = 256;

/// The header of a command, to be followed by its attached messages.
pub struct Framed(pb::Command);

impl Framed {
    pub fn new(kind: Kind) -> Self {
        Self(pb::Command { kind: Some(kind), level: 0 })
    }

    /// Prepares a command for a broker group at `level`. It leaves out the fields that a member at that level would
    /// overlook, since that member would then apply the command differently.
    pub fn for_level(mut kind: Kind, level: u32) -> Self {
        match &mut kind {
            Kind::Append(it) => {
                it.is_findable = it.delay.is_some() || it.half.is_some();
                it.pending_overhead_len = it.pending_len_max.filter(|_| level >= 3).map_or(0, |_| PENDING_OVERHEAD_LEN);
            }
            Kind::Extend(it) => it.notes_failure = true,
            Kind::Lease(it) => it.takes_runs &= level >= GUARDED_LEVEL,
            Kind::Sweep(it) if level < STEPPED_LEVEL => it.locks.clear(),
            _ => {}
        }
        Self::new(kind).at_level(level)
    }

    /// Has the command applied by the rules of `level`.
    #[must_use]
    pub fn at_level(self, level: u32) -> Self {
        // A plain send is the same at every level, so it is spared the bytes of the field.
        let is_plain = matches!(
            self.0.kind,
            Some(Kind::Append(pb::Append { create: None, delay: None | Some(pb::Delay { until_millis: 0, .. }), .. }))
        );
        Self(pb::Command { level: if level >= GUARDED_LEVEL && !is_plain { level.min(LEVEL) } else { 0 }, ..self.0 })
    }

    /// The level that every member must have announced before the command is proposed. It is zero if every supported
    /// release applies the command.
    pub fn level(&self) -> u32 {
        self.0.kind.as_ref().map_or(LEVEL, level).max(self.0.level)
    }

    /// The estimated work that the command's size causes. The commands of one entry may weigh
    /// [`ENTRY_WORK`](crate::ENTRY_WORK) together, and a heavier one gets an entry to itself.
    pub fn weight(&self) -> usize {
        self.0.kind.as_ref().map_or(0, work::weight)
    }

    /// The length of the whole command in the log, attached messages included.
    pub fn stored_len(&self) -> usize {
        let len = self.0.encoded_len();
        prost::length_delimiter_len(len) + len + self.0.kind.as_ref().map_or(0, attached_len)
    }

    pub fn store_header(&self, out: &mut impl BufMut) {
        self.0.encode_length_delimited(out).expect("the buffer grows");
    }
}

/// A reader of one command after another, which reuses its allocations among consecutive sends.
#[derive(Default)]
pub(crate) struct Parser(pb::Command);

impl Parser {
    /// Returns the command, its level, and where its attached messages begin. It returns `None` for a command that this
    /// release does not know.
    pub fn parse(&mut self, bytes: &[u8]) -> Option<(&mut Option<Kind>, u32, usize)> {
        match &mut self.0.kind {
            Some(Kind::Append(append)) => append.clear(),
            other => *other = None,
        }
        let mut rest = bytes;
        self.0.level = 0;
        self.0.merge_length_delimited(&mut rest).ok().filter(|()| self.0.level <= LEVEL)?;
        // No send is empty. An empty one is the reused buffer, which a command of an unknown kind has left untouched.
        let kind = self.0.kind.as_ref().filter(|kind| !matches!(kind, Kind::Append(it) if it.messages.is_empty()))?;
        (attached_len(kind) == rest.len()).then_some((&mut self.0.kind, self.0.level, bytes.len() - rest.len()))
    }
}

/// The level that a command needs. A new command, or a new meaning of an old one, gets a level above those that have
/// been released.
fn level(kind: &Kind) -> u32 {
    use Kind::*;
    match kind {
        Introduce(_) | RetireQueues(_) | Restored(_) | SetNeighbours(_) => 3,
        Step(_) | Keep(_) | AbandonBodies(_) | NoteBroadcasts(_) | Retime(_) => 3,
        Trim(pb::Trim { kept_before_millis: 1.., .. }) | Append(pb::Append { pending_overhead_len: 1.., .. }) => 3,
        Reset(reset) if !reset.offsets.is_empty() => 3,
        PutTopic(put) if !put.readers.is_empty() => 3,
        Join(pb::Join { client: Some(pb::Client { is_sole_connection: true, .. }), .. }) => 3,
        Append(_) | Release(_) | Recall(_) | Resolve(_) | Check(_) | Checked(_) => 0,
        PutTopic(_) | DeleteTopic(_) | PutConsumerGroup(_) | DeleteConsumerGroup(_) | SetConsumeMode(_) => 0,
        ChangeDocument(_) | SetReadOnly(_) => 0,
        Commit(_) | Reset(_) | Resume(_) | Lock(_) | Unlock(_) => 0,
        Join(_) | Leave(_) | Unregister(_) | Detach(_) | ExpireClients(_) => 0,
        Lease(_) | Ack(_) | Extend(_) | Bury(_) | Redrive(_) | Subscribe(_) => 0,
        Trim(_) | Carry(_) | Sweep(_) => 0,
    }
}

fn attached_len(kind: &Kind) -> usize {
    let len = |message: &pb::Attached| message.len as usize;
    match kind {
        Kind::Append(append) => append.messages.iter().map(len).sum(),
        Kind::Release(release) => release.timers.iter().filter_map(|timer| timer.message.as_ref()).map(len).sum(),
        Kind::Bury(bury) => bury.message.as_ref().map_or(0, len),
        Kind::Redrive(redrive) => {
            redrive.letters.iter().flat_map(|letter| &letter.copy).flat_map(|copy| &copy.messages).map(len).sum()
        }
        Kind::Keep(keep) => keep.bodies.iter().flat_map(|body| &body.copy).map(len).sum(),
        Kind::Carry(carry) => carry.bodies.iter().map(|body| body.len as usize).sum(),
        _ => 0,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_group_is_given_nothing_above_its_level_unasked() {
        let delay = Some(pb::Delay::default());
        let timer = Kind::Append(pb::Append { delay, pending_len_max: Some(1), ..Default::default() });
        let levels = |kind: Kind| [2, 3].map(|level| Framed::for_level(kind.clone(), level).level());
        assert_eq!(levels(timer), [0, 3]);
        assert_eq!(levels(Kind::Extend(pb::Extend::default())), [0, 3]);
        assert_eq!(levels(Kind::Append(pb::Append::default())), [0, 0]);
        assert_eq!(levels(Kind::Redrive(pb::Redrive::default())), [0, 3]);
        assert_eq!(levels(Kind::Step(pb::Step::default())), [3, 3]);
    }
}
