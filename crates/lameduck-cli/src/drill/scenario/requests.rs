//! Scenarios that catch a few requests at one exact point of their lives.

use std::time::{Duration, Instant};

use futures_util::future::{LocalBoxFuture, join_all, try_join_all};
use futures_util::stream::FuturesUnordered;
use futures_util::{FutureExt, StreamExt};
use lameduck_clients::http1::Connection;
use lameduck_clients::{Outcome, Protocol, Request, next_id};
use rustix::process::Signal;
use tokio::time::{sleep, timeout};
use tokio_util::sync::CancellationToken;

use super::stage::{Finding, Shortfall, Stage, answered, held};
use crate::drill::endpoint::Endpoint;
use crate::drill::tally::Tally;
use crate::drill::words::span;

/// Few enough that all can be sent within one short request.
const FEW: usize = 8;
/// A quicker request cannot be caught in flight with millisecond timers.
const MIN_LATENCY: Duration = Duration::from_millis(8);
/// Long enough for a service to act on what it was sent. Also the time for which a request might
/// be on its way over a real network.
const MOMENT: Duration = Duration::from_millis(100);
/// A request sent later than this, because the drill was short of CPU, is no longer "just after".
const TOO_LATE: Duration = Duration::from_millis(250);

/// Sends the signal `signals` times while requests are being worked on.
pub(super) async fn in_flight(stage: &mut Stage<'_>, signals: u32) -> Finding {
    let (endpoint, latency) = stage.slowest();
    let too_quick = format!(
        "no request was in flight, as one takes {}: add a slower --url",
        span(latency)
    );
    // A quick request is kept in flight by holding back the last byte of its body.
    let hold_back = latency < MIN_LATENCY;
    if hold_back && endpoint.template.body.is_empty() {
        return Err(Shortfall::Inconclusive(too_quick));
    }
    let gap = if hold_back {
        MOMENT
    } else {
        (latency / (signals + 2)).min(MOMENT)
    };

    let connections = connect(stage, endpoint).await?;
    stage.until_accepted(endpoint).await?;
    let release = CancellationToken::new();
    let mut calls = Calls::new(stage, endpoint);
    for mut connection in connections {
        let release = release.clone();
        calls.begin(async move |request| match hold_back {
            true => exchange_haltingly(connection, request, release).await,
            false => connection.exchange(&request).await,
        });
    }
    for _ in 0..signals {
        calls.watch(gap, &mut stage.tally).await;
        if calls.open.is_empty() && stage.tally.counts.unanswered() == 0 {
            return Err(Shortfall::Missed(too_quick));
        }
        stage.signal()?;
    }
    // Only a request that is still open after the last signal was surely in flight at it.
    calls
        .watch(
            if hold_back {
                MOMENT
            } else {
                Duration::from_micros(1)
            },
            &mut stage.tally,
        )
        .await;
    let caught = !calls.open.is_empty();
    release.cancel();
    match calls.finish(stage).await {
        Ok(_) if !caught => Err(Shortfall::Missed(too_quick)),
        finding => finding,
    }
}

async fn exchange_haltingly(
    mut connection: Connection,
    request: Request,
    release: CancellationToken,
) -> Outcome {
    let bytes = connection.encode(&request);
    let (most, last) = bytes.split_at(bytes.len() - 1);
    // A failed write shows in the response.
    let _ = connection.send_raw(most).await;
    if let Some(Err(error)) = release.run_until_cancelled(connection.readable()).await {
        return Outcome::Lost(error.to_string());
    }
    let _ = connection.send_raw(last).await;
    connection.outcome().await
}

/// Freezes the service, as a busy moment would, so that connections wait for it in the kernel.
pub(super) async fn accept_queue(stage: &mut Stage<'_>) -> Finding {
    let endpoint = stage.fastest();
    let (target, family) = (&endpoint.target, &stage.stop.service.family);
    family.signal(Signal::STOP);
    sleep(MOMENT).await;

    // Those that do not fit in a short queue get no connection, and take no part.
    let dials = (0..stage.plan.clients.count).map(|_| timeout(5 * MOMENT, target.dial()));
    let mut calls = Calls::new(stage, endpoint);
    for stream in join_all(dials).await.into_iter().flatten().flatten() {
        calls.begin(
            async move |request| match target.handshake(stream, Protocol::Http1).await {
                Ok(stream) => Connection::new(stream, target).exchange(&request).await,
                Err(error) => Outcome::Refused(format!("TLS handshake cut: {error}")),
            },
        );
    }
    calls.watch(MOMENT, &mut stage.tally).await;
    if stage.tally.counts.answered > 0 {
        return Err(Shortfall::Inconclusive(
            "SIGSTOP did not pause the service: it runs outside the command's processes".into(),
        ));
    }
    if calls.open.is_empty() {
        return Err(Shortfall::Inconclusive("no connection was queued".into()));
    }
    stage.signal()?;
    family.signal(Signal::CONT);
    calls.finish(stage).await
}

