//! Init's children: which of them is the service, what each has been sent, and how they ended.
//!
//! 1. Short of the deadline, only init's own children are signalled. A worker is its parent's
//!    business for as long as that parent lives.
//! 2. A child stays listed until it is reaped, so a listed pid never names another process.
//! 3. *The service* is the command at first. If it dies of a signal that init sent, it was a
//!    wrapper, and the orphans that have come since that signal take its place. If it dies of one
//!    that was typed, the orphans that heard it too do.

use std::collections::{HashMap, HashSet};
use std::io;
use std::time::{Duration, Instant};

use rustix::io::Errno;
use rustix::process::{Pid, WaitOptions, WaitStatus, wait};

use super::say;
use super::signals::Signal;
use super::table::{Mask, Process, Table};

/// How long the reader of a pipeline has to finish by itself once its writer is gone.
const READER_ALLOWANCE: Duration = Duration::from_millis(500);

#[derive(Debug)]
pub(super) struct Family {
    table: Table,
    children: HashMap<Pid, Child>,
    /// The descendants that each signal from the terminal reached, the last time that it came.
    heard: HashMap<Signal, HashSet<Pid>>,
    /// The descendants that had ended, unreaped, by the last forwarded signal. They outlive nothing.
    zombies: HashSet<Pid>,
    /// The service's status, where it ended in some way of its own. The first failure stands.
    own_status: Option<u8>,
    /// The status of the last of the service to die of a forwarded signal.
    forwarded_status: Option<u8>,
}

#[derive(Debug, Default)]
struct Child {
    role: Role,
    sent: HashSet<Signal>,
    caught: Mask,
    feed: Feed,
}

/// Whether a child reads another's output.
#[derive(Clone, Copy, Debug, Default)]
enum Feed {
    #[default]
    Never,
    Open,
    /// When init first saw that the writer had gone.
    Ended(Instant),
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
enum Role {
    Service,
    /// An orphan from before the service was last signalled, such as a daemon.
    Bystander,
    /// An orphan since then, which may be what a wrapper was wrapping.
    #[default]
    Newcomer,
}

impl Family {
    pub(super) fn new(command: Pid, table: Table) -> Self {
        let service = Child {
            role: Role::Service,
            ..Child::default()
        };
        Self {
            table,
            children: HashMap::from([(command, service)]),
            heard: HashMap::new(),
            zombies: HashSet::new(),
            own_status: None,
            forwarded_status: None,
        }
    }

    pub(super) fn has_service(&self) -> bool {
        self.children.values().any(|it| it.role == Role::Service)
    }

    pub(super) fn status(&self) -> u8 {
        match self.own_status.or(self.forwarded_status) {
            Some(status) if !self.has_service() => status,
            // It is stuck in the kernel, where even SIGKILL has to wait.
            _ => Signal::KILL.status(),
        }
    }

    /// Passes a signal to the service. A stop signal reaches the reader of a pipeline later, through
    /// [`stop_orphans`](Self::stop_orphans).
    pub(super) fn forward(&mut self, signal: Signal, is_stop: bool) {
        let zombies = self.look().into_iter().filter(|process| process.is_zombie);
        self.zombies = zombies.map(|it| it.pid).collect();
        for (&pid, child) in &mut self.children {
            if child.role != Role::Service {
                child.role = Role::Bystander;
            } else if !child.is_spared(signal, is_stop) {
                child.send(signal, pid);
            }
        }
    }

    /// Passes a signal from the terminal to as much of the service as has left init's group, and
    /// so has not had it already.
    pub(super) fn forward_typed(&mut self, signal: Signal) {
        // Not one that ignores it, as a shell's background job does: that still needs stopping.
        let heard = (self.table.descendants().into_iter())
            .filter(|process| is_in_our_group(process.pid) && !process.ignored.has(signal));
        self.heard.insert(signal, heard.map(|it| it.pid).collect());
        for (&pid, child) in &mut self.children {
            if child.role == Role::Service && !is_in_our_group(pid) {
                child.send(signal, pid);
            }
        }
    }

    /// Tells each child that has not had `signal` to stop, unless it is still a reader.
    pub(super) fn stop_orphans(&mut self, signal: Signal) {
        self.look();
        for (&pid, child) in &mut self.children {
            if !child.sent.contains(&signal) && !child.is_reader() {
                child.send(signal, pid);
                // One that has been suspended could not act on it.
                let _ = Signal::CONT.send(pid);
            }
        }
    }

