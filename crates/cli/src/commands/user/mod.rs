//! `ferrymq user`: manages users and their rules. It prints a secret key only once, when it has made one.

mod plain_acl;
mod rules;
mod yaml;

use std::path::PathBuf;

use anyhow::{Context, ensure};
use clap::{Args, Subcommand};
use ferrymq_model::access::{Actions, Kind, Pattern};
use ferrymq_node::settings::SecretSource;
use ferrymq_proto::admin as pb;
use ferrymq_proto::admin::user_edit::Edit;
use rand::distr::{Alphanumeric, SampleString};
use serde_json::json;

use self::rules::{describe, rule, standing};
use crate::connection::{Api, answer};
use crate::noun::Noun;
use crate::output::{DRY_RUN, Names, Output, confirm, counted, diff};

/// The length of a secret key that the command makes, which gives about 190 bits.
const MADE_SECRET_LEN: usize = 32;

const EXAMPLES: &str = "\
A user's name is its access key. It may do nothing until it is granted something. Quote a * in the shell.

Examples:
  ferrymq user create root --admin
  ferrymq user create shop
  ferrymq user list
  ferrymq user describe shop
  ferrymq user update shop --enabled false --dry-run
  ferrymq user delete shop
  ferrymq user grant shop publish topic:orders topic:shop-*
  ferrymq user grant billing subscribe topic:orders group:billing --from 10.0.0.0/8
  ferrymq user grant prometheus observe cluster
  ferrymq user deny shop publish topic:shop-audit
  ferrymq user revoke shop publish topic:orders
  ferrymq user import conf/plain_acl.yml --dry-run";

#[derive(Subcommand)]
#[command(after_help = EXAMPLES)]
pub enum Verb {
    /// Create a user. Unless a secret is given, one is made and printed, this once
    Create {
        name: String,
        /// Make it an administrator, who may do everything and manages users
        #[arg(long)]
        admin: bool,
        #[command(flatten)]
        secret: NewSecret,
    },
    /// Change a user's secret key, or whether it is an administrator or enabled
    Update {
        name: String,
        #[arg(long, value_name = "BOOL")]
        admin: Option<bool>,
        #[arg(long, value_name = "BOOL")]
        enabled: Option<bool>,
        #[command(flatten)]
        secret: NewSecret,
        /// Only show the difference
        #[arg(long)]
        dry_run: bool,
    },
    /// Delete a user with its rules
    Delete {
        name: String,
        /// Do not ask for confirmation
        #[arg(long)]
        force: bool,
    },
    /// List the users
    List {
        #[command(flatten)]
        names: Names,
    },
    /// Show a user's rules
    Describe { name: String },
    /// Allow actions. A consumer needs subscribe on both its topic and its group
    Grant {
        #[command(flatten)]
        rules: Rules,
        /// Only for clients at this address or in this network; may be repeated
        #[arg(long, value_name = "CIDR")]
        from: Vec<String>,
    },
    /// Make an exception to a wider grant
    Deny(Rules),
    /// Take back a grant or a denial
    Revoke(Rules),
    /// Create the accounts of RocketMQ's plain_acl.yml: all of them, or none
    Import {
        file: PathBuf,
        /// Only show what would be created
        #[arg(long)]
        dry_run: bool,
        /// Replace users that exist
        #[arg(long)]
        force: bool,
    },
}

#[derive(Args)]
pub struct NewSecret {
    /// The user's secret key
    #[arg(long, value_name = "TEXT", conflicts_with = "secret_file")]
    secret: Option<String>,
    /// A file that holds the user's secret key
    #[arg(long, value_name = "FILE")]
    secret_file: Option<PathBuf>,
}

impl NewSecret {
    fn read(self) -> anyhow::Result<Option<String>> {
        let read = self.secret_file.map(|path| SecretSource::File(path).read()).transpose()?;
        Ok(read.map(|secret| secret.expose().to_owned()).or(self.secret))
    }
}

