//! What a consumer's thread and its lanes have in common: their name, and how they stop or fail.

use std::borrow::Cow;
use std::panic::{AssertUnwindSafe, Location, catch_unwind};

use lameduck::{App, BoxError, CancellationToken, Phase, extend};
use rdkafka::error::{KafkaError, KafkaResult, RDKafkaErrorCode};

pub(crate) struct Shared {
    pub(crate) app: App,
    pub(crate) name: Cow<'static, str>,
    pub(crate) location: &'static Location<'static>,
    /// Cancelled at `Drain`, and by a failure, because the pause that comes before `Drain` is no
    /// time to go on to later messages.
    pub(crate) stop: CancellationToken,
}

impl Shared {
    #[track_caller]
    pub(crate) fn new(app: &App, name: Cow<'static, str>) -> Self {
        let mut stop = CancellationToken::new();
        app.spawn_in(Phase::Drain, name.clone(), |at_drain| {
            stop = at_drain.clone();
            // If the runtime is dropped while the service runs, the thread must end too.
            let guard = at_drain.drop_guard();
            async move { guard.token().cancelled().await }
        });
        Self {
            app: app.clone(),
            name,
            location: Location::caller(),
            stop,
        }
    }

    pub(crate) fn fail(&self, error: impl Into<BoxError>) {
        self.stop.cancel();
        extend::report_failure(&self.app, self.name.clone(), error, self.location);
    }

    /// Polls one of librdkafka's queues, and fails the service on an error that [`is_final`].
    /// The user's context runs inside `poll`, and hears of every error.
    pub(crate) fn poll<T>(
        &self,
        source: &str,
        poll: impl FnOnce() -> Option<KafkaResult<T>>,
    ) -> Polled<T> {
        match catch_unwind(AssertUnwindSafe(poll)) {
            Ok(None) => return Polled::Nothing,
            Ok(Some(Ok(message))) => return Polled::Message(message),
            Ok(Some(Err(error))) if is_final(&error) => {
                self.fail(format!("cannot read {source}: {error}"));
            }
            Ok(Some(Err(_))) => {}
            Err(panic) => {
                let formatted = panic.downcast_ref::<String>().map(String::as_str);
                let message = formatted.or(panic.downcast_ref::<&str>().copied());
                self.fail(format!("a callback panicked: {}", message.unwrap_or("?")));
            }
        }
        Polled::Error
    }
}

/// Whether going on would skip messages, or wait for ever.
fn is_final(error: &KafkaError) -> bool {
    use RDKafkaErrorCode::*;

    matches!(
        error,
        KafkaError::MessageConsumptionFatal(_)
            | KafkaError::MessageConsumption(
                // librdkafka has given up on the client, or on the partition.
                Fatal | AutoOffsetReset
                // It cannot decode a batch. It passes over some, and fetches others again and again.
                | BadMessage | BadCompression | NotImplemented
            )
    )
}

pub(crate) enum Polled<T> {
    Message(T),
    /// It has been dealt with, and there may be more behind it.
    Error,
    Nothing,
}
