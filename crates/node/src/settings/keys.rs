//! How the key of a setting is spelled in each source, and which keys a misspelled one may have meant.

use anyhow::{anyhow, ensure};
use ferrymq_control::DEFAULT_LISTENER;

pub(super) const PREFIX: &str = "FERRYMQ_";
/// The least likeness, from 0 to 1, at which a key is suggested for a misspelled one.
const LIKENESS_MIN: f64 = 0.55;
const TABLE: &str = "listeners";
/// This stands for a listener's name in the list of keys.
pub(super) const ANY_NAME: &str = "NAME";
const NAME_LEN_MAX: usize = 32;

pub(super) fn listener_key(name: &str, setting: &str) -> String {
    if name == DEFAULT_LISTENER { setting.to_owned() } else { format!("{TABLE}.{name}.{setting}") }
}

/// The listener that a key belongs to, where `separator` stands between the key's parts.
pub(super) fn listener_in(key: &str, separator: char) -> Option<&str> {
    key.strip_prefix(TABLE)?.strip_prefix(separator)?.split(separator).next()
}

/// The keys of the listener called `name`, or without one the keys that belong to no named listener.
pub(super) fn keys_for(name: Option<&str>, keys: &[String]) -> anyhow::Result<Vec<String>> {
    let keys = keys.iter().filter(|key| listener_in(key, '.').is_some() == name.is_some());
    let Some(name) = name else { return Ok(keys.cloned().collect()) };
    // Anything more could not be spelled in a variable's name.
    let is_plain = name.bytes().all(|c| c.is_ascii_lowercase() || c.is_ascii_digit());
    ensure!(
        is_plain && (1..=NAME_LEN_MAX).contains(&name.len()),
        "{name:?} cannot name a listener; use 1 to {NAME_LEN_MAX} lower-case ASCII letters and digits"
    );
    ensure!(name != DEFAULT_LISTENER, "the default listener's keys are at the top level; leave out {TABLE}.{name}");
    Ok(keys.map(|key| key.replace(ANY_NAME, name)).collect())
}

pub(super) fn variable(key: &str) -> String {
    format!("{PREFIX}{}", key.replace('.', "_").to_ascii_uppercase())
}

pub(super) fn known_key(name: &str, keys: &[String]) -> anyhow::Result<String> {
    let keys = keys_for(listener_in(name, '.'), keys)?;
    let known = keys.iter().find(|key| *key == name).cloned();
    known.ok_or_else(|| anyhow!("unknown key {name:?}; {}", hint(name, &keys, str::to_owned)))
}

pub(super) fn hint(name: &str, keys: &[String], spell: fn(&str) -> String) -> String {
    match Vec::from_iter(nearest(name, keys).into_iter().map(spell)).join(" or ") {
        names if names.is_empty() => "`ferrymq serve --check` lists the settings".to_owned(),
        names => format!("did you mean {names}?"),
    }
}

/// The keys that are most like `name`: all of a table's if it is most like the table's name.
fn nearest<'a>(name: &str, keys: &'a [String]) -> Vec<&'a str> {
    let letters = |name: &str| name.replace(['.', '_', '-'], "").to_lowercase();
    let resemblance = |other: &str| {
        let (name, other) = (letters(name), letters(other));
        strsim::normalized_damerau_levenshtein(&name, &other).max(strsim::sorensen_dice(&name, &other))
    };
    let likeness = |key: &str| {
        // In TOML a key that is appended to a file lands in the last table.
        if name.strip_suffix(key).is_some_and(|table| table.ends_with('.')) {
            return 1.0;
        }
        resemblance(key).max(key.split_once('.').map_or(0.0, |(table, _)| resemblance(table)))
    };
    let best = keys.iter().map(String::as_str).map(likeness).fold(LIKENESS_MIN, f64::max);
    keys.iter().map(String::as_str).filter(|key| likeness(key) >= best).collect()
}
