//! Reading one queue: its lock, its pulls, its failed messages and its committed offset.

use std::convert::Infallible;
use std::future::pending;
use std::pin::pin;
use std::sync::Arc;
use std::time::Duration;

use futures_util::{StreamExt, stream};
use halfmoon_protocol::QueueOffset;
use halfmoon_protocol::remoting::bodies::{BrokerQueue, LockQueues, LockedQueues};
use halfmoon_protocol::remoting::codes::{request, response};
use halfmoon_protocol::remoting::record::Record;
use halfmoon_protocol::remoting::{Frame, PullFlags, headers};
use tokio::sync::mpsc;
use tokio::time::{Instant, sleep, timeout, timeout_at};

use super::builder::Settings;
use super::lease::{Failed, Lease, Ready};
use super::subscription::Subscription;
use crate::RequestError;
use crate::net::{Backoff, Cluster, Queue};

/// How long a broker may hold a pull that finds nothing.
const PULL_WAIT: Duration = Duration::from_secs(15);
/// Apache's brokers look for expired pulls only this often.
const PULL_SLACK: Duration = Duration::from_secs(5);
const COMMIT_INTERVAL: Duration = Duration::from_secs(1);
const RECOMMIT_INTERVAL: Duration = Duration::from_secs(5);
const STUCK_AFTER: Duration = Duration::from_secs(5);
/// Brokers keep a lock for twice as long as clients trust it.
const LOCK_TRUST: Duration = Duration::from_secs(30);
const LOCK_RENEWAL: Duration = Duration::from_secs(10);

pub(super) struct Reader {
    pub cluster: Arc<Cluster>,
    pub settings: Arc<Settings>,
    pub subscription: Arc<Subscription>,
    pub inbox: mpsc::UnboundedSender<Ready>,
    pub name: BrokerQueue,
    pub queue: Queue,
    /// Where to start if the group has no offset.
    pub start: QueueOffset,
}

/// Why a lease ended.
enum Ending {
    Stopped,
    /// An operator or the broker wants the queue read from here.
    Moved(QueueOffset),
    LockLost,
}

enum Pulled {
    /// The wanted messages before this offset.
    Found(Vec<Record>, QueueOffset),
    Moved(QueueOffset),
}

impl Reader {
    /// Reads until `orders` closes, moving to each offset that it yields. Fails only if the last
    /// offset could not be committed.
    pub async fn run(
        self,
        mut orders: mpsc::UnboundedReceiver<QueueOffset>,
    ) -> Result<(), RequestError> {
        let mut moved_to = None;
        loop {
            let (locked_at, mut stored) = tokio::select! {
                claim = self.claim() => claim,
                order = orders.recv() => {
                    moved_to = order;
                    if order.is_some() {
                        continue;
                    }
                    self.unlock().await;
                    return Ok(());
                }
            };
            let start = moved_to.take().or(stored).unwrap_or(self.start);
            let (lease, failures) = Lease::new(start, &self.settings, self.inbox.clone());
            let mut settling = pin!(self.settle_failures(&lease, failures));
            let mut locking = pin!(self.keep_lock(locked_at));
            let ending = tokio::select! {
                biased;
                () = &mut locking => Ending::LockLost,
                order = orders.recv() => order.map_or(Ending::Stopped, Ending::Moved),
                offset = self.pull_into(&lease) => Ending::Moved(offset),
                offset = self.keep_committing(&lease, &mut stored) => Ending::Moved(offset),
                never = &mut settling => match never {},
            };
            lease.end();
            let has_lock = !matches!(ending, Ending::LockLost);
            let is_idle = tokio::select! {
                idle = timeout(self.settings.shutdown_grace, lease.idle()) => idle.is_ok(),
                () = locking, if has_lock => false,
                never = settling => match never {},
            };
            match ending {
                Ending::Stopped => {
                    let news = Some(lease.committable()).filter(|&offset| stored != Some(offset));
                    return self.hand_over(news, is_idle).await;
                }
                Ending::Moved(offset) => moved_to = Some(offset),
                Ending::LockLost => tracing::warn!(queue = ?self.name, "lost a queue's lock"),
            }
        }
    }

    /// Waits for the queue's lock, if one is needed, and only then reads the group's offset.
    async fn claim(&self) -> (Instant, Option<QueueOffset>) {
        let mut backoff = Backoff::default();
        loop {
            let asked_at = Instant::now();
            let claim = async {
                if self.needs_lock() && !self.lock().await? {
                    return Ok(None);
                }
                if self.settings.is_broadcast {
                    return Ok(Some(None));
                }
                self.queue.committed(&self.name.topic, &self.settings.group).await.map(Some)
            };
            match claim.await {
                Ok(Some(stored)) => return (asked_at, stored),
                Ok(None) => backoff.pause().await,
                Err(error) => self.recover(error, &mut backoff).await,
            }
        }
    }

