//! Members that come and go in the middle of work, under each way of assigning partitions.
//!
//! Unlike Kafka, the mock refuses commits while a classic group gathers its members, and gathers
//! them again whenever a follower syncs after the leader. So classic groups are exact only on
//! Kafka, and on the mock they test what follows a refusal.

use std::collections::{BTreeSet, VecDeque};
use std::time::Duration;

use lameduck::{Builder, CancellationToken, Handle, Phase};
use rdkafka::Message;
use rdkafka::mocking::MockCoordinator;
use rdkafka::types::{RDKafkaApiKey, RDKafkaRespErr};
use tokio::time::sleep;

use crate::harness::{Log, Topic, soon, stop, stop_cleanly};
use crate::proxy::{HOLD, slow_joiner};

const PARTITIONS: i32 = 6;

#[derive(Clone, Copy)]
pub(crate) enum Assignment {
    Eager,
    Cooperative,
    ConsumerProtocol,
}

impl Assignment {
    pub(crate) async fn on_kafka(self) -> Topic {
        self.apply(Topic::on_kafka(PARTITIONS).await)
    }

    fn on_mock(self) -> Topic {
        let mut topic = self.apply(Topic::on_mock(PARTITIONS));
        if !matches!(self, Self::ConsumerProtocol) {
            // Each of the mock's rebalances lasts this long, less a second.
            topic.config.set("session.timeout.ms", "3000");
        }
        topic
    }

    fn apply(self, mut topic: Topic) -> Topic {
        let strategy = match self {
            Self::Eager => "range",
            Self::Cooperative => "cooperative-sticky",
            Self::ConsumerProtocol => {
                topic.config.set("group.protocol", "consumer");
                return topic;
            }
        };
        topic.config.set("group.protocol", "classic");
        topic.config.set("partition.assignment.strategy", strategy);
        topic.config.set("heartbeat.interval.ms", "100");
        topic
    }
}

macro_rules! on_kafka {
    ($($module:ident: $assignment:ident,)*) => {$(
        mod $module {
            use super::*;

            #[tokio::test(flavor = "multi_thread")]
            #[ignore = "needs Kafka: scripts/with-services"]
            async fn a_newcomer_waits_for_running_handlers() {
                newcomer_in_mid_handler(Assignment::$assignment.on_kafka().await).await;
            }

            #[tokio::test(flavor = "multi_thread")]
            #[ignore = "needs Kafka: scripts/with-services"]
            async fn a_member_that_stops_in_mid_handler_hands_over_exactly() {
                leaver_in_mid_handler(Assignment::$assignment.on_kafka().await).await;
            }

            #[tokio::test(flavor = "multi_thread")]
            #[ignore = "needs Kafka: scripts/with-services"]
            async fn rolling_restarts_skip_and_repeat_nothing() {
                rolling_restarts(Assignment::$assignment.on_kafka().await).await;
            }
        }
    )*};
}

on_kafka! {
    eager_on_kafka: Eager,
    cooperative_on_kafka: Cooperative,
    consumer_protocol_on_kafka: ConsumerProtocol,
}

#[tokio::test(flavor = "multi_thread")]
async fn on_the_mock_a_newcomer_waits_for_running_handlers() {
    newcomer_in_mid_handler(Assignment::ConsumerProtocol.on_mock()).await;
}

#[tokio::test(flavor = "multi_thread")]
async fn on_the_mock_a_member_that_stops_in_mid_handler_hands_over_exactly() {
    leaver_in_mid_handler(Assignment::ConsumerProtocol.on_mock()).await;
}

#[tokio::test(flavor = "multi_thread")]
async fn an_eager_rebalance_whose_commit_is_refused_skips_nothing() {
    let topic = Assignment::Eager.on_mock();
    topic.fill(10).await;
    let (held, done, release) = (Log::default(), Log::default(), CancellationToken::new());
    let first = topic.hold_at(5, (&held, &done), &release);
    held.reaches(6).await;

    let by_newcomer = Log::default();
    let newcomer = topic.record_in(&by_newcomer);
    // Long enough for the rebalance to find the handlers running. The result is the same if not.
    sleep(Duration::from_secs(1)).await;
    release.cancel();
    by_newcomer.reaches(1).await;
    let all = || BTreeSet::from_iter([done.entries(), by_newcomer.entries()].concat());
    soon(async {
        while all().len() < 60 {
            sleep(Duration::from_millis(20)).await;
        }
    })
    .await;
    // Nothing could be committed, so the newcomer began at the beginning.
    assert_eq!(by_newcomer.entries()[0].1, 0);
    // Either may meet another refusal as it stops.
    let _ = tokio::join!(stop(first), stop(newcomer));
}

