//! Consumers.
//!
//! A `member` joins the group and works out its share of the queues. One `reader` task for each of
//! them pulls into a `lease`, whose `window` knows what may be committed. Leases feed one inbox,
//! which the application drains as a stream or through handlers.

mod builder;
mod delivery;
mod handles;
mod lease;
mod member;
mod reader;
mod subscription;
mod window;

pub use builder::{ConsumerBuilder, StartAt};
pub use delivery::{Delivery, Failure};
pub use handles::{Consumer, Messages};
pub use subscription::Filter;
