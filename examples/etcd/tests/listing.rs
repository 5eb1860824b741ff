//! The example, as a process, with a registry that works and one that does not.

#![cfg(unix)]

use std::net::SocketAddr;
use std::process::Stdio;
use std::time::Duration;

use base64::prelude::{BASE64_STANDARD, Engine};
use rustix::process::{Pid, Signal, kill_process};
use serde_json::{Value, json};
use tokio::io::{AsyncBufReadExt, AsyncReadExt, BufReader, copy_bidirectional};
use tokio::net::{TcpListener, TcpSocket, TcpStream};
use tokio::process::{Child, ChildStderr, Command};
use tokio::time::{sleep, timeout};

const PATIENCE: Duration = Duration::from_secs(30);

struct Service {
    child: Child,
    log: BufReader<ChildStderr>,
}

impl Service {
    fn start(etcd: &str) -> Self {
        let mut command = Command::new(env!("CARGO_BIN_EXE_etcd-example"));
        command.env_clear().env("NO_COLOR", "1");
        command.env("ETCD_URL", etcd).stderr(Stdio::piped());
        let mut child = command.kill_on_drop(true).spawn().unwrap();
        let log = BufReader::new(child.stderr.take().unwrap());
        Self { child, log }
    }

    /// Waits for a log line with `text`, and returns what follows that.
    async fn says(&mut self, text: &str) -> String {
        let mut lines = (&mut self.log).lines();
        loop {
            let line = timeout(PATIENCE, lines.next_line()).await.unwrap().unwrap();
            if let Some((_, rest)) = line.expect("it ended first").split_once(text) {
                return rest.into();
            }
        }
    }

    async fn address(&mut self) -> SocketAddr {
        self.says("address=").await.parse().unwrap()
    }

    fn terminate(&self) {
        let pid = Pid::from_raw(self.child.id().unwrap() as i32).unwrap();
        kill_process(pid, Signal::TERM).unwrap();
    }

    /// The exit code and the rest of the log.
    async fn exit(mut self) -> (Option<i32>, String) {
        let mut log = String::new();
        let read = timeout(PATIENCE, self.log.read_to_string(&mut log));
        read.await.unwrap().unwrap();
        (self.child.wait().await.unwrap().code(), log)
    }
}

fn client() -> reqwest::Client {
    let client = reqwest::Client::builder().no_proxy().timeout(PATIENCE);
    client.build().unwrap()
}

async fn assert_answers(address: SocketAddr) {
    let response = client().get(format!("http://{address}")).send().await;
    assert_eq!(response.unwrap().text().await.unwrap(), "hello\n");
}

fn etcd() -> String {
    std::env::var("SCRATCH_ETCD_URL").expect("needs scripts/with-services")
}

async fn call(method: &str, request: Value) -> Value {
    let request = client()
        .post(format!("{}/v3/{method}", etcd()))
        .json(&request);
    let response = request.send().await.unwrap().error_for_status().unwrap();
    response.json().await.unwrap()
}

/// Its entry in etcd, or null.
async fn entry(address: SocketAddr) -> Value {
    let key = BASE64_STANDARD.encode(format!("/services/hello/{address}"));
    call("kv/range", json!({ "key": key })).await["kvs"][0].clone()
}

#[tokio::test]
#[ignore = "needs etcd: scripts/with-services"]
async fn it_is_listed_when_ready_and_unlisted_before_the_pause() {
    let mut service = Service::start(&etcd());
    let address = service.address().await;
    service.says(": ready").await;
    let listed = BASE64_STANDARD.encode(address.to_string());
    assert_eq!(entry(address).await["value"], listed);

    service.terminate();
    service.says("pausing").await;
    assert_eq!(entry(address).await, Value::Null);
    assert_answers(address).await;
    assert_eq!(service.exit().await.0, Some(0));
}

#[tokio::test]
#[ignore = "needs etcd: scripts/with-services"]
async fn it_is_listed_again_after_its_lease_has_gone() {
    let mut service = Service::start(&etcd());
    let address = service.address().await;
    service.says(": ready").await;
    call(
        "lease/revoke",
        json!({ "ID": entry(address).await["lease"] }),
    )
    .await;

    let listed_again = async {
        while entry(address).await.is_null() {
            sleep(Duration::from_millis(50)).await;
        }
    };
    timeout(PATIENCE, listed_again).await.unwrap();
    service.terminate();
    service.says("pausing").await;
    assert_eq!(entry(address).await, Value::Null);
}

#[tokio::test]
#[ignore = "needs etcd: scripts/with-services"]
async fn a_registry_that_has_gone_silent_does_not_cost_the_drain() {
    let relay = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let mut service = Service::start(&format!("http://{}", relay.local_addr().unwrap()));
    let address = service.address().await;
    let relaying = async {
        loop {
            let mut near = relay.accept().await.unwrap().0;
            let mut far = TcpStream::connect(etcd().replace("http://", ""))
                .await
                .unwrap();
            let _ = copy_bidirectional(&mut near, &mut far).await;
        }
    };
    tokio::select! {
        _ = service.says(": ready") => {}
        () = relaying => {}
    }

    // The relay still listens, but nothing answers.
    service.terminate();
    service.says("pausing").await;
    assert_answers(address).await;
    let (code, log) = service.exit().await;
    assert_eq!(code, Some(1), "{log}");
    assert!(log.contains("lease/revoke"), "{log}");
}

#[tokio::test]
async fn it_answers_before_it_asks_to_be_listed() {
    let registry = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let mut service = Service::start(&format!("http://{}", registry.local_addr().unwrap()));
    let _unanswered = timeout(PATIENCE, registry.accept()).await.unwrap().unwrap();
    assert_answers(service.address().await).await;
}

#[tokio::test]
async fn a_registry_that_is_down_fails_the_start() {
    let not_listening = TcpSocket::new_v4().unwrap();
    not_listening.bind(([127, 0, 0, 1], 0).into()).unwrap();
    let service = Service::start(&format!("http://{}", not_listening.local_addr().unwrap()));

    let (code, log) = service.exit().await;
    assert_eq!(code, Some(1), "{log}");
    assert!(
        log.contains("etcd failed") && !log.contains(": ready"),
        "{log}"
    );
}
