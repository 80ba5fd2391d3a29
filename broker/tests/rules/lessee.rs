//! The world's consumer that leases. It reads the first queue of [`TOPIC`], and that topic's retries.

use std::time::Duration;

use halfmoon::rules::{
    ConfigureGroup, Invisible, Lease, LeaseAgain, LeaseUpdate, OpenLeases, Receipt, Refusal,
    SortRetries, Terms, UpdateLease,
};
use halfmoon_protocol::{QueueOffset, names};
use halfmoon_store::Queue;
use halfmoon_store::tables::{GroupConfig, Leases, Ledger, Offsets};

use crate::world::*;

/// A message that the consumer has been given.
#[derive(Clone, Debug)]
pub struct Held {
    pub body: String,
    pub attempt: u32,
    pub receipt: Receipt,
}

/// Each message's body and attempt, as in `a1 b2`.
pub fn summary(held: &[Held]) -> String {
    held.iter().map(|it| format!("{}{}", it.body, it.attempt)).collect::<Vec<_>>().join(" ")
}

impl World {
    /// A world with one message for each letter of `bodies`, and a group with these settings.
    pub fn with_messages(bodies: &str, config: GroupConfig) -> Self {
        let mut world = Self::new();
        bodies.chars().for_each(|body| _ = world.send(&body.to_string()));
        world.apply(ConfigureGroup { group: GROUP.into(), config }).unwrap();
        world
    }

    /// Leases up to `count` messages for a minute.
    pub fn lease(&mut self, count: usize) -> Vec<Held> {
        self.lease_as("member", TOPIC, count, Invisible::For(MINUTE))
    }

    pub fn lease_as(
        &mut self,
        client: &str,
        topic: &str,
        count: usize,
        invisible: Invisible,
    ) -> Vec<Held> {
        self.apply(OpenLeases { group: GROUP.into(), topic: topic.into() }).unwrap();
        self.apply(SortRetries(GROUP.into())).unwrap();
        let lanes = self.store().group(GROUP).unwrap().lanes.clone();
        let lane = 1 + lanes.iter().position(|lane| lane == topic).unwrap() as u16;
        let mut held = Vec::new();
        for queue in [self.queue(&names::retry_topic(GROUP), lane), self.queue(topic, 0)] {
            let terms = Terms {
                group: GROUP.into(),
                queue,
                client: client.into(),
                connection: 0,
                invisible,
            };
            if held.len() < count {
                held.extend(self.lease_from(terms, count - held.len()));
            }
        }
        held
    }

    pub fn lease_from(&mut self, terms: Terms, count: usize) -> Vec<Held> {
        let (queue, next) =
            (terms.queue, self.ledger(terms.queue).next.max(self.floor(terms.queue)));
        let seen = next..self.store().offsets(queue).end.min(QueueOffset(next.0 + count as u64));
        let wanted = (seen.start.0..seen.end.0).map(QueueOffset).collect();
        let granted = match self.apply(LeaseAgain { terms: terms.clone(), count }).unwrap() {
            None => self.apply(Lease { terms, seen, wanted, passed_over: vec![] }).unwrap(),
            again => again,
        };
        let Some(granted) = granted else { return Vec::new() };
        let mut reader = self.store().reader();
        let held = granted.messages.into_iter().map(|(offset, failures)| {
            let position = reader.entry(queue, offset).unwrap().unwrap().position;
            let record = reader.record(position).unwrap().unwrap();
            let body = reader.original(record.content).unwrap().message.body.to_vec();
            Held {
                body: String::from_utf8(body).unwrap(),
                attempt: record.redeliveries + failures + 1,
                receipt: Receipt { queue, offset, serial: granted.serial, position },
            }
        });
        held.collect()
    }

    pub fn update(&mut self, held: &Held, update: LeaseUpdate) -> Result<(), Refusal> {
        self.apply(UpdateLease { group: GROUP.into(), receipt: held.receipt, update })
    }

    pub fn acknowledge(&mut self, held: &Held) {
        self.update(held, LeaseUpdate::Acknowledge).unwrap();
    }

    /// What a receive gives once `wait` is over. It must give nothing just before.
    pub fn lease_after(&mut self, wait: Duration) -> Vec<Held> {
        self.advance(wait - MILLISECOND);
        assert_eq!(summary(&self.lease(32)), "", "too early");
        self.advance(MILLISECOND);
        self.lease(32)
    }

    pub fn ledger(&self, queue: Queue) -> Ledger {
        let group = self.store().group(GROUP).unwrap().id;
        self.store().get::<Leases>(&(group, queue)).unwrap().unwrap_or_default()
    }

    pub fn floor(&self, queue: Queue) -> QueueOffset {
        let group = self.store().group(GROUP).unwrap().id;
        self.store().get::<Offsets>(&(group, queue)).unwrap().unwrap()
    }
}
