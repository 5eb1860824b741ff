//! What one connection's task shares with hyper, its requests and an upgraded socket's handler.
//!
//! hyper keeps what a connection is doing to itself, and gives an upgraded socket away for good.
//! So it is handed only a [`Wire`], and the transport stays in the [`Link`], which sees every read
//! and write. The link's lock is the connection's own.

use std::io::{self, IoSlice};
use std::net::SocketAddr;
use std::pin::Pin;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::task::{Context, Poll, Waker, ready};

use bytes::{Buf, Bytes};
use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};
use tokio::time::Instant;

use super::exchange::Live;
use super::patience::{Activity, Spell};
use super::server::Server;
use super::transport::Transport;
use super::websocket::WebSocket;

pub(super) struct Link {
    pub(super) server: Arc<Server>,
    pub(super) peer: SocketAddr,
    pub(super) http2: bool,
    shared: Mutex<Shared>,
}

pub(super) struct Shared {
    pub(super) transport: Transport,
    /// What was read to tell the protocol, and is yet to be given to hyper.
    unread: Bytes,
    pub(super) requests: u64,
    /// How many HTTP/2 streams have a task that is yet to run.
    pub(super) queued: u32,
    pub(super) live: u32,
    /// How many of the live requests have endless responses.
    pub(super) endless: u32,
    /// Whether an endless response has finished. Its tail is not worth a wait.
    pub(super) streamed: bool,
    /// Whether a finite response has finished since the last flush.
    pub(super) owes_flush: bool,
    /// How many bytes the transport has taken.
    written: u64,
    /// How many bytes the socket had taken once the last finite response was flushed.
    finite_end: u64,
    /// Whether the last request had a body that its client may be blocked in sending.
    pub(super) uploading: bool,
    /// Whether a finite response has finished since the drain began.
    pub(super) answered_in_drain: bool,
    /// Whether bytes have come since the last request.
    pub(super) heard: bool,
    unflushed: bool,
    pub(super) shut_down: bool,
    /// Whether the [`Wire`] has been dropped.
    pub(super) released: bool,
    /// When new HTTP/2 streams begin to be refused.
    pub(super) refuse_from: Option<Instant>,
    pub(super) upgrade: Option<Box<Upgrade>>,
    /// The connection's task, when it needs to hear of changes made on other tasks.
    watcher: Option<Waker>,
}

/// A connection that has left HTTP.
pub(super) struct Upgrade {
    /// The request that upgraded it, whose name it goes by.
    pub(super) request: Option<Live>,
    pub(super) websocket: Option<WebSocket>,
    /// Whether hyper has written the whole response, after which the bytes are the handler's.
    pub(super) switched: bool,
}

impl Link {
    pub(super) fn new(
        server: Arc<Server>,
        peer: SocketAddr,
        http2: bool,
        transport: Transport,
        unread: Bytes,
    ) -> Arc<Self> {
        let shared = Mutex::new(Shared {
            transport,
            unread,
            requests: 0,
            queued: 0,
            live: 0,
            endless: 0,
            streamed: false,
            owes_flush: false,
            written: 0,
            finite_end: 0,
            uploading: false,
            answered_in_drain: false,
            heard: true,
            unflushed: false,
            shut_down: false,
            released: false,
            refuse_from: None,
            upgrade: None,
            watcher: None,
        });
        Arc::new(Self {
            server,
            peer,
            http2,
            shared,
        })
    }

    #[inline]
    pub(super) fn lock(&self) -> MutexGuard<'_, Shared> {
        self.shared.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// What the connection is doing. With a waker, it is woken when that changes.
    #[inline]
    pub(super) fn spell(&self, watcher: Option<&Waker>) -> Spell {
        let mut shared = self.lock();
        if let Some(watcher) = watcher {
            shared.watch(watcher);
        }
        let activity = match *shared {
            Shared { live, endless, .. } if live > endless => Activity::Busy,
            _ if shared.unflushed && shared.owes_flush => Activity::Sending,
            Shared { live: 1.., .. } => Activity::Streaming,
            _ if shared.unflushed && shared.streamed => Activity::Streaming,
            _ if shared.unflushed => Activity::Sending,
            _ if self.http2 => Activity::IdleHttp2,
            Shared { heard: true, .. } => Activity::Begun,
            _ => Activity::Idle,
        };
        (activity, shared.requests)
    }

    /// Takes the transport for good. A handler that still holds the wire sees it closed.
    pub(super) fn take_transport(&self) -> Transport {
        let mut shared = self.lock();
        let transport = std::mem::replace(&mut shared.transport, Transport::Gone);
        let request = shared.upgrade.as_mut().and_then(|upgrade| {
            upgrade.websocket.iter_mut().for_each(WebSocket::finish);
            upgrade.request.take()
        });
        // Dropping a request takes the lock.
        drop(shared);
        drop(request);
        transport
    }
}

