//! `ferrymq quota`: sets, lists and deletes the rates of topics, consumer groups and users.

use std::array;

use anyhow::ensure;
use clap::Subcommand;
use ferrymq_access::QuotaChange;
use ferrymq_node::settings::parse_size;
use ferrymq_proto::admin as pb;
use serde_json::json;

use crate::connection::answer;
use crate::noun::Noun;
use crate::output::{DRY_RUN, Names, Output, diff, or_dash};

const FLAGS: [&str; 4] = ["produce-messages", "produce-bytes", "consume-messages", "consume-bytes"];

const EXAMPLES: &str = "\
A rate is for one second, on each node, and for each name that matches. Quote a * in the shell.

Examples:
  ferrymq quota set topic:clicks --produce-messages 5000 --produce-bytes 10MiB
  ferrymq quota set group:reports --consume-bytes 20MiB
  ferrymq quota set user:* --produce-messages 1000 --dry-run
  ferrymq quota list
  ferrymq quota delete topic:clicks";

#[derive(Subcommand)]
#[command(after_help = EXAMPLES)]
pub enum Verb {
    /// Set rates. Those that are left out stay as they are, and 0 removes one
    Set {
        /// topic:NAME, group:NAME or user:NAME. A name may end in *
        subject: String,
        #[arg(long, value_name = "COUNT")]
        produce_messages: Option<u64>,
        #[arg(long, value_name = "SIZE", value_parser = parse_size)]
        produce_bytes: Option<usize>,
        #[arg(long, value_name = "COUNT")]
        consume_messages: Option<u64>,
        #[arg(long, value_name = "SIZE", value_parser = parse_size)]
        consume_bytes: Option<usize>,
        /// Only show the difference
        #[arg(long)]
        dry_run: bool,
    },
    /// List the quotas
    List {
        #[command(flatten)]
        names: Names,
    },
    /// Remove all rates of a subject
    Delete { subject: String },
}

pub async fn run(Noun { verb, output, server }: Noun<Verb>) -> anyhow::Result<()> {
    let mut admin = server.connect().await?.admin();
    let all = answer(admin.list_quotas(pb::Empty {}).await)?;
    let (subject, wanted, dry_run) = match verb {
        Verb::List { names } => return list(&all, output, names),
        Verb::Delete { subject } => {
            ensure!(find(&all, &subject).is_some(), "there is no quota for {subject}; see `ferrymq quota list`");
            (subject, [Some(0); 4], false)
        }
        Verb::Set { subject, produce_messages, produce_bytes, consume_messages, consume_bytes, dry_run } => {
            let [produce_bytes, consume_bytes] = [produce_bytes, consume_bytes].map(|bytes| Some(bytes? as u64));
            (subject, [produce_messages, produce_bytes, consume_messages, consume_bytes], dry_run)
        }
    };
    ensure!(wanted != [None; 4], "no rate was given; pass one such as --produce-messages 1000");
    let before = find(&all, &subject).map(rates).unwrap_or_default();
    let after = array::from_fn(|index| wanted[index].or(before[index]).filter(|&rate| rate > 0));
    let named = |rates: [Option<u64>; 4]| array::from_fn::<_, 4, _>(|index| (FLAGS[index], or_dash(rates[index])));
    let changes = diff(named(before), named(after)).join("\n");
    if dry_run {
        QuotaChange { subject: subject.clone(), rates: wanted }.checked_subject().map_err(anyhow::Error::msg)?;
        let value = json!({"before": quota(&subject, before), "after": quota(&subject, after), "dry_run": true});
        return output.show(&value, || format!("{changes}\n{DRY_RUN}").trim_start().to_owned());
    }
    answer(admin.set_quota(quota(&subject, wanted)).await)?;
    output.tell(changes)?;
    list(&answer(admin.list_quotas(pb::Empty {}).await)?, output, Names::default())
}

/// Finds a subject's quota. Its kind may be in upper or lower case, as the server takes it.
fn find<'a>(all: &'a pb::Quotas, subject: &str) -> Option<&'a pb::Quota> {
    let (kind, name) = subject.split_once(':')?;
    all.quotas.iter().find(|quota| quota.subject == format!("{}:{name}", kind.to_lowercase()))
}

fn rates(quota: &pb::Quota) -> [Option<u64>; 4] {
    [quota.produce_messages, quota.produce_bytes, quota.consume_messages, quota.consume_bytes]
}

fn quota(subject: &str, rates: [Option<u64>; 4]) -> pb::Quota {
    let [produce_messages, produce_bytes, consume_messages, consume_bytes] = rates;
    pb::Quota { subject: subject.to_owned(), produce_messages, produce_bytes, consume_messages, consume_bytes }
}

fn list(all: &pb::Quotas, output: Output, names: Names) -> anyhow::Result<()> {
    let rows = all.quotas.iter().map(|quota| {
        let [a, b, c, d] = rates(quota).map(or_dash);
        [quota.subject.clone(), a, b, c, d]
    });
    let head = ["SUBJECT", "PRODUCE MESSAGES/S", "PRODUCE BYTES/S", "CONSUME MESSAGES/S", "CONSUME BYTES/S"];
    output.list(names, all, head, rows, "There are no quotas.")
}
