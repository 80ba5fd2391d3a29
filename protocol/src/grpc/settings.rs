//! What travels on a telemetry stream: a client's settings, the broker's answer to them, and checks.

use super::{Duration, FilterExpression, Message, Resource, Status};

/// It holds one of `settings` and `check`, or a command that is of no concern here.
#[derive(Clone, PartialEq, prost::Message)]
pub struct TelemetryCommand {
    #[prost(message, optional, tag = "1")]
    pub status: Option<Status>,
    #[prost(message, optional, tag = "2")]
    pub settings: Option<Settings>,
    #[prost(message, optional, tag = "5")]
    pub check: Option<CheckCommand>,
}

/// Asks for a transaction's verdict.
#[derive(Clone, PartialEq, prost::Message)]
pub struct CheckCommand {
    #[prost(message, required, tag = "1")]
    pub message: Message,
    #[prost(string, tag = "2")]
    pub transaction_id: String,
}

/// It holds one of `publishing` and `subscription`.
#[derive(Clone, PartialEq, prost::Message)]
pub struct Settings {
    #[prost(enumeration = "ClientType", optional, tag = "1")]
    pub client_type: Option<i32>,
    #[prost(message, optional, tag = "3")]
    pub backoff: Option<RetryPolicy>,
    #[prost(message, optional, tag = "4")]
    pub request_timeout: Option<Duration>,
    #[prost(message, optional, tag = "5")]
    pub publishing: Option<Publishing>,
    #[prost(message, optional, tag = "6")]
    pub subscription: Option<Subscription>,
    #[prost(message, optional, tag = "8")]
    pub metric: Option<Metric>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, prost::Enumeration)]
pub enum ClientType {
    Unspecified = 0,
    Producer = 1,
    PushConsumer = 2,
    SimpleConsumer = 3,
}

#[derive(Clone, PartialEq, prost::Message)]
pub struct Publishing {
    #[prost(message, repeated, tag = "1")]
    pub topics: Vec<Resource>,
    #[prost(int32, tag = "2")]
    pub max_body_size: i32,
    #[prost(bool, tag = "3")]
    pub validate_message_type: bool,
}

#[derive(Clone, PartialEq, prost::Message)]
pub struct Subscription {
    #[prost(message, required, tag = "1")]
    pub group: Resource,
    #[prost(message, repeated, tag = "2")]
    pub entries: Vec<SubscriptionEntry>,
    #[prost(bool, optional, tag = "3")]
    pub fifo: Option<bool>,
    #[prost(int32, optional, tag = "4")]
    pub receive_batch_size: Option<i32>,
    #[prost(message, optional, tag = "5")]
    pub long_polling_timeout: Option<Duration>,
}

#[derive(Clone, PartialEq, prost::Message)]
pub struct SubscriptionEntry {
    #[prost(message, required, tag = "1")]
    pub topic: Resource,
    #[prost(message, required, tag = "2")]
    pub filter: FilterExpression,
}

/// It holds one of `exponential` and `ladder`.
#[derive(Clone, PartialEq, prost::Message)]
pub struct RetryPolicy {
    #[prost(int32, tag = "1")]
    pub max_attempts: i32,
    #[prost(message, optional, tag = "2")]
    pub exponential: Option<ExponentialBackoff>,
    #[prost(message, optional, tag = "3")]
    pub ladder: Option<Ladder>,
}

#[derive(Clone, PartialEq, prost::Message)]
pub struct ExponentialBackoff {
    #[prost(message, required, tag = "1")]
    pub initial: Duration,
    #[prost(message, required, tag = "2")]
    pub max: Duration,
    #[prost(float, tag = "3")]
    pub multiplier: f32,
}

#[derive(Clone, PartialEq, prost::Message)]
pub struct Ladder {
    #[prost(message, repeated, tag = "1")]
    pub steps: Vec<Duration>,
}

/// Whether the client should export metrics.
#[derive(Clone, PartialEq, prost::Message)]
pub struct Metric {
    #[prost(bool, tag = "1")]
    pub on: bool,
}
