//! As whom a command asks, and how its requests are signed.

use std::convert::Infallible;
use std::path::PathBuf;

use anyhow::Context;
use clap::Args;
use ferrymq_client::Signer;
use ferrymq_model::signature::Secret;

use ferrymq_node::settings::{SecretSource, variables};

#[derive(Args, Clone, Debug)]
pub struct Credentials {
    /// Who is asking
    #[arg(long, global = true, env = variables::ACCESS_KEY, value_name = "NAME")]
    access_key: Option<String>,
    /// Its secret. The variable and the file keep it out of `ps`
    #[arg(long, global = true, env = variables::SECRET_KEY, hide_env_values = true, value_name = "SECRET")]
    #[arg(value_parser = |text: &str| Ok::<_, Infallible>(Secret::new(text)))]
    secret_key: Option<Secret>,
    /// A file that holds its secret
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
