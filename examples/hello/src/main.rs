//! The shortest service that stops gracefully.

use std::time::Duration;

use axum::{Router, routing::get};
use lameduck::http::Http;

fn main() -> lameduck::Report {
    tracing_subscriber::fmt().init();

    // In a container the default is 9 s, which would cut `/heavy`.
    let service = lameduck::Builder::new().deadline(Duration::from_secs(25));
    service.run(async |app| {
        let address = std::env::var("LISTEN")
            .ok()
            .filter(|it| !it.trim().is_empty());
        let listener = app
            .listen("http", address.as_deref().unwrap_or("127.0.0.1:8080"))
            .await?;
        println!("Try `curl http://{listener}/heavy`, and press Ctrl-C here while it waits.");

        let routes = Router::new()
            .route("/", get(async || "hello\n"))
            .route("/heavy", get(heavy));
        Http::new().probes().serve(&app, listener, routes);
        Ok(())
    })
}

async fn heavy() -> &'static str {
    tokio::time::sleep(Duration::from_secs(10)).await;
    "done, and worth the wait\n"
}
