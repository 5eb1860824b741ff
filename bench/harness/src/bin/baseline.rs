//! The testbed's own router on `axum::serve`, and gRPC health on tonic's own server.

#[path = "../../../../testbed/src/routes.rs"]
mod routes;

use std::env;

use tokio::net::TcpListener;
use tokio::signal::unix::{SignalKind, signal};

#[tokio::main]
async fn main() -> lameduck::Result {
    let (_reporter, health) = tonic_health::server::health_reporter();
    let grpc = tonic::transport::Server::builder().add_service(health);
    tokio::spawn(grpc.serve(env::var("GRPC_LISTEN")?.parse()?));

    let mut term = signal(SignalKind::terminate())?;
    let listener = TcpListener::bind(env::var("LISTEN")?).await?;
    let server = axum::serve(listener, routes::router(None));
    let stop = async move { term.recv().await.unwrap_or_default() };
    Ok(server.with_graceful_shutdown(stop).await?)
}
