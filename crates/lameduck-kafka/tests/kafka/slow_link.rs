//! A member whose answers from a real broker are delayed, so that a test can act before one comes.

use std::io::{self, Read, Write};
use std::net::{Shutdown, SocketAddr, TcpListener, TcpStream};
use std::thread;
use std::time::Duration;

use lameduck::{Builder, CancellationToken, Handle};
use lameduck_kafka::Consumer;
use rdkafka::ClientContext;
use rdkafka::config::RDKafkaLogLevel;

use crate::harness::{Log, Topic, soon};

const DELAY: Duration = Duration::from_millis(300);

/// Starts a member that records in `log`, and returns when librdkafka logs `text` for it.
pub(crate) async fn slow_member(topic: &Topic, log: &Log, text: &'static str) -> Handle {
    let mut config = topic.config.clone();
    let broker = config.get("bootstrap.servers").unwrap().parse().unwrap();
    config.set("bootstrap.servers", slow_link(broker).to_string());
    config.set("debug", "protocol");
    config.set_log_level(RDKafkaLogLevel::Debug);

    let (seen, log) = (CancellationToken::new(), log.clone());
    let consumer = Consumer::new(&config, [&topic.name]).with_context(LookOut(text, seen.clone()));
    let handler = async move |message| log.add(&message);
    let member = Builder::new().start(async move |app| Ok(consumer.start(&app, "slow", handler)?));
    soon(seen.cancelled()).await;
    member
}

struct LookOut(&'static str, CancellationToken);

impl ClientContext for LookOut {
    fn log(&self, _: RDKafkaLogLevel, _: &str, message: &str) {
        if message.contains(self.0) {
            self.1.cancel();
        }
    }
}

/// Returns the address to use in place of `broker`, which must be on loopback.
fn slow_link(broker: SocketAddr) -> SocketAddr {
    let listener = TcpListener::bind((broker.ip(), 0)).unwrap();
    let proxy = listener.local_addr().unwrap();
    thread::spawn(move || {
        for client in listener.incoming() {
            let (client, server) = (client.unwrap(), TcpStream::connect(broker).unwrap());
            let (mut from, mut to) = (client.try_clone().unwrap(), server.try_clone().unwrap());
            thread::spawn(move || {
                let _ = io::copy(&mut from, &mut to);
                to.shutdown(Shutdown::Write)
            });
            thread::spawn(move || pass_answers(server, client, broker, proxy));
        }
    });
    proxy
}

fn pass_answers(
    mut server: TcpStream,
    mut client: TcpStream,
    broker: SocketAddr,
    proxy: SocketAddr,
) -> io::Result<()> {
    let (real, ours) = (on_the_wire(broker), on_the_wire(proxy));
    loop {
        let mut length = [0; 4];
        server.read_exact(&mut length)?;
        let mut answer = vec![0; u32::from_be_bytes(length) as usize];
        server.read_exact(&mut answer)?;
        // A client goes wherever the broker says that it is.
        while let Some(at) = answer.windows(real.len()).position(|it| it == real) {
            answer[at..at + real.len()].copy_from_slice(&ours);
        }
        thread::sleep(DELAY);
        client.write_all(&[&length, &*answer].concat())?;
    }
}

fn on_the_wire(address: SocketAddr) -> Vec<u8> {
    let (host, port) = (address.ip().to_string(), u32::from(address.port()));
    [host.as_bytes(), &port.to_be_bytes()].concat()
}
