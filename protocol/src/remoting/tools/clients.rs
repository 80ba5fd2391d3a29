//! Who is connected to a broker.

use std::collections::BTreeMap;

use serde::Serialize;

use crate::remoting::Language;
use crate::remoting::bodies::{ConsumeStyle, Sharing, StartFrom, Subscription};
use crate::{Name, Timestamp};

/// One client's connection. Two lists have one, and each has its own name for the address.
#[derive(Clone, Debug, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Connection {
    pub client_id: Name,
    pub client_addr: Name,
    #[serde(rename = "remoteIP")]
    pub remote_ip: Name,
    pub language: Language,
    pub version: i16,
    /// Its last heartbeat.
    pub last_update_timestamp: Timestamp,
}

/// The members of a consumer group, and how they consume.
#[derive(Clone, Debug, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Consumers {
    pub connection_set: Vec<Connection>,
    /// By topic.
    pub subscription_table: BTreeMap<Name, Subscription>,
    pub consume_type: ConsumeStyle,
    pub message_model: Sharing,
    pub consume_from_where: StartFrom,
}

/// The members of a producer group.
#[derive(Clone, Debug, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Producers {
    pub connection_set: Vec<Connection>,
}

/// The members of every producer group.
#[derive(Clone, Debug, Serialize)]
pub struct AllProducers {
    pub data: BTreeMap<Name, Vec<Connection>>,
}
