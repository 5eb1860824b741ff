//! Server-sent events over HTTP/1.1, and how they end.

use std::io;

use bytes::Bytes;
use http::HeaderValue;
use http::header::{ACCEPT, CONTENT_TYPE};

use crate::http1::Connection;
use crate::{Declined, Request, Target};

/// How much of one event is kept. The rest is read and dropped.
const MAX_EVENT: usize = 64 * 1024;

/// A subscription.
#[derive(Debug)]
pub struct Events {
    connection: Connection,
    unread: Bytes,
    event: Vec<u8>,
    previous: u8,
}

/// How an event stream ended.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum End {
    /// The response ended properly, between events.
    Clean,
    /// The connection broke, or the response ended inside an event.
    Cut(String),
}

impl Events {
    /// Sends `request`, and fails unless the answer is a 200 of `text/event-stream`.
    pub async fn open(target: &Target, request: &Request) -> io::Result<Self> {
        const TYPE: &str = "text/event-stream";
        let mut request = request.clone();
        let accept = request.headers_mut().entry(ACCEPT);
        accept.or_insert(HeaderValue::from_static(TYPE));

        let mut connection = Connection::open(target).await?;
        connection.send(&request).await?;
        let head = connection.head().await?;
        if head.status != 200 {
            return Err(io::Error::other(Declined(head.status)));
        }
        let content_type = head.headers.get(CONTENT_TYPE);
        if !content_type.is_some_and(|value| value.as_bytes().starts_with(TYPE.as_bytes())) {
            return Err(io::Error::other(format!("the response is not {TYPE}")));
        }
        Ok(Self {
            connection,
            unread: Bytes::new(),
            event: Vec::new(),
            previous: b'\n',
        })
    }

    /// The next event's lines, such as `data: tick`, or how the stream ended. Cancel safe.
    pub async fn next(&mut self) -> Result<String, End> {
        loop {
            if let Some(event) = self.buffered_event() {
                return Ok(event);
            }
            match self.connection.piece().await {
                Ok(Some(piece)) => self.unread = piece,
                Ok(None) if self.is_between_events() => return Err(End::Clean),
                Ok(None) => return Err(End::Cut("the response ended inside an event".into())),
                Err(error) => return Err(End::Cut(error.to_string())),
            }
        }
    }

    /// Discards events until the stream ends.
    pub async fn end(&mut self) -> End {
        loop {
            if let Err(end) = self.next().await {
                return end;
            }
        }
    }

    /// A comment sent as a heartbeat needs no blank line after it.
    fn is_between_events(&self) -> bool {
        let mut lines = self.event.split(|&byte| byte == b'\n');
        lines.all(|line| line.is_empty() || line.starts_with(b":"))
    }

    /// A line ends with CR, LF or both, and a blank line ends an event.
    fn buffered_event(&mut self) -> Option<String> {
        while let Ok(byte) = bytes::Buf::try_get_u8(&mut self.unread) {
            match (std::mem::replace(&mut self.previous, byte), byte) {
                (b'\r', b'\n') => {}
                (b'\r' | b'\n', b'\r' | b'\n') if self.event.is_empty() => {}
                (b'\r' | b'\n', b'\r' | b'\n') => {
                    let event = std::mem::take(&mut self.event);
                    let lines = event.strip_suffix(b"\n").unwrap_or(&event);
                    return Some(String::from_utf8_lossy(lines).into_owned());
                }
                _ if self.event.len() == MAX_EVENT => {}
                (_, b'\r') => self.event.push(b'\n'),
                _ => self.event.push(byte),
            }
        }
        None
    }
}
