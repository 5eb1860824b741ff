//! A real process to signal, whose standard error is the event stream that tests wait on.

#![allow(dead_code, reason = "each test program uses a part")]

use std::process::Stdio;
use std::time::Duration;

use lameduck_clients::Target;
pub(crate) use rustix::process::Signal;
use rustix::process::{Pid, kill_process};
use tokio::io::{AsyncBufReadExt, BufReader, Lines};
use tokio::process::{Child, ChildStderr, Command};

/// Turns a hang into a failure. No passing test comes near it.
pub(crate) const HANG: Duration = Duration::from_secs(60);

pub(crate) const TESTBED: &str = env!("CARGO_BIN_EXE_testbed");

/// A command with a free port, and none of the settings that the test's own surroundings have.
pub(crate) fn command(program: &str) -> Command {
    let mut command = Command::new(program);
    command.env_clear().env("LISTEN", "127.0.0.1:0");
    command.envs(std::env::var_os("PATH").map(|path| ("PATH", path)));
    command.env("LAMEDUCK_DEADLINE", "100s");
    command.stdin(Stdio::null()).stderr(Stdio::piped());
    command.kill_on_drop(true);
    command
}

pub(crate) struct Process {
    child: Child,
    lines: Lines<BufReader<ChildStderr>>,
    log: String,
}

/// How a process ended.
#[derive(Debug)]
pub(crate) struct Exit {
    /// `None` if a signal killed it.
    pub(crate) code: Option<i32>,
    pub(crate) log: String,
}

impl Process {
    pub(crate) fn spawn(command: &mut Command) -> Self {
        let mut child = command.spawn().unwrap();
        let lines = BufReader::new(child.stderr.take().unwrap()).lines();
        let log = String::new();
        Self { child, lines, log }
    }

    /// Spawns a server, and waits until it is ready.
    pub(crate) async fn serving(command: &mut Command) -> (Self, Target) {
        let mut process = Self::spawn(command);
        let line = process.says("listening").await;
        let address = line.rsplit("address=").next().unwrap();
        let target = match address.strip_prefix("unix:") {
            Some(path) => Target::unix(path),
            None => Target::tcp(address.parse().unwrap()),
        };
        process.says("lameduck: ready").await;
        (process, target)
    }

    pub(crate) fn pid(&self) -> Pid {
        Pid::from_raw(self.child.id().unwrap() as i32).unwrap()
    }

    pub(crate) fn signal(&self, signal: Signal) {
        kill_process(self.pid(), signal).unwrap();
    }

    /// The first line, past or future, that holds `text`.
    pub(crate) async fn says(&mut self, text: &str) -> String {
        loop {
            if let Some(line) = self.log.lines().find(|line| line.contains(text)) {
                return line.to_owned();
            }
            assert!(self.read_line().await, "never said {text:?}:\n{}", self.log);
        }
    }

    pub(crate) async fn exit(mut self) -> Exit {
        while self.read_line().await {}
        self.exit_unread().await
    }

    /// Waits for the exit and reads nothing, so that standard error can fill up.
    pub(crate) async fn exit_unread(mut self) -> Exit {
        let status = tokio::time::timeout(HANG, self.child.wait()).await;
        let code = status.expect("it did not exit").unwrap().code();
        let log = self.log;
        Exit { code, log }
    }

    async fn read_line(&mut self) -> bool {
        let line = tokio::time::timeout(HANG, self.lines.next_line()).await;
        let line = line.unwrap_or_else(|_| panic!("it hangs:\n{}", self.log));
        let line = line.unwrap().map(|line| self.log += &format!("{line}\n"));
        line.is_some()
    }
}

impl Exit {
    /// Asserts the exit code, and that the log holds each of `texts`, in order.
    #[track_caller]
    pub(crate) fn assert(&self, code: i32, texts: &[&str]) {
        assert_eq!(self.code, Some(code), "{}", self.log);
        let mut rest = self.log.as_str();
        for text in texts {
            let found = rest.split_once(text);
            rest = found
                .unwrap_or_else(|| panic!("no {text:?}, or too early:\n{}", self.log))
                .1;
        }
    }
}
