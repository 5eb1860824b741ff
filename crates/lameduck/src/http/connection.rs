//! One connection, from its first byte to its close.

use std::future::poll_fn;
use std::io;
use std::mem::MaybeUninit;
use std::net::SocketAddr;
use std::pin::{Pin, pin};
use std::sync::Arc;
use std::task::{Context, Poll, ready};

use bytes::Bytes;
use http::Extensions;
use hyper::server::conn::http2;
use hyper_util::rt::{TokioIo, TokioTimer};
use tokio::io::{AsyncRead, AsyncWriteExt, ReadBuf};
use tokio::time::{Instant, sleep, timeout};
use tracing::debug;

use super::exchange::Exchanges;
use super::linger::{self, Parting};
use super::link::{Link, Wire};
use super::patience::{Activity, Patience};
use super::server::Server;
use super::service::Handler;
use super::socket::{Socket, Stream};
use super::transport::Transport;
use crate::Result;
use crate::extend::{self, Busy, Scope};

/// What an HTTP/2 client sends first (RFC 9113, section 3.4).
const PREFACE: &[u8] = b"PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n";

/// Runs a connection's HTTP/2 streams, so that a drain waits for them. It appears only as the type
/// parameter of the settings that [`Http::http2`](super::Http::http2) changes.
#[derive(Clone, Debug)]
pub struct Executor(Scope);

impl<F: Future<Output = ()> + Send + 'static> hyper::rt::Executor<F> for Executor {
    fn execute(&self, stream: F) {
        self.0.spawn(stream);
    }
}

pub(super) async fn serve<H: Handler>(
    server: Arc<Server>,
    scope: Scope,
    stream: Stream,
    peer: SocketAddr,
    handler: impl Future<Output = Result<H>>,
) {
    // Each stage is boxed, so that an open connection holds the memory of one and not of all.
    let opened = Box::pin(Connection::open(server, scope, stream, peer, handler)).await;
    let (mut connection, exchanges) = match opened {
        Ok(opened) => opened,
        Err(error) => return debug!(target: "lameduck", %peer, error, "connection not opened"),
    };
    let ended = match connection.link.http2 {
        true => Box::pin(connection.http2(exchanges)).await,
        false => Box::pin(connection.http1(exchanges)).await,
    };
    Box::pin(connection.close(ended)).await;
}

/// How HTTP came to an end on a connection.
enum Ended {
    /// hyper finished with it, at the client's wish or ours.
    ByHyper(hyper::Result<()>),
    /// It stayed in one activity for too long.
    OutOfPatience,
}

struct Connection {
    link: Arc<Link>,
    scope: Scope,
    patience: Patience,
    /// Names the connection while a drain waits for the tail of a response.
    sending: Option<Busy>,
}

impl Connection {
    async fn open<H: Handler>(
        server: Arc<Server>,
        scope: Scope,
        stream: Stream,
        peer: SocketAddr,
        handler: impl Future<Output = Result<H>>,
    ) -> Result<(Self, Exchanges<H>)> {
        let mut patience = Patience::new(&server);
        let handler = patience.wait(&server, Activity::Handshaking, handler).await;
        let handler = handler.ok_or("no service was made in time")??;

        let (mut transport, extensions) = match &server.options.handshake {
            None => (Transport::Plain(stream), Extensions::new()),
            Some(handshake) => {
                let spoke = patience.wait(&server, Activity::New, stream.peek());
                spoke.await.ok_or("it sent nothing")??;
                let (lent, socket) = Socket::lend(stream);
                let session = patience.wait(&server, Activity::Handshaking, handshake(lent));
                let session = session.await.ok_or("its handshake took too long")??;
                let io = session.io;
                (Transport::Session { io, socket }, session.extensions)
            }
        };

        let mut first = Vec::new();
        while first.len() < PREFACE.len() && PREFACE.starts_with(&first) {
            let activity = match first.is_empty() {
                true => Activity::New,
                false => Activity::Begun,
            };
            let read = poll_fn(|cx| poll_append(cx, &mut transport, &mut first));
            if let None | Some(Ok(0) | Err(_)) = patience.wait(&server, activity, read).await {
                // For TLS, this tells a client that is yet to send that the close is deliberate.
                let _ = timeout(
                    server.fit(server.options.idle_allowance),
                    transport.shutdown(),
                )
                .await;
                return Err("it sent no request".into());
            }
        }

        let http2 = first.starts_with(PREFACE);
        let link = Link::new(server, peer, http2, transport, Bytes::from(first));
        let exchanges = Exchanges::new(Arc::clone(&link), scope.clone(), handler, extensions);
        let connection = Self {
            link,
            scope,
            patience,
            sending: None,
        };
        Ok((connection, exchanges))
    }

