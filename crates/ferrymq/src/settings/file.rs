//! The TOML configuration file.

use std::fs::File;
use std::io::Read;
use std::path::Path;

use anyhow::{Context, anyhow, bail, ensure};
use toml::de::{DeTable, DeValue};

use super::sources::{Given, Origin, Raw, known_key};

const LEN_MAX: usize = 1 << 20;

pub(super) fn read(path: &Path, keys: &[String]) -> anyhow::Result<Vec<Given>> {
    let mut bytes = Vec::new();
    File::open(path)
        .and_then(|file| file.take(LEN_MAX as u64 + 1).read_to_end(&mut bytes))
        .with_context(|| format!("cannot read the configuration file {}", path.display()))?;
    ensure!(bytes.len() <= LEN_MAX, "{} is larger than 1MiB, too large for a configuration file", path.display());

    let text = decode(path, &bytes)?;
    let document = Document { path, text: &text, keys };
    let table = DeTable::parse(&text).map_err(|error| document.syntax_error(&error))?;
    let mut given = Vec::new();
    document.flatten("", table.get_ref(), &mut given)?;
    Ok(given)
}

/// Windows editors and PowerShell write a byte order mark, and often UTF-16.
fn decode(path: &Path, bytes: &[u8]) -> anyhow::Result<String> {
    let utf16 = |bytes: &[u8], unit: fn([u8; 2]) -> u16| {
        let (pairs, rest) = bytes.as_chunks();
        let text = char::decode_utf16(pairs.iter().copied().map(unit)).collect::<Result<String, _>>();
        let text = text.ok().filter(|_| rest.is_empty());
        text.with_context(|| format!("{} is not valid UTF-16; save it as UTF-8", path.display()))
    };
    match bytes {
        [0xff, 0xfe, rest @ ..] => utf16(rest, u16::from_le_bytes),
        [0xfe, 0xff, rest @ ..] => utf16(rest, u16::from_be_bytes),
        [0xef, 0xbb, 0xbf, rest @ ..] | rest => str::from_utf8(rest).map(str::to_owned).map_err(|error| {
            anyhow!("{}: this line is not UTF-8; save the file as UTF-8", origin(path, rest, error.valid_up_to()))
        }),
    }
}

fn origin(path: &Path, bytes: &[u8], offset: usize) -> Origin {
    Origin::File { path: path.to_owned(), line: 1 + bytes.iter().take(offset).filter(|byte| **byte == b'\n').count() }
}

struct Document<'a> {
    path: &'a Path,
    text: &'a str,
    keys: &'a [String],
}

impl Document<'_> {
    fn origin(&self, offset: usize) -> Origin {
        origin(self.path, self.text.as_bytes(), offset)
    }

    fn syntax_error(&self, error: &toml::de::Error) -> anyhow::Error {
        let offset = error.span().map_or(0, |span| span.start);
        let start = self.text.get(..offset).and_then(|before| before.rfind('\n')).map_or(0, |newline| newline + 1);
        let line: String = self.text[start..].chars().take_while(|c| *c != '\n').take(100).collect();
        let unquoted = line.contains('=') && !line.contains(['"', '\'']) && !error.message().contains("duplicate");
        let hint = if unquoted { "; text, addresses, durations and sizes need quotes, as in \"5s\"" } else { "" };
        anyhow!("{}: {:?} is not valid TOML: {}{hint}", self.origin(offset), line.trim(), error.message())
    }

    fn flatten(&self, prefix: &str, table: &DeTable<'_>, given: &mut Vec<Given>) -> anyhow::Result<()> {
        let mut entries = Vec::from_iter(table);
        entries.sort_by_key(|(name, _)| name.span().start);
        for (name, value) in entries {
            let origin = self.origin(name.span().start);
            let name = format!("{prefix}{}", name.get_ref());
            if let DeValue::Table(table) = value.get_ref()
                && !self.keys.contains(&name)
            {
                self.flatten(&format!("{name}."), table, given)?;
                continue;
            }
            let key = known_key(&name, self.keys).with_context(|| origin.clone())?;
            // TOML takes `"a.b"` and `a.b` for different keys.
            if let Some(first) = given.iter().find(|given| given.key == key) {
                bail!("{origin}: {key} is also set at {}; remove one of them", first.origin);
            }
            let raw = raw(value.get_ref()).with_context(|| format!("{origin}: {key}"))?;
            given.push(Given { key, raw, origin });
        }
        Ok(())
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
        DeValue::String(text) => text.to_string(),
        DeValue::Integer(integer) => {
            i128::from_str_radix(integer.as_str(), integer.radix()).context("the number is too large")?.to_string()
        }
        DeValue::Float(float) => float.as_str().to_owned(),
        DeValue::Boolean(boolean) => boolean.to_string(),
        DeValue::Datetime(time) => time.to_string(),
        DeValue::Array(_) | DeValue::Table(_) => bail!("it holds a nested {}; use plain values", value.type_str()),
    })
}