    /// Every descendant that is still running.
    pub(super) fn living(&self) -> Vec<Process> {
        let mut processes = self.table.descendants();
        processes.retain(|process| !process.is_zombie);
        processes
    }

    /// Collects the children that have ended. Returns whether any are left, and with them any
    /// descendant at all. A signal of init's that killed a wrapper is added to `undelivered`.
    pub(super) fn reap(&mut self, undelivered: &mut Vec<Signal>) -> io::Result<bool> {
        loop {
            match wait(WaitOptions::NOHANG) {
                Ok(Some((pid, status))) => undelivered.extend(self.bury(pid, status)),
                Ok(None) => return Ok(true),
                Err(Errno::CHILD) => return Ok(false),
                Err(error) => return Err(error.into()),
            }
        }
    }

    fn bury(&mut self, pid: Pid, status: WaitStatus) -> Option<Signal> {
        let child = self.children.remove(&pid);
        let child = child.filter(|child| child.role == Role::Service)?;
        let status = match status.terminating_signal() {
            Some(number) => Signal(number).status(),
            None => status.exit_status()? as u8,
        };
        // By status, because a wrapper may catch the signal and exit with 128+n.
        let is_cause = |signal: &Signal| signal.status() == status;
        let sent = child.sent.into_iter().find(is_cause);
        let typed = self.heard.keys().copied().find(is_cause);
        let Some(signal) = sent.or(typed) else {
            self.own_status = self.own_status.filter(|&it| it != 0).or(Some(status));
            return None;
        };
        self.forwarded_status = Some(status);
        self.look();
        for (pid, child) in &mut self.children {
            let is_heir = sent.is_some() || self.heard[&signal].contains(pid);
            if child.role == Role::Newcomer && is_heir && !self.zombies.contains(pid) {
                child.role = Role::Service;
            }
        }
        sent
    }

    /// Gives those who took a wrapper's place the signal that it failed to pass on.
    pub(super) fn redeliver(&mut self, signal: Signal) {
        for (&pid, child) in &mut self.children {
            let is_owed = child.role == Role::Service && !child.sent.contains(&signal);
            if is_owed && !child.is_spared(signal, false) {
                child.send(signal, pid);
            }
        }
    }

    /// Returns init's descendants, having listed any children that are new, and what feeds each.
    fn look(&mut self) -> Vec<Process> {
        let processes = self.table.descendants();
        let children = processes.iter().filter(|process| process.is_child());
        let pipes: Vec<_> = children.clone().map(|it| it.pipes(&processes)).collect();
        for (process, own) in children.zip(&pipes) {
            let child = self.children.entry(process.pid).or_default();
            child.caught = process.caught;
            if pipes.iter().any(|other| other.lead_to(own)) {
                child.feed = Feed::Open;
            } else if let Feed::Open = child.feed {
                child.feed = Feed::Ended(Instant::now());
            }
        }
        processes
    }
}

impl Child {
    /// The reader of a pipeline is left until its writer has gone, who would otherwise die of
    /// SIGPIPE in mid-drain.
    fn is_reader(&self) -> bool {
        match self.feed {
            Feed::Never => false,
            Feed::Open => true,
            Feed::Ended(at) => at.elapsed() < READER_ALLOWANCE,
        }
    }

    /// A reader is given no signal that would end it.
    fn is_spared(&self, signal: Signal, is_stop: bool) -> bool {
        self.is_reader() && (is_stop || !self.caught.has(signal))
    }

    fn send(&mut self, signal: Signal, pid: Pid) {
        self.sent.insert(signal);
        if let Err(error) = signal.send(pid) {
            let number = signal.0;
            say(format_args!(
                "cannot send signal {number} to pid {pid}: {error}"
            ));
        }
    }
}

fn is_in_our_group(pid: Pid) -> bool {
    // Not rustix's, whose `Pid` cannot hold the 0 of a group that is led from outside the namespace.
    let group = |pid| nix::unistd::getpgid(pid).ok();
    group(Some(nix::unistd::Pid::from_raw(pid.as_raw_pid()))) == group(None)
}
