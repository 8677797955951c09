//! A certificate authority that issues the certificates of a test's nodes and clients.

use std::fs;
use std::net::Ipv4Addr;
use std::path::{Path, PathBuf};

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use ferrymq_net::tls::CertificateFiles;
use rcgen::ExtendedKeyUsagePurpose::{ClientAuth, ServerAuth};
use rcgen::{BasicConstraints, CertificateParams, CertifiedIssuer, DnType, IsCa, KeyPair};

use crate::Sandbox;

/// A certificate authority, with its files in a folder of the sandbox.
pub struct Authority {
    issuer: CertifiedIssuer<'static, KeyPair>,
    folder: PathBuf,
}

impl Authority {
    pub fn new(sandbox: &Sandbox) -> Self {
        let folder = sandbox.folder("authority");
        let mut params = naming(&folder.file_name().expect("it has a name").to_string_lossy(), &[]);
        params.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
        let issuer = CertifiedIssuer::self_signed(params, new_key()).expect("cannot make an authority");
        let authority = Self { issuer, folder };
        write_pem(&authority.path(), "CERTIFICATE", authority.issuer.der());
        authority
    }

    /// Returns the path of the authority's own certificate.
    pub fn path(&self) -> PathBuf {
        self.folder.join("authority.pem")
    }

    /// One that serves for both ends of a connection.
    pub fn issue(&self, name: &str, hosts: &[Ipv4Addr]) -> CertificateFiles {
        self.issue_for(name, &Vec::from_iter(hosts.iter().map(Ipv4Addr::to_string)))
    }

    /// Issues a certificate that may name hosts as well as addresses.
    pub fn issue_for(&self, name: &str, hosts: &[String]) -> CertificateFiles {
        let (mut params, key) = (naming(name, hosts), new_key());
        params.extended_key_usages = vec![ServerAuth, ClientAuth];
        let certificate = params.signed_by(&key, &self.issuer).expect("cannot make a certificate");
        let [chain, key_path] = ["pem", "key"].map(|extension| self.folder.join(name).with_extension(extension));
        write_pem(&chain, "CERTIFICATE", certificate.der());
        write_pem(&key_path, "PRIVATE KEY", &key.serialize_der());
        CertificateFiles { chain, key: key_path }
    }
}

fn naming(name: &str, hosts: &[String]) -> CertificateParams {
    let mut params = CertificateParams::new(hosts).expect("a host can be named");
    params.distinguished_name.push(DnType::CommonName, name);
    params
}

fn new_key() -> KeyPair {
    KeyPair::generate().expect("cannot make a key")
}

fn write_pem(path: &Path, label: &str, der: &[u8]) {
    let lines = String::from_iter(der.chunks(48).map(|line| BASE64_STANDARD.encode(line) + "\n"));
    fs::write(path, format!("-----BEGIN {label}-----\n{lines}-----END {label}-----\n")).expect("cannot write PEM");
}
