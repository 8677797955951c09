//! Records which messages were acknowledged and which have been read, at one bit each, so that a loss is noticed.

use std::ops::Range;

#[derive(Default)]
pub struct Ledger {
    acknowledged: Bits,
    read: Bits,
    /// How many messages have been acknowledged and not read yet.
    pub unread: u64,
    pub duplicates: u64,
    /// How many messages were read with another body than was sent.
    pub altered: u64,
}

impl Ledger {
    pub fn acknowledge(&mut self, numbers: Range<u64>) {
        for number in numbers {
            self.acknowledged.insert(number);
            self.unread += u64::from(!self.read.contains(number));
        }
    }

    /// A message may be read before its acknowledgement arrives. Returns whether this is its first reading.
    pub fn read(&mut self, number: u64, is_intact: bool) -> bool {
        self.altered += u64::from(!is_intact);
        if self.read.contains(number) {
            self.duplicates += 1;
            return false;
        }
        self.read.insert(number);
        self.unread -= u64::from(self.acknowledged.contains(number));
        true
    }
}

#[derive(Default)]
struct Bits(Vec<u64>);

impl Bits {
    fn contains(&self, number: u64) -> bool {
        self.0.get((number / 64) as usize).is_some_and(|word| word >> (number % 64) & 1 == 1)
    }

    fn insert(&mut self, number: u64) {
        let word = (number / 64) as usize;
        self.0.resize(self.0.len().max(word + 1), 0);
        self.0[word] |= 1 << (number % 64);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_what_was_acknowledged_is_missed_in_whichever_order_it_is_read() {
        let mut ledger = Ledger::default();
        assert!(ledger.read(64, true) && ledger.read(200, true));
        ledger.acknowledge(62..66);
        assert_eq!(ledger.unread, 3);
        assert!(ledger.read(63, false) && !ledger.read(63, true));
        assert_eq!((ledger.unread, ledger.duplicates, ledger.altered), (2, 1, 1));
    }
}
