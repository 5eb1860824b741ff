//! `lameduck init`, on real processes.
#![cfg(target_os = "linux")]

mod command_line;
mod harness;
mod stopping;
mod terminal;
