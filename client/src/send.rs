//! Sending: the choice of a queue, retries, and the receipt.

use std::time::SystemTime;

use halfmoon_protocol::remoting::codes::{request, response};
use halfmoon_protocol::remoting::{Frame, SysFlag, batch, headers};
use halfmoon_protocol::{Name, OffsetId, Properties, limits, names, properties};

use crate::id::MessageId;
use crate::net::{Backoff, Cluster, Queue, Reply};
use crate::{Client, InvalidMessage, Message, RequestError, SendError};

/// Brokers want a producer group on every send, though only transactions have a use for one.
pub(crate) const PLAIN_GROUP: Name = Name::new_static("halfmoon-client");

/// A broker's word that it has stored a message.
#[derive(Clone, Debug)]
pub struct Receipt {
    pub(crate) id: MessageId,
    pub(crate) offset_id: OffsetId,
    broker: Name,
    queue: u16,
    offset: u64,
}

impl Receipt {
    /// The message's id, as consumers and checks will see it.
    pub fn id(&self) -> &str {
        self.id.as_str()
    }

    /// The id of the stored copy, which names its broker and its place in that broker's log.
    pub fn offset_id(&self) -> String {
        self.offset_id.to_string()
    }

    /// The name of the broker that stored it.
    pub fn broker(&self) -> &str {
        &self.broker
    }

    /// Its queue on that broker.
    pub fn queue(&self) -> u16 {
        self.queue
    }

    /// Its place in that queue. For a delayed or half message, which has no place yet, the number
    /// has no meaning.
    pub fn offset(&self) -> u64 {
        self.offset
    }
}

impl Client {
    /// Sends a message, and waits until a broker has stored it.
    ///
    /// Concurrent sends share one connection and one write. A send that fails in passing is
    /// retried with the same id, so a lost acknowledgement can store the message twice.
    ///
    /// ```no_run
    /// # use halfmoon_client::{Client, Message, SendError};
    /// # async fn example(client: Client) -> Result<(), SendError> {
    /// let receipt = client.send(Message::new("orders", "order 17 paid").tag("paid")).await?;
    /// println!("stored as {}", receipt.id());
    /// # Ok(()) }
    /// ```
    pub async fn send(&self, mut message: Message) -> Result<Receipt, SendError> {
        let id = identify(&mut message)?;
        let stored = Outgoing::new(message, PLAIN_GROUP).send(&self.cluster).await?;
        Ok(stored.receipt(id)?)
    }

    /// Sends messages in one request, to take consecutive places in one queue.
    ///
    /// They must share their topic and ordering key, have no delay, and fit in 4 MiB together.
    ///
    /// ```no_run
    /// # use halfmoon_client::{Client, Message, SendError};
    /// # async fn example(client: Client) -> Result<(), SendError> {
    /// let steps = ["created", "paid", "shipped"].map(|step| Message::new("orders", step));
    /// let receipts = client.send_batch(steps).await?;
    /// # Ok(()) }
    /// ```
    pub async fn send_batch(
        &self,
        messages: impl IntoIterator<Item = Message>,
    ) -> Result<Vec<Receipt>, SendError> {
        let Some((batch, ids)) = pack(messages)? else { return Ok(Vec::new()) };
        let mut outgoing = Outgoing::new(batch, PLAIN_GROUP);
        outgoing.header.batch = true;
        let stored = outgoing.send(&self.cluster).await?;
        let mut offset_ids = stored.sent.offset_ids.split(',');
        let receipts = ids
            .into_iter()
            .zip(0..)
            .map(|(id, nth)| stored.nth_receipt(nth, id, offset_ids.next().unwrap_or_default()));
        Ok(receipts.collect::<Result<_, _>>()?)
    }
}

/// Gives the message its id, and checks it in that final form.
pub(crate) fn identify(message: &mut Message) -> Result<MessageId, InvalidMessage> {
    let id = MessageId::generate();
    message.properties.set(properties::ID, id.as_str());
    message.validate().map(|()| id)
}

/// One message whose body is all of `messages`, and their ids.
fn pack(
    messages: impl IntoIterator<Item = Message>,
) -> Result<Option<(Message, Vec<MessageId>)>, InvalidMessage> {
    let mut messages = messages.into_iter().peekable();
    let Some(mut batch) = messages.peek().cloned() else { return Ok(None) };
    let (mut body, mut ids) = (Vec::new(), Vec::new());
    for mut message in messages {
        ids.push(identify(&mut message)?);
        if message.topic != batch.topic || message.order != batch.order || message.is_delayed() {
            return Err(InvalidMessage::MixedBatch);
        }
        let entry = batch::Entry { flag: 0, body: message.body, properties: message.properties };
        entry.encode(&mut body);
        if body.len() > limits::BODY_BYTES {
            return Err(InvalidMessage::TooLarge(body.len()));
        }
    }
    (batch.body, batch.properties) = (body.into(), Properties::default());
    Ok(Some((batch, ids)))
}

