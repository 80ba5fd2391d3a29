//! Where ledgers are kept.
//!
//! A batch reads each that it needs once, and writes it once. Between batches memory holds only the
//! time at which each next needs attention.

use std::collections::btree_map::Entry;
use std::collections::{BTreeMap, BTreeSet};

use halfmoon_protocol::{QueueOffset, Timestamp};
use halfmoon_store::tables::{self, Group, GroupMode, Hold, Leases, Ledger, Offsets};
use halfmoon_store::{GroupId, Queue, Result};

use crate::rules::{Effect, State, Stop};

/// A queue hands a group nothing new while this many of its messages are open, which bounds a ledger.
pub const MOST_OPEN: u64 = 4096;

#[derive(Default)]
pub struct Ledgers {
    /// Those that the open batch has used, and whether it has changed them.
    used: BTreeMap<(GroupId, Queue), (Ledger, bool)>,
    pub(super) deadlines: BTreeSet<(Timestamp, (GroupId, Queue))>,
}

/// What a group's consumers need to know of a queue to ask for the right thing.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Standing {
    /// The first offset that has not been handed out.
    pub next: QueueOffset,
    pub supply: Supply,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Supply {
    /// New messages can be leased.
    New,
    /// Open ones are to be leased again first.
    Returned,
    /// Nothing, until a lease ends.
    Blocked,
}

impl Supply {
    pub(super) fn of(ledger: &Ledger, group: &Group) -> Self {
        let any_is =
            |returned| ledger.runs.iter().any(|it| (it.hold == Hold::Returned) == returned);
        match () {
            () if group.config.fifo && any_is(false) => Self::Blocked,
            () if any_is(true) => Self::Returned,
            () if ledger.open() >= MOST_OPEN => Self::Blocked,
            () => Self::New,
        }
    }
}

impl Ledgers {
    pub fn next_deadline(&self) -> Timestamp {
        self.deadlines.first().map_or(Timestamp::MAX, |&(deadline, _)| deadline)
    }
}

impl State {
    fn load_ledger(&mut self, key: (GroupId, Queue)) -> Result<&mut (Ledger, bool)> {
        let used = match self.ledgers.used.entry(key) {
            Entry::Occupied(used) => used.into_mut(),
            Entry::Vacant(new) => {
                new.insert((self.store.get::<Leases>(&key)?.unwrap_or_default(), false))
            }
        };
        if used.0.runs.is_empty() {
            used.0.next = self.store.get::<Offsets>(&key)?.unwrap_or_default();
        }
        Ok(used)
    }

    pub(super) fn ledger(&mut self, group: &Group, queue: Queue) -> Result<&Ledger> {
        Ok(&self.load_ledger((group.id, queue))?.0)
    }

    /// Changes a ledger, and keeps the group's offset and the deadlines in step with it. Gives the
    /// floor as it was and as it is.
    fn rewrite_ledger(
        &mut self,
        group: &Group,
        queue: Queue,
        change: impl FnOnce(&mut Ledger),
    ) -> Result<(QueueOffset, QueueOffset)> {
        let key = (group.id, queue);
        let (ledger, is_changed) = self.load_ledger(key)?;
        let (old_floor, old_deadline) = (ledger.floor(), ledger.deadline());
        change(ledger);
        *is_changed = true;
        let (floor, deadline) = (ledger.floor(), ledger.deadline());
        if deadline != old_deadline {
            old_deadline.inspect(|&old| _ = self.ledgers.deadlines.remove(&(old, key)));
            self.ledgers.deadlines.extend(deadline.map(|deadline| (deadline, key)));
        }
        if floor != old_floor {
            self.store.put::<Offsets>(&key, &floor);
        }
        Ok((old_floor, floor))
    }

    /// Changes a ledger. What its floor passes counts as consumed.
    pub(super) fn edit_ledger(
        &mut self,
        group: &Group,
        queue: Queue,
        change: impl FnOnce(&mut Ledger),
    ) -> std::result::Result<(), Stop> {
        let (from, to) = self.rewrite_ledger(group, queue, change)?;
        if from < to { self.close_consumed(&group.name, queue, from..to) } else { Ok(()) }
    }

    /// Puts a group at `offset`, and voids its leases in that queue.
    pub(in crate::rules) fn place_group(
        &mut self,
        group: &Group,
        queue: Queue,
        offset: QueueOffset,
    ) -> Result<()> {
        if group.mode == Some(GroupMode::Leases) {
            self.rewrite_ledger(group, queue, |it| (it.runs, it.next) = (Vec::new(), offset))?;
        }
        self.store.put::<Offsets>(&(group.id, queue), &offset);
        Ok(())
    }

    /// Whether `group` is done with the message at `offset`, however it consumes.
    pub(in crate::rules) fn has_consumed(
        &mut self,
        group: &Group,
        queue: Queue,
        offset: QueueOffset,
    ) -> Result<bool> {
        Ok(match group.mode {
            Some(GroupMode::Leases) => self.ledger(group, queue)?.is_done(offset),
            _ => self.store.get::<Offsets>(&(group.id, queue))?.is_some_and(|next| offset < next),
        })
    }

    /// The queues in which `group` may have something open.
    pub(super) fn queues_with_ledgers(&self, group: &Group) -> Result<BTreeSet<Queue>> {
        let stored = self.store.scan::<Leases>(tables::under(group.id), usize::MAX)?;
        let used = self.ledgers.used.range(tables::under(group.id)).map(|(&key, _)| key);
        Ok(stored.into_iter().map(|(key, _)| key).chain(used).map(|(_, queue)| queue).collect())
    }

    pub(in crate::rules) fn write_ledgers(&mut self) {
        for (key @ (id, queue), (ledger, is_changed)) in std::mem::take(&mut self.ledgers.used) {
            let Some(group) = self.store.catalog().groups.numbered(id) else { continue };
            let standing = Standing { next: ledger.next, supply: Supply::of(&ledger, group) };
            self.effects.push(Effect::Standing { group: id, queue, standing });
            if is_changed {
                self.store.put::<Leases>(&key, &ledger);
            }
        }
    }

    pub(in crate::rules) fn recover_ledgers(&mut self) -> Result<()> {
        for row in self.store.store().scan::<Leases>(tables::all()) {
            let (key, ledger) = row?;
            self.ledgers.deadlines.extend(ledger.deadline().map(|deadline| (deadline, key)));
        }
        Ok(())
    }
}
