//! Accepting connections, and closing the listener without losing any.

use std::io::{self, ErrorKind};
use std::net::SocketAddr;
use std::panic::Location;
use std::pin::pin;
use std::sync::Arc;
use std::time::Duration;

use http::StatusCode;
use tokio::sync::Semaphore;
use tokio::time::{Instant, sleep};
use tokio_util::sync::CancellationToken;
use tracing::{info, warn};

use super::endless::Streams;
use super::listener::{BACKLOG, Ownership};
use super::probes::Always;
use super::service::Connect;
use super::socket::Stream;
use super::{Http, Listener, connection};
use crate::extend::Scope;
use crate::{App, Phase, State};

/// How long after its last connection a listener counts as busy. It stands for many round trips.
const BUSY_FOR: Duration = Duration::from_secs(1);
const BUSY_FOR_ON_LOOPBACK: Duration = Duration::from_millis(100);
/// The wait after an error such as `EMFILE`, which lasts until some connection closes.
const ACCEPT_BACKOFF: Duration = Duration::from_millis(50);
const WARNING_INTERVAL: Duration = Duration::from_secs(10);

/// What the connections of one listener share.
#[derive(Debug)]
pub(super) struct Server {
    pub(super) app: App,
    pub(super) options: Http,
    /// The phase in which this server drains.
    pub(super) phase: Phase,
    pub(super) streams: Arc<Streams>,
    /// Room for handlers whose clients have left.
    pub(super) abandoned: Arc<Semaphore>,
    location: &'static Location<'static>,
}

impl Server {
    pub(super) fn new(
        app: &App,
        options: Http,
        phase: Phase,
        location: &'static Location<'static>,
    ) -> Arc<Self> {
        let abandoned = Semaphore::new(options.finish_abandoned.min(Semaphore::MAX_PERMITS));
        Arc::new(Self {
            app: app.clone(),
            options,
            phase,
            streams: Arc::default(),
            abandoned: Arc::new(abandoned),
            location,
        })
    }

    #[inline]
    pub(super) fn is_draining(&self) -> bool {
        self.app.state() >= State::Stopping(self.phase)
    }

    /// Shortens an allowance so that it ends, and the connection closes cleanly, within the phase.
    pub(super) fn fit(&self, allowance: Duration) -> Duration {
        (self.app.time_left()).map_or(allowance, |left| allowance.min(left / 2))
    }

    pub(super) fn run<M, S: Connect<M>>(
        self: Arc<Self>,
        listener: Listener,
        service: S,
        stop: CancellationToken,
    ) -> impl Future<Output = ()> + Send + 'static {
        let server = Arc::clone(&self);
        let serve = move |stream, peer| server.serve(stream, peer, service.clone());
        let acceptor = Acceptor {
            listener,
            serve: Box::new(serve),
            busy_until: None,
            warned: None,
        };
        acceptor.run(self, stop)
    }

    /// Answers with 503 the clients that connected to a service that never began to serve.
    pub(super) fn turn_away_queue(self: &Arc<Self>, listener: &Listener) {
        if tokio::runtime::Handle::try_current().is_err() {
            return;
        }
        let _ = listener.refuse_newcomers();
        for (stream, peer) in (0..BACKLOG).map_while(|_| listener.accept_now().ok()) {
            self.serve(stream, peer, Always(StatusCode::SERVICE_UNAVAILABLE));
        }
    }

    fn serve<M>(self: &Arc<Self>, stream: Stream, peer: SocketAddr, service: impl Connect<M>) {
        if let Some(scope) = Scope::new(&self.app, self.phase, self.location) {
            let (server, handler) = (Arc::clone(self), service.connect(peer));
            scope.spawn(connection::serve(
                server,
                scope.clone(),
                stream,
                peer,
                handler,
            ));
        }
    }
}

struct Acceptor {
    listener: Listener,
    serve: Box<dyn FnMut(Stream, SocketAddr) + Send>,
    busy_until: Option<Instant>,
    warned: Option<Instant>,
}

impl Acceptor {
    async fn run(mut self, server: Arc<Server>, stop: CancellationToken) {
        self.listener.stand_in = None;
        let (listener, options) = (&self.listener, &server.options);
        info!(target: "lameduck", name = listener.name(), address = %listener, "listening");

        self.accept_until(server.app.stopping(Phase::Announce))
            .await;
        let announced = Instant::now();
        self.accept_until(stop.cancelled()).await;
        // A pause means that there is a load balancer, which may send at any moment.
        let paused = announced.elapsed() > options.settling_time;

        if self.listener.ownership() == Ownership::Inherited {
            return;
        }
        let handshakes_remain = self.listener.refuse_newcomers().unwrap_or_else(|error| {
            warn!(target: "lameduck", %error, "cannot refuse newcomers; handshakes may be reset");
            false
        });
        self.empty_queue().await;
        let busy = self.busy_until.is_some_and(|until| Instant::now() < until);
        if handshakes_remain && (paused || busy) && !options.settling_time.is_zero() {
            let settled = sleep(server.fit(options.settling_time));
            self.accept_until(settled).await;
            self.empty_queue().await;
        }
    }

    async fn accept_until(&mut self, end: impl Future<Output = ()>) {
        let mut end = pin!(end);
        loop {
            let accepted = tokio::select! {
                biased;
                () = &mut end => return,
                accepted = self.listener.accept() => accepted,
            };
            if self.take(accepted).is_err() {
                tokio::select! {
                    () = &mut end => return,
                    () = sleep(ACCEPT_BACKOFF) => {}
                }
            }
        }
    }

    async fn empty_queue(&mut self) {
        // Newcomers that cannot be refused could keep this going for ever.
        let mut tries = 0;
        while tries < BACKLOG {
            match self.listener.accept_now() {
                // A Unix socket that has been shut down reports its empty queue as `EINVAL`.
                Err(e) if matches!(e.kind(), ErrorKind::WouldBlock | ErrorKind::InvalidInput) => {
                    return;
                }
                accepted => match self.take(accepted) {
                    Ok(()) => tries += 1,
                    Err(_) => sleep(ACCEPT_BACKOFF).await,
                },
            }
        }
    }

    /// Serves a connection. An error means that accepting again at once would fail again.
    fn take(&mut self, accepted: io::Result<(Stream, SocketAddr)>) -> io::Result<()> {
        use ErrorKind::{ConnectionAborted, ConnectionReset, Interrupted};

        match accepted {
            Ok((stream, peer)) => {
                let busy_for = match peer.ip().to_canonical().is_loopback() {
                    true => BUSY_FOR_ON_LOOPBACK,
                    false => BUSY_FOR,
                };
                self.busy_until = self.busy_until.max(Some(Instant::now() + busy_for));
                (self.serve)(stream, peer);
                Ok(())
            }
            Err(e) if matches!(e.kind(), ConnectionAborted | ConnectionReset | Interrupted) => {
                Ok(())
            }
            Err(error) => {
                if self.warned.is_none_or(|at| at.elapsed() > WARNING_INTERVAL) {
                    self.warned = Some(Instant::now());
                    let name = self.listener.name();
                    warn!(target: "lameduck", name, %error, "cannot accept; trying again");
                }
                Err(error)
            }
        }
    }
}
