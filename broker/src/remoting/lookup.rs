//! Questions about what is stored: a queue's bounds, an offset by time, a message by id or key.

use std::ops::Range;
use std::sync::Arc;

use halfmoon_protocol::remoting::Frame;
use halfmoon_protocol::remoting::codes::response;
use halfmoon_protocol::remoting::headers::{
    self, Offset, OffsetAtTime, Queried, QueryByKey, QueueName, Recalled, StoreTime, ViewMessage,
};
use halfmoon_protocol::{Position, QueueOffset, Timestamp};

use super::{Rejection, Reply, Session};
use crate::access::{Denied, Need};
use crate::reads::{self, KeyQuery};
use crate::rules::Refusal;
use crate::writer::now;

const MOST_MATCHES: i32 = 256;

fn timestamp(millis: i64) -> Timestamp {
    Timestamp(millis.try_into().unwrap_or(0))
}

impl Session {
    /// A queue that does not exist counts as empty, as it does for Apache RocketMQ.
    pub fn queue_bound(
        &self,
        name: &QueueName,
        bound: fn(Range<QueueOffset>) -> QueueOffset,
    ) -> Reply {
        let offsets =
            self.queue(&name.topic, name.queue).map(|queue| self.broker.store.offsets(queue));
        Reply::Now(Frame::success(&Offset { offset: bound(offsets.unwrap_or_default()) }))
    }

    pub async fn offset_at_time(self: Arc<Self>, query: OffsetAtTime) -> Result<Frame, Rejection> {
        let Some(queue) = self.queue(&query.topic, query.queue) else {
            return Ok(Frame::success(&Offset::default()));
        };
        let wants_last = query.boundary.is_some_and(|kind| kind.eq_ignore_ascii_case("upper"));
        let time = timestamp(query.timestamp);
        let offset = self.read(move |store| {
            if !wants_last {
                return store.reader().offset_at(queue, time);
            }
            let after = store.reader().offset_at(queue, Timestamp(time.0 + 1))?;
            Ok(QueueOffset(after.0.saturating_sub(1)).max(store.offsets(queue).start))
        });
        Ok(Frame::success(&Offset { offset: offset.await? }))
    }

    pub async fn earliest_time(self: Arc<Self>, name: QueueName) -> Result<Frame, Rejection> {
        let oldest = match self.queue(&name.topic, name.queue) {
            Some(queue) => {
                self.read(move |store| store.reader().entry(queue, store.offsets(queue).start))
                    .await?
            }
            None => None,
        };
        let timestamp = oldest.map_or(-1, |entry| entry.published_at.0 as i64);
        Ok(Frame::success(&StoreTime { timestamp }))
    }

    pub async fn view(self: Arc<Self>, request: ViewMessage) -> Result<Frame, Rejection> {
        let position = request.position;
        let read = move |store: &_| {
            Ok((reads::view(store, position)?, reads::is_dropped(store, position)?))
        };
        let (found, is_dropped) = self.read(read).await?;
        let absence = if is_dropped { Refusal::Expired } else { Refusal::NoSuchDelivery(position) };
        let found = found.and_then(|delivery| {
            let topic = self.broker.store.catalog().topics.numbered(delivery.queue.topic)?.clone();
            Some((delivery, topic))
        });
        let (delivery, topic) = found.ok_or(absence)?;
        self.check_access([Need::read(&topic.name)]).map_err(Denied::without_name)?;
        Ok(Frame::success(&()).with_body(self.records(vec![delivery], &topic.name)))
    }

    pub async fn query_by_key(self: Arc<Self>, query: QueryByKey) -> Result<Frame, Rejection> {
        let none = || Rejection::new(response::QUERY_NOT_FOUND, "no message has that id or key");
        let search = KeyQuery {
            topic: self.broker.store.topic(&query.topic).ok_or_else(none)?,
            key: query.key,
            period: timestamp(query.from)..=timestamp(query.until),
            max_messages: query.max_messages.clamp(1, MOST_MATCHES) as usize,
        };
        let found = self.read(move |store| search.run(store)).await?;
        if found.is_empty() {
            return Err(none());
        }
        let header = Queried { indexed_at: now(), indexed_to: Position(0) };
        Ok(Frame::success(&header).with_body(self.records(found, &query.topic)))
    }

    pub async fn recall(self: Arc<Self>, request: headers::Recall) -> Result<Frame, Rejection> {
        let _turn = self.disk_reads.acquire().await;
        let message_id = self.broker.recall(&request.topic, &request.handle).await?;
        Ok(Frame::success(&Recalled { message_id }))
    }
}
