//! Prints the heap's size before, during and after 100,000 tracked tasks. It is a program of its
//! own because counting allocations slows them.

use std::alloc::System;
use std::sync::Arc;

use stats_alloc::{INSTRUMENTED_SYSTEM, StatsAlloc};
use tokio::sync::Semaphore;

#[global_allocator]
static HEAP: &StatsAlloc<System> = &INSTRUMENTED_SYSTEM;

fn heap() -> usize {
    let stats = HEAP.stats();
    stats.bytes_allocated - stats.bytes_deallocated
}

#[tokio::main]
async fn main() -> lameduck::Result {
    let service = lameduck::Builder::new().start(async |_| Ok(()));
    service.ready().await;
    let gate = Arc::new(Semaphore::new(0));

    let before = heap();
    let task = |_| service.app().track("task", gate.clone().acquire_owned());
    let tasks: Vec<_> = (0..100_000).map(task).collect();
    let during = heap();
    gate.close();
    for task in tasks {
        task.await?.unwrap_err();
    }
    println!("{before} {during} {}", heap());
    Ok(())
}
