//! A consumer's membership of its group: joining, taking its share of the queues, and leaving.
//!
//! No one assigns queues. Each member sorts the queues and the members' ids, and takes the run of
//! queues that Java's default strategy gives its place. When in doubt it keeps what it has, since
//! an overlap only repeats messages.

use std::collections::BTreeMap;
use std::ops::Range;
use std::sync::Arc;
use std::time::Duration;

use futures_util::future::{join_all, try_join_all};
use halfmoon_protocol::names::{self, Kind};
use halfmoon_protocol::remoting::bodies::{self, BrokerQueue, ConsumeStyle, Sharing, StartFrom};
use halfmoon_protocol::remoting::codes::{request, response};
use halfmoon_protocol::remoting::{Frame, headers};
use halfmoon_protocol::{Name, QueueOffset};
use tokio::sync::mpsc;
use tokio::task::JoinHandle;
use tokio::time::timeout;
use tokio_util::sync::CancellationToken;

use super::builder::Settings;
use super::delivery::Inbox;
use super::lease::Ready;
use super::reader::Reader;
use super::subscription::Subscription;
use super::{Filter, StartAt};
use crate::net::{Backoff, Cluster, Endpoint, GroupEvent, Queue};
use crate::{JoinError, RequestError};

/// How often the share is worked out again when no broker has announced a change.
const REBALANCE_INTERVAL: Duration = Duration::from_secs(20);

type Reading = JoinHandle<Result<(), RequestError>>;

pub(super) struct Member {
    cluster: Arc<Cluster>,
    settings: Arc<Settings>,
    subscriptions: Vec<Arc<Subscription>>,
    events: mpsc::UnboundedReceiver<GroupEvent>,
    inbox: mpsc::UnboundedSender<Ready>,
    /// Where to start without a stored offset. A queue that is not listed starts at 0.
    starts: BTreeMap<BrokerQueue, QueueOffset>,
    /// Each reader takes new offsets from its channel, and stops when that closes.
    readers: BTreeMap<BrokerQueue, (mpsc::UnboundedSender<QueueOffset>, Reading)>,
    /// Readers that were told to stop, and may still be waiting for their messages.
    stopping: BTreeMap<BrokerQueue, Reading>,
    has_left: bool,
}

impl Member {
    pub async fn join(
        cluster: Arc<Cluster>,
        settings: Settings,
    ) -> Result<(Self, Inbox), JoinError> {
        let subscriptions = subscriptions(&settings)?;
        let (sender, events) = mpsc::unbounded_channel();
        cluster.groups.add_consumer(describe(&settings, &subscriptions), sender)?;
        let (inbox, ready) = mpsc::unbounded_channel();
        let body_limit = cluster.options.max_decompressed_bytes;
        let (starts, readers, stopping) = Default::default();
        let settings = Arc::new(settings);
        let mut member = Self {
            cluster,
            settings,
            subscriptions,
            events,
            inbox,
            starts,
            readers,
            stopping,
            has_left: false,
        };
        let topics: Vec<_> = member.settings.topics.keys().cloned().collect();
        member.cluster.join(&topics).await?;
        for subscription in member.subscriptions.clone() {
            member.prepare(&subscription).await?;
        }
        Ok((member, Inbox { ready, body_limit }))
    }

    /// Has a broker check the filter, and fixes where "newest" or a time is in each queue, so that
    /// nothing sent from now on can be missed.
    async fn prepare(&mut self, subscription: &Subscription) -> Result<(), JoinError> {
        let (cluster, topic) = (&*self.cluster, &subscription.wire.topic);
        if !self.settings.topics.contains_key(topic) {
            return Ok(());
        }
        let route = cluster.retrying(|| cluster.look_up(topic)).await?;
        if subscription.is_sql {
            let checker = match route.clone() {
                None => cluster.retrying(|| cluster.creation_route()).await?,
                own => own,
            };
            let mut brokers = checker.iter().flat_map(|route| &route.brokers);
            if let Some(broker) = brokers.find(|broker| !broker.is_down()) {
                self.check_filter(broker, subscription).await?;
            }
        }
        let start = self.settings.start();
        let locate = |queue: Queue| async move {
            let offset = match start {
                StartAt::Oldest => QueueOffset(0),
                StartAt::Newest => cluster.retrying(|| queue.end(topic)).await?,
                StartAt::Time(time) => cluster.retrying(|| queue.offset_at(topic, time)).await?,
            };
            Ok::<_, RequestError>((name_of(topic, &queue), offset))
        };
        let queues = route.map(|route| route.readable.clone()).unwrap_or_default();
        self.starts.extend(try_join_all(queues.into_iter().map(locate)).await?);
        Ok(())
    }

