//! A signal that comes while its handler is being installed. The test has a process to itself.

#![cfg(all(target_os = "linux", target_env = "gnu"))]
#![allow(unsafe_code)]

use std::time::Duration;

use lameduck::{Cause, Signal};
use libc::{SA_SIGINFO, SIGTERM, c_int, sigaction as Action};

unsafe extern "C" {
    fn __sigaction(signal: c_int, new: *const Action, old: *mut Action) -> c_int;
}

/// Takes the place of glibc's, to send TERM the moment that tokio's handler is in.
#[unsafe(no_mangle)]
unsafe extern "C" fn sigaction(signal: c_int, new: *const Action, old: *mut Action) -> c_int {
    // SAFETY: the caller's arguments go on to the function that it meant to call.
    let (status, new) = unsafe { (__sigaction(signal, new, old), new.as_ref()) };
    if signal == SIGTERM && new.is_some_and(|new| new.sa_flags & SA_SIGINFO != 0) {
        signal_hook::low_level::raise(SIGTERM).unwrap();
    }
    status
}

#[test]
fn a_signal_during_the_installation_of_its_handler_is_heard() {
    let report = lameduck::run(async |_| {
        tokio::time::sleep(Duration::from_secs(20)).await;
        Err("the signal was lost".into())
    });
    assert!(
        matches!(report.cause, Cause::Signal(Signal::Term)),
        "{report}"
    );
}
