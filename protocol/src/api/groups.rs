//! Consumer groups.

use std::collections::BTreeMap;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::{Name, QueueId, QueueOffset, Timestamp};

/// A consumer group, in brief.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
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
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct GroupDetail {
    /// The group in brief.
    #[serde(flatten)]
    pub group: Group,
    /// How its failed messages are retried.
    pub retries: Retries,
    /// The group whose consumption of this one's `%DLQ%` topic closes its dead letters.
    pub dead_letter_reader: Option<Name>,
    /// Whether it was last consumed by lease, as gRPC consumers do.
    pub leases: bool,
    /// Whether its leases keep the order of each queue.
    pub fifo: bool,
    /// Who is connected.
    pub members: Vec<Member>,
    /// Its place in each queue.
    pub progress: Vec<Progress>,
}

/// How a group's failed messages are retried. What is absent is left to the defaults.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Retries {
    /// The redeliveries before a message becomes a dead letter.
    pub max_retries: Option<u32>,
    /// The wait before each redelivery. The last one repeats.
    pub retry_delays_ms: Option<Vec<u64>>,
}

/// A request for a new group.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct NewGroup {
    /// Its name.
    pub name: Name,
    /// How its failed messages are to be retried.
    #[serde(default)]
    pub retries: Retries,
}

/// A connected consumer.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct Member {
    /// The id that it gave itself.
    pub client_id: Name,
    /// Where it connects from.
    pub address: String,
    /// Each topic that it reads, with its filter.
    pub subscriptions: BTreeMap<Name, String>,
}

/// A group's place in one queue.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct Progress {
    /// The queue's topic.
    pub topic: Name,
    /// Which queue.
    pub queue: QueueId,
    /// The next offset that the group will consume.
    pub offset: QueueOffset,
    /// The offset that the queue's next message will get.
    pub end: QueueOffset,
    /// The messages in between, apart from those that it has acknowledged one by one.
    pub lag: u64,
    /// When the oldest of those arrived.
    pub waiting_since: Option<Timestamp>,
    /// The shard that it is on, if there are several.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub shard: Option<Name>,
}

/// A request to move a group to an instant.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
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
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct Move {
    /// The queue's topic.
    pub topic: Name,
    /// Which queue.
    pub queue: QueueId,
    /// The group's offset before.
    pub from: QueueOffset,
    /// Its offset after.
    pub to: QueueOffset,
    /// The shard that it is on, if there are several.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub shard: Option<Name>,
}

/// Whether a group's gRPC consumers get each queue's messages in order.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Fifo {
    /// If so, a queue hands out nothing more until its last batch has been dealt with.
    pub fifo: bool,
}

/// Who deals with a group's dead letters by consuming its `%DLQ%` topic.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct DeadLetterReader {
    /// The group whose progress there closes them. Without one they stay open.
    pub reader: Option<Name>,
}
