//! Graceful shutdown for Rust services.
