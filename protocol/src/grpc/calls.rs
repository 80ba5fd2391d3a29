//! The requests and replies of each call. A call that is not named here replies with a
//! [`StatusReply`](super::StatusReply).

use bytes::Bytes;

use super::{ClientType, Duration, Message, MessageType, Resource, Status, Timestamp};

#[derive(Clone, PartialEq, prost::Message)]
pub struct Endpoints {
    #[prost(enumeration = "Scheme", tag = "1")]
    pub scheme: i32,
    #[prost(message, repeated, tag = "2")]
    pub addresses: Vec<Address>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, prost::Enumeration)]
pub enum Scheme {
    Unspecified = 0,
    Ipv4 = 1,
    Ipv6 = 2,
    DomainName = 3,
}

#[derive(Clone, PartialEq, prost::Message)]
pub struct Address {
    #[prost(string, tag = "1")]
    pub host: String,
    #[prost(int32, tag = "2")]
    pub port: i32,
}

#[derive(Clone, PartialEq, prost::Message)]
pub struct Broker {
    #[prost(string, tag = "1")]
    pub name: String,
    #[prost(message, required, tag = "3")]
    pub endpoints: Endpoints,
}

#[derive(Clone, PartialEq, prost::Message)]
pub struct MessageQueue {
    #[prost(message, required, tag = "1")]
    pub topic: Resource,
    /// -1 stands for all of them.
    #[prost(int32, tag = "2")]
    pub id: i32,
    #[prost(enumeration = "Permission", tag = "3")]
    pub permission: i32,
    #[prost(message, required, tag = "4")]
    pub broker: Broker,
    #[prost(enumeration = "MessageType", repeated, tag = "5")]
    pub accepts: Vec<i32>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, prost::Enumeration)]
pub enum Permission {
    Unspecified = 0,
    None = 1,
    Read = 2,
    Write = 3,
    ReadWrite = 4,
}

#[derive(Clone, PartialEq, prost::Message)]
pub struct RouteRequest {
    #[prost(message, required, tag = "1")]
    pub topic: Resource,
    /// The address that the client was given.
    #[prost(message, required, tag = "2")]
    pub endpoints: Endpoints,
}

#[derive(Clone, PartialEq, prost::Message)]
pub struct RouteReply {
    #[prost(message, required, tag = "1")]
    pub status: Status,
    #[prost(message, repeated, tag = "2")]
    pub queues: Vec<MessageQueue>,
}

#[derive(Clone, PartialEq, prost::Message)]
pub struct AssignmentRequest {
    #[prost(message, required, tag = "1")]
    pub topic: Resource,
    #[prost(message, required, tag = "2")]
    pub group: Resource,
    #[prost(message, required, tag = "3")]
    pub endpoints: Endpoints,
}

#[derive(Clone, PartialEq, prost::Message)]
pub struct AssignmentReply {
    #[prost(message, required, tag = "1")]
    pub status: Status,
    #[prost(message, repeated, tag = "2")]
    pub assignments: Vec<Assignment>,
}

#[derive(Clone, PartialEq, prost::Message)]
pub struct Assignment {
    #[prost(message, required, tag = "1")]
    pub queue: MessageQueue,
}

/// Also the request that announces a client's end, which has no `client_type`.
#[derive(Clone, PartialEq, prost::Message)]
pub struct HeartbeatRequest {
    #[prost(message, required, tag = "1")]
    pub group: Resource,
    #[prost(enumeration = "ClientType", tag = "2")]
    pub client_type: i32,
}

#[derive(Clone, PartialEq, prost::Message)]
pub struct SendRequest {
    /// Each is an encoded [`Message`], so that they can be counted before they take any memory.
    #[prost(bytes = "bytes", repeated, tag = "1")]
    pub messages: Vec<Bytes>,
}

#[derive(Clone, PartialEq, prost::Message)]
pub struct SendReply {
    #[prost(message, required, tag = "1")]
    pub status: Status,
    #[prost(message, repeated, tag = "2")]
    pub entries: Vec<Sent>,
}

#[derive(Clone, PartialEq, prost::Message)]
pub struct Sent {
    #[prost(message, required, tag = "1")]
    pub status: Status,
    #[prost(string, tag = "2")]
    pub message_id: String,
    #[prost(string, tag = "3")]
    pub transaction_id: String,
    #[prost(int64, tag = "4")]
    pub offset: i64,
    #[prost(string, tag = "5")]
    pub recall_handle: String,
}

#[derive(Clone, PartialEq, prost::Message)]
pub struct EndTransactionRequest {
    #[prost(message, required, tag = "1")]
    pub topic: Resource,
    #[prost(string, tag = "2")]
    pub message_id: String,
    #[prost(string, tag = "3")]
    pub transaction_id: String,
    #[prost(enumeration = "Resolution", tag = "4")]
    pub resolution: i32,
    #[prost(enumeration = "VerdictSource", tag = "5")]
    pub source: i32,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, prost::Enumeration)]