    async fn check_filter(
        &self,
        broker: &Endpoint,
        wanted: &Subscription,
    ) -> Result<(), JoinError> {
        let question = bodies::CheckSubscription {
            client: self.cluster.groups.client.clone(),
            group: self.settings.group.clone(),
            subscription: wanted.wire.clone(),
        };
        let frame = Frame::request(request::CHECK_SUBSCRIPTION, &()).with_json(&question);
        let reply = self.cluster.retrying(|| broker.request(frame.clone())).await?;
        if reply.frame.code == response::SUCCESS {
            return Ok(());
        }
        let reason = reply.frame.remark.unwrap_or_default();
        Err(JoinError::Filter { topic: wanted.wire.topic.clone(), reason })
    }

    pub async fn run(mut self, stop: CancellationToken) -> Result<(), RequestError> {
        stop.run_until_cancelled(self.follow_group()).await;
        let readers = std::mem::take(&mut self.readers).into_values().map(|(_, reading)| reading);
        let readings: Vec<_> =
            readers.chain(std::mem::take(&mut self.stopping).into_values()).collect();
        let committed = join_all(readings).await.into_iter().flatten().collect();
        // Only now, so that whoever takes the queues over starts from the final offsets.
        self.has_left = true;
        let farewell = self.cluster.groups.remove_consumer(&self.settings.group);
        let (brokers, patience) =
            (self.cluster.live_connections(), self.cluster.options.dialer.patience);
        join_all(brokers.iter().map(|broker| broker.request(farewell.clone(), patience))).await;
        committed
    }

    async fn follow_group(&mut self) {
        let mut backoff = Backoff::default();
        loop {
            let pause = if self.rebalance().await {
                backoff = Backoff::default();
                REBALANCE_INTERVAL
            } else {
                backoff.next_pause()
            };
            let mut event = timeout(pause, self.events.recv()).await.ok().flatten();
            while let Some(news) = event {
                if let GroupEvent::OffsetsReset(offsets) = news {
                    self.reset(offsets);
                }
                event = self.events.try_recv().ok();
            }
        }
    }

    fn reset(&self, offsets: Vec<(BrokerQueue, QueueOffset)>) {
        for (queue, offset) in offsets {
            if let Some((resets, _)) = self.readers.get(&queue) {
                let _ = resets.send(offset);
            }
        }
    }

    /// Says whether the share of every topic is now known.
    async fn rebalance(&mut self) -> bool {
        self.stopping.retain(|_, reading| !reading.is_finished());
        let mut is_settled = true;
        for subscription in self.subscriptions.clone() {
            match self.share(&subscription.wire.topic).await {
                Some(share) => self.take(&subscription, share),
                None => is_settled = false,
            }
        }
        is_settled
    }

    async fn share(&self, topic: &Name) -> Option<Vec<Queue>> {
        // The last route serves while no name server answers.
        let route = self
            .cluster
            .look_up(topic)
            .await
            .unwrap_or_else(|_| self.cluster.known_route(topic))?;
        if self.settings.is_broadcast {
            return Some(route.readable.clone());
        }
        let mut brokers: Vec<_> = route.brokers.iter().collect();
        brokers.sort_by_key(|broker| broker.is_down());
        for broker in brokers {
            match self.place(broker).await {
                Ok(Some((place, members))) => {
                    return Some(
                        route.readable[run_of(route.readable.len(), place, members)].to_vec(),
                    );
                }
                missing => {
                    tracing::debug!(group = %self.settings.group, ?missing, "not listed as a member");
                    let _ = self.cluster.heartbeat(broker).await;
                }
            }
        }
        None
    }

