//! How a lease goes on or ends: by its consumer's word, by its consumer's leaving, or by time.

use std::time::Duration;

use halfmoon_protocol::{Name, Position, QueueOffset, Timestamp};
use halfmoon_store::tables::{DeadReason, Group, Hold, Run};
use halfmoon_store::{Happening, Queue};
use serde::{Deserialize, Serialize};

use super::Receipt;
use super::granting::{LONGEST_INVISIBLE, holder_of};
use crate::rules::retries::{Unhandled, ladder_step, redelivery_limit};
use crate::rules::{Refusal, Rule, State, Stop};

/// No extension keeps a lease longer, so no consumer holds its group's offset back for ever.
const LONGEST_LEASE: Duration = Duration::from_secs(24 * 3600);
/// So that sends get their turn while many leases run out together.
const LAPSES_PER_TICK: usize = 256;
/// The time that acknowledgements get which a consumer sent as it left.
const GRACE_AFTER_LEAVING: Duration = Duration::from_secs(1);
/// The time that consumers get to come back after a restart, and say what they have done.
const GRACE_AFTER_RESTART: Duration = Duration::from_secs(60);

/// A consumer's word on a message that it has leased.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct UpdateLease {
    pub group: Name,
    pub receipt: Receipt,
    pub update: LeaseUpdate,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum LeaseUpdate {
    Acknowledge,
    /// Makes the lease end this long from now.
    Extend(Duration),
    /// Asks for the message again after this wait, or else after the group's ladder.
    Fail(Option<Duration>),
    /// Makes a dead letter of it. The consumer counts the `deliveries` that it made by itself.
    Bury {
        deliveries: u32,
    },
    /// It never reached the consumer, so this delivery does not count.
    GiveBack,
    /// Makes a dead letter of one that never reached the consumer, since its body cannot be unpacked.
    Unreadable,
}

impl LeaseUpdate {
    /// Whether the consumer has had the message, and could not deal with it.
    pub fn is_failure(self) -> bool {
        matches!(self, Self::Fail(_) | Self::Bury { .. })
    }
}

impl Rule for UpdateLease {
    type Output = ();

    fn apply(self, state: &mut State) -> Result<(), Stop> {
        let Receipt { queue, offset, serial, .. } = self.receipt;
        let group = state.group(&self.group).map_err(|_| Refusal::LeaseOver)?;
        // Anyone can make a receipt up, which must leave no trace.
        let topic = state.store.catalog().topics.numbered(queue.topic);
        topic.and_then(|topic| topic.queue(queue.id)).ok_or(Refusal::LeaseOver)?;
        let run = state.ledger(&group, queue)?.run_of(offset).filter(|run| run.serial == serial);
        let run = run.filter(|run| matches!(run.hold, Hold::Leased { .. } | Hold::Forsaken { .. }));
        let Some(&Run { hold, failures, .. }) = run else {
            // Repeating an acknowledgement succeeds, but only if the message will not come again.
            let is_repeat = self.update == LeaseUpdate::Acknowledge
                && state.has_consumed(&group, queue, offset)?
                && state.unhandled_at(&group, queue, offset)?.is_some();
            return if is_repeat { Ok(()) } else { Err(Refusal::LeaseOver.into()) };
        };
        let open = Open { group: &group, queue, offset, failures };
        match self.update {
            LeaseUpdate::Acknowledge => state.close(&open),
            LeaseUpdate::Extend(time) => {
                let Hold::Leased { since, holder, .. } = hold else { return Ok(()) };
                let until = (state.now + time.min(LONGEST_INVISIBLE)).min(since + LONGEST_LEASE);
                state.set_hold(&open, Hold::Leased { since, until, holder })
            }
            LeaseUpdate::Fail(wait) => state.fail(&open, wait.map(|it| it.min(LONGEST_INVISIBLE))),
            LeaseUpdate::Bury { deliveries } => {
                if let Some(failed) = state.unhandled_at(&group, queue, offset)? {
                    let deliveries = open.deliveries(&failed).max(deliveries);
                    state.bury(&failed, deliveries, DeadReason::RetriesExhausted);
                }
                state.close(&open)
            }
            LeaseUpdate::Unreadable => {
                if let Some(unread) = state.unhandled_at(&group, queue, offset)? {
                    state.bury(&unread, open.deliveries(&unread) - 1, DeadReason::UnreadableBody);
                }
                state.close(&open)
            }
            LeaseUpdate::GiveBack => state.set_hold(&open, Hold::Returned),
        }
    }

    fn reads(&self) -> Option<Position> {
        let reads = self.update.is_failure() || self.update == LeaseUpdate::Unreadable;
        reads.then_some(self.receipt.position)
    }
}

/// Ends the leases that last while a consumer is connected, after a moment's grace.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum ReleaseLeases {
    /// This connection of a member is lost. Its leases count as failures, since a message may be what
    /// ended it. Those that the client has taken on another connection stay.
    Lost { group: Name, client: Name, connection: u32 },
    /// This client has left the group in good order, so nothing that it holds counts as failed.
    Left { group: Name, client: Name },
    /// The broker has started, and knows of no connection.
    All,
}

