//! The partitions that a consumer holds, and their commits.
//!
//! 1. Each assigned partition has one [`Lane`], and its queue is split off before fetching begins,
//!    so no message comes through the client's main queue.
//! 2. Only the consumer's thread commits, and only what a lane has finished.
//! 3. A partition is given up after its lane has ended and its offset is committed. The revoke
//!    callback blocks until then, and the group waits for the callback.
//! 4. Lanes hold the client alive, and all have ended before that thread drops it.

use std::collections::BTreeMap;
use std::ops::ControlFlow;
use std::sync::Arc;
use std::thread;
use std::time::{Duration, Instant};

use lameduck::extend::Scope;
use lameduck::{Outcome, State};
use rdkafka::consumer::base_consumer::PartitionQueue;
use rdkafka::consumer::{CommitMode, Consumer};
use rdkafka::error::{KafkaError, KafkaResult, RDKafkaErrorCode};
use rdkafka::message::OwnedMessage;
use rdkafka::{ClientContext, Offset, TopicPartitionList};

use crate::context::{Client, Context};
use crate::first_offset;
use crate::lane::Lane;
use crate::shared::Shared;

/// How often the thread looks, while something waits for it.
pub(crate) const BRISK_POLL: Duration = Duration::from_millis(5);
pub(crate) const RETRY_PAUSE: Duration = Duration::from_millis(100);
/// The whole group waits while a revoke retries its commit.
const REVOKE_RETRY_LIMIT: Duration = Duration::from_secs(5);
const SLOW_REVOKE: Duration = Duration::from_secs(10);

/// A topic and a partition.
type Key = (String, i32);

struct Partition {
    lane: Lane,
    committed: Option<i64>,
}

impl Partition {
    fn uncommitted(&self) -> Option<i64> {
        let offset = self.lane.resume_at();
        offset.filter(|_| offset != self.committed)
    }
}

type SpawnLane<C> = Box<dyn Fn(&Key, PartitionQueue<Context<C>>) -> Option<Lane> + Send>;

/// The partitions that this consumer holds.
pub(crate) struct Member<C: ClientContext> {
    pub(crate) shared: Arc<Shared>,
    /// Holds `Drain` open until the client is gone.
    pub(crate) scope: Scope,
    /// Where a partition with no commit begins, unless that is an error.
    reset: Option<Offset>,
    spawn_lane: SpawnLane<C>,
    partitions: BTreeMap<Key, Partition>,
}

impl<C: ClientContext> Member<C> {
    pub(crate) fn new<F, Fut>(
        shared: Arc<Shared>,
        scope: Scope,
        reset: Option<Offset>,
        handler: F,
    ) -> Self
    where
        C: 'static,
        F: FnOnce(OwnedMessage) -> Fut + Clone + Send + 'static,
        Fut: Future<Output: Outcome> + Send + 'static,
    {
        Self {
            shared: Arc::clone(&shared),
            scope,
            reset,
            spawn_lane: Box::new(move |key, queue| {
                Lane::spawn(&shared, name(key), queue, handler.clone())
            }),
            partitions: BTreeMap::new(),
        }
    }

    /// Starts a lane for each partition that is about to be assigned.
    pub(crate) fn take(&mut self, client: &Arc<Client<C>>, assigned: &TopicPartitionList) {
        if let Some(reset) = self.reset {
            first_offset::fill_in(client, assigned, reset, &self.shared);
        }
        for key in keys(assigned) {
            // A queue stays split off when dropped, so one with no lane is simply never read.
            let queue = client.split_partition_queue(&key.0, key.1);
            let wanted = queue.filter(|_| !self.shared.stop.is_cancelled());
            if let Some(lane) = wanted.and_then(|queue| (self.spawn_lane)(&key, queue)) {
                let committed = None;
                self.partitions.insert(key, Partition { lane, committed });
            }
        }
    }

    /// Finishes and commits the partitions that are about to be revoked.
    pub(crate) fn give_up(&mut self, client: &Client<C>, revoked: &TopicPartitionList) {
        let mut revoked = keys(revoked);
        revoked.retain(|key| self.partitions.contains_key(key));
        if revoked.is_empty() {
            return;
        }
        for key in &revoked {
            self.partitions[key].lane.stop();
        }
        self.await_lanes(client, &revoked);

        let began = Instant::now();
        let committed = loop {
            match self.commit(client) {
                Err(error)
                    if may_pass(&error)
                        && !client.assignment_lost()
                        && began.elapsed() < REVOKE_RETRY_LIMIT =>
                {
                    thread::sleep(RETRY_PAUSE);
                }
                committed => break committed,
            }
        };
        self.forget(|key| revoked.contains(key), committed);
    }

