//! A socket, with TLS or without.

use std::future::poll_fn;
use std::io::{self, IoSlice, Read};
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll, ready};

use rustls::pki_types::ServerName;
use rustls::{ClientConfig, Connection, ServerConfig, ServerSide, Tcp};
use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};
use tokio::net::TcpStream;

use crate::tls::session::{End, Session};

/// The first byte of a TLS connection. No frame of remoting and no request of HTTP starts with it.
pub const HANDSHAKE_BYTE: u8 = 0x16;

pub struct Stream {
    socket: TcpStream,
    mode: Mode,
}

enum Mode {
    Plain,
    /// No byte has come yet.
    Undecided(Arc<ServerConfig>),
    Tls(Box<Session>),
}

impl From<TcpStream> for Stream {
    fn from(socket: TcpStream) -> Self {
        Self { socket, mode: Mode::Plain }
    }
}

impl Stream {
    pub(crate) fn undecided(socket: TcpStream, config: Arc<ServerConfig>) -> Self {
        Self { socket, mode: Mode::Undecided(config) }
    }

    pub(crate) fn dialled(
        socket: TcpStream,
        config: &Arc<ClientConfig>,
        name: ServerName<'static>,
    ) -> io::Result<Self> {
        let mut hello = Vec::new();
        let connection = config.connect(name).build(&mut hello).map_err(io::Error::other)?;
        Ok(Self { socket, mode: Mode::Tls(Session::new(End::Client(connection), hello)) })
    }

    pub fn socket(&self) -> &TcpStream {
        &self.socket
    }

    pub fn is_encrypted(&self) -> bool {
        matches!(self.mode, Mode::Tls(_))
    }

    /// Whether a write has left bytes behind that only a flush sends.
    pub fn has_unsent(&self) -> bool {
        matches!(&self.mode, Mode::Tls(session) if session.has_unsent())
    }

    /// Waits for the first byte, and for the handshake if that begins one. A read does this too.
    pub async fn handshake(&mut self) -> io::Result<()> {
        poll_fn(|context| self.poll_handshake(context)).await
    }

    fn poll_handshake(&mut self, context: &mut Context<'_>) -> Poll<io::Result<()>> {
        if let Mode::Undecided(config) = &self.mode {
            let mut first = [0];
            if ready!(self.socket.poll_peek(context, &mut ReadBuf::new(&mut first)))? == 0 {
                return Poll::Ready(Err(io::ErrorKind::UnexpectedEof.into()));
            }
            self.mode = match first {
                [HANDSHAKE_BYTE] => {
                    let connection = Connection::<ServerSide, Tcp>::new(config.clone()).map_err(io::Error::other)?;
                    Mode::Tls(Session::new(End::Server(connection), Vec::new()))
                }
                _ => Mode::Plain,
            };
        }
        while let Mode::Tls(session) = &mut self.mode
            && session.is_handshaking()
        {
            if session.has_ended {
                return Poll::Ready(Err(io::ErrorKind::UnexpectedEof.into()));
            }
            ready!(session.poll_receive(context, &mut self.socket))?;
        }
        Poll::Ready(Ok(()))
    }

    /// Ready when a read is likely to get something, so that a silent connection needs no buffer.
    pub fn poll_read_ready(&mut self, context: &mut Context<'_>) -> Poll<io::Result<()>> {
        ready!(self.poll_handshake(context))?;
        let Mode::Tls(session) = &mut self.mode else { return self.socket.poll_read_ready(context) };
        while session.plaintext.is_empty() && !session.has_ended {
            ready!(session.poll_receive(context, &mut self.socket))?;
        }
        Poll::Ready(Ok(()))
    }

    /// Takes in what the kernel has received, up to `len_max` bytes, and does not wait.
    pub fn read_arrived(self, len_max: u64) -> io::Result<(Self, Vec<u8>)> {
        // tokio would not read before its next poll of the socket has reported data.
        let (socket, mut mode, mut arrived) = (self.socket.into_std()?, self.mode, Vec::new());
        let mut source = (&socket).take(len_max);
        match &mut mode {
            Mode::Tls(session) => {
                while !session.has_ended && session.take_in(&mut source).is_ok() {}
                arrived = std::mem::take(&mut session.plaintext);
            }
            // What was read before an error is kept.
            _ => _ = source.read_to_end(&mut arrived),
        }
        Ok((Self { socket: TcpStream::from_std(socket)?, mode }, arrived))
    }
}

impl AsyncRead for Stream {
    fn poll_read(mut self: Pin<&mut Self>, context: &mut Context<'_>, out: &mut ReadBuf<'_>) -> Poll<io::Result<()>> {
        if !matches!(self.mode, Mode::Plain) {
            ready!(self.poll_read_ready(context))?;
        }
        let Mode::Tls(session) = &mut self.mode else { return Pin::new(&mut self.socket).poll_read(context, out) };
        session.hand_over(out);
        Poll::Ready(Ok(()))
    }
}

impl AsyncWrite for Stream {
    fn poll_write(self: Pin<&mut Self>, context: &mut Context<'_>, bytes: &[u8]) -> Poll<io::Result<usize>> {
        self.poll_write_vectored(context, &[IoSlice::new(bytes)])
    }

    fn poll_write_vectored(
        self: Pin<&mut Self>,
        context: &mut Context<'_>,
        slices: &[IoSlice<'_>],
    ) -> Poll<io::Result<usize>> {
        let Self { socket, mode } = self.get_mut();
        let Mode::Tls(session) = mode else { return Pin::new(socket).poll_write_vectored(context, slices) };
        ready!(session.poll_send(context, socket))?;
        let len = session.encrypt(slices)?;
        _ = session.poll_send(context, socket)?;
        Poll::Ready(Ok(len))
    }

    fn is_write_vectored(&self) -> bool {
        true
    }

    fn poll_flush(self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<io::Result<()>> {
        let Self { socket, mode: Mode::Tls(session) } = self.get_mut() else { return Poll::Ready(Ok(())) };
        session.poll_send(context, socket)
    }

    fn poll_shutdown(self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<io::Result<()>> {
        let Self { socket, mode } = self.get_mut();
        if let Mode::Tls(session) = mode {
            session.close()?;
            ready!(session.poll_send(context, socket))?;
        }
        Pin::new(socket).poll_shutdown(context)
    }
}
