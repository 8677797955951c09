//! The flags that say which node a command asks, as which user, and over which TLS. No secret is ever printed.

use std::convert::Infallible;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr};
use std::path::PathBuf;
use std::time::Duration;

use anyhow::{Context, anyhow};
use clap::Args;
use clap::builder::FalseyValueParser;
use ferrymq_admin::SignedChannel;
use ferrymq_client::Signer;
use ferrymq_model::signature::Secret;
use ferrymq_net::dial::over_tls;
use ferrymq_net::tls::{Certificate, CertificateFiles, Connector, Roots, Trust};
use ferrymq_node::settings::{SecretSource, default_ports, host_port, variables};
use tonic::transport::Endpoint;

use super::api::{Api, CALL_TIMEOUT};
use crate::address::Address;

const CONNECT_TIMEOUT: Duration = Duration::from_secs(3);
const TLS_FAILED: &str = "TLS has failed";

#[derive(Args)]
#[command(next_help_heading = "Connection")]
pub struct Server {
    /// The HTTP port of any node, or of a group address
    #[arg(long, global = true, env = variables::SERVER, value_name = "HOST[:PORT]", default_value = "127.0.0.1")]
    #[arg(value_parser = |text: &str| Address::with_default_port(text, default_ports::HTTP))]
    server: Address,
    /// The broker group to act on [default: all, but for `cluster` and `backup` the server's own]
    #[arg(long, global = true, value_name = "NAME")]
    pub group: Option<String>,
    #[command(flatten)]
    credentials: Credentials,
    /// Use TLS, and trust the system's certificate authorities. Each of the next flags turns TLS on too
    #[arg(long, global = true, env = variables::TLS, value_parser = FalseyValueParser::new())]
    tls: bool,
    /// The certificate authorities to trust instead, in PEM
    #[arg(long, global = true, env = variables::CA, value_name = "FILE")]
    ca: Option<PathBuf>,
    /// Trust any certificate, such as a node's self-signed one
    #[arg(long, global = true)]
    insecure: bool,
    /// A client certificate chain to present, in PEM
    #[arg(long, global = true, env = variables::CLIENT_CERTIFICATE, value_name = "FILE", requires = "client_key")]
    client_certificate: Option<PathBuf>,
    /// The private key of that certificate
    #[arg(long, global = true, env = variables::CLIENT_KEY, value_name = "FILE", requires = "client_certificate")]
    client_key: Option<PathBuf>,
}

impl Server {
    pub async fn connect(&self) -> anyhow::Result<Api> {
        self.connect_to(self.host()).await
    }

    pub fn host(&self) -> &str {
        &self.server.host
    }

    pub(super) async fn connect_to(&self, host: &str) -> anyhow::Result<Api> {
        let address = Address { host: host.to_owned(), port: self.server.port };
        let (signer, endpoint) = (self.credentials.signer()?, Endpoint::from_shared(format!("http://{address}"))?);
        let endpoint = endpoint.connect_timeout(CONNECT_TIMEOUT).timeout(CALL_TIMEOUT);
        let explain = |cause| format!("{TLS_FAILED}: {cause}");
        let channel = match self.connector()? {
            Some(tls) => endpoint.connect_with_connector(over_tls(move || tls.clone(), explain)).await,
            None => endpoint.connect().await,
        };
        let channel = channel.map_err(|cause| anyhow::Error::from(cause).root_cause().to_string());
        let channel = channel.map_err(|cause| match cause.starts_with(TLS_FAILED) {
            true if cause.contains("CaUsedAsEndEntity") => {
                anyhow!("cannot reach {address}: its certificate is an authority's; issue it one with CA:FALSE")
            }
            true => anyhow!("cannot reach {address}: {cause}; see --ca and --insecure"),
            false => anyhow!("cannot reach {address}: {cause}; start that node, or name another with --server"),
        })?;
        Ok(Api { channel: SignedChannel::new(channel, signer.0), group: self.group() })
    }

    pub fn certificate(&self) -> Option<CertificateFiles> {
        certificate_files(&self.client_certificate, &self.client_key)
    }

    pub fn uses_tls(&self) -> bool {
        self.tls || self.insecure || self.ca.is_some() || self.client_certificate.is_some()
    }

    fn connector(&self) -> anyhow::Result<Option<Connector>> {
        let own = self.certificate().as_ref().map(Certificate::load).transpose()?;
        let trust = match &self.ca {
            _ if self.insecure => Trust::Anyone,
            Some(path) => Trust::Hosts(Roots::load(path)?),
            None if self.uses_tls() => Trust::Hosts(Roots::system()),
            None => return Ok(None),
        };
        Ok(Some(Connector::new(trust, own.as_ref())?))
    }

    /// Puts the server's host in place of `localhost` in a peer address. A group of one that listens on every address
    /// knows its peer port by no other name.
    pub fn seen_from_here(&self, address: String) -> String {
        match address.parse::<SocketAddr>() {
            Ok(local) if [IpAddr::from(Ipv4Addr::LOCALHOST), Ipv6Addr::LOCALHOST.into()].contains(&local.ip()) => {
                host_port(&self.server.host, local.port())
            }
            _ => address,
        }
    }

    pub fn group(&self) -> String {
        self.group.clone().unwrap_or_default()
    }
}

/// Pairs the flags of a certificate chain and of its key.
pub fn certificate_files(chain: &Option<PathBuf>, key: &Option<PathBuf>) -> Option<CertificateFiles> {
    chain.clone().zip(key.clone()).map(|(chain, key)| CertificateFiles { chain, key })
}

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
