//! `lameduck drill`: stops a service under chosen conditions, and says what its clients saw.
//!
//! The arguments become a [`Plan`]. [`rehearsal`] or [`restart`] carries it out and gives a
//! [`Report`], which [`render`] prints.

mod advice;
mod args;
mod curl;
mod endpoint;
mod family;
mod plan;
mod rehearsal;
mod render;
mod report;
mod restart;
mod scenario;
mod service;
mod signal;
mod tally;
mod traffic;
mod usage;
mod words;

use std::io;
use std::process::ExitCode;

use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
use tokio::signal::unix::SignalKind;
use tokio_util::sync::CancellationToken;

pub(crate) use args::Args;
use args::Format;
use plan::Plan;
use render::Screen;
use report::{Report, Verdict};

/// Files that the drill opens beside its clients' sockets.
const SPARE_FILES: u64 = 64;

pub(crate) fn run(args: Args) -> ExitCode {
    let screen = Screen::new(args.format);
    if args.scenarios.list {
        return match screen.list() {
            Ok(()) => ExitCode::SUCCESS,
            Err(message) => give_up(&screen, message),
        };
    }
    let (report, interruption) = Plan::new(args)
        .and_then(|plan| {
            carry_out(&plan, &screen).map_err(|error| format!("cannot start: {error}"))
        })
        .unwrap_or_else(|message| (Report::new(Vec::new(), Some(message.into())), None));
    let printed = screen.finish(&report);
    ExitCode::from(match (interruption, report.verdict) {
        (Some(signal), _) => 128 + signal,
        (None, Verdict::Fail) => 1,
        (None, Verdict::Pass) if printed => 0,
        (None, _) => 2,
    })
}

/// Reports a command line that clap could not read, in the format that it asks for.
pub(crate) fn refuse(mut error: clap::Error) -> ExitCode {
    usage::advise(&mut error);
    match usage::format(std::env::args_os()) {
        Format::Text => error.exit(),
        format => give_up(&Screen::new(format), usage::message(&error)),
    }
}

fn give_up(screen: &Screen, message: String) -> ExitCode {
    screen.finish(&Report::new(Vec::new(), Some(message.into())));
    ExitCode::from(2)
}

/// Also returns the number of the signal that cut the drill short, if one did.
fn carry_out(plan: &Plan, screen: &Screen) -> io::Result<(Report, Option<u8>)> {
    let runtime = tokio::runtime::Builder::new_current_thread()
        .enable_all()
        .build()?;
    let outcome = runtime.block_on(async {
        let interrupted = CancellationToken::new();
        let (first_signal, mut signals) = tokio::sync::mpsc::unbounded_channel();
        for kind in [
            SignalKind::interrupt(),
            SignalKind::terminate(),
            SignalKind::hangup(),
            SignalKind::quit(),
        ] {
            let mut signal = tokio::signal::unix::signal(kind)?;
            let (first_signal, interrupted) = (first_signal.clone(), interrupted.clone());
            tokio::spawn(async move {
                signal.recv().await;
                let _ = first_signal.send(kind.as_raw_value() as u8);
                interrupted.cancel();
            });
        }
        let report = match plan {
            Plan::Rehearsal(plan) => {
                allow_open_files(plan.clients.count)?;
                rehearsal::run(plan, screen, &interrupted).await
            }
            Plan::Restart(plan) => {
                allow_open_files(plan.clients.count)?;
                restart::run(plan, screen, &interrupted).await
            }
        };
        Ok((report, signals.try_recv().ok()))
    });
    // A name look-up that hangs must not hold the exit.
    runtime.shutdown_background();
    outcome
}

/// A client with no file to open would look like a service that refuses connections.
fn allow_open_files(clients: usize) -> io::Result<()> {
    let needed = 2 * clients as u64 + SPARE_FILES;
    let limit = getrlimit(Resource::Nofile);
    if limit.current.is_none_or(|current| current >= needed) {
        return Ok(());
    }
    let current = Some(needed);
    setrlimit(Resource::Nofile, Rlimit { current, ..limit }).map_err(|_| {
        io::Error::other(format!(
            "{clients} clients need {needed} open files, more than `ulimit -n` allows"
        ))
    })
}
