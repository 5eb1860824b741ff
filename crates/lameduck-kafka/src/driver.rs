//! The consumer's thread, from joining the group to leaving it.

use std::ops::ControlFlow;
use std::sync::Arc;
use std::time::{Duration, Instant};

use lameduck::State;
use rdkafka::bindings::{
    rd_kafka_consumer_group_metadata, rd_kafka_consumer_group_metadata_destroy,
    rd_kafka_consumer_group_metadata_generation_id, rd_kafka_consumer_group_metadata_member_id,
};
use rdkafka::consumer::Consumer;
use rdkafka::{ClientContext, Message};

use crate::context::Client;
use crate::member::{BRISK_POLL, RETRY_PAUSE};
use crate::shared::{Polled, Shared};

/// rdkafka cannot interrupt a poll, so this is how late the thread may notice a change of state.
const IDLE_POLL: Duration = Duration::from_millis(50);
/// How long the start tries to learn of its topics, before it subscribes anyway.
const METADATA_LIMIT: Duration = Duration::from_secs(30);
/// A stop is not noticed while a request is waited for.
const METADATA_REQUEST_LIMIT: Duration = Duration::from_secs(1);
/// How long a stop waits to have joined, so that it can leave.
const JOIN_LIMIT: Duration = Duration::from_secs(5);
/// How long a stop waits for a rebalance to end, so that it can leave.
const REBALANCE_LIMIT: Duration = Duration::from_secs(10);
/// Either wait may be in vain after an error, such as a missing broker or topic.
const LIMIT_AFTER_ERROR: Duration = Duration::from_secs(1);

/// The setting `group.protocol`.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Protocol {
    Classic,
    Consumer,
}

pub(crate) struct Plan {
    pub(crate) topics: Vec<String>,
    /// `None` if there is to be no commit until a partition is given up.
    pub(crate) commit_interval: Option<Duration>,
    pub(crate) protocol: Protocol,
    /// A member with a `group.instance.id` keeps its place in the group across a restart.
    pub(crate) is_static: bool,
}

/// Consumes until told to stop, then finishes, commits and leaves the group.
pub(crate) fn run<C: ClientContext>(client: Arc<Client<C>>, plan: &Plan) {
    let shared = Arc::clone(&client.context().member().shared);
    let mut driver = Driver {
        client,
        shared,
        has_heard_error: false,
    };
    let has_subscribed = driver.subscribe_when_ready(plan);
    driver.consume(plan.commit_interval);
    driver.finish();

    let work = format!("{}: leave group", driver.shared.name);
    let _busy = driver.client.context().member().scope.busy(work);
    if has_subscribed && !plan.is_static {
        driver.prepare_to_leave(plan.protocol);
    }
    // `close_queue` would save up to 100 ms, but the drop would then log an error at every stop.
    drop(driver);
}

struct Driver<C: ClientContext> {
    client: Arc<Client<C>>,
    shared: Arc<Shared>,
    has_heard_error: bool,
}

impl<C: ClientContext> Driver<C> {
    fn subscribe_when_ready(&mut self, plan: &Plan) -> bool {
        while self.shared.app.state() == State::Starting && !self.shared.stop.is_cancelled() {
            self.poll(BRISK_POLL);
        }
        if plan.protocol == Protocol::Consumer {
            self.learn_of(&plan.topics);
        }
        if self.shared.app.state() != State::Running {
            return false;
        }
        let topics: Vec<_> = plan.topics.iter().map(String::as_str).collect();
        let subscribed = self.client.subscribe(&topics);
        subscribed.map_err(|error| self.shared.fail(error)).is_ok()
    }

