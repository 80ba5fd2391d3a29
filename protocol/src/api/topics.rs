//! Topics.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::{Name, QueueId, QueueOffset, Timestamp};

/// A topic, in brief.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct Topic {
    /// Its name.
    pub name: Name,
    /// How many queues it has, on each shard if there are several.
    pub queues: u16,
    /// How many messages it holds.
    pub messages: u64,
    /// Whether consumers may read it.
    pub readable: bool,
    /// Whether producers may send to it.
    pub writable: bool,
    /// Whether the broker made it for its own ends, such as a group's retries.
    pub system: bool,
    /// When its newest message arrived.
    pub last_message_at: Option<Timestamp>,
    /// How long it keeps a message that nobody is owed, in milliseconds.
    pub retention_ms: u64,
    /// Whether that is its own setting, and not the broker's.
    pub has_own_retention: bool,
}

/// A topic with its queues and its readers.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct TopicDetail {
    /// The topic in brief.
    #[serde(flatten)]
    pub topic: Topic,
    /// What each queue holds.
    pub offsets: Vec<Queue>,
    /// The groups that have read it.
    pub groups: Vec<Reader>,
}

/// What one queue holds.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct Queue {
    /// Which queue.
    pub queue: QueueId,
    /// The offset of its oldest message.
    pub start: QueueOffset,
    /// The offset that its next message will get.
    pub end: QueueOffset,
    /// When its newest message arrived.
    pub last_message_at: Option<Timestamp>,
    /// The shard that it is on, if there are several.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub shard: Option<Name>,
}

/// A group, as seen from a topic that it reads.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct Reader {
    /// The group's name.
    pub group: Name,
    /// The topic's messages that it has not consumed.
    pub lag: u64,
}

/// A request for a new topic.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct NewTopic {
    /// Its name.
    pub name: Name,
    /// How many queues it is to have, if not the default.
    pub queues: Option<u16>,
}

/// How long a topic keeps a message that nobody is owed.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Retention {
    /// In milliseconds, from 1 s to 10 years. Without it, the broker's setting applies.
    pub retention_ms: Option<u64>,
}
