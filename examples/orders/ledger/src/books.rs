//! What the clients, the database, the broker and the collector each saw, and whether they agree.

use std::collections::{HashMap, HashSet};
use std::fmt;
use std::time::Duration;

use lameduck_clients::Record;
use lameduck_kafka::rdkafka::consumer::{BaseConsumer, Consumer};
use lameduck_kafka::rdkafka::{ClientConfig, Offset, TopicPartitionList};

use crate::{Exit, Result};

#[derive(Default)]
pub(crate) struct Books {
    pub(crate) restarts: usize,
    /// An order's reference is its request's id.
    pub(crate) requests: Vec<Record>,
    /// Each row's reference, and how many times its message was handled.
    pub(crate) stored: Vec<(String, i64)>,
    pub(crate) spans: Vec<String>,
    /// Messages that one more consumer would be given.
    pub(crate) uncommitted: usize,
    unclean_exits: usize,
}

impl Books {
    pub(crate) fn note_exit(&mut self, exit: Exit) {
        if exit.code != Some(0) {
            self.unclean_exits += 1;
            eprint!("{}", exit.report);
        }
    }

    pub(crate) fn count(&self) -> Counts {
        let outcomes = || self.requests.iter().map(|it| &it.outcome);
        let answered = self.requests.iter().filter(|it| it.outcome.is_answered());
        let answered: HashSet<_> = answered.map(|it| it.id.to_string()).collect();
        let refused = outcomes().filter(|it| it.is_refused()).count();
        let spans: HashSet<_> = self.spans.iter().collect();
        let handlings = || self.stored.iter().map(|&(_, times)| times as usize);
        let mut rows = HashMap::<_, usize>::new();
        for (reference, _) in &self.stored {
            *rows.entry(reference).or_default() += 1;
        }

        Counts {
            totals: vec![
                ("restarts", self.restarts),
                ("answered", answered.len()),
                ("refused", refused),
                ("stored", self.stored.len()),
                ("handled", handlings().sum()),
                ("spans", self.spans.len()),
            ],
            damage: vec![
                ("failed", self.requests.len() - answered.len() - refused),
                (
                    "not_stored",
                    answered.iter().filter(|it| !rows.contains_key(it)).count(),
                ),
                (
                    "stored_twice",
                    rows.values().filter(|&&rows| rows > 1).count(),
                ),
                (
                    "stored_unanswered",
                    rows.keys().filter(|&&it| !answered.contains(it)).count(),
                ),
                (
                    "not_handled",
                    handlings().filter(|&times| times == 0).count(),
                ),
                (
                    "handled_twice",
                    handlings().filter(|&times| times > 1).count(),
                ),
                ("uncommitted", self.uncommitted),
                (
                    "no_span",
                    rows.keys().filter(|&it| !spans.contains(it)).count(),
                ),
                ("unclean_exits", self.unclean_exits),
            ],
        }
    }
}

/// The result of a run. It displays as one line.
#[derive(Debug)]
pub struct Counts {
    totals: Vec<(&'static str, usize)>,
    damage: Vec<(&'static str, usize)>,
}

impl Counts {
    /// Whether there was no damage of any kind.
    pub fn balance(&self) -> bool {
        self.damage.iter().all(|&(_, count)| count == 0)
    }
}

impl fmt::Display for Counts {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(if self.balance() { "clean:" } else { "DAMAGED:" })?;
        let mut counts = self.totals.iter().chain(&self.damage);
        counts.try_for_each(|(name, count)| write!(f, " {name}={count}"))
    }
}

/// How far the group `name` is from the end of the topic `name`.
pub(crate) fn uncommitted(brokers: &str, name: &str) -> Result<usize> {
    const LIMIT: Duration = Duration::from_secs(30);
    let mut config = ClientConfig::new();
    config
        .set("bootstrap.servers", brokers)
        .set("group.id", name);
    let onlooker: BaseConsumer = config.create()?;

    let metadata = onlooker.fetch_metadata(Some(name), LIMIT)?;
    let mut partitions = TopicPartitionList::new();
    for partition in metadata.topics().iter().flat_map(|it| it.partitions()) {
        partitions.add_partition(name, partition.id());
    }
    let mut behind = 0;
    for committed in onlooker.committed_offsets(partitions, LIMIT)?.elements() {
        let (start, end) = onlooker.fetch_watermarks(name, committed.partition(), LIMIT)?;
        behind += match committed.offset() {
            Offset::Offset(next) => end - next,
            _ => end - start,
        };
    }
    Ok(behind.try_into()?)
}

#[cfg(test)]
mod tests {
    use std::time::Instant;

    use axum::http::StatusCode;
    use lameduck_clients::Outcome;

    use super::*;

    fn request(id: u64, outcome: Outcome) -> Record {
        let now = Instant::now();
        Record {
            id,
            began: now,
            sent: Some(now),
            ended: now,
            reused: false,
            outcome,
        }
    }

    /// Order 1 went through, and order 2 was refused.
    fn sound() -> Books {
        Books {
            requests: vec![
                request(1, Outcome::Answered(StatusCode::CREATED)),
                request(2, Outcome::Refused(String::new())),
            ],
            stored: vec![("1".into(), 1)],
            spans: vec!["1".into(), "2".into()],
            ..Books::default()
        }
    }

    #[test]
    fn each_kind_of_damage_alone_unbalances_the_books() {
        type Harm = fn(&mut Books);
        let cases: [(&str, Harm); 9] = [
            ("failed", |it| {
                it.requests[1].outcome = Outcome::Lost(String::new())
            }),
            ("not_stored", |it| it.stored.clear()),
            ("stored_twice", |it| it.stored.push(("1".into(), 1))),
            ("stored_unanswered", |it| it.stored.push(("2".into(), 1))),
            ("not_handled", |it| it.stored[0].1 = 0),
            ("handled_twice", |it| it.stored[0].1 = 2),
            ("uncommitted", |it| it.uncommitted = 1),
            ("no_span", |it| it.spans.clear()),
            ("unclean_exits", |it| it.unclean_exits = 1),
        ];
        assert!(sound().count().balance());
        for (name, harm) in cases {
            let mut books = sound();
            harm(&mut books);
            let mut counts = books.count();
            assert!(!counts.balance());
            counts.damage.retain(|&(_, count)| count > 0);
            assert_eq!(counts.damage, [(name, 1)]);
        }
    }
}
