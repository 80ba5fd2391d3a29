//! Retries: a message that a group failed on comes back to it, after a wait that grows, until its
//! budget is spent and it becomes a dead letter.
//!
//! Clients reuse message ids, so here a message is its first position. A redelivery is a small
//! record that refers to it.

use std::sync::Arc;
use std::time::Duration;

use halfmoon_protocol::filter::TagHash;
use halfmoon_protocol::{Message, Name, Position, Timestamp, names};
use halfmoon_store::tables::{Attempts, DeadLetters, DeadReason, Group, GroupConfig};
use halfmoon_store::{Content, Happening, Queue};
use serde::{Deserialize, Serialize};

use super::{Refusal, Rule, State, Stop, Stored};
use crate::Policy;

/// The redeliveries that a message gets unless its group or its consumer says otherwise.
pub const DEFAULT_MAX_REDELIVERIES: u32 = 16;
/// The delay level of the first redelivery.
const FIRST_RETRY_LEVEL: u32 = 3;

/// Says that `group` failed on the record at `position`.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct ReportFailure {
    pub group: Name,
    pub position: Position,
    pub backoff: Backoff,
    /// The consumer's own limit.
    pub max_redeliveries: Option<u32>,
}

/// When a consumer wants a message again.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Backoff {
    Ladder,
    Level(u32),
    Never,
}

impl Rule for ReportFailure {
    type Output = ();

    fn apply(self, state: &mut State) -> Result<(), Stop> {
        let Some(failed) = state.unhandled_delivery(&self.group, self.position)? else {
            return Ok(());
        };
        let (group, deliveries) = (&failed.group, failed.redeliveries.saturating_add(1));
        let wait = match self.backoff {
            Backoff::Never => Err(DeadReason::GivenUp),
            _ if deliveries > redelivery_limit(&group.config, self.max_redeliveries) => {
                Err(DeadReason::RetriesExhausted)
            }
            Backoff::Level(level) => Ok(state.policy.delay(level)),
            Backoff::Ladder => Ok(ladder_step(&state.policy, &group.config, deliveries)),
        };
        match wait {
            Ok(wait) => state.retry_after(&failed, deliveries, wait)?,
            Err(reason) => state.bury(&failed, deliveries, reason),
        }
        Ok(())
    }

    fn reads(&self) -> Option<Position> {
        Some(self.position)
    }
}

/// A consumer's own copy of a failed message, sent to its group's retry topic. Ordered consumers
/// do this when they give up, and the others when a failure report did not get through. It is always
/// stored, since nothing reliable says which message it is a copy of.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct SendForRetry {
    pub group: Name,
    pub message: Message,
    /// Which redelivery this would be.
    pub redeliveries: u32,
    pub max_redeliveries: Option<u32>,
    /// Whether the consumer asked for a wait, and of which level.
    pub level: Option<u32>,
}

impl Rule for SendForRetry {
    type Output = Stored;

    fn apply(self, state: &mut State) -> Result<Stored, Stop> {
        let group = state.group_or_new(&self.group)?;
        let limit = redelivery_limit(&group.config, self.max_redeliveries);
        // Older ordered consumers do not count the delivery that they are giving up on.
        let is_spent = self.redeliveries > limit
            || (self.redeliveries == limit && state.holds_a_lock(&group)?);
        if is_spent {
            return Ok(state.bury_copy(&group, self.message, self.redeliveries));
        }
        let wait = self.level.map(|level| match group.config.retry_ladder.is_empty() {
            true => state.policy.delay(level),
            false => ladder_step(&state.policy, &group.config, self.redeliveries),
        });
        let queue = state.retry_queue(&group);
        let due = wait.map(|wait| state.now + wait);
        Ok(state.store_message(self.message, queue, self.redeliveries, due))
    }
}

/// The group's limit comes first, because clients send their own even when nobody has set it.
pub fn redelivery_limit(group: &GroupConfig, consumers_limit: Option<u32>) -> u32 {
    group.max_redeliveries.or(consumers_limit).unwrap_or(DEFAULT_MAX_REDELIVERIES)
}

