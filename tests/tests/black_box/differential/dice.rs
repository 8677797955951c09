//! Choices that follow from a seed, the same on every machine and with every release of any library.

/// SplitMix64.
pub struct Dice(pub u64);

impl Dice {
    /// From 0 up to `bound`, which is left out.
    pub fn below(&mut self, bound: u64) -> u64 {
        self.0 = self.0.wrapping_add(0x9E37_79B9_7F4A_7C15);
        let mixed = (self.0 ^ self.0 >> 30).wrapping_mul(0xBF58_476D_1CE4_E5B9);
        let mixed = (mixed ^ mixed >> 27).wrapping_mul(0x94D0_49BB_1331_11EB);
        (mixed ^ mixed >> 31) % bound
    }

    pub fn one_in(&mut self, count: u64) -> bool {
        self.below(count) == 0
    }

    pub fn pick<T: Clone>(&mut self, choices: &[T]) -> T {
        choices[self.below(choices.len() as u64) as usize].clone()
    }

    /// Prefers the last ones, which are the newest.
    pub fn recent<T: Clone>(&mut self, choices: &[T]) -> Option<T> {
        let from = if self.one_in(4) { 0 } else { choices.len().saturating_sub(3) };
        (!choices.is_empty()).then(|| self.pick(&choices[from..]))
    }

    pub fn weighted<T: Copy>(&mut self, choices: &[(u64, T)]) -> T {
        let (roll, mut sum) = (self.below(choices.iter().map(|choice| choice.0).sum()), 0);
        let reaches = |choice: &&(u64, T)| {
            sum += choice.0;
            sum > roll
        };
        choices.iter().find(reaches).expect("the roll is below the sum").1
    }
}
