//! Messages, names, ids and limits.
