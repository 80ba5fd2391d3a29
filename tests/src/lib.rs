//! What end-to-end tests need: real brokers, scripted ones, a Java peer, and ways to wait.

mod broker;
mod java;
mod scripted;
mod wait;

use std::path::Path;

pub use broker::Broker;
pub use java::JavaPeer;
pub use scripted::{Scripted, ask, route_to};
pub use wait::{Log, eventually, soon};

/// A name that no other test uses, even on a shared broker.
pub fn unique(prefix: &str) -> String {
    format!("{prefix}-{:016x}", fastrand::u64(..))
}

fn repository() -> &'static Path {
    Path::new(concat!(env!("CARGO_MANIFEST_DIR"), "/.."))
}