impl ReleaseLeases {
    /// What becomes of `hold`, if this is about its holder.
    fn shorten(&self, hold: Hold, now: Timestamp) -> Option<Hold> {
        let Hold::Leased { since, until, holder: Some(holder) } = hold else { return None };
        let within =
            |grace| Hold::Leased { since, until: until.min(now + grace), holder: Some(holder) };
        match self {
            Self::Lost { client, connection, .. } => {
                (holder == holder_of(client, *connection)).then(|| within(GRACE_AFTER_LEAVING))
            }
            Self::Left { client, .. } => (holder == holder_of(client, holder as u32))
                .then(|| Hold::Forsaken { until: until.min(now + GRACE_AFTER_LEAVING) }),
            Self::All => Some(within(GRACE_AFTER_RESTART)),
        }
    }
}

impl Rule for ReleaseLeases {
    type Output = ();

    fn apply(self, state: &mut State) -> Result<(), Stop> {
        let only = match &self {
            Self::Lost { group, .. } | Self::Left { group, .. } => Some(state.group(group)?.id),
            Self::All => None,
        };
        let (now, keys) = (state.now, state.ledgers.deadlines.iter().map(|&(_, key)| key));
        let keys: Vec<_> = keys.filter(|key| only.is_none_or(|id| id == key.0)).collect();
        for (id, queue) in keys {
            let Some(group) = state.store.catalog().groups.numbered(id).cloned() else { continue };
            state.edit_ledger(&group, queue, |ledger| {
                for run in &mut ledger.runs {
                    run.hold = self.shorten(run.hold, now).unwrap_or(run.hold);
                }
            })?;
        }
        Ok(())
    }
}

/// A message that is in a ledger's runs.
#[derive(Clone, Copy)]
struct Open<'a> {
    group: &'a Group,
    queue: Queue,
    offset: QueueOffset,
    failures: u32,
}

impl Open<'_> {
    /// How often the group has been given it, this time included.
    fn deliveries(&self, message: &Unhandled) -> u32 {
        message.redeliveries.saturating_add(self.failures).saturating_add(1)
    }
}

impl State {
    /// The delivery at `offset`, unless it is gone, or a failure of it would add nothing.
    pub(super) fn unhandled_at(
        &mut self,
        group: &Group,
        queue: Queue,
        offset: QueueOffset,
    ) -> Result<Option<Unhandled>, Stop> {
        let has_topic = self.store.catalog().topics.numbered(queue.topic).is_some();
        let Some(entry) = self.store.entry(queue, offset)?.filter(|_| has_topic) else {
            return Ok(None);
        };
        match self.unhandled_delivery(&group.name, entry.position) {
            Err(Stop::Refused(_)) => Ok(None),
            found => found,
        }
    }

    fn close(&mut self, open: &Open<'_>) -> Result<(), Stop> {
        self.edit_ledger(open.group, open.queue, |ledger| {
            ledger.isolate(open.offset).map(|index| ledger.runs.remove(index));
        })
    }

    fn set_hold(&mut self, open: &Open<'_>, hold: Hold) -> Result<(), Stop> {
        self.edit_ledger(open.group, open.queue, |ledger| {
            if let Some(index) = ledger.isolate(open.offset) {
                (ledger.runs[index].hold, ledger.runs[index].failures) = (hold, open.failures);
            }
        })
    }

    fn fail(&mut self, open: &Open<'_>, wait: Option<Duration>) -> Result<(), Stop> {
        let group = open.group;
        let Some(failed) = self.unhandled_at(group, open.queue, open.offset)? else {
            return self.close(open);
        };
        let delivery = open.deliveries(&failed);
        let wait = wait.unwrap_or_else(|| ladder_step(&self.policy, &group.config, delivery));
        if delivery > redelivery_limit(&group.config, None) {
            self.bury(&failed, delivery, DeadReason::RetriesExhausted);
        } else if group.config.fifo {
            self.note(failed.first, Happening::RetriedInPlace { group: group.id, delivery });
            let until = self.now + wait;
            let hold = if until > self.now { Hold::Resting { until } } else { Hold::Returned };
            return self.set_hold(&Open { failures: open.failures + 1, ..*open }, hold);
        } else {
            self.retry_after(&failed, delivery, wait)?;
        }
        self.close(open)
    }

    /// Ends the holds whose time is over. A lease that runs out is a failure, and was its own wait.
    pub(in crate::rules) fn lapse_leases(&mut self) -> Result<(), Stop> {
        let mut lapsed = 0;
        while lapsed < LAPSES_PER_TICK {
            let first = self.ledgers.deadlines.first().copied();
            let Some((deadline, (id, queue))) = first.filter(|&(at, _)| at <= self.now) else {
                break;
            };
            let group = self.store.catalog().groups.numbered(id).cloned();
            // A deleted group's deadlines do not count, since a restart would have forgotten them.
            let Some(group) = group else {
                self.ledgers.deadlines.pop_first();
                continue;
            };
            self.lapse_one(&group, queue, deadline)?;
            lapsed += 1;
        }
        Ok(())
    }

    fn lapse_one(&mut self, group: &Group, queue: Queue, deadline: Timestamp) -> Result<(), Stop> {
        let runs = &self.ledger(group, queue)?.runs;
        let Some(run) = runs.iter().find(|run| run.hold.end() == Some(deadline)) else {
            self.ledgers.deadlines.pop_first();
            return Ok(());
        };
        let open = Open { group, queue, offset: run.offsets.start, failures: run.failures };
        match run.hold {
            Hold::Leased { .. } => self.fail(&open, Some(Duration::ZERO)),
            Hold::Resting { .. } | Hold::Forsaken { .. } | Hold::Returned => {
                self.set_hold(&open, Hold::Returned)
            }
        }
    }
}
