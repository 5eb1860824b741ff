//! A proxy to a real broker, which holds back the answer to a member's first request to join.

use std::io::{self, Read, Write};
use std::net::{Shutdown, SocketAddr, TcpListener, TcpStream};
use std::sync::{Arc, Mutex};
use std::thread;
use std::time::Duration;

use lameduck::Handle;
use tokio::sync::watch;

use crate::harness::{Topic, soon};

/// Longer than the broker's heartbeat interval.
pub(crate) const HOLD: Duration = Duration::from_millis(1500);
const SERVERS: &str = "bootstrap.servers";
/// The API keys of JoinGroup and ConsumerGroupHeartbeat.
const JOINS: [[u8; 2]; 2] = [[0, 11], [0, 68]];

/// Starts a member with `start`, and returns when the broker has dealt with so many of its requests
/// to join. Under the consumer protocol, every heartbeat counts as one.
pub(crate) async fn slow_joiner(
    topic: &mut Topic,
    requests: usize,
    start: impl FnOnce(&Topic) -> Handle,
) -> Handle {
    let broker: SocketAddr = topic.config.get(SERVERS).unwrap().parse().unwrap();
    let listener = TcpListener::bind((broker.ip(), 0)).unwrap();
    let (joins, mut seen) = watch::channel(0);
    let address = listener.local_addr().unwrap();
    let proxy = Proxy {
        broker,
        address,
        joins,
    };
    thread::spawn(move || {
        for client in listener.incoming() {
            proxy.connect(client.unwrap()).unwrap();
        }
    });

    topic.config.set(SERVERS, address.to_string());
    let member = start(topic);
    topic.config.set(SERVERS, broker.to_string());
    soon(seen.wait_for(|&seen| seen >= requests)).await.unwrap();
    member
}

struct Proxy {
    broker: SocketAddr,
    address: SocketAddr,
    joins: watch::Sender<usize>,
}

impl Proxy {
    fn connect(&self, client: TcpStream) -> io::Result<()> {
        let server = TcpStream::connect(self.broker)?;
        // A client has one such request open at a time.
        let join_id = Arc::new(Mutex::new(None));

        let asked = Arc::clone(&join_id);
        pass_on(client.try_clone()?, server.try_clone()?, move |request| {
            if JOINS.iter().any(|key| request.starts_with(key)) {
                *asked.lock().unwrap() = Some(request[4..8].to_vec());
            }
        });

        let (real, ours) = (on_the_wire(self.broker), on_the_wire(self.address));
        let joins = self.joins.clone();
        pass_on(server, client, move |answer| {
            // A client goes wherever the broker says that it is.
            while let Some(at) = answer.windows(real.len()).position(|it| it == real) {
                answer[at..at + real.len()].copy_from_slice(&ours);
            }
            if join_id.lock().unwrap().as_deref() == Some(&answer[..4]) {
                joins.send_modify(|joins| *joins += 1);
                if *joins.borrow() == 1 {
                    thread::sleep(HOLD);
                }
            }
        });
        Ok(())
    }
}

/// Copies messages on a thread, by way of `inspect`.
fn pass_on(mut from: TcpStream, mut to: TcpStream, inspect: impl Fn(&mut [u8]) + Send + 'static) {
    thread::spawn(move || {
        let mut pass_one = || {
            let mut length = [0; 4];
            from.read_exact(&mut length)?;
            let mut message = vec![0; u32::from_be_bytes(length) as usize];
            from.read_exact(&mut message)?;
            inspect(&mut message);
            to.write_all(&[&length, &*message].concat())
        };
        while pass_one().is_ok() {}
        to.shutdown(Shutdown::Write)
    });
}

fn on_the_wire(address: SocketAddr) -> Vec<u8> {
    let (host, port) = (address.ip().to_string(), u32::from(address.port()));
    [host.as_bytes(), &port.to_be_bytes()].concat()
}
