//! One deadline, in which every phase has its turn and none waits needlessly.

use std::future::pending;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use lameduck::{Builder, Fate, Phase, State};
use tokio::time::{Instant, sleep};

use crate::support::*;

#[tokio::test(start_paused = true)]
async fn a_stop_takes_no_longer_than_its_work() {
    let (report, _) = start_and_stop(|app, journal| {
        journal.watch_closing(app);
        app.spawn_in(Phase::Drain, "request", |_| sleep(secs(1)));
        app.spawn("worker", async |stop| stop.cancelled().await);
    })
    .await;
    assert_eq!((report.elapsed, report.exit_code()), (secs(1), 0));
}

#[tokio::test(start_paused = true)]
async fn with_something_stuck_in_every_phase_each_still_has_its_turn() {
    let (service, journal) = running(Builder::new().pause(secs(5)), |app, journal| {
        for phase in PHASES {
            app.on(phase, format!("stuck in {phase}"), pending::<()>);
            let brief = journal.after(Duration::from_millis(500), &phase.to_string());
            app.on(phase, "brief", || brief);
        }
        journal.watch_closing(app);
    })
    .await;
    let began = Instant::now();
    let report = stop(service).await;
    assert!(began.elapsed() <= secs(25), "{report}");

    let turns = "announce drain workers close closed flush flushed";
    assert_eq!(journal.entries().join(" "), turns);
    let cut = report.stragglers.iter();
    let cut: Vec<_> = cut.map(|it| (it.name.clone(), it.during)).collect();
    let expected = PHASES.map(|it| (format!("stuck in {it}"), State::Stopping(it)));
    assert_eq!(cut, expected);
}

#[tokio::test(start_paused = true)]
async fn only_phases_with_work_keep_a_reserve() {
    for (closes, drain) in [(false, secs(23)), (true, secs(19))] {
        let (report, _) = start_and_stop(move |app, journal| {
            app.spawn_in(Phase::Drain, "request", |_| pending::<()>());
            if closes {
                journal.watch_closing(app);
            }
        })
        .await;
        assert_eq!(time_in(&report, Phase::Drain), drain);
    }
}

#[tokio::test(start_paused = true)]
async fn the_reserve_is_a_tenth_of_a_short_deadline_or_as_set() {
    let short = || Builder::new().deadline(secs(10));
    for (builder, drain) in [(short(), secs(9)), (short().reserve(secs(4)), secs(6))] {
        let stuck = |app: &lameduck::App, _: &_| app.on(Phase::Drain, "stuck", pending::<()>);
        let (service, _) = running(builder, stuck).await;
        assert_eq!(time_in(&stop(service).await, Phase::Drain), drain);
    }
}

#[tokio::test(start_paused = true)]
async fn a_later_phase_may_use_the_time_that_earlier_ones_did_not() {
    let (report, _) = start_and_stop(|app, _| app.resource("pool", secs(20), sleep)).await;
    assert_eq!((report.elapsed, report.exit_code()), (secs(20), 0));
}

#[tokio::test(start_paused = true)]
async fn a_stuck_announce_hook_costs_the_drain_one_reserve_at_most() {
    let (service, journal) = running(Builder::new().pause(secs(5)), |app, journal| {
        app.on(Phase::Announce, "stuck", pending::<()>);
        let request = journal.after(secs(15), "answered");
        app.on(Phase::Drain, "request", || request);
    })
    .await;
    let report = stop(service).await;
    assert_eq!(time_in(&report, Phase::Announce), secs(7));
    assert_eq!(journal.entries(), ["answered"]);
}

#[tokio::test(start_paused = true)]
async fn stuck_resources_do_not_cost_the_rest_their_turns() {
    let (report, journal) = start_and_stop(|app, journal| {
        journal.watch_closing(app);
        app.resource("a", (), |()| pending::<()>());
        let brief = journal.after(Duration::from_millis(300), "between");
        app.resource("between", brief, |close| close);
        app.resource("b", (), |()| pending::<()>());
    })
    .await;
    assert_eq!(journal, ["between", "closed", "flushed"]);
    assert_eq!(stragglers(&report), [("b", Fate::Cut), ("a", Fate::Cut)]);
    assert!(report.stragglers.iter().all(|it| it.during == DURING_CLOSE));
}

#[tokio::test(start_paused = true)]
async fn a_flush_that_blocks_is_abandoned_and_the_next_runs() {
    let (release, released) = std::sync::mpsc::channel::<()>();
    // A paused clock cannot skip this wait, so a stuck task first uses up most of the deadline.
    let builder = Builder::new().deadline(secs(10));
    let (service, journal) = running(builder, |app, journal| {
        app.keep("logs", journal.on_drop("flushed"));
        app.flush("traces", move |_| released.recv());
        app.spawn("stuck", |_| pending::<()>());
    })
    .await;
    let report = stop(service).await;
    assert_eq!(journal.entries(), ["flushed"]);
    assert_eq!(stragglers(&report)[1], ("traces", Fate::StillRunning));
    assert!(report.elapsed <= secs(10), "{report}");
    drop(release);
}

#[tokio::test(start_paused = true)]
async fn a_flush_is_told_how_long_it_has() {
    let offered = Arc::new(Mutex::new(Duration::ZERO));
    let told = offered.clone();
    let _ = start_and_stop(|app, _| {
        app.flush("traces", move |left| *told.lock().unwrap() = left);
        app.spawn("stuck", |_| pending::<()>());
    })
    .await;
    // Its reserve, less a margin for dropping work and one for its own time-out to fire in.
    assert_eq!(*offered.lock().unwrap(), Duration::from_millis(1800));
}

#[tokio::test(start_paused = true)]
async fn the_pause_holds_the_drain_back() {
    let (service, _) = running(Builder::new().pause(secs(5)), |_, _| {}).await;
    let report = stop(service).await;
    assert_eq!(time_in(&report, Phase::Announce), secs(5));
    assert_eq!((report.elapsed, report.exit_code()), (secs(5), 0));
}
