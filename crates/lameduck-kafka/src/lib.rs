#![doc = include_str!("../README.md")]

mod consumer;
mod context;
mod driver;
mod first_offset;
mod lane;
mod member;
mod producer;
mod shared;

pub use consumer::Consumer;
pub use producer::flush_on_close;
pub use rdkafka;