#[tokio::test(flavor = "multi_thread")]
async fn a_rebalance_during_the_search_for_a_first_offset_repeats_nothing() {
    let mut topic = Assignment::Eager.apply(Topic::on_mock_of(2, 1));
    // The mock takes a second less than this to give the partition back.
    topic.config.set("session.timeout.ms", "4000");
    let mock = topic.mock();
    let group = MockCoordinator::Group(topic.name.clone());
    mock.coordinator(group, 1).unwrap();
    mock.partition_leader(&topic.name, 0, Some(2)).unwrap();
    topic.fill(10).await;
    // The third heartbeat tells of a rebalance while the leader has yet to say where it begins.
    for (broker, millis) in [(1, 50), (2, 400)] {
        let delay = Duration::from_millis(millis);
        mock.broker_round_trip_time(broker, delay).unwrap();
    }
    let mut answers = [RDKafkaRespErr::RD_KAFKA_RESP_ERR_NO_ERROR; 3];
    answers[2] = RDKafkaRespErr::RD_KAFKA_RESP_ERR_REBALANCE_IN_PROGRESS;
    mock.request_errors(RDKafkaApiKey::Heartbeat, &answers);

    let all = Log::default();
    let service = topic.record_in(&all);
    all.reaches(10).await;
    topic.fill(1).await;
    all.reaches(11).await;
    stop_cleanly(service).await;
    all.assert_exactly(&topic, 11);
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs Kafka: scripts/with-services"]
async fn a_member_that_joins_just_behind_another_gets_none_of_its_partitions_too_soon() {
    let mut topic = Assignment::ConsumerProtocol.on_kafka().await;
    topic.fill(10).await;
    let (all, held, release) = (Log::default(), Log::default(), CancellationToken::new());
    let first = slow_joiner(&mut topic, 1, |it| it.hold_at(0, (&held, &all), &release)).await;
    let second = topic.record_in(&all);
    // Two more heartbeats, in which the second member would start on partitions that are held.
    sleep(HOLD + Duration::from_secs(2)).await;
    release.cancel();
    all.reaches(60).await;
    stop_cleanly(first).await;
    topic.fill(1).await;
    all.reaches(66).await;
    stop_cleanly(second).await;
    all.assert_exactly(&topic, 11);
}

/// Two members share the partitions. One stops while its handlers run, and the other goes on.
async fn leaver_in_mid_handler(topic: Topic) {
    let (all, held, by_stayer) = (Log::default(), Log::default(), Log::default());
    let release = CancellationToken::new();
    let (log, holding, released) = (all.clone(), held.clone(), release.clone());
    let leaver = topic.serve(Builder::new(), async move |message| {
        if message.payload() == Some(b"slow") {
            holding.add(&message);
            released.cancelled().await;
        }
        log.add(&message);
    });
    let logs = [all.clone(), by_stayer.clone()];
    let stayer = topic.serve(Builder::new(), async move |message| {
        logs.iter().rev().for_each(|log| log.add(&message));
    });

    // The group has settled when each member gets half of a round.
    let (mut length, mut share) = (0, 0);
    while share != 3 {
        let before = by_stayer.entries().len();
        topic.fill(1).await;
        length += 1;
        all.reaches(6 * length).await;
        share = by_stayer.entries().len() - before;
    }
    for partition in 0..PARTITIONS {
        topic.send(partition, 5, b"slow").await;
    }
    held.reaches(3).await;

    leaver.shutdown("deploy");
    leaver.app().stopping(Phase::Drain).await;
    release.cancel();
    stop_cleanly(leaver).await;
    all.reaches(6 * (length + 5)).await;
    stop_cleanly(stayer).await;
    all.assert_exactly(&topic, length + 5);
    assert_eq!(
        held.entries().len(),
        3,
        "it took more after the drain began"
    );
}

async fn newcomer_in_mid_handler(topic: Topic) {
    topic.fill(10).await;
    let (all, held, by_newcomer) = (Log::default(), Log::default(), Log::default());
    let release = CancellationToken::new();
    let first = topic.hold_at(5, (&held, &all), &release);
    held.reaches(6).await;

    let (log, own) = (all.clone(), by_newcomer.clone());
    let newcomer = topic.serve(Builder::new(), async move |message| {
        log.add(&message);
        own.add(&message);
    });
    // Nothing should happen now, so there is no event to wait for. A group that did not wait for
    // the handlers would have moved their partitions well within this time.
    sleep(Duration::from_secs(3)).await;
    assert_eq!(by_newcomer.entries(), []);

    release.cancel();
    let mut length = 10;
    while by_newcomer.entries().is_empty() {
        topic.fill(1).await;
        length += 1;
        all.reaches(6 * length).await;
    }
    stop_cleanly(first).await;
    topic.fill(1).await;
    all.reaches(6 * (length + 1)).await;
    stop_cleanly(newcomer).await;
    all.assert_exactly(&topic, length + 1);
}

/// Replaces three members in turn. Half the time the old one stops while the new one is still
/// joining, so that its last commit meets a rebalance.
async fn rolling_restarts(mut topic: Topic) {
    const LENGTH: usize = 20_000;
    topic.fill(LENGTH).await;
    let (all, hurry) = (Log::default(), CancellationToken::new());
    // Every other member also commits as it goes, and so in the middle of rebalances.
    let mut commit_intervals = ["0", "50"].into_iter().cycle();
    let mut member = || -> (Handle, Log) {
        let interval = commit_intervals.next().unwrap();
        topic.config.set("auto.commit.interval.ms", interval);
        let own = Log::default();
        let (logs, hurry) = ([all.clone(), own.clone()], hurry.clone());
        let service = topic.serve(Builder::new(), async move |message| {
            let work = Duration::from_millis(5 + message.offset() as u64 % 20);
            hurry.run_until_cancelled(sleep(work)).await;
            logs.iter().for_each(|log| log.add(&message));
        });
        (service, own)
    };

    let mut random = fastrand::Rng::with_seed(4);
    let mut members = VecDeque::from([member(), member()]);
    for round in 0..6 {
        let (new, own) = member();
        match round % 2 {
            0 => own.reaches(1).await,
            _ => sleep(Duration::from_millis(random.u64(..300))).await,
        }
        members.push_back((new, own));
        stop_cleanly(members.pop_front().unwrap().0).await;
    }
    assert!(all.entries().len() < 6 * LENGTH, "the work ran out early");

    hurry.cancel();
    // In stages, so that only a stall runs out of patience, and not a slow machine.
    for count in (0..=6 * LENGTH).step_by(LENGTH / 10) {
        all.reaches(count).await;
    }
    for (service, _) in members {
        stop_cleanly(service).await;
    }
    all.assert_exactly(&topic, LENGTH);
}
