//! Consumer groups: their progress, retries and dead letters.

use std::collections::BTreeMap;
use std::time::Duration;

use halfmoon::rules::Backoff;
use halfmoon_store::tables::DeadReason;

use super::{DAY, DeliveryId, Held, MessageId, Model, Place, SECOND};

/// RocketMQ's delay levels, in seconds. The ladder of retries starts at the third.
const LEVELS: [u32; 18] =
    [1, 5, 10, 30, 60, 120, 180, 240, 300, 360, 420, 480, 540, 600, 1200, 1800, 3600, 7200];

fn level(number: u32) -> Duration {
    SECOND * LEVELS[(number as usize).min(LEVELS.len()) - 1]
}

/// What an operator has set.
#[derive(Clone, Debug, Default)]
pub struct Setup {
    pub max_redeliveries: Option<u32>,
    pub ladder: Vec<Duration>,
    pub fifo: bool,
}

impl Setup {
    pub fn limit(&self, consumers_own: Option<u32>) -> u32 {
        self.max_redeliveries.or(consumers_own).unwrap_or(16)
    }

    /// The wait after the failure of this delivery.
    pub fn wait(&self, delivery: u32) -> Duration {
        let own = self.ladder.get(delivery as usize - 1).or(self.ladder.last());
        own.copied().unwrap_or(level(delivery + 2))
    }
}

#[derive(Clone, Debug, Default)]
pub struct Group {
    pub setup: Setup,
    pub leases: bool,
    pub progress: BTreeMap<Place, Progress>,
    /// For each message that it has been given again, the latest such delivery.
    pub attempts: BTreeMap<MessageId, DeliveryId>,
    /// Its open dead letters.
    pub dead: BTreeMap<MessageId, Letter>,
    pub offline_for: Duration,
}

/// A group is done with every offset before `next` that is not open.
#[derive(Clone, Debug, Default)]
pub struct Progress {
    pub next: u64,
    pub open: BTreeMap<u64, Held>,
}

impl Progress {
    pub fn floor(&self) -> u64 {
        self.open.keys().next().copied().unwrap_or(self.next)
    }
}

#[derive(Clone, Copy, Debug)]
pub struct Letter {
    pub delivery: DeliveryId,
    pub deliveries: u32,
    pub reason: DeadReason,
}

impl Group {
    pub fn reads(&self, topic: usize) -> bool {
        self.progress.keys().any(|place| matches!(*place, Place::Topic(read, _) if read == topic))
    }

    pub fn is_done_with(&self, place: Place, offset: u64) -> bool {
        self.progress
            .get(&place)
            .is_some_and(|it| offset < it.next && !it.open.contains_key(&offset))
    }
}

impl Model {
    /// Where a group goes on in a queue. `None` leaves it to the consumer.
    pub fn start(&self, group: usize, place: Place) -> Option<u64> {
        let (group, queue) = (&self.groups[group], &self.queues[&place]);
        if let Some(progress) = group.progress.get(&place) {
            return Some(progress.floor());
        }
        if !matches!(place, Place::Topic(topic, _) if !group.reads(topic)) {
            return Some(queue.start);
        }
        let first = self.entry(place, 0).and_then(|first| self.deliveries[first].published);
        (queue.entries.is_empty() || first.is_some_and(|(_, at)| self.now.since(at) < DAY))
            .then_some(0)
    }

    pub fn move_to(&mut self, group: usize, place: Place, next: u64) {
        self.groups[group].progress.insert(place, Progress { next, open: BTreeMap::new() });
    }

    /// Whether the group has the message as an open dead letter, or a later attempt of it still to come.
    pub(super) fn is_taken_care_of(&self, group: usize, delivery: DeliveryId) -> bool {
        let (group, message) = (&self.groups[group], self.deliveries[delivery].message);
        let later = group.attempts.get(&message).filter(|&&later| later > delivery);
        let is_to_come = later.map(|&later| &self.deliveries[later]).is_some_and(|later| {
            later.published.is_none_or(|(offset, _)| {
                self.entry(later.place, offset).is_some()
                    && !group.is_done_with(later.place, offset)
            })
        });
        is_to_come || group.dead.contains_key(&message)
    }

    pub fn report_failure(
        &mut self,
        group: usize,
        delivery: DeliveryId,
        backoff: Backoff,
        own_limit: Option<u32>,
    ) {
        if self.is_taken_care_of(group, delivery) {
            return self.count("failures that added nothing");
        }
        let (failed, setup) = (&self.deliveries[delivery], &self.groups[group].setup);
        let (message, number) = (failed.message, failed.redeliveries + 1);
        let wait = match backoff {
            Backoff::Never => return self.bury(group, message, number, DeadReason::GivenUp),
            Backoff::Ladder => setup.wait(number),
            Backoff::Level(chosen) => level(chosen),
        };
        if number > setup.limit(own_limit) {
            return self.bury(group, message, number, DeadReason::RetriesExhausted);
        }
        self.redeliver(group, message, number, wait);
        self.count("retries");
    }

    /// One member has skipped a delivery that another wants.
    pub fn pass_over(&mut self, group: usize, delivery: DeliveryId) {
        if !self.is_taken_care_of(group, delivery) {
            let skipped = &self.deliveries[delivery];
            self.bury(group, skipped.message, skipped.redeliveries, DeadReason::MixedSubscriptions);
        }
    }

    /// A consumer's own copy of a message is always stored, as a message of its own.
    pub fn send_for_retry(&mut self, group: usize, content: u32, topic: usize, redeliveries: u32) {
        let is_spent = redeliveries > self.groups[group].setup.limit(None);
        let place = if is_spent { Place::Dead(group) } else { Place::Retries(group, None) };
        let message = self.store(content, topic, place, Duration::ZERO);
        let delivery = self.messages[message].original;
        self.deliveries[delivery].redeliveries = redeliveries;
        self.publish(delivery);
        if is_spent {
            let reason = DeadReason::RetriesExhausted;
            self.groups[group]
                .dead
                .insert(message, Letter { delivery, deliveries: redeliveries, reason });
        }
        self.count("direct sends for retry");
    }

    pub(super) fn redeliver(
        &mut self,
        group: usize,
        message: MessageId,
        redeliveries: u32,
        wait: Duration,
    ) {
        let lane = self.groups[group].leases.then_some(self.messages[message].topic);
        let delivery = self.new_delivery(message, Place::Retries(group, lane), redeliveries, wait);
        self.publish(delivery);
        self.groups[group].attempts.insert(message, delivery);
    }

    pub(super) fn bury(
        &mut self,
        group: usize,
        message: MessageId,
        deliveries: u32,
        reason: DeadReason,
    ) {
        let delivery = self.new_delivery(message, Place::Dead(group), deliveries, Duration::ZERO);
        self.publish(delivery);
        self.groups[group].dead.insert(message, Letter { delivery, deliveries, reason });
        self.count("dead letters");
    }

    /// Replays or discards a dead letter.
    pub fn close_letter(&mut self, group: usize, message: MessageId, is_replay: bool) {
        if self.groups[group].dead.remove(&message).is_none() {
            return;
        }
        if is_replay {
            self.redeliver(group, message, 0, Duration::ZERO);
        }
        self.count(if is_replay { "replays" } else { "discards" });
    }
}
