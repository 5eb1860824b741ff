//! `lameduck drill` as a user runs it, against a server that can be broken in one way at a time.

#![cfg(target_os = "linux")]

mod during;
mod harness;
mod output;
mod requests;
mod safety;
mod scenarios;
mod server;
