//! Changes that must be written to one group's log, which any node accepts and forwards.
//!
//! A change whose outcome is unknown is never sent again or reported as refused. The document of cluster-wide settings
//! is edited only in its home group, and then copied to the others.

mod lineage;
mod retirement;

use std::collections::BTreeMap;
use std::fmt;
use std::time::Duration;

use ferrymq_model::Excerpt;
use ferrymq_proto::control::change_response::Failure;
use ferrymq_proto::control::{ChangeRequest, ChangeResponse, Nothing};
use futures::{StreamExt, stream};
use tokio::time::{Instant, timeout, timeout_at};
use tonic::Status;

use crate::table::VERSION;
use crate::{Access, Change, ChangeError, Control, Document, EditDocument, Group};

/// How long to wait for a forwarded change. It is longer than a group holds a proposal.
const CALL_TIMEOUT: Duration = Duration::from_secs(4);
/// The most tries of one edit of the users. Each try that fails means that another edit has won.
const EDIT_TRIES: usize = 16;
/// How long to wait for a group that the answer does not depend on. Stock clients wait 3 s.
const OPTIONAL_TIMEOUT: Duration = Duration::from_secs(1);
/// How long to wait for the groups to copy a change to the users, since the answer names each group that has missed it.
/// `mqadmin` waits 5 s.
const ACCESS_TIMEOUT: Duration = Duration::from_secs(3);
const COPIES_AT_ONCE: usize = 16;
const POLL_INTERVAL: Duration = Duration::from_millis(250);

/// The groups that have not confirmed a change to the document, each with the cause. They may have the earlier one.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Unconfirmed(BTreeMap<String, String>);

impl Unconfirmed {
    /// Fails if any group is unconfirmed. A change that takes rights away is no success while a group still grants
    /// them.
    pub fn check(self) -> Result<(), ChangeError> {
        if self.0.is_empty() { Ok(()) } else { Err(ChangeError::Unavailable(self.to_string())) }
    }
}

impl fmt::Display for Unconfirmed {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("the change is made, but")?;
        for (group, cause) in &self.0 {
            write!(f, " group {group} may still honour the earlier users and rules ({cause});")?;
        }
        f.write_str(" a group takes the change by itself once it is in touch, and `ferrymq doctor` says what keeps it")
    }
}

impl Control {
    /// Makes a change in a group, and returns once that has committed it. The routes follow a moment later.
    pub async fn change(&self, group: &str, change: Change) -> Result<(), ChangeError> {
        let concerns_document =
            matches!(change, Change::Edit(_) | Change::Home(_) | Change::Access(_) | Change::Nothing(_));
        let document = concerns_document.then(|| (*self.document()).clone());
        if self.own.as_ref().is_some_and(|own| own.name() == group) {
            return self.change_own(change, document).await;
        }
        let response = self.forward(group, change, document).await?;
        if let Some(document) = response.document {
            self.exchange(group, document)?;
        }
        match response.failure {
            None => Ok(()),
            Some(Failure::Refused(cause)) => Err(ChangeError::Refused(cause)),
            Some(Failure::Unavailable(cause)) => Err(ChangeError::Unavailable(cause)),
        }
    }

    /// Edits the document in its home group. The first edit chooses the home.
    pub async fn edit_document(&self, edit: EditDocument) -> Result<(), ChangeError> {
        self.change_at_home(Change::Edit(edit)).await?;
        self.spread(OPTIONAL_TIMEOUT).await;
        Ok(())
    }

    /// Has `edit` make the next revision of the users and quotas. It runs `edit` again if another revision comes first.
    pub async fn edit_access(
        &self,
        edit: impl Fn(&mut Access) -> Result<(), String>,
    ) -> Result<Unconfirmed, ChangeError> {
        // An older revision might refuse what the newest allows.
        self.read_home().await?;
        let (current, mut result) = (|| self.document().access.clone().unwrap_or_default(), Ok(()));
        for _ in 0..EDIT_TRIES {
            self.refresh();
            let mut access = current();
            let revision = access.revision;
            edit(&mut access).map_err(ChangeError::Refused)?;
            result = self.change_at_home(Change::Access(Access { revision: revision + 1, ..access })).await;
            if !matches!(result, Err(ChangeError::Unavailable(_))) || current().revision == revision {
                break;
            }
        }
        result?;
        Ok(self.spread(ACCESS_TIMEOUT).await)
    }

    /// Has every group store the document, so that one which crashes after the answer does not come back with
    /// earlier users. One that is slow or away copies it later by itself.
    async fn spread(&self, limit: Duration) -> Unconfirmed {
        // A group that is not heard from may be cut off from this node alone, and go on serving its clients.
        let (names, deadline) = (self.expected_groups(), Instant::now() + limit);
        let copies = stream::iter(names).map(|name| async move {
            let copied = timeout_at(deadline, self.change(&name, Change::Nothing(Nothing {}))).await;
            match copied {
                Ok(copied) => copied.err().map(|cause| (name, cause.to_string())),
                Err(_) => Some((name, format!("it has not answered in {limit:?}"))),
            }
        });
        Unconfirmed(copies.buffer_unordered(COPIES_AT_ONCE).filter_map(std::future::ready).collect().await)
    }

    /// Makes the document show every edit that was answered before the call, unless its home is slow or gone.
    pub async fn catch_up_document(&self) {
        _ = timeout(OPTIONAL_TIMEOUT, self.read_home()).await;
    }

    /// Fetches the document from its home. One read runs at a time, and serves all who asked before it began.
    async fn read_home(&self) -> Result<(), ChangeError> {
        let asked_at = Instant::now();
        let mut last = self.last_read.lock().await;
        if let Some((_, result)) = last.as_ref().filter(|(began_at, _)| *began_at > asked_at) {
            return result.clone();
        }
        let began_at = Instant::now();
        let result = self.change_at_home(Change::Nothing(Nothing {})).await;
        last.insert((began_at, result)).1.clone()
    }

