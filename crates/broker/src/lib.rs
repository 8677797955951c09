//! The protocol-free broker API.