    /// This member's place among the group's, and how many those are.
    async fn place(&self, broker: &Endpoint) -> Result<Option<(usize, usize)>, RequestError> {
        let header = headers::GroupName { group: self.settings.group.clone() };
        let reply = broker.call(Frame::request(request::GROUP_MEMBERS, &header)).await?;
        let bodies::Members { mut clients } = reply.json()?;
        clients.sort_by(|a, b| a.encode_utf16().cmp(b.encode_utf16()));
        let place = clients.iter().position(|client| *client == self.cluster.groups.client);
        Ok(place.map(|place| (place, clients.len())))
    }

    /// Makes `share` the queues of this topic that are being read.
    fn take(&mut self, subscription: &Arc<Subscription>, share: Vec<Queue>) {
        let topic = &subscription.wire.topic;
        let share: BTreeMap<_, _> = share.into_iter().map(|it| (name_of(topic, &it), it)).collect();
        let is_lost = |name: &&BrokerQueue| name.topic == *topic && !share.contains_key(name);
        for name in self.readers.keys().filter(is_lost).cloned().collect::<Vec<_>>() {
            self.stopping.extend(self.readers.remove(&name).map(|(_, reading)| (name, reading)));
        }
        for (name, queue) in share {
            if self.readers.contains_key(&name) {
                continue;
            }
            let reader = Reader {
                cluster: Arc::clone(&self.cluster),
                settings: Arc::clone(&self.settings),
                subscription: Arc::clone(subscription),
                inbox: self.inbox.clone(),
                start: self.starts.get(&name).copied().unwrap_or_default(),
                name: name.clone(),
                queue,
            };
            let (resets, orders) = mpsc::unbounded_channel();
            let predecessor = self.stopping.remove(&name);
            let reading = tokio::spawn(async move {
                join_all(predecessor).await;
                reader.run(orders).await
            });
            self.readers.insert(name, (resets, reading));
        }
    }
}

/// A join that fails or is cancelled must not leave the group with a member that reads nothing.
impl Drop for Member {
    fn drop(&mut self) {
        if !self.has_left {
            self.cluster.tell_brokers(&self.cluster.groups.remove_consumer(&self.settings.group));
        }
    }
}

/// The application's subscriptions and, for a group, the one that its redeliveries come by.
fn subscriptions(settings: &Settings) -> Result<Vec<Arc<Subscription>>, JoinError> {
    Kind::ConsumerGroup.validate(&settings.group)?;
    if settings.topics.is_empty() {
        return Err(JoinError::NoTopic(settings.group.clone()));
    }
    let mut topics = settings.topics.clone();
    if !settings.is_broadcast {
        topics.insert(names::retry_topic(&settings.group), Filter::all());
    }
    let subscribe = |(topic, filter): (Name, Filter)| {
        Kind::Topic.validate(&topic)?;
        Subscription::new(topic, &filter).map(Arc::new)
    };
    topics.into_iter().map(subscribe).collect()
}

fn describe(settings: &Settings, subscriptions: &[Arc<Subscription>]) -> bodies::Consumer {
    bodies::Consumer {
        group: settings.group.clone(),
        style: ConsumeStyle::Push,
        sharing: if settings.is_broadcast { Sharing::Broadcast } else { Sharing::Clustering },
        start: match settings.start() {
            StartAt::Oldest => StartFrom::Oldest,
            StartAt::Newest => StartFrom::Newest,
            StartAt::Time(_) => StartFrom::Time,
        },
        subscriptions: subscriptions.iter().map(|it| it.wire.clone()).collect(),
    }
}

fn name_of(topic: &Name, queue: &Queue) -> BrokerQueue {
    BrokerQueue { topic: topic.clone(), broker: queue.broker.name.clone(), queue: queue.id }
}

/// The queues of the member at `place`. The first members get one more if they do not divide evenly.
fn run_of(queues: usize, place: usize, members: usize) -> Range<usize> {
    let start = |place: usize| place * (queues / members) + place.min(queues % members);
    start(place)..start(place + 1)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn queues_are_divided_as_java_divides_them() {
        let runs = |queues, members| -> Vec<_> {
            (0..members).map(|place| run_of(queues, place, members)).collect()
        };
        assert_eq!(runs(8, 2), [0..4, 4..8]);
        assert_eq!(runs(8, 3), [0..3, 3..6, 6..8]);
        assert_eq!(runs(2, 3), [0..1, 1..2, 2..2]);
    }
}
