//! The actions and resource patterns that access rules and quotas name, in RocketMQ's spelling.

use std::fmt;
use std::ops::BitOr;
use std::str::FromStr;

use crate::{Excerpt, names};

/// A set of actions. The bits are stored.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Actions(pub u32);

impl Actions {
    pub const PUBLISH: Self = Self(1);
    pub const SUBSCRIBE: Self = Self(2);
    pub const CREATE: Self = Self(4);
    pub const UPDATE: Self = Self(8);
    pub const DELETE: Self = Self(16);
    pub const GET: Self = Self(32);
    pub const LIST: Self = Self(64);
    /// The right to see settings and figures, but no messages.
    pub const OBSERVE: Self = Self(Self::GET.0 | Self::LIST.0);
    pub const ADMINISTER: Self = Self(Self::CREATE.0 | Self::UPDATE.0 | Self::DELETE.0 | Self::OBSERVE.0);
    pub const ALL: Self = Self(Self::PUBLISH.0 | Self::SUBSCRIBE.0 | Self::ADMINISTER.0);

    /// The names of the actions, in FerryMQ's spelling and in RocketMQ's. Each set comes before its parts.
    const WORDS: [(Self, &str, Option<&str>); 10] = [
        (Self::ALL, "all", Some("All")),
        (Self::PUBLISH, "publish", Some("Pub")),
        (Self::SUBSCRIBE, "subscribe", Some("Sub")),
        (Self::ADMINISTER, "administer", None),
        (Self::CREATE, "create", Some("Create")),
        (Self::UPDATE, "update", Some("Update")),
        (Self::DELETE, "delete", Some("Delete")),
        (Self::OBSERVE, "observe", None),
        (Self::GET, "get", Some("Get")),
        (Self::LIST, "list", Some("List")),
    ];

    pub fn is_empty(self) -> bool {
        self.0 == 0
    }

    pub fn contain(self, other: Self) -> bool {
        self.0 & other.0 == other.0
    }

    #[must_use]
    pub fn without(self, other: Self) -> Self {
        Self(self.0 & !other.0)
    }

    pub fn each(self) -> impl Iterator<Item = Self> {
        (0..Self::ALL.0.count_ones()).map(|bit| Self(1 << bit)).filter(move |&one| self.contain(one))
    }

    pub fn words(self) -> Vec<&'static str> {
        self.spell(Self::WORDS.map(|(set, word, _)| (set, Some(word))))
    }

    pub fn rocketmq_words(self) -> Vec<&'static str> {
        self.spell(Self::WORDS.map(|(set, _, word)| (set, word)))
    }

    fn spell(mut self, words: [(Self, Option<&'static str>); 10]) -> Vec<&'static str> {
        let taken = words.into_iter().filter_map(|(set, word)| {
            let word = word.filter(|_| self.contain(set))?;
            self = self.without(set);
            Some(word)
        });
        taken.collect()
    }
}

impl BitOr for Actions {
    type Output = Self;

    fn bitor(self, other: Self) -> Self {
        Self(self.0 | other.0)
    }
}

/// Reads names in either spelling, with commas between them.
impl FromStr for Actions {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        text.split(',').map(str::trim).try_fold(Self::default(), |all, given| {
            let is_given = |word: &str| word.eq_ignore_ascii_case(given);
            let found = Self::WORDS.iter().find(|(_, ours, theirs)| is_given(ours) || theirs.is_some_and(is_given));
            let unknown =
                || format!("{} is not an action; use publish, subscribe, administer or observe", Excerpt::from(given));
            Ok(all | found.ok_or_else(unknown)?.0)
        })
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Kind {
    Cluster,
    Topic,
    ConsumerGroup,
    /// A user, which only quotas name.
    User,
}

impl Kind {
    const WORDS: [(Self, &str); 4] =
        [(Self::Cluster, "Cluster"), (Self::Topic, "Topic"), (Self::ConsumerGroup, "Group"), (Self::User, "User")];
}

impl fmt::Display for Kind {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(Self::WORDS[*self as usize].1)
    }
}

/// A pattern of resources: `Topic:orders`, `Group:billing-*`, `Cluster:*`, or `*` for everything.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Pattern {
    pub kind: Option<Kind>,
    name: String,
    is_prefix: bool,
}

impl Pattern {
    /// Returns how closely the pattern matches, if it does. A whole name beats a prefix, and a longer prefix beats a
    /// shorter.
    pub fn closeness(&self, kind: Kind, name: &str) -> Option<usize> {
        match self.kind {
            None => Some(0),
            Some(own) if own != kind => None,
            Some(_) if self.is_prefix => name.starts_with(&self.name).then_some(1 + self.name.len()),
            Some(_) => (name == self.name).then_some(usize::MAX),
        }
    }
}

impl FromStr for Pattern {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let (word, name) = match text.trim().split_once(':') {
            Some(parts) => parts,
            None if text.trim() == "*" => return Ok(Self { kind: None, name: String::new(), is_prefix: true }),
            None if text.trim().eq_ignore_ascii_case("cluster") => (text.trim(), "*"),
            None => ("", ""),
        };
        let Some(&(kind, _)) = Kind::WORDS.iter().find(|(_, known)| known.eq_ignore_ascii_case(word)) else {
            let text = Excerpt::from(text);
            return Err(format!(
                "{text} names no resource; write topic:NAME, group:NAME or cluster; NAME may end in *"
            ));
        };
        let (name, is_prefix) = name.strip_suffix('*').map_or((name, false), |prefix| (prefix, true));
        // A retry topic stands for its consumer group.
        let (kind, name) = match (kind, names::retried_group(name)) {
            (Kind::Topic | Kind::ConsumerGroup, Some(group)) => (Kind::ConsumerGroup, group),
            _ => (kind, name),
        };
        let checked = match kind {
            _ if name.is_empty() && is_prefix => Ok(()),
            Kind::Cluster | Kind::Topic => names::check_topic(name).map_err(|cause| cause.to_string()),
            Kind::ConsumerGroup if names::retried_group(name).is_some() => {
                Err(format!("{} names the retry topic of a retry topic", Excerpt::from(text)))
            }
            Kind::ConsumerGroup => names::check_consumer_group(name).map_err(|cause| cause.to_string()),
            Kind::User => check_user_name(name),
        };
        checked.map(|()| Self { kind: Some(kind), name: name.to_owned(), is_prefix })
    }
}

