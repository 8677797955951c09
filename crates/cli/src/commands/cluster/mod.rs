//! `ferrymq cluster`: shows and changes members, leaders and groups.
//!
//! A change is sent once. If its outcome is unknown, the error says so, and says how to find out.

mod drain;
mod status;

use std::time::Duration;

use anyhow::{bail, ensure};
use clap::{Args, Subcommand};
use ferrymq_node::settings::parse_peer;
use ferrymq_proto::admin as pb;
use tokio::time::{Instant, sleep};
use tonic::{Code, Response, Status};

use crate::connection::{Api, answer, is_refusal};
use crate::noun::Noun;
use crate::output::{Output, Progress, complete, confirm, counted};

const POLL_PAUSE: Duration = Duration::from_millis(200);
/// How long a wait goes on while its calls fail. This outlasts an election, or a restart of the node that is asked.
const SILENCE_MAX: Duration = Duration::from_secs(30);
const PEERS_HINT: &str = "Bring --peers up to date on every member, for its next start.";

const EXAMPLES: &str = "\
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

#[derive(Subcommand)]
#[command(after_help = EXAMPLES)]
pub enum Verb {
    /// List every group's members, with their roles, lag and troubles
    Status,
    /// Add a member, and wait until it is ready. Start it before or after, on an empty disk
    Add {
        #[arg(value_name = "ID=HOST:PORT", value_parser = parse_peer)]
        member: (u32, String),
        /// Add it as a non-voter, which gets every entry, but never leads and holds up no write
        #[arg(long)]
        non_voter: bool,
        /// Return once the group has recorded the member, without waiting until it is ready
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
        /// Do not ask for confirmation
        #[arg(long)]
        force: bool,
    },
    /// Add a member, and remove another once the new one is ready
    Replace {
        #[arg(value_name = "OLD_ID")]
        old: u32,
        #[arg(value_name = "ID=HOST:PORT", value_parser = parse_peer)]
        new: (u32, String),
        /// Do not ask for confirmation
        #[arg(long)]
        force: bool,
    },
    /// Pass leadership to a voter, or to the one that is furthest ahead
    Transfer {
        #[arg(value_name = "ID", value_parser = clap::value_parser!(u32).range(1..))]
        node: Option<u32>,
    },
    /// Have a group go by its nodes' clocks as they are now, after a jump or when its time is ahead of them
    ConfirmClock(Force),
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
    /// Stop expecting answers from a group that is gone for good. `drain` does this by itself
    Retire(Force),
    /// Make a group the one that keeps the cluster-wide settings
    Home {
        /// Move it without asking the old home group, which must be gone for good
        #[arg(long)]
        force: bool,
    },
    /// Replace the users, quotas and key-value config that a group has brought along with those of the server
    Adopt(Force),
}

#[derive(Args)]
pub struct Force {
    /// Do not ask for confirmation
    #[arg(long)]
    force: bool,
}

struct Session {
    api: Api,
    output: Output,
}

pub async fn run(Noun { verb, output, server }: Noun<Verb>) -> anyhow::Result<()> {
    let session = Session { api: server.connect().await?, output };
    let group = server.group();
    match verb {
        Verb::Status => return complete(&session.status().await?.missing),
        Verb::Add { member, non_voter, no_wait } => {
            session.add(member, non_voter, !no_wait).await.and_then(|()| output.tell(PEERS_HINT))
        }
        Verb::Promote { node } => {
            changed(session.api.admin().promote_member(pb::MemberRequest { group, node_id: node }).await)?;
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
            let request = pb::MemberRequest { group, node_id: node.unwrap_or(0) };
            changed(session.api.admin().transfer_leadership(request).await)?;
            let has_led = |it: &&pb::Member| it.role == "leader";
            let leader =
                session.wait(|group| group.members.iter().find(has_led).map(|it| it.node_id).ok_or("no leader".into()));
            output.tell(format!("Node {} leads.", leader.await?))
        }
        Verb::ConfirmClock(Force { force }) => session.confirm_clock(force).await,
        Verb::ReadOnly => session.set_read_only(true).await,
        Verb::Writable => session.set_read_only(false).await,
        Verb::Drain { force } => session.drain(force).await,
        Verb::Retire(Force { force }) => {
            ensure!(!group.is_empty(), "name the group that is gone with --group; see `ferrymq cluster status`");
            let effect = "If it still runs, it goes on honouring users that are deleted";
            confirm(&format!("{effect}. Leave {group} and its messages out of all lags, lists and changes?"), force)?;
            changed(session.api.admin().retire_group(pb::GroupRequest { group: group.clone() }).await)?;
            output.tell(format!("Group {group} is retired, until it takes sends again."))
        }
        Verb::Adopt(Force { force }) => {
            ensure!(!group.is_empty(), "name the group that is to lose its users with --group; see `ferrymq doctor`");
            let host = server.host();
            confirm(&format!("Discard the users, quotas and key-value config of {group} for those of {host}?"), force)?;
            changed(session.api.admin().adopt_group(pb::GroupRequest { group: group.clone() }).await)?;
            output.tell(format!("Group {group} has the cluster's users, quotas and key-value config."))
        }
        Verb::Home { force } => {
            changed(session.api.admin().move_home(pb::MoveHomeRequest { group, force }).await)?;
            output.tell(format!("Group {} is the home group.", session.api.describe_group().await?.name))
        }
    }?;
    // With --json, the result is the status of the cluster after the change.
    if output.json { session.status().await.map(drop) } else { Ok(()) }
}

