//! The handle through which a service registers its parts.

use std::borrow::Cow;
use std::fmt::{self, Display};
use std::sync::Arc;
use std::time::Duration;

use tokio::task::JoinHandle;
use tokio_util::sync::CancellationToken;

use crate::lifecycle::closers::{Action, Closer};
use crate::lifecycle::roster::{Label, Shard, Ticket, Work};
use crate::lifecycle::{Lifecycle, task};
use crate::outcome::{attempt, attempt_async};
use crate::{Cause, Outcome, Phase, State};

tokio::task_local! {
    /// Set inside tracked work: whether it finishes before the background tasks stop.
    static TRACKED_EARLY: bool;
}

/// A service's handle on its own lifecycle. It is cheap to clone, and works from any thread.
///
/// | To | Call | Stops in |
/// |---|---|---|
/// | Name a start-up step | [`step`](Self::step) | |
/// | Join a service registry | [`register`](Self::register) | `Announce` |
/// | Serve HTTP | `listen`, `serve` (feature `http`) | `Drain` |
/// | Run another library's server | [`spawn_server`](Self::spawn_server) | `Drain` |
/// | Handle a queue's messages | [`consume`](Self::consume) | `Drain` |
/// | Finish one-off work | [`track`](Self::track) | `Workers` |
/// | Run a background task | [`spawn`](Self::spawn) | `Workers` |
/// | Close a pool or client | [`resource`](Self::resource) | `Close` |
/// | Flush telemetry | [`flush`](Self::flush), [`keep`](Self::keep) | `Flush` |
/// | Do anything else | [`on`](Self::on), [`spawn_in`](Self::spawn_in) | any |
///
/// Every name is for people: it appears in logs and in the [`Report`](crate::Report), beside the
/// source line of the call. Anything registered after its phase is over is not run, and is
/// reported as [refused](crate::Fate::Refused).
#[derive(Clone)]
pub struct App {
    pub(crate) lifecycle: Arc<Lifecycle>,
}

/// Starting up.
impl App {
    /// Awaits a named start-up step, and returns its result.
    ///
    /// The step is logged, and the report names it if `setup` fails with its error or a signal
    /// interrupts it.
    ///
    /// ```
    /// # async fn example(app: lameduck::App) -> lameduck::Result {
    /// let config = app.step("read config", tokio::fs::read("shop.toml")).await?;
    /// # Ok(()) }
    /// ```
    #[track_caller]
    pub fn step<T, E: Display>(
        &self,
        name: impl Into<Cow<'static, str>>,
        step: impl IntoFuture<Output = Result<T, E>>,
    ) -> impl Future<Output = Result<T, E>> {
        self.lifecycle.step(Label::new(name), step.into_future())
    }
}

