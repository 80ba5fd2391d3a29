//! The names of topics and groups: what is allowed, and which ones mean something to clients.

use crate::limits;
use crate::remoting::tools::{DELAY_TOPIC, HALF_TOPIC, PARKED_TOPIC, TOOLS_GROUP};

/// The name of a topic, group or client. Cloning one never allocates.
pub type Name = smol_str::SmolStr;

/// The topic whose route a producer borrows to send to a topic that does not exist yet.
pub const AUTO_CREATE_TOPIC: &str = "TBW102";
/// Where clients send their traces.
pub const TRACE_TOPIC: &str = "RMQ_SYS_TRACE_TOPIC";

const RETRY_PREFIX: &str = "%RETRY%";
const DEAD_LETTER_PREFIX: &str = "%DLQ%";

/// The topic through which `group` gets its redeliveries.
pub fn retry_topic(group: &str) -> Name {
    [RETRY_PREFIX, group].into_iter().collect()
}

/// The topic in which `group`'s dead letters can be read.
pub fn dead_letter_topic(group: &str) -> Name {
    [DEAD_LETTER_PREFIX, group].into_iter().collect()
}

/// The topic to which the responders of `cluster` send their replies.
pub fn reply_topic(cluster: &str) -> Name {
    [cluster, "_REPLY_TOPIC"].into_iter().collect()
}

/// The group that `topic` is the retry topic of, if it is one.
pub fn group_of_retry_topic(topic: &str) -> Option<&str> {
    topic.strip_prefix(RETRY_PREFIX)
}

/// The group that `topic` is the dead-letter topic of, if it is one.
pub fn group_of_dead_letter_topic(topic: &str) -> Option<&str> {
    topic.strip_prefix(DEAD_LETTER_PREFIX)
}

/// The group whose retry or dead-letter topic this is, if it is one.
pub fn owning_group(topic: &str) -> Option<&str> {
    group_of_retry_topic(topic).or(group_of_dead_letter_topic(topic))
}

/// Whether a broker of `cluster` makes this topic for traces or replies, which nobody need read.
pub fn is_built_in_topic(topic: &str, cluster: &str) -> bool {
    topic == TRACE_TOPIC || topic == reply_topic(cluster)
}

/// Whether RocketMQ's tools read as this group. Nothing is owed to them.
pub fn is_tools_group(group: &str) -> bool {
    matches!(group, TOOLS_GROUP | "SELF_TEST_C_GROUP") || group.starts_with("CID_RMQ_SYS_")
}

/// Whether RocketMQ keeps this name for itself, so that it can be neither created nor sent to.
pub fn is_reserved_topic(topic: &str) -> bool {
    matches!(
        topic,
        AUTO_CREATE_TOPIC
            | DELAY_TOPIC
            | HALF_TOPIC
            | "RMQ_SYS_TRANS_OP_HALF_TOPIC"
            | PARKED_TOPIC
            | "SELF_TEST_TOPIC"
            | "OFFSET_MOVED_EVENT"
    )
}

/// What a name is for, which decides how long it may be.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Kind {
    /// A topic.
    Topic,
    /// A consumer group.
    ConsumerGroup,
    /// A producer group.
    ProducerGroup,
}

/// A name that RocketMQ clients could not use.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error(
    "{start:?} is not a valid {kind} name; use 1 to {longest} ASCII letters, digits or any of % - _ |"
)]
pub struct InvalidName {
    start: String,
    kind: &'static str,
    longest: usize,
}

impl InvalidName {
    /// Whether it was to be a topic's, and not a group's.
    pub fn is_of_topic(&self) -> bool {
        self.kind == "topic"
    }
}

impl Kind {
    /// Accepts `name` if RocketMQ allows it for this kind of thing.
    pub fn validate(self, name: &str) -> Result<(), InvalidName> {
        let (kind, longest) = match self {
            Self::Topic => ("topic", limits::TOPIC_NAME_BYTES),
            Self::ConsumerGroup => ("consumer group", limits::CONSUMER_GROUP_NAME_BYTES),
            Self::ProducerGroup => ("producer group", limits::PRODUCER_GROUP_NAME_BYTES),
        };
        let allowed = |byte: u8| byte.is_ascii_alphanumeric() || b"%-_|".contains(&byte);
        if (1..=longest).contains(&name.len()) && name.bytes().all(allowed) {
            return Ok(());
        }
        Err(InvalidName { start: name.chars().take(longest + 1).collect(), kind, longest })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_longest_group_still_has_a_valid_retry_topic() {
        let group = "g".repeat(limits::CONSUMER_GROUP_NAME_BYTES);
        assert_eq!(Kind::ConsumerGroup.validate(&group), Ok(()));
        assert_eq!(Kind::Topic.validate(&retry_topic(&group)), Ok(()));
        assert!(Kind::ConsumerGroup.validate(&(group + "g")).is_err());
    }

    #[test]
    fn names_outside_the_alphabet_are_refused() {
        for name in ["", "../etc", "two words", "订单", "a\u{1}b"] {
            assert!(Kind::Topic.validate(name).is_err(), "{name:?}");
        }
    }
}
