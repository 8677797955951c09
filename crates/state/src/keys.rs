//! The layout of the index. A key is a table's letter and then its parts; numbers are big-endian, so that they sort.

use std::cmp::Ordering;

use ferrymq_model::Position;
use smallvec::SmallVec;

use crate::Error;

/// x
pub const SLOT_LEN: usize = 28;
/// x
pub const POSTING_LEN: usize = 12;

#[derive(Clone, Copy)]
#[repr(u8)]
pub enum Table {
    /// Nothing more: the format version.
    Format = b'F',
    /// Nothing more: how far the log is applied.
    Mark = b'M',
    /// Nothing more: a `CatalogRecord`.
    Catalog = b'C',
    /// Nothing more: the `Document`.
    Document = b'D',
    /// Nothing more: the `RunRecord` of the open run.
    OpenRun = b'R',
    /// Nothing more: the `RetentionRecord`.
    Retention = b'X',
    /// Nothing more: the `TimeRecord`.
    Times = b'W',
    /// Nothing more: a `PartialTrimRecord`, while there is one.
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
    /// Topic id: when a broker that has it too was last found not to tell who reads it.
    UnknownReaders = b'U',
    /// Name: a `DeletedTopicRecord`.
    DeletedTopics = b'Z',
    /// Name of a deleted topic, consumer group: that group's name.
    FormerReaders = b'f',
    /// Consumer group, topic id, queue: a `LockRecord`.
    Locks = b'l',
    /// Topic id, consumer group, queue, offset: a `LeaseRecord`.
    Leases = b'a',
    /// Topic id, consumer group, time, queue, offset, of each lease that is not waiting for its key: no value.
    Expiries = b'x',
    /// Topic id, consumer group, queue, key: the offset of the key's last unsettled message.
    Keys = b'y',
    /// Topic id, consumer group, attempt: an `AttemptRecord`.
    Attempts = b'm',
    /// Topic id: the queue of its newest lite topic. Then also a lite topic's name: a `LiteRecord`.
    LiteTopics = b'i',
    /// Topic id, consumer group, client id: a `SubscriberRecord`.
    Subscribers = b's',
    /// Topic id, queue, of dead letters: a `RedrivenRecord`.
    Redriven = b'g',
    /// Due time, position: a `TimerRecord`.
    Timers = b't',
    /// Schedule, due time, position, of each timer that is not in the first schedule: no value.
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
    /// Topic id: a `DedupRecord`. Then also generation and fingerprint: a `SentRecord`.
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

/// The order of the bytes. Keys are so short that a call to `memcmp` would be most of the work.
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

    /// Ends with a zero, which no name contains, so that no name is the prefix of another.
    pub fn name(mut self, part: &str) -> Self {
        self.0.extend_from_slice(part.as_bytes());
        self.0.push(0);
        self
    }

    /// The least key that is greater.
    pub fn successor(mut self) -> Self {
        self.0.push(0);
        self
    }

    /// The least key that is greater than all with this prefix.
    pub fn prefix_end(&self) -> Self {
        let last = self.0.iter().rposition(|&byte| byte < u8::MAX).expect("a table's letter is below 255");
        let mut end = SmallVec::from_slice(&self.0[..=last]);
        end[last] += 1;
        Self(end)
    }

    /// The `place`th part of a key that has only 64-bit parts.
    pub fn u64_at(&self, part: usize) -> Option<u64> {
        self.0.get(1 + 8 * part..)?.first_chunk().copied().map(u64::from_be_bytes)
    }

    /// Of a key whose first part is a position.
    pub fn position(&self) -> Result<Position, Error> {
        self.u64_at(0).map(Position).ok_or(Error::Damaged("a position is cut short"))
    }

    /// The last parts of a key, as bytes.
    pub fn tail<const N: usize>(&self) -> Option<&[u8; N]> {
        self.0.last_chunk()
    }

    /// The name that comes after so many 64-bit parts.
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
