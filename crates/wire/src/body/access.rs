//! Users and their rules, as `mqadmin` writes and reads them.

use serde::{Deserialize, Serialize};

use super::{JsonBody, loose};

/// A user. The type has no `Debug`, so that its password cannot reach a log.
#[derive(Clone, Default, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct UserInfo {
    pub username: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub password: Option<String>,
    /// This is `Super` or `Normal`.
    pub user_type: Option<String>,
    /// This is `enable` or `disable`.
    pub user_status: Option<String>,
}

impl JsonBody for UserInfo {
    const NAME: &'static str = "user";

    fn explain(cause: &serde_json::Error) -> String {
        format!("see its line {}, column {}", cause.line(), cause.column())
    }
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct Acl {
    /// The user, in the form `User:NAME`.
    pub subject: Option<String>,
    #[serde(deserialize_with = "loose::or_default")]
    pub policies: Vec<AclPolicy>,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct AclPolicy {
    /// This is `Custom` or `Default`.
    pub policy_type: Option<String>,
    #[serde(deserialize_with = "loose::or_default")]
    pub entries: Vec<AclEntry>,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct AclEntry {
    pub resource: String,
    #[serde(deserialize_with = "loose::or_default")]
    pub actions: Vec<String>,
    #[serde(deserialize_with = "loose::or_default")]
    pub source_ips: Vec<String>,
    /// This is `Allow` or `Deny`.
    pub decision: String,
}
