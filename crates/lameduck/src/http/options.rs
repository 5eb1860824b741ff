//! The server's options.

use std::fmt;
use std::io;
use std::panic::Location;
use std::sync::Arc;
use std::time::Duration;

use hyper::server::conn::{http1, http2};
use hyper_util::rt::TokioTimer;

use super::probes::Probes;
use super::server::Server;
use super::transport::Handshake;
use super::{Executor, Listener, Serve, Session, Socket};
use crate::{App, Phase};

type ConfigureHttp2 = Arc<dyn Fn(&mut http2::Builder<Executor>) + Send + Sync>;

/// An HTTP server's options. The defaults suit most services.
///
/// Allowances are shortened to fit what is left of the drain.
///
/// ```
/// use lameduck::http::Http;
///
/// # async fn example(app: lameduck::App, routes: axum::Router) -> lameduck::Result {
/// Http::new()
///     .probes()
///     .finish_abandoned(1000)
///     .http2(|settings| {
///         settings.max_concurrent_streams(500);
///     })
///     .serve(&app, app.listen("http", "0.0.0.0:8080").await?, routes);
/// # Ok(()) }
/// ```
#[derive(Clone)]
#[must_use = "options do nothing until you call `serve`"]
pub struct Http {
    pub(super) probes: Option<Probes>,
    pub(crate) handshake: Option<Handshake>,
    pub(super) handshake_timeout: Duration,
    pub(super) header_timeout: Duration,
    pub(super) idle_allowance: Duration,
    pub(super) begun_allowance: Duration,
    pub(super) event_stream_allowance: Duration,
    pub(super) settling_time: Duration,
    pub(super) finish_abandoned: usize,
    pub(super) http1: http1::Builder,
    pub(super) http2: Vec<ConfigureHttp2>,
}

impl Http {
    /// The default options.
    pub fn new() -> Self {
        let mut http1 = http1::Builder::new();
        // hyper's header timeout also closes idle connections, which races with a load balancer's
        // reuse of them. Ours counts only while a header is owed.
        http1.timer(TokioTimer::new()).header_read_timeout(None);
        Self {
            probes: None,
            handshake: None,
            handshake_timeout: Duration::from_secs(10),
            header_timeout: Duration::from_secs(30),
            idle_allowance: Duration::from_millis(500),
            begun_allowance: Duration::from_secs(2),
            event_stream_allowance: Duration::from_secs(1),
            settling_time: Duration::from_millis(50),
            finish_abandoned: 0,
            http1,
            http2: Vec::new(),
        }
    }

    /// Answers GET and HEAD of `/readyz` and `/livez` ahead of the service.
    ///
    /// Readiness is 200 while the service is running and 503 before and after. Liveness is always
    /// 200, so that a service is not killed for being slow to start or stop.
    pub fn probes(self) -> Self {
        self.probes_at("/readyz", "/livez")
    }

    /// Like [`probes`](Self::probes), at other paths.
    pub fn probes_at(mut self, readiness: &str, liveness: &str) -> Self {
        self.probes = Some(Probes::new(readiness, liveness));
        self
    }

    /// Runs `handshake` on each connection before HTTP begins, as for TLS.
    ///
    /// It runs on the connection's own task once the client has sent its first byte, so a slow
    /// one never stalls accepting. The protocol is told from the first bytes of the session, so
    /// offer `h2` and `http/1.1` by ALPN and nothing more is needed.
    ///
    /// ```
    /// use lameduck::http::{Http, Session};
    ///
    /// # fn example(acceptor: tokio_rustls::TlsAcceptor) -> Http {
    /// Http::new().handshake(async move |socket| Ok(Session::new(acceptor.accept(socket).await?)))
    /// # }
    /// ```
    pub fn handshake<F, Fut>(mut self, handshake: F) -> Self
    where
        F: FnOnce(Socket) -> Fut + Clone + Send + Sync + 'static,
        Fut: Future<Output = io::Result<Session>> + Send + 'static,
    {
        self.handshake = Some(Arc::new(move |socket| Box::pin(handshake.clone()(socket))));
        self
    }

    /// Sets how long a [`handshake`](Self::handshake) may take. The default is 10 s.
    pub fn handshake_timeout(mut self, timeout: Duration) -> Self {
        self.handshake_timeout = timeout;
        self
    }

