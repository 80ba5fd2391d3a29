//! What the shards of a cluster have in common: topics, groups' settings and users.

use std::collections::{BTreeMap, BTreeSet};

use halfmoon_protocol::api::Grant;
use halfmoon_protocol::{Name, Position, Timestamp};
use serde::{Deserialize, Serialize};

use super::tables::{GroupConfig, TopicConfig, User};

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub enum SharedName {
    Topic(Name),
    Group(Name),
    User(Name),
}

impl SharedName {
    pub fn key(&self) -> (u8, Name) {
        match self {
            Self::Topic(name) => (0, name.clone()),
            Self::Group(name) => (1, name.clone()),
            Self::User(name) => (2, name.clone()),
        }
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Definition {
    Topic(TopicConfig),
    Group(GroupConfig),
    User(User),
}

/// What one shard has made of a name.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Revision {
    /// 0 for a name that was new to that shard, which then knew nothing of what it might overrule.
    pub changed_at: Timestamp,
    /// Where that shard's log stood. An older store's is lower.
    pub position: Position,
    /// `None` if it was deleted.
    pub definition: Option<Definition>,
    /// What is known to have been taken from a user, and when that last happened.
    pub withdrawn: BTreeMap<Withdrawal, Timestamp>,
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub enum Withdrawal {
    /// The user was removed, or its secret replaced.
    Secret,
    Grant(Grant),
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct SharedItem {
    pub name: SharedName,
    /// The strongest revision that this shard has seen.
    pub agreed: Revision,
    /// What this shard had when it last looked. It differs while the change would lose something.
    pub held: Option<Definition>,
    /// The shards that have told this copy of a topic who reads theirs.
    pub readers_from: BTreeSet<Name>,
}
