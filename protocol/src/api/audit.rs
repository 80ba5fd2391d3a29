//! The audit record: who did what, when and why.
//!
//! The enums here are stored on disk, so a new variant goes last.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::{Name, Timestamp};

/// The header in which a request says who sends it, percent-encoded.
pub const WHO_HEADER: &str = "halfmoon-who";
/// The header in which a request says why, percent-encoded.
pub const WHY_HEADER: &str = "halfmoon-why";

/// Who asked for something, and why.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct Actor {
    /// Their user. Without one, the name that they gave, which nothing verifies, or their address.
    pub who: Name,
    /// Where they connected from.
    pub address: String,
    /// How they asked.
    pub via: Via,
    /// The reason that they gave.
    pub why: Option<String>,
}

/// The ways to ask.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum Via {
    /// The HTTP API, which the command line and the console use.
    Api,
    /// A request of RocketMQ's tools.
    Rocketmq,
    /// A command that worked in the data directory of a stopped broker.
    DataDir,
    /// Nobody asked: the broker did it by its own rules.
    Broker,
}

/// One act of an operator.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct AuditEntry {
    /// Its number. They are consecutive on each shard.
    pub id: u64,
    /// When it was done.
    pub at: Timestamp,
    /// Who did it, and why.
    #[serde(flatten)]
    pub actor: Actor,
    /// What kind of act it was.
    pub act: Act,
    /// The group, topic or messages that it was done to.
    pub subject: String,
    /// The particulars, for people.
    pub detail: String,
    /// The job that has a result for each message.
    pub job: Option<u64>,
    /// The shard that it is on, if there are several.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub shard: Option<Name>,
}

/// The kinds of act that are audited.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum Act {
    /// Dead letters were replayed.
    Replay,
    /// Dead letters were discarded.
    Discard,
    /// Transactions were checked again.
    Check,
    /// Transactions were committed.
    Commit,
    /// Transactions were rolled back.
    Rollback,
    /// The verdicts that hold in conflicts were accepted.
    Accept,
    /// A job was cancelled.
    CancelJob,
    /// A tool had a consumer take a message again.
    Resend,
    /// A group's offsets were moved.
    Reset,
    /// A topic was deleted.
    DeleteTopic,
    /// A group was deleted.
    DeleteGroup,
    /// A topic was created or changed.
    ConfigureTopic,
    /// A group was created or changed.
    ConfigureGroup,
    /// Users were added.
    AddUser,
    /// A user was removed.
    RemoveUser,
    /// A user was given permissions.
    Grant,
    /// Permissions were taken from a user.
    Revoke,
    /// Messages expired before they were consumed.
    Expire,
    /// A backup was begun.
    Backup,
    /// A node was taken into the cluster.
    AddNode,
    /// A node was removed from the cluster.
    RemoveNode,
    /// The cluster's leader was asked to hand over.
    TransferLeadership,
}
