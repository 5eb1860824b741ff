//! gRPC health, as a client-side load balancer watches it.
//!
//! The two messages of `grpc.health.v1` have one field each, so they are written out here rather
//! than generated.

use bytes::{Buf, BufMut, Bytes, BytesMut};
use h2::RecvStream;
use http::header::{CONTENT_TYPE, TE};
use http::{HeaderMap, HeaderValue, Method, Uri};
use lameduck_clients::{http2, next_id};

use super::stage::{Finding, Shortfall, Stage, given};
use super::streams::outlast;
use crate::drill::endpoint::Endpoint;
use crate::drill::words::one_line;

const SERVING: u8 = 1;
const NOT_SERVING: u8 = 2;

/// A flag for compression, then the length.
const PREFIX: usize = 5;
const MAX_MESSAGE: usize = 1024;

pub(super) async fn health(stage: &mut Stage<'_>) -> Finding {
    let endpoint = given(&stage.plan.grpc);
    let serving = async {
        let mut watch = Watch::open(endpoint).await?;
        loop {
            match watch.next().await? {
                Some(SERVING) => return Ok(watch),
                Some(_) => {}
                None => return Err("the watch ended".to_owned()),
            }
        }
    };
    let mut watch = stage
        .set_up("see gRPC health report SERVING", serving)
        .await?;
    let ending = async move {
        let mut warned = false;
        loop {
            match watch.next().await {
                Ok(Some(status)) => warned = status == NOT_SERVING,
                Ok(None) => return (warned, Ok(())),
                Err(why) => return (warned, Err(why)),
            }
        }
    };
    match outlast(stage, ending).await? {
        ((true, Ok(())), took) => Ok(format!(
            "heard NOT_SERVING, then the watch ended; gone after {took}"
        )),
        ((true, Err(why)), _) => Err(Shortfall::Failed(format!(
            "heard NOT_SERVING, but the watch was cut: {}",
            one_line(&why)
        ))),
        ((false, _), _) => Err(Shortfall::Failed(
            "the watch never heard NOT_SERVING".into(),
        )),
    }
}

/// A call of `grpc.health.v1.Health/Watch`.
struct Watch {
    body: RecvStream,
    unread: BytesMut,
}

impl Watch {
    async fn open(endpoint: &Endpoint) -> Result<Self, String> {
        let mut request = endpoint.request(next_id());
        *request.method_mut() = Method::POST;
        *request.uri_mut() = Uri::from_static("/grpc.health.v1.Health/Watch");
        *request.body_mut() = watch_request(endpoint.path().trim_matches('/'));
        let headers = request.headers_mut();
        headers.insert(CONTENT_TYPE, HeaderValue::from_static("application/grpc"));
        headers.insert(TE, HeaderValue::from_static("trailers"));

        let send = async {
            http2::Client::open(&endpoint.target)
                .await?
                .send(&request)
                .await
        };
        let response = send.await.map_err(|error| error.to_string())?;
        let response = response.await.map_err(|error| error.to_string())?;
        match grpc_status(response.headers()) {
            _ if response.status() != 200 => {
                Err(format!("the HTTP status is {}", response.status()))
            }
            Some("12") => Err("the server does not implement it".into()),
            Some(status) => Err(format!("the call ended with gRPC status {status}")),
            None => Ok(Self {
                body: response.into_body(),
                unread: BytesMut::new(),
            }),
        }
    }

    /// The next serving status, or `None` once the server has ended the call with any gRPC status.
    async fn next(&mut self) -> Result<Option<u8>, String> {
        loop {
            if let Some(mut length) = self.unread.get(1..PREFIX) {
                let length = length.get_u32() as usize;
                if length > MAX_MESSAGE {
                    return Err("the reply is not a health status".into());
                }
                if self.unread.len() >= PREFIX + length {
                    return Ok(Some(
                        match self.unread.split_to(PREFIX + length)[PREFIX..] {
                            // Field 1, a varint. It is left out when it is 0, UNKNOWN.
                            [0x08, status, ..] => status,
                            _ => 0,
                        },
                    ));
                }
            }
            match http2::piece(&mut self.body)
                .await
                .map_err(|error| error.to_string())?
            {
                Some(piece) => self.unread.extend_from_slice(&piece),
                None => break,
            }
        }
        let trailers = self
            .body
            .trailers()
            .await
            .map_err(|error| error.to_string())?;
        match trailers.as_ref().and_then(grpc_status) {
            Some(_) => Ok(None),
            None => Err("it ended with no gRPC status".into()),
        }
    }
}

fn grpc_status(headers: &HeaderMap) -> Option<&str> {
    headers.get("grpc-status")?.to_str().ok()
}

/// A `HealthCheckRequest`, whose field 1 is the service's name.
fn watch_request(service: &str) -> Bytes {
    let mut message = vec![0x0a];
    let mut length = service.len();
    while length >= 0x80 {
        message.push(length as u8 | 0x80);
        length >>= 7;
    }
    message.push(length as u8);
    message.extend_from_slice(service.as_bytes());

    let mut framed = vec![0];
    framed.put_u32(message.len() as u32);
    framed.extend(message);
    framed.into()
}
