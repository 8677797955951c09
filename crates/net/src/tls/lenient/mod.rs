//! A TLS server that overlooks an invalid server name.
//!
//! Given a list of endpoints, the Go gRPC SDK sends the whole list as the server name. rustls 0.23 always refuses that
//! hello, and the hello cannot be corrected on its way in, because both ends hash it. rustls 0.24 has a policy for it,
//! but is a pre-release that tokio-rustls does not support, so its socket is driven here. Every buffer is freed when it
//! empties. This module can go once tokio-rustls works with a release that has `InvalidSniPolicy`.

mod input;

use std::future::poll_fn;
use std::io;
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll, ready};

use rustls_prerelease::crypto::Identity;
use rustls_prerelease::server::{InvalidSniPolicy, NoServerSessionStorage, WebPkiClientVerifier};
use rustls_prerelease::{Connection, RootCertStore, ServerConfig, ServerSide, Tcp};
use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};
use tokio::net::TcpStream;

use self::input::Input;
use super::material::{Certificate, ClientCertificates};

/// The most plaintext that one write takes.
const WRITE_LEN_MAX: usize = 64 << 10;

#[derive(Clone)]
pub(super) struct LenientAcceptor(Arc<ServerConfig>);

impl LenientAcceptor {
    /// Mirrors the stable configuration that [`Acceptor::new`](super::Acceptor::new) makes.
    pub fn new(
        own: &Certificate,
        clients: Option<&ClientCertificates>,
        protocols: &[&'static [u8]],
    ) -> io::Result<Self> {
        let provider = Arc::new(rustls_ring::DEFAULT_PROVIDER);
        let builder = ServerConfig::builder(provider.clone());
        let builder = match clients {
            None => builder.with_no_client_auth(),
            Some(ClientCertificates { roots, are_required }) => {
                let roots = RootCertStore::from_iter(roots.0.roots.clone());
                let verifier = WebPkiClientVerifier::builder(roots.into(), &provider);
                let verifier = if *are_required { verifier } else { verifier.allow_unauthenticated() };
                builder.with_client_cert_verifier(Arc::new(verifier.build().map_err(io::Error::other)?))
            }
        };
        let identity = Identity::from_cert_chain(own.chain.clone()).map_err(io::Error::other)?;
        let mut config = builder.with_single_cert(identity.into(), own.key.clone_key()).map_err(io::Error::other)?;
        config.alpn_protocols = protocols.iter().map(|&protocol| protocol.into()).collect();
        config.session_storage = Arc::new(NoServerSessionStorage {});
        config.invalid_sni_policy = InvalidSniPolicy::IgnoreAll;
        Ok(Self(Arc::new(config)))
    }

    pub async fn accept(self, socket: TcpStream) -> io::Result<Box<LenientStream>> {
        let connection = Connection::<ServerSide, Tcp>::new(self.0).map_err(io::Error::other)?;
        let (input, plaintext, output, has_ended) = Default::default();
        let mut stream = Box::new(LenientStream { socket, connection, input, plaintext, output, has_ended });
        while stream.connection.is_handshaking() {
            if stream.has_ended {
                return Err(io::ErrorKind::UnexpectedEof.into());
            }
            poll_fn(|context| stream.poll_receive(context)).await?;
        }
        Ok(stream)
    }
}

pub(super) struct LenientStream {
    socket: TcpStream,
    connection: Connection<ServerSide, Tcp>,
    input: Input,
    /// The bytes that are decrypted and not yet read.
    plaintext: Vec<u8>,
    /// The bytes that are encrypted and not yet written.
    output: Vec<u8>,
    has_ended: bool,
}

impl LenientStream {
    /// Makes one read, and decrypts the record that it completes.
    fn poll_receive(&mut self, context: &mut Context<'_>) -> Poll<io::Result<()>> {
        // The peer may be waiting for a part of the handshake. One that only provokes output is cut off.
        if self.poll_send(context)?.is_pending() && self.output.len() > 2 * WRITE_LEN_MAX {
            return Poll::Ready(Err(io::ErrorKind::StorageFull.into()));
        }
        let len = ready!(self.input.poll_read(context, &self.socket))?;
        let state = self.connection.read_tls(&mut self.input, &mut self.output).handle_all(&mut self.plaintext);
        self.input.shrink();
        self.has_ended = state.as_ref().map_or(true, |state| state.peer_has_closed()) || len == 0;
        // An answer or an alert goes now if it can, and with the next read or write if not.
        _ = self.poll_send(context);
        Poll::Ready(state.map(drop).map_err(|cause| io::Error::new(io::ErrorKind::InvalidData, cause)))
    }

    fn poll_send(&mut self, context: &mut Context<'_>) -> Poll<io::Result<()>> {
        while !self.output.is_empty() {
            match ready!(Pin::new(&mut self.socket).poll_write(context, &self.output))? {
                0 => return Poll::Ready(Err(io::ErrorKind::WriteZero.into())),
                len if len == self.output.len() => self.output = Vec::new(),
                len => drop(self.output.drain(..len)),
            }
        }
        Poll::Ready(Ok(()))
    }
}

impl AsyncRead for LenientStream {
    fn poll_read(mut self: Pin<&mut Self>, context: &mut Context<'_>, out: &mut ReadBuf<'_>) -> Poll<io::Result<()>> {
        while self.plaintext.is_empty() && !self.has_ended {
            ready!(self.poll_receive(context))?;
        }
        let len = self.plaintext.len().min(out.remaining());
        out.put_slice(self.plaintext.drain(..len).as_slice());
        if self.plaintext.len() <= self.plaintext.capacity() / 2 {
            self.plaintext = self.plaintext.clone();
        }
        Poll::Ready(Ok(()))
    }
}

impl AsyncWrite for LenientStream {
    fn poll_write(self: Pin<&mut Self>, context: &mut Context<'_>, bytes: &[u8]) -> Poll<io::Result<usize>> {
        let (this, taken) = (self.get_mut(), &bytes[..bytes.len().min(WRITE_LEN_MAX)]);
        ready!(this.poll_send(context))?;
        this.connection.write(taken.into(), &mut this.output).map_err(io::Error::other)?;
        _ = this.poll_send(context)?;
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
