//! The consumer's thread, from joining the group to leaving it.

use std::sync::Arc;
use std::time::{Duration, Instant};

use lameduck::State;
use rdkafka::consumer::Consumer;
use rdkafka::{ClientContext, Message, bindings};

use crate::context::Client;
use crate::member::{BRISK_POLL, RETRY_PAUSE, may_pass};
use crate::shared::{Polled, Shared};

/// rdkafka cannot interrupt a poll, so this is how late the thread may notice a change of state.
const IDLE_POLL: Duration = Duration::from_millis(50);
/// How long a stop may wait until librdkafka is able to leave.
const LEAVE_LIMIT: Duration = Duration::from_secs(10);

pub(crate) struct Plan {
    pub(crate) topics: Vec<String>,
    /// `None` if there is to be no commit until a partition is given up.
    pub(crate) commit_interval: Option<Duration>,
    /// Whether its id comes from the broker, and ends with the process.
    pub(crate) is_dynamic_classic: bool,
}

/// Consumes until told to stop, then finishes, commits and leaves the group.
pub(crate) fn run<C: ClientContext>(client: Arc<Client<C>>, plan: &Plan) {
    let shared = Arc::clone(&client.context().member().shared);
    let mut driver = Driver {
        client,
        shared,
        has_heard_error: false,
    };
    let has_subscribed = driver.subscribe_when_ready(&plan.topics);
    driver.consume(plan.commit_interval);
    driver.finish();

    let work = format!("{}: leave group", driver.shared.name);
    let _busy = driver.client.context().member().scope.busy(work);
    if has_subscribed && plan.is_dynamic_classic {
        driver.prepare_to_leave();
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
    fn subscribe_when_ready(&mut self, topics: &[String]) -> bool {
        while self.shared.app.state() == State::Starting && !self.shared.stop.is_cancelled() {
            self.poll(BRISK_POLL);
        }
        if self.shared.app.state() != State::Running {
            return false;
        }
        let topics: Vec<_> = topics.iter().map(String::as_str).collect();
        let subscribed = self.client.subscribe(&topics);
        subscribed.map_err(|error| self.shared.fail(error)).is_ok()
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

    /// Commits as handlers finish, so that a stuck one costs the others nothing. It keeps polling,
    /// because a commit that a rebalance refused succeeds once the rebalance has been served.
    fn finish(&mut self) {
        loop {
            let mut member = self.client.context().member();
            let ended = member.lanes_have_ended();
            let has_time = || self.shared.app.state() != State::Stopped;
            let pause = match member.commit(&self.client) {
                Ok(()) if !ended => BRISK_POLL,
                Err(error) if !ended || (may_pass(&error) && has_time()) => RETRY_PAUSE,
                committed => return member.forget(|_| true, committed),
            };
            drop(member);
            self.poll(pause);
        }
    }

    /// Gets librdkafka out of the two states in which it would close without a goodbye. The broker
    /// would then hold up the group for a whole session timeout.
    fn prepare_to_leave(&mut self) {
        let time_left = self.shared.app.time_left().unwrap_or_default();
        let limit = Instant::now() + LEAVE_LIMIT.min(time_left / 2);

        // It has asked to join, and has yet to hear its id. After an error, such as a missing
        // broker or topic, it has probably not asked.
        self.poll_while(limit, |client| !has_member_id(client));

        // It is cooperative, and has no partition to revoke. Unsubscribing does say goodbye, and
        // gives up the id, but only once any rebalance is over.
        if self.client.assignment().is_ok_and(|it| it.count() == 0) {
            self.client.unsubscribe();
            self.has_heard_error = false;
            self.poll_while(limit, has_member_id);
        }
    }

    /// Gives up at `limit`, or if there has been an error.
    fn poll_while(&mut self, limit: Instant, holds: impl Fn(&Client<C>) -> bool) {
        while holds(&self.client) && !self.has_heard_error && Instant::now() < limit {
            self.poll(BRISK_POLL);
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

// rdkafka has no safe call for the member id.
#[allow(unsafe_code)]
fn has_member_id<C: ClientContext>(client: &Client<C>) -> bool {
    let native = client.client().native_ptr();
    // SAFETY: `client` keeps `native` alive. The id is null, or a C string that is ours to free.
    unsafe {
        let id = bindings::rd_kafka_memberid(native);
        let has_one = !id.is_null() && *id != 0;
        bindings::rd_kafka_mem_free(native, id.cast());
        has_one
    }
}
