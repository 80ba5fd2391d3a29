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
        let Some(&Run { hold: Hold::Leased { since, holder, .. }, failures, .. }) = run else {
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
            LeaseUpdate::GiveBack => state.set_hold(&open, Hold::Returned),
        }
    }

    fn reads(&self) -> Option<Position> {
        let is_failure = matches!(self.update, LeaseUpdate::Fail(_) | LeaseUpdate::Bury { .. });
        is_failure.then_some(self.receipt.position)
    }
}

/// Ends the leases that last while a consumer is connected, after a moment's grace. They count as
/// failures, since a message may be what ended its consumer.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum ReleaseLeases {
    /// This client has gone from this group.
    Of { group: Name, client: Name },
    /// The broker has started, and knows of no connection.
    All,
}

impl Rule for ReleaseLeases {
    type Output = ();

    fn apply(self, state: &mut State) -> Result<(), Stop> {
        let (only, end) = match self {
            Self::Of { group, client } => {
                (Some((state.group(&group)?.id, holder_of(&client))), GRACE_AFTER_LEAVING)
            }
            Self::All => (None, GRACE_AFTER_RESTART),
        };
        let end = state.now + end;
        let keys = state.ledgers.deadlines.iter().map(|&(_, key)| key);
        let keys: Vec<_> = keys.filter(|key| only.is_none_or(|(id, _)| id == key.0)).collect();
        for (id, queue) in keys {
            let Some(group) = state.store.catalog().groups.numbered(id).cloned() else { continue };
            state.edit_ledger(&group, queue, |ledger| {
                for run in &mut ledger.runs {
                    if let Hold::Leased { until, holder: Some(holder), .. } = &mut run.hold
                        && only.is_none_or(|(_, gone)| gone == *holder)
                    {
                        *until = end.min(*until);
                    }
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
            Hold::Resting { .. } | Hold::Returned => self.set_hold(&open, Hold::Returned),
        }
    }
}
