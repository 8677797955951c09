//! The server's side of TLS. Sessions are never resumed, since that would skip the check of a client's certificate
//! which is no longer good.

use std::io;
use std::sync::Arc;

use rustls::ServerConfig;
use rustls::server::{NoServerSessionStorage, WebPkiClientVerifier};
use tokio_rustls::TlsAcceptor;

use super::lenient::LenientAcceptor;
use super::material::{Certificate, ClientCertificates, provider};

const PROTOCOLS: &[&[u8]] = &[b"h2", b"http/1.1"];

/// A server's certificate, and what it asks of its clients' certificates.
#[derive(Clone)]
pub struct Acceptor {
    pub(super) stable: TlsAcceptor,
    pub(super) lenient: LenientAcceptor,
}

impl Acceptor {
    pub fn new(own: &Certificate, clients: Option<ClientCertificates>) -> io::Result<Self> {
        let builder = ServerConfig::builder_with_provider(provider()).with_safe_default_protocol_versions();
        let builder = builder.map_err(io::Error::other)?;
        let builder = match &clients {
            None => builder.with_no_client_auth(),
            Some(ClientCertificates { roots, are_required }) => {
                let verifier = WebPkiClientVerifier::builder_with_provider(roots.0.clone(), provider());
                let verifier = if *are_required { verifier } else { verifier.allow_unauthenticated() };
                builder.with_client_cert_verifier(verifier.build().map_err(io::Error::other)?)
            }
        };
        let unfit = |cause| io::Error::other(format!("the key does not fit the certificate: {cause}"));
        let mut config = builder.with_single_cert(own.chain.clone(), own.key.clone_key()).map_err(unfit)?;
        config.alpn_protocols = PROTOCOLS.iter().map(|&protocol| protocol.into()).collect();
        config.session_storage = Arc::new(NoServerSessionStorage {});
        Ok(Self { stable: Arc::new(config).into(), lenient: LenientAcceptor::new(own, clients.as_ref(), PROTOCOLS)? })
    }
}