/// The wait before redelivery `number`, counted from 1.
pub fn ladder_step(policy: &Policy, group: &GroupConfig, number: u32) -> Duration {
    let own = group.retry_ladder.iter().take(number.max(1) as usize).next_back();
    own.copied().unwrap_or_else(|| policy.delay(number.saturating_add(FIRST_RETRY_LEVEL - 1)))
}

/// A record that a group was given and did not deal with.
pub(super) struct Unhandled {
    pub group: Arc<Group>,
    /// Its message's first position.
    pub first: Position,
    /// Where the group met it.
    pub queue: Queue,
    pub tag: TagHash,
    pub redeliveries: u32,
}

impl State {
    /// The delivery at `position`, unless the group will get its message again anyway or has it as
    /// an open dead letter. Reports repeat whenever a delivery does, and must not multiply retries.
    pub(super) fn unhandled_delivery(
        &mut self,
        group: &Name,
        position: Position,
    ) -> Result<Option<Unhandled>, Stop> {
        let record = self.store.record(position)?;
        let record = record.ok_or_else(|| self.absence(position, Refusal::NoSuchDelivery))?;
        let first = match &record.content {
            Content::Redelivery(first) => *first,
            Content::Original(original) => {
                // Otherwise a report could deliver what was rolled back, recalled or not yet due.
                let was_held_back = original.half.is_some() || original.due.is_some();
                if was_held_back && self.placement(position)?.is_none() {
                    return Err(Refusal::NoSuchDelivery(position).into());
                }
                position
            }
        };
        let group = self.group_or_new(group)?;
        if self.store.get::<DeadLetters>(&(group.id, first))?.is_some() {
            return Ok(None);
        }
        if let Some(latest) = self.store.get::<Attempts>(&(first, group.id))?
            && latest > position
            && self.is_still_to_come(&group, latest)?
        {
            return Ok(None);
        }
        let (queue, redeliveries) = (record.queue, record.redeliveries);
        let tag = TagHash::of(self.store.original(record.content)?.message.tag());
        Ok(Some(Unhandled { group, first, queue, tag, redeliveries }))
    }

    /// Whether the redelivery at `position` is waiting for its timer, or for the group to consume it.
    fn is_still_to_come(&mut self, group: &Group, position: Position) -> Result<bool, Stop> {
        let retries = self.retry_queue(group).topic;
        let queue = self.store.record(position)?.map(|record| record.queue);
        let Some(queue) = queue.filter(|queue| queue.topic == retries) else {
            return Ok(false); // The retry topic has been deleted since.
        };
        let Some(offset) = self.placement(position)? else { return Ok(true) };
        // Its group may have been offline for so long that it expired unconsumed.
        let is_queued = offset >= self.store.offsets(queue).start;
        Ok(is_queued && !self.has_consumed(group, queue, offset)?)
    }

    /// Gives a message that has had this many `deliveries` to its group again, after a `wait`.
    pub(super) fn retry_after(
        &mut self,
        failed: &Unhandled,
        deliveries: u32,
        wait: Duration,
    ) -> Result<(), Stop> {
        let due = Some(self.now + wait);
        let retry = self.redeliver(failed, deliveries, due)?;
        self.note(failed.first, Happening::Retried { group: failed.group.id, retry });
        Ok(())
    }

    pub(super) fn retry_queue(&mut self, group: &Group) -> Queue {
        self.queue_of_group_topic(names::retry_topic(&group.name))
    }

    /// Gives a message to its group again, under the position that this returns.
    pub(super) fn redeliver(
        &mut self,
        message: &Unhandled,
        redeliveries: u32,
        due: Option<Timestamp>,
    ) -> Result<Position, Stop> {
        let Unhandled { ref group, first, tag, .. } = *message;
        let queue = self.queue_for_redelivery(message)?;
        let position = self.append(queue, redeliveries, Content::Redelivery(first));
        self.publish_when_due(position, queue, tag, due);
        self.store.put::<Attempts>(&(first, group.id), &position);
        Ok(position)
    }
}
