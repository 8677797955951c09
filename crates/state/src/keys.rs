//! The layout of the index, which is a stored format.
//!
//! A key is a table's letter and then its parts. Numbers are big-endian, so that keys sort as the numbers do.

use std::cmp::Ordering;

use ferrymq_model::Position;
use smallvec::SmallVec;

use crate::Error;

/// The length of one slot in a queue's page: position, start, length, store time and the digest of the tag.
pub const SLOT_LEN: usize = 28;
/// The length of one posting in the key index: a digest that is mixed with its topic, and a position.
pub const POSTING_LEN: usize = 12;

/// The tables of the index. Each comment names the parts of the key and, after a colon, the value.
#[derive(Clone, Copy)]
#[repr(u8)]
pub enum Table {
    /// A single record: the format version.
    Format = b'F',
    /// A single record: the mark, which says how far the log is applied.
    Mark = b'M',
    /// A single record: the `CatalogRecord`.
    Catalog = b'C',
    /// A single record: the `Document`.
    Document = b'D',
    /// A single record: the `RunRecord` of the key index's open run.
    OpenRun = b'R',
    /// A single record: the `RetentionRecord`.
    Retention = b'X',
    /// A single record: the `TimeRecord`.
    Times = b'W',
    /// A single record: the `PartialTrimRecord`, while a trim is halfway through a queue.
    PartialTrim = b'Q',
    /// Position: a `KeptRecord`.
    Kept = b'K',
    /// Topic id: when consumers that broadcast were last seen to read it.
    Broadcast = b'B',
    /// Topic id: the `Tally` of its pending messages.
    Tallies = b'P',
    /// Name: a `TopicRecord`.
    Topics = b'T',
    /// Name: a `ConsumerGroupConfig`.
    ConsumerGroups = b'G',
    /// Connection: a `ClientRecord`.
    Clients = b'N',
    /// Topic id, queue: a `QueueRecord`.
    Queues = b'q',
    /// Topic id, queue, page number: slots.
    Pages = b'p',
    /// Entry index: the placements of its messages.
    Placements = b'e',
    /// Topic id, consumer group, queue: an `OffsetRecord`.
    Offsets = b'o',
    /// Topic id, consumer group: how many messages have expired before it consumed them.
    Missed = b'u',
    /// Topic id, consumer group, queue: a `SkipsRecord`.
    Skips = b'z',
    /// Topic id: when a broker that also has the topic, but does not report its readers, was last seen.
    UnknownReaders = b'U',
    /// Name: a `DeletedTopicRecord`.
    DeletedTopics = b'Z',
    /// Name of a deleted topic, consumer group: that group's name.
    FormerReaders = b'f',
    /// Consumer group, topic id, queue: a `LockRecord`.
    Locks = b'l',
    /// Topic id, consumer group, queue, offset: a `LeaseRecord`.
    Leases = b'a',
    /// Topic id, consumer group, time, queue, offset: no value. A lease that waits behind its key has no row.
    Expiries = b'x',
    /// Topic id, consumer group, queue, key: the offset of the key's last unsettled message.
    Keys = b'y',
    /// Topic id, consumer group, attempt: an `AttemptRecord`.
    Attempts = b'm',
    /// Topic id: the queue of its newest lite topic. Topic id, name of a lite topic: a `LiteRecord`.
    LiteTopics = b'i',
    /// Topic id, consumer group, digest of the client id: a `SubscriberRecord`.
    Subscribers = b's',
    /// Topic id, queue of a dead-letter topic: a `RedrivenRecord`.
    Redriven = b'g',
    /// Due time, position: a `TimerRecord`.
    Timers = b't',
    /// Schedule, due time, position: no value. The timers of the first schedule have no row.
    Schedules = b'b',
    /// Consumer group, and as far as they apply topic id and queue: a `JobRecord`.
    Jobs = b'J',
    /// Position: a `HalfRecord`.
    Halves = b'h',
    /// Position of a half that has become a timer, or of a timer that was moved: its due time.
    Decided = b'v',
    /// First position: a `CarriedRecord`.
    Carried = b'w',
    /// Time of the next check, position: no value.
    Checks = b'c',
    /// Topic id: a `DedupRecord`. Topic id, generation, fingerprint: a `SentRecord`.
    Dedup = b'd',
    /// Run number: a `RunRecord`.
    Runs = b'r',
    /// Run number, page number: postings in order of arrival.
    RunPages = b'j',
    /// Run number, bucket: postings.
    RunBuckets = b'k',
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Key(SmallVec<[u8; 24]>);

/// Keys sort as their bytes do. They are so short that a call to `memcmp` would be most of the work.
impl Ord for Key {
    #[inline]
    fn cmp(&self, other: &Self) -> Ordering {
        let (mut own, mut others) = (&self.0[..], &other.0[..]);
        while let Some(((word, rest), (other_word, other_rest))) =
            own.split_first_chunk().zip(others.split_first_chunk())
        {
            if word != other_word {
                return u64::from_be_bytes(*word).cmp(&u64::from_be_bytes(*other_word));
            }
            (own, others) = (rest, other_rest);
        }
        own.iter().cmp(others)
    }
}

impl PartialOrd for Key {
    fn partial_cmp(&self, other: &Self) -> Option<Ordering> {
        Some(self.cmp(other))
    }
}

impl Table {
    pub fn key(self) -> Key {
        Key(SmallVec::from_slice(&[self as u8]))
    }
}

impl Key {
    pub fn u32(mut self, part: u32) -> Self {
        self.0.extend_from_slice(&part.to_be_bytes());
        self
    }

