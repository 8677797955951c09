//! `ferrymq cluster drain`. It succeeds only when the group's nodes can be stopped without losing a message.

use anyhow::{Context, ensure};
use ferrymq_node::settings::ROUTE_DELAY;
use ferrymq_proto::admin as pb;
use tokio::time::{Instant, sleep_until};

use super::{POLL_PAUSE, Session, poll};
use crate::connection::answer;
use crate::output::{Progress, confirm};

const NAMES_SHOWN_MAX: usize = 5;

impl Session {
    pub(super) async fn drain(&self, force: bool) -> anyhow::Result<()> {
        let name = self.api.describe_group().await?.name;
        let groups = answer(self.api.admin().describe_cluster(pb::Empty {}).await)?.groups;
        let has_successor = groups.iter().any(|group| group.name != name && !group.read_only);
        if !has_successor {
            confirm(&format!("No other group takes sends. Have {name} refuse them too?"), force)?;
        }
        self.set_read_only(true).await?;
        let rerouted_at = Instant::now() + ROUTE_DELAY;
        let unread = poll(5 * POLL_PAUSE, async || {
            let backlog =
                answer(self.api.admin().describe_backlog(pb::GroupRequest { group: self.api.group() }).await)?;
            Ok(left(&backlog).map_or(Ok(backlog.unread_topics), Err))
        });
        let unread = unread.await?;
        ensure!(
            unread.is_empty(),
            "no consumer group reads {}, so the messages there would go with the group; consume them, \
             delete the topics, or have it take sends again with `ferrymq cluster writable`",
            some_of(unread.iter().cloned())
        );
        let cluster = answer(self.api.admin().describe_cluster(pb::Empty {}).await)?;
        ensure!(
            cluster.home.as_ref() != Some(&name) || cluster.groups.len() == 1,
            "{name} is drained, but keeps the cluster-wide settings; run `ferrymq cluster home --group OTHER` before it stops"
        );
        // A producer with an old route tries another group when this one refuses. Once this one has stopped, the first
        // try can use up the whole timeout.
        if has_successor {
            let progress = Progress::new();
            progress.say("waiting for producers to fetch their new routes".to_owned());
            sleep_until(rerouted_at).await;
        }
        if cluster.groups.len() > 1 {
            // The node that is asked may have yet to hear that the group is read-only.
            let request = pb::GroupRequest { group: name.clone() };
            let retired =
                poll(POLL_PAUSE, async || answer(self.api.admin().retire_group(request.clone()).await).map(Ok));
            retired.await.with_context(|| format!("{name} is drained, but would be missed once it stops"))?;
        }
        self.output.tell(format!("Group {name} is drained, and its nodes can be stopped."))
    }
}

fn left(backlog: &pb::Backlog) -> Option<String> {
    let lags = backlog.lags.iter().filter(|lag| lag.unconsumed > 0);
    let lags = lags.map(|lag| format!("{} for {} in {}", lag.unconsumed, lag.consumer_group, lag.topic));
    let pending = [(backlog.timers, "timers"), (backlog.open_transactions, "open transactions")];
    let pending = pending.into_iter().filter(|(count, _)| *count > 0).map(|(count, what)| format!("{count} {what}"));
    Some(some_of(pending.chain(lags))).filter(|left| !left.is_empty()).map(|left| format!("left: {left}"))
}

fn some_of(mut names: impl Iterator<Item = String>) -> String {
    let shown = Vec::from_iter(names.by_ref().take(NAMES_SHOWN_MAX)).join(", ");
    match names.count() {
        0 => shown,
        more => format!("{shown} and {more} more"),
    }
}
