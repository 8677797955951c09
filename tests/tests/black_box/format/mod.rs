//! Data directories that earlier releases have written. Every later release must open them, so an archive here is
//! never replaced, and its test is never removed. `make freeze-format` writes the next one.

mod version_1;
