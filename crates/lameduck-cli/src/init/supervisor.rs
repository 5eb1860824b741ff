//! The loop, and the clock of a stop: the pause, the search for orphans, the deadline.

use std::io;
use std::thread::sleep;
use std::time::{Duration, Instant};

use super::family::Family;
use super::signals::{Inbox, Received, Signal};
use super::table::Process;
use super::{Args, say};

/// No signal tells of an orphan whose parent was not our child, so a stop has to keep looking.
const LOOK_EVERY: Duration = Duration::from_millis(100);
/// How long what the service left behind may hold init up before it is named.
const QUIET_WAIT: Duration = Duration::from_secs(2);
/// A process in uninterruptible sleep outlasts even SIGKILL, so that wait is bounded too.
const KILL_PATIENCE: Duration = Duration::from_secs(1);
const KILL_EVERY: Duration = Duration::from_millis(5);
const MOST_NAMED: usize = 10;
/// The library's code for work that was cut at a limit.
const EXIT_CUT: u8 = 124;

#[derive(Debug)]
pub(super) struct Supervisor<'a> {
    args: &'a Args,
    family: Family,
    state: State,
    deadline: Option<Instant>,
    /// When to say what init is waiting for, now that the service has ended.
    explain_at: Option<Instant>,
    explained: bool,
}

#[derive(Clone, Copy, Debug)]
enum State {
    Running,
    Pausing { signal: Signal, until: Instant },
    Stopping(Signal),
}

impl<'a> Supervisor<'a> {
    pub(super) fn new(args: &'a Args, family: Family) -> Self {
        Self {
            args,
            family,
            state: State::Running,
            deadline: None,
            explain_at: None,
            explained: false,
        }
    }

    /// Returns the exit status once no descendant is left.
    pub(super) fn run(mut self, inbox: &Inbox) -> io::Result<u8> {
        while self.reap()? {
            if self.deadline.is_some_and(|at| at <= Instant::now()) {
                return self.kill_the_rest();
            }
            let wake = self.advance();
            match inbox.next(wake.into_iter().chain(self.deadline).min())? {
                None | Some(Received::Direct(Signal::CHLD)) => {}
                Some(Received::Direct(signal)) => self.receive(signal),
                // Not a stop: to an interactive command Ctrl-C may mean only "cancel this line".
                Some(Received::Typed(signal)) => self.family.forward_typed(signal),
            }
        }
        Ok(self.family.status())
    }

    fn is_stop(&self, signal: Signal) -> bool {
        [Signal::TERM, Signal::INT, self.args.stop_signal].contains(&signal)
    }

    fn reap(&mut self) -> io::Result<bool> {
        let mut undelivered = Vec::new();
        let any_left = self.family.reap(&mut undelivered)?;
        // During a stop, its signal reaches every orphan as it is. A typed INT begins none.
        if let State::Stopping(_) = self.state {
            undelivered.retain(|&signal| !self.is_stop(signal));
        }
        for signal in undelivered {
            self.family.redeliver(signal);
        }
        Ok(any_left)
    }

    fn receive(&mut self, signal: Signal) {
        if !self.is_stop(signal) {
            return self.family.forward(signal, false);
        }
        // INT is a person, who does not want to wait for a load balancer.
        let is_held = signal == Signal::TERM || signal == self.args.stop_signal;
        match self.state {
            State::Running if is_held => {
                let until = Instant::now() + self.args.pause;
                self.enter(State::Pausing { signal, until });
            }
            State::Pausing { .. } if is_held => {}
            _ => self.stop(signal),
        }
    }

    fn stop(&mut self, signal: Signal) {
        self.enter(State::Stopping(signal));
        self.family.forward(signal, true);
    }

    fn enter(&mut self, state: State) {
        if let State::Running = std::mem::replace(&mut self.state, state) {
            self.deadline = self.args.deadline.map(|length| Instant::now() + length);
        }
    }

    /// Does what is due, and returns when the next thing will be. While the service runs, nothing is.
    fn advance(&mut self) -> Option<Instant> {
        let has_service = self.family.has_service();
        loop {
            match self.state {
                State::Running if has_service => return None,
                // A container ends with its command, or a crash would leave its helpers running.
                State::Running => self.stop(self.args.stop_signal),
                State::Pausing { until, .. } if has_service && Instant::now() < until => {
                    return Some(until);
                }
                State::Pausing { signal, .. } => self.stop(signal),
                State::Stopping(signal) => {
                    self.family.stop_orphans(signal);
                    if !has_service && self.deadline.is_none() {
                        self.explain_the_wait();
                    }
                    return Some(Instant::now() + LOOK_EVERY);
                }
            }
        }
    }

    fn explain_the_wait(&mut self) {
        let now = Instant::now();
        if self.explained || now < *self.explain_at.get_or_insert(now + QUIET_WAIT) {
            return;
        }
        let living = self.family.living();
        self.explained = !living.is_empty();
        if self.explained {
            let names = names(&living);
            say(format_args!(
                "the command has ended; waiting for {names} (--deadline sets a limit)"
            ));
        }
    }

    fn kill_the_rest(mut self) -> io::Result<u8> {
        let doomed = self.family.living();
        let began = Instant::now();
        // Again and again, because a process may fork between the look and the kill.
        while self.family.reap(&mut Vec::new())? && began.elapsed() < KILL_PATIENCE {
            for process in self.family.living() {
                let _ = Signal::KILL.send(process.pid);
            }
            sleep(KILL_EVERY);
        }
        // Only now, because a write to a full pipe could have put off the killing.
        if !doomed.is_empty() {
            say(format_args!("killed at the deadline: {}", names(&doomed)));
        }
        let survivors = self.family.living();
        if !survivors.is_empty() {
            say(format_args!("still running: {}", names(&survivors)));
        }
        Ok(match self.family.status() {
            0 if !doomed.is_empty() => EXIT_CUT,
            status => status,
        })
    }
}

fn names(processes: &[Process]) -> String {
    let named = processes.iter().take(MOST_NAMED).map(Process::to_string);
    let named = named.collect::<Vec<_>>().join(", ");
    match processes.len().saturating_sub(MOST_NAMED) {
        0 => named,
        more => format!("{named} and {more} more"),
    }
}
