//! An OTLP/HTTP endpoint that remembers which orders' spans it was sent.

use std::sync::{Arc, Mutex};

use axum::body::Bytes;
use axum::{Router, http::StatusCode, routing::post};
use opentelemetry_proto::tonic::collector::trace::v1::ExportTraceServiceRequest;
use opentelemetry_proto::tonic::common::v1::any_value::Value;
use prost::Message;
use tokio::net::TcpListener;

use crate::Result;

/// A collector, which runs for as long as the runtime.
#[derive(Clone, Debug)]
pub struct Collector {
    /// The value for `OTEL_EXPORTER_OTLP_ENDPOINT`.
    pub url: String,
    references: Arc<Mutex<Vec<String>>>,
}

impl Collector {
    /// Starts one on a free loopback port.
    pub async fn start() -> Result<Self> {
        let listener = TcpListener::bind("127.0.0.1:0").await?;
        let collector = Self {
            url: format!("http://{}", listener.local_addr()?),
            references: Arc::default(),
        };
        let receiver = collector.clone();
        let receive = post(async move |body| receiver.receive(body));
        let routes = Router::new().route("/v1/traces", receive);
        tokio::spawn(axum::serve(listener, routes).into_future());
        Ok(collector)
    }

    /// The reference of each `place order` span so far.
    pub fn references(&self) -> Vec<String> {
        self.references.lock().unwrap().clone()
    }

    fn receive(&self, body: Bytes) -> StatusCode {
        let Ok(request) = ExportTraceServiceRequest::decode(body) else {
            return StatusCode::BAD_REQUEST;
        };
        let references = (request.resource_spans.into_iter())
            .flat_map(|resource| resource.scope_spans)
            .flat_map(|scope| scope.spans)
            .filter(|span| span.name == "place order")
            .flat_map(|span| span.attributes)
            .filter(|attribute| attribute.key == "reference")
            .filter_map(|attribute| match attribute.value?.value? {
                Value::StringValue(reference) => Some(reference),
                _ => None,
            });
        self.references.lock().unwrap().extend(references);
        StatusCode::OK
    }
}
