//! HTTP/2 a frame at a time.
//!
//! The connection answers nothing by itself, so a test can withhold a SETTINGS or PING
//! acknowledgement or a WINDOW_UPDATE.

use std::io;

use bytes::{Buf, BufMut, Bytes, BytesMut};
use tokio::io::{AsyncReadExt, AsyncWriteExt};

use crate::{Protocol, Stream, Target};

/// What a client sends first.
pub const PREFACE: &[u8] = b"PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n";

/// The flag on DATA and HEADERS that ends the sender's half of a stream.
pub const END_STREAM: u8 = 0x1;
/// The flag on SETTINGS and PING that marks a reply.
pub const ACK: u8 = 0x1;
/// The flag on HEADERS that says no CONTINUATION follows.
pub const END_HEADERS: u8 = 0x4;

const HEADER_LENGTH: usize = 9;

/// A frame's type.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Kind(pub u8);

#[expect(missing_docs, reason = "the names are those of RFC 9113, section 6")]
impl Kind {
    pub const DATA: Self = Self(0);
    pub const HEADERS: Self = Self(1);
    pub const RST_STREAM: Self = Self(3);
    pub const SETTINGS: Self = Self(4);
    pub const PING: Self = Self(6);
    pub const GOAWAY: Self = Self(7);
    pub const WINDOW_UPDATE: Self = Self(8);
}

/// One frame.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Frame {
    /// Its type.
    pub kind: Kind,
    /// Its flags.
    pub flags: u8,
    /// Its stream, or 0 for the connection.
    pub stream: u32,
    /// What follows the frame header.
    pub payload: Bytes,
}

impl Frame {
    /// Any frame.
    pub fn new(kind: Kind, flags: u8, stream: u32, payload: impl Into<Bytes>) -> Self {
        let payload = payload.into();
        Self {
            kind,
            flags,
            stream,
            payload,
        }
    }

    /// A WINDOW_UPDATE that lets the server send `bytes` more on `stream`.
    pub fn window_update(stream: u32, bytes: u32) -> Self {
        Self::new(Kind::WINDOW_UPDATE, 0, stream, bytes.to_be_bytes().to_vec())
    }

    /// The reply that this frame is owed, if it is a SETTINGS or PING that asks for one.
    pub fn acknowledgement(&self) -> Option<Self> {
        match self.kind {
            _ if self.flags & ACK != 0 => None,
            Kind::SETTINGS => Some(Self::new(Kind::SETTINGS, ACK, 0, Bytes::new())),
            Kind::PING => Some(Self::new(Kind::PING, ACK, 0, self.payload.clone())),
            _ => None,
        }
    }

    /// The last stream id and the error code, if this is a GOAWAY.
    pub fn go_away(&self) -> Option<(u32, u32)> {
        let mut payload = self.payload.get(..8)?;
        (self.kind == Kind::GOAWAY)
            .then(|| (payload.get_u32() & (u32::MAX >> 1), payload.get_u32()))
    }

    /// Whether this is the last frame of a response.
    pub fn ends_stream(&self) -> bool {
        matches!(self.kind, Kind::DATA | Kind::HEADERS) && self.flags & END_STREAM != 0
    }

    /// Whether this is a HEADERS that opens with `:status: 200`, entry 8 of HPACK's static table.
    pub fn is_status_200(&self) -> bool {
        self.kind == Kind::HEADERS && self.payload.first() == Some(&0x88)
    }
}

/// One connection.
#[derive(Debug)]
pub struct Connection {
    stream: Stream,
    target: Target,
    unread: BytesMut,
}

impl Connection {
    /// Connects to `target`, and sends the preface and an empty SETTINGS.
    pub async fn open(target: &Target) -> io::Result<Self> {
        let mut connection = Self::new(target.connect(Protocol::Http2).await?, target);
        connection.send_preface(&[]).await?;
        Ok(connection)
    }

    /// Uses a stream that is already connected to `target`, and sends nothing.
    pub fn new(stream: Stream, target: &Target) -> Self {
        Self {
            stream,
            target: target.clone(),
            unread: BytesMut::new(),
        }
    }

    /// Sends the preface and a SETTINGS of these identifiers and values.
    pub async fn send_preface(&mut self, settings: &[(u16, u32)]) -> io::Result<()> {
        let mut payload = Vec::new();
        for &(identifier, value) in settings {
            payload.put_u16(identifier);
            payload.put_u32(value);
        }
        self.send_raw(PREFACE).await?;
        self.send(&Frame::new(Kind::SETTINGS, 0, 0, payload)).await
    }

    /// Opens `stream` with a request's HEADERS. Unless `end_stream`, the caller sends its DATA.
    pub async fn send_headers(
        &mut self,
        stream: u32,
        method: &str,
        path: &str,
        end_stream: bool,
    ) -> io::Result<()> {
        let mut block = Vec::new();
        for (name, value) in [
            (":method", method),
            (":scheme", self.target.scheme()),
            (":authority", self.target.authority()),
            (":path", path),
        ] {
            // A literal field that is not indexed: RFC 7541, section 6.2.2.
            block.push(0);
            put_string(&mut block, name);
            put_string(&mut block, value);
        }
        let flags = END_HEADERS | if end_stream { END_STREAM } else { 0 };
        self.send(&Frame::new(Kind::HEADERS, flags, stream, block))
            .await
    }

    /// Sends any frame.
    pub async fn send(&mut self, frame: &Frame) -> io::Result<()> {
        let mut bytes = Vec::with_capacity(HEADER_LENGTH + frame.payload.len());
        bytes.put_uint(frame.payload.len() as u64, 3);
        bytes.extend([frame.kind.0, frame.flags]);
        bytes.put_u32(frame.stream);
        bytes.extend_from_slice(&frame.payload);
        self.send_raw(bytes).await
    }

    /// Writes any bytes at all.
    pub async fn send_raw(&mut self, bytes: impl AsRef<[u8]>) -> io::Result<()> {
        self.stream.write_all(bytes.as_ref()).await?;
        self.stream.flush().await
    }

    /// Reads the next frame, or `None` if the peer closed between frames. Cancel safe.
    pub async fn next(&mut self) -> io::Result<Option<Frame>> {
        loop {
            if let Some(frame) = self.buffered_frame() {
                return Ok(Some(frame));
            }
            self.unread.reserve(16 * 1024);
            match self.stream.read_buf(&mut self.unread).await {
                Ok(1..) => {}
                Err(error) if error.kind() != io::ErrorKind::UnexpectedEof => return Err(error),
                _ if self.unread.is_empty() => return Ok(None),
                _ => return Err(io::ErrorKind::UnexpectedEof.into()),
            }
        }
    }

    fn buffered_frame(&mut self) -> Option<Frame> {
        let mut header = self.unread.get(..HEADER_LENGTH)?;
        let length = HEADER_LENGTH + header.get_uint(3) as usize;
        let (kind, flags, stream) = (Kind(header.get_u8()), header.get_u8(), header.get_u32());
        (self.unread.len() >= length).then(|| {
            let payload = self.unread.split_to(length).split_off(HEADER_LENGTH);
            Frame::new(kind, flags, stream, payload)
        })
    }
}

/// A string without Huffman coding, after its length: RFC 7541, sections 5.1 and 5.2.
fn put_string(block: &mut Vec<u8>, text: &str) {
    let mut length = text.len();
    if length >= 0x7f {
        block.push(0x7f);
        length -= 0x7f;
        while length >= 0x80 {
            block.push(length as u8 | 0x80);
            length >>= 7;
        }
    }
    block.push(length as u8);
    block.extend_from_slice(text.as_bytes());
}
