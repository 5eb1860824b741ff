//! The ledger's command line. `scripts/ledger` builds it and gives it its servers.

use std::process::ExitCode;

use clap::Parser;
use orders_ledger::{Options, run};

#[tokio::main]
async fn main() -> ExitCode {
    let options = Options::parse();
    let counts = async { run(std::env::current_exe()?.with_file_name("orders"), options).await };
    match counts.await {
        Ok(counts) => {
            println!("{counts}");
            ExitCode::from(u8::from(!counts.balance()))
        }
        Err(error) => {
            eprintln!("ledger: {error}");
            ExitCode::from(2)
        }
    }
}