impl Shared {
    /// How many bytes the socket has taken, beneath any TLS.
    #[inline]
    fn on_socket(&self) -> u64 {
        match &self.transport {
            Transport::Session { socket, .. } => socket.written.load(Relaxed),
            Transport::Plain(_) | Transport::Gone => self.written,
        }
    }

    /// How many bytes have followed the last finite response: goodbyes and endless streams.
    pub(super) fn expendable(&self) -> usize {
        match self.owes_flush {
            true => 0,
            false => usize::try_from(self.on_socket() - self.finite_end).unwrap_or(usize::MAX),
        }
    }

    pub(super) fn watch(&mut self, watcher: &Waker) {
        self.watcher = Some(watcher.clone());
    }

    #[inline]
    pub(super) fn changed(&mut self) {
        if let Some(watcher) = self.watcher.take() {
            watcher.wake();
        }
    }

    #[inline]
    pub(super) fn websocket(&mut self) -> Option<(&mut WebSocket, &mut Transport)> {
        let upgrade = self.upgrade.as_mut().filter(|upgrade| upgrade.switched)?;
        Some((upgrade.websocket.as_mut()?, &mut self.transport))
    }
}

/// The connection's I/O, as hyper and then an upgraded socket's handler hold it.
pub(super) struct Wire(pub(super) Arc<Link>);

impl AsyncRead for Wire {
    #[inline]
    fn poll_read(
        self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        buf: &mut ReadBuf<'_>,
    ) -> Poll<io::Result<()>> {
        let mut shared = self.0.lock();
        if !shared.unread.is_empty() {
            let length = shared.unread.len().min(buf.remaining());
            buf.put_slice(&shared.unread[..length]);
            shared.unread.advance(length);
            if shared.unread.is_empty() {
                shared.unread = Bytes::new();
            }
            return Poll::Ready(Ok(()));
        }
        if let Some((websocket, transport)) = shared.websocket() {
            return websocket.poll_read(cx, transport, buf);
        }
        let before = buf.filled().len();
        ready!(Pin::new(&mut shared.transport).poll_read(cx, buf))?;
        shared.heard |= buf.filled().len() > before;
        Poll::Ready(Ok(()))
    }
}

impl AsyncWrite for Wire {
    fn poll_write(
        self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        buf: &[u8],
    ) -> Poll<io::Result<usize>> {
        self.poll_write_vectored(cx, &[IoSlice::new(buf)])
    }

    #[inline]
    fn poll_write_vectored(
        self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        bufs: &[IoSlice<'_>],
    ) -> Poll<io::Result<usize>> {
        let mut shared = self.0.lock();
        let written = if let Some((websocket, transport)) = shared.websocket() {
            let first = bufs.iter().find(|buf| !buf.is_empty());
            websocket.poll_write(cx, transport, first.map_or(&[], |buf| buf))
        } else {
            shared.unflushed = true;
            let transport = Pin::new(&mut shared.transport);
            match bufs {
                [only] => transport.poll_write(cx, only),
                _ => transport.poll_write_vectored(cx, bufs),
            }
        };
        if let Poll::Ready(Ok(bytes)) = written {
            shared.written += bytes as u64;
        }
        written
    }

    fn is_write_vectored(&self) -> bool {
        match &self.0.lock().transport {
            Transport::Session { io, .. } => io.is_write_vectored(),
            Transport::Plain(_) | Transport::Gone => true,
        }
    }

    #[inline]
    fn poll_flush(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        let mut shared = self.0.lock();
        // hyper flushes only when its own buffer is empty.
        if let Some(upgrade) = &mut shared.upgrade {
            upgrade.switched = true;
        }
        if let Some((websocket, transport)) = shared.websocket() {
            return websocket.poll_unless_closed(cx, |cx| Pin::new(transport).poll_flush(cx));
        }
        ready!(Pin::new(&mut shared.transport).poll_flush(cx))?;
        shared.unflushed = false;
        if std::mem::take(&mut shared.owes_flush) {
            shared.finite_end = shared.on_socket();
        }
        Poll::Ready(Ok(()))
    }

    fn poll_shutdown(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        let mut shared = self.0.lock();
        if let Some((websocket, transport)) = shared.websocket() {
            return websocket.poll_unless_closed(cx, |cx| Pin::new(transport).poll_shutdown(cx));
        }
        ready!(Pin::new(&mut shared.transport).poll_shutdown(cx))?;
        shared.shut_down = true;
        Poll::Ready(Ok(()))
    }
}

impl Drop for Wire {
    fn drop(&mut self) {
        let mut shared = self.0.lock();
        shared.released = true;
        shared.changed();
    }
}
