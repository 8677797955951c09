use std::io;
use std::path::Path;
use std::sync::Arc;

use tokio_rustls::TlsAcceptor;
use tokio_rustls::rustls::ServerConfig;
use tokio_rustls::rustls::crypto::ring;
use tokio_rustls::rustls::pki_types::pem::PemObject;
use tokio_rustls::rustls::pki_types::{CertificateDer, PrivateKeyDer};

/// The certificate for clients that ask for TLS.
#[derive(Clone)]
pub struct Tls(pub(super) TlsAcceptor);

impl Tls {
    /// Enough for the SDKs that default to TLS, since those check no certificate.
    pub fn self_signed(hosts: Vec<String>) -> io::Result<Self> {
        let made = rcgen::generate_simple_self_signed(hosts).map_err(io::Error::other)?;
        Self::new(vec![made.cert.der().clone()], PrivateKeyDer::Pkcs8(made.signing_key.serialize_der().into()))
    }

    /// From PEM files.
    pub fn load(certificate: &Path, key: &Path) -> io::Result<Self> {
        let blame = |path: &Path, cause| io::Error::other(format!("{}: {cause}", path.display()));
        let chain = CertificateDer::pem_file_iter(certificate).and_then(Iterator::collect);
        let chain = chain.map_err(|cause| blame(certificate, cause))?;
        Self::new(chain, PrivateKeyDer::from_pem_file(key).map_err(|cause| blame(key, cause))?)
    }

    fn new(chain: Vec<CertificateDer<'static>>, key: PrivateKeyDer<'static>) -> io::Result<Self> {
        #[expect(deprecated, reason = "ring lacks post-quantum key exchange, but its successor takes minutes to build")]
        let provider = ring::default_provider();
        let config = ServerConfig::builder_with_provider(provider.into()).with_safe_default_protocol_versions();
        let config = config.and_then(|config| config.with_no_client_auth().with_single_cert(chain, key));
        let mut config = config.map_err(io::Error::other)?;
        config.alpn_protocols = vec![b"h2".to_vec()];
        Ok(Self(Arc::new(config).into()))
    }
}
