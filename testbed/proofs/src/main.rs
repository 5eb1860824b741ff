//! Drives the testbed for `scripts/stops`, `scripts/soak` and `scripts/churn`, which give it a
//! network of its own. See `docs/testing.md`.

#[cfg(target_os = "linux")]
mod linux;

#[cfg(target_os = "linux")]
fn main() -> std::process::ExitCode {
    linux::main()
}

#[cfg(not(target_os = "linux"))]
fn main() -> Result<(), &'static str> {
    Err("the proofs need Linux's network namespaces")
}
