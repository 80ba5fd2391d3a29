//! What the HTTP API takes and returns, as JSON. `--json` on the command line prints the same types.
//!
//! Instants are milliseconds since the epoch, and durations are milliseconds.

use std::collections::BTreeMap;

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use serde::{Deserialize, Serialize};

use crate::{Name, QueueId, QueueOffset, Timestamp};

/// The most items in one page, and the most ids in one request.
pub const PAGE_ITEMS: usize = 1000;

/// A topic, in brief.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Topic {
    /// Its name.
    pub name: Name,
    /// How many queues it has.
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
}

/// A topic with its queues and its readers.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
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
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Queue {
    /// Which queue.
    pub queue: QueueId,
    /// The offset of its oldest message.
    pub start: QueueOffset,
    /// The offset that its next message will get.
    pub end: QueueOffset,
    /// When its newest message arrived.
    pub last_message_at: Option<Timestamp>,
}

/// A group, as seen from a topic that it reads.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Reader {
    /// The group's name.
    pub group: Name,
    /// The topic's messages that it has not consumed.
    pub lag: u64,
}

/// A request for a new topic.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct NewTopic {
    /// Its name.
    pub name: Name,
    /// How many queues it is to have, if not the default.
    pub queues: Option<u16>,
}

/// A consumer group, in brief.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Group {
    /// Its name.
    pub name: Name,
    /// Whether it belongs to RocketMQ's tools rather than to an application.
    pub system: bool,
    /// How many of its members are connected.
    pub online: usize,
    /// The topics that it reads, apart from its own retries.
    pub topics: Vec<Name>,
    /// The messages that it could consume now and has not.
    pub lag: u64,
    /// Its open dead letters.
    pub dead_letters: u64,
}

/// A consumer group with its members and its progress.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct GroupDetail {
    /// The group in brief.
    #[serde(flatten)]
    pub group: Group,
    /// How its failed messages are retried.
    pub retries: Retries,
    /// Who is connected.
    pub members: Vec<Member>,
    /// Its place in each queue.
    pub progress: Vec<Progress>,
}

/// How a group's failed messages are retried. What is absent is left to the defaults.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Retries {
    /// The redeliveries before a message becomes a dead letter.
    pub max_retries: Option<u32>,
    /// The wait before each redelivery. The last one repeats.
    pub retry_delays_ms: Option<Vec<u64>>,
}

/// A request for a new group.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct NewGroup {
    /// Its name.
    pub name: Name,
    /// How its failed messages are to be retried.
    #[serde(default)]
    pub retries: Retries,
}

/// A connected consumer.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Member {
    /// The id that it gave itself.
    pub client_id: Name,
    /// Where it connects from.
    pub address: String,
    /// Each topic that it reads, with its filter.
    pub subscriptions: BTreeMap<Name, String>,
}

/// A group's place in one queue.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Progress {
    /// The queue's topic.
    pub topic: Name,
    /// Which queue.
    pub queue: QueueId,
    /// The next offset that the group will consume.
    pub offset: QueueOffset,
    /// The offset that the queue's next message will get.
    pub end: QueueOffset,
    /// The messages in between.
    pub lag: u64,
    /// When the oldest of those arrived.
    pub waiting_since: Option<Timestamp>,
}

/// A request to move a group to an instant.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Reset {
    /// The group goes on with the first message that arrived at or after this.
    pub to: Timestamp,
    /// The one topic to move it in. Without it, every topic that it reads.
    pub topic: Option<Name>,
    /// Only says what would happen.
    #[serde(default)]
    pub dry_run: bool,
}

/// What a [`Reset`] does in one queue.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Move {
    /// The queue's topic.
    pub topic: Name,
    /// Which queue.
    pub queue: QueueId,
    /// The group's offset before.
    pub from: QueueOffset,
    /// Its offset after.
    pub to: QueueOffset,
}

/// The query of a request to delete a topic or a group.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Deletion {
    /// Deletes even what is still owed.
    pub force: bool,
    /// Only fails as the deletion would.
    pub dry_run: bool,
}

/// A message that a group gave up on.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct DeadLetter {
    /// The message id that applications see. Producers choose it, and may use one twice.
    pub id: String,
    /// The id of this dead letter alone.
    pub offset_id: String,
    /// The topic that the message was sent to.
    pub topic: Name,
    /// Its tag.
    pub tag: Option<String>,
    /// Its business keys.
    pub keys: Vec<String>,
    /// How often it was delivered.
    pub deliveries: u32,
    /// Why it is here: `retries_exhausted`, `given_up` or `mixed_subscriptions`.
    pub reason: String,
    /// Since when it is here.
    pub dead_at: Timestamp,
}

/// The query of a request for one page of a list.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct PageRequest {
    /// The [`Page::next`] of the page before.
    pub from: Option<u64>,
    /// The most items to return, up to [`PAGE_ITEMS`].
    pub limit: Option<usize>,
}

/// A part of a list that may be too long for one answer.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Page<Item> {
    /// This page's items.
    pub items: Vec<Item>,
    /// Where the next page starts, unless this is the last.
    pub next: Option<u64>,
}

/// A request to return dead letters to their group. It has either `ids` or `all`.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Replay {
    /// Message ids or offset ids.
    pub ids: Vec<String>,
    /// Every dead letter that is open when the request arrives.
    pub all: bool,
}

/// What a [`Replay`] did.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Replayed {
    /// How many dead letters went back to the group.
    pub replayed: u64,
    /// The ids whose dead letters had been dealt with before.
    pub already_closed: Vec<String>,
}

/// A message's body: as text if it is UTF-8, else in Base64.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Body {
    /// The body itself.
    #[serde(rename = "body")]
    Text(String),
    /// The body in Base64.
    #[serde(rename = "body_base64")]
    Base64(String),
}

impl From<&[u8]> for Body {
    fn from(bytes: &[u8]) -> Self {
        match str::from_utf8(bytes) {
            Ok(text) => Self::Text(text.into()),
            Err(_) => Self::Base64(BASE64_STANDARD.encode(bytes)),
        }
    }
}

/// The body of every answer that is not a success.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, thiserror::Error)]
#[error("{message}")]
pub struct Problem {
    /// What kind of failure it is, for programs.
    pub code: ProblemCode,
    /// The cause and the remedy, for people.
    pub message: String,
}

/// The kinds of [`Problem`].
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum ProblemCode {
    /// The request is malformed, or a value in it is not allowed.
    Invalid,
    /// The request may have come from a web page of another origin.
    Forbidden,
    /// What the request names does not exist.
    NotFound,
    /// It clashes with the way things are.
    Conflict,
    /// It would drop messages that are still owed, so it needs force.
    StillOwed,
    /// The broker is stopping, or cannot read its disk.
    #[serde(other)]
    Unavailable,
}
