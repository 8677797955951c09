//! What a gRPC client's bytes pass before they are trusted to a library. It does no I/O, and so can be fuzzed.

mod authority;
mod compression;
mod shape;

pub use authority::{HEADERS_LEN_MAX, Rewriter};
pub use compression::{gzip, inflate, zlib};
pub use shape::check_send;
