//! A planned stop, from the signal until the clients are gone.
//!
//! The node is unready from the signal on, and so out of the routes. It serves on only while that helps a client, and
//! never for longer than `drain_timeout`.

use std::pin::pin;
use std::time::Duration;

use ferrymq_net::Listener;
use ferrymq_raft::{MemberStatus, Role};
use futures::future::{join, join_all, maybe_done};
use tokio::time::{Instant, sleep, timeout, timeout_at};

use super::Frontend;

/// The time that is kept back from `drain_timeout` for moving the clients off, however long the delays are.
const MOVE_TIME_MIN: Duration = Duration::from_secs(3);
/// How long the hand-over and the requests in flight get where clients have no other node to go to.
const LAST_ANSWERS: Duration = Duration::from_millis(500);
/// How often the members are asked while the control plane knows of no other ready node.
const POLL_INTERVAL: Duration = Duration::from_millis(250);

impl Frontend {
    pub(super) async fn drain(&self) {
        let (start, limit) = (Instant::now(), self.settings.drain_timeout);
        let mut handed_over = pin!(maybe_done(self.supervisor.replica.retire()));
        self.control.refresh();
        let part = async {
            let delays = self.listeners.iter().zip(&self.settings.listeners);
            let delays = delays.map(|(listener, settings)| self.linger(listener, start, settings.drain_delay));
            _ = timeout(limit.saturating_sub(MOVE_TIME_MIN), join_all(delays)).await;
            self.move_clients_off().await;
        };
        tokio::select! {
            _ = join(&mut handed_over, timeout(limit, part)) => {}
            () = self.left_alone() => {
                _ = timeout(LAST_ANSWERS, join(&mut handed_over, self.move_clients_off())).await;
            }
        }
        let connections: usize = self.listeners.iter().map(|it| it.remoting_clients.len() + it.sdk_clients.len()).sum();
        if connections > 0 {
            tracing::info!(connections, "closing the connections that are left");
        }
        self.shutdown.drain.cancel();
        self.shutdown.close.cancel();
    }

    /// Waits while a client that lost its connection could dial this node again.
    async fn linger(&self, listener: &Listener, start: Instant, delay: Duration) {
        if listener.has_group_address {
            _ = timeout_at(start + delay, emptied(listener)).await;
        } else if let Some(master_at) = self.own.master_at() {
            // The SDKs have the other nodes in their routes, and remoting clients send only to id 0.
            _ = timeout_at(master_at + delay, listener.remoting_clients.wait()).await;
        }
    }

    async fn move_clients_off(&self) {
        self.supervisor.drain();
        self.shutdown.drain.cancel();
        join_all(self.listeners.iter().map(|listener| emptied(listener))).await;
    }

    /// Returns once this node can serve no longer, or no other can take its clients.
    async fn left_alone(&self) {
        let (mut table, mut readiness) = (self.control.changes(), self.supervisor.broker.readiness());
        let is_other = |node| node != self.settings.node_id;
        let is_listed = |group: &ferrymq_control::Group| group.ready().any(|(node, _)| is_other(node));
        let is_successor = |member: &MemberStatus| {
            is_other(member.node_id) && member.is_ready && matches!(member.role, Role::Leader | Role::Voter)
        };
        let alone = async {
            loop {
                if self.control.groups().get(self.supervisor.broker.name()).is_some_and(is_listed) {
                    // The sender lives as long as `self`, so the wait does not fail.
                    _ = table.changed().await;
                // The table lacks a node whose stream has yet to open, or has broken, so the members have the last word.
                } else if self.supervisor.replica.local().poll_members().await.iter().any(is_successor) {
                    sleep(POLL_INTERVAL).await;
                } else {
                    return;
                }
            }
        };
        tokio::select! {
            () = alone => {}
            _ = readiness.wait_for(|&ready| !ready) => {}
        }
    }
}

async fn emptied(listener: &Listener) {
    join(listener.remoting_clients.wait(), listener.sdk_clients.wait()).await;
}
