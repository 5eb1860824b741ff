//! Whether a load balancer is warned, and given time to act.

use std::cell::Cell;
use std::time::Duration;

use lameduck_clients::{Load, Outcome};
use tokio_util::sync::CancellationToken;

use super::stage::{Finding, Shortfall, Stage, given, held};
use crate::drill::endpoint::Endpoint;
use crate::drill::words::span;

/// How often the probe is asked, and so how exact the times are.
const INTERVAL: Duration = Duration::from_millis(20);
/// Enough clients to begin a request each [`INTERVAL`] on a slow URL, within reason.
const MAX_CLIENTS: usize = 32;

pub(super) async fn play(stage: &mut Stage<'_>) -> Finding {
    let plan = stage.plan;
    let (url, probe) = (stage.fastest(), given(&plan.ready));
    let done = CancellationToken::new();
    let _stop_clients = done.drop_guard_ref();
    let start = |endpoint: &Endpoint, clients: usize| {
        let template = endpoint.clone();
        let load = Load {
            clients,
            interval: INTERVAL * clients as u32,
            patience: plan.clients.patience,
            max_time: plan.clients.patience + plan.grace,
            ..Load::new(&endpoint.target, move |id| template.request(id))
        };
        load.start(&done)
    };

    let mut requests = start(url, plan.clients.count.min(MAX_CLIENTS));
    if let Some(first) = requests.recv().await {
        stage.tally.record(&first);
    }
    let mut probes = start(probe, 1);
    if !probes
        .recv()
        .await
        .is_some_and(|first| first.outcome.is_answered())
    {
        return Err(Shortfall::Inconclusive(
            "the service was not ready before the signal".into(),
        ));
    }

    let signalled = stage.signal()?;
    let last_served = Cell::new(signalled);
    let traffic = async {
        let mut unbroken = true;
        while let Some(record) = requests.recv().await {
            stage.tally.record(&record);
            unbroken &= !matches!(record.outcome, Outcome::Rejected(_));
            if unbroken && record.outcome.is_answered() {
                last_served.set(record.began.max(last_served.get()));
            }
        }
    };
    let warning = async {
        while let Some(record) = probes.recv().await {
            if !record.outcome.is_answered() {
                return Some(record);
            }
        }
        None
    };
    let over = async {
        stage.stop.over().await;
        done.cancel();
    };
    let ((), warning, ()) = tokio::join!(traffic, warning, over);

    // A probe's own port may close as its way of failing, while the service's stays open.
    let warned = warning
        .map(|record| {
            (
                record.sent.map_or(record.began, |_| record.ended),
                record.outcome,
            )
        })
        .filter(|(at, outcome)| {
            matches!(outcome, Outcome::Rejected(_))
                || probe.address != url.address && *at < last_served.get()
        });
    let Some((warned, _)) = warned else {
        return Err(Shortfall::Failed(
            "the probe did not fail while the service still served".into(),
        ));
    };
    let pause = last_served.get().saturating_duration_since(warned);
    let mut summary = format!(
        "failed after {}; traffic was served for {} more",
        span(warned - signalled),
        span(pause)
    );
    let enough = !pause.is_zero() && pause >= plan.min_pause;
    if !enough {
        summary += &format!(", short of {} (--min-pause)", span(plan.min_pause));
    }
    held(enough, summary)
}
