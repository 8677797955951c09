//! The command that changes the document of cluster-wide settings.
//!
//! Only its home group edits the document, and each edit raises its version. The other broker groups copy the newest
//! version.

use prost::Message;

use crate::apply::Apply;
use crate::keys::Table;
use crate::outcome::Applied;
use crate::pb::change_document::Change;
use crate::{Done, Effect, Error, Refusal, pb};

const DOCUMENT_LEN_MAX: usize = 4 << 20;

impl Apply<'_> {
    pub fn change_document(&mut self, command: pb::ChangeDocument) -> Applied {
        let old = self.state.catalog().document.clone();
        let version = old.version.saturating_add(1);
        let revision = old.access.as_ref().map_or(0, |access| access.revision);
        let counts = if self.keeps_lineages_apart() { pb::Document::replaces } else { pb::Document::supersedes };
        let document = match command.change.ok_or(Error::UnknownCommand(self.index))? {
            Change::Edit(_) | Change::Access(_) if !old.home.is_empty() && old.home != command.broker_group => {
                return Err(Refusal::NotHome(old.home).into());
            }
            Change::Edit(edit) => edited(pb::Document { version, home: command.broker_group, ..old }, edit),
            Change::Access(access) if access.revision.checked_sub(1) != Some(revision) => {
                return Err(Refusal::AccessChanged.into());
            }
            Change::Access(access) => pb::Document { version, home: command.broker_group, access: Some(access), ..old },
            Change::Home(home) if home != old.home => pb::Document { version, home, ..old },
            Change::Copy(copy) if counts(&copy, &old) => copy,
            Change::Home(_) | Change::Copy(_) => return Ok(Done::Nothing),
        };
        let len = document.encoded_len();
        if len > DOCUMENT_LEN_MAX {
            return Err(Refusal::DocumentTooLarge { len, limit: DOCUMENT_LEN_MAX }.into());
        }
        self.store.put(Table::Document.key(), &document);
        self.state.catalog.write().document = document;
        self.effects.push(Effect::DocumentChanged);
        Ok(Done::Nothing)
    }
}

fn edited(mut document: pb::Document, edit: pb::EditDocument) -> pb::Document {
    let values = &mut document.namespaces.entry(edit.namespace).or_default().values;
    match edit.value {
        Some(value) => values.insert(edit.key, value),
        None => values.remove(&edit.key),
    };
    document.namespaces.retain(|_, namespace| !namespace.values.is_empty());
    document
}
