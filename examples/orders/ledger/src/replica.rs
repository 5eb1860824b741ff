//! One process of `orders`.

use std::net::SocketAddr;
use std::path::Path;
use std::process::Stdio;
use std::time::Duration;

use lameduck_clients::{Request, post};
use rustix::process::{Pid, Signal, kill_process};
use tokio::io::{AsyncBufReadExt, AsyncReadExt, BufReader};
use tokio::process::{Child, Command};
use tokio::task::JoinHandle;
use tokio::time::timeout;

use crate::Result;

/// Longer than the service's own deadline.
const PATIENCE: Duration = Duration::from_secs(40);

/// The request that places an order with this reference.
pub fn order(reference: impl std::fmt::Display) -> Request {
    let body = format!(r#"{{"reference":"{reference}","item":"tea","quantity":1}}"#);
    let mut request = post("/orders", body);
    let json = axum::http::HeaderValue::from_static("application/json");
    request.headers_mut().insert("content-type", json);
    request
}

/// A replica that is ready. Dropping it kills it.
#[derive(Debug)]
pub struct Replica {
    /// Where it serves HTTP.
    pub http: SocketAddr,
    /// Where it serves gRPC.
    pub grpc: SocketAddr,
    /// Its process id.
    pub id: u32,
    child: Child,
    log: JoinHandle<std::io::Result<String>>,
}

/// How a replica ended.
#[derive(Debug)]
pub struct Exit {
    /// `None` if a signal killed it.
    pub code: Option<i32>,
    /// Its standard output since it became ready.
    pub log: String,
    /// Its standard error.
    pub report: String,
}

impl Replica {
    /// Starts `program` with only these variables, on free ports unless they say otherwise.
    pub async fn start(program: impl AsRef<Path>, settings: &[(&str, &str)]) -> Result<Self> {
        let mut child = Command::new(program.as_ref())
            .env_clear()
            .envs([("LISTEN", "127.0.0.1:0"), ("GRPC_LISTEN", "127.0.0.1:0")])
            .envs(settings.iter().copied())
            .stdout(Stdio::piped())
            .stderr(Stdio::piped())
            .kill_on_drop(true)
            .spawn()?;
        let id = child.id().ok_or("no process id")?;
        let mut stdout = BufReader::new(child.stdout.take().ok_or("no standard output")?);

        let (mut http, mut grpc, mut ready) = (None, None, false);
        let (http, grpc) = loop {
            let Some(line) = timeout(PATIENCE, (&mut stdout).lines().next_line()).await?? else {
                let report = child.wait_with_output().await?.stderr;
                return Err(String::from_utf8_lossy(&report).into());
            };
            ready |= line.contains("lameduck: ready");
            let address = |name| {
                let (_, address) = line.split_once(&format!("name=\"{name}\" address="))?;
                address.parse::<SocketAddr>().ok()
            };
            (http, grpc) = (http.or(address("http")), grpc.or(address("grpc")));
            if let (Some(http), Some(grpc), true) = (http, grpc, ready) {
                break (http, grpc);
            }
        };
        let log = tokio::spawn(async move {
            let mut log = String::new();
            stdout.read_to_string(&mut log).await.map(|_| log)
        });
        Ok(Self {
            http,
            grpc,
            id,
            child,
            log,
        })
    }

    /// Sends it a signal.
    pub fn signal(&self, signal: Signal) -> Result {
        let pid = Pid::from_raw(self.id.try_into()?).ok_or("no process id")?;
        Ok(kill_process(pid, signal)?)
    }

    /// Waits for it to end.
    pub async fn exit(self) -> Result<Exit> {
        let output = timeout(PATIENCE, self.child.wait_with_output()).await??;
        Ok(Exit {
            code: output.status.code(),
            log: self.log.await??,
            report: String::from_utf8_lossy(&output.stderr).into(),
        })
    }

    /// Sends SIGTERM, and waits for it to end.
    pub async fn terminate(self) -> Result<Exit> {
        self.signal(Signal::TERM)?;
        self.exit().await
    }
}
