//! Sends and recalls. A message is stored as a Remoting client would have sent it, so that either
//! kind of consumer can read it.

use std::time::Duration;

use bytes::Bytes;
use halfmoon_protocol::grpc::{
    self, Code, Encoding, MessageType, RecallReply, RecallRequest, SendReply, SendRequest, Sent,
    Status, SystemProperties,
};
use halfmoon_protocol::remoting::RecallHandle;
use halfmoon_protocol::remoting::record::ipv4_or_placeholder;
use halfmoon_protocol::{Message, Name, Properties, QueueId, Timestamp, limits, names, properties};
use halfmoon_store::tables::TopicConfig;
use prost::Message as _;
use xxhash_rust::xxh3::xxh3_64;

use super::transactions::TransactionId;
use super::{Call, Rejection, routes};
use crate::broker::Failure;
use crate::rules::{Command, Delay, Destination, Outcome, Prepare, Publish, Refusal};
use crate::writer::now;

/// A message without its body. Past this it is not even read, since a list of empty items takes
/// many times its size in memory.
const ENVELOPE_BYTES: usize = 2 * limits::PROPERTIES_BYTES;

impl Call {
    /// Nothing is stored unless every message is well formed.
    pub async fn send(&self, messages: Vec<grpc::Message>) -> Result<SendReply, Rejection> {
        let (count, mut bytes) = (messages.len(), 0);
        let (mut commands, mut sent) = (Vec::with_capacity(count), Vec::with_capacity(count));
        for grpc::Message { topic, user_properties, system, body } in messages {
            if names::owning_group(&topic.name).is_some() {
                let why = "only the broker writes to a retry or dead-letter topic; choose another";
                return Err(Rejection::new(Code::IllegalTopic, why));
            }
            let topic = self.topic_or_new(&topic.name).await?;
            let message = Message {
                topic: topic.name.clone(),
                properties: properties_of(&topic.name, &user_properties, &system)?,
                body_crc: crc32fast::hash(&body),
                body,
                compression: None,
                flag: 0,
                born_at: system.born_at.map_or_else(now, Timestamp::from),
                born_host: ipv4_or_placeholder(self.session.peer.address),
            };
            let size = message.properties.as_wire().len() + message.body.len();
            self.broker().admit(&topic.name, size)?;
            bytes += size;
            commands.push(self.command(message, &system, &topic.config)?);
            sent.push((topic.name.clone(), system.message_id));
        }
        let outcomes =
            self.broker().submit(commands, bytes).await.map_err(|_| Failure::Stopping)?;
        let entries = outcomes.into_iter().zip(sent);
        let entries: Vec<_> = entries.map(|(outcome, sent)| self.sent(outcome, sent)).collect();
        Ok(SendReply { status: Status::of_all(entries.iter().map(|sent| &sent.status)), entries })
    }

    fn command(
        &self,
        message: Message,
        system: &SystemProperties,
        topic: &TopicConfig,
    ) -> Result<Command, Rejection> {
        let kind = type_of(system)?;
        if !routes::accepts(topic, kind) {
            let (name, kind) = (&message.topic, kind.name());
            let why = format!("{name} takes no {kind} messages; change its message.type attribute");
            return Err(Rejection::new(Code::MessagePropertyConflictWithType, why));
        }
        // The messages of a message group keep their order by sharing a queue.
        let queue = system
            .message_group
            .as_ref()
            .and_then(|group| xxh3_64(group.as_bytes()).checked_rem(topic.write_queues.into()));
        let destination =
            Destination { queue: queue.map(|id| QueueId(id as u16)), create_with: None };
        let delay = system.deliver_at.map(|time| Delay::Until(time.into()));
        if kind != MessageType::Transaction {
            return Ok(Publish { first: message, rest: Vec::new(), destination, delay }.into());
        }
        self.session.produce(&message.topic, true);
        let immunity = system.first_check_after.map(grpc::duration).or_else(|| {
            let seconds = message.properties.get(properties::CHECK_IMMUNITY_SECONDS)?;
            seconds.trim().parse().ok().map(Duration::from_secs)
        });
        let sender = self.session.peer.name();
        Ok(Prepare { message, destination, delay, immunity, sender }.into())
    }

    fn sent(&self, outcome: Result<Outcome, Refusal>, (topic, message_id): (Name, String)) -> Sent {
        let mut sent = Sent { status: Status::ok(), ..Sent::default() };
        match outcome {
            Ok(Outcome::Prepare(half)) => {
                let (position, message_id) = (half.position, message_id.as_str());
                sent.transaction_id =
                    TransactionId { position, message_id, is_check: false }.encode();
            }
            Ok(Outcome::Publish(stored)) => {
                sent.offset = stored.offset.unwrap_or_default().0 as i64;
                if let Some(due) = stored.due {
                    let broker = self.broker().settings.broker_name.clone();
                    let message_id = message_id.clone();
                    sent.recall_handle = RecallHandle { topic, broker, due, message_id }.encode();
                }
            }
            Ok(other) => unreachable!("{other:?} is no outcome of a send"),
            Err(refusal) => sent.status = Rejection::from(refusal).into(),
        }
        Sent { message_id, ..sent }
    }

