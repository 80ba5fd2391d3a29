//! The token with which a producer withdraws a timer message.

use base64::Engine;
use base64::engine::general_purpose::URL_SAFE;

use crate::{Name, Timestamp};

/// Names one timer message. Java clients read it to find the broker, so its form is fixed.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct RecallHandle {
    /// The topic that the message was sent to.
    pub topic: Name,
    /// The broker that holds it.
    pub broker: Name,
    /// When it is due.
    pub due: Timestamp,
    /// Its id.
    pub message_id: String,
}

impl RecallHandle {
    /// The handle as the wire carries it.
    pub fn encode(&self) -> String {
        let Self { topic, broker, due, message_id } = self;
        URL_SAFE.encode(format!("v1 {topic} {broker} {} {message_id}", due.0))
    }

    /// Reads a handle, if that is what `text` is.
    pub fn decode(text: &str) -> Option<Self> {
        let text = String::from_utf8(URL_SAFE.decode(text).ok()?).ok()?;
        let ["v1", topic, broker, due, message_id] = text.splitn(5, ' ').collect::<Vec<_>>()[..]
        else {
            return None;
        };
        let due = Timestamp(due.parse().ok()?);
        Some(Self {
            topic: topic.into(),
            broker: broker.into(),
            due,
            message_id: message_id.into(),
        })
    }
}
