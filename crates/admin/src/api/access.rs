//! The admin API's users and quotas.

use crate::status_of;
use ferrymq_access::{Account, AuditRecord, Caller, Edit, QuotaChange, UserEdit};
use ferrymq_model::access::Actions;
use ferrymq_proto::admin::user_edit;
use ferrymq_proto::{admin as pb, state};
use tonic::{Response, Status};

use super::Parts;
use super::failure::changed;
use super::request::Answer;

impl Parts {
    async fn edit_access(&self, (audit, edit): (AuditRecord, impl Edit), revokes_rights: bool) -> Answer<pb::Empty> {
        let control = self.control()?;
        let edited = audit.end(control.edit_access(edit).await);
        changed(edited.and_then(|unconfirmed| if revokes_rights { unconfirmed.check() } else { Ok(()) }))
    }

    /// So that what was changed just before, through any node of the cluster, shows.
    async fn catch_up_access(&self) -> Result<(), Status> {
        self.catch_up().await?;
        let control = self.control()?;
        control.catch_up_document().await;
        Ok(())
    }

    pub(super) async fn users(&self, caller: &Caller) -> Answer<pb::Users> {
        self.catch_up_access().await?;
        let users = self.options.guard.users(caller).map_err(status_of)?.into_iter().map(|(name, user)| {
            let rules = user.rules.into_iter().map(|state::Rule { resource, actions, deny, sources, fallback }| {
                let actions = Actions(actions).words().into_iter().map(str::to_owned).collect();
                pb::Rule { resource: in_our_words(&resource), actions, deny, sources, fallback }
            });
            pb::User { name, admin: user.admin, disabled: user.disabled, rules: rules.collect() }
        });
        Ok(Response::new(pb::Users { users: users.collect() }))
    }

    pub(super) async fn change_users(&self, caller: &Caller, edits: Vec<pb::UserEdit>) -> Answer<pb::Empty> {
        let edits = edits.into_iter().map(|edit| Ok((edit.name, read_edit(edit.edit)?)));
        let edits = edits.collect::<Result<Vec<_>, String>>().map_err(Status::invalid_argument)?;
        self.catch_up().await?;
        let guard = &self.options.guard;
        self.edit_access(guard.edit_users(caller, &edits).map_err(status_of)?, guard.revokes_rights(&edits)).await
    }

    pub(super) async fn quotas(&self, caller: &Caller) -> Answer<pb::Quotas> {
        self.catch_up_access().await?;
        let set = |rate| Some(rate).filter(|&rate| rate > 0);
        let quotas =
            self.options.guard.list_quotas(caller).map_err(status_of)?.into_iter().map(|(subject, quota)| pb::Quota {
                subject: in_our_words(&subject),
                produce_messages: set(quota.produce_messages),
                produce_bytes: set(quota.produce_bytes),
                consume_messages: set(quota.consume_messages),
                consume_bytes: set(quota.consume_bytes),
            });
        Ok(Response::new(pb::Quotas { quotas: quotas.collect() }))
    }

    pub(super) async fn change_quota(&self, caller: &Caller, quota: pb::Quota) -> Answer<pb::Empty> {
        let rates = [quota.produce_messages, quota.produce_bytes, quota.consume_messages, quota.consume_bytes];
        let change = QuotaChange { subject: quota.subject, rates };
        self.catch_up().await?;
        self.edit_access(self.options.guard.edit_quota(caller, &change).map_err(status_of)?, false).await
    }
}

/// As the commands take it.
fn in_our_words(pattern: &str) -> String {
    pattern.split_once(':').map_or(pattern.to_owned(), |(kind, name)| format!("{}:{name}", kind.to_lowercase()))
}

fn read_edit(edit: Option<user_edit::Edit>) -> Result<UserEdit, String> {
    let account = |pb::Account { secret, admin, disabled }| Account { secret, is_admin: admin, is_disabled: disabled };
    let actions = |rule: &pb::Rule| rule.actions.join(",").parse::<Actions>();
    Ok(match edit.ok_or("an edit is empty, or from a later release")? {
        user_edit::Edit::Create(given) => UserEdit::Create(account(given)),
        user_edit::Edit::Update(given) => UserEdit::Update(account(given)),
        user_edit::Edit::Delete(_) => UserEdit::Delete,
        user_edit::Edit::AddRule(rule) => {
            let (actions, pb::Rule { resource, deny, sources, fallback, .. }) = (actions(&rule)?.0, rule);
            UserEdit::AddRule(state::Rule { resource, actions, deny, sources, fallback })
        }
        user_edit::Edit::Revoke(rule) => {
            UserEdit::Revoke { actions: actions(&rule)?, resource: Some(rule.resource), fallback: None }
        }
    })
}