    async fn hand_over(
        &self,
        offset: Option<QueueOffset>,
        is_idle: bool,
    ) -> Result<(), RequestError> {
        let committed = match offset {
            Some(offset) => self.cluster.retrying(|| self.commit(offset)).await,
            None => Ok(()),
        };
        // While a message is still in work, the next owner must wait for the lock to lapse.
        if is_idle {
            self.unlock().await;
        }
        committed
    }

    async fn recover(&self, error: RequestError, backoff: &mut Backoff) {
        // Trouble with the connection is reported once for the broker, not for each of its queues.
        let is_refusal = matches!(error, RequestError::Refused { .. }) || !error.is_transient();
        if is_refusal && backoff.is_fresh() {
            tracing::warn!(queue = ?self.name, %error, "cannot read a queue; retrying");
        }
        backoff.pause().await;
    }

    /// Ends only if the broker says to read from elsewhere, and gives that offset.
    async fn pull_into(&self, lease: &Arc<Lease>) -> QueueOffset {
        let mut backoff = Backoff::default();
        loop {
            let (offset, room) = lease.room().await;
            match self.pull(offset, room).await {
                Ok(Pulled::Moved(offset)) => return offset,
                Ok(Pulled::Found(records, next)) => {
                    lease.admit(records, next);
                    backoff = Backoff::default();
                }
                Err(error) => self.recover(error, &mut backoff).await,
            }
        }
    }

    async fn pull(&self, offset: QueueOffset, room: usize) -> Result<Pulled, RequestError> {
        let Subscription { wire, recheck, .. } = &*self.subscription;
        let header = headers::Pull {
            group: self.settings.group.clone(),
            topic: self.name.topic.clone(),
            queue: self.name.queue,
            offset: offset.0 as i64,
            max_messages: room.min(self.settings.pull_batch) as i32,
            flags: PullFlags { commits: false, may_wait: true, has_subscription: true },
            commit_offset: 0,
            wait_millis: PULL_WAIT.as_millis() as i64,
            expression: Some(wire.expression.clone()),
            expression_type: wire.expression_type.clone(),
            subscription_version: wire.version,
        };
        let patience =
            (PULL_WAIT + PULL_SLACK).saturating_add(self.cluster.options.dialer.patience);
        let connection = self.queue.broker.connection().await?;
        let reply = connection.request(Frame::request(request::PULL, &header), patience).await?;
        let mut records = match reply.frame.code {
            response::SUCCESS => {
                Record::decode_all(reply.frame.body.clone()).map_err(|why| reply.unreadable(why))?
            }
            response::PULL_NOTHING_NEW..=response::PULL_OFFSET_MOVED => Vec::new(),
            _ => return Err(reply.refusal()),
        };
        let headers::Pulled { next, min, .. } = reply.header()?;
        // A jump past expired messages spares those already fetched, which now exist nowhere else.
        let skips_expired = offset < min && next == min;
        if reply.frame.code == response::PULL_OFFSET_MOVED && !skips_expired {
            return Ok(Pulled::Moved(next));
        }
        records.retain(|record| recheck.matches(&record.message.properties));
        Ok(Pulled::Found(records, next))
    }

    /// The first commit is made at once, so that a member which takes over starts no later. An idle
    /// queue's is repeated, since the last owner's final commit may land after ours and rewind it.
    ///
    /// Ends only if the group's offset was moved while this queue was stuck. Pulls may not tell of
    /// that, and it is how an operator gets an ordered consumer past a message.
    async fn keep_committing(
        &self,
        lease: &Lease,
        stored: &mut Option<QueueOffset>,
    ) -> QueueOffset {
        if self.settings.is_broadcast {
            return pending().await;
        }
        let (mut moving_at, mut committed_at) = (Instant::now(), Instant::now());
        loop {
            let offset = lease.committable();
            let is_due = !lease.has_unfinished() && committed_at.elapsed() >= RECOMMIT_INTERVAL;
            if *stored != Some(offset) || is_due {
                (moving_at, committed_at) = (Instant::now(), Instant::now());
                match self.commit(offset).await {
                    Ok(()) => *stored = Some(offset),
                    Err(error) => tracing::debug!(queue = ?self.name, %error, "a commit failed"),
                }
            } else if !lease.has_unfinished() {
                moving_at = Instant::now();
            } else if moving_at.elapsed() >= STUCK_AFTER {
                moving_at = Instant::now();
                match self.queue.committed(&self.name.topic, &self.settings.group).await {
                    Ok(Some(theirs)) if theirs != offset => return theirs,
                    _ => {}
                }
            }
            sleep(COMMIT_INTERVAL).await;
        }
    }

