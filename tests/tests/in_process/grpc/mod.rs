//! The calls of `MessagingService`, and pops, which share its leases.

mod bad_requests;
mod leases;
mod lite;
mod missing_topics;
mod pulls;
