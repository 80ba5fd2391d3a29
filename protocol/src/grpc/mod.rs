//! The gRPC protocol of RocketMQ 5: service `apache.rocketmq.v2.MessagingService`.
//!
//! Only field numbers and types reach the wire, so the messages are written here as Rust and need no
//! `protoc`. Fields that Halfmoon has no use for are left out, and are skipped when read.

mod calls;
mod message;
mod settings;
mod status;

pub use prost_types::{Duration, Timestamp};

pub use self::calls::*;
pub use self::message::*;
pub use self::settings::*;
pub use self::status::*;

/// The path of each call.
pub mod path {
    macro_rules! paths {
        ($($constant:ident = $method:literal,)*) => {
            /// Every call that is served.
            pub const ALL: &[&str] = &[$($constant),*];
            $(pub const $constant: &str = concat!("/apache.rocketmq.v2.MessagingService/", $method);)*
        };
    }

    paths! {
        QUERY_ROUTE = "QueryRoute",
        QUERY_ASSIGNMENT = "QueryAssignment",
        TELEMETRY = "Telemetry",
        HEARTBEAT = "Heartbeat",
        NOTIFY_TERMINATION = "NotifyClientTermination",
        SEND = "SendMessage",
        END_TRANSACTION = "EndTransaction",
        RECALL = "RecallMessage",
        RECEIVE = "ReceiveMessage",
        ACK = "AckMessage",
        CHANGE_INVISIBLE = "ChangeInvisibleDuration",
        FORWARD_TO_DEAD_LETTERS = "ForwardMessageToDeadLetterQueue",
    }
}

/// The metadata that comes with each call.
pub mod header {
    pub const CLIENT_ID: &str = "x-mq-client-id";
    pub const LANGUAGE: &str = "x-mq-language";
    pub const TIMEOUT: &str = "grpc-timeout";
    pub const AUTHORIZATION: &str = "authorization";
    /// The text that `authorization` signs.
    pub const DATE_TIME: &str = "x-mq-date-time";
}

impl From<crate::Timestamp> for Timestamp {
    fn from(crate::Timestamp(millis): crate::Timestamp) -> Self {
        Self { seconds: (millis / 1000) as i64, nanos: (millis % 1000) as i32 * 1_000_000 }
    }
}

impl From<Timestamp> for crate::Timestamp {
    fn from(Timestamp { seconds, nanos }: Timestamp) -> Self {
        Self(0) + duration(Duration { seconds, nanos })
    }
}

/// A duration from the wire. A negative one is as good as zero.
pub fn duration(wire: Duration) -> std::time::Duration {
    // The library overflows on the lowest number of seconds.
    Duration { seconds: wire.seconds.max(-1), ..wire }.try_into().unwrap_or_default()
}

/// A duration for the wire.
pub fn wire_duration(duration: std::time::Duration) -> Duration {
    duration.try_into().unwrap_or(Duration { seconds: i64::MAX, nanos: 0 })
}
