//! Who a request comes from, and how it travels.

use std::io;
use std::net::SocketAddr;
use std::path::PathBuf;
use std::time::Duration;

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use ferrymq_client::Signer;
use ferrymq_model::signature::Secret;
use ferrymq_net::tls::{Certificate, CertificateFiles, Connector, Roots, Stream, Trust};
use serde::Serialize;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpStream;
use tokio::time::timeout;

use crate::Authority;
use crate::runtime::block_on;

const TIMEOUT: Duration = Duration::from_secs(5);

#[derive(Clone, Debug, Serialize)]
pub(crate) struct Credentials {
    pub key: String,
    pub secret: String,
}

#[derive(Clone, Debug, Serialize)]
pub(crate) struct Tls {
    pub authority: PathBuf,
    certificate: Option<PathBuf>,
    key: Option<PathBuf>,
}

/// Raw connections, drivers, stubs and commands all take one.
#[derive(Clone, Debug, Default)]
#[must_use]
pub struct Caller {
    pub(crate) credentials: Option<Credentials>,
    pub(crate) tls: Option<Tls>,
}

impl Caller {
    /// It is part of every secret, so that a test can search for them all.
    pub const SECRET_MARK: &str = "sesame";

    /// Returns a caller who signs nothing and uses plaintext.
    pub fn nobody() -> Self {
        Self::default()
    }

    /// Returns a user who uses plaintext, and whose secret follows from the name.
    pub fn user(name: &str) -> Self {
        Self::nobody().signing(name, &format!("{}-of-{name}", Self::SECRET_MARK))
    }

    pub fn signing(&self, key: &str, secret: &str) -> Self {
        Self { credentials: Some(Credentials { key: key.into(), secret: secret.into() }), tls: self.tls.clone() }
    }

    pub fn with_secret(&self, secret: &str) -> Self {
        self.signing(self.name(), secret)
    }

    /// Returns the same caller over TLS, trusting this authority alone.
    pub fn over_tls(&self, authority: &Authority) -> Self {
        Self { tls: Some(Tls { authority: authority.path(), certificate: None, key: None }), ..self.clone() }
    }

    /// Returns the same caller with a client certificate, which stock clients cannot show.
    pub fn showing(&self, files: &CertificateFiles) -> Self {
        let tls = self.tls.clone().expect("`over_tls` comes first");
        let tls = Tls { certificate: Some(files.chain.clone()), key: Some(files.key.clone()), ..tls };
        Self { tls: Some(tls), ..self.clone() }
    }

    pub fn unsigned(&self) -> Self {
        Self { credentials: None, ..self.clone() }
    }

    pub fn in_plaintext(&self) -> Self {
        Self { tls: None, ..self.clone() }
    }

    pub fn name(&self) -> &str {
        self.credentials.as_ref().map_or("nobody", |credentials| &credentials.key)
    }

    pub fn secret(&self) -> &str {
        &self.credentials.as_ref().expect("it has no credentials").secret
    }

    /// The status code and body of a GET.
    pub fn get(&self, address: impl Into<SocketAddr>, path: &str) -> io::Result<(u16, String)> {
        self.http(address, &format!("GET {path}"), "\r\n")
    }

    /// The status code and body of a POST of JSON.
    pub fn post(&self, address: impl Into<SocketAddr>, path: &str, body: &str) -> io::Result<(u16, String)> {
        let rest = format!("Content-Type: application/json\r\nContent-Length: {}\r\n\r\n{body}", body.len());
        self.http(address, &format!("POST {path}"), &rest)
    }

    /// The `authorization` header for the HTTP port.
    pub(crate) fn basic(&self) -> Option<String> {
        let Credentials { key, secret } = self.credentials.as_ref()?;
        Some(format!("Basic {}", BASE64_STANDARD.encode(format!("{key}:{secret}"))))
    }

    fn http(&self, address: impl Into<SocketAddr>, start: &str, rest: &str) -> io::Result<(u16, String)> {
        let basic = self.basic().map(|basic| format!("Authorization: {basic}\r\n"));
        let request = format!("{start} HTTP/1.0\r\n{}{rest}", String::from_iter(basic));
        parse_http(&String::from_utf8_lossy(&self.exchange(address, request.as_bytes())?))
    }

    /// What a port sends before it closes the connection, in whatever way. An error if it keeps that open.
    pub fn exchange(&self, address: impl Into<SocketAddr>, request: &[u8]) -> io::Result<Vec<u8>> {
        block_on(async {
            let (mut stream, mut answer) = (self.dial(address.into()).await?, Vec::new());
            let talk = async {
                stream.write_all(request).await?;
                stream.flush().await?;
                stream.read_to_end(&mut answer).await
            };
            _ = timeout(TIMEOUT, talk).await?;
            Ok(answer)
        })
    }

    pub(crate) async fn dial(&self, address: SocketAddr) -> io::Result<Stream> {
        let socket = timeout(TIMEOUT, TcpStream::connect(address)).await??;
        let Some(Tls { authority, certificate, key }) = self.tls.clone() else { return Ok(socket.into()) };
        let own = certificate.zip(key).map(|(chain, key)| Certificate::load(&CertificateFiles { chain, key }));
        let connector = Connector::new(Trust::Hosts(Roots::load(&authority)?), own.transpose()?.as_ref())?;
        timeout(TIMEOUT, connector.connect(socket, &address.ip().to_string())).await?
    }

    pub(crate) fn signer(&self) -> Signer {
        Signer(self.credentials.as_ref().map(|it| (it.key.clone(), Secret::new(&it.secret))))
    }

    /// Returns the credentials as the environment of a command of the binary. Commands that ask no server would refuse
    /// flags.
    pub(crate) fn variables(&self) -> impl Iterator<Item = (&str, &str)> {
        let credentials = self.credentials.iter();
        credentials.flat_map(|it| [("FERRYMQ_ACCESS_KEY", &*it.key), ("FERRYMQ_SECRET_KEY", &*it.secret)])
    }

    /// Returns the TLS flags for a command of the binary.
    pub(crate) fn tls_flags(&self) -> Vec<String> {
        let Some(Tls { authority, certificate, key }) = &self.tls else { return Vec::new() };
        let files =
            [("ca", Some(authority)), ("client-certificate", certificate.as_ref()), ("client-key", key.as_ref())];
        let files = files.into_iter().filter_map(|(flag, path)| Some(format!("--{flag}={}", path?.display())));
        files.chain(["--tls".to_owned()]).collect()
    }
}

/// Returns the status code and the body of a response.
pub(crate) fn parse_http(response: &str) -> io::Result<(u16, String)> {
    let code = response.split(' ').nth(1).and_then(|code| code.parse().ok());
    let body = response.split_once("\r\n\r\n").map(|(_, body)| body.to_owned());
    code.zip(body).ok_or_else(|| io::Error::other(format!("not HTTP: {response:?}")))
}
