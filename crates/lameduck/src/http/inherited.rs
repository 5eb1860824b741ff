//! Listening sockets passed in by a supervisor, as `sd_listen_fds(3)` describes.

use std::io;
use std::sync::{LazyLock, Mutex, PoisonError};

use listenfd::ListenFd;

use super::listener::{Listener, Ownership};

struct Inherited {
    sockets: ListenFd,
    names: Vec<String>,
}

static INHERITED: LazyLock<Mutex<Inherited>> = LazyLock::new(|| {
    let sockets = ListenFd::from_env();
    let names = std::env::var("LISTEN_FDNAMES").unwrap_or_default();
    let names = names.split(':').filter(|name| !name.is_empty());
    // The name that systemd itself gives a socket that has none.
    let names = names.chain(std::iter::repeat("unknown"));
    let names = names.take(sockets.len()).map(String::from).collect();
    Mutex::new(Inherited { sockets, names })
});

pub(super) async fn take_or_bind(name: &str, address: &str) -> io::Result<Listener> {
    let others = {
        let mut inherited = INHERITED.lock().unwrap_or_else(PoisonError::into_inner);
        match inherited.take(name) {
            Ok(Some(listener)) => return Ok(listener.held_as(name, Ownership::Inherited)),
            Ok(None) => inherited.names.clone(),
            Err(error) => {
                let message = format!("cannot use the inherited socket {name:?}: {error}");
                return Err(io::Error::new(error.kind(), message));
            }
        }
    };
    Listener::bind(name, address).await.map_err(|error| {
        if others.is_empty() || error.kind() != io::ErrorKind::AddrInUse {
            return error;
        }
        let hint = format!("the supervisor passed {others:?}; set FileDescriptorName={name}");
        io::Error::new(error.kind(), format!("{error}; {hint}"))
    })
}

impl Inherited {
    /// The first socket of this name that has not been taken. A unit with several addresses gives
    /// them all one name, and each call takes the next.
    fn take(&mut self, name: &str) -> io::Result<Option<Listener>> {
        for index in (0..self.names.len()).filter(|&index| self.names[index] == name) {
            if let Ok(tcp) = self.sockets.take_tcp_listener(index) {
                let Some(tcp) = tcp else { continue };
                tcp.set_nonblocking(true)?;
                return Ok(Some(tokio::net::TcpListener::from_std(tcp)?.into()));
            }
            let unix = self.sockets.take_unix_listener(index);
            let unix = unix.map_err(|_| io::Error::other("it is not a TCP or Unix stream socket"));
            if let Some(unix) = unix? {
                unix.set_nonblocking(true)?;
                return Ok(Some(tokio::net::UnixListener::from_std(unix)?.into()));
            }
        }
        Ok(None)
    }
}
