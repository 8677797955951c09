//! The kinds of value that a setting can take. Addresses are in `address.rs`.

use std::fmt::Display;
use std::path::PathBuf;
use std::str::FromStr;
use std::time::Duration;

use ferrymq_model::limits::TOPIC_LEN_MAX;
use ferrymq_model::names::{self, InvalidName};
use ferrymq_model::parse_duration;
use tracing_subscriber::filter::{LevelFilter, Targets};

/// An error says what is wrong with the text. The reader adds the origin, the key and [`Kind::accepts`].
pub(super) type Parsed<T> = Result<T, String>;

pub(super) trait Kind {
    type Value;

    /// Describes the valid values in Markdown, in words that complete "expected ...".
    fn accepts(&self) -> String;

    fn parse(&self, text: &str) -> Parsed<Self::Value>;

    fn parse_items(&self, _items: &[String]) -> Parsed<Self::Value> {
        Err("it takes one value, not a list or a table".to_owned())
    }

    /// Spells a value as TOML that parses to the same value.
    fn show(&self, value: &Self::Value) -> String;
}

pub(super) fn quoted(text: impl Display) -> String {
    toml::Value::String(text.to_string()).to_string()
}

pub(super) fn split_list(text: &str) -> Vec<String> {
    text.split(',').map(str::trim).filter(|item| !item.is_empty()).map(str::to_owned).collect()
}

fn within<T: PartialOrd>(text: &str, value: T, min: T, max: T) -> Parsed<T> {
    if value < min {
        Err(format!("{text:?} is too small"))
    } else if value > max {
        Err(format!("{text:?} is too large"))
    } else {
        Ok(value)
    }
}

/// `units` go from the largest to one that divides everything.
fn in_largest_unit(amount: u128, units: &[(&str, u128)]) -> String {
    let unit = units.iter().find(|(_, size)| amount >= *size && amount.is_multiple_of(*size)).or(units.last());
    quoted(unit.map_or(amount.to_string(), |(name, size)| format!("{}{name}", amount / size)))
}

/// A value that TOML holds as a string, and that displays as it is parsed.
pub(super) struct Text<T> {
    pub accepts: &'static str,
    pub parse: fn(&str) -> Parsed<T>,
}

impl<T: Display> Kind for Text<T> {
    type Value = T;

    fn accepts(&self) -> String {
        self.accepts.to_owned()
    }

    fn parse(&self, text: &str) -> Parsed<T> {
        (self.parse)(text)
    }

    fn show(&self, value: &T) -> String {
        quoted(value)
    }
}

pub(super) struct Bool;

impl Kind for Bool {
    type Value = bool;

    fn accepts(&self) -> String {
        "`true` or `false`".to_owned()
    }

    fn parse(&self, text: &str) -> Parsed<bool> {
        match text.to_ascii_lowercase().as_str() {
            "true" | "yes" | "on" | "1" => Ok(true),
            "false" | "no" | "off" | "0" => Ok(false),
            _ => Err(format!("{text:?} is not a boolean")),
        }
    }

    fn show(&self, value: &bool) -> String {
        value.to_string()
    }
}

pub(super) const PORT: Count<u16> = Count(1, u16::MAX);

/// A whole number between two inclusive limits.
pub(super) struct Count<T>(pub T, pub T);

impl<T: Copy + Display + FromStr + PartialOrd> Kind for Count<T> {
    type Value = T;

    fn accepts(&self) -> String {
        format!("a number from {} to {}", self.0, self.1)
    }

    fn parse(&self, text: &str) -> Parsed<T> {
        match text.parse() {
            Ok(value) => within(text, value, self.0, self.1),
            Err(_) if text.parse::<i128>().is_ok() => Err(format!("{text:?} is out of range")),
            Err(_) => Err(format!("{text:?} is not a whole number")),
        }
    }

    fn show(&self, value: &T) -> String {
        value.to_string()
    }
}

/// A whole number of milliseconds between two inclusive limits, such as `Time("1s", "10y")`.
pub(super) struct Time(pub &'static str, pub &'static str);

impl Time {
    const UNITS: &[(&str, u128)] = &[("d", 86_400_000), ("h", 3_600_000), ("m", 60_000), ("s", 1000), ("ms", 1)];
}

impl Kind for Time {
    type Value = Duration;

    fn accepts(&self) -> String {
        format!("a duration from `{}` to `{}`", self.0, self.1)
    }

    fn parse(&self, text: &str) -> Parsed<Duration> {
        within(text, parse_duration(text)?, parse_duration(self.0)?, parse_duration(self.1)?)
    }

    fn show(&self, value: &Duration) -> String {
        in_largest_unit(value.as_millis(), Self::UNITS)
    }
}

/// A number of bytes between two inclusive limits, such as `Size("1KiB", "1GiB")`.
pub(super) struct Size(pub &'static str, pub &'static str);

impl Size {
    const UNITS: &[(&str, u128)] = &[("TiB", 1 << 40), ("GiB", 1 << 30), ("MiB", 1 << 20), ("KiB", 1 << 10), ("B", 1)];

