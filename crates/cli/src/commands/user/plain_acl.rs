//! Turns RocketMQ 4's `plain_acl.yml` into users and rules. No error quotes the file, since any line may hold a secret.

use std::fmt;
use std::path::Path;

use anyhow::{Context, bail, ensure};
use ferrymq_model::access::{Actions, Pattern, check_secret, check_user_name};
use ferrymq_model::names::TRACE_TOPIC;
use ferrymq_proto::admin as pb;

use super::rules::{describe, rule};
use super::yaml::Node;

const ACCOUNT_KEYS: [&str; 8] = [
    "accessKey",
    "secretKey",
    "admin",
    "whiteRemoteAddress",
    "defaultTopicPerm",
    "defaultGroupPerm",
    "topicPerms",
    "groupPerms",
];

pub struct Import {
    /// The users, each with its secret key.
    pub users: Vec<(pb::User, String)>,
    /// What was not carried over.
    notes: Vec<String>,
}

impl Import {
    /// The import as JSON, without the secret keys.
    pub fn json(&self, dry_run: bool) -> serde_json::Value {
        let users = Vec::from_iter(self.users.iter().map(|(user, _)| user));
        serde_json::json!({"users": users, "not_carried_over": self.notes, "dry_run": dry_run})
    }
}

impl fmt::Display for Import {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.users.iter().try_for_each(|(user, _)| writeln!(f, "{}\n", describe(user)))?;
        self.notes.iter().try_for_each(|note| writeln!(f, "Not carried over: {note}"))
    }
}

pub fn read(path: &Path) -> anyhow::Result<Import> {
    parse(&ferrymq_node::text::read(path)?).with_context(|| format!("nothing was imported: {}", path.display()))
}

fn parse(text: &str) -> anyhow::Result<Import> {
    let root = Node::parse(text)?;
    let mut import = Import { users: Vec::new(), notes: Vec::new() };
    if !root.list("globalWhiteRemoteAddresses")?.is_empty() {
        import.notes.push("globalWhiteRemoteAddresses. No address stands in for credentials here.".to_owned());
    }
    for (number, entry) in (1..).zip(root.list("accounts")?) {
        let (user, secret) = account(entry, &mut import.notes).with_context(|| format!("account {number}"))?;
        ensure!(import.users.iter().all(|(known, _)| known.name != user.name), "{} has two accounts", user.name);
        import.users.push((user, secret));
    }
    ensure!(!import.users.is_empty(), "it has no accounts");
    Ok(import)
}

fn account(entry: &Node, notes: &mut Vec<String>) -> anyhow::Result<(pb::User, String)> {
    let name = entry.text("accessKey")?.context("it has no accessKey")?;
    let secret = entry.text("secretKey")?.context("it has no secretKey")?;
    // Anyone who has seen the template would know such a secret.
    for (key, value) in [("accessKey", name), ("secretKey", secret)] {
        ensure!(
            !ferrymq_node::text::has_placeholder(value),
            "its {key} holds a placeholder such as ${{NAME}}; fill that in, or use `ferrymq user create` if it is meant"
        );
    }
    check_user_name(name).and(check_secret(secret)).map_err(anyhow::Error::msg)?;
    let admin = match entry.text("admin")?.map(str::to_lowercase).as_deref() {
        Some("true" | "yes" | "on") => true,
        Some("false" | "no" | "off") | None => false,
        Some(_) => bail!("admin is neither true nor false"),
    };
    if entry.text("whiteRemoteAddress")?.is_some_and(|address| !address.is_empty()) {
        notes.push(format!("whiteRemoteAddress of {name}. Clients there now need its secret key too."));
    }
    if matches!(entry, Node::Map(entries) if entries.iter().any(|(key, _)| !ACCOUNT_KEYS.contains(&&**key))) {
        notes.push(format!("the keys of {name} other than {}.", ACCOUNT_KEYS.join(", ")));
    }

    // RocketMQ lets every account write traces.
    let mut rules = vec![rule(format!("topic:{TRACE_TOPIC}"), Actions::PUBLISH)];
    for (kind, default_key, list_key) in
        [("topic", "defaultTopicPerm", "topicPerms"), ("group", "defaultGroupPerm", "groupPerms")]
    {
        let default = entry.text(default_key)?.map(permission).transpose().context(default_key)?.unwrap_or_default();
        rules.extend((!default.is_empty()).then(|| rule(format!("{kind}:*"), default)));
        for (number, item) in (1..).zip(entry.list(list_key)?) {
            let (resource, granted) = grant(kind, item).with_context(|| format!("item {number} of {list_key}"))?;
            // An entry replaces the default, so what it leaves out is denied.
            let denied = default.without(granted);
            rules.extend((!granted.is_empty()).then(|| rule(resource.clone(), granted)));
            rules.extend((!denied.is_empty()).then(|| pb::Rule { deny: true, ..rule(resource, denied) }));
        }
    }
    if admin && rules.iter().any(|rule| rule.deny) {
        notes.push(format!("the denials of {name}. An administrator may do everything."));
    }
    rules.retain(|_| !admin);
    Ok((pb::User { name: name.to_owned(), admin, disabled: false, rules }, secret.to_owned()))
}

