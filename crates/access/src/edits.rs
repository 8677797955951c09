//! Changes to users and quotas.
//!
//! An edit makes the next revision from the current one, and the home group takes it only as the next. So the rules of
//! editing stay out of apply. No edit leaves a guarded cluster without an administrator.

use std::collections::BTreeMap;
use std::fmt;

use ferrymq_model::Excerpt;
use ferrymq_model::access::{Actions, Kind, Pattern, check_secret, check_user_name};
use ferrymq_proto::state as pb;

use crate::audit::AuditRecord;
use crate::caller::{Caller, Denied, Resource, Who};
use crate::guard::Guard;
use crate::rules::parse_source;

/// The most rules that one user has. Each of its requests is checked against all of them.
const RULES_MAX: usize = 10_000;

/// A change to a user's account. A field that is `None` stays as it is.
#[derive(Clone, Default)]
pub struct Account {
    pub secret: Option<String>,
    pub is_admin: Option<bool>,
    pub is_disabled: Option<bool>,
}

#[derive(Clone)]
pub enum UserEdit {
    /// Creates the user. It also succeeds if the user exists with the same secret and role, so that it can be repeated.
    Create(Account),
    Update(Account),
    /// Deletes the user, if there is one.
    Delete,
    /// Adds a rule, and removes its actions from a rule of the opposite sense for the same resource and sources.
    AddRule(pb::Rule),
    /// Removes actions from the rules that match `resource` and `fallback`. Where one is `None`, every rule matches it.
    Revoke {
        resource: Option<String>,
        actions: Actions,
        fallback: Option<bool>,
    },
}

/// A change to a quota. A rate that is `None` stays as it is, and 0 removes one.
#[derive(Clone, Debug)]
pub struct QuotaChange {
    pub subject: String,
    /// The messages produced, bytes produced, messages consumed and bytes consumed in a second.
    pub rates: [Option<u64>; 4],
}

impl QuotaChange {
    /// Parses the subject, and checks that it can have these rates.
    pub fn checked_subject(&self) -> Result<Pattern, String> {
        let Self { subject, rates: [messages, bytes, ..] } = self;
        let pattern = subject.parse::<Pattern>().ok().filter(|it| it.kind.is_some_and(|kind| kind != Kind::Cluster));
        let pattern = pattern.ok_or_else(|| {
            format!("{} takes no quota; write topic:NAME, group:NAME or user:NAME", Excerpt::from(&**subject))
        })?;
        if pattern.kind == Some(Kind::ConsumerGroup) && *messages.max(bytes) > Some(0) {
            return Err("a consumer group does not produce; set the quota on a topic or a user".to_owned());
        }
        Ok(pattern)
    }
}

/// Describes the edit for the audit log, which never shows a secret.
impl fmt::Display for UserEdit {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Create(account) | Self::Update(account) => {
                f.write_str(if matches!(self, Self::Create(_)) { "create" } else { "update" })?;
                account.secret.iter().try_for_each(|_| f.write_str(" secret"))?;
                account.is_admin.iter().try_for_each(|is_admin| write!(f, " admin={is_admin}"))?;
                account.is_disabled.iter().try_for_each(|is_disabled| write!(f, " disabled={is_disabled}"))
            }
            Self::Delete => f.write_str("delete"),
            Self::AddRule(pb::Rule { resource, actions, deny, sources, .. }) => {
                let (verb, actions) = (if *deny { "deny" } else { "grant" }, Actions(*actions).words().join(","));
                write!(f, "{verb} {actions} {}", Excerpt::from(&**resource))?;
                sources.iter().try_for_each(|source| write!(f, " from {}", Excerpt::from(&**source)))
            }
            Self::Revoke { resource, actions, .. } => {
                let resource = Excerpt::from(resource.as_deref().unwrap_or("all"));
                write!(f, "revoke {} {resource}", actions.words().join(","))
            }
        }
    }
}

/// Turns one revision into the next, or says why it cannot.
pub trait Edit: Fn(&mut pb::Access) -> Result<(), String> {}

impl<F: Fn(&mut pb::Access) -> Result<(), String>> Edit for F {}

impl Guard {
    /// Lists the users, with their secrets left empty.
    pub fn users(&self, caller: &Caller) -> Result<BTreeMap<String, pb::User>, Denied> {
        self.check(caller, Actions::LIST, Resource::Users)?;
        let mut users = self.directory().access().users;
        users.values_mut().for_each(|user| user.secret.clear());
        Ok(users)
    }

