//! The values of the [tables](super::tables) that serve operators: counts, jobs, users and the
//! audit record.

use halfmoon_protocol::api::{Act, Action, Grant, JobState, Via};
use halfmoon_protocol::{Name, Position, Secret, Timestamp};
use serde::{Deserialize, Serialize};

use super::keys::{GroupId, JobId};

/// A producer group's unsettled transactions, apart from the young ones.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct TransactionCount {
    /// Without a verdict, and not parked.
    pub open: u64,
    /// Those of the open ones that have had a check.
    pub checked: u64,
    pub parked: u64,
    pub conflicts: u64,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct DeadLetterCount {
    pub open: u64,
    /// The lowest of their first positions. Scans start here, past the tombstones of closed ones.
    pub first: Position,
}

/// The last number that each has been given.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct LastNumbers {
    pub job: u64,
    pub audit: u64,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct User {
    /// As it was given, since RocketMQ's signatures cannot be checked against a hash.
    pub secret: Secret,
    /// In order, and each once.
    pub grants: Vec<Grant>,
}

/// Who asks for something, and why.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Actor {
    pub who: Name,
    pub address: String,
    pub via: Via,
    pub why: Option<String>,
}

/// What an operator does.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Deed {
    pub actor: Actor,
    pub act: Act,
    pub subject: String,
    pub detail: String,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct AuditEntry {
    pub at: Timestamp,
    pub deed: Deed,
    pub job: Option<JobId>,
}

/// What a job does to each message.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Task {
    pub action: Action,
    /// Whose dead letters it is for. The name outlasts the group.
    pub group: Option<(GroupId, Name)>,
}

/// Which messages a job is for.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Selection {
    /// First positions, in order.
    Listed(Vec<Position>),
    /// A filter of the API, as JSON, so that it can gain conditions.
    Matching(String),
}

/// What an operator asked a job to do.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Order {
    pub task: Task,
    pub selection: Selection,
    /// The selection, for people.
    pub description: String,
    /// Messages in a second.
    pub rate: Option<u32>,
    /// About how many messages there are to look at.
    pub total: u64,
    pub actor: Actor,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Job {
    pub order: Order,
    pub state: JobState,
    pub failure: Option<String>,
    pub started_at: Timestamp,
    pub ended_at: Option<Timestamp>,
    /// It has dealt with every message before this.
    pub next: Position,
    /// The end of the log when it started. What was sent or died later is left alone.
    pub end: Position,
    pub examined: u64,
    pub done: u64,
    pub unchanged: u64,
    pub refused: u64,
}
