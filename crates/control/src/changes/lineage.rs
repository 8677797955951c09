//! Keeps documents of different lineages apart, until an operator has one replace the other.
//!
//! A lineage is the series of versions of one cluster's document. A group that comes from another cluster must never
//! bring its users into this one.

use std::convert::Infallible;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use ferrymq_proto::control::Nothing;
use tokio::sync::watch;
use tokio::time::sleep;

use super::{ACCESS_TIMEOUT, POLL_INTERVAL};
use crate::sources::Sources;
use crate::{Change, ChangeError, Control, Document};

impl Control {
    /// Has a group discard its document of another lineage, and take this node's.
    pub async fn adopt_group(&self, name: &str) -> Result<(), ChangeError> {
        self.refresh();
        // An empty document agrees with any, so the group answers with its own.
        let response = self.forward(name, Change::Nothing(Nothing {}), Some(Document::default())).await?;
        let theirs = response.document.unwrap_or_default();
        if !self.document().agrees_with(&theirs) {
            self.change_at_home(Change::Edit(theirs.heading().absorption())).await?;
        }
        let mut unconfirmed = self.spread(ACCESS_TIMEOUT).await;
        unconfirmed.0.retain(|group, _| group == name);
        unconfirmed.check()
    }

    /// Takes in the document from the other end of a change to `group`. It refuses one of another lineage, so that no
    /// change crosses between them.
    pub(super) fn exchange(&self, group: &str, told: Document) -> Result<(), ChangeError> {
        let told = Arc::new(told);
        self.offer_document(told.clone());
        let refusal = || ChangeError::Refused(format!("group {group} has users and settings of its own"));
        self.document().agrees_with(&told).then_some(()).ok_or_else(refusal)
    }

    /// Gives the document a lineage if it has none, and begins a document if there is none. Without a lineage, a group
    /// that misses a move of the home would take later versions for another cluster's.
    pub(super) async fn mark_lineage(&self) -> Result<(), ChangeError> {
        if self.document().heading().lineage.is_some() {
            return Ok(());
        }
        self.read_home().await?;
        if self.document().heading().lineage.is_some() {
            return Ok(());
        }
        // The home's incarnation serves as the lineage, so two leaders that both do this write the same.
        let incarnation = self.ready_group(&self.home()?)?.incarnation;
        self.change_at_home(Change::Edit(Document::marking(incarnation))).await
    }

    /// Sees to it that a document whose home is the own group gets a lineage.
    pub(crate) async fn keep_own_lineage(&self) -> Infallible {
        let Some(own) = &self.own else { return std::future::pending().await };
        let (mut seen, mut is_to_mark) = (Arc::default(), false);
        loop {
            sleep(POLL_INTERVAL).await;
            let document = self.document();
            if !Arc::ptr_eq(&document, &seen) {
                is_to_mark = document.home == own.name() && document.heading().lineage.is_none();
                seen = document;
            }
            // A cluster without a document would take that of any group that is attached, and let its users in.
            let is_bare = own.has_admin_key() && seen.version == 0 && self.read(Sources::is_settled);
            if (is_to_mark || is_bare)
                && self.led_group().is_some()
                && let Err(cause) = self.mark_lineage().await
            {
                is_to_mark &= !matches!(cause, ChangeError::Refused(_));
                tracing::debug!(%cause, "cannot begin the cluster's settings; trying again");
            }
        }
    }

    /// Compares the document that one stream has last `told` with the node's own, whenever either changes. A document
    /// that was turned down may count later, and the stream would not send it again.
    pub(crate) async fn keep_comparing(
        &self,
        told: &watch::Sender<Arc<Document>>,
        is_foreign: &AtomicBool,
    ) -> Infallible {
        let (mut changes, mut received, mut compared) = (self.changes(), told.subscribe(), None);
        loop {
            let theirs = received.borrow_and_update().clone();
            if theirs.version > 0 && compared.as_ref().is_none_or(|it| !Arc::ptr_eq(it, &self.document())) {
                self.offer_document(theirs.clone());
                let own = self.document();
                let differs = !own.agrees_with(&theirs);
                if is_foreign.swap(differs, Ordering::Relaxed) != differs {
                    self.changed.send_replace(());
                }
                // Most streams report the same document, so they share one copy of it.
                told.send_if_modified(|told| {
                    if *told == own {
                        *told = own.clone();
                    }
                    false
                });
                compared = Some(own);
            }
            // The senders outlive this future, so no wait fails.
            tokio::select! {
                _ = changes.changed() => {}
                _ = received.changed() => compared = None,
            }
        }
    }
}