impl fmt::Display for Pattern {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.kind.iter().try_for_each(|kind| write!(f, "{kind}:{}", self.name))?;
        f.write_str(if self.is_prefix { "*" } else { "" })
    }
}

/// Checks a user's name, which is its access key. The gRPC header could not carry the characters that are refused.
pub fn check_user_name(name: &str) -> Result<(), String> {
    const LEN_MAX: usize = 255;
    let is_legal = |byte: u8| byte.is_ascii_graphic() && !b"/,:*".contains(&byte);
    if (1..=LEN_MAX).contains(&name.len()) && name.bytes().all(is_legal) {
        return Ok(());
    }
    let name = Excerpt::from(name);
    Err(format!("{name} cannot name a user; use 1 to {LEN_MAX} ASCII characters, without spaces or / , : *"))
}

/// Checks the length of a secret key. The error does not quote the secret.
pub fn check_secret(secret: &str) -> Result<(), String> {
    match secret.len() {
        7..=1024 => Ok(()),
        _ => Err("a secret key has from 7 to 1024 bytes".to_owned()),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn actions_are_spelled_in_the_fewest_words() {
        let actions: Actions = "Pub, administer".parse().unwrap();
        assert_eq!(actions.words(), ["publish", "administer"]);
        assert_eq!(actions.rocketmq_words(), ["Pub", "Create", "Update", "Delete", "Get", "List"]);
        assert_eq!((actions | Actions::SUBSCRIBE).rocketmq_words(), ["All"]);
        assert!("write".parse::<Actions>().unwrap_err().contains("\"write\" is not an action"));
    }

    #[test]
    fn a_closer_pattern_ranks_higher() {
        let closeness = |pattern: &str| pattern.parse::<Pattern>().unwrap().closeness(Kind::Topic, "orders");
        let ranks = ["group:orders", "*", "topic:*", "topic:or*", "topic:orders*", "topic:orders"].map(closeness);
        assert!(ranks.is_sorted_by(|less, more| less < more), "{ranks:?}");
        assert_eq!([closeness("topic:order"), closeness("topic:x*")], [None, None]);
    }

    #[test]
    fn a_pattern_has_one_spelling() {
        for (given, spelled) in [("cluster", "Cluster:*"), ("TOPIC:%RETRY%a*", "Group:a*"), (" * ", "*")] {
            assert_eq!(given.parse::<Pattern>().unwrap().to_string(), spelled);
        }
        for wrong in ["orders", "topic:", "topic:a*b", "queue:a", "user:a b", "group:%RETRY%%RETRY%a"] {
            assert!(wrong.parse::<Pattern>().is_err(), "{wrong}");
        }
    }
}
