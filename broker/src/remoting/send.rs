//! Sends. One request stands for several commands, told apart by its topic and its properties.

use std::fmt::Write;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::Duration;

use bytes::Bytes;
use halfmoon_protocol::remoting::codes::response;
use halfmoon_protocol::remoting::headers::{self, Sent};
use halfmoon_protocol::remoting::record::ipv4_or_placeholder;
use halfmoon_protocol::remoting::{Frame, RecallHandle, batch};
use halfmoon_protocol::{
    Message, Name, Position, Properties, QueueId, Timestamp, limits, names, properties,
};

use super::membership::validate_producer_group_count;
use super::session::REGION;
use super::{Rejection, Reply, Session};
use crate::offers::AUTO_CREATE_QUEUES;
use crate::rules::{
    Delay, Destination, Prepare, Publish, Refusal, SendDeadLetter, SendForRetry, Stored,
};
use crate::writer::now;

/// The properties that set a timer, the strongest first.
pub const TIMERS: [&str; 3] =
    [properties::DELAY_SECONDS, properties::DELAY_MILLIS, properties::DELIVER_AT];

fn illegal(why: impl ToString) -> Rejection {
    Rejection::new(response::MESSAGE_ILLEGAL, why)
}

impl Session {
    pub fn send(
        self: &Arc<Self>,
        mut header: headers::Send,
        frame: Frame,
    ) -> Result<Reply, Rejection> {
        self.admit(&header, &frame.body)?;
        let destination = self.destination(&header)?;
        let marks = Marks::of(&header.properties)?;
        let session = self.clone();
        if header.batch {
            return self.send_batch(&header, frame.body, destination, &marks);
        }

        let mut properties = std::mem::take(&mut header.properties);
        if marks.has_level {
            // A consumer that sends the message on would otherwise delay it again.
            properties.remove(properties::DELAY_LEVEL);
        }
        self.address_request(&mut properties);
        let message = self.message(&header, properties, header.flag, frame.body)?;
        let Marks { delay, immunity, .. } = marks;
        let count = |number: Option<i32>| number.and_then(|number| u32::try_from(number).ok());

        Ok(if let Some(group) = names::group_of_retry_topic(&header.topic) {
            // Its other marks are left over from the first delivery.
            let level = if let Some(Delay::Level(level)) = delay { Some(level) } else { None };
            let redeliveries = count(header.redeliveries).unwrap_or(0);
            let max_redeliveries = count(header.max_redeliveries);
            let retry = SendForRetry {
                group: group.into(),
                message,
                redeliveries,
                max_redeliveries,
                level,
            };
            Reply::written(retry, move |stored| Ok(Frame::success(&session.sent(stored, 1))))
        } else if let Some(group) = names::group_of_dead_letter_topic(&header.topic) {
            let deliveries = count(header.redeliveries).unwrap_or(0);
            let letter = SendDeadLetter { group: group.into(), message, deliveries };
            Reply::written(letter, move |stored| Ok(Frame::success(&session.sent(stored, 1))))
        } else if marks.is_half {
            self.join_producers_of(&message)?;
            let transaction_id = message.id().map(String::from);
            let half = Prepare { message, destination, delay, immunity, sender: self.peer.name() };
            Reply::written(half, move |stored| {
                Ok(Frame::success(&Sent { transaction_id, ..session.sent(stored, 1) }))
            })
        } else {
            let has_timer = matches!(delay, Some(Delay::For(_) | Delay::Until(_)));
            let timer_id = has_timer.then(|| message.id().map(String::from)).flatten();
            let publish = Publish { first: message, rest: Vec::new(), destination, delay };
            Reply::written(publish, move |stored| {
                let recall_handle = timer_id.zip(stored.due).map(|(message_id, due)| {
                    let broker = session.broker.settings.broker_name.clone();
                    RecallHandle { topic: header.topic, broker, due, message_id }.encode()
                });
                Ok(Frame::success(&Sent { recall_handle, ..session.sent(stored, 1) }))
            })
        })
    }

