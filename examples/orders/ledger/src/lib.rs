//! Restarts replicas of `orders` under load, and counts what was lost or repeated. The tests of
//! `orders` use its parts too.

mod books;
mod collector;
mod replica;
mod restarts;

pub use books::Counts;
pub use collector::Collector;
pub use replica::{Exit, Replica, order};
pub use restarts::{Options, run};

/// Any error.
pub type Result<T = ()> = std::result::Result<T, Box<dyn std::error::Error + Send + Sync>>;
