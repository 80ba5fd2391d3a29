//! How a stored message looks to a gRPC client, whichever protocol it was sent on.

use bytes::Bytes;
use halfmoon_protocol::grpc::{
    self, DeadLetter, Digest, DigestKind, Encoding, MessageType, Property, SystemProperties,
};
use halfmoon_protocol::{Timestamp, names, properties};
use halfmoon_store::Original;
use md5::{Digest as _, Md5};

use crate::reads::Delivery;

/// Whether gRPC applications may set and see a property. The rest have fields of their own, or are
/// the broker's.
pub fn is_the_applications(name: &str) -> bool {
    use properties::*;
    match name {
        CHECK_IMMUNITY_SECONDS | CHECK_COUNT => true,
        MESSAGE_GROUP | BORN_HOST | TRACE_CONTEXT => false,
        _ => !is_reserved(name),
    }
}

/// `delivery`, which has been [unpacked](crate::reads::unpack), as it is read from `topic`.
pub fn message(delivery: Delivery, topic: &str) -> grpc::Message {
    let Original { message, due, half } = delivery.original;
    let mut system = SystemProperties {
        body_digest: Some(digest(&message.body)),
        body_encoding: Encoding::Identity.into(),
        born_at: Some(message.born_at.into()),
        stored_at: Some(delivery.published_at.into()),
        deliver_at: due.map(Into::into),
        queue_id: delivery.queue.id.0.into(),
        queue_offset: Some(delivery.offset.0 as i64),
        ..SystemProperties::default()
    };
    let mut user_properties = Vec::new();
    for (name, value) in message.properties.iter() {
        match name {
            _ if is_the_applications(name) => {
                user_properties.push(Property { name: name.into(), value: value.into() });
            }
            _ if value.is_empty() => {}
            properties::ID => system.message_id = value.into(),
            properties::TAG => system.tag = Some(value.into()),
            properties::KEYS => system.keys = message.keys().map(Into::into).collect(),
            properties::MESSAGE_GROUP => system.message_group = Some(value.into()),
            properties::BORN_HOST => system.born_host = value.into(),
            properties::TRACE_CONTEXT => system.trace_context = Some(value.into()),
            properties::DELIVER_AT if due.is_none() => {
                system.deliver_at = value.parse().ok().map(|time| Timestamp(time).into());
            }
            _ => {}
        }
    }
    if system.born_host.is_empty() {
        system.born_host = message.born_host.to_string();
    }
    if names::group_of_dead_letter_topic(topic).is_some() {
        let (topic, message_id) = (message.original_topic().into(), system.message_id.clone());
        system.dead_letter = Some(DeadLetter { topic, message_id });
    }
    system.set_message_type(match system {
        _ if half.is_some() => MessageType::Transaction,
        SystemProperties { deliver_at: Some(_), .. } => MessageType::Delay,
        SystemProperties { message_group: Some(_), .. } => MessageType::Fifo,
        _ => MessageType::Normal,
    });
    grpc::Message { topic: topic.into(), user_properties, system, body: message.body }
}

/// MD5 is the one checksum that all SDKs spell alike.
fn digest(body: &Bytes) -> Digest {
    let sum = u128::from_be_bytes(Md5::digest(body).into());
    Digest { kind: DigestKind::Md5.into(), checksum: format!("{sum:032X}") }
}