    pub async fn recall(&self, request: RecallRequest) -> Result<RecallReply, Rejection> {
        let message_id = self.broker().recall(&request.topic.name, &request.handle).await?;
        Ok(RecallReply { status: Status::ok(), message_id })
    }
}

pub fn open(SendRequest { messages }: SendRequest) -> Result<Vec<grpc::Message>, Rejection> {
    if !(1..=limits::BATCH_MESSAGES).contains(&messages.len()) {
        let why = format!("a send holds 1 to {} messages", limits::BATCH_MESSAGES);
        return Err(Rejection::new(Code::BadRequest, why));
    }
    messages.into_iter().map(open_one).collect()
}

fn open_one(encoded: Bytes) -> Result<grpc::Message, Rejection> {
    let corrupt = |why| Rejection::new(Code::MessageCorrupted, why);
    if encoded.len() > ENVELOPE_BYTES {
        let size = grpc::BodyOnly::decode(encoded.clone()).map_err(corrupt)?.body.len();
        if size > limits::BODY_BYTES {
            let why = format!("the body is {size} bytes; keep it within {}", limits::BODY_BYTES);
            return Err(Rejection::new(Code::MessageBodyTooLarge, why));
        }
        if encoded.len() - size > ENVELOPE_BYTES {
            return Err(properties_too_large(encoded.len() - size));
        }
    }
    let message = grpc::Message::decode(encoded).map_err(corrupt)?;
    if message.system.body_encoding() == Encoding::Gzip {
        let why = "a gzip body cannot be passed on to every consumer; send it unencoded";
        return Err(Rejection::new(Code::BadRequest, why));
    }
    Ok(message)
}

fn properties_too_large(size: usize) -> Rejection {
    let limit = limits::PROPERTIES_BYTES;
    let why = format!("the properties are {size} bytes; keep them within {limit}");
    Rejection::new(Code::MessagePropertiesTooLarge, why)
}

fn type_of(system: &SystemProperties) -> Result<MessageType, Rejection> {
    let conflict = |why| Err(Rejection::new(Code::MessagePropertyConflictWithType, why));
    let (has_time, has_group) = (system.deliver_at.is_some(), system.message_group.is_some());
    match MessageType::try_from(system.message_type) {
        Err(_) => conflict("lite topics and priorities are not supported; send without them"),
        Ok(MessageType::Delay) if !has_time => conflict("a delayed message needs a delivery time"),
        Ok(MessageType::Fifo) if !has_group => conflict("a FIFO message needs a message group"),
        Ok(MessageType::Transaction) => Ok(MessageType::Transaction),
        _ if has_time => Ok(MessageType::Delay),
        _ if has_group => Ok(MessageType::Fifo),
        _ => Ok(MessageType::Normal),
    }
}

fn properties_of(
    topic: &str,
    own: &[grpc::Property],
    system: &SystemProperties,
) -> Result<Properties, Rejection> {
    let mut all = Properties::from_wire(String::with_capacity(256));
    for grpc::Property { name, value } in own {
        if name.is_empty() || !Properties::can_hold(name) || !Properties::can_hold(value) {
            let why = format!("the property {name:.80?} lacks a name, or holds U+0001 or U+0002");
            return Err(Rejection::new(Code::IllegalMessagePropertyKey, why));
        }
        if !super::delivered::is_the_applications(name) {
            let why = format!("RocketMQ reserves the property {name:.80}; choose another name");
            return Err(Rejection::new(Code::IllegalMessagePropertyKey, why));
        }
        all.push(name, value);
    }

    let keys = (!system.keys.is_empty()).then(|| system.keys.join(" "));
    let host = Some(&system.born_host).filter(|host| !host.is_empty());
    let trace = system.trace_context.as_ref().filter(|trace| !trace.is_empty());
    let group = system.message_group.as_ref();
    for (name, what, value, code) in [
        (properties::ID, "message id", Some(&system.message_id), Code::IllegalMessageId),
        (properties::TAG, "tag", system.tag.as_ref(), Code::IllegalMessageTag),
        (properties::KEYS, "key", keys.as_ref(), Code::IllegalMessageKey),
        (properties::MESSAGE_GROUP, "message group", group, Code::IllegalMessageGroup),
        (properties::BORN_HOST, "host name", host, Code::BadRequest),
        (properties::TRACE_CONTEXT, "trace context", trace, Code::BadRequest),
    ] {
        let Some(value) = value else { continue };
        if value.trim().is_empty() || !Properties::can_hold(value) {
            return Err(Rejection::new(
                code,
                format!("a {what} is blank, or holds U+0001 or U+0002"),
            ));
        }
        all.push(name, value);
    }
    if let Some(time) = system.deliver_at {
        all.push(properties::DELIVER_AT, itoa::Buffer::new().format(Timestamp::from(time).0));
    }
    if system.message_type() == MessageType::Transaction {
        all.push(properties::TRANSACTIONAL, "true");
        all.push(properties::PRODUCER_GROUP, topic);
    }
    match all.as_wire().len() {
        ..=limits::PROPERTIES_BYTES => Ok(all),
        size => Err(properties_too_large(size)),
    }
}
