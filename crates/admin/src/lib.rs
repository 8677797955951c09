//! The HTTP port: health and status.
