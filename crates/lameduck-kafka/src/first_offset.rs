//! Where a partition with no commit begins.
//!
//! librdkafka would ask the partition's leader in the background. But if a rebalance comes before
//! the answer, it asks again later and moves to that offset, whatever has been committed since and
//! even though it has given the partition up. So it is handed a number, and never needs to ask.

use std::thread;
use std::time::{Duration, Instant};

use rdkafka::consumer::Consumer;
use rdkafka::error::KafkaResult;
use rdkafka::{ClientContext, Offset, TopicPartitionList};

use crate::context::Client;
use crate::member::RETRY_PAUSE;
use crate::shared::Shared;

/// The other partitions of the assignment wait too, so one with no leader is left to librdkafka.
const LIMIT: Duration = Duration::from_secs(5);

/// Sets the offset of each partition in `assigned` that has no commit, to what `reset` is now.
pub(crate) fn fill_in<C: ClientContext>(
    client: &Client<C>,
    assigned: &TopicPartitionList,
    reset: Offset,
    shared: &Shared,
) {
    let limit = Instant::now() + LIMIT;
    while assigned.count() > 0 && !shared.stop.is_cancelled() {
        match try_to_fill_in(client, assigned, reset, limit) {
            Ok(()) => return,
            Err(_) if Instant::now() + RETRY_PAUSE < limit => thread::sleep(RETRY_PAUSE),
            Err(error) => {
                let consumer = &*shared.name;
                return tracing::warn!(consumer, %error, "cannot find where its partitions begin");
            }
        }
    }
}

fn try_to_fill_in<C: ClientContext>(
    client: &Client<C>,
    assigned: &TopicPartitionList,
    reset: Offset,
    limit: Instant,
) -> KafkaResult<()> {
    let time_left = || limit.saturating_duration_since(Instant::now());
    let committed = client.committed_offsets(assigned.clone(), time_left())?;
    let mut wanted = TopicPartitionList::new();
    for it in committed.elements() {
        it.error()?;
        if it.offset() == Offset::Invalid {
            wanted.add_partition_offset(it.topic(), it.partition(), reset)?;
        }
    }
    if wanted.count() == 0 {
        return Ok(());
    }
    // The protocol spells the two ends of a partition as times, with the same numbers.
    for found in client.offsets_for_times(wanted, time_left())?.elements() {
        found.error()?;
        if let Some(mut partition) = assigned.find_partition(found.topic(), found.partition()) {
            partition.set_offset(found.offset())?;
        }
    }
    Ok(())
}
