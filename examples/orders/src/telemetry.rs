//! Logs to standard output and traces over OTLP, each from a thread of its own.

use std::io::{IsTerminal, stdout};

use lameduck::{App, Result};
use opentelemetry::trace::TracerProvider;
use opentelemetry_otlp::SpanExporter;
use opentelemetry_sdk::{Resource, trace::SdkTracerProvider};
use tracing_appender::non_blocking::NonBlockingBuilder;
use tracing_subscriber::filter::{LevelFilter, Targets};
use tracing_subscriber::{fmt, prelude::*};

use crate::setting;

pub(crate) fn install(app: &App) -> Result {
    // By default the appender drops lines when its queue is full.
    let (writer, guard) = NonBlockingBuilder::default().lossy(false).finish(stdout());
    app.keep("logs", guard); // shutdown
    let logs = fmt::layer().with_writer(writer);
    let filter: Targets = setting("RUST_LOG").unwrap_or("info".into()).parse()?;
    let logs = logs.with_ansi(stdout().is_terminal()).with_filter(filter);

    let mut traces = None;
    if setting("OTEL_EXPORTER_OTLP_ENDPOINT").is_some() {
        let provider = SdkTracerProvider::builder()
            .with_resource(Resource::builder().with_service_name("orders").build())
            .with_batch_exporter(SpanExporter::builder().with_http().build()?)
            .build();
        let layer = tracing_opentelemetry::layer().with_tracer(provider.tracer("orders"));
        traces = Some(layer.with_filter(LevelFilter::INFO));
        // The provider's `shutdown` exports too, but returns `Ok` when the export fails.
        app.flush("traces", move |_| provider.force_flush()); // shutdown
    }

    let subscriber = tracing_subscriber::registry().with(logs).with(traces);
    Ok(subscriber.try_init()?)
}
