//! Ordering and budgets, on a paused clock. Signals and the watchdog need real processes, and
//! are tested in `testbed/tests`.

mod budgets;
mod consume;
mod inference;
mod order;
mod random;
mod register;
mod report;
mod startup;
mod support;
mod tasks;