pub(super) async fn new_connection(stage: &mut Stage<'_>) -> Finding {
    let endpoint = stage.fastest();
    let connections = connect(stage, endpoint).await?;
    stage.until_accepted(endpoint).await?;
    use_after_signal(stage, endpoint, connections).await
}

pub(super) async fn idle_connection(stage: &mut Stage<'_>) -> Finding {
    let endpoint = stage.fastest();
    let mut connections = connect(stage, endpoint).await?;
    let first_requests = connections
        .iter_mut()
        .map(async |connection| answered(connection.exchange(&endpoint.request(next_id())).await));
    stage
        .set_up("get an answer", try_join_all(first_requests))
        .await?;
    // A server may still count a connection as busy just after it has written the answer.
    sleep(MOMENT).await;
    use_after_signal(stage, endpoint, connections).await
}

/// Sends without looking whether the service has closed: on loopback that news arrives at once,
/// but over a network it crosses the request.
async fn use_after_signal(
    stage: &mut Stage<'_>,
    endpoint: &Endpoint,
    mut connections: Vec<Connection>,
) -> Finding {
    connections.retain_mut(Connection::is_reusable);
    if connections.is_empty() {
        return Err(Shortfall::Inconclusive(
            "the service keeps no idle connection open".into(),
        ));
    }
    let signalled = stage.signal()?;
    sleep(MOMENT).await;
    let mut calls = Calls::new(stage, endpoint);
    for mut connection in connections {
        calls.begin(async move |request| connection.exchange(&request).await);
    }
    calls.sweep(&mut stage.tally);
    let delay = signalled.elapsed();
    if delay > TOO_LATE {
        return Err(Shortfall::Missed(format!(
            "this machine is too busy: sending took {}",
            span(delay)
        )));
    }
    calls.finish(stage).await
}

async fn connect(stage: &Stage<'_>, endpoint: &Endpoint) -> Result<Vec<Connection>, Shortfall> {
    let connections =
        (0..stage.plan.clients.count.min(FEW)).map(|_| Connection::open(&endpoint.target));
    stage.set_up("connect", try_join_all(connections)).await
}

/// Requests that move only while they are watched, so a scenario knows which are open.
struct Calls<'a> {
    endpoint: &'a Endpoint,
    patience: Duration,
    open: FuturesUnordered<LocalBoxFuture<'a, (u64, Outcome)>>,
}

impl<'a> Calls<'a> {
    fn new(stage: &Stage<'_>, endpoint: &'a Endpoint) -> Self {
        Self {
            endpoint,
            patience: stage.plan.clients.patience,
            open: FuturesUnordered::new(),
        }
    }

    fn begin(&mut self, call: impl AsyncFnOnce(Request) -> Outcome + 'a) {
        let (id, patience) = (next_id(), self.patience);
        let request = self.endpoint.request(id);
        self.open.push(Box::pin(async move {
            let no_answer = |_| Outcome::Lost(format!("no answer in {}", span(patience)));
            (
                id,
                timeout(patience, call(request))
                    .await
                    .unwrap_or_else(no_answer),
            )
        }));
    }

    /// Moves each request as far as it can go without waiting.
    fn sweep(&mut self, tally: &mut Tally) {
        while let Some(Some((id, outcome))) =
            tokio::task::unconstrained(self.open.next()).now_or_never()
        {
            tally.add(id, Instant::now(), &outcome);
        }
    }

    async fn watch(&mut self, duration: Duration, tally: &mut Tally) {
        self.sweep(tally);
        let _ = timeout(duration, self.drain(tally)).await;
        // The runtime looks at the sockets before it resumes a task that yields.
        tokio::task::yield_now().await;
        self.sweep(tally);
    }

    async fn drain(&mut self, tally: &mut Tally) {
        while let Some((id, outcome)) = self.open.next().await {
            tally.add(id, Instant::now(), &outcome);
        }
    }

    /// Sees the stop through. Every request must be answered.
    async fn finish(mut self, stage: &mut Stage<'_>) -> Finding {
        tokio::join!(stage.stop.over(), self.drain(&mut stage.tally));
        let counts = stage.tally.counts;
        held(counts.unanswered() == 0, counts.to_string())
    }
}
