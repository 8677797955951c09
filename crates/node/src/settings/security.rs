//! The settings of access control and of TLS.

use std::io;
use std::path::PathBuf;

use anyhow::{Context, bail, ensure};
use ferrymq_model::access::{check_secret, check_user_name};
use ferrymq_model::signature::Secret;
use ferrymq_net::tls::{Acceptor, CertificateFiles, Connector, PeerCredential};

use super::kinds::{Bool, Choice, Kind, Parsed, Path, Text, quoted};
use super::reader::Reader;
use crate::text;

#[derive(Clone, Debug, PartialEq)]
pub struct Security {
    pub allow_anonymous: Option<bool>,
    pub admin: Option<(String, SecretSource)>,
    pub has_open_routes: bool,
    pub needs_tls: bool,
    pub certificate: Option<CertificateFiles>,
    pub client_ca: Option<PathBuf>,
    pub needs_client_certificate: bool,
    pub peer: Peer,
}

#[derive(Clone, Debug, PartialEq)]
pub enum SecretSource {
    Given(Secret),
    File(PathBuf),
}

impl SecretSource {
    /// Reads it as a user's secret key.
    pub fn read(&self) -> anyhow::Result<Secret> {
        self.read_as(check_secret)
    }

    fn read_as(&self, check: fn(&str) -> Parsed<()>) -> anyhow::Result<Secret> {
        let path = match self {
            Self::Given(secret) => return Ok(secret.clone()),
            Self::File(path) => path,
        };
        let content = text::read(path)?;
        let checked = text::check(content.trim()).and_then(|secret| check(secret).map_err(anyhow::Error::msg));
        checked.with_context(|| path.display().to_string())?;
        Ok(Secret::new(content.trim()))
    }
}

/// How a node shows its peers that it belongs.
#[derive(Clone, Debug, PartialEq)]
pub enum Peer {
    None,
    Secret(SecretSource),
    Certificate { own: CertificateFiles, authority: PathBuf },
}

impl Peer {
    /// The files that [`Self::load`] reads, which are watched for changes.
    pub fn files(&self) -> Vec<PathBuf> {
        match self {
            Self::None | Self::Secret(SecretSource::Given(_)) => Vec::new(),
            Self::Secret(SecretSource::File(path)) => vec![path.clone()],
            Self::Certificate { own, authority } => vec![own.chain.clone(), own.key.clone(), authority.clone()],
        }
    }

    pub fn load(&self) -> io::Result<(Acceptor, Connector)> {
        match self {
            Self::None => PeerCredential::None.load(),
            Self::Secret(source) => {
                let secrets = source.read_as(check_peer_secrets);
                PeerCredential::Secrets(secrets.map_err(|error| io::Error::other(format!("{error:#}")))?.expose())
                    .load()
            }
            Self::Certificate { own, authority } => PeerCredential::Certificate { own, authority }.load(),
        }
    }
}

fn check_peer_secrets(text: &str) -> Parsed<()> {
    PeerCredential::check_secrets(text).map(drop)
}

/// A secret, which shows in no report and no error.
struct Hidden(fn(&str) -> Parsed<()>);

impl Kind for Hidden {
    type Value = Secret;

    fn accepts(&self) -> String {
        "a secret".to_owned()
    }

    fn parse(&self, text: &str) -> Parsed<Secret> {
        self.0(text).map(|()| Secret::new(text))
    }

    fn show(&self, _: &Secret) -> String {
        quoted("(set)")
    }
}

const USER_NAME: Text<String> =
    Text { accepts: "an access key", parse: |text| check_user_name(text).map(|()| text.to_owned()) };

