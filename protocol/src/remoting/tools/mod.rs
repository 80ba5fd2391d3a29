//! What RocketMQ's tools say: `mqadmin`, the dashboard, the exporter, and brokers to name servers.
//!
//! The fields of these bodies are named as on the wire, in snake case.

mod catalog;
mod clients;
mod figures;
mod groups;
pub mod headers;

pub use self::catalog::*;
pub use self::clients::*;
pub use self::figures::*;
pub use self::groups::*;

/// The group as which tools read. Every broker has it, and it is owed nothing.
pub const TOOLS_GROUP: &str = "TOOLS_CONSUMER";
/// Where Apache RocketMQ keeps half messages.
pub const HALF_TOPIC: &str = "RMQ_SYS_TRANS_HALF_TOPIC";
/// Where it keeps what waits for a delay level, in one queue for each level.
pub const DELAY_TOPIC: &str = "SCHEDULE_TOPIC_XXXX";
/// Where it puts a transaction whose checks have run out.
pub const PARKED_TOPIC: &str = "TRANS_CHECK_MAX_TIME_TOPIC";
/// The property that names the destination of a message in one of those topics.
pub const DESTINATION: &str = "REAL_TOPIC";
