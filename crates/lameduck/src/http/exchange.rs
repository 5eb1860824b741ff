//! One request and its response: the layer between hyper and the user's service.

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll};

use http::header::{CONNECTION, UPGRADE};
use http::{Extensions, HeaderValue, Method, Request, Response, StatusCode};
use http_body::Body as _;
use hyper::body::Incoming;
use tokio::time::Instant;
use tracing::error;

use super::body::{Body, Canned};
use super::endless::Ending;
use super::link::{Link, Upgrade};
use super::service::{Handler, Handling};
use super::websocket::WebSocket;
use crate::extend::{self, Busy, Scope};
use crate::{BoxError, Result};

/// A path is the client's text, and can be as long as a header.
const LONGEST_NAME: usize = 200;
/// A body up to this size fits the client's send buffer, so sending it never blocks.
const SMALL_BODY: u64 = 16 * 1024;
const INTERNAL_ERROR: Canned = Canned(StatusCode::INTERNAL_SERVER_ERROR, "");

/// A request that is live: from its header until the last byte of its response is written.
pub(super) struct Live {
    link: Arc<Link>,
    busy: Busy,
    has_body: bool,
    endless: bool,
}

impl Drop for Live {
    fn drop(&mut self) {
        let mut shared = self.link.lock();
        shared.live -= 1;
        shared.endless -= u32::from(self.endless);
        if self.endless {
            shared.streamed = true;
        } else {
            shared.owes_flush = true;
            shared.answered_in_drain |= self.link.server.is_draining();
        }
        // What came while it ran was its body or, if it had none, the start of the next request.
        shared.heard &= !self.has_body;
        shared.changed();
    }
}

/// The hyper service of one connection.
pub(super) struct Exchanges<H> {
    link: Arc<Link>,
    scope: Scope,
    handler: H,
    extensions: Extensions,
}

impl<H: Handler> Exchanges<H> {
    pub(super) fn new(link: Arc<Link>, scope: Scope, handler: H, extensions: Extensions) -> Self {
        Self {
            link,
            scope,
            handler,
            extensions,
        }
    }

    /// Makes a request live, unless it has come too late to be run.
    fn admit(&self, request: &Request<Incoming>) -> Option<Live> {
        let (method, path) = (request.method().as_str(), request.uri().path());
        let mut name = String::with_capacity(method.len() + 1 + path.len());
        name.push_str(method);
        name.push(' ');
        name.push_str(path);
        while name.len() > LONGEST_NAME {
            name.pop();
        }
        let busy = self.scope.busy(name)?;

        let mut shared = self.link.lock();
        if shared.refuse_from.is_some_and(|from| Instant::now() > from) {
            return None;
        }
        shared.requests += 1;
        shared.live += 1;
        shared.queued += u32::from(self.link.http2);
        shared.heard = false;
        let size = request.body().size_hint().upper();
        shared.uploading = size.is_none_or(|size| size > SMALL_BODY);
        Some(Live {
            link: Arc::clone(&self.link),
            busy,
            has_body: size != Some(0),
            endless: false,
        })
    }
}

impl<H: Handler> hyper::service::Service<Request<Incoming>> for Exchanges<H> {
    type Response = Response<Body<H::Body>>;
    type Error = BoxError;
    type Future = Answer<H>;

    #[inline]
    fn call(&self, mut request: Request<Incoming>) -> Self::Future {
        let server = &self.link.server;
        let (live, method) = (self.admit(&request), request.method().clone());
        let probes = server.options.probes.as_ref();
        let probe = probes.and_then(|it| it.answer(&server.app, &method, request.uri().path()));
        if !self.extensions.is_empty() {
            request.extensions_mut().extend(self.extensions.clone());
        }

        let source = match probe {
            Some(canned) => Source::Canned(canned),
            // An HTTP/2 stream has a task of its own, where a slow `call` holds up no other.
            None if self.link.http2 || live.is_none() => {
                Source::Handler(self.handler.clone().handle_later(request))
            }
            None => match guarded(|| self.handler.clone().handle_now(request)) {
                Some(handling) => Source::Handler(handling),
                None => Source::Canned(INTERNAL_ERROR),
            },
        };
        Answer {
            live,
            method,
            source,
            started: false,
        }
    }
}

