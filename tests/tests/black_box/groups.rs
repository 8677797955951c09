//! A cluster of several groups.
