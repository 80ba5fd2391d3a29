//! Comparing what the store shows with the model, once a batch is durable.

use std::collections::{BTreeMap, BTreeSet};

use halfmoon_protocol::{Position, QueueId, QueueOffset, names};
use halfmoon_store::tables::{
    self, CheckDeadlines, Conflicts, DeadLetterCounts, DeadLetters, Hold, Leases, Offsets,
    ParkedTransactions, Row, Sweeps, Table, Timer, Timers,
};
use halfmoon_store::{Queue, Store};

use crate::model::{DeliveryId, GROUPS, MessageId, Model, Place, Stage, Transaction};
use crate::steps::{GROUP_NAMES, TOPIC_NAMES, body};

/// The broker's queue for `place`, once it has one.
pub fn queue_of(store: &Store, place: Place) -> Option<Queue> {
    let (topic, id) = match place {
        Place::Topic(topic, id) => (TOPIC_NAMES[topic].into(), id),
        Place::Dead(group) => (names::dead_letter_topic(GROUP_NAMES[group]), 0),
        Place::Retries(group, lane) => {
            (names::retry_topic(GROUP_NAMES[group]), lane.map_or(0, |topic| topic as u16 + 1))
        }
    };
    store.topic(&topic)?.queue(QueueId(id))
}

pub struct Audit<'a> {
    pub store: &'a Store,
    pub model: &'a Model,
    /// Where the broker has said that each delivery is. The audit adds those that it finds.
    pub positions: &'a mut BTreeMap<DeliveryId, Position>,
}

impl Audit<'_> {
    /// Messages that were in their queues `before` are not read again.
    pub fn run(mut self, before: Option<&Model>) {
        for &place in self.model.queues.keys() {
            self.queue(place, before.map_or(0, |before| before.end(place)));
        }
        self.transactions();
        (0..GROUPS).for_each(|group| self.group(group));

        let timers = self
            .rows::<Timers>(tables::all())
            .filter(|(_, it)| matches!(it, Timer::Publish { .. }));
        let (times, positions): (Vec<_>, Vec<_>) = timers.map(|(key, _)| key).unzip();
        assert_eq!(times, Vec::from_iter(self.model.scheduled.iter().map(|it| it.0)), "timers");
        if before.is_none() {
            self.model.scheduled.iter().zip(positions).for_each(|(it, at)| self.record(it.1, at));
        }
        let sweep = self.store.get::<Sweeps>(&()).unwrap().unwrap_or_default();
        assert_eq!(sweep.lost_by_groups + sweep.lost_unread, self.model.lost, "counted losses");
    }

    fn rows<T: Table>(
        &self,
        range: std::ops::RangeInclusive<T::Key>,
    ) -> impl Iterator<Item = Row<T>> {
        self.store.scan::<T>(range).map(Result::unwrap)
    }

    fn first_position(&self, message: MessageId) -> Position {
        self.positions[&self.model.messages[message].original]
    }

    fn queue(&mut self, place: Place, from: u64) {
        let (expected, queue) = (&self.model.queues[&place], queue_of(self.store, place));
        let offsets = queue.map(|queue| self.store.offsets(queue)).unwrap_or_default();
        assert_eq!(
            offsets.start.0..offsets.end.0,
            expected.start..self.model.end(place),
            "{place:?}"
        );
        let unread = QueueOffset(from).max(offsets.start)..offsets.end;
        let Some(queue) = queue.filter(|_| !unread.is_empty()) else { return };
        let deliveries = &expected.entries[unread.start.0 as usize..];
        let entries = self.store.reader().entries(queue, unread).unwrap();
        assert_eq!(entries.len(), deliveries.len(), "{place:?} has a gap");
        for (entry, &id) in entries.iter().zip(deliveries) {
            let position = *self.positions.entry(id).or_insert(entry.position);
            assert_eq!(entry.position, position, "{:?}", self.model.deliveries[id]);
            self.record(id, position);
        }
    }

    fn record(&self, id: DeliveryId, position: Position) {
        let (expected, mut reader) = (&self.model.deliveries[id], self.store.reader());
        let record =
            reader.record(position).unwrap().unwrap_or_else(|| panic!("{expected:?} is gone"));
        let (redeliveries, message) =
            (record.redeliveries, reader.original(record.content).unwrap().message);
        let body = body(self.model.messages[expected.message].content);
        assert_eq!(
            (redeliveries, &*message.body),
            (expected.redeliveries, body.as_bytes()),
            "{expected:?}"
        );
    }

    fn transactions(&self) {
        let halves = |are: &dyn Fn(&Transaction) -> bool| {
            let found = self.model.transactions().filter(|(_, half)| are(half));
            found.map(|(id, _)| self.first_position(id)).collect::<BTreeSet<_>>()
        };
        let deadlines = self.rows::<CheckDeadlines>(tables::under(crate::steps::PRODUCERS.into()));
        let due =
            deadlines.filter_map(|((_, (at, half)), ())| (at <= self.model.now).then_some(half));
        assert_eq!(
            BTreeSet::from_iter(due),
            halves(&|half| self.model.is_check_due(half)),
            "due checks"
        );
        let parked = self.rows::<ParkedTransactions>(tables::all()).map(|row| row.0);
        assert_eq!(
            BTreeSet::from_iter(parked),
            halves(&|half| half.stage == Stage::Parked),
            "parked"
        );
        let conflicts = self.rows::<Conflicts>(tables::all()).map(|row| row.0);
        assert_eq!(BTreeSet::from_iter(conflicts), halves(&|half| half.is_conflict), "conflicts");
    }

    fn group(&self, number: usize) {
        let (group, id) =
            (&self.model.groups[number], self.store.group(GROUP_NAMES[number]).unwrap().id);
        let progress =
            || group.progress.iter().map(|(&at, it)| (queue_of(self.store, at).unwrap(), it));
        let offsets = self.rows::<Offsets>(tables::under(id)).map(|((_, queue), at)| (queue, at.0));
        let floors = progress().map(|(queue, progress)| (queue, progress.floor()));
        assert_eq!(Vec::from_iter(offsets), Vec::from_iter(floors), "offsets of group {number}");

        let mut open = Vec::new();
        for ((_, queue), ledger) in self.rows::<Leases>(tables::under(id)) {
            for run in ledger.runs {
                let (offsets, is_out) = (
                    run.offsets.start.0..run.offsets.end.0,
                    matches!(run.hold, Hold::Leased { .. } | Hold::Forsaken { .. }),
                );
                open.extend(offsets.map(|offset| (queue, offset, is_out, run.hold.end())));
            }
        }
        let held = progress().flat_map(|(queue, progress)| {
            progress
                .open
                .iter()
                .map(move |(&offset, held)| (queue, offset, held.is_out, held.until))
        });
        assert_eq!(open, Vec::from_iter(held), "open messages of group {number}");

        let letters = self.rows::<DeadLetters>(tables::under(id));
        let letters = letters.map(|((_, first), it)| (first, it.letter, it.deliveries, it.reason));
        let dead = group.dead.iter().map(|(&message, it)| {
            (self.first_position(message), self.positions[&it.delivery], it.deliveries, it.reason)
        });
        assert_eq!(Vec::from_iter(letters), Vec::from_iter(dead), "dead letters of group {number}");
        let count = self.store.get::<DeadLetterCounts>(&id).unwrap().map_or(0, |count| count.open);
        assert_eq!(count, group.dead.len() as u64, "the count of dead letters of group {number}");
    }
}
