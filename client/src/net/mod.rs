//! How requests reach servers: sockets, reconnection, routes and heartbeats.

mod backoff;
mod cluster;
mod connection;
mod dialer;
mod direct;
mod endpoint;
mod groups;
mod route;

pub(crate) use backoff::Backoff;
pub(crate) use cluster::Cluster;
pub(crate) use connection::{Connection, Reply};
pub(crate) use dialer::Dialer;
#[cfg(feature = "admin")]
pub(crate) use dialer::{Socket, tls_objection};
pub use direct::Direct;
pub(crate) use endpoint::Endpoint;
pub(crate) use groups::{Check, GroupEvent};
pub(crate) use route::Queue;