    /// Makes the group `to` the document's home. The old home writes the move, so that no edit is lost. With `force`
    /// the new one does, which is for a home that is gone.
    pub async fn move_home(&self, to: &str, force: bool) -> Result<(), ChangeError> {
        self.refresh();
        self.ready_group(to)?;
        let change = Change::Home(to.to_owned());
        if force {
            self.change(to, change).await?;
        } else {
            self.mark_lineage().await?;
            self.change_at_home(change).await?;
        }
        self.spread(OPTIONAL_TIMEOUT).await;
        Ok(())
    }

    async fn change_at_home(&self, change: Change) -> Result<(), ChangeError> {
        self.refresh();
        let mut home = self.home()?;
        let is_read = matches!(change, Change::Nothing(_));
        let mut result = self.change(&home, change.clone()).await;
        // If the answer has shown that the home has moved, the change goes to the new one.
        if (is_read || matches!(result, Err(ChangeError::Unavailable(_)))) && self.home()? != home {
            home = self.home()?;
            result = self.change(&home, change).await;
        }
        result.map_err(|error| match error {
            ChangeError::Unknown(_) if !is_read => error,
            ChangeError::Refused(_) => error,
            ChangeError::Unavailable(cause) | ChangeError::Unknown(cause) => ChangeError::Unavailable(format!(
                "the cluster's settings are changed only in their home group, {home}, but {cause}"
            )),
        })
    }

    fn home(&self) -> Result<String, ChangeError> {
        // Without a home, the first ready group by name is chosen. One that refuses sends comes last, since it may be
        // about to stop.
        let lowest = || {
            let ready = self.groups().into_iter().filter(|(_, group)| group.ready().next().is_some());
            ready.min_by_key(|(_, group)| group.read_only).map(|(name, _)| name)
        };
        let own = || self.own.as_ref().map(|own| own.name().to_owned());
        let home = Some(self.document().home.clone()).filter(|home| !home.is_empty()).or_else(lowest).or_else(own);
        home.ok_or_else(|| ChangeError::Unavailable("no group is ready to keep the cluster's settings".to_owned()))
    }

    /// This node's group, if this node leads it and is ready.
    fn led_group(&self) -> Option<Group> {
        let is_led = |group: &&Group| group.ready().any(|(id, _)| Some(id) == group.leader);
        self.read(|sources| sources.own.values().find(is_led).cloned())
    }

    fn ready_group(&self, name: &str) -> Result<Group, ChangeError> {
        let cause = match self.groups().remove(name) {
            Some(group) if group.ready().next().is_some() => return Ok(group),
            Some(_) => format!("no node of group {name} is ready"),
            None => format!("no node of a group {} is heard from", Excerpt::from(name)),
        };
        Err(ChangeError::Unavailable(cause))
    }

    /// Sends the change to the first node of the group that accepts a connection. It never tries a second after that,
    /// since the first may have made the change.
    async fn forward(
        &self,
        name: &str,
        change: Change,
        document: Option<Document>,
    ) -> Result<ChangeResponse, ChangeError> {
        let group = self.ready_group(name)?;
        let (incarnation, change) = (group.incarnation, Some(change));
        let request = ChangeRequest { version: VERSION, group: name.to_owned(), incarnation, document, change };
        let mut nodes = Vec::from_iter(group.ready());
        nodes.sort_by_key(|(id, _)| Some(*id) != group.leader);
        for (_, node) in &nodes {
            let Ok(mut client) = self.connect(&node.peer_address).await else { continue };
            let unknown = |cause: &str| ChangeError::Unknown(format!("{}: {cause}", node.peer_address));
            let response = timeout(CALL_TIMEOUT, client.change(request)).await.map_err(|_| unknown("no answer"))?;
            return response.map(tonic::Response::into_inner).map_err(|status| unknown(status.message()));
        }
        let addresses = Vec::from_iter(nodes.iter().map(|(_, node)| &*node.peer_address)).join(", ");
        Err(ChangeError::Unavailable(format!("group {name} cannot be reached at {addresses}")))
    }

    pub(crate) async fn answer(&self, request: ChangeRequest) -> Result<ChangeResponse, Status> {
        let ChangeRequest { version, group, incarnation, document, change } = request;
        let concerns_document = document.is_some();
        let is_meant = self.read(|sources| sources.own.get(&group).is_some_and(|own| own.incarnation == incarnation));
        let result = match change.filter(|_| version == VERSION) {
            Some(change) if is_meant => self.change_own(change, document).await,
            Some(_) => Err(ChangeError::Unavailable(format!("a node of another group has the address of {group}"))),
            None => Err(ChangeError::Refused(format!("group {group} runs a release that does not know this change"))),
        };
        let failure = match result {
            Ok(()) => None,
            Err(ChangeError::Refused(cause)) => Some(Failure::Refused(cause)),
            Err(ChangeError::Unavailable(cause)) => Some(Failure::Unavailable(cause)),
            Err(ChangeError::Unknown(cause)) => return Err(Status::unknown(cause)),
        };
        Ok(ChangeResponse { document: concerns_document.then(|| (*self.document()).clone()), failure })
    }

    async fn change_own(&self, change: Change, told: Option<Document>) -> Result<(), ChangeError> {
        let own = self.own.as_ref().ok_or_else(|| ChangeError::Refused("this node has no group".to_owned()))?;
        self.refresh();
        let newest =
            told.map(|told| self.exchange(own.name(), told).map(|()| (*self.document()).clone())).transpose()?;
        let result = own.change(change, newest).await;
        self.refresh();
        result
    }
}
