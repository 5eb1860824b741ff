//! Nothing is closed while something that uses it still runs.

use std::future::pending;
use std::sync::Arc;

use lameduck::{Builder, Fate, Phase, State};
use tokio::sync::{Barrier, Semaphore};
use tokio::time::sleep;

use crate::support::*;

#[tokio::test(start_paused = true)]
async fn phases_run_in_order_whatever_the_order_of_registration() {
    let (report, journal) = start_and_stop(|app, journal| {
        for phase in PHASES.into_iter().rev() {
            let (seen, journal) = (app.clone(), journal.clone());
            app.on(phase, "hook", async move || {
                sleep(secs(1)).await;
                journal.note(seen.state().to_string());
            });
        }
    })
    .await;
    assert_eq!(journal, ["announce", "drain", "workers", "close", "flush"]);
    assert_eq!(report.elapsed, secs(5));
    assert!(report.is_clean());
}

#[tokio::test(start_paused = true)]
async fn the_hooks_of_one_phase_run_concurrently() {
    for phase in PHASES {
        let (report, _) = start_and_stop(move |app, _| {
            let meeting = Arc::new(Barrier::new(3));
            for _ in 0..3 {
                let meeting = meeting.clone();
                app.on(phase, "hook", async move || {
                    meeting.wait().await;
                });
            }
        })
        .await;
        assert!(report.is_clean(), "{report}");
    }
}

#[tokio::test(start_paused = true)]
async fn resources_and_flushes_go_last_registered_first() {
    let (_, journal) = start_and_stop(|app, journal| {
        app.keep("logs", journal.on_drop("logs"));
        app.resource("pool", journal.after(secs(1), "pool"), |close| close);
        let traces = journal.clone();
        app.flush("traces", move |_| traces.note("traces"));
        app.resource_blocking("producer", journal.clone(), |it, _| it.note("producer"));
        app.resource("cache", journal.after(secs(2), "cache"), |close| close);
    })
    .await;
    assert_eq!(journal, ["cache", "producer", "pool", "traces", "logs"]);
}

#[tokio::test(start_paused = true)]
async fn tracked_work_then_background_tasks_then_the_work_they_tracked() {
    let (report, journal) = start_and_stop(|app, journal| {
        journal.watch_closing(app);
        let (tracker, later) = (app.clone(), journal.after(secs(1), "tracked by tracked"));
        let first = journal.after(secs(1), "tracked");
        app.track("first", async move {
            first.await;
            tracker.track("second", later);
        });
        let (tracker, journal) = (app.clone(), journal.clone());
        app.spawn("worker", async move |stop| {
            stop.cancelled().await;
            journal.note("worker");
            tracker.track("last", journal.after(secs(1), "tracked by worker"));
        });
    })
    .await;
    let workers = [
        "tracked",
        "tracked by tracked",
        "worker",
        "tracked by worker",
    ];
    assert_eq!(journal[..4], workers);
    assert_eq!(journal[4..], ["closed", "flushed"]);
    assert_eq!(report.elapsed, secs(3));
}

#[tokio::test(start_paused = true)]
async fn a_task_that_keeps_tracking_work_is_still_told_to_stop() {
    let (report, _) = start_and_stop(|app, _| {
        let tracker = app.clone();
        app.spawn("scheduler", async move |stop| {
            while !stop.is_cancelled() {
                tracker.track("job", sleep(secs(2)));
                sleep(secs(1)).await;
            }
        });
    })
    .await;
    assert!(report.is_clean() && report.elapsed <= secs(4), "{report}");
}

#[tokio::test(start_paused = true)]
async fn a_task_that_keeps_a_connection_is_dropped_so_that_the_pool_can_close() {
    let (report, journal) = start_and_stop(|app, journal| {
        let (pool, journal) = (Arc::new(Semaphore::new(1)), journal.clone());
        let connection = pool.clone().try_acquire_owned().unwrap();
        app.resource("pool", pool, async move |pool| {
            // As in sqlx, closing waits for every connection to come back.
            journal.note(format!("{} returned", pool.available_permits()));
            pool.acquire().await.map(drop)
        });
        app.spawn("hoarder", async |_| {
            let _connection = connection;
            pending::<()>().await;
        });
    })
    .await;
    assert_eq!(journal, ["1 returned"]);
    assert_eq!(stragglers(&report), [("hoarder", Fate::Cut)]);
    assert_eq!(report.exit_code(), 124);
}

#[tokio::test(start_paused = true)]
async fn a_hook_that_fails_or_panics_skips_no_other() {
    let (report, journal) = start_and_stop(|app, journal| {
        journal.watch_closing(app);
        app.on(Phase::Drain, "error", async || Err::<(), _>("no"));
        app.on(Phase::Drain, "panic", async || panic!("never"));
        let slow = journal.after(secs(1), "hook");
        app.on(Phase::Drain, "slow", || slow);
        app.resource("cache", (), async |()| panic!("cache"));
        app.flush("traces", |_| Err::<(), _>("collector is down"));
    })
    .await;
    assert_eq!(journal, ["hook", "closed", "flushed"]);
    let mut failed = failures(&report);
    failed.sort();
    let expected = [
        ("cache", "cache"),
        ("error", "no"),
        ("panic", "never"),
        ("traces", "collector is down"),
    ];
    assert_eq!((failed, report.exit_code()), (expected.into(), 1));
}

#[tokio::test(start_paused = true)]
async fn the_state_can_be_watched_from_start_to_stop() {
    let (service, journal) = running(Builder::new(), |app, journal| {
        journal.note(app.state().to_string());
        for phase in PHASES {
            app.on(phase, "hook", || sleep(secs(1)));
        }
    })
    .await;
    let app = service.app().clone();
    assert_eq!(journal.entries(), ["starting"]);
    assert_eq!((app.state(), app.time_left()), (State::Running, None));

    app.shutdown("test");
    for phase in PHASES {
        app.stopping(phase).await;
        assert_eq!(app.state(), State::Stopping(phase));
    }
    assert!(service.stopped().await.is_clean());
    assert_eq!(app.state(), State::Stopped);
    app.stopping(Phase::Announce).await;
}
