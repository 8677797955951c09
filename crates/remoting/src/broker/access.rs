//! Translates `mqadmin`'s user and ACL commands. It repeats each on every broker, so a repeat has to succeed.

use std::sync::Arc;

use ferrymq_access::{Account, Caller, UserEdit};
use ferrymq_broker::pb;
use ferrymq_model::Excerpt;
use ferrymq_model::access::Actions;
use ferrymq_wire::body::{Acl, AclEntry, AclPolicy, JsonBody, UserInfo};
use ferrymq_wire::{Frame, request, response};

use super::Edge;
use crate::failure::{Failure, Result};
use crate::handlers::Source;

const SUBJECT_PREFIX: &str = "User:";
/// Each pair has the word for false, and then that for true.
const IS_ADMIN: [&str; 2] = ["Normal", "Super"];
const IS_DISABLED: [&str; 2] = ["enable", "disable"];
const IS_FALLBACK: [&str; 2] = ["Custom", "Default"];
const DENIES: [&str; 2] = ["Allow", "Deny"];

fn read(words: [&str; 2], given: Option<&str>) -> Result<Option<bool>> {
    let Some(given) = given.map(str::trim).filter(|given| !given.is_empty()) else { return Ok(None) };
    let index = words.iter().position(|word| word.eq_ignore_ascii_case(given));
    let neither =
        || Failure::invalid(format_args!("{} is neither {} nor {}", Excerpt::from(given), words[0], words[1]));
    Ok(Some(index.ok_or_else(neither)? == 1))
}

fn write(words: [&str; 2], value: bool) -> String {
    words[usize::from(value)].to_owned()
}

fn subject(request: &Frame) -> Result<String> {
    let subject: String = request.fields.require("subject")?;
    let name = subject.split_at_checked(SUBJECT_PREFIX.len()).filter(|(it, _)| it.eq_ignore_ascii_case(SUBJECT_PREFIX));
    let other = || Failure::invalid(format_args!("the subject {} is not User:NAME", Excerpt::from(&*subject)));
    Ok(name.ok_or_else(other)?.1.to_owned())
}

async fn edit(edge: &Edge, caller: &Caller, name: &str, edits: Vec<UserEdit>) -> Result<Frame> {
    let (guard, edits) = (&edge.guard, Vec::from_iter(edits.into_iter().map(|edit| (name.to_owned(), edit))));
    edge.broker.catch_up().await?;
    let (audit, edit) = guard.edit_users(caller, &edits)?;
    let revokes_rights = guard.revokes_rights(&edits);
    let unconfirmed = audit.end(edge.control.edit_access(edit).await)?;
    if revokes_rights {
        unconfirmed.check()?;
    }
    Ok(Frame::success())
}

pub(super) async fn edit_user(edge: Arc<Edge>, Source { caller, .. }: Source, request: Frame) -> Result<Frame> {
    let name: String = request.fields.require("username")?;
    if request.code == request::AUTH_DELETE_USER {
        return edit(&edge, &caller, &name, vec![UserEdit::Delete]).await;
    }
    let given = UserInfo::decode(&request.body)?;
    let account = Account {
        is_admin: read(IS_ADMIN, given.user_type.as_deref())?,
        is_disabled: read(IS_DISABLED, given.user_status.as_deref())?,
        secret: given.password.filter(|secret| !secret.is_empty()),
    };
    let kind = if request.code == request::AUTH_CREATE_USER { UserEdit::Create } else { UserEdit::Update };
    edit(&edge, &caller, &name, vec![kind(account)]).await
}

