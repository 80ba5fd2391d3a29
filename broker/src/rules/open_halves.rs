//! Where open transactions are kept.
//!
//! Most end within milliseconds, so a *young* one is only in the log and in a list in memory, and
//! costs no RocksDB key. After a second it moves to the tables, where any number can wait. The store
//! remembers where the young ones begin, and a restart finds them by reading the log from there.
//! No other rule can tell the two places apart.

use std::collections::hash_map::Entry;
use std::collections::{BTreeSet, VecDeque};
use std::time::Duration;

use foldhash::HashMap;
use halfmoon_protocol::{Position, Timestamp};
use halfmoon_store::tables::{
    self, CheckDeadlines, NextStep, OpenTransaction, OpenTransactions, ParkedTransactions, Timer,
    Timers,
};
use halfmoon_store::{Event, Result};
use serde::{Deserialize, Serialize};

use super::{Effect, Rule, State, Stop};

/// Also bounds how much of the log a restart reads.
const YOUNG_FOR: Duration = Duration::from_secs(1);
/// A half is not young once this many records have followed it.
const MOST_YOUNG: u64 = 1 << 16;
/// How long a resend can join its first half.
const RESEND_WINDOW: Duration = Duration::from_secs(60);

/// Moves every young half to the tables early, so that a list which is read next has them all.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct FileYoungHalves;

impl Rule for FileYoungHalves {
    type Output = ();

    fn apply(self, state: &mut State) -> std::result::Result<(), Stop> {
        state.file_young_halves();
        Ok(())
    }
}

/// What decides where an open transaction is filed and counted.
#[derive(Clone, Copy)]
pub(super) struct Stage {
    next: NextStep,
    is_checked: bool,
}

impl Stage {
    pub fn of(open: &OpenTransaction) -> Self {
        Self { next: open.next, is_checked: open.checks > 0 }
    }
}

#[derive(Default)]
pub(super) struct OpenHalves {
    /// By position. A settled one leaves `None` until it reaches the front.
    young: VecDeque<(Position, Option<OpenTransaction>)>,
    /// When the last of those was stored.
    youngest_at: Timestamp,
    /// The open halves that a resend could join: the newest with each fingerprint, and any others.
    joinable: HashMap<u64, Position>,
    shadowed: BTreeSet<(u64, Position)>,
    /// No half before this position can be joined, for the clock has been set since.
    pub steady_from: Position,
    /// When the halves before this position are all too old to join, and can be forgotten.
    next_sweep: (Timestamp, Position),
}

impl OpenHalves {
    pub fn oldest_young(&self) -> Option<Position> {
        self.young.front().map(|&(position, _)| position)
    }

    pub fn young(&self) -> impl Iterator<Item = &OpenTransaction> {
        self.young.iter().filter_map(|(_, open)| open.as_ref())
    }

    /// When ageing next has something to do.
    pub fn next_change(&self) -> Timestamp {
        let oldest = self.young.front().and_then(|(_, open)| open.as_ref());
        let grown_up = oldest.map_or(Timestamp::MAX, |open| open.stored_at + YOUNG_FOR);
        grown_up.min(self.next_sweep.0)
    }

    fn young_index(&self, position: Position) -> Option<usize> {
        let index = self.young.binary_search_by_key(&position, |&(position, _)| position).ok()?;
        self.young[index].1.is_some().then_some(index)
    }

    fn take_young(&mut self, index: usize) -> Option<(Position, OpenTransaction)> {
        let (position, open) = self.young.get_mut(index)?;
        let taken = (*position, open.take()?);
        while let Some((_, None)) = self.young.front() {
            self.young.pop_front();
        }
        Some(taken)
    }

    fn make_joinable(&mut self, fingerprint: u64, position: Position) {
        if let Some(other) = self.joinable.insert(fingerprint, position) {
            self.joinable.insert(fingerprint, other.max(position));
            self.shadowed.insert((fingerprint, other.min(position)));
        }
    }

    fn make_unjoinable(&mut self, fingerprint: u64, position: Position) {
        if let Entry::Occupied(entry) = self.joinable.entry(fingerprint)
            && *entry.get() == position
        {
            entry.remove();
            let older = (fingerprint, Position(0))..(fingerprint, position);
            if let Some(&next) = self.shadowed.range(older).next_back() {
                self.shadowed.remove(&next);
                self.joinable.insert(fingerprint, next.1);
            }
        } else {
            self.shadowed.remove(&(fingerprint, position));
        }
    }

    pub fn forget_before(&mut self, next_position: Position) {
        (self.joinable, self.shadowed, self.next_sweep, self.youngest_at) = Default::default();
        self.steady_from = next_position;
    }
}

impl State {
    pub(super) fn open_half(&self, position: Position) -> Result<Option<OpenTransaction>> {
        match self.halves.young_index(position) {
            Some(index) => Ok(self.halves.young[index].1.clone()),
            None => self.store.get::<OpenTransactions>(&position),
        }
    }

