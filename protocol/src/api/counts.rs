//! How much waits for an operator.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::{Name, Timestamp};

/// Everything that may need an operator, counted without looking at any of it.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct Counts {
    /// Each producer group that has unsettled transactions, by name.
    pub transactions: Vec<TransactionCounts>,
    /// Each consumer group that has open dead letters, by name.
    pub dead_letters: Vec<DeadLetterCount>,
    /// How many jobs are running.
    pub running_jobs: u64,
}

/// A producer group's unsettled transactions.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct TransactionCounts {
    /// The group's name.
    pub producer_group: Name,
    /// How many connections its members have.
    pub online: usize,
    /// Those that are being checked. One that is under a second old may be left out.
    pub open: u64,
    /// Those of the open ones that have had a check, so are late.
    pub checked: u64,
    /// Those whose checks have run out.
    pub parked: u64,
    /// Those with contradicting verdicts.
    pub conflicts: u64,
}

/// A consumer group's open dead letters.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct DeadLetterCount {
    /// The group's name.
    pub group: Name,
    /// How many there are.
    pub open: u64,
    /// When the one that was sent first died.
    pub oldest_at: Timestamp,
}
