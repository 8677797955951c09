//! The client's side.

use std::hash::Hasher;
use std::io;
use std::sync::Arc;

use rustls::client::Resumption;
use rustls::client::danger::{HandshakeSignatureValid, ServerIdentity, ServerVerifier, SignatureVerificationInput};
use rustls::crypto::{SignatureScheme, VerifiedIdentity, verify_tls12_signature, verify_tls13_signature};
use rustls::pki_types::ServerName;
use rustls::{ClientConfig, Error};
use tokio::net::TcpStream;

use crate::tls::material::provider;
use crate::tls::{Certificate, Roots, Stream};

/// Which servers a client believes.
pub enum Trust {
    /// Those with a certificate for the host that was dialled.
    Hosts(Roots),
    /// Those with a certificate for this name, wherever they are.
    Name(Roots, &'static str),
    /// The traffic is hidden from listeners, but not from an impostor.
    Anyone,
}

#[derive(Clone)]
pub struct Connector {
    config: Arc<ClientConfig>,
    name: Option<&'static str>,
}

impl Connector {
    pub fn new(trust: Trust, own: Option<&Certificate>) -> io::Result<Self> {
        let builder = ClientConfig::builder(provider());
        let (builder, name) = match trust {
            Trust::Hosts(roots) => (builder.with_root_certificates(roots.0), None),
            Trust::Name(roots, name) => (builder.with_root_certificates(roots.0), Some(name)),
            Trust::Anyone => (builder.dangerous().with_custom_certificate_verifier(Arc::new(Credulous)), None),
        };
        let config = match own.map(Certificate::parts).transpose()? {
            Some((identity, key)) => builder.with_client_auth_cert(identity, key),
            None => builder.with_no_client_auth(),
        };
        let mut config = config.map_err(io::Error::other)?;
        config.alpn_protocols = vec![b"h2".into()];
        config.resumption = Resumption::disabled();
        Ok(Self { config: Arc::new(config), name })
    }

    /// Returns once the server has proved itself. If it refuses this side's certificate, the first read fails.
    pub async fn connect(&self, socket: TcpStream, host: &str) -> io::Result<Stream> {
        let name = ServerName::try_from(self.name.unwrap_or(host).to_owned()).map_err(io::Error::other)?;
        let mut stream = Stream::dialled(socket, &self.config, name)?;
        stream.handshake().await?;
        Ok(stream)
    }
}

#[derive(Debug)]
struct Credulous;

impl ServerVerifier for Credulous {
    fn verify_identity<'a>(&self, server: &ServerIdentity<'a, '_>) -> Result<VerifiedIdentity<'a>, Error> {
        Ok(VerifiedIdentity::assertion(server.identity.clone()))
    }

    fn verify_tls12_signature(&self, input: &SignatureVerificationInput<'_>) -> Result<HandshakeSignatureValid, Error> {
        verify_tls12_signature(input, &provider().signature_verification_algorithms)
    }

    fn verify_tls13_signature(&self, input: &SignatureVerificationInput<'_>) -> Result<HandshakeSignatureValid, Error> {
        verify_tls13_signature(input, &provider().signature_verification_algorithms)
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        provider().signature_verification_algorithms.supported_schemes()
    }

    fn request_ocsp_response(&self) -> bool {
        false
    }

    fn hash_config(&self, _: &mut dyn Hasher) {}
}
