//! The values of the [tables](super::tables) that serve retention, and the `kept` family.
//!
//! `kept` holds the records that have outlived their part of the log: each under its position, as a
//! [chunk](super::log) of one.

use std::time::Duration;

use halfmoon_protocol::{Position, QueueOffset, Timestamp};
use serde::{Deserialize, Serialize};

use super::keys::Queue;

/// Where retention stands.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Sweep {
    /// How many sweeps have begun.
    pub round: u64,
    /// When the latest began, no half before this position was young.
    pub grown_before: Position,
    /// Where the log began, once any of it has been dropped. Earlier positions were never used.
    pub dropped_from: Option<Position>,
    /// How long groups have been watched for. It stands still while the broker is down.
    pub watched: Duration,
    /// The messages that expired although a group had not consumed them, once for each group.
    pub lost_by_groups: u64,
    /// The messages that expired in topics that nobody had read.
    pub lost_unread: u64,
    pub last_loss_at: Option<Timestamp>,
}

impl Sweep {
    /// Whether a record that is not at `position` was there once, given where the log starts.
    pub fn has_dropped(&self, position: Position, log_start: Position) -> bool {
        self.dropped_from.is_some_and(|from| (from..log_start).contains(&position))
    }
}

/// What is known of a kept record without reading it.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct KeptRecord {
    /// Where it was in a queue when it was kept, if that is known.
    pub place: Option<(Queue, QueueOffset)>,
    pub bytes: u64,
    /// The hashes of its id and keys.
    pub keys: Vec<u64>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct KeptTotal {
    pub records: u64,
    pub bytes: u64,
}

/// What is on its way to a queue, apart from young halves.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct PendingCount {
    pub scheduled: u64,
    /// Transactions that are open, parked or in conflict.
    pub unsettled: u64,
}
