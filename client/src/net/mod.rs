//! How requests reach servers: sockets, reconnection, routes and heartbeats.

mod backoff;
mod cluster;
mod connection;
mod direct;
mod endpoint;
mod groups;
mod route;

pub(crate) use backoff::Backoff;
pub(crate) use cluster::Cluster;
pub(crate) use connection::{Connection, Reply};
pub use direct::Direct;
pub(crate) use endpoint::Endpoint;
pub(crate) use groups::{Check, GroupEvent};
pub(crate) use route::Queue;
