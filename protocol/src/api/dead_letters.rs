//! Dead letters.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{Content, Reason};
use crate::{Name, Position, Timestamp};

/// A message that a group gave up on.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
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
    /// Why it is here.
    pub reason: Reason,
    /// Since when it is here.
    pub dead_at: Timestamp,
    /// Where the message was first stored. Lists are in this order.
    #[serde(default)]
    pub first_position: Position,
    /// The shard that it is on, if there are several.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub shard: Option<Name>,
}

/// A line of an export in JSON Lines.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct ExportedLetter {
    /// The dead letter.
    #[serde(flatten)]
    pub letter: DeadLetter,
    /// What its message holds.
    #[serde(flatten)]
    pub content: Content,
}

/// The query of a request for an export, besides its filter.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct Export {
    /// The kind of file.
    pub format: ExportFormat,
}

/// The kinds of file that dead letters are exported as.
#[derive(Default, Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum ExportFormat {
    /// One JSON object on each line. Nothing is lost or changed.
    #[default]
    Jsonl,
    /// For spreadsheets. A cell that one would take for a formula or a number starts with `'`.
    Csv,
}
