//! A link with a delay. Not every kernel has netem, but nearly all have TUN.

use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::sync::{Arc, mpsc};
use std::time::{Duration, Instant};
use std::{io, thread};

use tun_tap::{Iface, Mode};

use super::Result;

/// The most that a packet was held past its time, in microseconds.
static LATEST: AtomicU64 = AtomicU64::new(0);

#[derive(clap::Args)]
pub(super) struct Link {
    near: String,
    far: String,
    /// The delay in each direction
    #[arg(long)]
    delay_ms: u64,
}

impl Link {
    pub(super) fn run(self) -> Result<()> {
        let open = |name| match Iface::without_packet_info(name, Mode::Tun) {
            Ok(device) => Ok(Arc::new(device)),
            Err(error) => Err(format!("cannot make a device with /dev/net/tun: {error}")),
        };
        let (near, far) = (open(&self.near)?, open(&self.far)?);
        let delay = Duration::from_millis(self.delay_ms);
        relay(Arc::clone(&near), Arc::clone(&far), delay);
        relay(far, near, delay);

        println!("up");
        io::copy(&mut io::stdin(), &mut io::sink())?;
        let latest = Duration::from_micros(LATEST.load(Relaxed));
        eprintln!("The link was at most {latest:.1?} late with a packet.");
        Ok(())
    }
}

fn relay(from: Arc<Iface>, to: Arc<Iface>, delay: Duration) {
    let (sender, in_flight) = mpsc::channel();
    thread::spawn(move || {
        let mut packet = [0; 2048];
        while let Ok(length) = from.recv(&mut packet) {
            let _ = sender.send((Instant::now() + delay, packet[..length].to_vec()));
        }
    });
    thread::spawn(move || {
        for (due, packet) in in_flight {
            thread::sleep(due.saturating_duration_since(Instant::now()));
            LATEST.fetch_max(due.elapsed().as_micros() as u64, Relaxed);
            // This fails while the other end is down, and a wire drops the packet too.
            let _ = to.send(&packet);
        }
    });
}
