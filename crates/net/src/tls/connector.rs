//! The client's side of TLS, for peers, the CLI and the tests.

use std::io;
use std::sync::Arc;

use rustls::client::Resumption;
use rustls::client::danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier};
use rustls::crypto::{WebPkiSupportedAlgorithms, verify_tls12_signature, verify_tls13_signature};
use rustls::pki_types::{CertificateDer, ServerName, UnixTime};
use rustls::{ClientConfig, DigitallySignedStruct, Error, SignatureScheme};
use tokio::net::TcpStream;
use tokio_rustls::TlsConnector;

use super::material::provider;
use super::{Certificate, Roots, Stream};

/// Which servers a client trusts.
pub enum Trust {
    /// The server must have a certificate for the host that was dialled.
    Hosts(Roots),
    /// The server must have a certificate for this name, whatever its address.
    Name(Roots, &'static str),
    /// Any certificate passes. That hides the traffic from eavesdroppers, but not from an impostor.
    Anyone,
}

#[derive(Clone)]
pub struct Connector {
    tls: TlsConnector,
    name: Option<&'static str>,
}

impl Connector {
    pub fn new(trust: Trust, own: Option<&Certificate>) -> io::Result<Self> {
        let builder = ClientConfig::builder_with_provider(provider()).with_safe_default_protocol_versions();
        let builder = builder.map_err(io::Error::other)?;
        let any = Arc::new(AnyCertificate(provider().signature_verification_algorithms));
        let (builder, name) = match trust {
            Trust::Hosts(roots) => (builder.with_root_certificates(roots.0), None),
            Trust::Name(roots, name) => (builder.with_root_certificates(roots.0), Some(name)),
            Trust::Anyone => (builder.dangerous().with_custom_certificate_verifier(any), None),
        };
        let mut config = match own {
            Some(own) => {
                builder.with_client_auth_cert(own.chain.clone(), own.key.clone_key()).map_err(io::Error::other)?
            }
            None => builder.with_no_client_auth(),
        };
        config.alpn_protocols = vec![b"h2".into()];
        config.resumption = Resumption::disabled();
        Ok(Self { tls: Arc::new(config).into(), name })
    }

    /// Returns once the server has proved itself. If it refuses this side's certificate, the first read fails.
    pub async fn connect(&self, socket: TcpStream, host: &str) -> io::Result<Stream> {
        let name = ServerName::try_from(self.name.unwrap_or(host).to_owned()).map_err(io::Error::other)?;
        Ok(Stream::encrypted(self.tls.connect(name, socket).await?))
    }
}

/// Checks only that the server holds the key of the certificate that it shows.
#[derive(Debug)]
struct AnyCertificate(WebPkiSupportedAlgorithms);

type Der<'a> = CertificateDer<'a>;
type Verified = Result<HandshakeSignatureValid, Error>;

impl ServerCertVerifier for AnyCertificate {
    fn verify_server_cert(
        &self,
        _: &Der<'_>,
        _: &[Der<'_>],
        _: &ServerName<'_>,
        _: &[u8],
        _: UnixTime,
    ) -> Result<ServerCertVerified, Error> {
        Ok(ServerCertVerified::assertion())
    }

    fn verify_tls12_signature(&self, message: &[u8], shown: &Der<'_>, signature: &DigitallySignedStruct) -> Verified {
        verify_tls12_signature(message, shown, signature, &self.0)
    }

    fn verify_tls13_signature(&self, message: &[u8], shown: &Der<'_>, signature: &DigitallySignedStruct) -> Verified {
        verify_tls13_signature(message, shown, signature, &self.0)
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        self.0.supported_schemes()
    }
}
