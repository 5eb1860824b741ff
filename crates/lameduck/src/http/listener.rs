//! Listening sockets: opening them, accepting from them, and turning newcomers away.

use std::fmt::{self, Display};
use std::io;
use std::net::{Ipv4Addr, SocketAddr, SocketAddrV4};
use std::sync::Arc;

use socket2::SockRef;
use tokio::net::{TcpListener, TcpSocket, TcpStream};
#[cfg(unix)]
use tokio::net::{UnixListener, UnixStream};

use super::address::Address;
use super::server::Server;
use super::socket::Stream;

/// As long a queue as the kernel allows: it clamps this to `somaxconn`.
pub(super) const BACKLOG: u32 = 65_535;
pub(super) const NO_ADDRESS: SocketAddr =
    SocketAddr::V4(SocketAddrV4::new(Ipv4Addr::UNSPECIFIED, 0));

/// A TCP or Unix socket to serve on, from [`App::listen`](crate::App::listen).
///
/// It also converts from tokio's listeners. Those may be shared with other processes for all that
/// we know, so their queues are emptied at the close, but handshakes under way are not protected.
///
/// It displays as its address.
#[derive(Debug)]
pub struct Listener {
    name: String,
    // Before the socket, which keeps the file's inode from being reused while this compares it.
    #[cfg(unix)]
    _file: Option<unix::SocketFile>,
    socket: Kind,
    ownership: Ownership,
    /// Answers the queue if the listener is dropped before anything has accepted from it.
    pub(super) stand_in: Option<Arc<Server>>,
}

#[derive(Debug)]
enum Kind {
    Tcp(TcpListener),
    #[cfg(unix)]
    Unix(UnixListener),
}

/// Who else may hold the socket, which decides how it may be closed.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Ownership {
    /// Nobody, so it may be made to refuse newcomers.
    Ours,
    /// Anybody, or nobody: the queue must be emptied, but the socket left as it is.
    Unknown,
    /// A supervisor, who passes it and its queue to our successor.
    #[cfg_attr(not(unix), allow(dead_code))]
    Inherited,
}

impl Listener {
    /// Opens a new socket, called `name` in logs and errors.
    ///
    /// A service should call [`App::listen`](crate::App::listen), which also finds inherited
    /// sockets. This is for a test that needs the address before the service starts.
    ///
    /// | `address` | Listens on |
    /// |---|---|
    /// | `127.0.0.1:8080`, `[::]:8080`, `localhost:0` | TCP. Port 0 picks a free one. |
    /// | `:8080` | TCP, on every IPv4 address. |
    /// | `unix:shop.sock`, `/run/shop.sock`, `./shop.sock` | A Unix socket. A stale one is replaced, and the file is removed at the close. |
    ///
    /// # Errors
    ///
    /// If the address is malformed or cannot be bound.
    pub async fn bind(name: &str, address: impl Display) -> io::Result<Self> {
        let text = address.to_string();
        drop(address);
        let bound = async {
            match Address::parse(&text)? {
                Address::Tcp(address) => bind_tcp(&address).await.map(Self::from),
                #[cfg(unix)]
                Address::Unix(path) => unix::bind(path).await,
                #[cfg(not(unix))]
                Address::Unix(_) => Err(io::ErrorKind::Unsupported.into()),
            }
        };
        match bound.await {
            Ok(listener) => Ok(listener.held_as(name, Ownership::Ours)),
            Err(error) => {
                let message = format!("listener {name:?} cannot listen on {text:?}: {error}");
                Err(io::Error::new(error.kind(), message))
            }
        }
    }

    /// The TCP address that this listens on.
    ///
    /// # Errors
    ///
    /// For a Unix socket.
    pub fn local_addr(&self) -> io::Result<SocketAddr> {
        let address = self.raw().local_addr()?.as_socket();
        address.ok_or_else(|| io::Error::other("a Unix socket has no TCP address"))
    }

    fn new(socket: Kind) -> Self {
        Self {
            name: "http".into(),
            #[cfg(unix)]
            _file: None,
            socket,
            ownership: Ownership::Unknown,
            stand_in: None,
        }
    }

    pub(super) fn held_as(mut self, name: &str, ownership: Ownership) -> Self {
        (self.name, self.ownership) = (name.to_owned(), ownership);
        self
    }

    pub(super) fn awaiting(mut self, stand_in: Arc<Server>) -> Self {
        self.stand_in = (self.ownership != Ownership::Inherited).then_some(stand_in);
        self
    }

    pub(super) fn name(&self) -> &str {
        &self.name
    }

    pub(super) fn task_name(&self) -> String {
        format!("listener {}", self.name)
    }

    pub(super) fn ownership(&self) -> Ownership {
        self.ownership
    }

