//! Reads the TOML configuration file. A mistake is reported with its line and column, and never shows a secret.

use std::path::Path;

use anyhow::{Context, bail};
use toml::de::{DeTable, DeValue};

use super::keys::known_key;
use super::origin::{Given, Origin, Raw};
use super::reader::Reader;
use crate::text;

pub(super) fn read(path: &Path, keys: &[String], reader: &mut Reader) -> anyhow::Result<()> {
    let text = text::read(path)?;
    let document = Document { path, text: &text, keys };
    match DeTable::parse(&text) {
        Ok(table) => document.flatten("", table.get_ref(), reader),
        Err(error) => {
            let offset = error.span().map_or(0, |span| span.start);
            reader.mistakes.add(&document.origin(offset), document.syntax_error(offset, error.message()))
        }
    }
}

struct Document<'a> {
    path: &'a Path,
    text: &'a str,
    keys: &'a [String],
}

impl Document<'_> {
    fn origin(&self, offset: usize) -> Origin {
        let before = &self.text[..self.text.floor_char_boundary(offset)];
        let (line, column) = (before.split('\n').count(), 1 + before.chars().rev().take_while(|c| *c != '\n').count());
        Origin::File { path: self.path.to_owned(), line, column }
    }

    fn syntax_error(&self, offset: usize, message: &str) -> String {
        let start = self.text.get(..offset).and_then(|before| before.rfind('\n')).map_or(0, |newline| newline + 1);
        let line: String = self.text[start..].chars().take_while(|c| *c != '\n').take(100).collect();
        let hint = if self.text.contains("brokerName") || self.text.contains("brokerClusterName") {
            "; if this is RocketMQ's broker.conf, convert it with `ferrymq config import`"
        } else if line.split('#').next().is_some_and(|code| text::check(code).is_err()) {
            "; the line is neither UTF-8 nor UTF-16, so save the file as UTF-8"
        } else if line.contains('=') && !line.contains(['"', '\'']) && !message.contains("duplicate") {
            "; text, addresses, durations and sizes need quotes, as in \"5s\""
        } else if line.contains('\\') {
            "; put text that has a backslash in single quotes"
        } else {
            ""
        };
        // A broken line may be a secret, or a part of one.
        let shown = if ["secret", "password"].iter().any(|word| self.text.to_lowercase().contains(word)) {
            "this line".to_owned()
        } else {
            format!("{:?}", line.trim())
        };
        format!("{shown} is not valid TOML: {message}{hint}")
    }

    fn flatten(&self, prefix: &str, table: &DeTable<'_>, reader: &mut Reader) -> anyhow::Result<()> {
        let mut entries = Vec::from_iter(table);
        entries.sort_by_key(|(name, _)| name.span().start);
        for (name, value) in entries {
            let origin = self.origin(name.span().start);
            let name = format!("{prefix}{}", name.get_ref());
            if let DeValue::Table(table) = value.get_ref()
                && !self.keys.contains(&name)
            {
                self.flatten(&format!("{name}."), table, reader)?;
                continue;
            }
            let key = match self.new_key(&name, &reader.given) {
                Ok(key) => key,
                Err(problem) => {
                    reader.mistakes.add(&origin, problem)?;
                    continue;
                }
            };
            let origin = self.origin(value.span().start);
            match raw(value.get_ref()) {
                Ok(raw) => reader.given.push(Given { key, raw, origin }),
                Err(problem) => reader.mistakes.add(&origin, problem.context(key))?,
            }
        }
        Ok(())
    }

    fn new_key(&self, name: &str, given: &[Given]) -> anyhow::Result<String> {
        let key = known_key(name, self.keys)?;
        // TOML takes `"a.b"` and `a.b` for different keys.
        match given.iter().find(|given| given.key == key && given.origin != Origin::Default) {
            Some(first) => bail!("{key} is also set at {}; remove one of them", first.origin),
            None => Ok(key),
        }
    }
}

fn raw(value: &DeValue<'_>) -> anyhow::Result<Raw> {
    let items: anyhow::Result<_> = match value {
        DeValue::Array(items) => items.iter().map(|item| scalar(item.get_ref())).collect(),
        DeValue::Table(table) => {
            table.iter().map(|(key, item)| Ok(format!("{}={}", key.get_ref(), scalar(item.get_ref())?))).collect()
        }
        _ => return scalar(value).map(Raw::Text),
    };
    items.map(Raw::Items)
}

/// A value as it would be written after `--set KEY=`, so that all sources share one parser.
fn scalar(value: &DeValue<'_>) -> anyhow::Result<String> {
    Ok(match value {
        DeValue::String(string) => text::check(string)?.to_owned(),
        DeValue::Integer(integer) => {
            i128::from_str_radix(integer.as_str(), integer.radix()).context("the number is too large")?.to_string()
        }
        DeValue::Float(float) => float.as_str().to_owned(),
        DeValue::Boolean(boolean) => boolean.to_string(),
        DeValue::Datetime(time) => time.to_string(),
        DeValue::Array(_) | DeValue::Table(_) => bail!("it holds a nested {}; use plain values", value.type_str()),
    })
}
