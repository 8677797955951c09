//! A user and its rules, as the admin API has them and as they are shown.

use ferrymq_model::access::Actions;
use ferrymq_proto::admin as pb;

use crate::output::titled;

pub fn rule(resource: String, actions: Actions) -> pb::Rule {
    pb::Rule { resource, actions: actions.words().into_iter().map(str::to_owned).collect(), ..Default::default() }
}

pub fn standing(user: &pb::User) -> &'static str {
    match (user.admin, user.disabled) {
        (_, true) => "disabled",
        (true, false) => "administrator",
        (false, false) => "user",
    }
}

pub fn describe(user: &pb::User) -> String {
    let rows = user.rules.iter().map(|rule| {
        let verb =
            format!("{}{}", if rule.deny { "deny" } else { "grant" }, if rule.fallback { " (fallback)" } else { "" });
        [verb, rule.actions.join(","), rule.resource.clone(), rule.sources.join(",")]
    });
    let rules = match user.admin {
        true => "It may do everything.".to_owned(),
        false => {
            titled(["RULE", "ACTIONS", "RESOURCE", "FROM"], rows).unwrap_or_else(|| "It has no grants.".to_owned())
        }
    };
    format!("{}: {}\n{rules}", user.name, standing(user))
}