    fn send_batch(
        self: &Arc<Self>,
        header: &headers::Send,
        body: Bytes,
        destination: Destination,
        marks: &Marks,
    ) -> Result<Reply, Rejection> {
        let unbatchable = || {
            illegal(
                "a batch cannot hold a transaction, a delay, a retry or a dead letter; \
                 send those one by one",
            )
        };
        if marks.holds_back() || names::owning_group(&header.topic).is_some() {
            return Err(unbatchable());
        }
        // The batch's own id would hide the messages' ids.
        let mut shared = header.properties.clone();
        shared.remove(properties::ID);
        let entries = batch::decode(body)
            .map_err(|why| illegal(format!("the batch cannot be read: {why}")))?;
        if entries.len() * shared.as_wire().len() > limits::BODY_BYTES {
            return Err(illegal(
                "the batch's shared properties are too large; put them in its messages",
            ));
        }
        let messages = entries.into_iter().map(|entry| {
            // Apache RocketMQ ignores these marks here, and delivers at once what should wait.
            if Marks::of(&entry.properties)?.holds_back() {
                return Err(unbatchable());
            }
            let mut properties = shared.clone();
            properties.append(&entry.properties);
            self.message(header, properties, entry.flag, entry.body)
        });
        let mut rest = messages.collect::<Result<Vec<_>, _>>()?;
        let (count, session) = (rest.len(), self.clone());
        if count == 0 {
            return Err(illegal("the batch is empty; put a message in it"));
        }
        let publish = Publish { first: rest.remove(0), rest, destination, delay: None };
        Ok(Reply::written(publish, move |stored| Ok(Frame::success(&session.sent(stored, count)))))
    }

    /// Refuses a send that is too large, or that the broker has no room for just now.
    pub(super) fn admit(&self, header: &headers::Send, body: &[u8]) -> Result<(), Rejection> {
        if body.len() > limits::BODY_BYTES {
            let (size, limit) = (body.len(), limits::BODY_BYTES);
            return Err(illegal(format!("the body is {size} bytes; keep it within {limit}")));
        }
        let room = self.broker.admit(&header.topic, header.properties.as_wire().len() + body.len());
        room.map_err(|why| Rejection::new(response::SERVICE_NOT_AVAILABLE, why))
    }

    pub(super) fn destination(&self, header: &headers::Send) -> Result<Destination, Rejection> {
        if names::is_reserved_topic(&header.topic) {
            return Err(Refusal::ReservedTopic(header.topic.clone()).into());
        }
        let queue =
            (header.queue >= 0).then(|| QueueId(header.queue.try_into().unwrap_or(u16::MAX)));
        let may_create = self.broker.settings.auto_create_topics
            && header.default_topic.as_deref() == Some(names::AUTO_CREATE_TOPIC);
        let wanted = header.default_queues.unwrap_or(4).clamp(1, AUTO_CREATE_QUEUES.into()) as u16;
        Ok(Destination { queue, create_with: may_create.then_some(wanted) })
    }

    pub(super) fn message(
        &self,
        header: &headers::Send,
        mut properties: Properties,
        flag: i32,
        body: Bytes,
    ) -> Result<Message, Rejection> {
        let size = properties.as_wire().len();
        let limit = match names::owning_group(&header.topic) {
            Some(_) => limits::RESENT_PROPERTIES_BYTES,
            None => limits::PROPERTIES_BYTES,
        };
        if size > limit {
            return Err(illegal(format!(
                "the properties are {size} bytes; keep them within {limit}"
            )));
        }
        // A half's id is its producer's to choose, since the verdict must repeat it.
        if properties.get(properties::ID).is_none()
            && properties.get(properties::PRODUCER_GROUP).is_none()
        {
            properties.set(properties::ID, &new_message_id());
        }
        Ok(Message {
            topic: header.topic.clone(),
            properties,
            body_crc: crc32fast::hash(&body),
            body,
            compression: header.sys_flag.compression().map_err(|why| {
                illegal(format!("the body cannot be passed on: {why}; use zlib, LZ4 or zstd"))
            })?,
            flag,
            born_at: header.born_at,
            born_host: ipv4_or_placeholder(self.peer.address),
        })
    }