#[derive(Args)]
pub struct Rules {
    name: String,
    /// publish, subscribe, administer, observe or all, with commas between them
    actions: Actions,
    /// topic:NAME, group:NAME, cluster or *. A name may end in *
    #[arg(required = true, value_name = "RESOURCE")]
    resources: Vec<Pattern>,
}

struct Session {
    api: Api,
    output: Output,
}

pub async fn run(Noun { verb, output, server }: Noun<Verb>) -> anyhow::Result<()> {
    if let Verb::Import { file, dry_run: true, .. } = &verb {
        let import = plain_acl::read(file)?;
        return output.show(&import.json(true), || format!("{import}\nNothing was changed."));
    }
    let session = Session { api: server.connect().await?, output };
    match verb {
        Verb::Create { name, admin, secret } => {
            let (given, made) = (secret.read()?, Alphanumeric.sample_string(&mut rand::rng(), MADE_SECRET_LEN));
            let told =
                if given.is_none() { format!(" Its secret key is not shown again:\n{made}") } else { String::new() };
            let value = json!({"created": name, "secret": given.is_none().then_some(&made)});
            let account = pb::Account { secret: given.or(Some(made)), admin: Some(admin), disabled: None };
            session.edit(&name, [Edit::Create(account)]).await?;
            output.show(&value, || format!("Created user {name}.{told}"))
        }
        Verb::Update { name, admin, enabled, secret, dry_run } => {
            let account = pb::Account { secret: secret.read()?, admin, disabled: enabled.map(|enabled| !enabled) };
            ensure!(account != pb::Account::default(), "nothing to change; pass --secret-file, --admin or --enabled");
            session.update(&name, account, dry_run).await
        }
        Verb::Delete { name, force } => {
            let count = session.user(&name).await?.rules.len();
            let is_last = session.users().await?.users.len() == 1;
            let effect = if is_last { " It is the last, so nodes on loopback may serve anyone again." } else { "" };
            confirm(&format!("Delete user {name}, with {}?{effect}", counted(count as u64, "rule")), force)?;
            session.edit(&name, [Edit::Delete(pb::Empty {})]).await?;
            output.show(&json!({"deleted": name}), || format!("Deleted user {name}."))
        }
        Verb::List { names } => {
            let all = session.users().await?;
            let rows =
                all.users.iter().map(|it| [it.name.clone(), standing(it).to_owned(), it.rules.len().to_string()]);
            output.list(names, &all, ["NAME", "STANDING", "RULES"], rows, "There are no users.")
        }
        Verb::Describe { name } => session.show(&name).await,
        Verb::Grant { rules, from } => {
            ensure!(
                rules.actions != Actions::PUBLISH
                    || rules.resources.iter().all(|it| it.kind != Some(Kind::ConsumerGroup)),
                "a consumer group and its retry topic take subscribe, and a producer group needs no grant"
            );
            ensure!(
                rules.actions.without(Actions::PUBLISH | Actions::SUBSCRIBE) != Actions::default()
                    || rules.resources.iter().all(|it| it.kind != Some(Kind::Cluster)),
                "the cluster takes observe or administer; for all of its topics, write 'topic:*'"
            );
            session.change(rules, |rule| Edit::AddRule(pb::Rule { sources: from.clone(), ..rule })).await
        }
        Verb::Deny(rules) => {
            let name = &rules.name;
            ensure!(
                !session.user(name).await?.admin,
                "no rule binds {name}, who is an administrator; first run `ferrymq user update {name} --admin false`"
            );
            session.change(rules, |rule| Edit::AddRule(pb::Rule { deny: true, ..rule })).await
        }
        Verb::Revoke(rules) => session.revoke(rules).await,
        Verb::Import { file, force, .. } => session.import(plain_acl::read(&file)?, force).await,
    }
}

impl Session {
    async fn users(&self) -> anyhow::Result<pb::Users> {
        answer(self.api.admin().list_users(pb::Empty {}).await)
    }

