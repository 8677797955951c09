//! The byte stream of one connection: a socket with TLS or without.
//!
//! One port serves both TLS and plain text, so an accepted stream lets the client's first byte decide. The first read
//! runs the handshake, and no plaintext passes before that has ended.

use std::future::poll_fn;
use std::io::{self, IoSlice, Read};
use std::pin::Pin;
use std::task::{Context, Poll, ready};
use std::time::Duration;

use futures::FutureExt;
use rustls::ConnectionCommon;
use socket2::SockRef;
use tokio::io::{AsyncBufRead, AsyncRead, AsyncReadExt, AsyncWrite, ReadBuf};
use tokio::net::TcpStream;
use tokio_rustls::TlsStream;

use super::Acceptor;
use super::lenient::LenientStream;

/// The first byte of a TLS connection. No frame of remoting and no request of HTTP starts with it.
pub const HANDSHAKE_BYTE: u8 = 0x16;

trait Io: AsyncRead + AsyncWrite + Send + Sync + Unpin {}

impl<T: AsyncRead + AsyncWrite + Send + Sync + Unpin> Io for T {}

pub struct Stream(Mode);

enum Mode {
    Plain(TcpStream),
    /// The first byte has not come yet.
    Undecided {
        socket: TcpStream,
        acceptor: Acceptor,
        is_lenient: bool,
    },
    Handshaking(Pin<Box<dyn Future<Output = io::Result<Stream>> + Send + Sync>>),
    HandshakeFailed,
    Tls(Box<TlsStream<TcpStream>>),
    LenientTls(Box<LenientStream>),
}

impl From<TcpStream> for Stream {
    fn from(socket: TcpStream) -> Self {
        Self(Mode::Plain(socket))
    }
}

impl Stream {
    /// `is_lenient` says whether a handshake overlooks an invalid server name.
    pub(crate) fn accepted(socket: TcpStream, acceptor: Option<Acceptor>, is_lenient: bool) -> Self {
        match acceptor {
            Some(acceptor) => Self(Mode::Undecided { socket, acceptor, is_lenient }),
            None => socket.into(),
        }
    }

    pub(super) fn encrypted(tls: impl Into<TlsStream<TcpStream>>) -> Self {
        Self(Mode::Tls(Box::new(tls.into())))
    }

    /// The socket underneath, unless a handshake or the lenient server owns it.
    pub fn socket(&self) -> Option<&TcpStream> {
        match &self.0 {
            Mode::Plain(socket) | Mode::Undecided { socket, .. } => Some(socket),
            Mode::Tls(tls) => Some(tls.get_ref().0),
            _ => None,
        }
    }

    pub fn is_encrypted(&self) -> bool {
        matches!(self.0, Mode::Tls(_) | Mode::LenientTls(_))
    }

    /// Whether stable TLS holds written bytes that only a flush sends.
    pub fn has_unsent(&self) -> bool {
        matches!(&self.0, Mode::Tls(tls) if tls.get_ref().1.wants_write())
    }

    /// Waits for the first byte, and for the handshake if that byte begins one. A read does this too.
    pub async fn handshake(&mut self, timeout: Duration) -> io::Result<()> {
        tokio::time::timeout(timeout, poll_fn(|context| self.poll_handshake(context))).await?
    }

    fn poll_handshake(&mut self, context: &mut Context<'_>) -> Poll<io::Result<()>> {
        if let Mode::Undecided { socket, .. } = &self.0 {
            let mut first = [0];
            if ready!(socket.poll_peek(context, &mut ReadBuf::new(&mut first)))? == 0 {
                return Poll::Ready(Err(io::ErrorKind::UnexpectedEof.into()));
            }
            self.0 = match std::mem::replace(&mut self.0, Mode::HandshakeFailed) {
                Mode::Undecided { socket, .. } if first != [HANDSHAKE_BYTE] => Mode::Plain(socket),
                Mode::Undecided { socket, acceptor, is_lenient } => Mode::Handshaking(Box::pin(async move {
                    match is_lenient {
                        true => acceptor.lenient.accept(socket).await.map(Mode::LenientTls).map(Self),
                        false => acceptor.stable.accept(socket).await.map(Self::encrypted),
                    }
                })),
                decided => decided,
            };
        }
        if let Mode::Handshaking(handshake) = &mut self.0 {
            let ended = ready!(handshake.poll_unpin(context));
            self.0 = Mode::HandshakeFailed;
            *self = ended?;
        }
        Poll::Ready(Ok(()))
    }

    /// Is ready when a read is likely to get something, so that a silent connection needs no buffer.
    pub fn poll_read_ready(&mut self, context: &mut Context<'_>) -> Poll<io::Result<()>> {
        ready!(self.poll_handshake(context))?;
        match &mut self.0 {
            Mode::Plain(socket) => socket.poll_read_ready(context),
            Mode::Tls(tls) => Pin::new(tls).poll_fill_buf(context).map_ok(drop),
            _ => Poll::Ready(Ok(())),
        }
    }

