//! An HTTP/1.1 and HTTP/2 server that loses no request when it stops.
//!
//! It serves any tower service, so an axum router, its WebSocket loops and its event streams stay
//! as they are. Most services need only [`App::listen`] and [`App::serve`]; [`Http`] holds the
//! options.
//!
//! From [`Phase::Announce`], HTTP/1 responses say `Connection: close`.
//! Then, in [`Phase::Drain`]:
//!
//! - the listener closes without resetting the connections that are waiting on it;
//! - requests in flight finish, and their responses are seen through to the client;
//! - a new or idle connection gets a short allowance for one more request;
//! - HTTP/2 connections are sent GOAWAY;
//! - WebSockets are closed with 1001 and event streams are ended between events, spread over time.
//!
//! It cannot save an HTTP/1 request that is sent in the very round trip in which its connection's
//! allowance ends, or a TCP handshake that is slower than the settling time.

mod address;
mod body;
mod connection;
mod endless;
mod exchange;
mod frames;
#[cfg(unix)]
mod inherited;
mod linger;
mod link;
mod listener;
mod options;
mod patience;
mod probes;
#[cfg(target_os = "linux")]
mod refusal;
mod server;
mod service;
mod socket;
mod transport;
mod websocket;

use std::fmt::Display;
use std::io;
use std::panic::Location;

pub use self::connection::Executor;
pub use self::endless::OnDrain;
pub use self::listener::Listener;
pub use self::options::Http;
use self::server::Server;
pub use self::service::Serve;
pub use self::socket::Socket;
pub use self::transport::Session;
use crate::{App, Phase};

/// HTTP.
impl App {
    /// Opens a listener, or takes over the one of this name that a supervisor passed in.
    ///
    /// See [`Listener::bind`] for the forms of `address`. Under systemd's socket activation the
    /// name is the socket unit's `FileDescriptorName`, and `address` is then unused. Each call
    /// takes one socket, so a unit with two addresses needs two calls.
    ///
    /// Clients can connect at once, and wait until `setup` has returned. If the service never
    /// gets that far, they are answered with 503.
    ///
    /// # Errors
    ///
    /// If the address is malformed or cannot be bound. The message names the listener and the
    /// address.
    #[track_caller]
    pub fn listen<A: Display>(
        &self,
        name: &str,
        address: A,
    ) -> impl Future<Output = io::Result<Listener>> + Send + use<A> {
        let (name, address) = (name.to_owned(), address.to_string());
        let inherits = crate::extend::owns_process(self);
        #[cfg(unix)]
        if inherits {
            inherited::warn_of_leftovers(self);
        }
        let stand_in = Server::new(self, Http::new(), Phase::Drain, Location::caller());
        async move {
            let listener = match inherits {
                #[cfg(unix)]
                true => inherited::take_or_bind(&name, &address).await,
                _ => Listener::bind(&name, address).await,
            };
            Ok(listener?.awaiting(stand_in))
        }
    }

    /// Serves `service` on `listener` with the default [`Http`] options, from when `setup` has
    /// returned until it has drained.
    ///
    /// ```
    /// use axum::{Router, routing::get};
    ///
    /// # async fn example(app: lameduck::App) -> lameduck::Result {
    /// let routes = Router::new().route("/", get(async || "hello"));
    /// app.serve(app.listen("http", "0.0.0.0:8080").await?, routes);
    /// # Ok(()) }
    /// ```
    #[track_caller]
    pub fn serve<M>(&self, listener: impl Into<Listener>, service: impl Serve<M>) {
        Http::new().serve(self, listener, service);
    }

    /// Answers `/readyz` and `/livez` on a port of their own, from now until
    /// [`Phase::Flush`].
    ///
    /// Unlike probes on the main port, these answer while the service starts and after it has
    /// drained. To add a metrics route, use [`Http::serve_probes`].
    #[track_caller]
    pub fn serve_probes(&self, listener: impl Into<Listener>) {
        let not_found = probes::Always(::http::StatusCode::NOT_FOUND);
        Http::new().serve_probes(self, listener, not_found);
    }
}
