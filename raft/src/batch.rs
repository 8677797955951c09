//! The commands of one entry, and the origin that lets apply take each batch exactly once and in its proposer's order.

use std::collections::BTreeMap;
use std::fmt;

use bytes::{BufMut, Bytes, BytesMut};

use crate::ReplicaId;

pub(crate) const LENGTH_PREFIX: usize = 4;
pub(crate) const COMMAND_LEN_MAX: usize = 16 << 20;

/// A batch's proposer, the run of that replica, and the batch's number within that run.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Origin {
    pub replica: ReplicaId,
    pub boot: u64,
    pub sequence: u64,
}

/// The payload of an ordinary entry: commands, each behind its length, with the leader's time.
#[derive(Clone)]
pub struct Batch {
    pub origin: Origin,
    pub era: u32,
    pub stamp_millis: u64,
    pub data: Bytes,
}

impl fmt::Display for Batch {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} bytes from {:?}", self.data.len(), self.origin)
    }
}

impl fmt::Debug for Batch {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}

pub(crate) fn push_command(data: &mut BytesMut, len: usize, write: impl FnOnce(&mut BytesMut)) {
    data.reserve(LENGTH_PREFIX + len);
    data.put_u32_le(len as u32);
    let start = data.len();
    write(data);
    assert_eq!(data.len() - start, len, "a command is as long as it was declared");
}

/// A batch as a state machine gets it.
#[derive(Clone, Copy, Debug)]
pub struct CommittedBatch<'a> {
    pub index: u64,
    /// The leader's time, in Unix milliseconds. It goes back only when an operator asks for that.
    pub time_millis: u64,
    /// How far this batch has brought the time back.
    pub rewound_millis: u64,
    pub(crate) data: &'a [u8],
}

#[derive(Clone, Copy, Debug)]
pub struct Command<'a> {
    /// Where `bytes` begin in the entry's data, the same on every replica.
    pub start: usize,
    pub bytes: &'a [u8],
}

impl<'a> CommittedBatch<'a> {
    pub fn commands(&self) -> impl Iterator<Item = Command<'a>> + use<'a> {
        commands(self.data)
    }
}

fn commands(data: &[u8]) -> impl Iterator<Item = Command<'_>> {
    let mut rest = data;
    std::iter::from_fn(move || {
        let (len, after) = rest.split_first_chunk::<LENGTH_PREFIX>()?;
        let (bytes, next) = after.split_at_checked(u32::from_le_bytes(*len) as usize)?;
        rest = next;
        Some(Command { start: data.len() - after.len(), bytes })
    })
}

/// For each replica, the one batch that apply will take from it next.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub(crate) struct NextBatches(BTreeMap<ReplicaId, Origin>);

impl NextBatches {
    /// False for a repeat, for a batch that has overtaken a lost one, and for one from an earlier boot.
    pub fn admit(&mut self, origin: Origin) -> bool {
        let admitted = match self.0.get(&origin.replica) {
            Some(expected) if origin.boot <= expected.boot => origin == *expected,
            _ => origin.sequence == 0,
        };
        if admitted {
            self.0.insert(origin.replica, Origin { sequence: origin.sequence + 1, ..origin });
        }
        admitted
    }

    pub fn boot_of(&self, replica: ReplicaId) -> Option<u64> {
        self.0.get(&replica).map(|origin| origin.boot)
    }

    pub fn iter(&self) -> impl Iterator<Item = Origin> {
        self.0.values().copied()
    }
}

impl FromIterator<Origin> for NextBatches {
    fn from_iter<I: IntoIterator<Item = Origin>>(origins: I) -> Self {
        Self(origins.into_iter().map(|origin| (origin.replica, origin)).collect())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_the_next_batch_is_admitted() {
        let mut expected = NextBatches::default();
        let mut admit =
            |replica, boot, sequence| expected.admit(Origin { replica: ReplicaId(replica), boot, sequence });
        assert!(!admit(1, 1, 1), "the first batch was lost");
        assert!(admit(1, 1, 0));
        assert!(!admit(1, 1, 0), "a repeat");
        assert!(!admit(1, 1, 2), "a gap");
        assert!(admit(2, 1, 0), "replicas count apart");
        assert!(admit(1, 1, 1));
        assert!(admit(1, 3, 0), "a restart counts anew");
        assert!(!admit(1, 1, 2), "a straggler from before the restart");
        assert!(!admit(1, 2, 0), "the first batch of a boot in between");
    }

    #[test]
    fn commands_know_where_they_start() {
        let mut data = BytesMut::new();
        for command in [&b"one"[..], b"", b"three"] {
            push_command(&mut data, command.len(), |out| out.put_slice(command));
        }
        let found: Vec<_> = commands(&data).map(|command| (command.start, command.bytes)).collect();
        assert_eq!(found, [(4, &b"one"[..]), (11, b""), (15, b"three")]);
    }
}
