//! Running the testbed, and what it leaves behind.

use std::fs;
use std::net::{IpAddr, SocketAddr};
use std::os::unix::process::ExitStatusExt;
use std::path::PathBuf;
use std::process::{ExitStatus, Stdio};
use std::time::{Duration, Instant};

use lameduck_clients::{Target, tls_config};
use rustix::process::{Pid, Signal, kill_process};
use tempfile::TempDir;
use tokio::io::{AsyncBufReadExt, BufReader, Lines};
use tokio::process::{Child, ChildStderr, Command};
use tokio::time::timeout;

use super::Result;

const DEADLINE: &str = "20s";
/// Well past the deadline, which the testbed should keep by itself.
pub(super) const HANG: Duration = Duration::from_secs(30);

/// How to start the testbed.
#[derive(clap::Args)]
pub(super) struct Launch {
    /// The address that the testbed listens on
    #[arg(long, default_value = "127.0.0.1", hide = true)]
    host: IpAddr,
    /// The testbed, or a program that execs it
    #[arg(last = true, required = true, hide = true)]
    command: Vec<String>,
}

pub(super) struct Targets {
    pub(super) plain: Target,
    pub(super) tls: Target,
    pub(super) grpc: Target,
}

impl Launch {
    /// Starts run number `run`, on ports that no recent run had.
    pub(super) fn start(&self, run: u32, variables: &[(&str, String)]) -> Result<Testbed> {
        // Below the ephemeral range, so that no client's own end can take one.
        let first_port = 10_000 + (run % 5_000) as u16 * 3;
        let [plain, tls, grpc] = [0, 1, 2].map(|it| SocketAddr::new(self.host, first_port + it));

        let folder = tempfile::tempdir()?;
        let [ledger, chain, key] = ["ledger", "cert", "key"].map(|it| folder.path().join(it));
        let certified = rcgen::generate_simple_self_signed(["localhost".into()])?;
        fs::write(&ledger, "")?;
        fs::write(&chain, certified.cert.pem())?;
        fs::write(&key, certified.signing_key.serialize_pem())?;
        let trust = tls_config([certified.cert.der().clone()])?;

        let mut command = Command::new(&self.command[0]);
        command.args(&self.command[1..]).env_clear();
        command.envs(std::env::var_os("PATH").map(|path| ("PATH", path)));
        command.envs([("LEDGER", &ledger), ("TLS_CERT", &chain), ("TLS_KEY", &key)]);
        let listeners = [
            ("LISTEN", plain),
            ("TLS_LISTEN", tls),
            ("GRPC_LISTEN", grpc),
        ];
        command.envs(listeners.map(|(name, address)| (name, address.to_string())));
        command.env("LAMEDUCK_DEADLINE", DEADLINE);
        command.envs(variables.iter().cloned());
        command.stdin(Stdio::null()).stderr(Stdio::piped());

        let spawned = command.kill_on_drop(true).spawn();
        let mut child = spawned.map_err(|e| format!("cannot run {}: {e}", self.command[0]))?;
        let pid = child.id().and_then(|id| Pid::from_raw(id as i32));
        let stderr = child.stderr.take().ok_or("no standard error")?;
        Ok(Testbed {
            targets: Targets {
                plain: Target::tcp(plain),
                tls: Target::tcp(tls).with_tls("localhost", trust)?,
                grpc: Target::tcp(grpc),
            },
            pid: pid.ok_or("no process id")?,
            child,
            lines: BufReader::new(stderr).lines(),
            log: String::new(),
            ready: None,
            ledger,
            _folder: folder,
        })
    }
}

pub(super) struct Testbed {
    pub(super) targets: Targets,
    pub(super) pid: Pid,
    child: Child,
    lines: Lines<BufReader<ChildStderr>>,
    log: String,
    ready: Option<Instant>,
    ledger: PathBuf,
    _folder: TempDir,
}

impl Testbed {
    pub(super) async fn ready(&mut self) -> Result<()> {
        let ready = async {
            while self.read_line().await {
                if self.log.contains("lameduck: ready") {
                    return Some(Instant::now());
                }
            }
            None
        };
        self.ready = timeout(HANG, ready).await.unwrap_or(None);
        match self.ready {
            Some(_) => Ok(()),
            None => Err(format!("the testbed never became ready:\n{}", self.log).into()),
        }
    }

    /// Sends SIGTERM, and waits for the exit.
    pub(super) async fn stop(mut self) -> Result<Stop> {
        let signalled = Instant::now();
        kill_process(self.pid, Signal::TERM)?;
        let exit = async {
            while self.read_line().await {}
            self.child.wait().await
        };
        let status = timeout(HANG, exit).await.ok().transpose()?;
        let ledger = fs::read_to_string(&self.ledger)?;
        Ok(Stop {
            ready: self.ready,
            signalled,
            took: signalled.elapsed(),
            status,
            log: self.log,
            ledger: ledger.lines().map(str::parse).collect::<Result<_, _>>()?,
        })
    }

    async fn read_line(&mut self) -> bool {
        let line = self.lines.next_line().await.ok().flatten();
        line.map(|line| self.log += &(line + "\n")).is_some()
    }
}

pub(super) struct Stop {
    /// When the testbed was seen to be ready, if that was waited for.
    pub(super) ready: Option<Instant>,
    pub(super) signalled: Instant,
    pub(super) took: Duration,
    /// `None` if it hung.
    pub(super) status: Option<ExitStatus>,
    pub(super) log: String,
    pub(super) ledger: Vec<u64>,
}

impl Stop {
    /// Whether the signal came before the handlers were installed. `setup` logs as it begins.
    pub(super) fn came_before_main(&self) -> bool {
        let signal = self.status.and_then(|status| status.signal());
        signal == Some(Signal::TERM.as_raw()) && self.log.is_empty()
    }

    /// Whether start-up got as far as accepting connections.
    pub(super) fn served(&self) -> bool {
        self.log.contains("lameduck: listening")
    }

    /// What was wrong with how the process ended, if anything.
    pub(super) fn fault(&self) -> Option<String> {
        match self.status {
            None => Some(format!("still running {HANG:?} after the signal")),
            Some(_) if self.log.contains("panicked") => Some("it panicked".into()),
            Some(status) if status.success() || self.came_before_main() => None,
            Some(status) => Some(format!("it ended with {status}")),
        }
    }
}
