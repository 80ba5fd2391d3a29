//! Queues: for each offset, a reference into the log. A value is a run of consecutive entries.

use halfmoon_protocol::filter::TagHash;
use halfmoon_protocol::{Position, QueueOffset, Timestamp};
use serde::{Deserialize, Serialize};

use super::keys::Queue;

/// The most entries under one key.
pub(crate) const RUN_ENTRIES: usize = 256;

/// The queue, and the offset of the run's last entry, so that a seek lands on the run it wants.
pub(crate) type RunKey = (Queue, QueueOffset);

/// A record's place in a queue.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct QueueEntry {
    pub position: Position,
    pub tag: TagHash,
    /// When consumers could first see it.
    pub published_at: Timestamp,
}
