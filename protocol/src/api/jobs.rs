//! Jobs: every repair of dead letters or transactions, from one message to millions.
//!
//! The enums here are stored on disk, so a new variant goes last.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{Actor, Filter};
use crate::{Name, Timestamp};

/// What a job does to each message.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum Action {
    /// Returns a dead letter to its group.
    Replay,
    /// Closes a dead letter without delivering it.
    Discard,
    /// Has a producer asked now. A parked transaction gets a fresh budget of checks.
    Check,
    /// Delivers a transaction that has no verdict, or whose rollback was contradicted.
    Commit,
    /// Rolls back a transaction that has no verdict, or confirms a contradicted rollback.
    Rollback,
    /// Ends a conflict in favour of the verdict that holds.
    Accept,
}

/// A request for a job. It has `ids`, a `filter` with a condition, or `all`.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct NewJob {
    /// What to do.
    pub action: Action,
    /// Whose dead letters to replay or discard.
    pub group: Option<Name>,
    /// Message ids or offset ids.
    #[serde(default)]
    pub ids: Vec<String>,
    /// Which messages. Without a `state`, a commit or rollback takes only parked transactions.
    #[serde(default)]
    pub filter: Filter,
    /// As for a filter without conditions.
    #[serde(default)]
    pub all: bool,
    /// The most messages in a second.
    pub rate: Option<u32>,
}

impl NewJob {
    /// A job for all of a `group`'s dead letters, or for all transactions that `action` is for.
    pub fn for_all(action: Action, group: Option<Name>) -> Self {
        Self { action, group, ids: Vec::new(), filter: Filter::default(), all: true, rate: None }
    }
}

/// A job and how far it has got.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct Job {
    /// Its number.
    pub id: u64,
    /// What it does.
    pub action: Action,
    /// Whose dead letters it works on.
    pub group: Option<Name>,
    /// Which messages it works on, for people.
    pub selection: String,
    /// The most messages in a second.
    pub rate: Option<u32>,
    /// Who started it, and why.
    #[serde(flatten)]
    pub actor: Actor,
    /// How it stands.
    pub state: JobState,
    /// Why it failed, if it did.
    pub failure: Option<String>,
    /// When it started.
    pub started_at: Timestamp,
    /// When it ended.
    pub ended_at: Option<Timestamp>,
    /// About how many messages it has to look at.
    pub total: u64,
    /// How many it has looked at, wanted or not.
    pub examined: u64,
    /// How many it has changed.
    pub done: u64,
    /// How many needed nothing.
    pub unchanged: u64,
    /// How many could not take the action.
    pub refused: u64,
}

/// How a job stands.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum JobState {
    /// It has more to do, and goes on after a restart.
    Running,
    /// It has looked at every message.
    Finished,
    /// Someone stopped it. What it had done stays done.
    Cancelled,
    /// It could not go on. What it had done stays done.
    Failed,
}

/// What a job did, or would do, to one message.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct JobResult {
    /// The message id that applications see.
    pub id: String,
    /// The id of this message alone.
    pub offset_id: String,
    /// The topic that it was sent to.
    pub topic: Name,
    /// Its business keys.
    pub keys: Vec<String>,
    /// What became of it.
    pub outcome: JobOutcome,
    /// Whether the message has since expired. Only its offset id is then known.
    pub expired: bool,
}

/// What became of one message in a job.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum JobOutcome {
    /// The action was carried out.
    Done,
    /// It had been dealt with before, or needs no such action.
    Unchanged,
    /// Refused: it is committed, which cannot be undone.
    AlreadyCommitted,
    /// Refused: it is rolled back, and no verdict contradicts that.
    AlreadyRolledBack,
    /// Refused: its topic has been deleted, so a commit would deliver nothing.
    TopicDeleted,
}
