//! The retirement of a group. No node can tell a group that was stopped for good from one that has failed, so an
//! operator says which it is.

use std::convert::Infallible;

use ferrymq_model::Excerpt;
use tokio::time::sleep;

use super::POLL_INTERVAL;
use crate::{Change, ChangeError, Control, Document};

impl Control {
    /// Records that the group has left, so that it is not reported as missing while it is silent.
    pub async fn retire_group(&self, name: &str) -> Result<(), ChangeError> {
        let refused = |cause: String| Err(ChangeError::Refused(cause));
        if !self.expected_groups().contains(name) && !self.document().has_retired(name) {
            return refused(format!("there is no group {}", Excerpt::from(name)));
        }
        if self.groups().get(name).is_some_and(|group| !group.read_only) {
            return refused(format!("group {name} runs and takes sends, so take it out with `ferrymq cluster drain`"));
        }
        if self.home()? == name {
            return refused(format!(
                "group {name} keeps the cluster-wide settings, so first run `ferrymq cluster home --group OTHER`, \
                 with --force if it has stopped"
            ));
        }
        self.edit_document(Document::retirement(name, true)).await
    }

    /// Ends the own group's retirement once it takes sends again, since it then holds messages that users need.
    pub(crate) async fn keep_rejoining(&self) -> Infallible {
        let Some(own) = &self.own else { return std::future::pending().await };
        loop {
            sleep(POLL_INTERVAL).await;
            if self.document().has_retired(own.name()) && self.led_group().is_some_and(|group| !group.read_only) {
                match self.change_at_home(Change::Edit(Document::retirement(own.name(), false))).await {
                    Ok(()) => tracing::info!("this group takes sends again, so it is no longer retired"),
                    Err(cause) => tracing::debug!(%cause, "cannot end this group's retirement; trying again"),
                }
            }
        }
    }
}