    async fn http1<H: Handler>(&mut self, exchanges: Exchanges<H>) -> Ended {
        let wire = TokioIo::new(Wire(Arc::clone(&self.link)));
        let settings = &self.link.server.options.http1;
        let mut hyper = pin!(settings.serve_connection(wire, exchanges).with_upgrades());

        // `graceful_shutdown` would close an idle connection without reading it, so the drain
        // leaves hyper alone. It closes by itself after the next `Connection: close`.
        let expired = poll_fn(|cx| match hyper.as_mut().poll(cx) {
            Poll::Ready(result) => Poll::Ready(Err(result)),
            Poll::Pending => self.poll_expired(cx).map(Ok),
        });
        match expired.await {
            Err(result) => Ended::ByHyper(result),
            // A request that has had its answer may still be reading its body, and only hyper
            // knows. It closes at the body's end if so, and otherwise at once.
            Ok((Activity::Begun | Activity::Idle, _)) if self.link.lock().uploading => {
                hyper.as_mut().graceful_shutdown();
                let _named = self.scope.busy(format!("upload from {}", self.link.peer));
                let _ = hyper.await;
                Ended::OutOfPatience
            }
            Ok(_) => Ended::OutOfPatience,
        }
    }

    async fn http2<H: Handler>(&mut self, exchanges: Exchanges<H>) -> Ended {
        let server = Arc::clone(&self.link.server);
        let mut settings = http2::Builder::new(Executor(self.scope.clone()));
        settings.timer(TokioTimer::new());
        for configure in &server.options.http2 {
            configure(&mut settings);
        }
        let wire = TokioIo::new(Wire(Arc::clone(&self.link)));
        let mut hyper = pin!(settings.serve_connection(wire, exchanges));

        let (mut going_away, mut gave_way) = (false, false);
        poll_fn(|cx| {
            // tokio runs this task straight after the stream that woke it, which makes a system
            // call of each response. Behind the streams that are ready to run, one carries them all.
            gave_way = !gave_way && self.link.lock().queued > 0;
            if gave_way {
                cx.waker().wake_by_ref();
                return Poll::Pending;
            }
            if !going_away && self.patience.poll_drain(cx) {
                going_away = true;
                hyper.as_mut().graceful_shutdown();
                // h2 takes new streams until its PING is answered, which might be never.
                let allowance = server.fit(server.options.begun_allowance);
                self.link.lock().refuse_from = Some(Instant::now() + allowance);
            }
            if let Poll::Ready(result) = hyper.as_mut().poll(cx) {
                return Poll::Ready(Ended::ByHyper(result));
            }
            match going_away {
                true => self.poll_expired(cx).map(|_| Ended::OutOfPatience),
                false => Poll::Pending,
            }
        })
        .await
    }

    /// Ready when the connection has been doing one thing for too long.
    fn poll_expired(&mut self, cx: &mut Context<'_>) -> Poll<(Activity, u64)> {
        let draining = self.patience.poll_drain(cx);
        let spell = self.link.spell(draining.then(|| cx.waker()));
        if !(draining && spell.0 == Activity::Sending) {
            self.sending = None;
        } else if self.sending.is_none() {
            self.sending = self.scope.busy(linger::response_name(self.link.peer));
        }
        ready!(self.patience.poll_expired(cx, &self.link.server, spell));
        Poll::Ready(spell)
    }

