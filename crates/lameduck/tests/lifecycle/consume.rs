//! Every item that is taken is handled, and none is taken too early or too late.

use std::future::pending;
use std::time::Duration;

use futures_util::{Stream, StreamExt, stream};
use lameduck::{Builder, Cause, Fate};
use tokio::time::{sleep, timeout};

use crate::support::*;

const HALF: Duration = Duration::from_millis(500);

/// Endless numbers, each noted as it is taken.
fn numbers(journal: &Journal) -> impl Stream<Item = u64> + use<> {
    let journal = journal.clone();
    stream::iter(1..).inspect(move |n| journal.note(format!("take {n}")))
}

#[tokio::test(start_paused = true)]
async fn items_are_taken_through_the_pause_and_finished_before_resources_close() {
    let (service, journal) = running(Builder::new().pause(secs(1)), |app, journal| {
        journal.watch_closing(app);
        let handled = journal.clone();
        app.consume("jobs", numbers(journal), move |n| {
            handled.after(secs(1), &format!("done {n}"))
        });
    })
    .await;
    sleep(HALF).await;
    assert!(stop(service).await.is_clean());
    let expected = "take 1, done 1, take 2, done 2, closed, flushed";
    assert_eq!(journal.entries().join(", "), expected);
}

#[tokio::test(start_paused = true)]
async fn no_more_are_taken_than_there_is_room_to_handle() {
    let (service, journal) = running(Builder::new(), |app, journal| {
        let handled = journal.clone();
        app.consume_concurrently("jobs", 3, numbers(journal), move |n| {
            handled.after(secs(n), &format!("done {n}"))
        });
    })
    .await;
    sleep(secs(1) + HALF).await;
    assert!(stop(service).await.is_clean());
    let expected = "take 1, take 2, take 3, done 1, take 4, done 2, done 3, done 4";
    assert_eq!(journal.entries().join(", "), expected);
}

#[tokio::test(start_paused = true)]
async fn after_a_failure_nothing_is_taken_even_during_the_pause() {
    let (service, journal) = running(Builder::new().pause(secs(5)), |app, journal| {
        app.consume("jobs", numbers(journal), async |n| match n {
            2 => Err("poison"),
            _ => Ok(()),
        });
    })
    .await;
    let report = service.stopped().await;
    assert_eq!(journal.entries(), ["take 1", "take 2"]);
    assert_eq!(failures(&report), [("jobs", "poison")]);
}

#[tokio::test(start_paused = true)]
async fn an_error_inside_a_timeout_that_was_met_is_a_failure() {
    let (service, journal) = running(Builder::new(), |app, journal| {
        app.consume("jobs", numbers(journal).take(2), |_| {
            timeout(secs(1), async { Err::<(), _>("poison") })
        });
    })
    .await;
    assert_eq!(failures(&service.stopped().await), [("jobs", "poison")]);
    assert_eq!(journal.entries(), ["take 1"]);
}

#[tokio::test(start_paused = true)]
async fn the_end_of_the_stream_is_a_clean_stop_that_finishes_its_items() {
    let (service, journal) = running(Builder::new(), |app, journal| {
        let handled = journal.clone();
        app.consume_concurrently("jobs", 8, stream::iter(1..=2), move |n| {
            handled.after(secs(n), &format!("done {n}"))
        });
    })
    .await;
    let report = service.stopped().await;
    assert_eq!(journal.entries(), ["done 1", "done 2"]);
    let cause = Cause::Requested("the stream of jobs ended".into());
    assert_eq!((report.exit_code(), report.cause), (0, cause));
}

#[tokio::test(start_paused = true)]
async fn a_failed_start_takes_nothing() {
    let journal = Journal::default();
    let items = numbers(&journal);
    let service = Builder::new().start(async |app| {
        app.consume("jobs", items, async |_| {});
        sleep(secs(1)).await;
        Err("no database".into())
    });
    assert_eq!(service.stopped().await.exit_code(), 1);
    assert_eq!(journal.entries(), [""; 0]);
}

#[tokio::test(start_paused = true)]
async fn a_stuck_handler_is_named_once() {
    let (service, _) = running(Builder::new(), |app, journal| {
        app.consume("jobs", numbers(journal), |_| pending::<()>());
    })
    .await;
    sleep(HALF).await;
    assert_eq!(stragglers(&stop(service).await), [("jobs", Fate::Cut)]);
}

#[tokio::test(start_paused = true)]
async fn a_limit_of_zero_fails_instead_of_hanging() {
    let service = Builder::new().start(async |app| {
        app.consume_concurrently("jobs", 0, stream::iter([1]), async |_| {});
        Ok(())
    });
    let report = service.stopped().await;
    assert!(report.failures[0].message.contains("at least 1"));
}
