//! Certificates and keys, read from PEM files or generated. No error quotes a key.

use std::fmt::Display;
use std::io;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use rustls::RootCertStore;
use rustls::crypto::CryptoProvider;
use rustls::pki_types::pem::{self, PemObject};
use rustls::pki_types::{CertificateDer, PrivateKeyDer};

#[expect(
    deprecated,
    reason = "ring has no post-quantum key exchange, but the peer credential and the gRPC port use it"
)]
pub(super) fn provider() -> Arc<CryptoProvider> {
    rustls::crypto::ring::default_provider().into()
}

fn blame(path: &Path, cause: impl Display) -> io::Error {
    io::Error::other(format!("{}: {cause}", path.display()))
}

/// Words a PEM error without the library's own text, which can quote a line of a key.
fn blame_pem(path: &Path, wanted: &str, cause: pem::Error) -> io::Error {
    match cause {
        pem::Error::Io(cause) => blame(path, cause),
        _ => blame(path, format_args!("it holds no {wanted} in PEM")),
    }
}

fn read_chain(path: &Path) -> io::Result<Vec<CertificateDer<'static>>> {
    let chain = CertificateDer::pem_file_iter(path).and_then(Iterator::collect::<Result<Vec<_>, _>>);
    let chain = chain.and_then(|chain| if chain.is_empty() { Err(pem::Error::NoItemsFound) } else { Ok(chain) });
    chain.map_err(|cause| blame_pem(path, "certificate", cause))
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct CertificateFiles {
    pub chain: PathBuf,
    pub key: PathBuf,
}

/// A certificate chain with its private key.
pub struct Certificate {
    pub(crate) chain: Vec<CertificateDer<'static>>,
    pub(crate) key: PrivateKeyDer<'static>,
}

impl Certificate {
    pub fn load(files: &CertificateFiles) -> io::Result<Self> {
        let key = PrivateKeyDer::from_pem_file(&files.key);
        let key = key.map_err(|cause| blame_pem(&files.key, "unencrypted private key", cause))?;
        Ok(Self { chain: read_chain(&files.chain)?, key })
    }

    /// Generates a certificate that is enough for clients which check none, as the Java and Go ones do by default.
    pub fn self_signed(hosts: Vec<String>) -> io::Result<Self> {
        Self::signed_by(hosts, &rcgen::KeyPair::generate().map_err(io::Error::other)?)
    }

    pub(crate) fn signed_by(hosts: Vec<String>, key: &rcgen::KeyPair) -> io::Result<Self> {
        let made = rcgen::CertificateParams::new(hosts).and_then(|params| params.self_signed(key));
        let chain = vec![made.map_err(io::Error::other)?.der().clone()];
        Ok(Self { chain, key: PrivateKeyDer::Pkcs8(key.serialize_der().into()) })
    }
}

/// What a server asks of its clients' certificates.
pub struct ClientCertificates {
    pub roots: Roots,
    /// If this is false, a client may also show no certificate.
    pub are_required: bool,
}

/// The certificate authorities that are trusted.
#[derive(Clone)]
pub struct Roots(pub(crate) Arc<RootCertStore>);

impl Roots {
    pub fn load(path: &Path) -> io::Result<Self> {
        Self::of(read_chain(path)?).map_err(|cause| blame(path, cause))
    }

    /// Loads the authorities that the operating system trusts.
    pub fn system() -> Self {
        let mut store = RootCertStore::empty();
        store.add_parsable_certificates(rustls_native_certs::load_native_certs().certs);
        Self(Arc::new(store))
    }

    pub(crate) fn of(certificates: impl IntoIterator<Item = CertificateDer<'static>>) -> io::Result<Self> {
        let mut store = RootCertStore::empty();
        certificates.into_iter().try_for_each(|certificate| store.add(certificate)).map_err(io::Error::other)?;
        Ok(Self(Arc::new(store)))
    }

    pub fn overlap(&self, other: &Self) -> bool {
        self.0.roots.iter().any(|root| other.0.roots.contains(root))
    }
}