fn grant(kind: &str, item: &Node) -> anyhow::Result<(String, Actions)> {
    let Node::Text(text) = item else { bail!("write it as NAME=PERMISSION") };
    let (name, given) = text.split_once('=').context("write it as NAME=PERMISSION")?;
    // In RocketMQ a star matches nothing, while here it would match many names.
    ensure!(
        !name.contains('*'),
        "a name has a *, which RocketMQ takes literally; use `ferrymq user grant` for a prefix"
    );
    let resource = format!("{kind}:{}", name.trim());
    resource.parse::<Pattern>().map_err(anyhow::Error::msg)?;
    Ok((resource, permission(given)?))
}

fn permission(text: &str) -> anyhow::Result<Actions> {
    text.split('|').try_fold(Actions::default(), |all, word| match word.trim() {
        "PUB" => Ok(all | Actions::PUBLISH),
        "SUB" => Ok(all | Actions::SUBSCRIBE),
        "DENY" if text.trim() == "DENY" => Ok(all),
        _ => bail!("the permission is none of PUB, SUB, PUB|SUB and DENY"),
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    const FILE: &str = "\
globalWhiteRemoteAddresses: [10.1.*]
accounts:
- accessKey: shop  # 商店
  secretKey: 0012345678
  whiteRemoteAddress:
  defaultTopicPerm: PUB|SUB
  defaultGroupPerm: DENY
  topicPerms:
  - wages=DENY
  - prices = SUB
  groupPerms: [billing=SUB]
";

    #[test]
    fn an_entry_replaces_the_default_and_a_secret_keeps_its_form() {
        for text in [FILE.to_owned(), FILE.replace('\n', "\r\n")] {
            let import = parse(&text).unwrap();
            let rules = import.users[0]
                .0
                .rules
                .iter()
                .map(|it| format!("{} {} {}", it.deny, it.actions.join(","), it.resource));
            let expected = [
                "false publish topic:RMQ_SYS_TRACE_TOPIC",
                "false publish,subscribe topic:*",
                "true publish,subscribe topic:wages",
                "false subscribe topic:prices",
                "true publish topic:prices",
                "false subscribe group:billing",
            ];
            assert_eq!(
                (Vec::from_iter(rules), &*import.users[0].1),
                (expected.map(str::to_owned).to_vec(), "0012345678")
            );
            assert!(import.to_string().contains("Not carried over: globalWhiteRemoteAddresses"));
        }
    }

    #[test]
    fn a_mistake_is_located_and_the_secret_is_not_quoted() {
        for (from, to, words) in [
            ("= SUB", "=READ", "account 1: item 2 of topicPerms: the permission"),
            ("0012345678", "00123", "from 7 to 1024 bytes"),
            ("0012345678", "\"0012345678", "not valid YAML"),
            ("0012345678", "${SECRET_00123}", "account 1: its secretKey holds a placeholder"),
            ("0012345678", "x-${SECRET:-00123}", "its secretKey holds a placeholder"),
            ("0012345678", "'{{ secret_00123 }}'", "its secretKey holds a placeholder"),
            ("shop ", "${KEY} ", "its accessKey holds a placeholder"),
            ("wages", "${TOPIC}", "item 1 of topicPerms"),
            ("accounts", "acounts", "no accounts"),
        ] {
            let error = format!("{:#}", parse(&FILE.replace(from, to)).err().unwrap());
            assert!(error.contains(words) && !error.contains("00123"), "{error}");
        }
        assert_eq!(parse(&FILE.replace("0012345678", "pa$$}w${rd")).unwrap().users[0].1, "pa$$}w${rd");
    }
}
