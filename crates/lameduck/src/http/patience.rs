//! How long a connection is waited for, which depends on what it is doing and on the drain.

use std::future::poll_fn;
use std::pin::{Pin, pin};
use std::task::{Context, Poll, ready};
use std::time::Duration;

use tokio::time::{Instant, Sleep, sleep};

use super::server::Server;

/// The least that tokio's timers can wait.
const TICK: Duration = Duration::from_millis(1);

/// What a connection is doing.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Activity {
    /// It has sent nothing yet.
    New,
    Handshaking,
    /// It has sent part of an HTTP/1 header.
    Begun,
    /// A request is live.
    Busy,
    /// No request is live, but the tail of a response is not yet written.
    Sending,
    /// Only endless responses are live or unwritten.
    Streaming,
    /// It is between HTTP/1 requests.
    Idle,
    /// It has no HTTP/2 streams. In a drain it owes a reply to the PING behind our GOAWAY.
    IdleHttp2,
}

impl Activity {
    fn timeout(self, server: &Server) -> Option<Duration> {
        match self {
            Self::New | Self::Begun => Some(server.options.header_timeout),
            Self::Handshaking => Some(server.options.handshake_timeout),
            Self::Busy | Self::Sending | Self::Streaming | Self::Idle | Self::IdleHttp2 => None,
        }
    }

    fn allowance(self, server: &Server) -> Option<Duration> {
        let options = &server.options;
        match self {
            Self::New | Self::Idle => Some(server.fit(options.idle_allowance)),
            Self::Handshaking | Self::Begun | Self::IdleHttp2 => {
                Some(server.fit(options.begun_allowance))
            }
            // They end by themselves unless the client has stopped reading.
            Self::Streaming => {
                let last_end = server.streams.last_end(server);
                Some(last_end + server.fit(options.begun_allowance) / 2)
            }
            Self::Busy | Self::Sending => None,
        }
    }
}

/// An activity, and the number of requests before it, which tells one spell of it from the next.
pub(super) type Spell = (Activity, u64);

pub(super) struct Patience {
    /// `None` once the drain has begun.
    drain: Option<Pin<Box<dyn Future<Output = ()> + Send>>>,
    timer: Option<Timer>,
}

struct Timer {
    spell: Spell,
    sleep: Pin<Box<Sleep>>,
    overtime: bool,
}

impl Timer {
    fn new(spell: Spell, limit: Duration) -> Self {
        Self {
            spell,
            sleep: Box::pin(sleep(limit)),
            overtime: false,
        }
    }

    /// tokio looks at sockets and then at the clock, so a thread that loses the CPU in between
    /// fires a timer ahead of bytes that came in time. One more tick has it look again.
    fn poll(&mut self, cx: &mut Context<'_>) -> Poll<()> {
        ready!(self.sleep.as_mut().poll(cx));
        if !std::mem::replace(&mut self.overtime, true) {
            self.sleep.as_mut().reset(Instant::now() + TICK);
        }
        self.sleep.as_mut().poll(cx)
    }
}

impl Patience {
    pub(super) fn new(server: &Server) -> Self {
        Self {
            drain: Some(Box::pin(server.app.stopping(server.phase))),
            timer: None,
        }
    }

    /// Whether the drain has begun. If not, the task is woken when it does.
    pub(super) fn poll_drain(&mut self, cx: &mut Context<'_>) -> bool {
        if let Some(drain) = &mut self.drain
            && drain.as_mut().poll(cx).is_ready()
        {
            (self.drain, self.timer) = (None, None);
        }
        self.drain.is_none()
    }

    /// Ready when `spell` has lasted too long. Call [`poll_drain`](Self::poll_drain) first.
    pub(super) fn poll_expired(
        &mut self,
        cx: &mut Context<'_>,
        server: &Server,
        spell: Spell,
    ) -> Poll<()> {
        if self.timer.as_ref().is_none_or(|timer| timer.spell != spell) {
            let limit = match self.drain {
                Some(_) => spell.0.timeout(server),
                None => spell.0.allowance(server),
            };
            self.timer = limit.map(|limit| Timer::new(spell, limit));
        }
        match &mut self.timer {
            Some(timer) => timer.poll(cx),
            None => Poll::Pending,
        }
    }

    /// Awaits `future` for as long as `activity` may last.
    pub(super) async fn wait<T>(
        &mut self,
        server: &Server,
        activity: Activity,
        future: impl Future<Output = T>,
    ) -> Option<T> {
        let mut future = pin!(future);
        poll_fn(|cx| {
            if let Poll::Ready(output) = future.as_mut().poll(cx) {
                return Poll::Ready(Some(output));
            }
            self.poll_drain(cx);
            self.poll_expired(cx, server, (activity, 0)).map(|()| None)
        })
        .await
    }
}
