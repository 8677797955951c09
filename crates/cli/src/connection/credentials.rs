//! The flags that say which user a command signs its requests as. No secret is ever printed.

use std::convert::Infallible;
use std::path::PathBuf;

use anyhow::Context;
use clap::Args;
use ferrymq_client::Signer;
use ferrymq_model::signature::Secret;
use ferrymq_node::settings::{SecretSource, variables};

#[derive(Args, Clone, Debug)]
pub struct Credentials {
    /// The user that signs the requests
    #[arg(long, global = true, env = variables::ACCESS_KEY, value_name = "NAME")]
    access_key: Option<String>,
    /// That user's secret key. Use the variable or --secret-key-file to keep it out of `ps`
    #[arg(long, global = true, env = variables::SECRET_KEY, hide_env_values = true, value_name = "SECRET")]
    #[arg(value_parser = |text: &str| Ok::<_, Infallible>(Secret::new(text)))]
    secret_key: Option<Secret>,
    /// A file that holds that user's secret key
    #[arg(long, global = true, value_name = "FILE")]
    secret_key_file: Option<PathBuf>,
}

impl Credentials {
    pub fn signer(&self) -> anyhow::Result<Signer> {
        let Some(access_key) = self.access_key.clone().filter(|key| !key.is_empty()) else { return Ok(Signer(None)) };
        let given = self.secret_key.clone().map(SecretSource::Given);
        let secret = self.secret_key_file.clone().map(SecretSource::File).or(given);
        let secret =
            secret.with_context(|| format!("--access-key needs --secret-key-file, or {}", variables::SECRET_KEY))?;
        Ok(Signer(Some((access_key, secret.read()?))))
    }
}
