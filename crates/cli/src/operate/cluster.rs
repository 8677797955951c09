//! `ferrymq cluster`: members, leaders and groups.

use std::time::Duration;

use anyhow::{Context, bail, ensure};
use clap::Subcommand;
use ferrymq_proto::admin as pb;
use tokio::time::{Instant, sleep, sleep_until};
use tonic::{Code, Response, Status};

use super::calls::{answer, is_refusal};
use super::noun::Noun;
use super::output::{Output, complete, counted};
use super::server::{Admin, Server};
use super::status;
use crate::terminal::{Progress, confirm};
use ferrymq_node::settings::{ROUTE_DELAY, parse_peer};

const POLL_PAUSE: Duration = Duration::from_millis(200);
/// A wait outlasts an election, or a restart of the node that is asked.
const SILENCE_MAX: Duration = Duration::from_secs(30);
const NAMES_SHOWN_MAX: usize = 5;
const PEERS_HINT: &str = "Bring --peers up to date on every member, for its next start.";

pub const EXAMPLES: &str = "\
Examples:
  ferrymq cluster status --server mq-1
  ferrymq cluster add 4=mq-4:10912
  ferrymq cluster add 9=far-away:10912 --non-voter
  ferrymq cluster promote 9
  ferrymq cluster remove 4
  ferrymq cluster replace 2 5=mq-5:10912
  ferrymq cluster transfer 3
  ferrymq cluster confirm-clock --group broker-a
  ferrymq cluster read-only --group broker-b
  ferrymq cluster writable --group broker-b
  ferrymq cluster drain --group broker-b
  ferrymq cluster retire --group broker-b
  ferrymq cluster home --group broker-a
  ferrymq cluster adopt --group broker-b";

pub type Cluster = Noun<Verb>;

#[derive(Subcommand)]
pub enum Verb {
    /// List every group's members, with their roles, lag and troubles
    Status,
    /// Add a member, and wait until it is ready. Start it before or after, on an empty disk
    Add {
        #[arg(value_name = "ID=HOST:PORT", value_parser = parse_peer)]
        member: (u32, String),
        /// It gets every entry, but no write waits for it and it never leads
        #[arg(long)]
        non_voter: bool,
        /// Return once the group has recorded it
        #[arg(long)]
        no_wait: bool,
    },
    /// Make a non-voter a voter
    Promote {
        #[arg(value_name = "ID")]
        node: u32,
    },
    /// Remove a member, running or not
    Remove {
        #[arg(value_name = "ID")]
        node: u32,
        /// Do not ask
        #[arg(long)]
        force: bool,
    },
    /// Add a member, and remove another once the new one is ready
    Replace {
        #[arg(value_name = "OLD_ID")]
        old: u32,
        #[arg(value_name = "ID=HOST:PORT", value_parser = parse_peer)]
        new: (u32, String),
        /// Do not ask
        #[arg(long)]
        force: bool,
    },
    /// Pass leadership to a voter, or to the one that is furthest ahead
    Transfer {
        #[arg(value_name = "ID", value_parser = clap::value_parser!(u32).range(1..))]
        node: Option<u32>,
    },
    /// Have a group go by its nodes' clocks as they are now, after a jump or when its time is ahead of them
    ConfirmClock {
        /// Do not ask
        #[arg(long)]
        force: bool,
    },
    /// Have a group refuse sends, so that producers use the others
    ReadOnly,
    /// Have a group take sends again
    Writable,
    /// Make a group read-only, and wait until producers know that, and nothing is left to consume
    Drain {
        /// Do not ask, even if no other group takes sends
        #[arg(long)]
        force: bool,
    },
    /// Stop missing a group that is gone for good. `drain` does this by itself
    Retire {
        /// Do not ask
        #[arg(long)]
        force: bool,
    },
    /// Make a group the one that keeps the cluster-wide settings
    Home {
        /// Without the old home, which must be gone for good
        #[arg(long)]
        force: bool,
    },
    /// Replace the users, quotas and key-value config that a group has brought along with those of the server
    Adopt {
        /// Do not ask
        #[arg(long)]
        force: bool,
    },
}

struct Session {
    admin: Admin,
    output: Output,
    server: Server,
}

