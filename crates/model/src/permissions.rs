//! The permissions of a topic. The bits are stored, and are the same as RocketMQ's.

/// What a topic allows, in RocketMQ's bits.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Permissions(pub u32);

impl Permissions {
    /// A send may name the topic as the template of a new one.
    pub const INHERIT: Self = Self(1);
    pub const WRITE: Self = Self(2);
    pub const READ: Self = Self(4);
    pub const READ_WRITE: Self = Self(6);
    pub const ALL: Self = Self(7);

    pub fn allow(self, wanted: Self) -> bool {
        self.0 & wanted.0 == wanted.0
    }

    #[must_use]
    pub fn without(self, removed: Self) -> Self {
        Self(self.0 & !removed.0)
    }
}