    /// Whether a group that misses the edits could allow what they forbid. It has to be asked before
    /// the edits are made.
    pub fn revokes_rights(&self, edits: &[(String, UserEdit)]) -> bool {
        let users = self.directory().access().users;
        edits.iter().any(|(name, edit)| match edit {
            UserEdit::Create(_) => false,
            UserEdit::Update(Account { secret, is_admin, is_disabled }) => {
                let is_new = |secret: &String| users.get(name).is_none_or(|user| user.secret != *secret);
                secret.as_ref().is_some_and(is_new) || *is_admin == Some(false) || *is_disabled == Some(true)
            }
            UserEdit::AddRule(rule) => rule.deny,
            UserEdit::Delete | UserEdit::Revoke { .. } => true,
        })
    }

    /// Checks the caller, and returns an edit that makes all of `edits` or none.
    pub fn edit_users<'a>(
        &'a self,
        caller: &Caller,
        edits: &'a [(String, UserEdit)],
    ) -> Result<(AuditRecord, impl Edit + use<'a>), Denied> {
        let action = fmt::from_fn(|f| {
            edits.iter().enumerate().try_for_each(|(index, (name, edit))| {
                write!(f, "{}user {}: {edit}", if index == 0 { "" } else { "; " }, Excerpt::from(&**name))
            })
        });
        let audit = self.begin(caller, Actions::UPDATE, Resource::Users, action)?;
        let may_edit = may_edit(caller);
        Ok((audit, move |access: &mut pb::Access| {
            may_edit(access)?;
            let configured = self.options.admin.as_ref().map(|(name, _)| name);
            for (name, edit) in edits {
                if configured == Some(name) {
                    return Err(format!("user {name} is auth.admin_key, and is changed only in the node's settings"));
                }
                apply(&mut access.users, name, edit)?;
            }
            let has_admin = configured.is_some() || has_admin(access);
            let stays_open = self.options.anonymous.is_served(!access.users.is_empty());
            let cause =
                "this would leave nobody who can administer the cluster; first run `ferrymq user create NAME --admin`";
            (has_admin || stays_open).then_some(()).ok_or_else(|| cause.to_owned())
        }))
    }

    pub fn edit_quota<'a>(
        &self,
        caller: &Caller,
        change @ QuotaChange { subject, rates }: &'a QuotaChange,
    ) -> Result<(AuditRecord, impl Edit + use<'a>), Denied> {
        let names = ["produce_messages", "produce_bytes", "consume_messages", "consume_bytes"];
        let given = names.iter().zip(rates).filter_map(|(name, rate)| Some(format!(" {name}={}", (*rate)?)));
        let action = format!("set the quota of {}{}", Excerpt::from(&**subject), String::from_iter(given));
        let audit = self.begin(caller, Actions::UPDATE, Resource::Users, action)?;
        let may_edit = may_edit(caller);
        Ok((audit, move |access: &mut pb::Access| {
            may_edit(access)?;
            let quota = access.quotas.entry(change.checked_subject()?.to_string()).or_default();
            let pb::Quota { produce_messages, produce_bytes, consume_messages, consume_bytes } = quota;
            for (rate, new) in [produce_messages, produce_bytes, consume_messages, consume_bytes].into_iter().zip(rates)
            {
                *rate = new.unwrap_or(*rate);
            }
            access.quotas.retain(|_, quota| *quota != pb::Quota::default());
            Ok(())
        }))
    }
}

fn has_admin(access: &pb::Access) -> bool {
    access.users.values().any(|user| user.admin && !user.disabled)
}

/// Checks the caller once more, since the revision that is edited can be newer than the one that let it in.
fn may_edit(caller: &Caller) -> impl Fn(&pb::Access) -> Result<(), String> + use<> {
    let (is_anonymous, user) = (matches!(caller.who, Who::Anonymous), caller.user().map(str::to_owned));
    move |access| {
        let stored = user.as_ref().and_then(|name| access.users.get(name));
        match (is_anonymous && has_admin(access)) || stored.is_some_and(|user| !user.admin || user.disabled) {
            true => Err("only an administrator manages users and quotas".to_owned()),
            false => Ok(()),
        }
    }
}

fn apply(users: &mut BTreeMap<String, pb::User>, name: &str, edit: &UserEdit) -> Result<(), String> {
    check_user_name(name)?;
    match edit {
        UserEdit::Create(Account { secret, is_admin, .. }) if let Some(user) = users.get(name) => {
            let is_repeat = secret.as_ref() == Some(&user.secret) && is_admin.unwrap_or(false) == user.admin;
            return is_repeat.then_some(()).ok_or_else(|| format!("user {name} exists already"));
        }
        UserEdit::Create(Account { secret: None, .. }) => return Err(format!("user {name} needs a secret key")),
        UserEdit::Create(_) => drop(users.insert(name.to_owned(), pb::User::default())),
        UserEdit::Delete => {
            users.remove(name);
            return Ok(());
        }
        _ => {}
    }
    let user = users.get_mut(name).ok_or_else(|| format!("there is no user {name}"))?;
    match edit {
        UserEdit::Create(account) | UserEdit::Update(account) => {
            if let Some(secret) = &account.secret {
                check_secret(secret).map_err(|cause| format!("user {name}: {cause}"))?;
                user.secret.clone_from(secret);
            }
            user.admin = account.is_admin.unwrap_or(user.admin);
            user.disabled = account.is_disabled.unwrap_or(user.disabled);
        }
        UserEdit::AddRule(rule) => add_rule(&mut user.rules, rule)?,
        UserEdit::Revoke { resource, actions, fallback } => {
            let resource = resource.as_deref().map(canonical).transpose()?;
            let is_meant = |rule: &&mut pb::Rule| {
                resource.as_ref().is_none_or(|it| *it == rule.resource) && fallback.is_none_or(|it| it == rule.fallback)
            };
            user.rules.iter_mut().filter(is_meant).for_each(|rule| rule.actions &= !actions.0);
        }
        UserEdit::Delete => {}
    }
    user.rules.retain(|rule| rule.actions != 0);
    Ok(())
}

