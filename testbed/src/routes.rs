//! An ordinary axum router, which knows nothing of shutdown.

use std::convert::Infallible;
use std::fs::File;
use std::io::Write;
use std::sync::Arc;
use std::time::Duration;

use axum::Router;
use axum::body::Bytes;
use axum::extract::ws::{Message, WebSocket, WebSocketUpgrade};
use axum::extract::{Query, State};
use axum::http::StatusCode;
use axum::response::sse::{Event, Sse};
use axum::response::{IntoResponse, Response};
use axum::routing::{any, get};
use futures_util::{Stream, StreamExt, stream};
use serde::Deserialize;

const TICK: Duration = Duration::from_millis(100);
const MOST_BYTES: usize = 1 << 30;

type Ledger = Option<Arc<File>>;

#[derive(Deserialize)]
struct Work {
    ms: Option<u64>,
    id: Option<String>,
}

#[derive(Deserialize)]
struct Count {
    n: usize,
}

#[derive(Deserialize)]
struct Time {
    ms: u64,
}

pub(crate) fn router(ledger: Option<File>) -> Router {
    Router::new()
        .route("/work", any(work))
        .route("/bytes", get(bytes))
        .route("/events", get(endless_events).post(counted_events))
        .route("/ws", get(async |ws: WebSocketUpgrade| ws.on_upgrade(echo)))
        .route("/block", get(block))
        .route("/spawn-blocking", get(spawn_blocking))
        .with_state(ledger.map(Arc::new))
}

async fn work(
    State(ledger): State<Ledger>,
    Query(work): Query<Work>,
    _body: Bytes,
) -> Result<&'static str, StatusCode> {
    if let Some(ms) = work.ms {
        tokio::time::sleep(Duration::from_millis(ms)).await;
    }
    if let (Some(ledger), Some(id)) = (ledger, work.id) {
        if id.contains('\n') {
            return Err(StatusCode::BAD_REQUEST);
        }
        // One write to a file opened for appending, so that lines never mix.
        let written = (&*ledger).write_all(format!("{id}\n").as_bytes());
        written.map_err(|_| StatusCode::INTERNAL_SERVER_ERROR)?;
    }
    Ok("done")
}

async fn bytes(Query(Count { n }): Query<Count>) -> Response {
    match n {
        ..=MOST_BYTES => vec![b'x'; n].into_response(),
        _ => (StatusCode::BAD_REQUEST, "n is at most 1 GiB").into_response(),
    }
}

fn ticks() -> impl Stream<Item = Result<Event, Infallible>> {
    stream::repeat(()).then(async |()| {
        tokio::time::sleep(TICK).await;
        Ok(Event::default().data("tick"))
    })
}

async fn endless_events() -> impl IntoResponse {
    Sse::new(ticks())
}

async fn counted_events(Query(Count { n }): Query<Count>) -> impl IntoResponse {
    Sse::new(ticks().take(n))
}

async fn echo(mut socket: WebSocket) {
    while let Some(Ok(message)) = socket.recv().await {
        let is_data = matches!(message, Message::Text(_) | Message::Binary(_));
        if is_data && socket.send(message).await.is_err() {
            return;
        }
    }
}

async fn block(Query(Time { ms }): Query<Time>) -> &'static str {
    std::thread::sleep(Duration::from_millis(ms));
    "done"
}

async fn spawn_blocking(Query(Time { ms }): Query<Time>) -> Result<&'static str, StatusCode> {
    let sleep = move || std::thread::sleep(Duration::from_millis(ms));
    let slept = tokio::task::spawn_blocking(sleep).await;
    slept.map_or(Err(StatusCode::INTERNAL_SERVER_ERROR), |()| Ok("done"))
}