    /// An open half, under a minute old, with the same fingerprint as `like`.
    pub(super) fn recent_half_like(
        &self,
        like: &OpenTransaction,
    ) -> Result<Option<(Position, OpenTransaction)>> {
        let Some(&position) = self.halves.joinable.get(&like.fingerprint) else { return Ok(None) };
        let open = self.open_half(position)?;
        let recent = open.filter(|open| self.now.since(open.stored_at) < RESEND_WINDOW);
        Ok(recent.map(|open| (position, open)))
    }

    /// Adds the half that was appended last.
    pub(super) fn add_open_half(&mut self, position: Position, open: OpenTransaction) {
        if position >= self.halves.steady_from {
            self.halves.make_joinable(open.fingerprint, position);
        }
        // Halves grow up in order, so after the clock has been set back this one would wait for the others.
        if open.stored_at < std::mem::replace(&mut self.halves.youngest_at, open.stored_at) {
            self.file_young_halves();
        }
        if matches!(open.next, NextStep::Check(at) if at >= open.stored_at + YOUNG_FOR) {
            self.halves.young.push_back((position, Some(open)));
            while self.halves.oldest_young().is_some_and(|it| position.0 - it.0 > MOST_YOUNG) {
                self.move_young_to_tables(0);
            }
        } else {
            self.grow_up(position, &open);
        }
    }

    /// Replaces the open transaction that `was` at another stage.
    pub(super) fn update_open_half(
        &mut self,
        position: Position,
        was: Stage,
        open: &OpenTransaction,
    ) {
        if let Some(index) = self.halves.young_index(position) {
            self.move_young_to_tables(index);
        }
        self.leave_stage(position, open, was);
        self.put_in_tables(position, open);
    }

    pub(super) fn remove_open_half(&mut self, position: Position, open: &OpenTransaction) {
        self.halves.make_unjoinable(open.fingerprint, position);
        match self.halves.young_index(position) {
            Some(index) => _ = self.halves.take_young(index),
            None => {
                self.leave_stage(position, open, Stage::of(open));
                self.store.delete::<OpenTransactions>(&position);
            }
        }
    }

    pub(super) fn age_open_halves(&mut self) {
        while let Some((_, Some(oldest))) = self.halves.young.front()
            && oldest.stored_at + YOUNG_FOR <= self.now
        {
            self.move_young_to_tables(0);
        }
        let (sweep_at, too_old) = self.halves.next_sweep;
        if sweep_at <= self.now {
            self.halves.joinable.retain(|_, position| *position >= too_old);
            self.halves.shadowed.retain(|(_, position)| *position >= too_old);
            self.halves.joinable.shrink_to_fit();
            self.halves.next_sweep = (self.now + RESEND_WINDOW, self.store.next_position());
        }
    }

    pub(super) fn file_young_halves(&mut self) {
        while self.halves.oldest_young().is_some() {
            self.move_young_to_tables(0);
        }
    }

    fn move_young_to_tables(&mut self, index: usize) {
        if let Some((position, open)) = self.halves.take_young(index) {
            self.grow_up(position, &open);
        }
    }

    fn grow_up(&mut self, position: Position, open: &OpenTransaction) {
        self.linger(position);
        self.put_in_tables(position, open);
    }

    fn put_in_tables(&mut self, position: Position, open: &OpenTransaction) {
        self.store.put::<OpenTransactions>(&position, open);
        self.count(open, Stage::of(open), 1);
        match open.next {
            NextStep::Check(at) => {
                self.store.put::<CheckDeadlines>(&(open.group.clone(), (at, position)), &());
                self.effects.push(Effect::CheckDue { group: open.group.clone(), at });
            }
            NextStep::Park(at) => self.set_timer(at, position, Timer::Park),
            NextStep::None => self.store.put::<ParkedTransactions>(&position, &()),
        }
    }

    fn leave_stage(&mut self, position: Position, open: &OpenTransaction, stage: Stage) {
        self.count(open, stage, -1);
        match stage.next {
            NextStep::Check(at) => {
                self.store.delete::<CheckDeadlines>(&(open.group.clone(), (at, position)));
            }
            NextStep::Park(at) => self.store.delete::<Timers>(&(at, position)),
            NextStep::None => self.store.delete::<ParkedTransactions>(&position),
        }
    }

    fn count(&mut self, open: &OpenTransaction, stage: Stage, added: i64) {
        self.counts.pending(open.queue).unsettled += added;
        let change = self.counts.transactions(&open.group);
        if stage.next == NextStep::None {
            change.parked += added;
        } else {
            change.open += added;
            change.checked += added * i64::from(stage.is_checked);
        }
    }

    pub(super) fn recover_open_halves(&mut self, steady_from: Position) -> Result<()> {
        self.halves.steady_from = steady_from;
        let store = self.store().clone();
        for row in store.scan_backwards::<OpenTransactions>(tables::all()) {
            let (position, open) = row?;
            if position < steady_from || open.stored_at + RESEND_WINDOW <= self.now {
                break;
            }
            self.halves.make_joinable(open.fingerprint, position);
        }
        for record in store.reader().records_from(self.store.young_from()) {
            let (position, record) = record?;
            let Ok(open) = self.open_transaction(&record) else { continue };
            let is_decided = Event::verdict(&store.history(position)?).is_some();
            if !is_decided && store.get::<OpenTransactions>(&position)?.is_none() {
                self.add_open_half(position, open);
            }
        }
        Ok(())
    }
}
