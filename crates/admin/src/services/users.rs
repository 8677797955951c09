//! The `Admin` service's calls about users and quotas. The guard makes and audits each edit, and the control plane
//! takes it to the home group. No answer holds a secret.

use ferrymq_access::{Account, QuotaChange, UserEdit};
use ferrymq_control::Control;
use ferrymq_model::access::Actions;
use ferrymq_proto::admin::user_edit;
use ferrymq_proto::{admin as pb, state};
use tonic::Status;

use crate::call::Call;
use crate::error::{changed, status_of};
use crate::local_node::LocalNode;

/// Returns once the node knows what was changed before the call through any node of the cluster.
pub async fn catch_up_with_home(node: &LocalNode) -> Result<(), Status> {
    node.catch_up().await?;
    node.control()?.catch_up_document().await;
    Ok(())
}

pub fn list_users(call: &Call<pb::Empty>) -> Result<pb::Users, Status> {
    let users = call.guard().users(&call.caller).map_err(status_of)?.into_iter().map(|(name, user)| {
        let rules = user.rules.into_iter().map(|state::Rule { resource, actions, deny, sources, fallback }| {
            let actions = Actions(actions).words().into_iter().map(str::to_owned).collect();
            pb::Rule { resource: lowercase_kind(&resource), actions, deny, sources, fallback }
        });
        pb::User { name, admin: user.admin, disabled: user.disabled, rules: rules.collect() }
    });
    Ok(pb::Users { users: users.collect() })
}

/// An edit that takes rights away succeeds only once every group has confirmed it.
pub async fn edit_users(control: &Control, call: &Call<pb::EditUsersRequest>) -> Result<pb::Empty, Status> {
    let edits = call.request.edits.iter().cloned().map(|edit| Ok((edit.name, read_edit(edit.edit)?)));
    let edits = edits.collect::<Result<Vec<_>, String>>().map_err(Status::invalid_argument)?;
    let (record, edit) = call.guard().edit_users(&call.caller, &edits).map_err(status_of)?;
    let revokes_rights = call.guard().revokes_rights(&edits);
    let edited = record.end(control.edit_access(edit).await);
    changed(edited.and_then(|unconfirmed| if revokes_rights { unconfirmed.check() } else { Ok(()) }))
}

pub fn list_quotas(control: &Control) -> pb::Quotas {
    let set = |rate| Some(rate).filter(|&rate| rate > 0);
    let quotas = control.document().access.clone().unwrap_or_default().quotas;
    let quotas = quotas.into_iter().map(|(subject, quota)| pb::Quota {
        subject: lowercase_kind(&subject),
        produce_messages: set(quota.produce_messages),
        produce_bytes: set(quota.produce_bytes),
        consume_messages: set(quota.consume_messages),
        consume_bytes: set(quota.consume_bytes),
    });
    pb::Quotas { quotas: quotas.collect() }
}

pub async fn set_quota(control: &Control, call: &Call<pb::Quota>) -> Result<pb::Empty, Status> {
    let quota = &call.request;
    let rates = [quota.produce_messages, quota.produce_bytes, quota.consume_messages, quota.consume_bytes];
    let change = QuotaChange { subject: quota.subject.clone(), rates };
    let (record, edit) = call.guard().edit_quota(&call.caller, &change).map_err(status_of)?;
    changed(record.end(control.edit_access(edit).await).map(drop))
}

/// Writes a stored pattern such as `Topic:orders` as the commands take it.
fn lowercase_kind(pattern: &str) -> String {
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
