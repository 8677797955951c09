//! The credential by which the nodes of a cluster authenticate each other, which is always mutual TLS.
//!
//! A shared secret yields the same key pair on every node, and so needs no protocol of its own. The derivation must
//! never change, or nodes of two releases would refuse each other.

use std::io;
use std::num::NonZeroU32;
use std::path::Path;

use ring::pbkdf2;
use rustls::pki_types::PrivatePkcs8KeyDer;

use crate::tls::{Acceptor, Certificate, CertificateFiles, ClientCertificates, Connector, Roots, Trust};

const NAME: &str = "peer.ferrymq.invalid";
const SECRET_LEN_MIN: usize = 16;
const SECRETS_MAX: usize = 4;
/// The derivation is slow, because whoever reaches the port sees the public key and can test guesses against it.
const ROUNDS: NonZeroU32 = NonZeroU32::new(20_000).expect("it is not zero");
/// The bytes that precede the seed in the PKCS #8 form of an Ed25519 key (RFC 8410).
const KEY_PREFIX: &[u8] = b"\x30\x2e\x02\x01\x00\x30\x05\x06\x03\x2b\x65\x70\x04\x22\x04\x20";

#[derive(Clone, Copy)]
pub enum PeerCredential<'a> {
    /// Anyone can derive this key, so it only encrypts.
    None,
    /// Secrets with white space between them. A node shows the first and accepts any, so they can be rotated.
    Secrets(&'a str),
    Certificate {
        own: &'a CertificateFiles,
        authority: &'a Path,
    },
}

impl PeerCredential<'_> {
    /// Splits the secrets and checks their number and length. The error quotes none of them.
    pub fn check_secrets(secrets: &str) -> Result<Vec<&str>, String> {
        let secrets = Vec::from_iter(secrets.split_whitespace());
        if !(1..=SECRETS_MAX).contains(&secrets.len()) || secrets.iter().any(|secret| secret.len() < SECRET_LEN_MIN) {
            return Err(format!(
                "a peer secret has at least {SECRET_LEN_MIN} characters and no spaces, and there are from 1 to \
                 {SECRETS_MAX}; make one with `openssl rand -hex 32`"
            ));
        }
        Ok(secrets)
    }

    pub fn load(self) -> io::Result<(Acceptor, Connector)> {
        let (own, roots, name) = match self {
            Self::None => derived(&[""])?,
            Self::Secrets(secrets) => derived(&Self::check_secrets(secrets).map_err(io::Error::other)?)?,
            Self::Certificate { own, authority } => (Certificate::load(own)?, Roots::load(authority)?, None),
        };
        let acceptor = Acceptor::new(&own, Some(ClientCertificates { roots: roots.clone(), are_required: true }))?;
        let trust = name.map_or(Trust::Hosts(roots.clone()), |name| Trust::Name(roots, name));
        Ok((acceptor, Connector::new(trust, Some(&own))?))
    }
}

/// Derives this node's certificate, the roots that it trusts and the name that it expects. `secrets` is not empty.
fn derived(secrets: &[&str]) -> io::Result<(Certificate, Roots, Option<&'static str>)> {
    let certificate = |secret: &&str| {
        let mut seed = [0; 32];
        pbkdf2::derive(pbkdf2::PBKDF2_HMAC_SHA256, ROUNDS, NAME.as_bytes(), secret.as_bytes(), &mut seed);
        let key = PrivatePkcs8KeyDer::from([KEY_PREFIX, &seed].concat());
        let key = rcgen::KeyPair::from_pkcs8_der_and_sign_algo(&key, &rcgen::PKCS_ED25519);
        Certificate::signed_by(vec![NAME.to_owned()], &key.map_err(io::Error::other)?)
    };
    let mut all = secrets.iter().map(certificate).collect::<io::Result<Vec<_>>>()?;
    let roots = Roots::of(all.iter().flat_map(|certificate| certificate.chain.clone()))?;
    Ok((all.swap_remove(0), roots, Some(NAME)))
}

#[cfg(test)]
mod tests {
    use tokio::io::{AsyncReadExt, AsyncWriteExt};
    use tokio::net::{TcpListener, TcpStream};

    use super::*;
    use crate::tls::Stream;

    const OLD: &str = "the-old-secret-of-the-cluster";
    const NEW: &str = "the-new-secret-of-the-cluster";

    /// Whether a megabyte gets from the client to the server.
    async fn meet(server: &str, client: Connector) -> bool {
        let (acceptor, _) = PeerCredential::Secrets(server).load().unwrap();
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let (socket, sent) = (TcpStream::connect(listener.local_addr().unwrap()).await.unwrap(), vec![7; 1 << 20]);
        let send = async {
            let mut stream = client.connect(socket, "127.0.0.1").await?;
            stream.write_all(&sent).await?;
            stream.shutdown().await?;
            stream.read_to_end(&mut Vec::new()).await
        };
        let receive = async {
            let mut received = Vec::new();
            _ = Stream::accepted(listener.accept().await.unwrap().0, Some(acceptor), false)
                .read_to_end(&mut received)
                .await;
            received
        };
        let (_, received) = tokio::join!(send, receive);
        assert!(received.is_empty() || received == sent);
        received == sent
    }

    #[tokio::test]
    async fn peers_meet_only_if_each_accepts_the_secret_that_the_other_shows() {
        let holder = |secrets: &str| PeerCredential::Secrets(secrets).load().unwrap().1;
        assert!(meet(OLD, holder(OLD)).await);
        assert!(meet(&format!("{OLD}\n{NEW}"), holder(&format!("{NEW} {OLD}"))).await);
        assert!(!meet(OLD, holder(NEW)).await);
        assert!(!meet(OLD, holder(&format!("{NEW} {OLD}"))).await);
        assert!(!meet(OLD, Connector::new(Trust::Anyone, None).unwrap()).await);
    }
}