/// Runs the user's code, so that its error or panic costs only one request.
#[inline]
fn guarded<T>(run: impl FnOnce() -> Result<T>) -> Option<T> {
    // The panic hook reports a panic.
    catch_unwind(AssertUnwindSafe(run)).ok()?.map_err(log).ok()
}

#[cold]
fn log(error: BoxError) {
    error!(target: "lameduck", error = ?error.to_string(), "a service failed a request");
}

enum Source<H: Handler> {
    Canned(Canned),
    Handler(Handling<H>),
}

/// The future of a response.
pub(super) struct Answer<H: Handler> {
    live: Option<Live>,
    method: Method,
    source: Source<H>,
    started: bool,
}

impl<H: Handler> Future for Answer<H> {
    type Output = Result<Response<Body<H::Body>>>;

    #[inline]
    fn poll(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Self::Output> {
        let this = self.get_mut();
        let Some(live) = this.live.take() else {
            // This code tells an HTTP/2 client that the request was not run, and is safe to retry.
            return Poll::Ready(Err(h2::Error::from(h2::Reason::REFUSED_STREAM).into()));
        };
        if live.link.http2 && !this.started {
            live.link.lock().queued -= 1;
        }
        let mut response = match &mut this.source {
            Source::Canned(canned) => Response::from(*canned),
            Source::Handler(handling) => {
                match catch_unwind(AssertUnwindSafe(|| handling.as_mut().poll(cx))) {
                    Ok(Poll::Ready(Ok(response))) => response.map(Body::new),
                    Ok(Poll::Pending) => {
                        (this.live, this.started) = (Some(live), true);
                        return Poll::Pending;
                    }
                    Ok(Poll::Ready(Err(error))) => {
                        log(error.into());
                        INTERNAL_ERROR.into()
                    }
                    Err(_) => INTERNAL_ERROR.into(),
                }
            }
        };
        // An HTTP/2 stream keeps this future until its body ends.
        this.source = Source::Canned(INTERNAL_ERROR);
        live.dress(&this.method, &mut response);
        Poll::Ready(Ok(response))
    }
}

impl Live {
    /// Prepares a response for a shutdown that has begun, or that begins while it is sent.
    #[inline]
    fn dress<B: http_body::Body>(mut self, method: &Method, response: &mut Response<Body<B>>) {
        let (link, status) = (&self.link, response.status());
        let upgrades = status == StatusCode::SWITCHING_PROTOCOLS
            || (method == Method::CONNECT && status.is_success());
        if upgrades && !link.http2 {
            let protocol = response.headers().get(UPGRADE).map(HeaderValue::as_bytes);
            let is_websocket = protocol.is_some_and(|it| it.eq_ignore_ascii_case(b"websocket"));
            let link = Arc::clone(link);
            link.lock().upgrade = Some(Box::new(Upgrade {
                request: Some(self),
                websocket: is_websocket.then(WebSocket::default),
                switched: false,
            }));
            return;
        }

        if !link.http2 && link.server.app.state().is_stopping() {
            let close = HeaderValue::from_static("close");
            response.headers_mut().insert(CONNECTION, close);
        }
        let ending = Ending::of(&link.server, method, response);
        if ending.is_some() {
            let mut shared = link.lock();
            shared.endless += 1;
            shared.changed();
            drop(shared);
            self.endless = true;
        }
        response.body_mut().belong_to(self, ending);
    }
}

impl<H: Handler> Drop for Answer<H> {
    /// hyper drops a handler half-way when its client leaves.
    fn drop(&mut self) {
        let Some(live) = &self.live else { return };
        let server = &live.link.server;
        let source = std::mem::replace(&mut self.source, Source::Canned(INTERNAL_ERROR));
        if let Source::Handler(handling) = source
            && self.started
            && server.options.finish_abandoned > 0
        {
            match Arc::clone(&server.abandoned).try_acquire_owned() {
                Ok(room) => live.busy.hand_over(&server.app, async move {
                    drop(handling.await);
                    drop(room);
                }),
                Err(_) => extend::count(&server.app, "abandoned handlers dropped at the limit"),
            }
        }
    }
}