    /// A producer's first heartbeat may come 30 s after its first half, too late for the first check.
    fn join_producers_of(&self, half: &Message) -> Result<(), Rejection> {
        let Some(group) = half.properties.get(properties::PRODUCER_GROUP) else { return Ok(()) };
        if !self.peer.profile().sends_to(group, &half.topic) {
            let known = self.peer.profile().produces.keys().filter(|known| *known != group).count();
            validate_producer_group_count(known + 1)?;
            names::Kind::ProducerGroup.validate(group)?;
            names::Kind::Topic.validate(&half.topic)?;
            self.broker.clients.join_producers(&self.peer, Name::new(group), half.topic.clone());
        }
        Ok(())
    }

    /// Acknowledges `count` messages, of which `first` is the first.
    pub(super) fn sent(&self, first: Stored, count: usize) -> Sent {
        let mut offset_ids = String::with_capacity(33 * count);
        for position in (first.position.0..).take(count) {
            _ = write!(offset_ids, "{},", self.offset_id(Position(position)));
        }
        offset_ids.pop();
        Sent {
            offset_ids,
            queue: first.queue,
            offset: first.offset.unwrap_or_default(),
            transaction_id: None,
            recall_handle: None,
            region: Some(Name::new_static(REGION)),
            trace_on: true,
        }
    }
}

/// For the clients that give the messages of a batch no id.
fn new_message_id() -> String {
    static COUNT: AtomicU64 = AtomicU64::new(0);
    format!("{:012X}{:08X}{:012X}", now().0, std::process::id(), COUNT.fetch_add(1, Relaxed))
}

/// What a message's properties ask of the broker.
#[derive(Default)]
struct Marks {
    is_half: bool,
    immunity: Option<Duration>,
    has_level: bool,
    delay: Option<Delay>,
}

impl Marks {
    fn of(all: &Properties) -> Result<Self, Rejection> {
        let mut marks = Self::default();
        let (mut level, mut timers, mut is_spent) = (None, [None; 3], false);
        for (name, value) in all.iter().filter(|(_, value)| !value.is_empty()) {
            match name {
                properties::TRANSACTIONAL => marks.is_half = value.eq_ignore_ascii_case("true"),
                // RocketMQ takes -1, and anything else that is no time, for the default.
                properties::CHECK_IMMUNITY_SECONDS => {
                    marks.immunity = value.trim().parse().ok().map(Duration::from_secs);
                }
                properties::DELAY_LEVEL => level = Some(number(name, value)?),
                properties::DELAY_SECONDS => timers[0] = Some(value),
                properties::DELAY_MILLIS => timers[1] = Some(value),
                properties::DELIVER_AT => timers[2] = Some(value),
                properties::TIMER_SPENT => is_spent = true,
                _ => {}
            }
        }
        marks.has_level = level.is_some();
        marks.delay = match (level, timers) {
            (Some(level @ 1..), _) => Some(Delay::Level(level.try_into().unwrap_or(u32::MAX))),
            _ if is_spent => None,
            (_, [Some(seconds), ..]) => {
                Some(Delay::For(Duration::from_secs(number(TIMERS[0], seconds)?)))
            }
            (_, [_, Some(millis), _]) => {
                Some(Delay::For(Duration::from_millis(number(TIMERS[1], millis)?)))
            }
            (_, [.., Some(time)]) => Some(Delay::Until(Timestamp(number(TIMERS[2], time)?))),
            _ => None,
        };
        Ok(marks)
    }

    fn holds_back(&self) -> bool {
        self.is_half || self.delay.is_some()
    }
}

/// A delay or a time. A negative one is as good as zero.
fn number(name: &str, value: &str) -> Result<u64, Rejection> {
    let number = value.trim().parse::<i64>();
    let number =
        number.map_err(|_| illegal(format!("{name} must be a whole number, not {value:.40?}")))?;
    Ok(number.try_into().unwrap_or(0))
}