impl Session {
    async fn status(&self) -> anyhow::Result<pb::Cluster> {
        let mut cluster = answer(self.api.admin().describe_cluster(pb::Empty {}).await)?;
        if !self.api.group().is_empty() {
            (cluster.groups, cluster.missing) = (vec![self.api.describe_group().await?], Vec::new());
        }
        self.output.show(&cluster, || status::describe(&cluster))?;
        Ok(cluster)
    }

    async fn confirm_clock(&self, force: bool) -> anyhow::Result<()> {
        let name = self.api.describe_group().await?.name;
        confirm(&format!("Are the clocks of {name} right? Timers that are due by them fire at once."), force)?;
        let confirmed = answer(self.api.admin().confirm_clock(pb::GroupRequest { group: self.api.group() }).await)?;
        self.output.tell(match Duration::from_secs(confirmed.rewound_millis.div_ceil(1000)) {
            Duration::ZERO => format!("Group {name} goes by its clocks."),
            rewound => format!(
                "The time of group {name} was brought back by {}. Its nodes start again, which takes a moment.",
                humantime::format_duration(rewound)
            ),
        })
    }

    /// Returns a member, and its group without it.
    async fn member(&self, node: u32) -> anyhow::Result<(pb::Member, pb::Group)> {
        let mut group = self.api.describe_group().await?;
        match group.members.iter().position(|member| member.node_id == node) {
            Some(index) => Ok((group.members.remove(index), group)),
            None => bail!("node {node} is not a member of {}; see `ferrymq cluster status`", group.name),
        }
    }

    async fn add(&self, (node_id, address): (u32, String), non_voter: bool, wait: bool) -> anyhow::Result<()> {
        let request = pb::AddMemberRequest { group: self.api.group(), node_id, address, non_voter };
        changed(self.api.admin().add_member(request).await)?;
        self.output.tell(format!("Added node {node_id}."))?;
        if wait { self.wait_for_member(node_id).await } else { Ok(()) }
    }

    async fn remove(&self, node_id: u32) -> anyhow::Result<()> {
        changed(self.api.admin().remove_member(pb::MemberRequest { group: self.api.group(), node_id }).await)?;
        self.output.tell(format!("Removed node {node_id}, which can be stopped.\n{PEERS_HINT}"))
    }

    async fn wait_for_member(&self, node: u32) -> anyhow::Result<()> {
        let role = self.wait(|group| match group.members.iter().find(|member| member.node_id == node) {
            Some(member) if member.ready && member.role != "joining" => Ok(member.role.clone()),
            Some(member) => Err(format!("node {node}: {}", status::state(member))),
            None => Err(format!("node {node} is not listed")),
        });
        let role = role.await?;
        self.output.tell(format!("Node {node} is ready, as {role}."))
    }

    async fn wait<T>(&self, check: impl Fn(&pb::Group) -> Result<T, String>) -> anyhow::Result<T> {
        poll(POLL_PAUSE, async || self.api.describe_group().await.map(|group| check(&group))).await
    }

    async fn set_read_only(&self, read_only: bool) -> anyhow::Result<()> {
        answer(self.api.admin().set_read_only(pb::SetReadOnlyRequest { group: self.api.group(), read_only }).await)?;
        let name = self.api.describe_group().await?.name;
        self.output.tell(format!("Group {name} {} sends.", if read_only { "refuses" } else { "takes" }))
    }
}

/// Calls `look` until it has a result. Its inner error says what it waits for, and its outer error is a failed call.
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

/// Reads the answer to a change of members or groups. An error points to `ferrymq cluster status`.
fn changed(answered: Result<Response<pb::Empty>, Status>) -> anyhow::Result<()> {
    let is_refused = answered.as_ref().is_err_and(|status| status.code() == Code::InvalidArgument);
    let is_unknown = answered.as_ref().is_err_and(|status| !is_refusal(status));
    match answer(answered) {
        Err(cause) if is_refused => bail!("{cause}; see `ferrymq cluster status`"),
        Err(cause) if is_unknown => bail!("{cause}; `ferrymq cluster status` shows whether it has taken effect"),
        answered => answered.map(drop),
    }
}
