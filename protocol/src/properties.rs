//! A message's properties, kept in the one string that the wire carries, and the names of those
//! that mean something to a client or a broker.

use std::fmt;

use serde::{Deserialize, Serialize};

/// The id that applications see.
pub const ID: &str = "UNIQ_KEY";
/// The message's one tag.
pub const TAG: &str = "TAGS";
/// Business keys, separated by spaces.
pub const KEYS: &str = "KEYS";
/// `true` on a half message, and still on its committed form.
pub const TRANSACTIONAL: &str = "TRAN_MSG";
/// The producer group that answers for a half message.
pub const PRODUCER_GROUP: &str = "PGROUP";
/// Seconds before a half message's first check.
pub const CHECK_IMMUNITY_SECONDS: &str = "CHECK_IMMUNITY_TIME_IN_SECONDS";
/// Which check this is, counted from 1.
pub const CHECK_COUNT: &str = "TRANSACTION_CHECK_TIMES";
/// A delay, as a level counted from 1.
pub const DELAY_LEVEL: &str = "DELAY";
/// A delay in seconds.
pub const DELAY_SECONDS: &str = "TIMER_DELAY_SEC";
/// A delay in milliseconds.
pub const DELAY_MILLIS: &str = "TIMER_DELAY_MS";
/// A delivery time in milliseconds since the epoch.
pub const DELIVER_AT: &str = "TIMER_DELIVER_MS";
/// Marks a timer as spent, so that a message which is sent on is not held back again.
pub const TIMER_SPENT: &str = "TIMER_OUT_MS";
/// On a redelivery or dead letter, the topic that the message was sent to.
pub const ORIGINAL_TOPIC: &str = "RETRY_TOPIC";
/// On a redelivery or dead letter, the offset id of the first delivery.
pub const ORIGINAL_OFFSET_ID: &str = "ORIGIN_MESSAGE_ID";
/// The cluster that stores the message, by which a responder finds the reply topic.
pub const CLUSTER: &str = "CLUSTER";
/// The id of the client that waits for a reply to this message.
pub const REPLY_TO_CLIENT: &str = "REPLY_TO_CLIENT";
/// The region that clients write into their traces.
pub const REGION: &str = "MSG_REGION";
/// Whether clients should trace the message.
pub const TRACE_ON: &str = "TRACE_ON";
/// What gRPC calls the message group: messages that share one are delivered in order.
pub const MESSAGE_GROUP: &str = "__SHARDINGKEY";
/// The name of a gRPC producer's machine.
pub const BORN_HOST: &str = "__BORNHOST";
/// A gRPC producer's trace context.
pub const TRACE_CONTEXT: &str = "TRACE_CONTEXT";

/// Whether clients or brokers give a property of this name a meaning.
pub fn is_reserved(name: &str) -> bool {
    const NAMES: [&str; 22] = [
        ID,
        TAG,
        KEYS,
        TRANSACTIONAL,
        PRODUCER_GROUP,
        CHECK_IMMUNITY_SECONDS,
        CHECK_COUNT,
        DELAY_LEVEL,
        ORIGINAL_TOPIC,
        ORIGINAL_OFFSET_ID,
        CLUSTER,
        REGION,
        TRACE_ON,
        BORN_HOST,
        "WAIT",
        "REAL_TOPIC",
        "REAL_QID",
        "MIN_OFFSET",
        "MAX_OFFSET",
        "CONSUME_START_TIME",
        "TRAN_PREPARED_QUEUE_OFFSET",
        "__transactionId__",
    ];
    NAMES.contains(&name) || name.starts_with("TIMER_")
}

const NAME_END: u8 = 1;
const VALUE_END: u8 = 2;

/// Names and values, joined by control characters that have no escape. A repeated name takes its
/// last value.
#[derive(Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Properties(String);

impl Properties {
    /// Takes properties as the wire carries them.
    pub fn from_wire(text: impl Into<String>) -> Self {
        Self(text.into())
    }

    /// The properties as the wire carries them.
    pub fn as_wire(&self) -> &str {
        &self.0
    }

    /// Whether `text` can be a name or a value, which it cannot if it holds a separator.
    pub fn can_hold(text: &str) -> bool {
        memchr::memchr2(NAME_END, VALUE_END, text.as_bytes()).is_none()
    }

    /// Each name and value, in the order sent.
    pub fn iter(&self) -> impl DoubleEndedIterator<Item = (&str, &str)> {
        self.0.split(char::from(VALUE_END)).filter_map(|pair| pair.split_once(char::from(NAME_END)))
    }

    /// The value of `name`. An empty value counts as none, as it does for Java clients.
    pub fn get(&self, name: &str) -> Option<&str> {
        let mut rest = self.0.as_str();
        loop {
            let separator = memchr::memrchr(VALUE_END, rest.as_bytes());
            let pair = &rest[separator.map_or(0, |at| at + 1)..];
            let value = pair.strip_prefix(name).and_then(|v| v.strip_prefix(char::from(NAME_END)));
            match value {
                Some(value) if !value.is_empty() => return Some(value),
                _ => rest = &rest[..separator?],
            }
        }
    }

    /// Gives `name` this value. Both must be text that properties [can hold](Self::can_hold).
    pub fn set(&mut self, name: &str, value: &str) {
        self.remove(name);
        self.push(name, value);
    }

    /// Like [`set`](Self::set), but leaves an earlier value behind the new one.
    pub fn push(&mut self, name: &str, value: &str) {
        self.end_last_value();
        self.0.extend([name, "\u{1}", value, "\u{2}"]);
    }

    /// Adds all of `later`, whose values win.
    pub fn append(&mut self, later: &Self) {
        self.0.reserve(later.0.len() + 1);
        self.end_last_value();
        self.0.push_str(&later.0);
    }

    fn end_last_value(&mut self) {
        if self.0.as_bytes().last().is_some_and(|&last| last != VALUE_END) {
            self.0.push(VALUE_END.into());
        }
    }

    /// Gives `name` this value unless it has one.
    pub fn set_if_absent(&mut self, name: &str, value: &str) {
        if self.get(name).is_none() {
            self.set(name, value);
        }
    }

    /// Takes `name` out.
    pub fn remove(&mut self, name: &str) {
        if self.get(name).is_some() {
            *self = self.iter().filter(|&(other, _)| other != name).collect();
        }
    }
}

impl<'a> FromIterator<(&'a str, &'a str)> for Properties {
    fn from_iter<Pairs: IntoIterator<Item = (&'a str, &'a str)>>(pairs: Pairs) -> Self {
        Self(pairs.into_iter().flat_map(|(name, value)| [name, "\u{1}", value, "\u{2}"]).collect())
    }
}

impl fmt::Debug for Properties {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.debug_map().entries(self.iter()).finish()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_last_value_wins_and_the_last_separator_is_optional() {
        let mut properties = Properties::from_wire("a\u{1}1\u{2}ab\u{1}2\u{2}a\u{1}3");
        assert_eq!((properties.get("a"), properties.get("ab")), (Some("3"), Some("2")));
        properties.set("c", "4");
        properties.set("a", "5");
        assert_eq!(properties.iter().collect::<Vec<_>>(), [("ab", "2"), ("c", "4"), ("a", "5")]);
    }

    #[test]
    fn empty_values_and_stray_text_are_no_properties() {
        let properties = Properties::from_wire("a\u{1}\u{2}stray\u{2}\u{2}");
        assert_eq!((properties.get("a"), properties.get("stray")), (None, None));
    }
}
