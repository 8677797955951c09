//! As whom a command asks, and how its requests are signed.

use std::convert::Infallible;
use std::path::PathBuf;
use std::time::SystemTime;

use anyhow::Context;
use clap::Args;
use ferrymq_admin::SignedChannel;
use ferrymq_model::signature::{Authorization, Secret, TIME_HEADER};
use ferrymq_wire::Frame;
use tonic::transport::Channel;
use tonic::{Request, Status};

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

/// Without an access key it leaves requests as they are.
#[derive(Clone)]
pub struct Signer(Option<(String, Secret)>);

impl Signer {
    pub fn is_anonymous(&self) -> bool {
        self.0.is_none()
    }

    pub fn sign(&self, request: Frame) -> Frame {
        match &self.0 {
            Some((access_key, secret)) => request.signed(access_key, secret),
            None => request,
        }
    }

    /// For the admin API.
    pub fn sign_channel(self, channel: Channel) -> SignedChannel {
        SignedChannel::new(channel, self.0)
    }

    /// For the SDKs' API. The time names its zone, so the signature is good for minutes and not for a day.
    pub fn sign_call<T>(&self, mut request: Request<T>) -> Result<Request<T>, Status> {
        if let Some((access_key, secret)) = &self.0 {
            let time = humantime::format_rfc3339_seconds(SystemTime::now()).to_string();
            for (name, value) in
                [("authorization", Authorization::new(access_key, secret, &time).to_string()), (TIME_HEADER, time)]
            {
                let value = value.parse().map_err(|_| Status::invalid_argument("the access key is not ASCII"))?;
                request.metadata_mut().insert(name, value);
            }
        }
        Ok(request)
    }
}
