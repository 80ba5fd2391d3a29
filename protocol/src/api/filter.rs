//! Choosing among dead letters or transactions.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::TransactionState;
use crate::{Name, Timestamp};

/// Conditions that must all hold.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct Filter {
    /// The topic that the message was sent to.
    pub topic: Option<Name>,
    /// Its tag, or several with `||` between them.
    pub tag: Option<String>,
    /// One of its business keys.
    pub key: Option<String>,
    /// The earliest time at which it died, or at which its half was stored.
    pub since: Option<Timestamp>,
    /// The latest such time.
    pub until: Option<Timestamp>,
    /// Why it waits.
    pub reason: Option<Reason>,
    /// A SQL92 condition on its properties.
    pub sql: Option<String>,
    /// The group of the producer that sent it as a half.
    pub producer_group: Option<Name>,
    /// Its state, which only a transaction has.
    pub state: Option<TransactionState>,
}

/// Why a dead letter or a transaction waits.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum Reason {
    /// A dead letter: every redelivery failed.
    RetriesExhausted,
    /// A dead letter: a consumer asked for no more redeliveries.
    GivenUp,
    /// A dead letter: the member that pulled it did not subscribe to it, but another member did.
    MixedSubscriptions,
    /// A dead letter: its body could not be decompressed for a gRPC consumer.
    UnreadableBody,
    /// A transaction: it has had no check yet.
    NotChecked,
    /// A transaction: no producer of its group is online to be asked.
    NoProducer,
    /// A transaction: the producer that was asked last did not know the verdict.
    AnswersUnknown,
    /// A transaction: the producer that was asked last did not answer.
    NoAnswer,
    /// A transaction: a verdict contradicts the one that holds.
    Contradicted,
}
