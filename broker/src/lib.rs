//! The Halfmoon broker.
//!
//! Front ends turn requests into [commands](rules::Command). One writer applies them by the
//! [`rules`], syncs them as one batch, and only then releases replies, wake-ups and checks.
//! `docs/architecture.md` is the map.

mod access;
mod admin;
mod admission;
mod arrivals;
mod broker;
mod checker;
mod clients;
mod cluster;
mod disk;
mod grpc;
mod http;
mod late_copies;
mod leases;
mod offers;
mod ports;
mod progress;
mod reads;
mod recall;
mod registration;
mod remoting;
pub mod retention;
pub mod rules;
mod server;
mod settings;
mod traffic;
mod tuning;
mod vitals;
mod warnings;
pub mod wording;
mod writer;

pub use access::new_secret;
pub use admin::StoredUsers;
pub use cluster::ClusterError;
pub use halfmoon_store::OpenError;
pub use server::{Addresses, RunError, Server, StartError};
pub use settings::{ClusterSettings, Policy, Settings, TlsMode, TlsSettings};
