//! Offsets, lag and rates. The bodies that have queues as keys are no standard JSON, so they write
//! themselves.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};
use serde_json::json;

use crate::remoting::bodies::{BrokerQueue, queue_keyed_json};
use crate::{Name, QueueOffset, Timestamp};

/// What each queue of a topic holds.
#[derive(Clone, Debug)]
pub struct TopicStats {
    pub queues: BTreeMap<BrokerQueue, QueueStats>,
    pub sent_per_second: f64,
}

/// What one queue holds.
#[derive(Clone, Debug, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct QueueStats {
    pub min_offset: QueueOffset,
    pub max_offset: QueueOffset,
    /// When its newest message arrived, or 0.
    pub last_update_timestamp: Timestamp,
}

impl TopicStats {
    pub fn to_json(&self) -> String {
        let (table, rate) = (queue_keyed_json(&self.queues), json!(self.sent_per_second));
        format!(r#"{{"offsetTable":{table},"topicPutTps":{rate}}}"#)
    }
}

/// How far a group has got.
#[derive(Clone, Debug, Default)]
pub struct ConsumeStats {
    pub queues: BTreeMap<BrokerQueue, QueueProgress>,
    pub read_per_second: f64,
}

/// How far a group has got in one queue.
#[derive(Clone, Debug, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct QueueProgress {
    pub broker_offset: QueueOffset,
    pub consumer_offset: QueueOffset,
    /// Tools show what lies between `consumer_offset` and this as in flight.
    pub pull_offset: QueueOffset,
    /// When the last message that it consumed arrived, or 0.
    pub last_timestamp: Timestamp,
}

impl ConsumeStats {
    pub fn to_json(&self) -> String {
        let (table, rate) = (queue_keyed_json(&self.queues), json!(self.read_per_second));
        format!(r#"{{"consumeTps":{rate},"offsetTable":{table}}}"#)
    }
}

/// How far every group on a broker has got.
#[derive(Clone, Debug)]
pub struct AllConsumeStats {
    pub broker_address: String,
    pub groups: BTreeMap<Name, ConsumeStats>,
}

impl AllConsumeStats {
    pub fn to_json(&self) -> String {
        let queues = self.groups.values().flat_map(|stats| stats.queues.values());
        let lag: u64 = queues.map(|queue| queue.broker_offset.0 - queue.consumer_offset.0).sum();
        let entry = |(group, stats): (_, &ConsumeStats)| {
            format!("{{{}:[{}]}}", json!(group), stats.to_json())
        };
        let list = self.groups.iter().map(entry).collect::<Vec<_>>().join(",");
        let address = json!(self.broker_address);
        format!(r#"{{"brokerAddr":{address},"consumeStatsList":[{list}],"totalDiff":{lag}}}"#)
    }
}

/// One traffic counter over three periods.
#[derive(Clone, Debug, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Counter {
    pub stats_minute: Counted,
    pub stats_hour: Counted,
    pub stats_day: Counted,
}

/// A count, and the same for each second.
#[derive(Clone, Copy, Debug, Serialize)]
pub struct Counted {
    pub sum: u64,
    pub tps: f64,
}

/// A broker's figures, as text.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct RuntimeInfo {
    pub table: BTreeMap<String, String>,
}