    fn raw(&self) -> SockRef<'_> {
        match &self.socket {
            Kind::Tcp(socket) => socket.into(),
            #[cfg(unix)]
            Kind::Unix(socket) => socket.into(),
        }
    }

    pub(super) async fn accept(&self) -> io::Result<(Stream, SocketAddr)> {
        match &self.socket {
            Kind::Tcp(socket) => {
                let (stream, peer) = socket.accept().await?;
                Ok((Stream::Tcp(stream), peer))
            }
            #[cfg(unix)]
            Kind::Unix(socket) => Ok((Stream::Unix(socket.accept().await?.0), NO_ADDRESS)),
        }
    }

    /// Asks the kernel for a waiting connection. tokio would answer from the last events that it
    /// saw, which may be older than the queue.
    pub(super) fn accept_now(&self) -> io::Result<(Stream, SocketAddr)> {
        let (accepted, peer) = self.raw().accept()?;
        accepted.set_nonblocking(true)?;
        let stream = match &self.socket {
            Kind::Tcp(_) => Stream::Tcp(TcpStream::from_std(accepted.into())?),
            #[cfg(unix)]
            Kind::Unix(_) => Stream::Unix(UnixStream::from_std(accepted.into())?),
        };
        Ok((stream, peer.as_socket().unwrap_or(NO_ADDRESS)))
    }

    /// Stops the queue from growing, if that is in our power. Returns whether handshakes that are
    /// already under way can still join it.
    pub(super) fn refuse_newcomers(&self) -> io::Result<bool> {
        match &self.socket {
            _ if self.ownership != Ownership::Ours => Ok(false),
            #[cfg(target_os = "linux")]
            Kind::Tcp(_) => super::refusal::refuse_handshakes(&self.raw()).map(|()| true),
            #[cfg(not(target_os = "linux"))]
            Kind::Tcp(_) => Ok(false),
            // Linux then refuses `connect` and keeps the queue. Others reject the call.
            #[cfg(unix)]
            Kind::Unix(_) => {
                let _ = self.raw().shutdown(std::net::Shutdown::Read);
                Ok(false)
            }
        }
    }
}

async fn bind_tcp(address: &str) -> io::Result<TcpListener> {
    let mut last = io::Error::other("the host has no address");
    for address in tokio::net::lookup_host(address).await? {
        match bind_resolved(address) {
            // Moving on to the host's next address would hide another copy of the service.
            Err(error) if error.kind() != io::ErrorKind::AddrInUse => last = error,
            result => return result,
        }
    }
    Err(last)
}

fn bind_resolved(address: SocketAddr) -> io::Result<TcpListener> {
    let socket = match address {
        SocketAddr::V4(_) => TcpSocket::new_v4()?,
        SocketAddr::V6(_) => TcpSocket::new_v6()?,
    };
    // On Windows this option would let another process take the port.
    socket.set_reuseaddr(cfg!(unix))?;
    socket.bind(address)?;
    socket.listen(BACKLOG)
}

impl From<TcpListener> for Listener {
    fn from(socket: TcpListener) -> Self {
        // Accepted sockets inherit this. Without it a goodbye can wait 40 ms behind an ACK.
        let _ = SockRef::from(&socket).set_tcp_nodelay(true);
        Self::new(Kind::Tcp(socket))
    }
}

#[cfg(unix)]
impl From<UnixListener> for Listener {
    fn from(socket: UnixListener) -> Self {
        Self::new(Kind::Unix(socket))
    }
}

impl Drop for Listener {
    fn drop(&mut self) {
        if let Some(server) = self.stand_in.take() {
            server.turn_away_queue(self);
        }
    }
}

impl Display for Listener {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let address = self.raw().local_addr().ok();
        #[cfg(unix)]
        if let Some(path) = address.as_ref().and_then(|it| it.as_pathname()) {
            return write!(f, "unix:{}", path.display());
        }
        match address.and_then(|address| address.as_socket()) {
            Some(address) => address.fmt(f),
            None => f.write_str("an unnamed socket"),
        }
    }
}

#[cfg(unix)]
mod unix {
    use std::fs;
    use std::os::unix::fs::{FileTypeExt, MetadataExt};
    use std::path::{Path, PathBuf};

    use super::*;

    /// Removes the socket's file when dropped, unless a successor has replaced it.
    #[derive(Debug)]
    pub(super) struct SocketFile {
        path: PathBuf,
        inode: u64,
    }

    impl Drop for SocketFile {
        fn drop(&mut self) {
            if fs::symlink_metadata(&self.path).is_ok_and(|file| file.ino() == self.inode) {
                let _ = fs::remove_file(&self.path);
            }
        }
    }

    pub(super) async fn bind(path: PathBuf) -> io::Result<Listener> {
        if is_stale(&path).await {
            fs::remove_file(&path)?;
        }
        let mut listener = Listener::from(UnixListener::bind(&path)?);
        let inode = fs::symlink_metadata(&path)?.ino();
        let path = std::path::absolute(path)?;
        listener._file = Some(SocketFile { path, inode });
        Ok(listener)
    }

    /// Whether `path` is a socket that nobody accepts on, as a killed process leaves behind.
    async fn is_stale(path: &Path) -> bool {
        fs::symlink_metadata(path).is_ok_and(|file| file.file_type().is_socket())
            && (UnixStream::connect(path).await)
                .is_err_and(|error| error.kind() == io::ErrorKind::ConnectionRefused)
    }
}
