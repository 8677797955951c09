//! The places that a setting can come from, in their order of precedence.

use std::ffi::OsString;
use std::path::PathBuf;

use anyhow::Context;

use super::file;
use super::keys::{PREFIX, hint, keys_for, known_key, listener_in, variable};
use super::origin::{Given, Origin};
use super::reader::Reader;

/// This variable names the file, so it is not a setting itself.
pub const CONFIG_VARIABLE: &str = "FERRYMQ_CONFIG";

/// The variables of the commands that connect to a node. They are not settings either.
pub mod variables {
    pub const SERVER: &str = "FERRYMQ_SERVER";
    pub const ACCESS_KEY: &str = "FERRYMQ_ACCESS_KEY";
    pub const SECRET_KEY: &str = "FERRYMQ_SECRET_KEY";
    pub const TLS: &str = "FERRYMQ_TLS";
    pub const CA: &str = "FERRYMQ_CA";
    pub const CLIENT_CERTIFICATE: &str = "FERRYMQ_CLIENT_CERTIFICATE";
    pub const CLIENT_KEY: &str = "FERRYMQ_CLIENT_KEY";
    pub(super) const ALL: [&str; 7] = [SERVER, ACCESS_KEY, SECRET_KEY, TLS, CA, CLIENT_CERTIFICATE, CLIENT_KEY];
}

/// The sources of a node's settings. Each field overrides the fields before it.
#[derive(Clone, Debug, Default)]
pub struct Sources {
    /// A command's own defaults, by key.
    pub defaults: Vec<(&'static str, String)>,
    pub file: Option<PathBuf>,
    pub environment: Vec<(OsString, OsString)>,
    /// The arguments of `--set`, each as `KEY=VALUE`.
    pub sets: Vec<String>,
    /// The values of flags, by the key that each flag sets.
    pub flags: Vec<(&'static str, String)>,
}

impl Sources {
    /// Hands everything that was given to the reader, in rising precedence.
    pub(super) fn collect(&self, keys: &[String], reader: &mut Reader) -> anyhow::Result<()> {
        reader.given.extend(self.defaults.iter().map(|(key, text)| Given::text(key, text, Origin::Default)));
        // A broken file is reported last, because the other sources may choose the format of that log line.
        let from_file = self.file.as_ref().map_or(Ok(()), |path| file::read(path, keys, reader));
        reader.given.extend(self.variables(keys, &mut reader.report.warnings)?);
        for set in &self.sets {
            match parse_set(set, keys) {
                Ok(given) => reader.given.push(given),
                Err(problem) => reader.mistakes.add(&Origin::Set, problem)?,
            }
        }
        reader.given.extend(self.flags.iter().map(|(key, text)| Given::text(key, text, Origin::Flag(key))));
        from_file
    }

    fn variables(&self, keys: &[String], warnings: &mut Vec<String>) -> anyhow::Result<Vec<Given>> {
        let mut given = Vec::new();
        for (name, value) in &self.environment {
            let name = name.to_string_lossy();
            // Compose and Helm templates pass an empty string for what was left unset.
            let is_setting = name != CONFIG_VARIABLE && !variables::ALL.contains(&&*name) && !value.is_empty();
            let Some(suffix) = name.strip_prefix(PREFIX).filter(|_| is_setting) else { continue };
            let listener = listener_in(&suffix.to_ascii_lowercase(), '_').map(str::to_owned);
            let keys = &keys_for(listener.as_deref(), keys).with_context(|| name.to_string())?;
            if let Some(key) = keys.iter().find(|key| variable(key) == name) {
                let text = value.to_str().with_context(|| format!("{name}: {key}: the value is not UTF-8"))?;
                given.push(Given::text(key, text, Origin::Variable(name.into_owned())));
            } else {
                // This is no error, since Kubernetes sets variables such as FERRYMQ_PORT for a Service of that name.
                let hint = hint(suffix, keys, variable);
                warnings.push(format!("ignoring {name}, which is not a setting; {hint}"));
            }
        }
        Ok(given)
    }
}

fn parse_set(set: &str, keys: &[String]) -> anyhow::Result<Given> {
    let (key, text) = set.split_once('=').with_context(|| {
        // A secret may follow its key after a colon or a space.
        let set = set.split([':', ' ']).next().unwrap_or_default();
        format!("{set:?} has no value; write KEY=VALUE, as in --set ports.http=8181")
    })?;
    Ok(Given::text(&known_key(key.trim(), keys)?, text, Origin::Set))
}
