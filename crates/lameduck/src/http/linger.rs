//! The lingering close (RFC 9112, section 9.6).
//!
//! Closing a socket that has unread input, or that gets more, resets it, and the reset destroys
//! whatever response is still on its way. And the kernel's own delivery after a close ends with a
//! container's network. So a half-closed socket is kept, and its input discarded, until the peer
//! has everything.

use std::io::{ErrorKind, Read};
use std::net::SocketAddr;
use std::time::Duration;

use tokio::io::AsyncReadExt;
use tokio::time::{Instant, sleep, timeout};

use super::listener::NO_ADDRESS;
use super::server::Server;
use super::socket::Stream;
use crate::extend::Scope;

/// How long a peer may talk, or make no progress, when no drain is waiting.
const ORDINARY_PATIENCE: Duration = Duration::from_secs(30);
/// The most that two GOAWAYs, a PING and a TLS alert come to, with room to spare.
const GOODBYE_BYTES: usize = 256;
/// The kernel has no event for "all acknowledged", so it is asked, less and less often.
const FIRST_NAP: Duration = Duration::from_millis(1);
const LONGEST_NAP: Duration = Duration::from_millis(50);

/// What is known about a connection that HTTP is done with.
pub(super) struct Parting {
    pub(super) peer: SocketAddr,
    /// The peer may write before it reads its response, and would then fail on a closed socket:
    /// it is in mid-upload, or sends HTTP/2 window updates as it reads.
    pub(super) peer_may_send: bool,
    /// How many of the last bytes written belong to no finite response.
    pub(super) expendable: usize,
    pub(super) answered_in_drain: bool,
}

pub(super) fn response_name(peer: SocketAddr) -> String {
    match peer {
        NO_ADDRESS => "response to a slow reader".into(),
        peer => format!("response to {peer}"),
    }
}

pub(super) async fn linger(server: &Server, scope: &Scope, mut stream: Stream, parting: Parting) {
    // tokio would answer from the last events that it saw, so this asks the kernel.
    let (mut open, mut talked) = match (&*stream.raw()).read(&mut [0]) {
        Ok(bytes) => (bytes > 0, bytes > 0),
        Err(error) if error.kind() == ErrorKind::WouldBlock => (true, parting.peer_may_send),
        Err(_) => return,
    };
    let began = Instant::now();
    let (mut heard_at, mut progress_at, mut owed_at) = (began, began, began);
    let (mut fewest, mut nap) = (usize::MAX, FIRST_NAP);
    let (mut discarded, mut named, mut drain_patience) = (Vec::new(), None, None);

    loop {
        // Where the system does not tell, the peer's close is the only sign that it has it all.
        let undelivered = stream.undelivered();
        talked |= undelivered.is_none();
        let undelivered = undelivered.unwrap_or(0);
        if undelivered == 0 && !(open && talked) {
            return;
        }

        let now = Instant::now();
        if undelivered < fewest {
            (fewest, progress_at) = (undelivered, now);
        }
        if drain_patience.is_none() && server.is_draining() {
            drain_patience = Some(server.fit(server.options.begun_allowance));
        }
        let patience = drain_patience.unwrap_or(ORDINARY_PATIENCE);
        let owed = undelivered.saturating_sub(parting.expendable);
        let only_goodbye = owed <= GOODBYE_BYTES && !parting.answered_in_drain;
        if undelivered == 0 {
            let quiet = now - heard_at.max(progress_at) >= server.options.idle_allowance;
            if quiet || now - progress_at >= patience {
                return;
            }
            named = None;
        } else if drain_patience.is_none() {
            if now - progress_at >= patience {
                return;
            }
        } else if owed == 0 || only_goodbye {
            // A peer that has vanished never acknowledges, and nothing here is worth the drain.
            if now - owed_at >= patience {
                return;
            }
            named = None;
        } else {
            owed_at = now;
            named = named.or_else(|| scope.busy(response_name(parting.peer)));
        }

        if open {
            discarded.resize(4096, 0);
            match timeout(nap, stream.read(&mut discarded)).await {
                Ok(Ok(0)) => open = false,
                Ok(Ok(_)) => (talked, heard_at) = (true, Instant::now()),
                Ok(Err(_)) => return,
                Err(_) => {}
            }
        } else {
            sleep(nap).await;
        }
        nap = (began.elapsed() / 4).clamp(FIRST_NAP, LONGEST_NAP);
    }
}
