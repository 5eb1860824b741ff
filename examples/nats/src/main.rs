//! Ships the orders in a NATS JetStream stream, and stops without repeating one.
//!
//! ```sh
//! scripts/with-services --only nats cargo run -p nats-example
//! ```

use std::env;
use std::time::Duration;

use async_nats::jetstream::consumer::pull::{self, MessagesErrorKind};
use async_nats::jetstream::{self, Message, stream};

const AT_ONCE: usize = 8;

fn main() -> lameduck::Report {
    tracing_subscriber::fmt()
        .with_writer(std::io::stderr)
        .init();

    lameduck::run(async |app| {
        let url = env::var("NATS_URL").unwrap_or("localhost:4222".into());
        let name = env::var("STREAM").unwrap_or("orders".into());

        let nats = app.step("connect", async_nats::connect(url)).await?;
        // Not `drain()`, which returns before it has done anything.
        app.resource("nats", nats.clone(), async |nats| nats.flush().await);

        let messages = app.step("subscribe", subscribe(&nats, &name)).await?;
        app.consume_concurrently("shipping", AT_ONCE, messages, async move |message| {
            let message = match message {
                // The server is away, and the client is reconnecting.
                Err(error) if error.kind() == MessagesErrorKind::MissingHeartbeat => return Ok(()),
                message => message?,
            };
            ship(&message, &nats, &name).await?;
            // `ack()` only queues the acknowledgement. This waits until the server has it.
            message.double_ack().await
        });
        Ok(())
    })
}

async fn subscribe(nats: &async_nats::Client, name: &str) -> lameduck::Result<pull::Stream> {
    let stream = stream::Config {
        name: name.into(),
        ..Default::default()
    };
    let consumer = pull::Config {
        durable_name: Some("shipping".into()),
        // How long a message that was fetched but never begun waits for the next consumer. It must
        // be longer than a handler takes.
        ack_wait: Duration::from_secs(5),
        ..Default::default()
    };
    let stream = jetstream::new(nats.clone())
        .get_or_create_stream(stream)
        .await?;
    let consumer = stream.get_or_create_consumer("shipping", consumer).await?;
    // The default batch of 200 would leave as many messages waiting at each stop.
    let batches = consumer.stream().max_messages_per_batch(AT_ONCE);
    Ok(batches.messages().await?)
}

async fn ship(order: &Message, nats: &async_nats::Client, stream: &str) -> lameduck::Result {
    let subject = format!("{stream}.shipped");
    nats.publish(subject, order.payload.clone()).await?;
    tokio::time::sleep(Duration::from_millis(10)).await; // The rest of the work.
    Ok(())
}