pub async fn run(Noun { verb, output, server }: Cluster) -> anyhow::Result<()> {
    let mut session = Session { admin: server.connect().await?, output, server };
    let group = session.server.group();
    match verb {
        Verb::Status => return complete(&session.status().await?.missing),
        Verb::Add { member, non_voter, no_wait } => {
            session.add(member, non_voter, !no_wait).await.and_then(|()| output.tell(PEERS_HINT))
        }
        Verb::Promote { node } => {
            changed(session.admin.promote_member(pb::MemberRequest { group, node_id: node }).await)?;
            session.wait_for_member(node).await
        }
        Verb::Remove { node, force } => {
            let (member, rest) = session.member(node).await?;
            let voters = rest.members.iter().filter(|other| ["leader", "voter"].contains(&&*other.role)).count();
            let (name, address) = (rest.name, member.address);
            let voters = counted(voters as u64, "voter");
            confirm(&format!("Remove node {node} at {address} from {name}, leaving {voters}?"), force)?;
            session.remove(node).await
        }
        Verb::Replace { old, new, force } => {
            ensure!(
                old != new.0,
                "to replace a node under its own id, start it on an empty disk: it rejoins by itself"
            );
            let (member, rest) = session.member(old).await?;
            ensure!(
                rest.members.iter().all(|other| other.node_id != new.0 || other.role == "joining"),
                "node {} is a member already; to leave the group one member short, run `ferrymq cluster remove {old}`",
                new.0
            );
            confirm(&format!("Replace node {old} at {} in {}?", member.address, rest.name), force)?;
            session.add(new, member.role == "non-voter", true).await?;
            session.remove(old).await
        }
        Verb::Transfer { node } => {
            changed(session.admin.transfer_leadership(pb::MemberRequest { group, node_id: node.unwrap_or(0) }).await)?;
            let has_led = |it: &&pb::Member| it.role == "leader";
            let leader =
                session.wait(|group| group.members.iter().find(has_led).map(|it| it.node_id).ok_or("no leader".into()));
            output.tell(format!("Node {} leads.", leader.await?))
        }
        Verb::ConfirmClock { force } => session.confirm_clock(force).await,
        Verb::ReadOnly => session.set_read_only(true).await,
        Verb::Writable => session.set_read_only(false).await,
        Verb::Drain { force } => session.drain(force).await,
        Verb::Retire { force } => {
            ensure!(!group.is_empty(), "name the group that is gone with --group; see `ferrymq cluster status`");
            let effect = "If it still runs, it goes on honouring users that are deleted";
            confirm(&format!("{effect}. Leave {group} and its messages out of all lags, lists and changes?"), force)?;
            changed(session.admin.retire_group(pb::GroupRequest { group: group.clone() }).await)?;
            output.tell(format!("Group {group} is retired, until it takes sends again."))
        }
        Verb::Adopt { force } => {
            ensure!(!group.is_empty(), "name the group that is to lose its users with --group; see `ferrymq doctor`");
            let host = session.server.host();
            confirm(&format!("Discard the users, quotas and key-value config of {group} for those of {host}?"), force)?;
            changed(session.admin.adopt_group(pb::GroupRequest { group: group.clone() }).await)?;
            output.tell(format!("Group {group} has the cluster's users, quotas and key-value config."))
        }
        Verb::Home { force } => {
            changed(session.admin.move_home(pb::MoveHomeRequest { group, force }).await)?;
            output.tell(format!("Group {} is the home group.", session.server.describe(&mut session.admin).await?.name))
        }
    }?;
    // A script gets what the change has led to.
    if output.json { session.status().await.map(drop) } else { Ok(()) }
}

impl Session {
    async fn status(&mut self) -> anyhow::Result<pb::Cluster> {
        let mut cluster = answer(self.admin.describe_cluster(pb::Empty {}).await)?;
        if self.server.group.is_some() {
            (cluster.groups, cluster.missing) = (vec![self.server.describe(&mut self.admin).await?], Vec::new());
        }
        self.output.show(&cluster, || status::describe(&cluster))?;
        Ok(cluster)
    }

    async fn confirm_clock(&mut self, force: bool) -> anyhow::Result<()> {
        let name = self.server.describe(&mut self.admin).await?.name;
        confirm(&format!("Are the clocks of {name} right? Timers that are due by them fire at once."), force)?;
        let confirmed = answer(self.admin.confirm_clock(pb::GroupRequest { group: self.server.group() }).await)?;
        self.output.tell(match Duration::from_secs(confirmed.rewound_millis.div_ceil(1000)) {
            Duration::ZERO => format!("Group {name} goes by its clocks."),
            rewound => format!(
                "The time of group {name} was brought back by {}. Its nodes start again, which takes a moment.",
                humantime::format_duration(rewound)
            ),
        })
    }

    /// With the rest of its group.
    async fn member(&mut self, node: u32) -> anyhow::Result<(pb::Member, pb::Group)> {
        let mut group = self.server.describe(&mut self.admin).await?;
        match group.members.iter().position(|member| member.node_id == node) {
            Some(place) => Ok((group.members.remove(place), group)),
            None => bail!("node {node} is not a member of {}; see `ferrymq cluster status`", group.name),
        }
    }

    async fn add(&mut self, (node_id, address): (u32, String), non_voter: bool, wait: bool) -> anyhow::Result<()> {
        changed(
            self.admin
                .add_member(pb::AddMemberRequest { group: self.server.group(), node_id, address, non_voter })
                .await,
        )?;
        self.output.tell(format!("Added node {node_id}."))?;
        if wait { self.wait_for_member(node_id).await } else { Ok(()) }
    }

    async fn remove(&mut self, node_id: u32) -> anyhow::Result<()> {
        changed(self.admin.remove_member(pb::MemberRequest { group: self.server.group(), node_id }).await)?;
        self.output.tell(format!("Removed node {node_id}, which can be stopped.\n{PEERS_HINT}"))
    }

