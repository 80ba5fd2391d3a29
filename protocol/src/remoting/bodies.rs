//! The JSON bodies that producers and consumers use, in every client's dialect.

use std::collections::BTreeMap;

use serde::{Deserialize, Deserializer, Serialize};

use crate::{Name, QueueId, QueueOffset};

/// Which brokers serve a topic, and with how many queues.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Route {
    #[serde(rename = "brokerDatas")]
    pub brokers: Vec<BrokerAddresses>,
    /// Obsolete and always empty, but Java clients dereference it.
    #[serde(default, rename = "filterServerTable")]
    pub filter_servers: BTreeMap<String, Vec<String>>,
    #[serde(rename = "queueDatas")]
    pub queues: Vec<BrokerQueues>,
}

/// Where a broker can be reached.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct BrokerAddresses {
    /// By broker id, where 0 is the master.
    #[serde(rename = "brokerAddrs")]
    pub addresses: BTreeMap<u64, String>,
    #[serde(rename = "brokerName")]
    pub name: Name,
    pub cluster: Name,
}

/// A topic's queues on one broker.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct BrokerQueues {
    #[serde(rename = "brokerName")]
    pub broker: Name,
    /// A sum of [`permission`] bits.
    #[serde(rename = "perm")]
    pub permissions: i32,
    #[serde(rename = "readQueueNums")]
    pub read_queues: u16,
    #[serde(default, rename = "topicSysFlag")]
    pub sys_flag: i32,
    #[serde(rename = "writeQueueNums")]
    pub write_queues: u16,
}

/// What a route allows.
pub mod permission {
    /// New topics may be modelled on this one.
    pub const INHERIT: i32 = 1;
    /// Producers may send.
    pub const WRITE: i32 = 2;
    /// Consumers may pull.
    pub const READ: i32 = 4;
}

impl Route {
    /// The first release, 4.9.4, that is sent standard JSON.
    const STANDARD_JSON_SINCE: i16 = 401;

    /// The route as a client of this `version` reads it. Older ones get broker ids without quotes,
    /// as Apache RocketMQ sends them, because Go 2.1.1 misreads a quoted one.
    pub fn to_json(&self, version: i16) -> String {
        let json = serde_json::to_string(self).expect("a route has only text and integer keys");
        if version >= Self::STANDARD_JSON_SINCE {
            return json;
        }
        json.replace(r#""brokerAddrs":{"0":"#, r#""brokerAddrs":{0:"#)
    }
}

/// Everything that a client produces and consumes.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Heartbeat {
    #[serde(rename = "clientID")]
    pub client: Name,
    #[serde(default, rename = "producerDataSet", deserialize_with = "null_as_default")]
    pub producers: Vec<Producer>,
    #[serde(default, rename = "consumerDataSet", deserialize_with = "null_as_default")]
    pub consumers: Vec<Consumer>,
}

/// A client's membership of a producer group.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Producer {
    #[serde(rename = "groupName")]
    pub group: Name,
}

/// A client's membership of a consumer group.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Consumer {
    #[serde(rename = "groupName")]
    pub group: Name,
    #[serde(rename = "consumeType")]
    pub style: ConsumeStyle,
    #[serde(rename = "messageModel")]
    pub sharing: Sharing,
    #[serde(default, rename = "consumeFromWhere", deserialize_with = "null_as_default")]
    pub start: StartFrom,
    #[serde(default, rename = "subscriptionDataSet", deserialize_with = "null_as_default")]
    pub subscriptions: Vec<Subscription>,
}

/// What a consumer wants of one topic.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct Subscription {
    pub topic: Name,
    #[serde(rename = "subString", deserialize_with = "null_as_default")]
    pub expression: String,
    /// `TAG` or `SQL92`.
    #[serde(rename = "expressionType", skip_serializing_if = "Option::is_none")]
    pub expression_type: Option<Name>,
    /// The tags in `expression`. We go by the expression, but Apache RocketMQ does not.
    #[serde(rename = "tagsSet", skip_deserializing)]
    pub tags: Vec<Name>,
    /// Java's string hashes of `tags`, for Apache RocketMQ. Go and C++ send wrong ones.
    #[serde(rename = "codeSet", skip_deserializing)]
    pub tag_codes: Vec<i32>,
    /// Rises when the subscription changes.
    #[serde(rename = "subVersion", deserialize_with = "number_or_its_text")]
    pub version: i64,
}

#[derive(Deserialize)]
#[serde(untagged)]
enum NumberOrText {
    Number(i64),
    Text(String),
}

fn number_or_its_text<'de, D: Deserializer<'de>>(deserializer: D) -> Result<i64, D::Error> {
    match NumberOrText::deserialize(deserializer)? {
        NumberOrText::Number(number) => Ok(number),
        NumberOrText::Text(text) => text.parse().map_err(serde::de::Error::custom),
    }
}

fn null_as_default<'de, D, Value>(deserializer: D) -> Result<Value, D::Error>
where
    D: Deserializer<'de>,
    Value: Deserialize<'de> + Default,
{
    Ok(Option::deserialize(deserializer)?.unwrap_or_default())
}

