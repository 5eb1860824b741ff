//! The `lameduck` command line.

#[cfg(unix)]
mod drill;
#[cfg(target_os = "linux")]
mod init;

use std::process::ExitCode;

/// Graceful shutdown for services in any language
#[cfg(unix)]
#[derive(Debug, clap::Parser)]
#[command(name = "lameduck", version, max_term_width = 100)]
enum Command {
    /// Stop a service under load and report what its clients saw
    Drill(Box<drill::Args>),
    /// Run a command as a container's init, and wait for all that it starts
    #[cfg(target_os = "linux")]
    Init(init::Args),
}

#[cfg(unix)]
fn main() -> ExitCode {
    match clap::Parser::parse() {
        Command::Drill(args) => drill::run(*args),
        #[cfg(target_os = "linux")]
        Command::Init(args) => init::run(args),
    }
}

#[cfg(not(unix))]
fn main() -> ExitCode {
    eprintln!("lameduck: this command needs Unix signals. On Windows, run it under WSL.");
    ExitCode::from(2)
}
