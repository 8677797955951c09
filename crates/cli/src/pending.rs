//! What `timer list` and `transaction list` share. Both list pending messages, which are stored but in no queue yet.

use clap::Args;
use ferrymq_admin::PENDING_MAX;
use ferrymq_proto::admin as pb;

use crate::connection::Api;
use crate::output::{Names, note};

#[derive(Args)]
pub struct List {
    /// Only those for this topic
    #[arg(long)]
    topic: Option<String>,
    /// Show at most this many
    #[arg(long, value_name = "COUNT", default_value_t = 100)]
    #[arg(value_parser = clap::value_parser!(u32).range(1..=PENDING_MAX as i64))]
    limit: u32,
    #[command(flatten)]
    pub names: Names,
}

impl List {
    pub fn request(&self, api: &Api) -> pb::PendingRequest {
        pb::PendingRequest { group: api.group(), topic: self.topic.clone().unwrap_or_default(), limit: self.limit }
    }

    /// Says so if the limit has cut the list short.
    pub fn note_rest(&self, shown: usize, total: u64) {
        if shown >= self.limit as usize && total > shown as u64 {
            note(&format!("These are the first {shown}, and all topics together have {total}; --limit shows more."));
        }
    }
}
