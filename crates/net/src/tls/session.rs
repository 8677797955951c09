//! The state of one TLS connection. Its buffers are given back whenever they empty.

use std::io::{self, IoSlice};
use std::pin::Pin;
use std::task::{Context, Poll, ready};

use rustls::{ClientSide, Connection, ServerSide, Tcp};
use tokio::io::{AsyncWrite, ReadBuf};
use tokio::net::TcpStream;

use crate::tls::input::Input;

/// Of the plaintext that one write takes.
const WRITE_LEN_MAX: usize = 64 << 10;

pub(crate) enum End {
    Server(Connection<ServerSide, Tcp>),
    Client(Connection<ClientSide, Tcp>),
}

macro_rules! either {
    ($end:expr, $connection:ident => $work:expr) => {
        match $end {
            End::Server($connection) => $work,
            End::Client($connection) => $work,
        }
    };
}

pub(crate) struct Session {
    end: End,
    input: Input,
    /// Decrypted, and not yet read.
    pub plaintext: Vec<u8>,
    /// Encrypted, and not yet written.
    output: Vec<u8>,
    pub has_ended: bool,
}

impl Session {
    pub fn new(end: End, output: Vec<u8>) -> Box<Self> {
        Box::new(Self { end, input: Input::default(), plaintext: Vec::new(), output, has_ended: false })
    }

    pub fn is_handshaking(&self) -> bool {
        either!(&self.end, connection => connection.is_handshaking())
    }

    /// Makes one read, and decrypts what that completes.
    pub fn take_in(&mut self, source: &mut dyn io::Read) -> io::Result<()> {
        let Self { end, input, plaintext, output, has_ended } = self;
        let len = input.read(source)?;
        let state = either!(end, connection => connection.read_tls(input, output).handle_all(plaintext));
        input.shrink();
        *has_ended = state.as_ref().map_or(true, |state| state.peer_has_closed()) || len == 0;
        state.map(drop).map_err(|cause| io::Error::new(io::ErrorKind::InvalidData, cause))
    }

    pub fn poll_receive(&mut self, context: &mut Context<'_>, socket: &mut TcpStream) -> Poll<io::Result<()>> {
        // The peer may be waiting for a part of the handshake.
        if self.poll_send(context, socket)?.is_pending() && self.output.len() > 2 * WRITE_LEN_MAX {
            return Poll::Ready(Err(io::ErrorKind::StorageFull.into()));
        }
        loop {
            ready!(socket.poll_read_ready(context))?;
            match self.take_in(&mut Arrived(socket)) {
                Err(cause) if cause.kind() == io::ErrorKind::WouldBlock => {}
                taken => {
                    // An answer or an alert goes now if it can, and with the next read or write if not.
                    _ = self.poll_send(context, socket);
                    return Poll::Ready(taken);
                }
            }
        }
    }

    pub fn hand_over(&mut self, out: &mut ReadBuf<'_>) {
        let len = self.plaintext.len().min(out.remaining());
        out.put_slice(self.plaintext.drain(..len).as_slice());
        if self.plaintext.len() <= self.plaintext.capacity() / 2 {
            self.plaintext = self.plaintext.clone();
        }
    }

    /// Returns how much it has taken.
    pub fn encrypt(&mut self, slices: &[IoSlice<'_>]) -> io::Result<usize> {
        let mut len = 0;
        for slice in slices {
            let taken = &slice[..slice.len().min(WRITE_LEN_MAX - len)];
            if !taken.is_empty() {
                either!(&mut self.end, end => end.write(taken.into(), &mut self.output)).map_err(io::Error::other)?;
                len += taken.len();
            }
        }
        Ok(len)
    }

    pub fn close(&mut self) -> io::Result<()> {
        either!(&mut self.end, connection => connection.send_close_notify(&mut self.output)).map_err(io::Error::other)
    }

    pub fn poll_send(&mut self, context: &mut Context<'_>, socket: &mut TcpStream) -> Poll<io::Result<()>> {
        while !self.output.is_empty() {
            match ready!(Pin::new(&mut *socket).poll_write(context, &self.output))? {
                0 => return Poll::Ready(Err(io::ErrorKind::WriteZero.into())),
                len if len == self.output.len() => self.output = Vec::new(),
                len => drop(self.output.drain(..len)),
            }
        }
        Poll::Ready(Ok(()))
    }

    pub fn has_unsent(&self) -> bool {
        !self.output.is_empty()
    }
}

/// Reads what has arrived, without waiting.
struct Arrived<'a>(&'a TcpStream);

impl io::Read for Arrived<'_> {
    fn read(&mut self, out: &mut [u8]) -> io::Result<usize> {
        self.0.try_read(out)
    }
}
