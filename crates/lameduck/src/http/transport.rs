//! The byte stream that HTTP runs on: a socket, or whatever a handshake made of it.

use std::fmt;
use std::io::{self, IoSlice};
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll};

use http::Extensions;
use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};

use super::socket::{Loan, Socket, Stream, delegate_io};

type Handshaking = Pin<Box<dyn Future<Output = io::Result<Session>> + Send>>;
pub(crate) type Handshake = Arc<dyn Fn(Socket) -> Handshaking + Send + Sync>;

pub(super) trait Io: AsyncRead + AsyncWrite + Send {}

impl<T: AsyncRead + AsyncWrite + Send> Io for T {}

/// What a [handshake](super::Http::handshake) returns: the stream to speak HTTP on, and what it
/// learned about the peer.
pub struct Session {
    pub(super) io: Pin<Box<dyn Io>>,
    pub(super) extensions: Extensions,
}

impl Session {
    /// A session over `io`, which wraps the handshake's [`Socket`].
    pub fn new(io: impl AsyncRead + AsyncWrite + Send + 'static) -> Self {
        Self {
            io: Box::pin(io),
            extensions: Extensions::new(),
        }
    }

    /// Adds an extension, such as the peer's certificate, to every request of this session. An
    /// axum handler takes it as `Extension<T>`.
    #[must_use]
    pub fn extension<T: Clone + Send + Sync + 'static>(mut self, value: T) -> Self {
        self.extensions.insert(value);
        self
    }
}

impl fmt::Debug for Session {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Session").finish_non_exhaustive()
    }
}

pub(super) enum Transport {
    Plain(Stream),
    Session {
        io: Pin<Box<dyn Io>>,
        socket: Loan,
    },
    /// The connection's task is done with it, though a handler may still hold the other end.
    Gone,
}

delegate_io!(Transport, |transport, call| match transport {
    Transport::Plain(stream) => call!(stream),
    Transport::Session { io, .. } => call!(io),
    Transport::Gone => Poll::Ready(Err(io::ErrorKind::NotConnected.into())),
});

impl Transport {
    /// The socket underneath, unless a handshake has kept it.
    pub(super) fn into_stream(self) -> Option<Stream> {
        match self {
            Self::Plain(stream) => Some(stream),
            Self::Session { io, mut socket } => {
                drop(io);
                socket.returned.try_recv().ok()
            }
            Self::Gone => None,
        }
    }
}
