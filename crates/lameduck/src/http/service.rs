//! What can be served: a tower service, or a service that makes one for each peer.

use std::future::poll_fn;
use std::net::SocketAddr;

use http::{Request, Response};
use http_body::Body;
use hyper::body::Incoming;
use tower_service::Service;

use crate::Result;

/// What [`App::serve`](crate::App::serve) takes. It is either of these, and `Clone`:
///
/// - a tower `Service<Request<Incoming>>`, such as an axum `Router`;
/// - a tower `Service<SocketAddr>` that makes one for each connection, such as axum's
///   `into_make_service_with_connect_info::<SocketAddr>()`. A peer on a Unix socket has the
///   address `0.0.0.0:0`.
///
/// `M` tells the two apart, and is always inferred. This trait is sealed.
#[diagnostic::on_unimplemented(
    message = "`{Self}` is not an HTTP service that can be served",
    note = "an axum `Router` must have been given its state, with `with_state`"
)]
pub trait Serve<M>: Connect<M> {}

impl<T: Connect<M>, M> Serve<M> for T {}

pub(super) use sealed::{Connect, Handler};

mod sealed {
    use super::*;
    use crate::BoxError;

    /// Answers requests.
    pub trait Handler: Clone + Send + 'static {
        type Body: Body<Error: Into<BoxError>> + Send + 'static;

        fn handle(
            self,
            request: Request<Incoming>,
        ) -> impl Future<Output = Result<Response<Self::Body>>> + Send + 'static;
    }

    impl<S, B> Handler for S
    where
        S: Service<Request<Incoming>, Response = Response<B>> + Clone + Send + 'static,
        S::Error: Into<BoxError>,
        S::Future: Send,
        B: Body<Error: Into<BoxError>> + Send + 'static,
    {
        type Body = B;

        fn handle(
            self,
            request: Request<Incoming>,
        ) -> impl Future<Output = Result<Response<B>>> + Send + 'static {
            oneshot(self, request)
        }
    }

    /// Gives a connection its handler.
    pub trait Connect<M>: Clone + Send + 'static {
        type Handler: Handler;

        fn connect(
            self,
            peer: SocketAddr,
        ) -> impl Future<Output = Result<Self::Handler>> + Send + 'static;
    }

    #[derive(Debug)]
    pub enum Shared {}

    impl<H: Handler> Connect<Shared> for H {
        type Handler = H;

        fn connect(self, _: SocketAddr) -> impl Future<Output = Result<H>> + Send + 'static {
            std::future::ready(Ok(self))
        }
    }

    #[derive(Debug)]
    pub enum PerPeer {}

    impl<S> Connect<PerPeer> for S
    where
        S: Service<SocketAddr, Response: Handler> + Clone + Send + 'static,
        S::Error: Into<BoxError>,
        S::Future: Send,
    {
        type Handler = S::Response;

        fn connect(
            self,
            peer: SocketAddr,
        ) -> impl Future<Output = Result<S::Response>> + Send + 'static {
            oneshot(self, peer)
        }
    }

    async fn oneshot<S, R>(mut service: S, request: R) -> Result<S::Response>
    where
        S: Service<R, Error: Into<BoxError>>,
    {
        poll_fn(|cx| service.poll_ready(cx).map_err(Into::into)).await?;
        service.call(request).await.map_err(Into::into)
    }
}