    async fn commit(&self, offset: QueueOffset) -> Result<(), RequestError> {
        if self.settings.is_broadcast {
            return Ok(());
        }
        let (group, topic) = (self.settings.group.clone(), self.name.topic.clone());
        let header =
            headers::CommitOffset { group, topic, queue: self.name.queue, offset: offset.0 as i64 };
        self.queue.broker.call(Frame::request(request::COMMIT_OFFSET, &header)).await.map(drop)
    }

    async fn settle_failures(
        &self,
        lease: &Arc<Lease>,
        mut failures: mpsc::UnboundedReceiver<Failed>,
    ) -> Infallible {
        let failures = stream::poll_fn(|context| failures.poll_recv(context));
        failures.for_each_concurrent(None, |failed| self.settle(lease, failed)).await;
        pending().await
    }

    /// A failed message is finished only once the broker has taken it back. Until then it is
    /// retried here.
    async fn settle(&self, lease: &Arc<Lease>, failed: Failed) {
        let Failed { record, local_retries, gives_up } = failed;
        let Settings { is_ordered, is_broadcast, retry_pause, .. } = *self.settings;
        let redeliveries = record.redeliveries.saturating_add(local_retries);
        let limit = self.settings.max_redeliveries();
        // A broker that can see the limit reached applies the group's own, and names it as the reason.
        let forbids_retry = gives_up || (record.redeliveries < limit && redeliveries >= limit);
        let gives_up = gives_up || redeliveries >= limit;
        let (id, topic) = (record.message.id(), record.message.original_topic());
        if gives_up && is_broadcast {
            tracing::warn!(id, topic, redeliveries, "skipping a message that was given up on");
            return lease.finish(record.offset);
        }
        if gives_up || !(is_ordered || is_broadcast) {
            match self.send_back(&record, forbids_retry).await {
                Ok(()) => return lease.finish(record.offset),
                Err(error) => tracing::warn!(id, topic, %error, "cannot return a failed message"),
            }
        }
        lease.put_aside();
        sleep(retry_pause).await;
        lease.offer(record, local_retries.saturating_add(1));
    }

    async fn send_back(&self, record: &Record, forbids_retry: bool) -> Result<(), RequestError> {
        let limit = self.settings.max_redeliveries();
        let header = headers::SendBack {
            position: record.position,
            group: self.settings.group.clone(),
            delay_level: if forbids_retry { -1 } else { 0 },
            max_redeliveries: Some(limit.try_into().unwrap_or(i32::MAX)),
            message_id: record.message.id().map(String::from),
            topic: Some(record.message.original_topic().into()),
        };
        let frame = Frame::request(request::SEND_BACK, &header);
        self.cluster.call(&self.queue.broker, frame).await.map(drop)
    }

    fn needs_lock(&self) -> bool {
        self.settings.is_ordered && !self.settings.is_broadcast
    }

    fn lock_request(&self, code: i16) -> Frame {
        let (group, client) = (self.settings.group.clone(), self.cluster.groups.client.clone());
        let queues = LockQueues { group, client, queues: vec![self.name.clone()] };
        Frame::request(code, &()).with_json(&queues)
    }

    /// Takes or renews the lock, and says whether it is ours.
    async fn lock(&self) -> Result<bool, RequestError> {
        let reply = self.queue.broker.call(self.lock_request(request::LOCK_QUEUES)).await?;
        Ok(reply.json::<LockedQueues>()?.queues.contains(&self.name))
    }

    /// A lock that cannot be released lapses by itself.
    async fn unlock(&self) {
        if self.needs_lock() {
            let _ = self.queue.broker.call(self.lock_request(request::UNLOCK_QUEUES)).await;
        }
    }

    /// Ends when the lock can no longer be trusted.
    async fn keep_lock(&self, mut locked_at: Instant) {
        if !self.needs_lock() {
            return pending().await;
        }
        loop {
            let renewal = async {
                sleep(LOCK_RENEWAL).await;
                let mut backoff = Backoff::default();
                loop {
                    let asked_at = Instant::now();
                    match self.lock().await {
                        Ok(is_ours) => return is_ours.then_some(asked_at),
                        Err(error) => self.recover(error, &mut backoff).await,
                    }
                }
            };
            match timeout_at(locked_at + LOCK_TRUST, renewal).await {
                Ok(Some(renewed_at)) => locked_at = renewed_at,
                _ => return,
            }
        }
    }
}
