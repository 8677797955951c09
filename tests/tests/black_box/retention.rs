//! What expires, and what does not.
