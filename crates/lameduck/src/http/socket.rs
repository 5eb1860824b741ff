//! Accepted sockets, TCP or Unix.

use std::io::{self, IoSlice};
use std::mem::MaybeUninit;
use std::net::SocketAddr;
use std::pin::Pin;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::task::{Context, Poll, ready};

use socket2::SockRef;
use tokio::io::{AsyncRead, AsyncWrite, Interest, ReadBuf};
use tokio::net::TcpStream;
use tokio::sync::oneshot;

/// Implements tokio's I/O traits for a type by running `$call` on its inner stream, in `$body`.
macro_rules! delegate_io {
    ($type:ty, |$this:ident, $call:ident| $body:expr) => {
        impl AsyncRead for $type {
            #[inline]
            fn poll_read(
                self: Pin<&mut Self>,
                cx: &mut Context<'_>,
                buf: &mut ReadBuf<'_>,
            ) -> Poll<io::Result<()>> {
                delegate_io!(@ self, $this, $call, $body, poll_read(cx, buf))
            }
        }

        impl AsyncWrite for $type {
            #[inline]
            fn poll_write(
                self: Pin<&mut Self>,
                cx: &mut Context<'_>,
                buf: &[u8],
            ) -> Poll<io::Result<usize>> {
                delegate_io!(@ self, $this, $call, $body, poll_write(cx, buf))
            }

            #[inline]
            fn poll_write_vectored(
                self: Pin<&mut Self>,
                cx: &mut Context<'_>,
                bufs: &[IoSlice<'_>],
            ) -> Poll<io::Result<usize>> {
                delegate_io!(@ self, $this, $call, $body, poll_write_vectored(cx, bufs))
            }

            fn is_write_vectored(&self) -> bool {
                true
            }

            #[inline]
            fn poll_flush(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
                delegate_io!(@ self, $this, $call, $body, poll_flush(cx))
            }

            fn poll_shutdown(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
                delegate_io!(@ self, $this, $call, $body, poll_shutdown(cx))
            }
        }
    };
    (@ $self:ident, $this:ident, $call:ident, $body:expr, $method:ident $arguments:tt) => {{
        macro_rules! $call {
            ($inner:expr) => { Pin::new($inner).$method $arguments };
        }
        let $this = $self.get_mut();
        $body
    }};
}
pub(super) use delegate_io;

#[derive(Debug)]
pub(super) enum Stream {
    Tcp(TcpStream),
    #[cfg(unix)]
    Unix(tokio::net::UnixStream),
}

delegate_io!(Stream, |stream, call| match stream {
    Stream::Tcp(stream) => call!(stream),
    #[cfg(unix)]
    Stream::Unix(stream) => call!(stream),
});

impl Stream {
    pub(super) fn raw(&self) -> SockRef<'_> {
        match self {
            Self::Tcp(stream) => stream.into(),
            #[cfg(unix)]
            Self::Unix(stream) => stream.into(),
        }
    }

    /// Waits for the first byte, or the end, and leaves it unread. `readable` would not do: tokio
    /// assumes that a socket it has just accepted is ready.
    pub(super) async fn peek(&self) -> io::Result<usize> {
        let peek = || self.raw().peek(&mut [MaybeUninit::uninit()]);
        match self {
            Self::Tcp(stream) => stream.async_io(Interest::READABLE, peek).await,
            #[cfg(unix)]
            Self::Unix(stream) => stream.async_io(Interest::READABLE, peek).await,
        }
    }

    /// How many bytes written before a half-close have yet to reach the peer, where the system
    /// tells. It is zero once the connection has been reset, for then they never will.
    pub(super) fn undelivered(&self) -> Option<usize> {
        match self {
            // The FIN counts as a byte, and its ACK may be delayed.
            Self::Tcp(stream) => Some(match unacknowledged(stream)? {
                bytes @ 2.. if stream.peer_addr().is_ok() => bytes - 1,
                _ => 0,
            }),
            // A write puts the bytes on the peer's own queue.
            #[cfg(unix)]
            Self::Unix(_) => Some(0),
        }
    }
}