    async fn close(&mut self, ended: Ended) {
        self.sending = None;
        let (server, peer) = (Arc::clone(&self.link.server), self.link.peer);
        if let Ended::ByHyper(Err(error)) = &ended {
            debug!(target: "lameduck", %peer, %error, "connection failed");
        }
        let upgraded = self.link.lock().upgrade.is_some();
        if upgraded {
            self.watch_upgraded().await;
        }

        let (parting, shut_down) = {
            let shared = self.link.lock();
            let peer_may_send = match ended {
                Ended::ByHyper(Ok(())) => self.link.http2 || (shared.uploading && !upgraded),
                Ended::ByHyper(Err(_)) => true,
                Ended::OutOfPatience => false,
            };
            let parting = Parting {
                peer,
                peer_may_send,
                expendable: shared.expendable(),
                answered_in_drain: shared.answered_in_drain,
            };
            (parting, shared.shut_down)
        };
        let mut transport = self.link.take_transport();
        if !shut_down {
            // Only TLS can be slow here, when there is no room for its closing alert.
            let _ = timeout(
                server.fit(server.options.begun_allowance),
                transport.shutdown(),
            )
            .await;
        }
        if let Some(stream) = transport.into_stream() {
            linger::linger(&server, &self.scope, stream, parting).await;
        }

        // A handler that never reads will never notice, and has nothing left to lose.
        if upgraded {
            let allowance = server.fit(server.options.begun_allowance);
            if timeout(allowance, self.released()).await.is_err() {
                extend::count(
                    &server.app,
                    "WebSocket handlers that outlived their sockets",
                );
            }
        }
    }

    /// Waits until the handler drops its upgraded socket, or a drain has closed its WebSocket.
    async fn watch_upgraded(&mut self) {
        let server = Arc::clone(&self.link.server);
        if self.link.lock().websocket().is_none() {
            return self.released().await;
        }
        let place = server.streams.join();
        let (link, patience) = (&self.link, &mut self.patience);
        let turn = async {
            poll_fn(|cx| ready_if(patience.poll_drain(cx))).await;
            sleep(place.end_after(&server, server.options.idle_allowance)).await;
        };
        tokio::select! {
            () = turn => {}
            () = released(link) => {}
        }
        if !server.is_draining() {
            return;
        }

        let close = poll_fn(|cx| match link.lock().websocket() {
            Some((websocket, transport)) => websocket.poll_close(cx, transport),
            None => Poll::Ready(Ok(())),
        });
        let _ = timeout(server.fit(server.options.begun_allowance), close).await;
        extend::count(&server.app, "WebSockets closed");
    }

    fn released(&self) -> impl Future<Output = ()> {
        released(&self.link)
    }
}

impl Drop for Connection {
    /// When the task is aborted, the socket must close even if a handler holds the wire.
    fn drop(&mut self) {
        drop(self.link.take_transport());
    }
}

async fn released(link: &Link) {
    poll_fn(|cx| {
        let mut shared = link.lock();
        shared.watch(cx.waker());
        ready_if(shared.released)
    })
    .await;
}

fn ready_if(condition: bool) -> Poll<()> {
    match condition {
        true => Poll::Ready(()),
        false => Poll::Pending,
    }
}

/// Reads through the stack, so that a connection that has sent nothing holds no buffer.
fn poll_append(
    cx: &mut Context<'_>,
    transport: &mut Transport,
    bytes: &mut Vec<u8>,
) -> Poll<io::Result<usize>> {
    // Room for most requests, so that hyper need not make a system call for the rest.
    let mut buffer = [MaybeUninit::uninit(); 2048];
    let mut buffer = ReadBuf::uninit(&mut buffer);
    ready!(Pin::new(transport).poll_read(cx, &mut buffer))?;
    bytes.extend_from_slice(buffer.filled());
    Poll::Ready(Ok(buffer.filled().len()))
}