    async fn user(&self, name: &str) -> anyhow::Result<pb::User> {
        let found = self.users().await?.users.into_iter().find(|user| user.name == name);
        found.with_context(|| format!("there is no user {name}; see `ferrymq user list`"))
    }

    async fn edit(&self, name: &str, edits: impl IntoIterator<Item = Edit>) -> anyhow::Result<()> {
        let edits = edits.into_iter().map(|edit| pb::UserEdit { name: name.to_owned(), edit: Some(edit) }).collect();
        answer(self.api.admin().edit_users(pb::EditUsersRequest { edits }).await).map(drop)
    }

    async fn show(&self, name: &str) -> anyhow::Result<()> {
        let user = self.user(name).await?;
        self.output.show(&user, || describe(&user))
    }

    async fn update(&self, name: &str, account: pb::Account, dry_run: bool) -> anyhow::Result<()> {
        let before = self.user(name).await?;
        let (admin, disabled) = (account.admin.unwrap_or(before.admin), account.disabled.unwrap_or(before.disabled));
        let (after, has_secret) = (pb::User { admin, disabled, ..before.clone() }, account.secret.is_some());
        let settings = |user: &pb::User| [("admin", user.admin.to_string()), ("enabled", (!user.disabled).to_string())];
        let mut lines = diff(settings(&before), settings(&after));
        lines.extend(has_secret.then(|| "secret: replaced".to_owned()));
        lines.push(if dry_run { DRY_RUN.to_owned() } else { format!("Updated user {name}.") });
        if !dry_run {
            self.edit(name, [Edit::Update(account)]).await?;
        }
        let value = json!({"before": before, "after": after, "new_secret": has_secret, "dry_run": dry_run});
        self.output.show(&value, || lines.join("\n"))
    }

    async fn change(&self, rules: Rules, edit: impl Fn(pb::Rule) -> Edit) -> anyhow::Result<()> {
        let Rules { name, actions, resources } = rules;
        self.user(&name).await?;
        let rules = resources.iter().map(|resource| rule(resource.to_string(), actions));
        self.edit(&name, rules.map(edit)).await?;
        self.show(&name).await
    }

    /// Revokes rules, and fails if one does not exist. The operator might otherwise think that the user is locked out.
    async fn revoke(&self, rules: Rules) -> anyhow::Result<()> {
        let (name, user) = (&rules.name, self.user(&rules.name).await?);
        for resource in &rules.resources {
            let is_hit = |rule: &pb::Rule| {
                let actions = rule.actions.join(",").parse::<Actions>().unwrap_or_default();
                rule.resource.parse().as_ref() == Ok(resource) && actions.without(rules.actions) != actions
            };
            ensure!(
                user.rules.iter().any(is_hit),
                "user {name} has no such rule for {resource}; see `ferrymq user describe {name}`, and make an \
                 exception to a wider rule with `ferrymq user deny`"
            );
        }
        self.change(rules, Edit::Revoke).await
    }

    async fn import(&self, import: plain_acl::Import, force: bool) -> anyhow::Result<()> {
        let (known, mut edits) = (self.users().await?.users, Vec::new());
        for (user, secret) in &import.users {
            let exists = known.iter().any(|known| known.name == user.name);
            ensure!(
                force || !exists,
                "nothing was imported: user {} exists already; pass --force to replace it",
                user.name
            );
            let account = pb::Account { secret: Some(secret.clone()), admin: Some(user.admin), disabled: None };
            let own = exists.then_some(Edit::Delete(pb::Empty {})).into_iter().chain([Edit::Create(account)]);
            let own = own.chain(user.rules.iter().cloned().map(Edit::AddRule));
            edits.extend(own.map(|edit| pb::UserEdit { name: user.name.clone(), edit: Some(edit) }));
        }
        answer(self.api.admin().edit_users(pb::EditUsersRequest { edits }).await)?;
        self.output
            .show(&import.json(false), || format!("{import}\nImported {}.", counted(import.users.len() as u64, "user")))
    }
}