    /// Sets how long a new connection may stay silent, and how long an HTTP/1 header may take from
    /// its first byte. The default is 30 s.
    ///
    /// Connections that are idle between requests are left open. To close those too, set hyper's
    /// `header_read_timeout` through [`http1`](Self::http1).
    pub fn header_timeout(mut self, timeout: Duration) -> Self {
        self.header_timeout = timeout;
        self
    }

    /// Sets how long a drain waits for a request on a new or idle connection, and for a handler
    /// to close its own WebSocket. The default is 500 ms.
    ///
    /// A drain with any idle connection takes at least this long.
    pub fn idle_allowance(mut self, allowance: Duration) -> Self {
        self.idle_allowance = allowance;
        self
    }

    /// Sets how long a drain waits for a peer to complete what has begun: a handshake, a header,
    /// or its half of an HTTP/2 or WebSocket goodbye. The default is 2 s.
    pub fn begun_allowance(mut self, allowance: Duration) -> Self {
        self.begun_allowance = allowance;
        self
    }

    /// Sets how long a drain lets an event stream go on, in case it ends by itself. The default is
    /// 1 s. See [`OnDrain`](super::OnDrain).
    pub fn event_stream_allowance(mut self, allowance: Duration) -> Self {
        self.event_stream_allowance = allowance;
        self
    }

    /// Sets how long a busy TCP listener on Linux goes on accepting once it refuses newcomers, for
    /// the handshakes already under way. Keep it above the round trip to the clients. The default
    /// is 50 ms.
    ///
    /// A handshake that takes longer is reset, when its client may have sent its request.
    pub fn settling_time(mut self, time: Duration) -> Self {
        self.settling_time = time;
        self
    }

    /// Lets up to `limit` handlers at a time run to their end, as [tracked](App::track) work,
    /// after their clients have disconnected or reset their streams.
    ///
    /// By default, and past the limit, such a handler is dropped at its next `.await`, as in axum.
    /// Those dropped past a limit above zero are [counted](crate::Report::counts).
    pub fn finish_abandoned(mut self, limit: usize) -> Self {
        self.finish_abandoned = limit;
        self
    }

    /// Changes hyper's HTTP/1 settings.
    pub fn http1(mut self, configure: impl FnOnce(&mut http1::Builder)) -> Self {
        configure(&mut self.http1);
        self
    }

    /// Changes hyper's HTTP/2 settings. `configure` is called for each connection.
    pub fn http2(
        mut self,
        configure: impl Fn(&mut http2::Builder<Executor>) + Send + Sync + 'static,
    ) -> Self {
        self.http2.push(Arc::new(configure));
        self
    }

    /// Serves `service` on `listener`, from when `setup` has returned until it has drained.
    #[track_caller]
    pub fn serve<M>(self, app: &App, listener: impl Into<Listener>, service: impl Serve<M>) {
        let server = Server::new(app, self, Phase::Drain, Location::caller());
        let listener = listener.into().awaiting(Arc::clone(&server));
        app.spawn_server(listener.task_name(), |stop| {
            server.run(listener, service, stop)
        });
    }

    /// Serves the [probes](Self::probes), and `service` on every other path, from now until
    /// [`Phase::Flush`]. This is for an operations port, with a metrics route say.
    ///
    /// When it stops, requests in flight finish, but it waits for no new ones.
    #[track_caller]
    pub fn serve_probes<M>(self, app: &App, listener: impl Into<Listener>, service: impl Serve<M>) {
        let options = match self.probes {
            Some(_) => self,
            None => self.probes(),
        };
        let options = options
            .idle_allowance(Duration::ZERO)
            .begun_allowance(Duration::ZERO)
            .event_stream_allowance(Duration::ZERO)
            .settling_time(Duration::ZERO);
        let listener = listener.into();
        let server = Server::new(app, options, Phase::Flush, Location::caller());
        app.spawn_in(Phase::Flush, listener.task_name(), |stop| {
            server.run(listener, service, stop)
        });
    }
}

impl Default for Http {
    fn default() -> Self {
        Self::new()
    }
}

impl fmt::Debug for Http {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Http")
            .field("probes", &self.probes)
            .field("header_timeout", &self.header_timeout)
            .field("idle_allowance", &self.idle_allowance)
            .field("begun_allowance", &self.begun_allowance)
            .finish_non_exhaustive()
    }
}