/// A send, ready to be attempted any number of times.
pub(crate) struct Outgoing {
    pub header: headers::Send,
    /// Whether to go on trying while the topic is closed to sends.
    pub waits_for_topic: bool,
    body: bytes::Bytes,
    order: Option<i32>,
}

impl Outgoing {
    pub fn new(message: Message, group: Name) -> Self {
        let header = headers::Send {
            producer_group: Some(group),
            topic: message.topic,
            default_topic: Some(Name::new_static(names::AUTO_CREATE_TOPIC)),
            default_queues: Some(Cluster::NEW_TOPIC_QUEUES.into()),
            sys_flag: SysFlag::default(),
            born_at: SystemTime::now().into(),
            properties: message.properties,
            ..headers::Send::default()
        };
        Self { header, waits_for_topic: true, body: message.body, order: message.order }
    }

    pub async fn send(&mut self, cluster: &Cluster) -> Result<Stored, SendError> {
        let mut backoff = Backoff::default();
        let mut last = None;
        let mut doubts_route = true;
        loop {
            let error = match self.attempt(cluster, &mut last).await {
                Ok(stored) => return Ok(stored),
                Err(error) => error,
            };
            if is_about_the_route(&error) && std::mem::take(&mut doubts_route) {
                cluster.forget(&self.header.topic);
                last = None;
                continue;
            }
            if !may_pass(&error) {
                return Err(error);
            }
            cluster.groups.trouble.notify_one();
            let gives_way = !self.waits_for_topic && matches!(error, SendError::NotWritable(_));
            if gives_way || !backoff.pause_within(cluster.options.retry_for).await {
                return Err(error);
            }
            // By this a broker knows the earlier attempt, should that still arrive.
            self.header.born_at = SystemTime::now().into();
        }
    }

    /// `last` is the queue of the attempt before, and becomes that of this one.
    async fn attempt(
        &mut self,
        cluster: &Cluster,
        last: &mut Option<Queue>,
    ) -> Result<Stored, SendError> {
        let topic = &self.header.topic;
        let route = cluster.send_route(topic).await?;
        let route = route.ok_or_else(|| SendError::NoSuchTopic(topic.clone()))?;
        let queue = match (self.order, &*last) {
            // Going elsewhere would let the message overtake those before it.
            (Some(_), Some(queue)) => Some(queue),
            (Some(hash), None) => route.queue_for(hash),
            (None, last) => route.next_queue(last.as_ref().map(|queue| &queue.broker.name)),
        };
        let queue = queue.cloned().ok_or_else(|| SendError::NotWritable(topic.clone()))?;
        let queue = last.insert(queue);
        self.header.queue = queue.id.0.into();
        let code = if self.header.batch { request::SEND_BATCH } else { request::SEND_V2 };
        let frame = Frame::request(code, &self.header).with_body(self.body.clone());
        let reply = queue.broker.request(frame).await?;
        match reply.frame.code {
            response::SUCCESS => Ok(Stored { sent: reply.header()?, queue: queue.clone(), reply }),
            response::FLUSH_DISK_TIMEOUT
            | response::REPLICA_NOT_AVAILABLE
            | response::FLUSH_REPLICA_TIMEOUT => Err(SendError::NotDurable(reply.refusal())),
            _ => Err(reply.refusal().into()),
        }
    }
}

/// Whether the topic may have been deleted, shrunk or closed since its route was fetched.
fn is_about_the_route(error: &SendError) -> bool {
    use response::{INVALID_PARAMETER, NO_PERMISSION, TOPIC_NOT_FOUND};
    let SendError::Request(RequestError::Refused { code, .. }) = error else { return false };
    matches!(*code, TOPIC_NOT_FOUND | NO_PERMISSION | INVALID_PARAMETER)
}

fn may_pass(error: &SendError) -> bool {
    match error {
        SendError::Request(error) => error.is_transient(),
        // As during a failover, or while an operator drains a broker.
        SendError::NotWritable(_) => true,
        _ => false,
    }
}

/// A send's acknowledgement.
pub(crate) struct Stored {
    pub queue: Queue,
    sent: headers::Sent,
    reply: Reply,
}

impl Stored {
    pub fn receipt(&self, id: MessageId) -> Result<Receipt, RequestError> {
        self.nth_receipt(0, id, &self.sent.offset_ids)
    }

    fn nth_receipt(
        &self,
        nth: u64,
        id: MessageId,
        offset_id: &str,
    ) -> Result<Receipt, RequestError> {
        Ok(Receipt {
            id,
            offset_id: offset_id.parse().map_err(|error| self.reply.unreadable(error))?,
            broker: self.queue.broker.name.clone(),
            queue: self.queue.id.0,
            offset: self.sent.offset.0.saturating_add(nth),
        })
    }
}
