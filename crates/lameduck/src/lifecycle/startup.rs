//! From `Starting` to `Running`: the user's `setup`, its steps, then the registries.

use std::fmt::Display;
use std::sync::Mutex;

use tokio_util::sync::CancellationToken;

use super::narrator::Event;
use super::roster::{Label, Roster, Work};
use super::{Lifecycle, lock};
use crate::outcome::{Fault, attempt_async};
use crate::{Result, State};

#[derive(Debug, Default)]
pub(crate) struct Startup {
    /// `setup` itself and its running steps. A shutdown waits for them to be dropped.
    pub(crate) setup: Roster,
    /// Cancelled when `setup` has returned `Ok`, which lets servers accept.
    pub(crate) set_up: CancellationToken,
    /// The registries that must be joined before the service is ready.
    pub(crate) joins: Roster,
    ready: CancellationToken,
    /// The step that failed last, with its error's message, or `None` for a panic.
    suspect: Mutex<Option<(Label, Option<String>)>>,
}

impl Lifecycle {
    /// Runs `setup`, and makes the service ready unless it fails or a shutdown begins first.
    pub(crate) async fn start_up(&self, label: Label, setup: impl Future<Output = Result>) {
        match self.unless_stopping(attempt_async(setup)).await {
            None => return,
            Some(Err(fault)) => return self.fail(&self.blame(&fault).unwrap_or(label), fault),
            Some(Ok(())) => {}
        }
        if let Err(message) = self.settings.check(self.needs()) {
            let name = "settings".into();
            return self.fail(&Label { name, ..label }, Fault::error(message));
        }

        self.startup.set_up.cancel();
        self.unless_stopping(self.startup.joins.finished()).await;

        let mut record = lock(&self.record);
        if self.state() == State::Starting {
            record.report.was_ready = true;
            self.set_state(State::Running, &mut record);
            drop(record);
            self.narrator.say(Event::Ready {
                deadline: self.settings.deadline(),
                pause: self.settings.pause(self.needs()),
                reserve: self.settings.reserve(),
            });
            self.startup.ready.cancel();
        }
    }

    /// The step that `fault` came from. `setup` may have handled a step's error and then failed
    /// for another reason, so the messages must agree.
    fn blame(&self, fault: &Fault) -> Option<Label> {
        let (label, message) = lock(&self.startup.suspect).take()?;
        let guilty = message.map_or(fault.panicked, |it| fault.message.contains(&it));
        guilty.then_some(label)
    }

    pub(crate) async fn step<T, E: Display>(
        &self,
        label: Label,
        step: impl Future<Output = Result<T, E>>,
    ) -> Result<T, E> {
        self.narrator.say(Event::Step(label.name.to_string()));
        let shard = self.startup.setup.shard();
        let _listed = shard.enter(Work::Named(label.clone()));
        let mut watch = StepWatch {
            lifecycle: self,
            unfinished: Some(label),
        };

        let result = step.await;
        if let (Some(label), Err(error)) = (watch.unfinished.take(), &result) {
            let suspect = (label, Some(error.to_string()));
            *lock(&self.startup.suspect) = Some(suspect);
        }
        result
    }

    /// Waits until the service is ready or never will be, and says which.
    pub(crate) async fn ready(&self) -> bool {
        self.unless_stopping(self.startup.ready.cancelled()).await;
        lock(&self.record).report.was_ready
    }

    /// Waits until `setup` has succeeded or never will, and says which.
    pub(crate) async fn set_up(&self) -> bool {
        self.unless_stopping(self.startup.set_up.cancelled()).await;
        self.startup.set_up.is_cancelled()
    }
}

/// Notes why a step was dropped before it finished.
struct StepWatch<'a> {
    lifecycle: &'a Lifecycle,
    unfinished: Option<Label>,
}

impl Drop for StepWatch<'_> {
    fn drop(&mut self) {
        let (lifecycle, Some(label)) = (self.lifecycle, self.unfinished.take()) else {
            return;
        };
        if std::thread::panicking() {
            *lock(&lifecycle.startup.suspect) = Some((label, None));
        } else if lifecycle.state().is_stopping() {
            lock(&lifecycle.record).report.interrupted_step = Some(label.name.into_owned());
        }
    }
}
