//! The process table. The kernel does not tell an init when it inherits a child, so it has to look.

use std::fmt;
use std::fs;
use std::io;

use rustix::process::Pid;

use super::signals::Signal;

/// `/proc`, which may belong to an outer PID namespace and so number processes differently.
#[derive(Debug)]
pub(super) struct Table {
    /// Init's number in `/proc`.
    own_entry: i32,
    /// How many namespaces below that of `/proc` init is.
    depth: usize,
}

#[derive(Debug)]
pub(super) struct Process {
    pub(super) pid: Pid,
    pub(super) is_zombie: bool,
    pub(super) ignored: Mask,
    pub(super) caught: Mask,
    name: String,
    entry: i32,
    /// The entry of the child of init that it descends from, or is.
    branch: i32,
}

/// A bit for each signal, the lowest for number 1.
#[derive(Clone, Copy, Debug, Default)]
pub(super) struct Mask(u128);

/// The inodes of the pipe that a child of init reads, and of those that its branch writes to.
#[derive(Debug)]
pub(super) struct Pipes {
    input: Option<u64>,
    outputs: Vec<u64>,
}

/// What is needed of proc_pid_status(5).
struct Status {
    name: String,
    entry: i32,
    parent_entry: i32,
    /// Its number in each namespace, from that of `/proc` inwards.
    pids: Vec<i32>,
    is_zombie: bool,
    ignored: Mask,
    caught: Mask,
}

impl Table {
    pub(super) fn open() -> io::Result<Self> {
        let problem = "cannot read /proc/self/status; mount /proc, where orphans are found";
        let own = Status::read("self").ok_or_else(|| io::Error::other(problem))?;
        Ok(Self {
            own_entry: own.entry,
            depth: own.pids.len().saturating_sub(1),
        })
    }

    /// Init's descendants, each before its own. It is no snapshot: of two processes that were
    /// orphaned together, one may still show under their dead parent.
    pub(super) fn descendants(&self) -> Vec<Process> {
        let entries = fs::read_dir("/proc").into_iter().flatten().flatten();
        let mut others: Vec<_> = entries
            .filter_map(|entry| entry.file_name().to_str()?.parse::<u32>().ok())
            .filter_map(Status::read)
            .collect();
        let mut found = Vec::new();
        let mut parents = vec![(self.own_entry, None)];
        while let Some((parent, branch)) = parents.pop() {
            for child in others.extract_if(.., |other| other.parent_entry == parent) {
                let branch = branch.unwrap_or(child.entry);
                parents.push((child.entry, Some(branch)));
                let pid = child.pids.get(self.depth).copied().and_then(Pid::from_raw);
                found.extend(pid.map(|pid| Process {
                    pid,
                    is_zombie: child.is_zombie,
                    ignored: child.ignored,
                    caught: child.caught,
                    name: child.name,
                    entry: child.entry,
                    branch,
                }));
            }
        }
        found
    }
}

impl Process {
    pub(super) fn is_child(&self) -> bool {
        self.entry == self.branch
    }

    pub(super) fn pipes(&self, descendants: &[Self]) -> Pipes {
        let branch = descendants.iter().filter(|it| it.branch == self.branch);
        let outputs = branch.flat_map(|it| [it.pipe(1), it.pipe(2)]);
        Pipes {
            input: self.pipe(0),
            outputs: outputs.flatten().collect(),
        }
    }

    fn pipe(&self, fd: u8) -> Option<u64> {
        let file = fs::read_link(format!("/proc/{}/fd/{fd}", self.entry)).ok()?;
        let inode = file.to_str()?.strip_prefix("pipe:[")?.strip_suffix(']')?;
        inode.parse().ok()
    }
}

impl Mask {
    pub(super) fn has(self, signal: Signal) -> bool {
        self.0 & (1 << (signal.0 - 1)) != 0
    }
}

impl Pipes {
    /// Whether this comes before `other` in a pipeline, as in `server | tee`. Of two branches that
    /// feed each other, neither does, nor does one that feeds itself.
    pub(super) fn lead_to(&self, other: &Self) -> bool {
        let feeds = |from: &Self, to: &Self| to.input.is_some_and(|it| from.outputs.contains(&it));
        feeds(self, other) && !feeds(other, self)
    }
}

impl fmt::Display for Process {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        // A process chooses its own name, control characters and all.
        write!(f, "{} (pid {})", self.name.escape_debug(), self.pid)
    }
}

impl Status {
    fn read(entry: impl fmt::Display) -> Option<Self> {
        let text = fs::read(format!("/proc/{entry}/status")).ok()?;
        let text = String::from_utf8_lossy(&text);
        let field = |name| text.lines().find_map(|line| line.strip_prefix(name));
        let mask = |name| u128::from_str_radix(field(name)?, 16).ok().map(Mask);
        // A kernel built without PID namespaces has no `NSpid`.
        let pids = field("NSpid:\t").or(field("Pid:\t"))?.split_whitespace();
        Some(Self {
            name: field("Name:\t")?.into(),
            entry: field("Pid:\t")?.parse().ok()?,
            parent_entry: field("PPid:\t")?.parse().ok()?,
            pids: pids.filter_map(|pid| pid.parse().ok()).collect(),
            // The state is the main thread's, and others may be running still.
            is_zombie: field("State:\t")?.starts_with('Z') && field("Threads:\t") == Some("1"),
            ignored: mask("SigIgn:\t").unwrap_or_default(),
            caught: mask("SigCgt:\t").unwrap_or_default(),
        })
    }
}