pub(super) fn read(reader: &mut Reader) -> anyhow::Result<Security> {
    let allow_anonymous = reader.optional("allow_anonymous", &Bool)?.help(
        "Whether a client without credentials is served. Unless it is set, that is so only on loopback, and only until \
         there is a user. See [security](security.md).",
    );
    let admin_key = reader.optional("auth.admin_key", &USER_NAME)?.help(
        "The access key of an administrator that is not stored in the cluster. Use it to create the first users, or to \
         get back in.",
    );
    let admin_secret =
        secret(reader, "auth.admin_secret", Hidden(check_secret), "The secret key of `auth.admin_key`.")?;
    ensure!(
        admin_key.is_some() == admin_secret.is_some(),
        "{}: auth.admin_key needs auth.admin_secret_file or auth.admin_secret, and the other way round",
        reader.origin_of_any(&["auth.admin_key", "auth.admin_secret", "auth.admin_secret_file"]),
    );
    let has_open_routes = reader.get("auth.open_routes", Bool, "false")?.help(
        "Tell any topic's route to a remoting client without credentials. The pull consumer of Go 2.1.2 needs that.",
    );

    let certificate = certificate(
        reader,
        "tls",
        "The certificate chain of the client ports and the HTTP port, in PEM. Without it, each start makes a \
         self-signed one.",
    )?;
    let client_ca =
        reader.optional("tls.client_ca", &Path)?.help("The authorities that sign the certificates of clients, in PEM.");
    let needs_client_certificate = reader
        .get("tls.client_certificate", Choice(&[("required", true), ("optional", false)]), "required")?
        .help("Whether a client must show a certificate when `tls.client_ca` is set.");
    let mode_rule = ("`enforced` with `tls.client_ca`, else `permissive`", client_ca.is_some());
    let needs_tls = reader
        .derive("tls.mode", Choice(&[("permissive", false), ("enforced", true)]), mode_rule)?
        .help("Whether a client may connect without TLS. A health probe always may.");
    let peer = peer(reader, certificate.as_ref())?;
    let admin = admin_key.zip(admin_secret);
    Ok(Security {
        allow_anonymous,
        admin,
        has_open_routes,
        needs_tls,
        certificate,
        client_ca,
        needs_client_certificate,
        peer,
    })
}

fn peer(reader: &mut Reader, general: Option<&CertificateFiles>) -> anyhow::Result<Peer> {
    let secret = secret(
        reader,
        "peer.secret",
        Hidden(check_peer_secrets),
        "The secret by which the nodes of a cluster recognise each other. To rotate it, give several words: a node \
         presents the first, and accepts any.",
    )?;
    let authority = reader.optional("peer.ca", &Path)?.help(
        "The authority that signs the certificates of the nodes, in place of a peer secret. It must sign no client's.",
    );
    let own = certificate(
        reader,
        "peer",
        "The certificate chain that this node shows its peers when `peer.ca` is set. It defaults to `tls.certificate`.",
    )?;
    let origin = reader.origin_of_any(&["peer.ca", "peer.certificate"]);
    Ok(match (secret, authority, own) {
        (Some(_), Some(_), _) => bail!("{origin}: both a peer secret and peer.ca are set; choose one"),
        (_, None, Some(_)) => {
            bail!("{origin}: peer.certificate is set without peer.ca, which checks those of the other nodes")
        }
        (secret, None, None) => secret.map_or(Peer::None, Peer::Secret),
        (None, Some(authority), own) => {
            let own = own.or(general.cloned());
            let own = own.with_context(|| format!("{origin}: peer.ca needs peer.certificate and peer.key"))?;
            Peer::Certificate { own, authority }
        }
    })
}

fn secret(reader: &mut Reader, key: &str, kind: Hidden, help: &'static str) -> anyhow::Result<Option<SecretSource>> {
    let given = reader.optional(key, &kind)?.help(help);
    let file = reader
        .optional(&format!("{key}_file"), &Path)?
        .help("A file that holds the secret above, which keeps it out of `ps`.");
    ensure!(
        given.is_none() || file.is_none(),
        "{}: both {key} and {key}_file are set; choose one",
        reader.report.origin(key)
    );
    Ok(given.map(SecretSource::Given).or(file.map(SecretSource::File)))
}

fn certificate(reader: &mut Reader, table: &str, help: &'static str) -> anyhow::Result<Option<CertificateFiles>> {
    let chain = reader.optional(&format!("{table}.certificate"), &Path)?.help(help);
    let key =
        reader.optional(&format!("{table}.key"), &Path)?.help("The private key of the certificate above, in PEM.");
    ensure!(
        chain.is_some() == key.is_some(),
        "{}: only one of {table}.certificate and {table}.key is set; set both, or neither",
        reader.origin_of_any(&[&format!("{table}.certificate"), &format!("{table}.key")]),
    );
    Ok(chain.zip(key).map(|(chain, key)| CertificateFiles { chain, key }))
}
