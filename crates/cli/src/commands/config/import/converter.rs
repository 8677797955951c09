//! Hands a file's values to the rules, and sees to it that each key is either carried over or explained.

use std::collections::{BTreeMap, BTreeSet};

use anyhow::ensure;
use ferrymq_node::{settings, text};

use super::outcome::{Assignment, Carried, NotCarried, Outcome, Step};
use super::properties::{Property, name_in};
use super::reasons::{self, KEY_LEN_MAX, Kind};

/// The most keys that a file may have. RocketMQ has about 600, and finding the nearest to an unknown one is slow.
const PROPERTIES_MAX: usize = 2000;
const HIDDEN_KEY: &str = "(not shown)";

/// A parsed value, or what is wrong with it.
pub type Parsed<T> = Result<T, String>;

/// How RocketMQ takes a value.
#[derive(Clone, Copy)]
pub enum Form {
    Text,
    /// Text in which `#` begins no comment.
    Verbatim,
    Switch,
    /// A whole number, of this unit.
    Number(&'static str),
}

#[derive(Default)]
pub struct Converter {
    /// The last property with each key.
    properties: BTreeMap<String, Property>,
    /// The keys that a rule has asked for, present or not.
    asked: BTreeSet<&'static str>,
    settled: BTreeSet<String>,
    /// The keys whose values RocketMQ reads differently from how they are meant.
    misread: BTreeSet<&'static str>,
    pub outcome: Outcome,
}

impl Converter {
    pub fn new(properties: Vec<Property>) -> anyhow::Result<Self> {
        ensure!(properties.len() <= PROPERTIES_MAX, "it has over {PROPERTIES_MAX} keys, too many for a broker.conf");
        let mut converter = Self::default();
        for property in properties {
            let why = format!("Line {} sets it again, and the last one counts.", property.line);
            if let Some(earlier) = converter.properties.insert(property.key.clone(), property) {
                let key = if may_show(&earlier) { name_in(&earlier.key) } else { HIDDEN_KEY }.to_owned();
                converter.outcome.not_carried.push(NotCarried { line: earlier.line, key, kind: Kind::Overridden, why });
            }
        }
        Ok(converter)
    }

    /// Whether the file has the key, even if that runs into its value, as it does before a full-width `＝`.
    pub fn has(&self, key: &str) -> bool {
        self.properties.keys().any(|written| name_in(written) == key)
    }

    pub fn has_any(&self, start: &str) -> bool {
        self.properties.keys().any(|written| written.starts_with(start))
    }

    /// Parses a key's value. Returns `None` if the key is absent, and if it is empty or unreadable, which is reported.
    pub fn read<T>(&mut self, key: &'static str, form: Form, parse: impl FnOnce(&str) -> Parsed<T>) -> Option<T> {
        self.asked.insert(key);
        let property = self.properties.get(key).filter(|it| it.swallowed_line.is_none())?;
        let meant = match form {
            Form::Verbatim => &property.value,
            _ => property.value.split('#').next().unwrap_or_default(),
        };
        let (meant, is_text) = (meant.trim(), matches!(form, Form::Text | Form::Verbatim));
        if meant.is_empty() && is_text {
            self.leave(key, Kind::NotNeeded, "It is empty.".to_owned());
            return None;
        }
        // RocketMQ trims only text, and says nothing when a number or a switch does not parse.
        let as_java_has_it = if is_text { property.value.trim_matches(|c| c <= ' ') } else { &property.value };
        let is_misread = property.is_loosely_continued || as_java_has_it != meant;
        let is_off_anyway = matches!(form, Form::Switch) && meant.eq_ignore_ascii_case("false");
        match normalize(meant, form).and_then(|value| parse(&value)) {
            Ok(value) => {
                self.misread.extend((is_misread && !is_off_anyway).then_some(key));
                Some(value)
            }
            Err(problem) => {
                // What has run on from the next line may be a secret.
                let problem = if property.is_continued { "its lines do not make a valid value" } else { &problem };
                self.leave(key, Kind::Unreadable, format!("Correct it, and import again: {problem}."));
                None
            }
        }
    }

    pub fn text(&mut self, key: &'static str, form: Form) -> Option<String> {
        self.read(key, form, |text| Ok(text.to_owned()))
    }

    pub fn switch(&mut self, key: &'static str) -> Option<bool> {
        self.read(key, Form::Switch, |text| Ok(text == "true"))
    }

    /// Gives a setting the value of a key, and returns that value.
    pub fn carry(&mut self, key: &'static str, form: Form, setting: &'static str) -> Option<String> {
        self.carry_as(key, form, setting, |text| Ok(text.to_owned()))
    }

