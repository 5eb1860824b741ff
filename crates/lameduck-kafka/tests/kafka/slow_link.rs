//! A proxy that delays a real broker's answers for one client.

use std::io::{self, Read, Write};
use std::net::{Shutdown, SocketAddr, TcpListener, TcpStream};
use std::thread;
use std::time::Duration;

const DELAY: Duration = Duration::from_millis(200);

/// Returns the address to use in place of `broker`, which must be on loopback.
pub(crate) fn slow_link(broker: SocketAddr) -> SocketAddr {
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
