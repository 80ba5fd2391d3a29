//! Counts of unsettled transactions, scheduled messages and open dead letters, so that nobody has
//! to scan for them.
//!
//! Rules note what they change, and each count is written once, with the batch. A transaction that
//! ends while it is young never gets here.

use std::collections::BTreeMap;

use halfmoon_protocol::{Name, Position};
use halfmoon_store::tables::{
    DeadLetterCount, DeadLetterCounts, DeadLetters, PendingCount, PendingCounts, TransactionCount,
    TransactionCounts,
};
use halfmoon_store::{GroupId, Queue, Result};

use super::State;

/// What the open batch adds to the counts.
#[derive(Default)]
pub(super) struct CountChanges {
    transactions: BTreeMap<Name, TransactionChange>,
    /// With the lowest first position among the letters concerned.
    dead_letters: BTreeMap<GroupId, (i64, Position)>,
    pending: BTreeMap<Queue, PendingChange>,
}

#[derive(Default)]
pub(super) struct PendingChange {
    pub scheduled: i64,
    pub unsettled: i64,
}

#[derive(Default)]
pub(super) struct TransactionChange {
    pub open: i64,
    pub checked: i64,
    pub parked: i64,
    pub conflicts: i64,
}

impl CountChanges {
    pub fn transactions(&mut self, producer_group: &Name) -> &mut TransactionChange {
        self.transactions.entry(producer_group.clone()).or_default()
    }

    pub fn pending(&mut self, queue: Queue) -> &mut PendingChange {
        self.pending.entry(queue).or_default()
    }

    pub fn add_dead_letters(&mut self, group: GroupId, first: Position, added: i64) {
        let (sum, lowest) = self.dead_letters.entry(group).or_insert((0, first));
        (*sum, *lowest) = (*sum + added, first.min(*lowest));
    }
}

impl State {
    pub(super) fn write_counts(&mut self) -> Result<()> {
        let CountChanges { transactions, dead_letters, pending } = std::mem::take(&mut self.counts);
        for (queue, change) in pending {
            let was = self.store.get::<PendingCounts>(&queue)?.unwrap_or_default();
            let count = PendingCount {
                scheduled: was.scheduled.saturating_add_signed(change.scheduled),
                unsettled: was.unsettled.saturating_add_signed(change.unsettled),
            };
            match self.has_topic(queue.topic) && count != PendingCount::default() {
                true => self.store.put::<PendingCounts>(&queue, &count),
                false => self.store.delete::<PendingCounts>(&queue),
            }
        }
        for (group, change) in transactions {
            let was = self.store.get::<TransactionCounts>(&group)?.unwrap_or_default();
            let count = TransactionCount {
                open: was.open.saturating_add_signed(change.open),
                checked: was.checked.saturating_add_signed(change.checked),
                parked: was.parked.saturating_add_signed(change.parked),
                conflicts: was.conflicts.saturating_add_signed(change.conflicts),
            };
            match count == TransactionCount::default() {
                true => self.store.delete::<TransactionCounts>(&group),
                false => self.store.put::<TransactionCounts>(&group, &count),
            }
        }
        for (group, (added, lowest)) in dead_letters {
            let was = self.store.get::<DeadLetterCounts>(&group)?;
            let open = was.map_or(0, |was| was.open).saturating_add_signed(added);
            let from = was.map_or(lowest, |was| was.first.min(lowest));
            let rest = (group, from)..=(group, Position(u64::MAX));
            let first =
                if open > 0 { self.store.scan::<DeadLetters>(rest, 1)?.pop() } else { None };
            match first {
                Some(((_, first), _)) => {
                    self.store.put::<DeadLetterCounts>(&group, &DeadLetterCount { open, first });
                }
                None => self.store.delete::<DeadLetterCounts>(&group),
            }
        }
        Ok(())
    }
}
