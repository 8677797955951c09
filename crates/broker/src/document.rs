//! The document of cluster-wide settings.

use ferrymq_proto::document::LINEAGE_LEVEL;
use ferrymq_state::pb;
use ferrymq_state::pb::change_document::Change;
use ferrymq_state::pb::command::Kind;
use tokio::sync::watch;

use crate::{Broker, Error};

impl Broker {
    /// Refused unless this group is the document's home, or the document has none yet.
    pub async fn edit_document(&self, edit: pb::EditDocument) -> Result<(), Error> {
        self.change_document(Change::Edit(edit)).await
    }

    /// Refused like an edit, and unless it is the next revision.
    pub async fn replace_access(&self, access: pb::Access) -> Result<(), Error> {
        self.change_document(Change::Access(access)).await
    }

    /// Any group may name a new home. That makes a new version.
    pub async fn set_home(&self, broker_group: &str) -> Result<(), Error> {
        self.change_document(Change::Home(broker_group.to_owned())).await
    }

    /// Takes another group's document, if it [replaces](pb::Document::replaces) this group's.
    pub async fn adopt_document(&self, document: pb::Document) -> Result<(), Error> {
        let is_wanted = || document.replaces(self.catalog().document());
        if !is_wanted() {
            return Ok(());
        }
        // The log may hold a document of another lineage that this node has yet to replay.
        self.catch_up().await?;
        let is_later = document.supersedes(self.catalog().document());
        match self.replica.level() {
            _ if !is_wanted() => Ok(()),
            // Apply would pass over it without a word.
            level @ ..LINEAGE_LEVEL if !is_later => Err(Error::Level { needed: LINEAGE_LEVEL, level }),
            _ => self.change_document(Change::Copy(document)).await,
        }
    }

    pub fn document_changes(&self) -> watch::Receiver<()> {
        self.signals.document.subscribe()
    }

    async fn change_document(&self, change: Change) -> Result<(), Error> {
        let command = pb::ChangeDocument { broker_group: self.name().to_owned(), change: Some(change) };
        self.propose(Kind::ChangeDocument(command)).await.map(drop)
    }
}
