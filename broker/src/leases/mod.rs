//! Consuming by lease, for any front end: receiving, and what a consumer then says of each message.
//!
//! A receive reads and filters its messages by itself, and then asks the [rules](crate::rules) for
//! them. Its reply leaves once the lease is durable.

mod members;
mod queues;
mod receive;
#[cfg(test)]
pub mod tests;
mod undelivered;

use std::time::Duration;

use futures_util::TryFutureExt;
use halfmoon_protocol::filter::FilterError;
use halfmoon_protocol::{Name, QueueId, names};

pub use self::members::{Departure, Lessee};
pub use self::queues::Queues;
use crate::broker::{Broker, Failure};
use crate::reads::Delivery;
pub use crate::rules::{Invisible, LeaseUpdate, Receipt};
use crate::rules::{Refusal, UpdateLease, ladder_step, redelivery_limit};

/// The most waits that a consumer is told of. The last repeats.
const MOST_BACKOFF_STEPS: u32 = 64;

/// What a consumer asks for.
#[derive(Clone, Debug)]
pub struct Receive {
    pub group: Name,
    pub topic: Name,
    /// `None` takes any. The topic's retries come either way.
    pub queue: Option<QueueId>,
    /// `TAG`, which is the default, or `SQL92`.
    pub filter_type: Option<Name>,
    pub filter: String,
    pub count: usize,
    pub invisible: Invisible,
    /// How long to wait for a first message.
    pub wait: Duration,
    /// A consumer that repeats this has not got the last reply, whose messages then come again.
    pub attempt: Option<Name>,
}

#[derive(Clone, Debug)]
pub struct Leased {
    /// Its queue may be one of the group's retry topic.
    pub delivery: Delivery,
    pub receipt: Receipt,
    /// Which delivery to the group this is, from 1.
    pub attempt: u32,
}

/// How a group's consumers are to behave.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct LeaseTerms {
    pub fifo: bool,
    /// The deliveries before a dead letter.
    pub max_attempts: u32,
    /// The wait after each failure. Never empty.
    pub backoff: Vec<Duration>,
}

#[derive(Debug, thiserror::Error)]
pub enum LeaseError {
    #[error(transparent)]
    Failed(#[from] Failure),
    #[error(transparent)]
    Filter(#[from] FilterError),
    #[error("the group {0} is paused; enable its consumption")]
    Paused(Name),
    #[error("the topic {0} is closed to consumers; give it read permission")]
    NotReadable(Name),
    #[error(
        "the group {0} has Remoting consumers online, and uses one protocol at a time; \
         stop them, or use another group"
    )]
    OtherProtocol(Name),
    #[error("a client can be in {0} groups; use another client")]
    InTooManyGroups(usize),
}

impl From<Refusal> for LeaseError {
    fn from(refusal: Refusal) -> Self {
        Self::Failed(refusal.into())
    }
}

impl Broker {
    /// Queues a consumer's word on a message at once, and ends when that is durable.
    pub fn update_lease(
        &self,
        group: Name,
        receipt: Receipt,
        update: LeaseUpdate,
    ) -> impl Future<Output = Result<(), Failure>> + use<> {
        let topic = receipt.queue.topic;
        if update.is_failure()
            && self.store.group(&group).is_some()
            && self.store.catalog().topics.numbered(topic).is_some()
        {
            self.traffic.count_failure(topic, group.clone());
        }
        self.apply(UpdateLease { group, receipt, update }.into()).map_ok(drop)
    }

    /// Whether `receipt` names a message of `topic`, or a retry of one for `group`.
    pub fn is_receipt_for(&self, receipt: &Receipt, group: &str, topic: &str) -> bool {
        let is_in =
            |name: &str| self.store.topic(name).is_some_and(|it| it.id == receipt.queue.topic);
        let lane = || self.store.group(group)?.lanes.iter().position(|lane| lane == topic);
        is_in(topic)
            || is_in(&names::retry_topic(group))
                && lane().is_some_and(|lane| lane + 1 == usize::from(receipt.queue.id.0))
    }

    /// The terms of `group`, or the defaults if there is none yet.
    pub fn lease_terms(&self, group: &str) -> LeaseTerms {
        let config = self.store.group(group).map(|group| group.config.clone()).unwrap_or_default();
        let (policy, limit) = (self.tuning.policy(), redelivery_limit(&config, None));
        let steps = 1..=limit.clamp(1, MOST_BACKOFF_STEPS);
        let backoff = steps.map(|number| ladder_step(&policy, &config, number)).collect();
        LeaseTerms { fifo: config.fifo, max_attempts: limit.saturating_add(1), backoff }
    }
}