    /// `MB` and `M` are refused: people mean either power by them.
    fn bytes(text: &str) -> Parsed<usize> {
        let (number, unit) = text.split_at(text.find(|c: char| !c.is_ascii_digit()).unwrap_or(text.len()));
        let unit = if unit.is_empty() { "B" } else { unit.trim() };
        let unit = Self::UNITS.iter().find(|(name, _)| name.eq_ignore_ascii_case(unit));
        let (Ok(number), Some((_, size))) = (number.parse::<u128>(), unit) else {
            return Err(format!("{text:?} is not a whole number of B, KiB, MiB, GiB or TiB"));
        };
        usize::try_from(number.saturating_mul(*size)).map_err(|_| format!("{text:?} is too large"))
    }
}

impl Kind for Size {
    type Value = usize;

    fn accepts(&self) -> String {
        format!("a size from `{}` to `{}`", self.0, self.1)
    }

    fn parse(&self, text: &str) -> Parsed<usize> {
        within(text, Self::bytes(text)?, Self::bytes(self.0)?, Self::bytes(self.1)?)
    }

    fn show(&self, value: &usize) -> String {
        in_largest_unit(*value as u128, Self::UNITS)
    }
}

/// One of a few words.
pub(super) struct Choice<T: 'static>(pub &'static [(&'static str, T)]);

impl<T: Copy + PartialEq> Kind for Choice<T> {
    type Value = T;

    fn accepts(&self) -> String {
        Vec::from_iter(self.0.iter().map(|(word, _)| format!("`{word}`"))).join(" or ")
    }

    fn parse(&self, text: &str) -> Parsed<T> {
        let choice = self.0.iter().find(|(word, _)| word.eq_ignore_ascii_case(text));
        choice.map(|(_, value)| *value).ok_or_else(|| format!("{text:?} is not known"))
    }

    fn show(&self, value: &T) -> String {
        quoted(self.0.iter().find(|(_, choice)| choice == value).map_or("", |(word, _)| word))
    }
}

/// One or more values: a TOML array, or text with commas or spaces between them.
pub(super) struct List<K>(pub K);

impl<K: Kind> Kind for List<K> {
    type Value = Vec<K::Value>;

    fn accepts(&self) -> String {
        format!("a list, each item {}", self.0.accepts())
    }

    fn parse(&self, text: &str) -> Parsed<Self::Value> {
        self.parse_items(&split_list(&text.replace(char::is_whitespace, ",")))
    }

    fn parse_items(&self, items: &[String]) -> Parsed<Self::Value> {
        if items.is_empty() {
            return Err("the list is empty".to_owned());
        }
        items.iter().map(|item| self.0.parse(item.trim())).collect()
    }

    fn show(&self, values: &Self::Value) -> String {
        format!("[{}]", Vec::from_iter(values.iter().map(|value| self.0.show(value))).join(", "))
    }
}

/// A name that is also valid as a topic's.
pub(super) struct Name;

impl Kind for Name {
    type Value = String;

    fn accepts(&self) -> String {
        format!("1 to {TOPIC_LEN_MAX} ASCII letters, digits, `%`, `-`, `_` or `|`")
    }

    fn parse(&self, text: &str) -> Parsed<String> {
        match names::check_topic(text) {
            Err(InvalidName::Character { found, .. }) => Err(format!("{text:?} contains {found:?}")),
            Err(_) => Err(format!("the name has {} characters", text.len())),
            Ok(()) if names::is_reserved(text) => Err(format!("{text:?} is a reserved topic name")),
            Ok(()) => Ok(text.to_owned()),
        }
    }

    fn show(&self, value: &String) -> String {
        quoted(value)
    }
}

pub(super) struct Path;

impl Kind for Path {
    type Value = PathBuf;

    fn accepts(&self) -> String {
        "a path".to_owned()
    }

    fn parse(&self, text: &str) -> Parsed<PathBuf> {
        if text.is_empty() {
            Err("it is empty".to_owned())
        } else if text.starts_with('~') {
            Err(format!("only a shell expands the ~ in {text:?}, so spell out the home directory"))
        } else {
            Ok(text.into())
        }
    }

    fn show(&self, value: &PathBuf) -> String {
        quoted(value.display())
    }
}

pub(super) const LOG_FILTER: Text<Targets> = Text {
    accepts: "`off`, `error`, `warn`, `info`, `debug` or `trace`, also per module, as in `info,openraft=debug`",
    parse: parse_log_filter,
};

/// This is stricter than `Targets::from_str`, which takes a misspelled level for a target and then logs nothing.
fn parse_log_filter(text: &str) -> Parsed<Targets> {
    let level = |word: &str| {
        let level = word.parse::<LevelFilter>().ok().filter(|_| !word.is_empty());
        level.ok_or_else(|| format!("{word:?} is not a level"))
    };
    text.split(',').try_fold(Targets::new().with_default(LevelFilter::INFO), |targets, directive| {
        Ok(match directive.split_once('=') {
            Some((module, word)) => targets.with_target(module.trim().replace('-', "_"), level(word.trim())?),
            None => targets.with_default(level(directive.trim())?),
        })
    })
}