    pub fn carry_as(
        &mut self,
        key: &'static str,
        form: Form,
        setting: &'static str,
        translate: impl FnOnce(&str) -> Parsed<String>,
    ) -> Option<String> {
        let to = self.read(key, form, |text| assign(setting, translate(text)?))?;
        let text = to.text.clone();
        self.record(key, to);
        Some(text)
    }

    /// Sets a setting that follows from a key, whether or not the key's own value is carried over.
    pub fn imply(&mut self, key: &'static str, setting: &'static str, text: impl ToString) {
        match assign(setting, text.to_string()) {
            Ok(to) => self.record(key, to),
            Err(problem) => self.require(format!("Set {setting}, which cannot follow from {key}: {problem}."), []),
        }
    }

    fn record(&mut self, key: &'static str, to: Assignment) {
        let found = self.properties.values().find(|property| name_in(&property.key) == key);
        let line = self.properties.get(key).or(found).map_or(0, |property| property.line);
        self.settled.insert(key.to_owned());
        self.outcome.carried.push(Carried { line, key, to });
    }

    pub fn leave(&mut self, key: &str, kind: Kind, why: String) {
        if let Some(Property { line, .. }) = self.properties.get(key).filter(|_| self.settled.insert(key.to_owned())) {
            self.outcome.not_carried.push(NotCarried { line: *line, key: key.to_owned(), kind, why });
        }
    }

    /// Asks the operator for something, and proposes settings for it.
    pub fn require(&mut self, what: impl Into<String>, add: impl IntoIterator<Item = (&'static str, String)>) {
        let add = add.into_iter().filter_map(|(setting, text)| assign(setting, text).ok()).collect();
        self.outcome.left_to_do.push(Step { what: what.into(), add });
    }

    /// Explains every key that the rules have left.
    pub fn finish(mut self) -> anyhow::Result<Outcome> {
        let known = || self.asked.iter().copied().chain(reasons::all().map(|(key, _)| key));
        ensure!(known().any(|key| self.properties.contains_key(key)), "it has none of the keys of a broker.conf");
        for property in self.properties.values() {
            let (name, line) = (name_in(&property.key), property.line);
            let is_known = known().any(|key| key == name);
            let (kind, why) = if let Some(next) = property.swallowed_line {
                (
                    Kind::Unreadable,
                    format!("It ends in a backslash, and so swallows line {next}. Remove or double that."),
                )
            } else if self.settled.contains(&property.key) {
                continue;
            } else if is_known && name != property.key {
                (Kind::Unreadable, "Put an ASCII = between the key and its value.".to_owned())
            } else if let Some((_, reason)) = reasons::all().find(|(key, _)| *key == name) {
                (reason.kind, reason.why.clone())
            } else if let Some(near) = reasons::nearest(&name[..name.len().min(KEY_LEN_MAX)], known()) {
                (Kind::Unknown, format!("RocketMQ ignores it too. Did you mean {near}?"))
            } else {
                (Kind::Unknown, "RocketMQ ignores it too.".to_owned())
            };
            let key = if is_known || may_show(property) { name } else { HIDDEN_KEY }.to_owned();
            self.outcome.not_carried.push(NotCarried { line, key, kind, why });
        }
        self.outcome.not_carried.sort_by_key(|it| it.line);
        if !self.misread.is_empty() {
            self.outcome.notes.push(format!(
                "RocketMQ takes a space or a comment after a value for a part of it, so it has not been using these \
                 as they are written, and as they were read here: {}.",
                Vec::from_iter(self.misread).join(", ")
            ));
        }
        Ok(self.outcome)
    }
}

/// Whether the report may show a property's key. A word alone on its line may be a secret that has strayed there.
fn may_show(property: &Property) -> bool {
    let has_value = !property.value.trim().trim_matches('=').is_empty();
    has_value && (1..=KEY_LEN_MAX).contains(&name_in(&property.key).len())
}

/// Checks a value, and spells it as a setting does.
fn normalize(value: &str, form: Form) -> Parsed<String> {
    text::check(value).map_err(|_| "it is not UTF-8, or has a broken \\u escape")?;
    match form {
        // RocketMQ fills in none, so the file is a template that has not been through its tool.
        Form::Text if text::has_placeholder(value) => Err("it holds a placeholder that was not filled in".to_owned()),
        Form::Text | Form::Verbatim => Ok(value.to_owned()),
        Form::Switch => {
            Some(value.to_lowercase()).filter(|it| it == "true" || it == "false").ok_or("expected true or false".into())
        }
        Form::Number(unit) => match value.parse::<i64>() {
            Ok(number) => Ok(format!("{number}{unit}")),
            Err(_) => Err("expected a whole number, in digits alone".to_owned()),
        },
    }
}

fn assign(setting: &'static str, text: String) -> Parsed<Assignment> {
    Ok(Assignment { setting, value: settings::spell(setting, &text)?, text })
}