/// As in RocketMQ, an entry replaces what its policy had for that resource.
pub(super) async fn edit_acl(edge: Arc<Edge>, Source { caller, .. }: Source, request: Frame) -> Result<Frame> {
    let (name, actions) = (subject(&request)?, Actions::ALL);
    if request.code == request::AUTH_DELETE_ACL {
        let resource: Option<String> = request.fields.optional("resource")?;
        let fallback = read(IS_FALLBACK, request.fields.get("policyType"))?.or(resource.as_ref().map(|_| false));
        return edit(&edge, &caller, &name, vec![UserEdit::Revoke { resource, actions, fallback }]).await;
    }
    let (mut edits, mut additions) = (Vec::new(), Vec::new());
    for policy in Acl::decode(&request.body)?.policies {
        let fallback = read(IS_FALLBACK, policy.policy_type.as_deref())?.unwrap_or(false);
        for AclEntry { resource, actions: words, source_ips, decision } in policy.entries {
            edits.push(UserEdit::Revoke { resource: Some(resource.clone()), actions, fallback: Some(fallback) });
            additions.push(UserEdit::AddRule(pb::Rule {
                resource,
                actions: words.join(",").parse::<Actions>().map_err(Failure::invalid)?.0,
                deny: read(DENIES, Some(&decision))?.ok_or_else(|| Failure::invalid("an entry has no decision"))?,
                sources: source_ips,
                fallback,
            }));
        }
    }
    if additions.is_empty() {
        return Err(Failure::invalid("the ACL has no entries"));
    }
    edits.extend(additions);
    edit(&edge, &caller, &name, edits).await
}

/// Returns the user that is named, or else those whose name holds the filter.
async fn select(
    edge: &Edge,
    caller: &Caller,
    name: Option<String>,
    filter: Option<&str>,
) -> Result<Vec<(String, pb::User)>> {
    edge.broker.catch_up().await?;
    edge.control.catch_up_document().await;
    let mut users = edge.guard.users(caller)?;
    let Some(name) = name else {
        let filter = filter.unwrap_or_default();
        return Ok(users.into_iter().filter(|(name, _)| format!("{SUBJECT_PREFIX}{name}").contains(filter)).collect());
    };
    let missing =
        || Failure::refused(response::USER_NOT_EXIST, format_args!("there is no user {}", Excerpt::from(&*name)));
    Ok(vec![users.remove_entry(&name).ok_or_else(missing)?])
}

fn respond<T: JsonBody>(is_one: bool, items: Vec<T>) -> Frame
where
    Vec<T>: JsonBody,
{
    Frame::success().with_body(items.first().filter(|_| is_one).map_or_else(|| items.encode(), T::encode))
}

pub(super) async fn users(edge: Arc<Edge>, Source { caller, .. }: Source, request: Frame) -> Result<Frame> {
    let is_one = request.code == request::AUTH_GET_USER;
    let name = is_one.then(|| request.fields.require("username")).transpose()?;
    let users = select(&edge, &caller, name, None).await?.into_iter();
    let filter = request.fields.get("filter").unwrap_or_default();
    let users = users.filter(|(name, _)| name.contains(filter)).map(|(name, user)| UserInfo {
        username: Some(name),
        password: None,
        user_type: Some(write(IS_ADMIN, user.admin)),
        user_status: Some(write(IS_DISABLED, user.disabled)),
    });
    Ok(respond(is_one, users.collect()))
}

pub(super) async fn acls(edge: Arc<Edge>, Source { caller, .. }: Source, request: Frame) -> Result<Frame> {
    let is_one = request.code == request::AUTH_GET_ACL;
    let name = is_one.then(|| subject(&request)).transpose()?;
    let users = select(&edge, &caller, name, request.fields.get("subjectFilter")).await?;
    let filter = request.fields.get("resourceFilter").unwrap_or_default();
    let acls = users.into_iter().map(|(name, user)| {
        let policies = [false, true].map(|fallback| {
            let rules = user.rules.iter().filter(|rule| rule.fallback == fallback && rule.resource.contains(filter));
            let entries = rules.map(|rule| AclEntry {
                resource: rule.resource.clone(),
                actions: Actions(rule.actions).rocketmq_words().into_iter().map(str::to_owned).collect(),
                source_ips: rule.sources.clone(),
                decision: write(DENIES, rule.deny),
            });
            AclPolicy { policy_type: Some(write(IS_FALLBACK, fallback)), entries: entries.collect() }
        });
        let policies = policies.into_iter().filter(|policy| !policy.entries.is_empty()).collect();
        Acl { subject: Some(format!("{SUBJECT_PREFIX}{name}")), policies }
    });
    Ok(respond(is_one, acls.filter(|acl| is_one || !acl.policies.is_empty()).collect()))
}