/// Tasks and hooks.
impl App {
    /// Spawns a background task, which is told to stop in [`Phase::Workers`].
    ///
    /// `task` is called at once with a token that is cancelled when it should stop: after the
    /// servers and the tracked work that may feed it, and before the resources that it may use.
    /// An error or a panic shuts the service down; returning early without one does not.
    ///
    /// For work that ends by itself, use [`track`](Self::track).
    ///
    /// ```
    /// # async fn send_due_mail() -> std::io::Result<()> { Ok(()) }
    /// # fn example(app: lameduck::App) {
    /// app.spawn("mailer", async |stop| {
    ///     let mut every_minute = tokio::time::interval(std::time::Duration::from_secs(60));
    ///     while stop.run_until_cancelled(every_minute.tick()).await.is_some() {
    ///         send_due_mail().await?; // Never interrupted half-way.
    ///     }
    ///     lameduck::ok()
    /// });
    /// # }
    /// ```
    #[track_caller]
    pub fn spawn<F, Fut>(&self, name: impl Into<Cow<'static, str>>, task: F)
    where
        F: FnOnce(CancellationToken) -> Fut,
        Fut: Future<Output: Outcome> + Send + 'static,
    {
        self.spawn_in(Phase::Workers, name, task);
    }

    /// Like [`spawn`](Self::spawn), for a task that is told to stop, and awaited, in `phase`.
    #[track_caller]
    pub fn spawn_in<F, Fut>(&self, phase: Phase, name: impl Into<Cow<'static, str>>, task: F)
    where
        F: FnOnce(CancellationToken) -> Fut,
        Fut: Future<Output: Outcome> + Send + 'static,
    {
        self.supervise(phase, Label::new(name), |stop, _| task(stop));
    }

    /// Spawns a server that owns its accept loop, such as actix-web's.
    ///
    /// This is [`spawn_in`](Self::spawn_in) for [`Phase::Drain`], with two differences. The
    /// future is first polled when `setup` has returned `Ok`, and never if it fails. And the
    /// service counts as one that takes traffic, so it [pauses](crate::Builder::pause) under
    /// Kubernetes. Turn the server's own signal handling off.
    #[track_caller]
    pub fn spawn_server<F, Fut>(&self, name: impl Into<Cow<'static, str>>, server: F)
    where
        F: FnOnce(CancellationToken) -> Fut,
        Fut: Future<Output: Outcome> + Send + 'static,
    {
        use crate::outcome::sealed::IntoResult;

        let lifecycle = Arc::clone(&self.lifecycle);
        lifecycle.note_server();
        self.spawn_in(Phase::Drain, name, |stop| {
            let server = server(stop);
            async move {
                match lifecycle.set_up().await {
                    true => server.await.into_result(),
                    false => Ok(()),
                }
            }
        });
    }

    /// Registers a hook to run in `phase`.
    ///
    /// A phase's hooks run concurrently, with each other and with the stopping of its tasks. In
    /// `Close` and `Flush` they come before the resources and flushes. They run after a failed
    /// start too. One that fails is reported, and never skips another.
    ///
    /// ```
    /// # async fn release_lease() {}
    /// # fn example(app: lameduck::App) {
    /// app.on(lameduck::Phase::Announce, "release lease", release_lease);
    /// # }
    /// ```
    #[track_caller]
    pub fn on<F, Fut>(&self, phase: Phase, name: impl Into<Cow<'static, str>>, hook: F)
    where
        F: FnOnce() -> Fut + Send + 'static,
        Fut: Future<Output: Outcome> + Send + 'static,
    {
        self.supervise(phase, Label::new(name), async |stop, ticket| {
            stop.cancelled().await;
            ticket.restart();
            hook().await
        });
    }

    /// Spawns a task of `phase` whose failure shuts the service down.
    pub(crate) fn supervise<Fut>(
        &self,
        phase: Phase,
        label: Label,
        task: impl FnOnce(CancellationToken, Arc<Ticket>) -> Fut,
    ) where
        Fut: Future<Output: Outcome> + Send + 'static,
    {
        let stage = self.lifecycle.stage(phase);
        let shard = stage.tasks.shard();
        let Some(ticket) = self.lifecycle.admit(shard, label.clone()).map(Arc::new) else {
            return;
        };
        let task = task(stage.stop.child_token(), Arc::clone(&ticket));
        let lifecycle = Arc::clone(&self.lifecycle);
        task::spawn(&self.lifecycle.runtime, shard, ticket, async move {
            if let Err(fault) = attempt_async(task).await {
                lifecycle.fail(&label, fault);
            }
        });
    }
}

/// One-off work.
impl App {
    /// Spawns one-off work that a shutdown waits for. Use it where you would `tokio::spawn`.
    ///
    /// The work finishes before background tasks are told to stop and before resources close.
    /// Its result, or its panic, is the caller's: await the handle for it, or drop the handle
    /// and the work goes on.
    ///
    /// Once [`Phase::Workers`] is over, new work is refused. Work that is refused, or cut at the
    /// phase's limit, is named in the report, and its handle gives a
    /// [cancelled](tokio::task::JoinError::is_cancelled) error.
    ///
    /// ```
    /// # async fn send_receipt(_: u64) {}
    /// async fn checkout(app: lameduck::App, order: u64) -> &'static str {
    ///     app.track("send receipt", send_receipt(order));
    ///     "thank you"
    /// }
    /// ```
    #[track_caller]
    pub fn track<F>(&self, name: impl Into<Cow<'static, str>>, work: F) -> JoinHandle<F::Output>
    where
        F: Future<Output: Send + 'static> + Send + 'static,
    {
        self.track_as(Label::new(name), work)
    }

    pub(crate) fn track_as<F>(&self, label: Label, work: F) -> JoinHandle<F::Output>
    where
        F: Future<Output: Send + 'static> + Send + 'static,
    {
        let runtime = &self.lifecycle.runtime;
        match self.admit_tracked(label) {
            Some((shard, ticket, early)) => {
                task::spawn(runtime, shard, ticket, TRACKED_EARLY.scope(early, work))
            }
            None => task::refused(runtime),
        }
    }

    /// Like [`track`](Self::track), where you would `tokio::task::spawn_blocking`.
    ///
    /// Blocking work that has begun cannot be aborted: at the phase's limit it is reported as
    /// [still running](crate::Fate::StillRunning), and left.
    #[track_caller]
    pub fn track_blocking<F, T>(&self, name: impl Into<Cow<'static, str>>, work: F) -> JoinHandle<T>
    where
        F: FnOnce() -> T + Send + 'static,
        T: Send + 'static,
    {
        let runtime = &self.lifecycle.runtime;
        let Some((shard, ticket, early)) = self.admit_tracked(Label::new(name)) else {
            return task::refused(runtime);
        };
        let slot = ticket.slot();
        let task = runtime.spawn_blocking(move || {
            let _listed = ticket;
            TRACKED_EARLY.sync_scope(early, work)
        });
        shard.attach(slot, task.abort_handle());
        task
    }

    fn admit_tracked(&self, label: Label) -> Option<(&Arc<Shard>, Ticket, bool)> {
        // Early work passes its place on to what it tracks. Nothing else joins it during
        // `Workers`, or a background task that keeps tracking would never be told to stop.
        let early = self.state() < State::Stopping(Phase::Workers)
            || TRACKED_EARLY.try_get().unwrap_or(false);
        let mut work = Work::Named(label);
        if early {
            let shard = self.lifecycle.tracked_early.shard();
            match shard.enter(work) {
                Ok(ticket) => return Some((shard, ticket, true)),
                Err(refused) => work = refused,
            }
        }
        let shard = self.lifecycle.tracked_late.shard();
        Some((shard, self.lifecycle.admit_work(shard, work)?, false))
    }
}

/// Resources and telemetry.
impl App {
    /// Registers a resource, to be closed in [`Phase::Close`] by `close(value)`.
    ///
    /// Resources close one at a time, the last registered first, after every request, consumer
    /// and task has finished or been dropped. One that is stuck does not cost the rest their turn.
    ///
    /// ```
    /// # #[derive(Clone)] struct Pool;
    /// # impl Pool { async fn close(&self) {} }
    /// # fn example(app: lameduck::App, db: Pool) {
    /// app.resource("postgres", db.clone(), async |db| db.close().await);
    /// # }
    /// ```
    #[track_caller]
    pub fn resource<T, F, Fut>(&self, name: impl Into<Cow<'static, str>>, value: T, close: F)
    where
        T: Send + 'static,
        F: FnOnce(T) -> Fut + Send + 'static,
        Fut: Future<Output: Outcome> + Send + 'static,
    {
        let action = Action::Async(Box::pin(attempt_async(async { close(value).await })));
        let label = Label::new(name);
        self.lifecycle
            .close_in(Phase::Close, Closer { label, action });
    }

    /// Like [`resource`](Self::resource), for a `close` that blocks.
    ///
    /// It runs on a thread of its own, which is abandoned if it outlasts its turn. Its second
    /// argument is the time that it has.
    #[track_caller]
    pub fn resource_blocking<T, F, O>(&self, name: impl Into<Cow<'static, str>>, value: T, close: F)
    where
        T: Send + 'static,
        F: FnOnce(T, Duration) -> O + Send + 'static,
        O: Outcome,
    {
        self.close_blocking(Phase::Close, Label::new(name), |left| close(value, left));
    }

    /// Registers a blocking flush, to run in [`Phase::Flush`] with the time that it has.
    ///
    /// Flushes run one at a time, the last registered first, so register logging before
    /// everything else. Each has a thread of its own, and works when the runtime is blocked.
    ///
    /// ```
    /// # struct Provider;
    /// # impl Provider { fn force_flush(&self) -> std::io::Result<()> { Ok(()) } }
    /// # fn example(app: lameduck::App, traces: Provider) {
    /// app.flush("traces", move |_time_left| traces.force_flush());
    /// # }
    /// ```
    #[track_caller]
    pub fn flush<F, O>(&self, name: impl Into<Cow<'static, str>>, flush: F)
    where
        F: FnOnce(Duration) -> O + Send + 'static,
        O: Outcome,
    {
        self.close_blocking(Phase::Flush, Label::new(name), flush);
    }

    /// Holds a guard, such as a log appender's, and drops it as a [`flush`](Self::flush).
    ///
    /// A guard left in a local variable of `setup` is dropped when `setup` returns, which is at
    /// start-up, and the service then runs without its logs.
    #[track_caller]
    pub fn keep(&self, name: impl Into<Cow<'static, str>>, guard: impl Send + 'static) {
        self.flush(name, |_| drop(guard));
    }

    fn close_blocking<O: Outcome>(
        &self,
        phase: Phase,
        label: Label,
        close: impl FnOnce(Duration) -> O + Send + 'static,
    ) {
        let action = Action::Blocking(Box::new(|left| attempt(|| close(left))));
        self.lifecycle.close_in(phase, Closer { label, action });
    }
}

/// Watching and starting the shutdown.
impl App {
    /// Where the service is in its life. This takes no lock.
    #[inline]
    pub fn state(&self) -> State {
        self.lifecycle.state()
    }

    /// Waits for the start to end. Returns whether the service became ready, as opposed to
    /// failing or being stopped first. Do not await it in `setup`, for which it waits.
    ///
    /// It is cancel safe.
    pub fn ready(&self) -> impl Future<Output = bool> + Send + use<> {
        let lifecycle = Arc::clone(&self.lifecycle);
        async move { lifecycle.ready().await }
    }

    /// Waits for `phase` to begin, and returns at once if it has.
    ///
    /// Waiting does not hold the phase back; [`on`](Self::on) does. It is cancel safe, and
    /// polling it again takes no lock, so it suits a `select!` in a busy loop.
    pub fn stopping(&self, phase: Phase) -> impl Future<Output = ()> + Send + use<> {
        let lifecycle = Arc::clone(&self.lifecycle);
        async move { lifecycle.stopping(phase).await }
    }

    /// How long until the work that is being waited for is cut, or `None` before a shutdown.
    ///
    /// Each phase has a limit of its own, so this rises when the next one begins. To learn how
    /// long a request has, ask once [`Phase::Drain`] has begun.
    pub fn time_left(&self) -> Option<Duration> {
        self.lifecycle.time_left()
    }

    /// Begins a graceful shutdown, and returns at once. The first cause is the one reported.
    ///
    /// This is a clean stop. To exit with a failure, return an error from a task.
    pub fn shutdown(&self, reason: impl Into<String>) {
        self.lifecycle.trigger(Cause::Requested(reason.into()));
    }
}

impl fmt::Debug for App {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut app = f.debug_struct("App");
        app.field("state", &self.state()).finish_non_exhaustive()
    }
}
