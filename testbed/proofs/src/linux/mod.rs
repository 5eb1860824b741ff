//! The command line. It exits 0 if the proof holds, 1 if it does not, and 2 if it could not run.

mod churn;
mod link;
mod mix;
mod soak;
mod stops;
mod tally;
mod testbed;

use std::process::ExitCode;

use clap::Parser;

type Result<T, E = Box<dyn std::error::Error + Send + Sync>> = std::result::Result<T, E>;

#[derive(Parser)]
enum Proof {
    /// Stops the testbed again and again under 64 clients that never retry
    Stops(stops::Stops),
    /// Stops the testbed at random moments under every kind of load, with the CPU contended
    Soak(soak::Soak),
    /// Opens and closes connections, and watches the testbed's memory
    Churn(churn::Churn),
    /// Relays packets between two new TUN devices, after a delay, until standard input ends
    Link(link::Link),
}

#[tokio::main]
pub(crate) async fn main() -> ExitCode {
    let held = match Proof::parse() {
        // Clients go to fixed ports before the testbed has bound them, and after.
        _ if std::env::var_os("LAMEDUCK_OWN_NETWORK").is_none() => {
            Err("this needs a network of its own: run it through its script".into())
        }
        Proof::Stops(stops) => stops.run().await,
        Proof::Soak(soak) => soak.run().await,
        Proof::Churn(churn) => churn.run().await,
        Proof::Link(link) => link.run().map(|()| true),
    };
    match held {
        Ok(true) => ExitCode::SUCCESS,
        Ok(false) => ExitCode::FAILURE,
        Err(error) => {
            eprintln!("error: {error}");
            ExitCode::from(2)
        }
    }
}
