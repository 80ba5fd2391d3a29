//! A message as its producer sent it.

use std::net::SocketAddrV4;

use bytes::Bytes;
use serde::{Deserialize, Serialize};

use crate::{Name, Properties, Timestamp, names, properties};

/// What stays the same through a message's commit, redeliveries and replay.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Message {
    /// The topic that it was sent to.
    pub topic: Name,
    /// Its id, tag and keys, and the application's own properties.
    pub properties: Properties,
    /// The body as sent, so still compressed if the producer compressed it.
    pub body: Bytes,
    /// The CRC-32 of `body`.
    pub body_crc: u32,
    /// How the producer compressed the body, if it did.
    pub compression: Option<Compression>,
    /// A number that is the application's own.
    pub flag: i32,
    /// When it was sent, on the producer's clock.
    pub born_at: Timestamp,
    /// Where it was sent from. Always IPv4, since the C++ client can read nothing else.
    pub born_host: SocketAddrV4,
}

impl Message {
    /// The id that applications see. Producers choose it, and may use one twice.
    pub fn id(&self) -> Option<&str> {
        self.properties.get(properties::ID)
    }

    /// Whether `other` could be this message sent again.
    pub fn has_content_of(&self, other: &Self) -> bool {
        (&self.topic, &self.properties, &self.body)
            == (&other.topic, &other.properties, &other.body)
    }

    /// The tag that consumers filter by.
    pub fn tag(&self) -> Option<&str> {
        self.properties.get(properties::TAG)
    }

    /// The business keys that the message can be looked up by.
    pub fn keys(&self) -> impl Iterator<Item = &str> {
        let keys = self.properties.get(properties::KEYS).unwrap_or_default();
        keys.split(' ').filter(|key| !key.is_empty())
    }

    /// Its id and its keys: all that it can be looked up by.
    pub fn id_and_keys(&self) -> impl Iterator<Item = &str> {
        self.id().into_iter().chain(self.keys())
    }

    /// The topic that the application sent it to, also when a consumer has sent it on for a retry.
    pub fn original_topic(&self) -> &str {
        let resent = names::owning_group(&self.topic);
        resent.and_then(|_| self.properties.get(properties::ORIGINAL_TOPIC)).unwrap_or(&self.topic)
    }
}

/// How a producer compressed a body. Brokers pass it through.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Compression {
    /// zlib, which every client reads.
    Zlib,
    /// The LZ4 frame format.
    Lz4,
    /// Zstandard.
    Zstd,
}

/// How a producer's local transaction ended. Where that may be unknown, this is an `Option`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize, schemars::JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum Verdict {
    /// Deliver the message.
    Commit,
    /// Never deliver it.
    Rollback,
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_copy_in_a_topic_of_a_group_belongs_to_the_topic_that_it_names() {
        let forwarded_to = |topic: &str| Message {
            topic: topic.into(),
            properties: [(properties::ORIGINAL_TOPIC, "orders")].into_iter().collect(),
            body: Bytes::new(),
            body_crc: 0,
            compression: None,
            flag: 0,
            born_at: Timestamp(0),
            born_host: "127.0.0.1:4000".parse().unwrap(),
        };
        for topic in ["%RETRY%shipping", "%DLQ%shipping"] {
            assert_eq!(forwarded_to(topic).original_topic(), "orders");
        }
        for topic in ["refunds", "%refunds"] {
            assert_eq!(forwarded_to(topic).original_topic(), topic);
        }
    }
}