    /// Reads up to `len_max` bytes that have already arrived, without waiting. An error only ends the reading.
    pub fn read_arrived(&mut self, len_max: u64) -> Vec<u8> {
        // Sockets are read past tokio, which would read nothing before its next poll has reported data.
        let mut arrived = Vec::new();
        match &mut self.0 {
            Mode::Plain(socket) | Mode::Undecided { socket, .. } => {
                _ = (&*SockRef::from(&*socket)).take(len_max).read_to_end(&mut arrived);
            }
            Mode::Tls(tls) => match &mut **tls {
                TlsStream::Client(tls) => decrypt_arrived(tls.get_mut(), len_max, &mut arrived),
                TlsStream::Server(tls) => decrypt_arrived(tls.get_mut(), len_max, &mut arrived),
            },
            _ => _ = self.take(len_max).read_to_end(&mut arrived).now_or_never(),
        }
        arrived
    }

    /// The stream as it is now, with no attempt at a handshake.
    pub(crate) fn io(&mut self) -> io::Result<Pin<&mut (impl AsyncRead + AsyncWrite + ?Sized)>> {
        Ok(Pin::<&mut dyn Io>::new(match &mut self.0 {
            Mode::Plain(socket) | Mode::Undecided { socket, .. } => socket,
            Mode::Tls(tls) => tls,
            Mode::LenientTls(tls) => tls,
            Mode::Handshaking(_) | Mode::HandshakeFailed => return Err(io::ErrorKind::NotConnected.into()),
        }))
    }
}

fn decrypt_arrived<Side>(
    (socket, tls): (&mut TcpStream, &mut impl std::ops::DerefMut<Target = ConnectionCommon<Side>>),
    len_max: u64,
    arrived: &mut Vec<u8>,
) {
    let socket = SockRef::from(&*socket);
    let mut source = (&*socket).take(len_max);
    _ = tls.reader().read_to_end(arrived);
    while tls.read_tls(&mut source).is_ok_and(|len| len > 0) && tls.process_new_packets().is_ok() {
        _ = tls.reader().read_to_end(arrived);
    }
}

impl AsyncRead for Stream {
    fn poll_read(mut self: Pin<&mut Self>, context: &mut Context<'_>, out: &mut ReadBuf<'_>) -> Poll<io::Result<()>> {
        ready!(self.poll_handshake(context))?;
        Poll::Ready(match ready!(self.io()?.poll_read(context, out)) {
            // Many clients close without TLS's close_notify. Every protocol here notices a message that is cut short.
            Err(cause) if cause.kind() == io::ErrorKind::UnexpectedEof => Ok(()),
            read => read,
        })
    }
}

impl AsyncWrite for Stream {
    fn poll_write(mut self: Pin<&mut Self>, context: &mut Context<'_>, bytes: &[u8]) -> Poll<io::Result<usize>> {
        self.io()?.poll_write(context, bytes)
    }

    fn poll_write_vectored(
        mut self: Pin<&mut Self>,
        context: &mut Context<'_>,
        slices: &[IoSlice<'_>],
    ) -> Poll<io::Result<usize>> {
        self.io()?.poll_write_vectored(context, slices)
    }

    fn is_write_vectored(&self) -> bool {
        true
    }

    fn poll_flush(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<io::Result<()>> {
        // Nothing can have been written before the handshake has ended.
        self.io().map_or(Poll::Ready(Ok(())), |io| io.poll_flush(context))
    }

    fn poll_shutdown(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<io::Result<()>> {
        self.io()?.poll_shutdown(context)
    }
}

#[cfg(test)]
mod tests {
    use rustls::{ClientConfig, ClientConnection, RootCertStore};
    use tokio::io::AsyncWriteExt;
    use tokio::net::TcpListener;

    use super::*;
    use crate::tls::material::{Certificate, provider};

    const ALERT_BYTE: u8 = 0x15;
    /// The server name that the Go SDK makes of two endpoints.
    const LIST: &[u8] = b"127.0.0.2:8081,127.0.0.3:8081";

    fn hello_with_a_list() -> Vec<u8> {
        let builder = ClientConfig::builder_with_provider(provider()).with_safe_default_protocol_versions().unwrap();
        let config = builder.with_root_certificates(RootCertStore::empty()).with_no_client_auth();
        let (name, mut hello) = ("x".repeat(LIST.len()), Vec::new());
        ClientConnection::new(config.into(), name.clone().try_into().unwrap()).unwrap().write_tls(&mut hello).unwrap();
        let at = hello.windows(LIST.len()).position(|bytes| bytes == name.as_bytes()).unwrap();
        hello[at..][..LIST.len()].copy_from_slice(LIST);
        hello
    }

    #[tokio::test]
    async fn only_the_lenient_server_answers_a_list_of_endpoints_as_its_name() {
        let acceptor = Acceptor::new(&Certificate::self_signed(vec!["localhost".into()]).unwrap(), None).unwrap();
        let port = TcpListener::bind("127.0.0.1:0").await.unwrap();
        for (is_lenient, answer) in [(false, ALERT_BYTE), (true, HANDSHAKE_BYTE)] {
            let mut client = TcpStream::connect(port.local_addr().unwrap()).await.unwrap();
            let mut server = Stream::accepted(port.accept().await.unwrap().0, Some(acceptor.clone()), is_lenient);
            tokio::spawn(async move { server.handshake(Duration::from_secs(30)).await });
            client.write_all(&hello_with_a_list()).await.unwrap();
            assert_eq!(client.read_u8().await.unwrap(), answer);
        }
    }
}