// No maintained crate has a safe call for `SIOCOUTQ`, which libc spells `TIOCOUTQ`.
#[cfg(target_os = "linux")]
#[allow(unsafe_code)]
fn unacknowledged(stream: &TcpStream) -> Option<usize> {
    use std::os::fd::AsRawFd;

    let mut bytes: libc::c_int = 0;
    // SAFETY: the descriptor is open while `stream` is borrowed, and this request only writes one
    // `int` through its pointer, as tcp(7) says.
    let status = unsafe { libc::ioctl(stream.as_raw_fd(), libc::TIOCOUTQ, &mut bytes) };
    usize::try_from(bytes).ok().filter(|_| status == 0)
}

#[cfg(not(target_os = "linux"))]
fn unacknowledged(_: &TcpStream) -> Option<usize> {
    None
}

/// An accepted connection, as a [handshake](super::Http::handshake) gets it.
#[derive(Debug)]
pub struct Socket {
    /// Goes back to the connection's task on drop, for the lingering close.
    lent: Option<(Stream, oneshot::Sender<Stream>)>,
    written: Arc<AtomicU64>,
}

/// What the connection's task keeps of a socket that it has lent to a handshake.
pub(super) struct Loan {
    pub(super) returned: oneshot::Receiver<Stream>,
    pub(super) written: Arc<AtomicU64>,
}

impl Socket {
    pub(super) fn lend(stream: Stream) -> (Self, Loan) {
        let (home, returned) = oneshot::channel();
        let written = Arc::default();
        let socket = Self {
            lent: Some((stream, home)),
            written: Arc::clone(&written),
        };
        (socket, Loan { returned, written })
    }

    fn stream(&mut self) -> io::Result<Pin<&mut Stream>> {
        let (stream, _) = self.lent.as_mut().ok_or(io::ErrorKind::NotConnected)?;
        Ok(Pin::new(stream))
    }

    fn count(&self, written: usize) -> Poll<io::Result<usize>> {
        self.written.fetch_add(written as u64, Relaxed);
        Poll::Ready(Ok(written))
    }

    /// The client's address, or `None` on a Unix socket or once the client has reset it.
    pub fn peer_addr(&self) -> Option<SocketAddr> {
        self.lent.as_ref()?.0.raw().peer_addr().ok()?.as_socket()
    }

    /// The address that the client connected to, or `None` on a Unix socket.
    pub fn local_addr(&self) -> Option<SocketAddr> {
        self.lent.as_ref()?.0.raw().local_addr().ok()?.as_socket()
    }

    /// The TCP stream, for setting socket options, or `None` on a Unix socket.
    pub fn as_tcp(&self) -> Option<&TcpStream> {
        match &self.lent {
            Some((Stream::Tcp(stream), _)) => Some(stream),
            _ => None,
        }
    }

    /// The Unix stream, for the peer's credentials, or `None` on a TCP socket.
    #[cfg(unix)]
    pub fn as_unix(&self) -> Option<&tokio::net::UnixStream> {
        match &self.lent {
            Some((Stream::Unix(stream), _)) => Some(stream),
            _ => None,
        }
    }
}

impl AsyncRead for Socket {
    fn poll_read(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        buf: &mut ReadBuf<'_>,
    ) -> Poll<io::Result<()>> {
        self.stream()?.poll_read(cx, buf)
    }
}

impl AsyncWrite for Socket {
    fn poll_write(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        buf: &[u8],
    ) -> Poll<io::Result<usize>> {
        let written = ready!(self.stream()?.poll_write(cx, buf))?;
        self.count(written)
    }

    fn poll_write_vectored(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        bufs: &[IoSlice<'_>],
    ) -> Poll<io::Result<usize>> {
        let written = ready!(self.stream()?.poll_write_vectored(cx, bufs))?;
        self.count(written)
    }

    fn is_write_vectored(&self) -> bool {
        true
    }

    fn poll_flush(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        self.stream()?.poll_flush(cx)
    }

    fn poll_shutdown(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        self.stream()?.poll_shutdown(cx)
    }
}

impl Drop for Socket {
    fn drop(&mut self) {
        if let Some((stream, home)) = self.lent.take() {
            let _ = home.send(stream);
        }
    }
}