fn add_rule(rules: &mut Vec<pb::Rule>, given: &pb::Rule) -> Result<(), String> {
    let sources = given.sources.iter().map(|source| Ok(parse_source(source)?.trunc().to_string()));
    let (resource, sources) = (canonical(&given.resource)?, sources.collect::<Result<_, String>>()?);
    let mut new = pb::Rule { resource, sources, ..*given };
    if new.actions == 0 {
        return Err(format!("the rule for {} names no action", new.resource));
    }
    for old in rules.iter_mut() {
        if (&old.resource, &old.sources, old.fallback) == (&new.resource, &new.sources, new.fallback) {
            new.actions |= if old.deny == new.deny { old.actions } else { 0 };
            old.actions &= !(given.actions | if old.deny == new.deny { old.actions } else { 0 });
        }
    }
    rules.retain(|rule| rule.actions != 0);
    rules.push(new);
    (rules.len() <= RULES_MAX)
        .then_some(())
        .ok_or_else(|| format!("a user has at most {RULES_MAX} rules; use prefixes"))
}

fn canonical(resource: &str) -> Result<String, String> {
    match resource.parse::<Pattern>()? {
        Pattern { kind: Some(Kind::User), .. } => Err("no rule opens users; make the user an administrator".to_owned()),
        pattern => Ok(pattern.to_string()),
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::GuardOptions;

    fn edited(access: &mut pb::Access, edits: &[UserEdit]) -> Result<(), String> {
        let (guard, mut edited) = (Guard::new(GuardOptions::default()), access.clone());
        let edits = Vec::from_iter(edits.iter().map(|edit| ("ann".to_owned(), edit.clone())));
        guard.edit_users(&Caller::NODE, &edits).unwrap().1(&mut edited).map(|()| *access = edited)
    }

    fn create(is_admin: bool) -> UserEdit {
        UserEdit::Create(Account { secret: Some("open sesame".into()), is_admin: Some(is_admin), is_disabled: None })
    }

    #[test]
    fn no_edit_locks_everybody_out() {
        let mut access = pb::Access::default();
        assert!(edited(&mut access, &[create(false)]).unwrap_err().contains("--admin"));
        edited(&mut access, &[create(true)]).unwrap();
        assert!(
            edited(&mut access, &[UserEdit::Update(Account { is_disabled: Some(true), ..Account::default() })])
                .is_err()
        );
        assert_eq!(edited(&mut access, &[UserEdit::Delete]), Ok(()));
    }

    #[test]
    fn a_stranger_cannot_edit_a_revision_that_has_an_administrator_even_through_a_node_that_lags() {
        let (guard, mut access) = (Guard::new(GuardOptions::default()), pb::Access::default());
        guard.set_caught_up();
        let (stranger, edits) = (Caller { who: Who::Anonymous, ..Caller::NODE }, [("eve".to_owned(), create(true))]);
        let (_audit, edit) = guard.edit_users(&stranger, &edits).unwrap();
        edited(&mut access, &[create(true)]).unwrap();
        assert!(edit(&mut access).unwrap_err().contains("only an administrator"));
    }

    #[test]
    fn the_later_word_on_an_action_stands() {
        let rule = |actions, deny| {
            UserEdit::AddRule(pb::Rule { resource: "topic:a".into(), actions, deny, ..Default::default() })
        };
        let revoke = UserEdit::Revoke { resource: Some("Topic:a".into()), actions: Actions(4), fallback: None };
        let mut access = pb::Access::default();
        edited(&mut access, &[create(true), rule(1, false), rule(2 | 4, false), rule(2, true), revoke]).unwrap();
        let rules = Vec::from_iter(access.users["ann"].rules.iter().map(|it| (&*it.resource, it.actions, it.deny)));
        assert_eq!(rules, [("Topic:a", 1, false), ("Topic:a", 2, true)]);
        assert!(!create(true).to_string().contains("sesame"));
    }
}
