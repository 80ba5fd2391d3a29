//! What consumers say besides pulling: offsets, failure reports and queue locks.

use halfmoon_protocol::remoting::bodies::{self, BrokerQueue, LockedQueues, StartFrom};
use halfmoon_protocol::remoting::codes::response;
use halfmoon_protocol::remoting::headers::{CommitOffset, Offset, QueryOffset, SendBack};
use halfmoon_protocol::remoting::{Frame, Kind};
use halfmoon_protocol::{Name, QueueId, QueueOffset, names};
use halfmoon_store::Queue;

use super::membership::validate_client_id;
use super::{Rejection, Reply, Session};
use crate::broker::Failure;
use crate::rules::{
    Backoff, CommitOffsets, LockQueues, Refusal, ReportFailure, StartOffset, UnlockQueues,
};

impl Session {
    /// The queue that a member of `group` names, if there is one.
    pub(super) fn consumed_queue(&self, group: &str, topic: &Name, id: QueueId) -> Option<Queue> {
        let queue = self.queue(topic, id)?;
        if let Some(group) = self.broker.store.group(group) {
            self.peer.redirect_if_recreated(&group, topic, queue);
        }
        Some(queue)
    }

    pub fn query_offset(&self, query: QueryOffset) -> Result<Reply, Rejection> {
        names::Kind::ConsumerGroup.validate(&query.group)?;
        let none = || Rejection::new(response::QUERY_NOT_FOUND, "the group has no offset here");
        let queue =
            self.consumed_queue(&query.group, &query.topic, query.queue).ok_or_else(none)?;
        self.peer.forget_redirect(&query.group, queue);
        // Any member will do: the question may come on the VIP port, where nobody sends heartbeats.
        let from_time = self.broker.clients.consumers(&query.group).iter().any(|member| {
            member.profile().consumes.get(&query.group).is_some_and(|m| m.start == StartFrom::Time)
        });
        let stored_only = query.or_start == Some(false);
        let start =
            self.broker.propose(StartOffset { group: query.group, queue, from_time, stored_only });
        Ok(Reply::later(async move {
            match start.await {
                Ok(offset) => Ok(Frame::success(&Offset { offset: offset.ok_or_else(none)? })),
                // Older clients take any error for "no offset", and skip to the end of the queue.
                Err(Failure::Stopping) => std::future::pending().await,
                Err(failure) => Err(failure.into()),
            }
        }))
    }

    pub fn commit_offset(&self, commit: CommitOffset, kind: Kind) -> Result<Reply, Rejection> {
        let CommitOffset { group, topic, queue, offset } = commit;
        names::Kind::ConsumerGroup.validate(&group)?;
        let Ok(offset) = offset.try_into().map(QueueOffset) else { return Ok(Reply::ok()) };
        let found = self.consumed_queue(&group, &topic, queue);
        let queue = found.ok_or(Refusal::NoSuchQueue { topic, queue })?;
        if kind == Kind::OneWay || self.peer.is_redirected(&group, queue) {
            self.commit_unawaited(&group, queue, offset);
            return Ok(Reply::ok());
        }
        let written = self.broker.propose(CommitOffsets { group, offsets: vec![(queue, offset)] });
        Ok(Reply::later(async move { Ok(written.await.map(|()| Frame::success(&()))?) }))
    }

    pub(super) fn commit_unawaited(&self, group: &Name, queue: Queue, offset: QueueOffset) {
        if !self.peer.is_redirected(group, queue) {
            self.broker.commit_unawaited(group.clone(), queue, offset);
        }
    }

    pub fn send_back(&self, report: SendBack) -> Reply {
        let backoff = match report.delay_level {
            ..0 => Backoff::Never,
            0 => Backoff::Ladder,
            level => Backoff::Level(level.unsigned_abs()),
        };
        let max_redeliveries = report.max_redeliveries.and_then(|limit| limit.try_into().ok());
        let SendBack { group, position, topic, .. } = report;
        let (broker, reporter) = (self.broker.clone(), group.clone());
        Reply::written(ReportFailure { group, position, backoff, max_redeliveries }, move |()| {
            if let Some(topic) = topic.and_then(|topic| broker.store.topic(&topic)) {
                broker.traffic.count_failure(topic.id, reporter);
            }
            Ok(Frame::success(&()))
        })
    }

    pub fn lock_queues(&self, request: bodies::LockQueues) -> Result<Reply, Rejection> {
        validate_client_id(&request.client)?;
        let (named, queues): (Vec<_>, _) = self.own_queues(request.queues).unzip();
        let lock = LockQueues { group: request.group, client: request.client, queues };
        Ok(Reply::written(lock, |granted| {
            let queues = named.into_iter().zip(granted).filter(|(_, granted)| *granted);
            let queues = queues.map(|(queue, _)| queue).collect();
            Ok(Frame::success(&()).with_json(&LockedQueues { queues }))
        }))
    }

    pub fn unlock_queues(&self, request: bodies::LockQueues) -> Reply {
        let queues = self.own_queues(request.queues).map(|(_, queue)| queue).collect();
        Reply::ok_once_written(UnlockQueues {
            group: request.group,
            client: request.client,
            queues,
        })
    }

    fn own_queues(&self, queues: Vec<BrokerQueue>) -> impl Iterator<Item = (BrokerQueue, Queue)> {
        queues.into_iter().filter_map(|named| {
            let queue = self.queue(&named.topic, named.queue)?;
            Some((named, queue))
        })
    }
}
