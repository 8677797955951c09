//! Chooses the connections that a reply is pushed to.

use std::collections::BTreeSet;

use crate::Refusal;
use crate::apply::Apply;
use crate::pb::ConnectionId;

/// How long a client may take to move to another node. It is longer than the leader needs to detach the clients of a
/// dead node.
const MOVE_MILLIS: u64 = 10_000;

impl Apply<'_> {
    /// Finds the requester's connections for each user that claims its client id. Any user can claim any id, so none
    /// may displace another's, and the node later pushes only to those who are entitled.
    pub fn requester(&self, client_id: &str) -> Result<Vec<ConnectionId>, Refusal> {
        let users = {
            let roster = self.state.roster();
            BTreeSet::from_iter(
                roster.connections_of(client_id).filter_map(|id| Some(roster.attached(id)?.user.clone())),
            )
        };
        let connections = Vec::from_iter(users.iter().flat_map(|user| self.connections_as(user, client_id)));
        if connections.is_empty() { Err(Refusal::NotConnected(client_id.to_owned())) } else { Ok(connections) }
    }

    /// The newest connection on which the client has given its id in a heartbeat.
    ///
    /// A connection that has only sent a request may be that of a service which passes the request on, so it never
    /// displaces the other. But it may also be the client itself, fresh from a node that has died. Until that would
    /// have been noticed, both get the reply.
    fn connections_as(&self, user: &str, client_id: &str) -> Vec<ConnectionId> {
        let roster = self.state.roster();
        let newest = |provisional| {
            let is_wanted = |&id: &_| {
                roster.attached(id).is_some_and(|client| client.provisional == provisional && client.user == user)
            };
            let connections = roster.connections_of(client_id).filter(is_wanted);
            connections.filter_map(|id| Some((roster.get(id)?.since_millis, id))).max()
        };
        match (newest(false), newest(true)) {
            (None, None) => Vec::new(),
            (Some((known_since, known)), Some((since, new)))
                if since > known_since
                    && self.now.0 < since.saturating_add(MOVE_MILLIS)
                    && (new.replica, new.boot) != (known.replica, known.boot) =>
            {
                vec![known, new]
            }
            (Some((_, only)), _) | (None, Some((_, only))) => vec![only],
        }
    }
}
