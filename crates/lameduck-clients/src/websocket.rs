//! WebSockets, and how they end.

use std::io;

use futures_util::StreamExt;
use http::HeaderMap;
use tokio_tungstenite::WebSocketStream;
use tokio_tungstenite::tungstenite::Error;
pub use tokio_tungstenite::tungstenite::Message;
use tokio_tungstenite::tungstenite::client::IntoClientRequest;

use crate::{Declined, Protocol, Stream, Target};

/// An open WebSocket: a `Stream` and `Sink` of [`Message`].
pub type WebSocket = WebSocketStream<Stream>;

/// How a WebSocket ended.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum End {
    /// The server sent a Close frame, with this code if it gave one.
    Closed(Option<u16>),
    /// The connection ended with no Close frame, which a browser reports as 1006.
    Cut(String),
}

/// Opens a WebSocket at `path`.
pub async fn open(target: &Target, path: &str) -> io::Result<WebSocket> {
    open_with(target, path, HeaderMap::new()).await
}

/// Opens a WebSocket at `path`, with more headers in the upgrade request.
pub async fn open_with(target: &Target, path: &str, headers: HeaderMap) -> io::Result<WebSocket> {
    let mut request = format!("ws://{}{path}", target.authority())
        .into_client_request()
        .map_err(io::Error::other)?;
    request.headers_mut().extend(headers);
    let stream = target.connect(Protocol::Http1).await?;
    let (socket, _) = tokio_tungstenite::client_async(request, stream)
        .await
        .map_err(|error| match error {
            Error::Http(response) => io::Error::other(Declined(response.status())),
            error => io::Error::other(error),
        })?;
    Ok(socket)
}

/// Discards messages until the socket ends, and replies to a Close frame as a browser does.
pub async fn end(socket: &mut WebSocket) -> End {
    loop {
        match socket.next().await {
            Some(Ok(Message::Close(frame))) => {
                // Writes the queued reply. The server is free to have gone without it.
                let _ = futures_util::SinkExt::flush(socket).await;
                return End::Closed(frame.map(|frame| frame.code.into()));
            }
            Some(Ok(_)) => {}
            Some(Err(error)) => return End::Cut(error.to_string()),
            None => return End::Cut("connection closed".into()),
        }
    }
}
