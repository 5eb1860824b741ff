//! `App::track` beside `TaskTracker::spawn`: starting 100,000 tasks that are all live at once,
//! then letting them finish.

use std::process::Command;
use std::sync::Arc;
use std::time::Instant;

use lameduck::Result;
use tokio::runtime::Runtime;
use tokio::sync::Semaphore;
use tokio_util::task::TaskTracker;

use crate::{load, server, table};

const TASKS: usize = 100_000;

pub(crate) fn measure() -> Result {
    table::head("Measure", &["ratio", "`track`", "`TaskTracker::spawn`"]);
    let results = table::interleave(101, &[true, false], |ours| {
        // From a task, as a handler would.
        let runtime = Runtime::new()?;
        Ok(runtime.block_on(runtime.spawn(nanoseconds_each(ours)))?)
    })?;
    table::compare("ns per task", &results, 0);

    let heap = load::output(&mut Command::new(server::sibling("track-heap")?))?;
    let heap = heap.split_whitespace().collect::<Vec<_>>().join(", ");
    println!("\nHeap bytes before, during and after: {heap}.");
    Ok(())
}

async fn nanoseconds_each(ours: bool) -> f64 {
    let service = lameduck::Builder::new().start(async |_| Ok(()));
    service.ready().await;
    let (tracker, gate) = (TaskTracker::new(), Arc::new(Semaphore::new(0)));

    let began = Instant::now();
    for _ in 0..TASKS {
        let task = gate.clone().acquire_owned();
        drop(match ours {
            true => service.app().track("task", task),
            false => tracker.spawn(task),
        });
    }
    gate.close();
    tracker.close();
    tracker.wait().await;
    service.shutdown("measured");
    assert!(service.stopped().await.is_clean());
    began.elapsed().as_nanos() as f64 / TASKS as f64
}
