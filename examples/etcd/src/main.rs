//! A service that is listed in etcd only while it can serve.
//!
//! ```sh
//! scripts/with-services --only etcd cargo run -p etcd-example
//! ```

mod listing;

use std::env;
use std::sync::Arc;

use axum::{Router, routing::get};
use lameduck::Phase;

use crate::listing::Listing;

fn main() -> lameduck::Report {
    tracing_subscriber::fmt()
        .with_writer(std::io::stderr)
        .init();

    lameduck::run(async |app| {
        let etcd = env::var("ETCD_URL").unwrap_or("http://localhost:2379".into());
        let listen = env::var("LISTEN").unwrap_or("127.0.0.1:0".into());

        let listener = app.listen("http", listen).await?;
        // Behind a wildcard address or NAT, say where others can reach this.
        let address = env::var("ADVERTISE").unwrap_or(listener.local_addr()?.to_string());
        app.serve(listener, Router::new().route("/", get(async || "hello\n")));

        let listing = Arc::new(Listing::new(&etcd, "/services/hello", address)?);
        let (joining, leaving) = (listing.clone(), listing.clone());
        app.register(
            "etcd",
            async move || joining.join().await,
            async move || leaving.leave().await,
        );
        app.spawn_in(Phase::Announce, "etcd lease", async move |stop| {
            listing.keep_alive(stop).await;
        });
        Ok(())
    })
}
