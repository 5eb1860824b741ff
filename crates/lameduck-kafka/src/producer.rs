//! Flushing a producer before it drops.

use std::borrow::Cow;
use std::time::{Duration, Instant};

use lameduck::App;
use rdkafka::producer::{Partitioner, Producer, ProducerContext};

/// Delivers what `producer` has queued, in [`Phase::Close`](lameduck::Phase::Close), and then
/// drops it. Dropping an rdkafka producer without this discards its queue.
///
/// Pass a clone of a `FutureProducer` or a `ThreadedProducer`, with any context. Like every
/// [resource](App::resource), it closes before those that were registered earlier, so register it
/// before any that produces as it closes.
///
/// Messages that are still queued when its time is up fail the service, and are counted in the
/// report. A message that the broker refuses is told only to its sender, as at any other time.
///
/// ```
/// use lameduck_kafka::rdkafka::{ClientConfig, producer::FutureProducer};
///
/// # fn example(app: lameduck::App, config: ClientConfig) -> lameduck::Result {
/// let events: FutureProducer = config.create()?;
/// lameduck_kafka::flush_on_close(&app, "events", events.clone());
/// # Ok(()) }
/// ```
#[track_caller]
pub fn flush_on_close<P, C, Part>(app: &App, name: impl Into<Cow<'static, str>>, producer: P)
where
    P: Producer<C, Part> + Send + 'static,
    C: ProducerContext<Part>,
    Part: Partitioner,
{
    app.resource_blocking(name, producer, |producer, left| {
        let limit = Instant::now() + left;
        // rdkafka's flush waits in polls of up to 100 ms, and lifts `linger.ms` only for an instant
        // between two of them.
        while let Err(error) = producer.flush(Duration::from_millis(1)) {
            if Instant::now() >= limit {
                let unsent = producer.in_flight_count();
                // Its drop may block for longer than is left, and the count would go untold.
                let _ = std::thread::Builder::new().spawn(move || drop(producer));
                return Err(format!(
                    "up to {unsent} messages were not delivered: {error}"
                ));
            }
        }
        Ok(())
    });
}
