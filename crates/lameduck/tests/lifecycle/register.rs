//! A service is listed only while it can serve.

use std::future::pending;
use std::time::Duration;

use lameduck::{Builder, Fate, Phase};
use tokio::time::sleep;

use crate::support::*;

#[tokio::test(start_paused = true)]
async fn it_joins_once_it_serves_and_leaves_before_a_whole_pause() {
    let (service, journal) = running(Builder::new(), |app, journal| {
        let (join, leave) = (
            journal.after(secs(1), "joined"),
            journal.after(secs(1), "left"),
        );
        app.register("registry", || join, || leave);
        let journal = journal.clone();
        app.spawn_server("server", async move |stop| {
            journal.note("serving");
            stop.cancelled().await;
            journal.note("draining");
        });
    })
    .await;
    assert_eq!(journal.entries(), ["serving", "joined"]);
    let report = stop(service).await;
    assert_eq!(journal.entries()[2..], ["left", "draining"]);
    assert_eq!(time_in(&report, Phase::Announce), secs(1 + 5));
}

#[tokio::test(start_paused = true)]
async fn a_registry_that_is_down_fails_the_start_and_others_are_left() {
    let journal = Journal::default();
    let leave = |name| journal.after(Duration::ZERO, name);
    let (first, second) = (leave("left first"), leave("left second"));
    let service = Builder::new().start(async |app| {
        app.register("first", async || {}, || first);
        let join = async || {
            sleep(secs(1)).await;
            Err::<(), _>("refused")
        };
        app.register("second", join, || second);
        Ok(())
    });
    assert!(!service.ready().await);
    assert_eq!(failures(&service.stopped().await), [("second", "refused")]);
    assert_eq!(journal.entries(), ["left first"]);
}

#[tokio::test(start_paused = true)]
async fn a_registry_that_is_down_never_fails_the_drain() {
    let (report, journal) = start_and_stop(|app, journal| {
        app.register("silent", async || {}, pending::<()>);
        app.register("down", async || {}, async || Err::<(), _>("refused"));
        let request = journal.after(secs(15), "answered");
        app.on(Phase::Drain, "request", || request);
    })
    .await;
    assert_eq!(journal, ["answered"]);
    assert_eq!(stragglers(&report), [("silent", Fate::Cut)]);
    assert_eq!(failures(&report), [("down", "refused")]);
}

#[tokio::test(start_paused = true)]
async fn a_join_that_a_stop_interrupts_is_undone() {
    let journal = Journal::default();
    let leave = journal.after(Duration::ZERO, "left");
    let service = Builder::new().start(async |app| {
        app.register("registry", pending::<()>, || leave);
        Ok(())
    });
    sleep(secs(1)).await;
    let report = stop(service).await;
    assert_eq!(journal.entries(), ["left"]);
    assert!(report.is_clean() && !report.was_ready);
}

#[tokio::test(start_paused = true)]
async fn a_failed_setup_neither_joins_nor_leaves() {
    let service = Builder::new().start(async |app| {
        app.register(
            "registry",
            async || panic!("join"),
            async || panic!("leave"),
        );
        sleep(secs(1)).await;
        Err("no database".into())
    });
    let report = service.stopped().await;
    assert_eq!(failures(&report), [("setup", "no database")]);
}
