//! A user's rules, and which of them decides. An action that no rule grants is denied.

use std::net::IpAddr;
use std::sync::atomic::AtomicBool;

use ferrymq_model::Excerpt;
use ferrymq_model::access::{Actions, Kind, Pattern};
use ferrymq_model::signature::Secret;
use ferrymq_proto::state as pb;
use ipnet::IpNet;

pub(crate) struct User {
    pub name: String,
    pub secret: Secret,
    pub is_admin: bool,
    pub is_disabled: bool,
    /// Whether the users have changed since this one was loaded. A caller that still holds it then looks it up again.
    pub is_outdated: AtomicBool,
    rules: Vec<Rule>,
}

struct Rule {
    resource: Pattern,
    actions: Actions,
    denies: bool,
    sources: Vec<IpNet>,
    is_fallback: bool,
}

pub(crate) fn parse_source(text: &str) -> Result<IpNet, String> {
    let parsed = text.trim().parse().or_else(|_| text.trim().parse::<IpAddr>().map(IpNet::from));
    parsed.map_err(|_| format!("{} is neither an address nor a network such as 10.0.0.0/8", Excerpt::from(text)))
}

impl User {
    pub fn new(name: &str, stored: &pb::User) -> Self {
        let rule = |rule: &pb::Rule| {
            Some(Rule {
                resource: rule.resource.parse().ok()?,
                actions: Actions(rule.actions),
                denies: rule.deny,
                sources: rule.sources.iter().map(|source| parse_source(source).ok()).collect::<Option<_>>()?,
                is_fallback: rule.fallback,
            })
        };
        Self {
            name: name.to_owned(),
            secret: Secret::new(&stored.secret),
            is_admin: stored.admin,
            is_disabled: stored.disabled,
            is_outdated: AtomicBool::new(false),
            // A rule that only a later release can read may be a denial, so a user who has one gets no rules at all.
            rules: stored.rules.iter().map(rule).collect::<Option<_>>().unwrap_or_default(),
        }
    }

    pub fn has_a_grant(&self, address: IpAddr) -> bool {
        self.is_admin || self.rules.iter().any(|rule| !rule.denies && rule.holds_at(address))
    }

    /// The rule that names the resource most closely decides, and a denial wins a tie.
    pub fn may(&self, action: Actions, kind: Kind, name: &str, address: IpAddr) -> bool {
        let rules = self.rules.iter().filter(|rule| rule.actions.contain(action) && rule.holds_at(address));
        let ranks =
            rules.filter_map(|rule| Some((!rule.is_fallback, rule.resource.closeness(kind, name)?, rule.denies)));
        ranks.max().is_some_and(|(.., denies)| !denies)
    }
}

impl Rule {
    fn holds_at(&self, address: IpAddr) -> bool {
        self.sources.is_empty() || self.sources.iter().any(|source| source.contains(&address))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_closest_rule_decides() {
        let rule =
            |resource: &str, deny| pb::Rule { resource: resource.into(), actions: 1, deny, ..Default::default() };
        let rules = vec![
            rule("Topic:shop*", false),
            rule("Topic:shop-secret*", true),
            rule("Topic:shop-secret-santa", false),
            rule("Topic:tie", false),
            rule("Topic:tie", true),
            pb::Rule { fallback: true, ..rule("Topic:shop-orders", true) },
            pb::Rule { sources: vec!["10.0.0.0/8".into()], ..rule("Topic:inside", false) },
        ];
        let user = User::new("ann", &pb::User { rules, ..Default::default() });
        let may = |topic, address: [u8; 4]| user.may(Actions::PUBLISH, Kind::Topic, topic, address.into());
        let topics = ["shop-orders", "shop-secrets", "shop-secret-santa", "tie", "other", "inside"];
        assert_eq!(topics.map(|topic| may(topic, [192, 0, 2, 1])), [true, false, true, false, false, false]);
        assert!(may("inside", [10, 1, 2, 3]));
        assert!(!user.may(Actions::SUBSCRIBE, Kind::Topic, "shop-orders", [10, 1, 2, 3].into()));
    }
}
