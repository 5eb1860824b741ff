//! Tasks that stay on a roster until they are dropped.

use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll};

use pin_project_lite::pin_project;
use tokio::runtime::Handle;
use tokio::task::JoinHandle;

use super::roster::{Shard, Ticket};

pin_project! {
    /// Fields drop in order, so the next phase begins only once the future has given back its
    /// pool connections and ended its spans.
    struct Listed<F, T> {
        #[pin]
        future: F,
        ticket: T,
    }
}

impl<F: Future, T> Future for Listed<F, T> {
    type Output = F::Output;

    fn poll(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<F::Output> {
        self.project().future.poll(cx)
    }
}

/// Spawns `future` as the work that `ticket`, from `shard`, stands for.
#[track_caller]
pub(crate) fn spawn<F>(
    runtime: &Handle,
    shard: &Arc<Shard>,
    ticket: impl std::borrow::Borrow<Ticket> + Send + 'static,
    future: F,
) -> JoinHandle<F::Output>
where
    F: Future<Output: Send + 'static> + Send + 'static,
{
    let slot = ticket.borrow().slot();
    let task = runtime.spawn(Listed { future, ticket });
    shard.attach(slot, task.abort_handle());
    task
}

/// The handle of a task that never ran: awaiting it gives a cancelled `JoinError`.
pub(crate) fn refused<T: Send + 'static>(runtime: &Handle) -> JoinHandle<T> {
    let task = runtime.spawn(std::future::pending());
    task.abort();
    task
}
