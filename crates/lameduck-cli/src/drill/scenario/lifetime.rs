//! Scenarios about when, and how completely, the service goes.

use std::io;
use std::time::Duration;

use lameduck_clients::{frames, http1, next_id};

use super::stage::{Finding, Shortfall, Stage, held};
use crate::drill::words::span;

/// Time for a child that was told to stop along with its parent to do so.
const CHILD_GRACE: Duration = Duration::from_secs(1);

pub(super) async fn exit(stage: &mut Stage<'_>) -> Finding {
    stage.signal()?;
    let took = stage.stop.over().await;
    let exit = stage.stop.exited().await;
    let clean = exit.killed || exit.status.is_clean(stage.plan.signal);
    held(clean, format!("{} after {took}", exit.status))
}

pub(super) async fn children(stage: &mut Stage<'_>) -> Finding {
    stage.signal()?;
    stage.stop.exited().await;
    let survivors = stage.stop.service.family.survivors(CHILD_GRACE).await;
    let (named, more) = survivors.split_at(survivors.len().min(3));
    let more = match more.len() {
        _ if named.is_empty() => return Ok("no process left behind".into()),
        0 => String::new(),
        more => format!(" and {more} more"),
    };
    let summary = format!(
        "{}{more} still running {} after the exit",
        named.join(", "),
        span(CHILD_GRACE)
    );
    Err(Shortfall::Failed(summary))
}

/// One client sends nothing, one stops half-way through its header and, with `--http2`, one sends
/// its preface and then answers no frame.
pub(super) async fn silent_client(stage: &mut Stage<'_>) -> Finding {
    let endpoint = stage.fastest();
    let target = &endpoint.target;
    let connect = async {
        let mute = target.dial().await?;
        let mut halting = http1::Connection::open(target).await?;
        let request = halting.encode(&endpoint.request(next_id()));
        let head = request.len() - endpoint.template.body.len();
        halting.send_raw(&request[..head / 2]).await?;
        let deaf = match stage.plan.clients.http2 {
            true => Some(frames::Connection::open(target).await?),
            false => None,
        };
        io::Result::Ok((mute, halting, deaf))
    };
    let _clients = stage.set_up("connect", connect).await?;
    // A server with one thread never gets to a later connection, and that is for the stop to show.
    let patience = stage.slowest().1 + Duration::from_secs(1);
    tokio::time::timeout(patience, stage.until_accepted(endpoint))
        .await
        .unwrap_or(Ok(()))?;

    stage.expect_prompt_stop(Duration::ZERO);
    stage.signal()?;
    Ok(format!("gone after {}", stage.stop.over().await))
}
