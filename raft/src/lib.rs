//! A replicated log on openraft.