/// Declares an enum that Java and Go send by name, and C++ by ordinal.
macro_rules! java_enum {
    ($(#[$meta:meta])* $enum:ident {
        $($(#[$variant_meta:meta])* $variant:ident = $ordinal:pat, $name:literal $(| $alias:literal)*;)*
    }) => {
        #[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
        $(#[$meta])*
        pub enum $enum {
            $($(#[$variant_meta])* #[serde(rename = $name)] $variant,)*
        }

        impl<'de> Deserialize<'de> for $enum {
            fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
                match NumberOrText::deserialize(deserializer)? {
                    $(NumberOrText::Number($ordinal) => Ok(Self::$variant),)*
                    $(NumberOrText::Text(text) if matches!(&*text, $name $(| $alias)*) => {
                        Ok(Self::$variant)
                    })*
                    _ => Err(serde::de::Error::custom(concat!("expected one of", $(" ", $name),*))),
                }
            }
        }
    };
}

java_enum! {
    /// Who drives a consumer's reading.
    ConsumeStyle {
        /// The application pulls.
        Pull = 0, "CONSUME_ACTIVELY";
        /// The client library pulls, calls a listener and reports failures.
        Push = 1 | 2, "CONSUME_PASSIVELY" | "CONSUME_POP";
    }
}

java_enum! {
    /// How a group's members share its messages.
    Sharing {
        /// Each member gets every message, and keeps its own offsets.
        Broadcast = 0, "BROADCASTING" | "BroadCasting";
        /// The members divide the queues.
        Clustering = 1, "CLUSTERING" | "Clustering";
    }
}

java_enum! {
    /// Where a consumer wants to start in a queue for which its group has no offset.
    #[derive(Default)]
    StartFrom {
        /// After the newest message.
        #[default]
        Newest = 0..=3, "CONSUME_FROM_LAST_OFFSET"
            | "CONSUME_FROM_LAST_OFFSET_AND_FROM_MIN_WHEN_BOOT_FIRST"
            | "CONSUME_FROM_MIN_OFFSET"
            | "CONSUME_FROM_MAX_OFFSET";
        /// At the oldest message.
        Oldest = 4, "CONSUME_FROM_FIRST_OFFSET";
        /// At a time that the consumer chose.
        Time = 5, "CONSUME_FROM_TIMESTAMP";
    }
}

/// Asks whether a subscription's expression is valid.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct CheckSubscription {
    #[serde(rename = "clientId")]
    pub client: Name,
    pub group: Name,
    #[serde(rename = "subscriptionData")]
    pub subscription: Subscription,
}

/// The ids of a consumer group's clients.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Members {
    #[serde(rename = "consumerIdList")]
    pub clients: Vec<Name>,
}

/// One queue on one broker. It sorts as Java's `MessageQueue` does.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct BrokerQueue {
    pub topic: Name,
    #[serde(rename = "brokerName")]
    pub broker: Name,
    #[serde(rename = "queueId")]
    pub queue: QueueId,
}

/// Locks or unlocks queues for an ordered consumer.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct LockQueues {
    #[serde(rename = "consumerGroup")]
    pub group: Name,
    #[serde(rename = "clientId")]
    pub client: Name,
    #[serde(default, rename = "mqSet", deserialize_with = "null_as_default")]
    pub queues: Vec<BrokerQueue>,
}

/// The queues whose locks were granted or renewed.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct LockedQueues {
    #[serde(default, rename = "lockOKMQSet")]
    pub queues: Vec<BrokerQueue>,
}

/// Writes a map whose keys are queues as Java's fastjson does: with whole objects as keys, which
/// no JSON library will.
pub fn queue_keyed_json<'a, Value: Serialize + 'a>(
    entries: impl IntoIterator<Item = (&'a BrokerQueue, &'a Value)>,
) -> String {
    let entries = entries.into_iter().map(|(queue, value)| {
        // Going through a `Value` sorts the keys into the order that the Go client splits by.
        format!("{}:{}", serde_json::json!(queue), serde_json::json!(value))
    });
    format!("{{{}}}", entries.collect::<Vec<_>>().join(","))
}

/// The body that tells a group's members, or an admin tool, of the group's new offsets.
pub fn offset_table_json(offsets: &BTreeMap<BrokerQueue, QueueOffset>) -> String {
    format!(r#"{{"offsetTable":{}}}"#, queue_keyed_json(offsets))
}

/// Reads what [`offset_table_json`] writes.
pub fn parse_offset_table(json: &[u8]) -> Option<Vec<(BrokerQueue, QueueOffset)>> {
    let mut rest = json.strip_prefix(br#"{"offsetTable":{"#)?;
    let mut offsets = Vec::new();
    while rest != b"}}" {
        let queue = take_json(&mut rest)?;
        rest = rest.strip_prefix(b":")?;
        offsets.push((queue, take_json(&mut rest)?));
        rest = rest.strip_prefix(b",").unwrap_or(rest);
    }
    Some(offsets)
}

fn take_json<Value: serde::de::DeserializeOwned>(input: &mut &[u8]) -> Option<Value> {
    let mut values = serde_json::Deserializer::from_slice(input).into_iter();
    let value = values.next()?.ok()?;
    *input = &input[values.byte_offset()..];
    Some(value)
}
