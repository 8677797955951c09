//! The crate's tests, in one binary so that they link once.

mod bodies;
mod calls;
mod codec;
mod flow;
mod json_header;
mod lifetime;
mod limits;
mod loopback;
mod records;
mod seeded;
mod stalls;
mod tls;
