//! Responses that never end by themselves: which they are, and when and where to end them.

use std::pin::Pin;
use std::sync::atomic::{AtomicU32, Ordering::Relaxed};
use std::sync::{Arc, OnceLock};
use std::task::Context;
use std::time::Duration;

use bytes::Bytes;
use http::header::{CONTENT_ENCODING, CONTENT_LENGTH, CONTENT_TYPE};
use http::{HeaderMap, Method, Response};

use super::body::Body;
use super::server::Server;
use crate::extend;

/// Ends are this far apart, so that the other replicas see a thousand reconnects a second.
const SPACING: Duration = Duration::from_millis(1);
const LONGEST_WINDOW: Duration = Duration::from_secs(10);

/// A response extension that says whether a drain waits for the body or ends it.
///
/// Without it, an event stream (`text/event-stream`) that answers a GET is ended after a short
/// [allowance](super::Http::event_stream_allowance), since `EventSource` reconnects. Everything
/// else may finish: a download, say, or a POST that streams tokens.
///
/// An event stream is ended between events, and any other body between two of its frames. Ends
/// are spread over time, and [counted](crate::Report::counts) in the report.
///
/// ```
/// use axum::{Extension, body::Body, response::IntoResponse};
/// use lameduck::http::OnDrain;
///
/// # fn log_lines() -> Body { Body::empty() }
/// async fn tail() -> impl IntoResponse {
///     (Extension(OnDrain::End), log_lines())
/// }
/// ```
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum OnDrain {
    /// The body has an end, and the drain waits for it.
    Finish,
    /// The body has no end, and the drain ends it.
    End,
    /// Like `End`, and these trailers tell the client why.
    EndWithTrailers(HeaderMap),
}

/// A server's WebSockets and endless responses, whose ends are spread over one window.
#[derive(Debug, Default)]
pub(super) struct Streams {
    open: AtomicU32,
    ended: AtomicU32,
    /// The window, and how many share it. The first to ask in a drain fixes both.
    window: OnceLock<(Duration, u32)>,
}

impl Streams {
    pub(super) fn join(self: &Arc<Self>) -> Place {
        self.open.fetch_add(1, Relaxed);
        Place(Arc::clone(self))
    }

    /// How long from now until every stream that is open has been told to end.
    pub(super) fn last_end(&self, server: &Server) -> Duration {
        quarter_fit(server, server.options.event_stream_allowance) + self.window(server).0
    }

    fn window(&self, server: &Server) -> (Duration, u32) {
        *self.window.get_or_init(|| {
            let count = self.open.load(Relaxed).max(1);
            (
                quarter_fit(server, LONGEST_WINDOW.min(SPACING * count)),
                count,
            )
        })
    }
}

/// The allowance and the window each get at most a quarter of the phase, leaving half for goodbyes.
fn quarter_fit(server: &Server, time: Duration) -> Duration {
    (server.app.time_left()).map_or(time, |left| time.min(left / 4))
}

/// One stream's place among a server's [`Streams`].
pub(super) struct Place(Arc<Streams>);

impl Place {
    /// How long from now until this stream's turn to end. Call it once, in the drain.
    pub(super) fn end_after(&self, server: &Server, allowance: Duration) -> Duration {
        let (window, count) = self.0.window(server);
        let turn = self.0.ended.fetch_add(1, Relaxed) % count;
        quarter_fit(server, allowance) + window / count * turn
    }
}

impl Drop for Place {
    fn drop(&mut self) {
        self.0.open.fetch_sub(1, Relaxed);
    }
}

/// Ends one response when its turn has come and it is at a place where it can end.
pub(super) struct Ending {
    server: Arc<Server>,
    /// `None` once the turn has come.
    turn: Option<Pin<Box<dyn Future<Output = ()> + Send>>>,
    events: Option<Events>,
    trailers: Option<HeaderMap>,
}

