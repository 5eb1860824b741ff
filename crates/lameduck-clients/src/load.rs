//! Clients that send one request after another, and record what became of each.

use std::fmt;
use std::io;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::{Duration, Instant};

use tokio::sync::mpsc;
use tokio::time::{sleep, timeout};
use tokio_util::sync::CancellationToken;

use crate::{Outcome, Protocol, Request, Target, http1, http2};

/// Keeps a client whose connections are refused from spinning.
const REFUSAL_BACKOFF: Duration = Duration::from_millis(20);

/// A request id that is unique in this process.
pub fn next_id() -> u64 {
    static NEXT: AtomicU64 = AtomicU64::new(1);
    NEXT.fetch_add(1, Ordering::Relaxed)
}

/// Whether a client keeps its connection between requests.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Reuse {
    /// A new connection for each request.
    Fresh,
    /// The same one, until the server says that it will close it or is seen to have.
    Kept,
}

/// One request's story.
#[derive(Clone, Debug)]
pub struct Record {
    /// The number that the request was made from, unique in this process.
    pub id: u64,
    /// When its client began, before any connecting.
    pub began: Instant,
    /// When its client began to write it. `None` if there was no connection.
    pub sent: Option<Instant>,
    /// When the outcome was known.
    pub ended: Instant,
    /// Whether its connection had carried an earlier request.
    pub reused: bool,
    /// What became of it.
    pub outcome: Outcome,
}

/// A load, bounded in time and count. Make one with [`Load::new`] and set the fields that differ.
#[derive(Clone)]
pub struct Load {
    /// The server.
    pub target: Target,
    /// Makes the request that has a given id.
    pub request: Arc<dyn Fn(u64) -> Request + Send + Sync>,
    /// How many clients run at once, each on a connection of its own. 1 by default.
    pub clients: usize,
    /// HTTP/1.1 by default.
    pub protocol: Protocol,
    /// Fresh by default.
    pub reuse: Reuse,
    /// The least time from the start of one of a client's requests to the start of its next.
    /// Zero by default.
    pub interval: Duration,
    /// How long to wait for a connection, and then for an answer. 30 s by default.
    pub patience: Duration,
    /// Whether a client stops once it fails to connect. True by default.
    pub until_refused: bool,
    /// No request begins after this long. 60 s by default.
    pub max_time: Duration,
    /// The most requests that one client makes. 100,000 by default.
    pub max_requests: u64,
}

impl Load {
    /// A load on `target` of the requests that `request` makes from their ids.
    pub fn new(target: &Target, request: impl Fn(u64) -> Request + Send + Sync + 'static) -> Self {
        Self {
            target: target.clone(),
            request: Arc::new(request),
            clients: 1,
            protocol: Protocol::Http1,
            reuse: Reuse::Fresh,
            interval: Duration::ZERO,
            patience: Duration::from_secs(30),
            until_refused: true,
            max_time: Duration::from_secs(60),
            max_requests: 100_000,
        }
    }

    /// Runs the load to its end, and returns the records in the order that they ended.
    pub async fn run(&self, stop: &CancellationToken) -> Vec<Record> {
        let mut receiver = self.start(stop);
        let mut records = Vec::new();
        while let Some(record) = receiver.recv().await {
            records.push(record);
        }
        records
    }

    /// Starts the load. The channel closes when the last client has stopped.
    ///
    /// After `stop`, or once the receiver is dropped, no request begins. Those begun are seen to
    /// their end.
    pub fn start(&self, stop: &CancellationToken) -> mpsc::UnboundedReceiver<Record> {
        let (records, receiver) = mpsc::unbounded_channel();
        for index in 0..self.clients {
            tokio::spawn(self.clone().client(index, stop.clone(), records.clone()));
        }
        receiver
    }

    async fn client(
        self,
        index: usize,
        stop: CancellationToken,
        records: mpsc::UnboundedSender<Record>,
    ) {
        let started = Instant::now();
        let mut kept = None;
        // Paced clients start spread over one interval, or they would arrive in bursts.
        let mut rest = self.interval.mul_f64(index as f64 / self.clients as f64);
        for _ in 0..self.max_requests {
            if !rest.is_zero() {
                stop.run_until_cancelled(sleep(rest)).await;
            }
            if stop.is_cancelled() || started.elapsed() >= self.max_time {
                return;
            }
            let record = self.attempt(&mut kept).await;
            let unconnected = record.sent.is_none();
            rest = self.interval.saturating_sub(record.began.elapsed());
            if unconnected {
                rest = rest.max(REFUSAL_BACKOFF);
            }
            if records.send(record).is_err() || unconnected && self.until_refused {
                return;
            }
        }
    }

    async fn attempt(&self, kept: &mut Option<Connection>) -> Record {
        let id = next_id();
        let request = (self.request)(id);
        let began = Instant::now();
        let record = |sent, reused, outcome| Record {
            id,
            began,
            sent,
            ended: Instant::now(),
            reused,
            outcome,
        };

        let mut reusable = kept.take();
        if let Some(connection) = &mut reusable
            && !connection.is_reusable().await
        {
            reusable = None;
        }
        let reused = reusable.is_some();
        let mut connection = match reusable {
            Some(connection) => connection,
            None => match self.connect().await {
                Ok(connection) => connection,
                Err(error) => return record(None, false, Outcome::Refused(error.to_string())),
            },
        };

        let sent = Some(Instant::now());
        let Ok(outcome) = timeout(self.patience, connection.exchange(&request)).await else {
            let why = format!("no answer in {:?}", self.patience);
            return record(sent, reused, Outcome::Lost(why));
        };
        if self.reuse == Reuse::Kept && !outcome.is_refused() {
            *kept = Some(connection);
        }
        record(sent, reused, outcome)
    }

    async fn connect(&self) -> io::Result<Connection> {
        let connect = async {
            Ok(match self.protocol {
                Protocol::Http1 => Connection::Http1(http1::Connection::open(&self.target).await?),
                Protocol::Http2 => Connection::Http2(http2::Client::open(&self.target).await?),
            })
        };
        let timed_out = |_| io::Error::other(format!("no connection in {:?}", self.patience));
        timeout(self.patience, connect).await.map_err(timed_out)?
    }
}

impl fmt::Debug for Load {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Load")
            .field("target", &self.target)
            .field("clients", &self.clients)
            .field("protocol", &self.protocol)
            .field("reuse", &self.reuse)
            .finish_non_exhaustive()
    }
}

enum Connection {
    Http1(http1::Connection),
    Http2(http2::Client),
}

impl Connection {
    async fn is_reusable(&mut self) -> bool {
        match self {
            Self::Http1(connection) => connection.is_reusable(),
            Self::Http2(client) => client.is_reusable().await,
        }
    }

    async fn exchange(&mut self, request: &Request) -> Outcome {
        match self {
            Self::Http1(connection) => connection.exchange(request).await,
            Self::Http2(client) => client.exchange(request).await,
        }
    }
}