    pub fn u64(mut self, part: u64) -> Self {
        self.0.extend_from_slice(&part.to_be_bytes());
        self
    }

    /// Adds a name and a zero byte. No name contains that byte, so no name's key is a prefix of another's.
    pub fn name(mut self, part: &str) -> Self {
        self.0.extend_from_slice(part.as_bytes());
        self.0.push(0);
        self
    }

    /// The least key that is greater than this one.
    pub fn successor(mut self) -> Self {
        self.0.push(0);
        self
    }

    /// The least key that is greater than all keys with this prefix.
    pub fn prefix_end(&self) -> Self {
        let last = self.0.iter().rposition(|&byte| byte < u8::MAX).expect("a table's letter is below 255");
        let mut end = SmallVec::from_slice(&self.0[..=last]);
        end[last] += 1;
        Self(end)
    }

    /// Reads a 64-bit part, counted from 0. All parts before it must have 64 bits too.
    pub fn u64_at(&self, part: usize) -> Option<u64> {
        self.0.get(1 + 8 * part..)?.first_chunk().copied().map(u64::from_be_bytes)
    }

    /// Reads the position that is the key's first part.
    pub fn position(&self) -> Result<Position, Error> {
        self.u64_at(0).map(Position).ok_or(Error::Damaged("a position is cut short"))
    }

    /// The last `N` bytes of the key.
    pub fn tail<const N: usize>(&self) -> Option<&[u8; N]> {
        self.0.last_chunk()
    }

    /// Reads the name that follows `part` 64-bit parts.
    pub fn name_at(&self, part: usize) -> Option<&str> {
        std::ffi::CStr::from_bytes_until_nul(self.0.get(1 + 8 * part..)?).ok()?.to_str().ok()
    }
}

impl From<&[u8]> for Key {
    fn from(bytes: &[u8]) -> Self {
        Self(SmallVec::from_slice(bytes))
    }
}

impl std::ops::Deref for Key {
    type Target = [u8];

    fn deref(&self) -> &[u8] {
        &self.0
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn keys_sort_as_their_bytes_do() {
        let with =
            |len, part, byte| Key::from(&Vec::from_iter((0..len).map(|at| if at == part { byte } else { 7 }))[..]);
        let keys =
            Vec::from_iter((0..19).flat_map(|len| (0..=len).flat_map(move |at| [0, 255].map(|it| with(len, at, it)))));
        for (one, other) in keys.iter().flat_map(|one| keys.iter().map(move |other| (one, other))) {
            assert_eq!(one.cmp(other), one[..].cmp(&other[..]), "{one:?} and {other:?}");
        }
    }
}
