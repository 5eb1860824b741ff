//! `lameduck init`: an init for a container, which outlives everything that its command started.

mod args;
mod family;
mod signals;
mod supervisor;
mod table;

use std::ffi::OsStr;
use std::fmt::Display;
use std::fs::File;
use std::io::{self, Write};
use std::os::unix::process::CommandExt;
use std::path::Path;
use std::process::{Command, ExitCode};

use rustix::process::{Pid, getpid, set_child_subreaper};

pub(crate) use self::args::Args;
use self::family::Family;
use self::signals::Inbox;
use self::supervisor::Supervisor;
use self::table::Table;

// As `env`, `timeout` and `docker run` have them, so that they stand apart from a command's own.
const EXIT_INIT_FAILED: u8 = 125;
const EXIT_CANNOT_RUN: u8 = 126;
const EXIT_NOT_FOUND: u8 = 127;

pub(crate) fn run(args: Args) -> ExitCode {
    ExitCode::from(supervise(&args).unwrap_or_else(|error| {
        say(error);
        EXIT_INIT_FAILED
    }))
}

/// Clap's own status, 2, could be taken for the command's.
pub(crate) fn refuse(error: &clap::Error) -> ExitCode {
    let _ = error.print();
    ExitCode::from(EXIT_INIT_FAILED)
}

fn supervise(args: &Args) -> io::Result<u8> {
    args.check().map_err(io::Error::other)?;
    // First, because the kernel drops a signal that PID 1 is not ready for.
    let inbox = Inbox::open()?;
    let table = Table::open()?;
    set_child_subreaper(Some(getpid()))?;

    let (program, arguments) = args.command.split_first().expect("clap requires one");
    let mut command = Command::new(program);
    inbox.unblock_in(command.args(arguments));
    // On a terminal the command stays in our job, so reading, Ctrl-C, Ctrl-Z and `fg` need no help.
    // Elsewhere it is kept apart, so that a signal to our group reaches it once, after the pause.
    if File::open("/dev/tty").is_err() {
        command.process_group(0);
    }
    match command.spawn() {
        Ok(child) => {
            let family = Family::new(Pid::from_child(&child), table);
            Supervisor::new(args, family).run(&inbox)
        }
        Err(error) => Ok(explain(program, &error)),
    }
}

fn explain(program: &OsStr, error: &io::Error) -> u8 {
    if error.kind() != io::ErrorKind::NotFound {
        say(format_args!("cannot run {program:?}: {error}"));
        return EXIT_CANNOT_RUN;
    }
    let hint = if !Path::new(program).is_file() {
        ""
    } else if program.as_encoded_bytes().contains(&b'/') {
        "; the file is there, so its loader or #! interpreter is not (or its lines end in CRLF)"
    } else {
        " on PATH; put ./ before it to run the one in this directory"
    };
    say(format_args!("cannot run {program:?}: not found{hint}"));
    EXIT_NOT_FOUND
}

/// One write, so that the command's own output cannot split the line. `eprintln!` would panic on a
/// closed pipe, and take the container with it.
fn say(message: impl Display) {
    let _ = io::stderr().write_all(format!("lameduck init: {message}\n").as_bytes());
}
