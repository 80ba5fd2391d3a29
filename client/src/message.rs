//! A message on its way out, and the rules that it must keep.

use std::time::{Duration, SystemTime};

use bytes::Bytes;
use halfmoon_protocol::names::Kind;
use halfmoon_protocol::{Name, Properties, Timestamp, limits, properties};

use crate::InvalidMessage;

const DELAYS: [&str; 3] =
    [properties::DELAY_LEVEL, properties::DELAY_MILLIS, properties::DELIVER_AT];

/// A message to send.
///
/// Building one never fails. Anything wrong with it is reported by the send, as an
/// [`InvalidMessage`].
///
/// ```
/// use halfmoon_client::Message;
///
/// let message = Message::new("orders", r#"{"order":17}"#)
///     .tag("paid")
///     .key("order-17")
///     .property("region", "eu");
/// ```
#[derive(Clone, Debug)]
#[must_use]
pub struct Message {
    pub(crate) topic: Name,
    pub(crate) body: Bytes,
    pub(crate) properties: Properties,
    /// The hash of the ordering key.
    pub(crate) order: Option<i32>,
    flaw: Option<Box<InvalidMessage>>,
}

impl Message {
    /// A message for `topic`. The body is 1 byte to 4 MiB.
    pub fn new(topic: impl AsRef<str>, body: impl Into<Bytes>) -> Self {
        // Room for a tag, a key and what a send adds, so that most messages allocate once.
        let properties = Properties::from_wire(String::with_capacity(160));
        Self { topic: Name::new(topic), body: body.into(), properties, order: None, flaw: None }
    }

    /// Sets the one tag, by which consumers can filter.
    pub fn tag(self, tag: impl AsRef<str>) -> Self {
        let tag = tag.as_ref();
        if !is_value(tag) || tag.trim() != tag || tag.contains("||") {
            return self.flawed(InvalidMessage::Tag(tag.into()));
        }
        self.with(properties::TAG, tag)
    }

    /// Adds a business key, such as an order number, by which operators can find the message.
    pub fn key(self, key: impl AsRef<str>) -> Self {
        let key = key.as_ref();
        if !is_value(key) || key.contains(' ') {
            return self.flawed(InvalidMessage::Key(key.into()));
        }
        match self.properties.get(properties::KEYS).map(|keys| format!("{keys} {key}")) {
            Some(keys) => self.with(properties::KEYS, &keys),
            None => self.with(properties::KEYS, key),
        }
    }

    /// Sets a property of the application's own, which SQL filters can test.
    pub fn property(self, name: impl AsRef<str>, value: impl AsRef<str>) -> Self {
        let (name, value) = (name.as_ref(), value.as_ref());
        if !is_value(name) || !is_value(value) {
            return self.flawed(InvalidMessage::Property(name.into()));
        }
        if properties::is_reserved(name) {
            return self.flawed(InvalidMessage::ReservedProperty(name.into()));
        }
        self.with(name, value)
    }

    /// Sends it to the same queue as every other message with this key, which is the queue that
    /// Java's `SelectMessageQueueByHash` picks for that string. Await each send before the next
    /// with the same key, and consume [in order](crate::ConsumerBuilder::ordered).
    pub fn order_by(self, key: impl AsRef<str>) -> Self {
        Self { order: Some(java_hash(key.as_ref())), ..self }
    }

    /// Holds it back for this long. Apache RocketMQ needs version 5 for this.
    pub fn delay(self, delay: Duration) -> Self {
        self.with_delay(properties::DELAY_MILLIS, (Timestamp(0) + delay).0)
    }

    /// Holds it back until this time. Apache RocketMQ needs version 5 for this.
    pub fn deliver_at(self, time: SystemTime) -> Self {
        self.with_delay(properties::DELIVER_AT, Timestamp::from(time).0)
    }

    /// Holds it back for one of the broker's fixed delays, from 1 (1 s by default) to 18 (2 h).
    pub fn delay_level(self, level: u8) -> Self {
        self.with_delay(properties::DELAY_LEVEL, level.into())
    }

    /// For a transactional message, how long the broker waits before its first check, rounded up
    /// to whole seconds.
    pub fn first_check_after(self, wait: Duration) -> Self {
        let seconds = (Timestamp(0) + wait).0.div_ceil(1000);
        self.with(properties::CHECK_IMMUNITY_SECONDS, &seconds.to_string())
    }

    fn with(mut self, name: &str, value: &str) -> Self {
        self.properties.set(name, value);
        self
    }

    fn with_delay(mut self, name: &str, value: u64) -> Self {
        DELAYS.iter().for_each(|name| self.properties.remove(name));
        self.with(name, &value.to_string())
    }

    fn flawed(mut self, flaw: InvalidMessage) -> Self {
        self.flaw.get_or_insert(Box::new(flaw));
        self
    }

    pub(crate) fn is_delayed(&self) -> bool {
        DELAYS.iter().any(|name| self.properties.get(name).is_some())
    }

    pub(crate) fn validate(&self) -> Result<(), InvalidMessage> {
        if let Some(flaw) = &self.flaw {
            return Err(InvalidMessage::clone(flaw));
        }
        Kind::Topic.validate(&self.topic)?;
        match (self.body.len(), self.properties.as_wire().len()) {
            (0, _) => Err(InvalidMessage::EmptyBody),
            (body, _) if body > limits::BODY_BYTES => Err(InvalidMessage::TooLarge(body)),
            (_, properties) if properties > limits::PROPERTIES_BYTES => {
                Err(InvalidMessage::PropertiesTooLarge(properties))
            }
            _ => Ok(()),
        }
    }
}

fn is_value(text: &str) -> bool {
    !text.is_empty() && Properties::can_hold(text)
}

/// Java's `String.hashCode`.
pub(crate) fn java_hash(text: &str) -> i32 {
    text.encode_utf16().fold(0, |hash: i32, unit| hash.wrapping_mul(31).wrapping_add(unit.into()))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn order() -> Message {
        Message::new("orders", "paid")
    }

    #[test]
    fn text_cannot_smuggle_in_a_property() {
        let text = "x\u{2}DELAY\u{1}18";
        assert_eq!(order().tag(text).validate(), Err(InvalidMessage::Tag(text.into())));
        assert_eq!(order().key(text).validate(), Err(InvalidMessage::Key(text.into())));
        assert_eq!(
            order().property("a", text).validate(),
            Err(InvalidMessage::Property("a".into()))
        );
        let reserved = InvalidMessage::ReservedProperty("DELAY".into());
        assert_eq!(order().property("DELAY", "18").validate(), Err(reserved));
    }

    #[test]
    fn sizes_are_checked_at_their_limits() {
        let sized = |bytes| Message::new("orders", vec![0; bytes]).validate();
        assert_eq!(sized(0), Err(InvalidMessage::EmptyBody));
        assert_eq!(sized(4 << 20), Ok(()));
        assert_eq!(sized((4 << 20) + 1), Err(InvalidMessage::TooLarge((4 << 20) + 1)));
        let wordy = order().property("a", "b".repeat(32_000));
        assert_eq!(wordy.validate(), Err(InvalidMessage::PropertiesTooLarge(32_003)));
    }

    #[test]
    fn the_last_delay_replaces_the_others() {
        let message = order().delay_level(3).delay(Duration::from_secs(2));
        assert_eq!(message.properties.iter().collect::<Vec<_>>(), [("TIMER_DELAY_MS", "2000")]);
    }
}
