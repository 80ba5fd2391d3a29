//! The lists of a cluster's brokers, and of a broker's topics and groups.

use std::collections::{BTreeMap, BTreeSet};

use serde::{Deserialize, Serialize};

use super::GroupSettings;
use crate::remoting::bodies::BrokerAddresses;
use crate::{Name, Timestamp};

/// The attribute that says what kind of message a topic is meant for.
pub const MESSAGE_TYPE: &str = "message.type";

/// Every broker that a name server knows.
#[derive(Clone, Debug, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Clusters {
    pub broker_addr_table: BTreeMap<Name, BrokerAddresses>,
    /// The brokers of each cluster.
    pub cluster_addr_table: BTreeMap<Name, Vec<Name>>,
}

/// The names of some topics.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct TopicList {
    pub topic_list: BTreeSet<Name>,
}

/// The names of some consumer groups.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct GroupList {
    pub group_list: BTreeSet<Name>,
}

/// A topic on one broker.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct TopicSettings {
    pub topic_name: Name,
    pub read_queue_nums: u16,
    pub write_queue_nums: u16,
    /// A sum of [`permission`](crate::remoting::bodies::permission) bits.
    pub perm: i32,
    #[serde(default)]
    pub attributes: BTreeMap<Name, Name>,
}

/// Tells one state of a table from another.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize)]
pub struct DataVersion {
    pub timestamp: Timestamp,
    pub counter: u64,
}

/// A broker's topics.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct TopicTable {
    pub topic_config_table: BTreeMap<Name, TopicSettings>,
    #[serde(skip_deserializing)]
    pub data_version: DataVersion,
}

/// A broker's consumer groups.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct GroupTable {
    pub subscription_group_table: BTreeMap<Name, GroupSettings>,
    #[serde(skip_deserializing)]
    pub data_version: DataVersion,
}

/// What a broker registers. A name server reads the topics only if their version is new to it.
#[derive(Clone, Debug, Default, Serialize)]
pub struct Registration {
    #[serde(rename = "topicConfigSerializeWrapper")]
    pub topics: TopicTable,
}