    async fn wait_for_member(&mut self, node: u32) -> anyhow::Result<()> {
        let role = self.wait(|group| match group.members.iter().find(|member| member.node_id == node) {
            Some(member) if member.ready && member.role != "joining" => Ok(member.role.clone()),
            Some(member) => Err(format!("node {node}: {}", status::state(member))),
            None => Err(format!("node {node} is not listed")),
        });
        let role = role.await?;
        self.output.tell(format!("Node {node} is ready, as {role}."))
    }

    async fn wait<T>(&mut self, check: impl Fn(&pb::Group) -> Result<T, String>) -> anyhow::Result<T> {
        poll(POLL_PAUSE, async || self.server.describe(&mut self.admin).await.map(|group| check(&group))).await
    }

    async fn set_read_only(&mut self, read_only: bool) -> anyhow::Result<()> {
        answer(self.admin.set_read_only(pb::SetReadOnlyRequest { group: self.server.group(), read_only }).await)?;
        let name = self.server.describe(&mut self.admin).await?.name;
        self.output.tell(format!("Group {name} {} sends.", if read_only { "refuses" } else { "takes" }))
    }

    async fn drain(&mut self, force: bool) -> anyhow::Result<()> {
        let name = self.server.describe(&mut self.admin).await?.name;
        let groups = answer(self.admin.describe_cluster(pb::Empty {}).await)?.groups;
        let has_successor = groups.iter().any(|group| group.name != name && !group.read_only);
        if !has_successor {
            confirm(&format!("No other group takes sends. Have {name} refuse them too?"), force)?;
        }
        self.set_read_only(true).await?;
        let rerouted_at = Instant::now() + ROUTE_DELAY;
        let unread = poll(5 * POLL_PAUSE, async || {
            let backlog = answer(self.admin.describe_backlog(pb::GroupRequest { group: self.server.group() }).await)?;
            Ok(left(&backlog).map_or(Ok(backlog.unread_topics), Err))
        });
        let unread = unread.await?;
        ensure!(
            unread.is_empty(),
            "no consumer group reads {}, so the messages there would go with the group; consume them, \
             delete the topics, or have it take sends again with `ferrymq cluster writable`",
            some_of(unread.iter().cloned())
        );
        let cluster = answer(self.admin.describe_cluster(pb::Empty {}).await)?;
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
            let retired = poll(POLL_PAUSE, async || answer(self.admin.retire_group(request.clone()).await).map(Ok));
            retired.await.with_context(|| format!("{name} is drained, but would be missed once it stops"))?;
        }
        self.output.tell(format!("Group {name} is drained, and its nodes can be stopped."))
    }
}

/// Shows what `look` is waiting for, until it has that. An outer error is a call that has failed.
async fn poll<T>(
    pause: Duration,
    mut look: impl AsyncFnMut() -> anyhow::Result<Result<T, String>>,
) -> anyhow::Result<T> {
    let (progress, mut heard) = (Progress::new(), Instant::now());
    loop {
        match look().await {
            Ok(Ok(found)) => return Ok(found),
            Ok(Err(state)) => {
                progress.say(state);
                heard = Instant::now();
            }
            Err(cause) if heard.elapsed() > SILENCE_MAX => return Err(cause),
            Err(cause) => progress.say(cause.to_string()),
        }
        sleep(pause).await;
    }
}

/// A change is refused because of how the members and groups stand.
fn changed(answered: Result<Response<pb::Empty>, Status>) -> anyhow::Result<()> {
    let is_refused = answered.as_ref().is_err_and(|status| status.code() == Code::InvalidArgument);
    let is_unknown = answered.as_ref().is_err_and(|status| !is_refusal(status));
    match answer(answered) {
        Err(cause) if is_refused => bail!("{cause}; see `ferrymq cluster status`"),
        Err(cause) if is_unknown => bail!("{cause}; `ferrymq cluster status` shows whether it has taken effect"),
        answered => answered.map(drop),
    }
}

fn left(backlog: &pb::Backlog) -> Option<String> {
    let lags = backlog.lags.iter().filter(|lag| lag.unconsumed > 0);
    let lags = lags.map(|lag| format!("{} for {} in {}", lag.unconsumed, lag.consumer_group, lag.topic));
    let parked = [(backlog.timers, "timers"), (backlog.open_transactions, "open transactions")];
    let parked = parked.into_iter().filter(|(count, _)| *count > 0).map(|(count, what)| format!("{count} {what}"));
    Some(some_of(parked.chain(lags))).filter(|left| !left.is_empty()).map(|left| format!("left: {left}"))
}

fn some_of(mut names: impl Iterator<Item = String>) -> String {
    let shown = Vec::from_iter(names.by_ref().take(NAMES_SHOWN_MAX)).join(", ");
    match names.count() {
        0 => shown,
        more => format!("{shown} and {more} more"),
    }
}