impl Ending {
    /// How to end `response`, if it is endless.
    #[inline]
    pub(super) fn of<B: http_body::Body>(
        server: &Arc<Server>,
        method: &Method,
        response: &Response<Body<B>>,
    ) -> Option<Box<Self>> {
        // A body of known length is finite, and could not be ended early if it were not.
        let headers = response.headers();
        if response.body().size().exact().is_some() || headers.contains_key(CONTENT_LENGTH) {
            return None;
        }
        Self::of_unknown_length(server, method, headers, response.extensions().get())
    }

    fn of_unknown_length(
        server: &Arc<Server>,
        method: &Method,
        headers: &HeaderMap,
        choice: Option<&OnDrain>,
    ) -> Option<Box<Self>> {
        let media_type = headers.get(CONTENT_TYPE).and_then(|it| it.to_str().ok());
        let media_type = media_type.and_then(|it| it.split(';').next()).unwrap_or("");
        let is_events = media_type.trim().eq_ignore_ascii_case("text/event-stream");
        let (allowance, trailers) = match choice {
            None if is_events && method == Method::GET => {
                (server.options.event_stream_allowance, None)
            }
            None | Some(OnDrain::Finish) => return None,
            Some(OnDrain::End) => (Duration::ZERO, None),
            Some(OnDrain::EndWithTrailers(trailers)) => (Duration::ZERO, Some(trailers.clone())),
        };

        let (owner, place) = (Arc::clone(server), server.streams.join());
        let turn = async move {
            owner.app.stopping(owner.phase).await;
            tokio::time::sleep(place.end_after(&owner, allowance)).await;
        };
        let readable = is_events && !headers.contains_key(CONTENT_ENCODING);
        Some(Box::new(Self {
            server: Arc::clone(server),
            turn: Some(Box::pin(turn)),
            events: readable.then(Events::default),
            trailers,
        }))
    }

    /// Whether the body should end here. If its turn is yet to come, the task is woken for it.
    pub(super) fn poll_reached(&mut self, cx: &mut Context<'_>) -> bool {
        self.turn.take_if(|turn| turn.as_mut().poll(cx).is_ready());
        self.turn.is_none() && self.events.is_none_or(Events::is_between)
    }

    /// Follows bytes on their way out. Once the turn has come, it drops those past the event's end.
    pub(super) fn pass(&mut self, bytes: &mut Bytes) {
        let Some(events) = &mut self.events else {
            return;
        };
        let due = self.turn.is_none();
        let last = bytes.iter().position(|&byte| {
            events.push(byte);
            due && events.is_between()
        });
        bytes.truncate(last.map_or(bytes.len(), |last| last + 1));
    }

    pub(super) fn finish(self) -> Option<HeaderMap> {
        extend::count(&self.server.app, "endless streams ended");
        self.trailers
    }
}

/// Where an event stream stands (HTML, section 9.2.5). A line ends in CR, LF or both.
#[derive(Clone, Copy, Debug, Default)]
struct Events {
    in_line: bool,
    /// Whether a field has come since the last empty line. Comments do not count.
    in_event: bool,
    after_cr: bool,
}

impl Events {
    fn push(&mut self, byte: u8) {
        match byte {
            b'\n' if self.after_cr => {}
            b'\n' | b'\r' => {
                self.in_event &= self.in_line;
                self.in_line = false;
            }
            _ => {
                self.in_event |= !self.in_line && byte != b':';
                self.in_line = true;
            }
        }
        self.after_cr = byte == b'\r';
    }

    fn is_between(self) -> bool {
        !self.in_line && !self.in_event
    }
}

#[cfg(test)]
mod tests {
    use super::Events;

    #[test]
    fn an_event_ends_at_an_empty_line_with_any_line_ending() {
        for (text, between) in [
            ("", true),
            ("data: a", false),
            ("data: a\n", false),
            ("data: a\r\n", false),
            ("data: a\n\n", true),
            ("data: a\r\r", true),
            ("data: a\r\n\r\n", true),
            ("data: a\n: comment\n", false),
            (": keep-alive\n", true),
            ("data: a\n\nid: 2\n", false),
        ] {
            let mut events = Events::default();
            text.bytes().for_each(|byte| events.push(byte));
            assert_eq!(events.is_between(), between, "{text:?}");
        }
    }
}
