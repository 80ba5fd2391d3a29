//! Transactions.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::Reason;
use crate::{Name, Timestamp, Verdict};

/// A half message and how it stands.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct Transaction {
    /// The message id that applications see. Producers choose it, and may use one twice.
    pub id: String,
    /// The id of this transaction alone.
    pub offset_id: String,
    /// The topic that the message is for.
    pub topic: Name,
    /// Its tag.
    pub tag: Option<String>,
    /// Its business keys.
    pub keys: Vec<String>,
    /// The group whose members are asked for the verdict.
    pub producer_group: Name,
    /// The client that sent it.
    pub sender: Name,
    /// When its half was stored.
    pub stored_at: Timestamp,
    /// How it stands.
    pub state: TransactionState,
    /// The verdict that has been acted on, if there is one.
    pub verdict: Option<Verdict>,
    /// Why it waits, unless it is settled.
    pub reason: Option<Reason>,
    /// The same as a sentence.
    pub explanation: String,
    /// How often a producer has been asked.
    pub checks: u32,
    /// When one will next be asked, if one is online by then.
    pub next_check_at: Option<Timestamp>,
    /// The shard that it is on, if there are several.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub shard: Option<Name>,
}

/// How a transaction stands.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum TransactionState {
    /// It has no verdict, and is being checked.
    Open,
    /// It has no verdict, and its checks have run out.
    Parked,
    /// It has a verdict, and another that contradicts it.
    Conflict,
    /// It has a verdict, and needs nobody. Lists leave it out.
    Settled,
}