pub enum Resolution {
    Unknown = 0,
    Commit = 1,
    Rollback = 2,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, prost::Enumeration)]
pub enum VerdictSource {
    Unspecified = 0,
    Client = 1,
    ServerCheck = 2,
}

#[derive(Clone, PartialEq, prost::Message)]
pub struct RecallRequest {
    #[prost(message, required, tag = "1")]
    pub topic: Resource,
    #[prost(string, tag = "2")]
    pub handle: String,
}

#[derive(Clone, PartialEq, prost::Message)]
pub struct RecallReply {
    #[prost(message, required, tag = "1")]
    pub status: Status,
    #[prost(string, tag = "2")]
    pub message_id: String,
}

#[derive(Clone, PartialEq, prost::Message)]
pub struct FilterExpression {
    #[prost(enumeration = "FilterKind", tag = "1")]
    pub kind: i32,
    #[prost(string, tag = "2")]
    pub expression: String,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, prost::Enumeration)]
pub enum FilterKind {
    Unspecified = 0,
    Tag = 1,
    Sql = 2,
}

#[derive(Clone, PartialEq, prost::Message)]
pub struct ReceiveRequest {
    #[prost(message, required, tag = "1")]
    pub group: Resource,
    #[prost(message, required, tag = "2")]
    pub queue: MessageQueue,
    #[prost(message, required, tag = "3")]
    pub filter: FilterExpression,
    #[prost(int32, tag = "4")]
    pub batch_size: i32,
    #[prost(message, optional, tag = "5")]
    pub invisible_for: Option<Duration>,
    /// Asks that leases last for as long as the client does.
    #[prost(bool, tag = "6")]
    pub auto_renew: bool,
    #[prost(message, optional, tag = "7")]
    pub long_polling_timeout: Option<Duration>,
    /// A client repeats it when it has had no answer.
    #[prost(string, optional, tag = "8")]
    pub attempt_id: Option<String>,
}

/// One part of the answer to a receive. It holds one of the three.
#[derive(Clone, PartialEq, prost::Message)]
pub struct ReceiveReply {
    #[prost(message, optional, tag = "1")]
    pub status: Option<Status>,
    #[prost(message, optional, tag = "2")]
    pub message: Option<Message>,
    #[prost(message, optional, tag = "3")]
    pub delivered_at: Option<Timestamp>,
}

#[derive(Clone, PartialEq, prost::Message)]
pub struct AckRequest {
    #[prost(message, required, tag = "1")]
    pub group: Resource,
    #[prost(message, required, tag = "2")]
    pub topic: Resource,
    #[prost(message, repeated, tag = "3")]
    pub entries: Vec<AckEntry>,
}

#[derive(Clone, PartialEq, prost::Message)]
pub struct AckEntry {
    #[prost(string, tag = "1")]
    pub message_id: String,
    #[prost(string, tag = "2")]
    pub receipt_handle: String,
}

#[derive(Clone, PartialEq, prost::Message)]
pub struct AckReply {
    #[prost(message, required, tag = "1")]
    pub status: Status,
    #[prost(message, repeated, tag = "2")]
    pub entries: Vec<Acked>,
}

#[derive(Clone, PartialEq, prost::Message)]
pub struct Acked {
    #[prost(string, tag = "1")]
    pub message_id: String,
    #[prost(string, tag = "2")]
    pub receipt_handle: String,
    #[prost(message, required, tag = "3")]
    pub status: Status,
}

#[derive(Clone, PartialEq, prost::Message)]
pub struct ChangeInvisibleRequest {
    #[prost(message, required, tag = "1")]
    pub group: Resource,
    #[prost(message, required, tag = "2")]
    pub topic: Resource,
    #[prost(string, tag = "3")]
    pub receipt_handle: String,
    #[prost(message, required, tag = "4")]
    pub invisible_for: Duration,
}

#[derive(Clone, PartialEq, prost::Message)]
pub struct ChangeInvisibleReply {
    #[prost(message, required, tag = "1")]
    pub status: Status,
    /// SDKs adopt it even from a refusal.
    #[prost(string, tag = "2")]
    pub receipt_handle: String,
}

#[derive(Clone, PartialEq, prost::Message)]
pub struct DeadLetterRequest {
    #[prost(message, required, tag = "1")]
    pub group: Resource,
    #[prost(message, required, tag = "2")]
    pub topic: Resource,
    #[prost(string, tag = "3")]
    pub receipt_handle: String,
    #[prost(int32, tag = "5")]
    pub delivery_attempt: i32,
}
