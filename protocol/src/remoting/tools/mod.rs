//! What RocketMQ's tools say: `mqadmin`, the dashboard, the exporter, and brokers to name servers.
//!
//! The fields of these bodies are named as on the wire, in snake case.

mod groups;

pub use self::groups::*;
