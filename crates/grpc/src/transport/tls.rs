//! TLS over a socket.
//!
//! Given a list of addresses, the Go SDK sends the whole list as the server's name. Only rustls 0.24 can overlook
//! that, and no release of tokio-rustls works with it, so the socket is driven here.

use std::io;
use std::path::Path;
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll, ready};

use rustls::crypto::Identity;
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer};
use rustls::server::InvalidSniPolicy;
use rustls::{Connection, ServerConfig, ServerSide, Tcp, VecInput};
use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};
use tokio::net::TcpStream;

/// Of the plaintext that one write takes.
const WRITE_LEN_MAX: usize = 64 << 10;

/// The certificate for clients that ask for TLS.
#[derive(Clone)]
pub struct Tls(Arc<ServerConfig>);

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
        let identity = Identity::from_cert_chain(chain).map_err(|_| io::Error::other("there is no certificate"))?;
        let config = ServerConfig::builder(Arc::new(rustls_ring::DEFAULT_PROVIDER)).with_no_client_auth();
        let mut config = config.with_single_cert(Arc::new(identity), key).map_err(io::Error::other)?;
        config.alpn_protocols = vec![b"h2".into()];
        config.invalid_sni_policy = InvalidSniPolicy::IgnoreAll;
        Ok(Self(Arc::new(config)))
    }

    /// Returns once the handshake is done.
    pub(super) async fn accept(&self, socket: TcpStream) -> io::Result<TlsStream> {
        let connection = Connection::<ServerSide, Tcp>::new(self.0.clone()).map_err(io::Error::other)?;
        let (input, plaintext, output) = Default::default();
        let mut stream = TlsStream { socket, connection, input, plaintext, output, has_ended: false };
        while stream.connection.is_handshaking() {
            if stream.has_ended {
                return Err(io::ErrorKind::UnexpectedEof.into());
            }
            std::future::poll_fn(|context| stream.poll_receive(context)).await?;
            std::future::poll_fn(|context| stream.poll_send(context)).await?;
        }
        Ok(stream)
    }
}

pub(super) struct TlsStream {
    socket: TcpStream,
    connection: Connection<ServerSide, Tcp>,
    input: VecInput,
    /// Decrypted, and not yet read.
    plaintext: Vec<u8>,
    /// Encrypted, and not yet written.
    output: Vec<u8>,
    has_ended: bool,
}

impl TlsStream {
    /// Takes in one read from the socket.
    fn poll_receive(&mut self, context: &mut Context<'_>) -> Poll<io::Result<()>> {
        let len = loop {
            ready!(self.socket.poll_read_ready(context))?;
            match self.input.read(&mut Ready(&self.socket)) {
                Err(cause) if cause.kind() == io::ErrorKind::WouldBlock => {}
                read => break read?,
            }
        };
        let state = self.connection.read_tls(&mut self.input, &mut self.output).handle_all(&mut self.plaintext);
        // Whatever that asks to be sent, such as an alert, goes now if it can, and with the next write if not.
        let sent = self.poll_send(context);
        self.has_ended = state.map_err(io::Error::other)?.peer_has_closed() || len == 0;
        match sent {
            Poll::Ready(sent) => Poll::Ready(sent),
            Poll::Pending if self.output.len() > 2 * WRITE_LEN_MAX => {
                Poll::Ready(Err(io::ErrorKind::StorageFull.into()))
            }
            Poll::Pending => Poll::Ready(Ok(())),
        }
    }

    fn poll_send(&mut self, context: &mut Context<'_>) -> Poll<io::Result<()>> {
        while !self.output.is_empty() {
            match ready!(Pin::new(&mut self.socket).poll_write(context, &self.output))? {
                0 => return Poll::Ready(Err(io::ErrorKind::WriteZero.into())),
                len => drop(self.output.drain(..len)),
            }
        }
        Poll::Ready(Ok(()))
    }
}

/// Reads what has arrived, without waiting.
struct Ready<'a>(&'a TcpStream);

impl io::Read for Ready<'_> {
    fn read(&mut self, out: &mut [u8]) -> io::Result<usize> {
        self.0.try_read(out)
    }
}

impl AsyncRead for TlsStream {
    fn poll_read(mut self: Pin<&mut Self>, context: &mut Context<'_>, out: &mut ReadBuf<'_>) -> Poll<io::Result<()>> {
        while self.plaintext.is_empty() && !self.has_ended {
            ready!(self.poll_receive(context))?;
        }
        let len = self.plaintext.len().min(out.remaining());
        out.put_slice(self.plaintext.drain(..len).as_slice());
        Poll::Ready(Ok(()))
    }
}

impl AsyncWrite for TlsStream {
    fn poll_write(self: Pin<&mut Self>, context: &mut Context<'_>, bytes: &[u8]) -> Poll<io::Result<usize>> {
        let (this, taken) = (self.get_mut(), &bytes[..bytes.len().min(WRITE_LEN_MAX)]);
        ready!(this.poll_send(context))?;
        this.connection.write(taken.into(), &mut this.output).map_err(io::Error::other)?;
        Poll::Ready(Ok(taken.len()))
    }

    fn poll_flush(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<io::Result<()>> {
        self.poll_send(context)
    }

    fn poll_shutdown(self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<io::Result<()>> {
        let this = self.get_mut();
        this.connection.send_close_notify(&mut this.output).map_err(io::Error::other)?;
        ready!(this.poll_send(context))?;
        Pin::new(&mut this.socket).poll_shutdown(context)
    }
}
