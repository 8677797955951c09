//! Checksummed segment files behind a file-system trait.
