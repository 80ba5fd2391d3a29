//! Users, and what each may do.
//!
//! The enums here are stored on disk, so a new variant goes last.

use std::fmt;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::{Name, Secret};

/// The kinds of thing that a user may be allowed.
#[derive(
    Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, JsonSchema,
)]
#[serde(rename_all = "snake_case")]
pub enum Permission {
    /// To send to a topic, and to settle and be asked about its transactions.
    Publish,
    /// To read a topic's messages, or to consume as a group. A consumer needs both.
    Subscribe,
    /// To see settings and figures, but no message's body.
    Observe,
    /// To create, change, repair and delete, and all of the above.
    Administer,
}

/// What a permission is for. A name that ends in `*` stands for all that start with the rest.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum Scope {
    /// Every topic, every group, and the broker itself.
    Everything,
    /// Topics.
    Topic(Name),
    /// Consumer groups, with their retries and dead letters.
    Group(Name),
}

/// One thing that a user may do.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Grant {
    /// What the user may do.
    pub permission: Permission,
    /// To what.
    pub on: Scope,
}

impl Grant {
    /// What makes a user an administrator, who may also manage users.
    pub const ADMINISTRATOR: Self =
        Self { permission: Permission::Administer, on: Scope::Everything };
}

impl fmt::Display for Permission {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str(match self {
            Self::Publish => "publish",
            Self::Subscribe => "subscribe",
            Self::Observe => "observe",
            Self::Administer => "administer",
        })
    }
}

impl fmt::Display for Scope {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Everything => formatter.write_str("everything"),
            Self::Topic(name) => write!(formatter, "topic {name}"),
            Self::Group(name) => write!(formatter, "group {name}"),
        }
    }
}

impl fmt::Display for Grant {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(formatter, "{} on {}", self.permission, self.on)
    }
}

/// A user. No answer ever has its secret.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct User {
    /// Its name, which RocketMQ calls an access key.
    pub name: Name,
    /// All that it may do.
    pub grants: Vec<Grant>,
}

/// A request for a user.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct NewUser {
    /// Its name.
    pub name: Name,
    /// Its secret.
    pub secret: Secret,
    /// What it may do.
    #[serde(default)]
    pub grants: Vec<Grant>,
}

/// Who a request is taken to be from.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct Identity {
    /// Nobody, on a broker that has no users.
    pub user: Option<User>,
}
