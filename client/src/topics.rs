//! Questions about a topic's queues, and its creation, in requests that every broker serves.

use std::time::SystemTime;

use futures_util::future::try_join_all;
use halfmoon_protocol::names::{self, Kind};
use halfmoon_protocol::remoting::bodies::permission;
use halfmoon_protocol::remoting::codes::{request, response};
use halfmoon_protocol::remoting::{Frame, headers};
use halfmoon_protocol::{Name, QueueOffset, Timestamp};

use crate::net::{Backoff, Queue};
use crate::{Client, RequestError, TopicError};

/// How far a consumer group has got in one queue.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct QueueProgress {
    /// The name of the queue's broker.
    pub broker: String,
    /// The queue's number on that broker.
    pub queue: u16,
    /// The next offset that the group will consume, if it has stored one.
    pub committed: Option<u64>,
    /// The offset that the next message will get.
    pub end: u64,
}

impl Client {
    /// Creates a topic, or changes its number of queues, on every broker that creates topics on
    /// first use. Each of them gets `queues` queues. A send would create it with 4.
    pub async fn create_topic(
        &self,
        topic: impl AsRef<str>,
        queues: u16,
    ) -> Result<(), TopicError> {
        let (cluster, topic) = (&self.cluster, Name::new(topic));
        Kind::Topic.validate(&topic)?;
        let route = cluster.retrying(|| cluster.creation_route()).await?;
        let route = route.ok_or_else(|| TopicError::CreationDisabled(topic.clone()))?;
        let header = headers::PutTopic {
            topic: topic.clone(),
            read_queues: queues,
            write_queues: queues,
            permissions: permission::READ | permission::WRITE,
            default_topic: Some(names::AUTO_CREATE_TOPIC.into()),
            filter_type: Some("SINGLE_TAG".into()),
            ordered: false,
        };
        for broker in &route.brokers {
            cluster.call(broker, Frame::request(request::PUT_TOPIC, &header)).await?;
        }
        // Apache's brokers tell the name servers a moment after they answer.
        let expected = route.brokers.len() * usize::from(queues);
        let mut backoff = Backoff::default();
        while cluster
            .retrying(|| cluster.look_up(&topic))
            .await?
            .is_none_or(|route| route.writable.len() != expected)
            && backoff.pause_within(cluster.options.dialer.patience).await
        {}
        Ok(())
    }

    /// How far `group` has got in each queue of `topic`.
    ///
    /// ```no_run
    /// # async fn example(client: halfmoon_client::Client) -> Result<(), halfmoon_client::TopicError> {
    /// let queues = client.progress("billing", "orders").await?;
    /// let lag: u64 = queues.iter().map(|it| it.end - it.committed.unwrap_or(0)).sum();
    /// # Ok(()) }
    /// ```
    pub async fn progress(
        &self,
        group: impl AsRef<str>,
        topic: impl AsRef<str>,
    ) -> Result<Vec<QueueProgress>, TopicError> {
        let (cluster, group, topic) = (&self.cluster, &Name::new(group), &Name::new(topic));
        Kind::ConsumerGroup.validate(group)?;
        Kind::Topic.validate(topic)?;
        let route = cluster.retrying(|| cluster.look_up(topic)).await?;
        let route = route.ok_or_else(|| TopicError::NoSuchTopic(topic.clone()))?;
        let progress = |queue: Queue| async move {
            let committed = cluster.retrying(|| queue.committed(topic, group)).await?;
            let end = cluster.retrying(|| queue.end(topic)).await?;
            Ok(QueueProgress {
                broker: queue.broker.name.to_string(),
                queue: queue.id.0,
                committed: committed.map(|offset| offset.0),
                end: end.0,
            })
        };
        try_join_all(route.readable.clone().into_iter().map(progress)).await
    }
}

impl Queue {
    /// The offset that `group` has stored.
    pub(crate) async fn committed(
        &self,
        topic: &Name,
        group: &Name,
    ) -> Result<Option<QueueOffset>, RequestError> {
        let (group, topic) = (group.clone(), topic.clone());
        let header = headers::QueryOffset { group, topic, queue: self.id, or_start: Some(false) };
        let reply = self.broker.request(Frame::request(request::QUERY_OFFSET, &header)).await?;
        let reply = reply.accepted_unless(response::QUERY_NOT_FOUND)?;
        reply.map(|reply| Ok(reply.header::<headers::Offset>()?.offset)).transpose()
    }

    /// The offset that the next message will get.
    pub(crate) async fn end(&self, topic: &Name) -> Result<QueueOffset, RequestError> {
        let header = headers::QueueName { topic: topic.clone(), queue: self.id };
        self.ask_offset(Frame::request(request::MAX_OFFSET, &header)).await
    }

    /// The offset of the first message stored at or after `time`.
    pub(crate) async fn offset_at(
        &self,
        topic: &Name,
        time: SystemTime,
    ) -> Result<QueueOffset, RequestError> {
        let (topic, timestamp) = (topic.clone(), Timestamp::from(time).0 as i64);
        let header = headers::OffsetAtTime { topic, queue: self.id, timestamp, boundary: None };
        self.ask_offset(Frame::request(request::OFFSET_AT_TIME, &header)).await
    }

    async fn ask_offset(&self, frame: Frame) -> Result<QueueOffset, RequestError> {
        Ok(self.broker.call(frame).await?.header::<headers::Offset>()?.offset)
    }
}