    /// While librdkafka looks up the topics of its first assignment, its heartbeats say that it holds
    /// nothing, and the broker may give the same partitions to a second member. Topics that it
    /// knows already leave no such gap.
    fn learn_of(&mut self, topics: &[String]) {
        let began = Instant::now();
        for topic in topics.iter().filter(|topic| !topic.starts_with('^')) {
            while self.shared.app.state() == State::Running && began.elapsed() < METADATA_LIMIT {
                match (self.client).fetch_metadata(Some(topic), METADATA_REQUEST_LIMIT) {
                    Ok(_) => break,
                    Err(_) => self.poll(RETRY_PAUSE),
                }
            }
        }
    }

    fn consume(&mut self, commit_interval: Option<Duration>) {
        let mut last_commit = Instant::now();
        while !self.shared.stop.is_cancelled() {
            self.poll(IDLE_POLL);
            if commit_interval.is_some_and(|interval| last_commit.elapsed() >= interval) {
                if let Err(error) = self.client.context().member().commit(&self.client) {
                    tracing::info!(consumer = &*self.shared.name, %error, "will commit later");
                }
                last_commit = Instant::now();
            }
        }
    }

    /// Keeps polling, because a commit that a rebalance refused succeeds once that has been served.
    fn finish(&mut self) {
        loop {
            let step = self.client.context().member().wind_down(&self.client);
            match step {
                ControlFlow::Continue(pause) => self.poll(pause),
                ControlFlow::Break(()) => return,
            }
        }
    }

    /// Gets librdkafka out of the two states in which it would close without a goodbye. The broker
    /// would then hold up the group for a whole session timeout.
    fn prepare_to_leave(&mut self, protocol: Protocol) {
        // It may have asked to join, and have yet to hear the answer.
        self.poll_while(JOIN_LIMIT, |client| !has_joined(client, protocol));

        // A cooperative member says goodbye when its last partition is revoked, so it has to have
        // one. Unsubscribing says it too, but only once any rebalance is over.
        let holds_none = self.client.assignment().is_ok_and(|it| it.count() == 0);
        if protocol == Protocol::Classic && holds_none {
            self.client.unsubscribe();
            self.has_heard_error = false;
            self.poll_while(REBALANCE_LIMIT, |client| has_joined(client, protocol));
        }
    }

    fn poll_while(&mut self, limit: Duration, holds: impl Fn(&Client<C>) -> bool) {
        let began = Instant::now();
        let mut limit = limit.min(self.shared.app.time_left().unwrap_or_default() / 2);
        while holds(&self.client) && began.elapsed() < limit {
            self.poll(BRISK_POLL);
            if self.has_heard_error {
                limit = limit.min(LIMIT_AFTER_ERROR);
            }
        }
    }

    fn poll(&mut self, timeout: Duration) {
        match self.shared.poll("its topics", || self.client.poll(timeout)) {
            Polled::Nothing => {}
            Polled::Error => self.has_heard_error = true,
            // Going on would commit past it.
            Polled::Message(message) => {
                let (topic, partition) = (message.topic(), message.partition());
                let error = format!("a message bypassed the queue of {topic}[{partition}]");
                self.shared.fail(error);
            }
        }
    }
}

/// Whether librdkafka knows itself to be in the group, by its own test.
// rdkafka's `ConsumerGroupMetadata` has no getters.
#[allow(unsafe_code)]
fn has_joined<C: ClientContext>(client: &Client<C>, protocol: Protocol) -> bool {
    // SAFETY: `client` keeps its pointer valid. The metadata is null, or a copy that is ours to
    // destroy, and its member id is then a C string that lives as long as it does.
    unsafe {
        let metadata = rd_kafka_consumer_group_metadata(client.client().native_ptr());
        if metadata.is_null() {
            return false;
        }
        let has_joined = match protocol {
            Protocol::Classic => *rd_kafka_consumer_group_metadata_member_id(metadata) != 0,
            Protocol::Consumer => rd_kafka_consumer_group_metadata_generation_id(metadata) > 0,
        };
        rd_kafka_consumer_group_metadata_destroy(metadata);
        has_joined
    }
}
