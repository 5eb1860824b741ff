//! Kafka consumers and producers for [`lameduck`] services, on [`rdkafka`].
//!
//! ```no_run
//! use lameduck_kafka::rdkafka::{ClientConfig, Message, producer::FutureProducer};
//! use lameduck_kafka::{Consumer, flush_on_close};
//!
//! # async fn bill(_: Option<&[u8]>, _: &FutureProducer) -> std::io::Result<()> { Ok(()) }
//! fn main() -> lameduck::Report {
//!     lameduck::run(async |app| {
//!         let mut config = ClientConfig::new();
//!         config.set("bootstrap.servers", "localhost:9092");
//!
//!         let invoices: FutureProducer = config.create()?;
//!         flush_on_close(&app, "invoices", invoices.clone());
//!
//!         let orders = Consumer::new(config.set("group.id", "billing"), ["orders"]);
//!         orders.start(&app, "billing", async move |order| {
//!             bill(order.payload(), &invoices).await
//!         })?;
//!         Ok(())
//!     })
//! }
//! ```
//!
//! [`Consumer`] states the guarantee.
//!
//! # Features
//!
//! `libz` (default) is rdkafka's feature of that name, for gzip. For its others, such as `ssl`,
//! `zstd` or `dynamic-linking`, depend on the same version of `rdkafka` and turn them on there.
//! rdkafka's types are part of this API, so each of its breaking releases is one of this crate's.

mod consumer;
mod context;
mod lane;
mod member;
mod producer;
mod shared;

pub use consumer::Consumer;
pub use producer::flush_on_close;
pub use rdkafka;
