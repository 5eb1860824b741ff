//! rdkafka's callbacks: rebalances go to the [`Member`], and the rest to the user's context.

use std::error::Error;
use std::sync::{Arc, Mutex, MutexGuard, OnceLock, PoisonError, Weak};

use rdkafka::client::OAuthToken;
use rdkafka::config::RDKafkaLogLevel;
use rdkafka::consumer::{BaseConsumer, ConsumerContext, Rebalance};
use rdkafka::error::{KafkaError, KafkaResult};
use rdkafka::{ClientConfig, ClientContext, Statistics};

use crate::member::Member;

pub(crate) type Client<C> = BaseConsumer<Context<C>>;

pub(crate) struct Context<C: ClientContext> {
    user: C,
    /// Only the consumer's thread locks this, and never while it polls.
    member: Mutex<Member<C>>,
    /// Splitting off a partition's queue takes the `Arc`, which callbacks are not given.
    client: OnceLock<Weak<Client<C>>>,
}

impl<C: ClientContext> Context<C> {
    pub(crate) fn new(user: C, member: Member<C>) -> Self {
        Self {
            user,
            member: Mutex::new(member),
            client: OnceLock::new(),
        }
    }

    pub(crate) fn into_client(self, config: &ClientConfig) -> KafkaResult<Arc<Client<C>>> {
        use rdkafka::consumer::Consumer;

        let client: Arc<Client<C>> = Arc::new(config.create_with_context(self)?);
        let _ = client.context().client.set(Arc::downgrade(&client));
        Ok(client)
    }

    pub(crate) fn member(&self) -> MutexGuard<'_, Member<C>> {
        self.member.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl<C: ClientContext> ConsumerContext for Context<C> {
    fn pre_rebalance(&self, client: &Client<C>, rebalance: &Rebalance<'_>) {
        match rebalance {
            Rebalance::Assign(partitions) => {
                if let Some(client) = self.client.get().and_then(Weak::upgrade) {
                    self.member().take(&client, partitions);
                }
            }
            Rebalance::Revoke(partitions) => self.member().give_up(client, partitions),
            // `BaseConsumer` passes on only the two events above.
            Rebalance::Error(_) => {}
        }
    }
}

impl<C: ClientContext> ClientContext for Context<C> {
    const ENABLE_REFRESH_OAUTH_TOKEN: bool = C::ENABLE_REFRESH_OAUTH_TOKEN;

    fn log(&self, level: RDKafkaLogLevel, facility: &str, message: &str) {
        self.user.log(level, facility, message);
    }

    fn stats(&self, statistics: Statistics) {
        self.user.stats(statistics);
    }

    fn stats_raw(&self, statistics: &[u8]) {
        self.user.stats_raw(statistics);
    }

    fn error(&self, error: KafkaError, reason: &str) {
        self.user.error(error, reason);
    }

    fn generate_oauth_token(&self, config: Option<&str>) -> Result<OAuthToken, Box<dyn Error>> {
        self.user.generate_oauth_token(config)
    }
}
