//! A stop in the middle of steady load.

use std::time::Duration;

use lameduck_clients::Record;

use super::stage::{Finding, Shortfall, Stage, held};
use crate::drill::traffic::{KEPT, Kind, Shape, Traffic};

const WARM_UP: Duration = Duration::from_millis(300);

/// Each client sends until it is refused or the service is gone. A refusal is safe to retry.
pub(super) async fn play(stage: &mut Stage<'_>, kind: Kind) -> Finding {
    let plan = stage.plan;
    let shape = Shape {
        kinds: &[kind],
        latencies: &stage.baseline.latencies,
        until_refused: true,
        max_time: plan.clients.warm_up_limit() + plan.grace,
    };
    let mut traffic = Traffic::start(&plan.clients, shape);
    traffic.warm_up(WARM_UP, &mut stage.tally).await;

    // A kept connection may finish one request and be allowed another.
    stage.expect_prompt_stop(2 * stage.slowest().1);
    let signalled = stage.signal()?;
    let mut failed_early = false;
    let mut record = |record: Record| {
        failed_early |= record.ended < signalled && !record.outcome.is_answered();
        stage.tally.record(&record);
    };
    {
        let mut over = std::pin::pin!(stage.stop.over());
        loop {
            tokio::select! {
                _ = &mut over => break,
                Some(next) = traffic.next() => record(next),
            }
        }
    }
    traffic.finish(&mut stage.tally).await;

    if failed_early {
        return Err(Shortfall::Inconclusive(
            "a request failed before the signal".into(),
        ));
    }
    let counts = stage.tally.counts;
    let safe = counts.lost + counts.rejected == 0;
    if safe && kind == KEPT && !traffic.reused {
        return Err(Shortfall::Inconclusive(
            "no connection was kept for a second request".into(),
        ));
    }
    held(safe, counts.to_string())
}