    fn await_lanes(&mut self, client: &Client<C>, revoked: &[Key]) {
        let mut warned = Instant::now();
        while let Some(key) = revoked.iter().find(|&key| self.is_running(key)) {
            if warned.elapsed() >= SLOW_REVOKE {
                warned = Instant::now();
                let (consumer, topic, partition) = (&*self.shared.name, &key.0, key.1);
                tracing::warn!(consumer, topic, partition, "a handler holds up a rebalance");
            }
            // The process may end before this handler does.
            let refused = self.shared.stop.is_cancelled() && self.commit(client).is_err();
            thread::sleep(if refused { RETRY_PAUSE } else { BRISK_POLL });
        }
    }

    /// One step of a stop, and how long to wait before the next. It commits as handlers finish, so
    /// that a stuck one costs the others nothing.
    pub(crate) fn wind_down(&mut self, client: &Client<C>) -> ControlFlow<(), Duration> {
        let ended = self.partitions.values().all(|it| it.lane.has_ended());
        let committed = self.commit(client);
        let has_time = self.shared.app.state() != State::Stopped;
        ControlFlow::Continue(match &committed {
            Ok(()) if !ended => BRISK_POLL,
            Err(error) if !ended || (may_pass(error) && has_time) => RETRY_PAUSE,
            _ => {
                self.forget(|_| true, committed);
                return ControlFlow::Break(());
            }
        })
    }

    fn is_running(&self, key: &Key) -> bool {
        !self.partitions[key].lane.has_ended()
    }

    /// Commits whatever has been handled since the last commit, and waits for the broker.
    pub(crate) fn commit(&mut self, client: &Client<C>) -> KafkaResult<()> {
        let due = self.uncommitted(|_| true);
        // librdkafka reports success unless every partition of a request fails, and a topic can
        // fail alone, by being deleted or forbidden. So each topic has its own request.
        let topics = due.chunk_by(|(a, _), (b, _)| a.0 == b.0);
        let results = topics.map(|topic| self.commit_topic(client, topic));
        results.fold(Ok(()), Result::and)
    }

    fn commit_topic(&mut self, client: &Client<C>, due: &[(Key, i64)]) -> KafkaResult<()> {
        // Another member may be further on by now.
        if client.assignment_lost() {
            return Err(KafkaError::ConsumerCommit(RDKafkaErrorCode::AssignmentLost));
        }
        let mut offsets = TopicPartitionList::new();
        for ((topic, partition), offset) in due {
            offsets.add_partition_offset(topic, *partition, Offset::Offset(*offset))?;
        }
        let work = format!("{}: commit {}", self.shared.name, describe(due));
        let _busy = self.scope.busy(work);
        client.commit(&offsets, CommitMode::Sync)?;
        for (key, offset) in due {
            if let Some(partition) = self.partitions.get_mut(key) {
                partition.committed = Some(*offset);
            }
        }
        Ok(())
    }

    fn uncommitted(&self, among: impl Fn(&Key) -> bool) -> Vec<(Key, i64)> {
        let chosen = self.partitions.iter().filter(|(key, _)| among(key));
        let due = chosen.filter_map(|(key, it)| it.uncommitted().map(|at| (key.clone(), at)));
        due.collect()
    }

    /// Drops partitions whose lanes have ended, and tells of any work that will be done again.
    fn forget(&mut self, which: impl Fn(&Key) -> bool, last_commit: KafkaResult<()>) {
        let lost = self.uncommitted(&which);
        self.partitions.retain(|key, _| !which(key));
        if let Err(error) = last_commit
            && !lost.is_empty()
        {
            let offsets = describe(&lost);
            let message = format!("could not commit {offsets}, so messages will repeat: {error}");
            match self.shared.app.state().is_stopping() {
                true => self.shared.fail(message),
                false => tracing::warn!(consumer = &*self.shared.name, "{message}"),
            }
        }
    }
}

fn keys(partitions: &TopicPartitionList) -> Vec<Key> {
    let partitions = partitions.elements();
    let keys = partitions.iter();
    keys.map(|it| (it.topic().into(), it.partition())).collect()
}

fn name((topic, partition): &Key) -> String {
    format!("{topic}[{partition}]")
}

fn describe(offsets: &[(Key, i64)]) -> String {
    let each = |(key, offset): &(Key, i64)| format!("{}@{offset}", name(key));
    offsets.iter().map(each).collect::<Vec<_>>().join(", ")
}

/// Whether a commit that failed so may succeed if it is sent again.
fn may_pass(error: &KafkaError) -> bool {
    use RDKafkaErrorCode::*;

    matches!(
        error.rdkafka_error_code(),
        Some(
            // The group is between two generations.
            RebalanceInProgress | IllegalGeneration | StaleMemberEpoch
            // The coordinator is away.
            | WaitingForCoordinator | NotCoordinator | CoordinatorNotAvailable
            | CoordinatorLoadInProgress | BrokerTransportFailure | NetworkException
            | RequestTimedOut | OperationTimedOut | TimedOutQueue
        )
    )
}
