//! How the broker is doing: its status, its recent past, and what the doctor finds.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::{Name, Timestamp};

/// The broker at a glance.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Status {
    /// Halfmoon's version.
    pub version: String,
    /// The cluster's name.
    pub cluster: Name,
    /// The broker's name.
    pub broker: Name,
    /// The address on which it listens as a name server.
    pub name_server: String,
    /// When this process started.
    pub started_at: Timestamp,
    /// The broker's clock.
    pub now: Timestamp,
    /// The applications' topics.
    pub topics: u64,
    /// The applications' consumer groups.
    pub groups: u64,
    /// The connections that have sent a heartbeat.
    pub clients: u64,
    /// Messages accepted, over the last minute.
    pub sent_per_second: f64,
    /// Messages handed to consumers, over the last minute.
    pub delivered_per_second: f64,
    /// The lag of all groups together.
    pub lag: u64,
    /// Transactions that are over a second old and still being checked.
    pub open_transactions: u64,
    /// Transactions whose checks ran out.
    pub parked_transactions: u64,
    /// Transactions with contradicting verdicts.
    pub conflicts: u64,
    /// The open dead letters of all groups.
    pub dead_letters: u64,
    /// The disk that holds the data directory.
    pub disk: Disk,
    /// What retention keeps, and what it has cost.
    pub retention: RetentionStatus,
    /// The shards whose figures are summed here, if there are several.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub shards: Vec<Name>,
}

/// What retention keeps, and what it has cost.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct RetentionStatus {
    /// How long a message that nobody is owed is kept, unless its topic says otherwise.
    pub retention_ms: u64,
    /// How long an offline group, or a topic that nobody has read, holds its messages.
    pub hold_ms: u64,
    /// The size at which such messages go early, if there is one.
    pub limit_bytes: Option<u64>,
    /// The records that are still needed although their part of the log is gone.
    pub kept_records: u64,
    /// Their size.
    pub kept_bytes: u64,
    /// The messages that have ever expired while a group whose hold had lapsed was owed them.
    pub lost_by_groups: u64,
    /// The messages that have ever expired in topics that nobody had read.
    pub lost_unread: u64,
    /// When either last happened.
    pub last_loss_at: Option<Timestamp>,
}

/// The disk that holds the data directory.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Disk {
    /// The size of the data directory.
    pub data_bytes: u64,
    /// What is taken, by anyone.
    pub used_bytes: u64,
    /// What the broker may still take.
    pub free_bytes: u64,
    /// Sends are refused when no more than this is free.
    pub reserve_bytes: u64,
    /// Whether they are being refused for that reason.
    pub refuses_sends: bool,
    /// The mean time to write and sync a batch over the last minute, if there was one.
    pub sync_ms: Option<f64>,
}

impl Disk {
    /// How full it is, from 0 to 1, as `df` reckons.
    pub fn fullness(&self) -> f64 {
        self.used_bytes as f64 / (self.used_bytes + self.free_bytes).max(1) as f64
    }
}

/// The broker at one moment of its recent past. Counts run from the start of the process.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct Sample {
    /// The moment.
    pub at: Timestamp,
    /// Messages accepted, halves included.
    pub sent: u64,
    /// Messages handed to consumers.
    pub delivered: u64,
    /// Transactions committed.
    pub committed: u64,
    /// Transactions rolled back.
    pub rolled_back: u64,
    /// The lag of all groups together.
    pub lag: u64,
}

/// Something that an operator should know.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct Finding {
    /// How much it matters.
    pub severity: Severity,
    /// What it is, for programs.
    pub kind: FindingKind,
    /// The consumer or producer group that it concerns.
    pub group: Option<Name>,
    /// What is wrong, for people.
    pub summary: String,
    /// What to do about it. Commands stand between backticks.
    pub remedy: String,
}

/// How much a [`Finding`] matters, most first.
#[derive(
    Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, JsonSchema,
)]
#[serde(rename_all = "snake_case")]
pub enum Severity {
    /// Messages go undelivered, or soon will, until someone acts.
    Critical,
    /// It needs a look.
    Warning,
    /// It is worth knowing, and may be as intended.
    Notice,
}

/// The kinds of [`Finding`].
#[derive(
    Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, JsonSchema,
)]
#[serde(rename_all = "snake_case")]
pub enum FindingKind {
    /// Transactions have contradicting verdicts.
    ConflictingTransactions,
    /// Transactions have run out of checks.
    ParkedTransactions,
    /// Checks bring no verdict, or cannot be sent.
    StuckTransactions,
    /// The members of a group differ in their topics or filters.
    MixedSubscriptions,
    /// Members of a group share a client id.
    DuplicateClientId,
    /// A group is falling behind.
    GrowingLag,
    /// A group has open dead letters.
    DeadLetters,
    /// The group that has the oldest unconsumed message.
    OldestBacklog,
    /// Messages have expired unconsumed in the last day.
    ExpiredUnconsumed,
    /// An offline group, or a topic that nobody has read, will soon lose messages.
    LapsingHold,
    /// The store is over its size limit, because what is in it is still owed.
    OverSizeLimit,
    /// The disk is nearly full.
    FillingDisk,
    /// Syncs take long.
    SlowDisk,
    /// A node of the cluster does not answer.
    NodeAway,
    /// A shard does not answer.
    ShardAway,
    /// A shard has not followed a change to a topic, group or user, as something would be lost.
    ShardDiffers,
}
