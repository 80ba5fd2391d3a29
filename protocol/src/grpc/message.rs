//! A message, as it is sent and as it is delivered.

use bytes::Bytes;

use super::{Duration, Timestamp};

/// A topic or a group. Its namespace is ignored, since SDKs send it with some calls only.
#[derive(Clone, PartialEq, prost::Message)]
pub struct Resource {
    #[prost(string, tag = "2")]
    pub name: String,
}

impl From<&str> for Resource {
    fn from(name: &str) -> Self {
        Self { name: name.into() }
    }
}

#[derive(Clone, PartialEq, prost::Message)]
pub struct Message {
    #[prost(message, required, tag = "1")]
    pub topic: Resource,
    /// A map on the wire, which is the same as a list of pairs.
    #[prost(message, repeated, tag = "2")]
    pub user_properties: Vec<Property>,
    #[prost(message, required, tag = "3")]
    pub system: SystemProperties,
    #[prost(bytes = "bytes", tag = "4")]
    pub body: Bytes,
}

/// A [`Message`] of which only the body is read.
#[derive(Clone, PartialEq, prost::Message)]
pub struct BodyOnly {
    #[prost(bytes = "bytes", tag = "4")]
    pub body: Bytes,
}

#[derive(Clone, PartialEq, prost::Message)]
pub struct Property {
    #[prost(string, tag = "1")]
    pub name: String,
    #[prost(string, tag = "2")]
    pub value: String,
}

#[derive(Clone, PartialEq, prost::Message)]
pub struct SystemProperties {
    #[prost(string, optional, tag = "1")]
    pub tag: Option<String>,
    #[prost(string, repeated, tag = "2")]
    pub keys: Vec<String>,
    #[prost(string, tag = "3")]
    pub message_id: String,
    #[prost(message, optional, tag = "4")]
    pub body_digest: Option<Digest>,
    #[prost(enumeration = "Encoding", tag = "5")]
    pub body_encoding: i32,
    #[prost(enumeration = "MessageType", tag = "6")]
    pub message_type: i32,
    #[prost(message, optional, tag = "7")]
    pub born_at: Option<Timestamp>,
    #[prost(string, tag = "8")]
    pub born_host: String,
    #[prost(message, optional, tag = "9")]
    pub stored_at: Option<Timestamp>,
    #[prost(string, tag = "10")]
    pub store_host: String,
    #[prost(message, optional, tag = "11")]
    pub deliver_at: Option<Timestamp>,
    #[prost(string, optional, tag = "12")]
    pub receipt_handle: Option<String>,
    #[prost(int32, tag = "13")]
    pub queue_id: i32,
    #[prost(int64, optional, tag = "14")]
    pub queue_offset: Option<i64>,
    #[prost(message, optional, tag = "15")]
    pub invisible_for: Option<Duration>,
    /// Counted from 1.
    #[prost(int32, optional, tag = "16")]
    pub delivery_attempt: Option<i32>,
    #[prost(string, optional, tag = "17")]
    pub message_group: Option<String>,
    #[prost(string, optional, tag = "18")]
    pub trace_context: Option<String>,
    /// The time until a half's first check.
    #[prost(message, optional, tag = "19")]
    pub first_check_after: Option<Duration>,
    #[prost(message, optional, tag = "20")]
    pub dead_letter: Option<DeadLetter>,
}

/// Where a dead letter was first sent.
#[derive(Clone, PartialEq, prost::Message)]
pub struct DeadLetter {
    #[prost(string, tag = "1")]
    pub topic: String,
    #[prost(string, tag = "2")]
    pub message_id: String,
}

#[derive(Clone, PartialEq, prost::Message)]
pub struct Digest {
    #[prost(enumeration = "DigestKind", tag = "1")]
    pub kind: i32,
    #[prost(string, tag = "2")]
    pub checksum: String,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, prost::Enumeration)]
pub enum DigestKind {
    Unspecified = 0,
    Crc32 = 1,
    Md5 = 2,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, prost::Enumeration)]
pub enum Encoding {
    Unspecified = 0,
    Identity = 1,
    Gzip = 2,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, prost::Enumeration)]
pub enum MessageType {
    Unspecified = 0,
    Normal = 1,
    Fifo = 2,
    Delay = 3,
    Transaction = 4,
}

impl MessageType {
    pub const ALL: [Self; 4] = [Self::Normal, Self::Fifo, Self::Delay, Self::Transaction];

    /// What a topic's `message.type` attribute calls it.
    pub fn name(self) -> &'static str {
        ["UNSPECIFIED", "NORMAL", "FIFO", "DELAY", "TRANSACTION"][self as usize]
    }
}
