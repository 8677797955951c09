//! The server's side.

use std::io;
use std::sync::Arc;

use rustls::ServerConfig;
use rustls::server::{InvalidSniPolicy, NoServerSessionStorage, WebPkiClientVerifier};
use tokio::net::TcpStream;

use crate::tls::material::provider;
use crate::tls::{Certificate, Roots, Stream};

/// Whom a client's certificate must be from.
pub struct ClientCertificates {
    pub roots: Roots,
    /// Otherwise a client may also show none.
    pub are_required: bool,
}

#[derive(Clone)]
pub struct Acceptor(Arc<ServerConfig>);

impl Acceptor {
    pub fn new(certificate: &Certificate, clients: Option<ClientCertificates>) -> io::Result<Self> {
        let builder = ServerConfig::builder(provider());
        let builder = match clients {
            None => builder.with_no_client_auth(),
            Some(ClientCertificates { roots, are_required }) => {
                let verifier = WebPkiClientVerifier::builder(roots.0, &provider());
                let verifier = if are_required { verifier } else { verifier.allow_unauthenticated() };
                builder.with_client_cert_verifier(Arc::new(verifier.build().map_err(io::Error::other)?))
            }
        };
        let (identity, key) = certificate.parts()?;
        let unfit = |cause| io::Error::other(format!("the key does not fit the certificate: {cause}"));
        let mut config = builder.with_single_cert(identity, key).map_err(unfit)?;
        config.alpn_protocols = vec![b"h2".into(), b"http/1.1".into()];
        config.invalid_sni_policy = InvalidSniPolicy::IgnoreAll;
        // A resumed session would skip the check of a certificate that is no longer good.
        config.session_storage = Arc::new(NoServerSessionStorage {});
        Ok(Self(Arc::new(config)))
    }

    /// The client's first byte decides whether the stream has TLS.
    pub fn accept(&self, socket: TcpStream) -> Stream {
        Stream::undecided(socket, self.0.clone())
    }
}
