//! The example, as a process, on a real nats-server.

#![cfg(unix)]

use std::time::Duration;

use async_nats::jetstream::{self, stream};
use futures_util::StreamExt;
use rustix::process::{Pid, Signal, kill_process};
use tokio::process::Command;
use tokio::time::timeout;

const PATIENCE: Duration = Duration::from_secs(30);
const ORDERS: usize = 1000;

#[tokio::test]
#[ignore = "needs nats-server: scripts/with-services"]
async fn each_message_is_handled_once_across_restarts() {
    let url = std::env::var("SCRATCH_NATS_URL").expect("needs scripts/with-services");
    let name = format!("test-{:x}", fastrand::u64(..));
    let nats = async_nats::connect(&url).await.unwrap();
    let mut notices = nats.subscribe(format!("{name}.shipped")).await.unwrap();
    let jetstream = jetstream::new(nats);
    let config = stream::Config {
        name: name.clone(),
        ..Default::default()
    };
    let stream = jetstream.create_stream(config).await.unwrap();
    for order in 0..ORDERS {
        let sent = jetstream.publish(name.clone(), order.to_string().into());
        sent.await.unwrap().await.unwrap();
    }

    let mut shipped = Vec::new();
    for stop_at in [200, 400, 600, 800, ORDERS] {
        let mut command = Command::new(env!("CARGO_BIN_EXE_nats-example"));
        command.env("NATS_URL", &url).env("STREAM", &name);
        command.stderr(std::process::Stdio::piped());
        let service = command.kill_on_drop(true).spawn().unwrap();
        while shipped.len() < stop_at {
            let notice = timeout(PATIENCE, notices.next()).await.unwrap().unwrap();
            let order = String::from_utf8_lossy(&notice.payload).parse::<usize>();
            shipped.push(order.unwrap());
        }
        let pid = Pid::from_raw(service.id().unwrap() as i32).unwrap();
        kill_process(pid, Signal::TERM).unwrap();
        let output = service.wait_with_output().await.unwrap();
        assert!(output.status.success(), "{output:?}");
    }

    shipped.sort_unstable();
    assert_eq!(shipped, Vec::from_iter(0..ORDERS));
    let left = stream.consumer_info("shipping").await.unwrap();
    assert_eq!((left.num_pending, left.num_ack_pending), (0, 0));
}
