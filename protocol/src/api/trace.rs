//! A message and all that has happened to it.

use std::collections::BTreeMap;

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::Transaction;
use crate::{Name, Timestamp};

/// The query of a search for messages.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Search {
    /// A message id, an offset id or a business key.
    pub find: String,
    /// The one topic to look in.
    pub topic: Option<Name>,
}

/// What a search found.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct Traces {
    /// The newest matches, oldest first.
    pub messages: Vec<Trace>,
    /// Whether there may be older ones.
    pub more: bool,
}

/// One message's life, from the broker's own records.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct Trace {
    /// The message id that applications see.
    pub id: String,
    /// The id of this message alone.
    pub offset_id: String,
    /// The topic that it was sent to.
    pub topic: Name,
    /// Its tag.
    pub tag: Option<String>,
    /// Its business keys.
    pub keys: Vec<String>,
    /// Its properties and the start of its body.
    #[serde(flatten)]
    pub content: Content,
    /// How it stands, if it was sent as a half.
    pub transaction: Option<Transaction>,
    /// What has happened to it, oldest first.
    pub events: Vec<Event>,
    /// How far each group has got with it, by name.
    pub groups: Vec<GroupFate>,
    /// The shard that it is on, if there are several.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub shard: Option<Name>,
}

/// What a message holds.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct Content {
    /// Its properties, RocketMQ's own among them.
    pub properties: BTreeMap<String, String>,
    /// Its body, unpacked if the producer compressed it.
    #[serde(flatten)]
    pub body: Body,
    /// The size of the whole body.
    pub body_bytes: usize,
    /// Whether only the start of the body is here.
    pub body_truncated: bool,
}

/// One line of a timeline.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct Event {
    /// When it happened.
    pub at: Timestamp,
    /// What kind of thing happened.
    pub kind: EventKind,
    /// What happened, for people.
    pub text: String,
    /// The client or person that did it, or that was asked.
    pub who: Option<Name>,
    /// The consumer group that it happened in.
    pub group: Option<Name>,
}

/// The kinds of event.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum EventKind {
    /// The broker stored the message, or its half.
    Stored,
    /// The half was sent again.
    Resent,
    /// A producer was asked for the verdict.
    Checked,
    /// It left before the question reached it.
    CheckWithdrawn,
    /// A producer did not know the verdict.
    Unknown,
    /// The checks ran out.
    Parked,
    /// An operator had it checked again.
    ChecksResumed,
    /// It was committed.
    Committed,
    /// It was rolled back.
    RolledBack,
    /// A verdict contradicted the one that holds.
    Contradicted,
    /// An operator accepted the verdict that holds.
    Accepted,
    /// Consumers could read it from then on.
    Published,
    /// Its topic had been deleted.
    Dropped,
    /// Its producer withdrew it before it was due.
    Recalled,
    /// A group failed on it, and gets it again.
    Retried,
    /// It became a dead letter.
    Died,
    /// The dead letter was returned to its group.
    Replayed,
    /// The dead letter was discarded.
    Discarded,
    /// The dead letter was closed because a consumer dealt with it.
    Closed,
}

/// How far one group has got with a message.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct GroupFate {
    /// The group's name.
    pub group: Name,
    /// How the message stands there.
    pub fate: Fate,
    /// The same for people.
    pub text: String,
}

/// How a message stands in a group.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum Fate {
    /// The group has not reached it.
    Waiting,
    /// The group is past it, and reported no failure.
    Consumed,
    /// The filters of the members that are online do not want it.
    FilteredOut,
    /// A retry or replay is on its way.
    Retrying,
    /// It is an open dead letter.
    Dead,
    /// It was a dead letter, and was discarded.
    Discarded,
    /// It expired before the group got to it.
    Expired,
}

/// A message's body: as text if it is UTF-8, else in Base64.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub enum Body {
    /// The body itself.
    #[serde(rename = "body")]
    Text(String),
    /// The body in Base64.
    #[serde(rename = "body_base64")]
    Base64(String),
}

impl From<&[u8]> for Body {
    fn from(bytes: &[u8]) -> Self {
        match str::from_utf8(bytes) {
            Ok(text) => Self::Text(text.into()),
            Err(_) => Self::Base64(BASE64_STANDARD.encode(bytes)),
        }
    }
}
