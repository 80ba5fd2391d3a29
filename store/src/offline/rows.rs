//! The walk through the tables. A table that is not named here is checked for being readable, and
//! copied as it is. One that holds queue offsets, or that needs a record, must be named.

use std::collections::BTreeMap;

use halfmoon_protocol::{Name, Position, properties};

use super::Walk;
use crate::format::Family;
use crate::tables::*;
use crate::{Content, GroupId, Happening, Record, Result};

/// The target makes these for itself, or they follow from other rows.
const MADE_ANEW: &[u8] = &[
    Counters::PREFIX,
    Segments::PREFIX,
    IndexSegments::PREFIX,
    CheckDeadlines::PREFIX,
    ParkedTransactions::PREFIX,
    TransactionCounts::PREFIX,
    DeadLetterCounts::PREFIX,
    PendingCounts::PREFIX,
    QueueStarts::PREFIX,
    KeptKeys::PREFIX,
    KeptTotals::PREFIX,
    Replication::PREFIX,
    // Otherwise a shard would tell the others that what it has lost was deleted.
    SharedItems::PREFIX,
];

#[derive(Default)]
struct Counts {
    transactions: BTreeMap<Name, TransactionCount>,
    dead_letters: BTreeMap<GroupId, DeadLetterCount>,
}

impl Walk<'_> {
    pub(super) fn rows(&mut self) -> Result<()> {
        let (store, mut counts) = (self.store.clone(), Counts::default());
        let copy = |key: &[u8], value: &[u8]| self.row(key, value, &mut counts);
        store.0.db.scan_all(Family::Tables, copy).collect::<Result<()>>()?;
        for (group, count) in counts.transactions {
            self.target.put::<TransactionCounts>(&group, &count)?;
        }
        for (group, count) in counts.dead_letters {
            self.target.put::<DeadLetterCounts>(&group, &count)?;
        }
        self.remake_topics()?;
        for (queue, count) in std::mem::take(&mut self.target.pending) {
            if self.topics.contains_key(&queue.topic) {
                self.target.put::<PendingCounts>(&queue, &count)?;
            }
        }
        Ok(())
    }

    fn row(&mut self, key: &[u8], value: &[u8], counts: &mut Counts) -> Result<()> {
        if let Err(error) = check_row(key, value) {
            self.findings.lost(None, format!("a row: {error}"));
            return Ok(());
        }
        let is_sound = match key[0] {
            prefix if MADE_ANEW.contains(&prefix) => return Ok(()),
            Offsets::PREFIX => {
                let (key @ (group, queue), offset) = decode_row::<Offsets>(key, value)?;
                if self.group_name(group, "an offset")?.is_some() {
                    self.target.put::<Offsets>(&key, &self.numbering.progress(queue, offset))?;
                }
                return Ok(());
            }
            Leases::PREFIX => {
                let (key @ (group, queue), mut ledger) = decode_row::<Leases>(key, value)?;
                let moved = |offset| self.numbering.progress(queue, offset);
                ledger.next = moved(ledger.next);
                ledger.runs.retain_mut(|Run { offsets, .. }| {
                    *offsets = moved(offsets.start)..moved(offsets.end);
                    offsets.start < offsets.end
                });
                if self.group_name(group, "the leases")?.is_some() {
                    self.target.put::<Leases>(&key, &ledger)?;
                }
                return Ok(());
            }
            Kept::PREFIX => {
                let (position, mut kept) = decode_row::<Kept>(key, value)?;
                if let Some((queue, offset)) = &mut kept.place {
                    *offset = self.numbering.moved(Some(*queue), *offset);
                }
                if !self.is_leftover(position)?
                    && self.has(position, |_| "a record that retention had kept".into())
                {
                    self.target.put::<Kept>(&position, &kept)?;
                }
                return Ok(());
            }
            OpenTransactions::PREFIX => {
                self.open(decode_row::<OpenTransactions>(key, value)?, counts)?
            }
            Conflicts::PREFIX => self.conflict(decode_row::<Conflicts>(key, value)?.0, counts)?,
            Timers::PREFIX => self.timer(decode_row::<Timers>(key, value)?)?,
            DeadLetters::PREFIX => {
                self.dead_letter(decode_row::<DeadLetters>(key, value)?, counts)?
            }
            _ => true,
        };
        if is_sound {
            self.findings.summary.rows += 1;
            self.target.write(|writer| writer.put_encoded(key, value))?;
        }
        Ok(())
    }

    /// Whether the record at `position` can be read. If not, `what` is lost with it.
    fn has(&mut self, position: Position, what: impl FnOnce(&Self) -> String) -> bool {
        let is_sound = self.sound.contains(position);
        if !is_sound {
            self.findings.lost(position, what(self));
        }
        is_sound
    }

    /// Whether a kept record only refers to a message that is gone. Retention releases the two in
    /// different steps, and a message that is lost instead is reported by its own row.
    fn is_leftover(&self, position: Position) -> Result<bool> {
        if self.sound.contains(position) {
            return Ok(false);
        }
        let record = self.store.kept_record(position)?;
        Ok(record.is_some_and(|record| matches!(record.content, Content::Redelivery(_))))
    }

    /// Whether a row has come back because its deletion is lost.
    fn is_stale(&mut self, position: Position, ended_by: fn(&Happening) -> bool) -> Result<bool> {
        let is_stale = self.store.history(position)?.iter().any(|event| ended_by(&event.what));
        if is_stale {
            self.findings.mendable(position, "a message still waits for what has happened".into());
        }
        Ok(is_stale)
    }

    fn group_name(&mut self, group: GroupId, of_what: &str) -> Result<Option<Name>> {
        let name = self.store.get::<Groups>(&group)?.map(|group| group.name);
        if name.is_none() {
            self.findings.lost(None, format!("{of_what} of a group that has lost its name"));
        }
        Ok(name)
    }

    fn open(
        &mut self,
        (position, open): Row<OpenTransactions>,
        counts: &mut Counts,
    ) -> Result<bool> {
        let what = |walk: &Self| {
            let topic = walk.topic_name(open.queue.topic);
            format!("an unsettled transaction of {} for {topic}", open.group)
        };
        let is_decided = |what: &Happening| matches!(what, Happening::Decided { .. });
        if !self.has(position, what) || self.is_stale(position, is_decided)? {
            return Ok(false);
        }
        let is_filed = match open.next {
            NextStep::Check(at) => {
                self.file::<CheckDeadlines>(&(open.group.clone(), (at, position)), &())?
            }
            NextStep::Park(at) => self.file::<Timers>(&(at, position), &Timer::Park)?,
            NextStep::None => self.file::<ParkedTransactions>(&position, &())?,
        };
        if !is_filed {
            self.findings.mendable(position, format!("{} has no next step", what(self)));
        }
        self.target.pending.entry(open.queue).or_default().unsettled += 1;
        let (count, is_parked) =
            (counts.transactions.entry(open.group).or_default(), open.next == NextStep::None);
        count.parked += u64::from(is_parked);
        count.open += u64::from(!is_parked);
        count.checked += u64::from(!is_parked && open.checks > 0);
        Ok(true)
    }

    /// Gives the target a row that follows from another, and says whether the source has it.
    fn file<T: Table>(&mut self, key: &T::Key, value: &T::Value) -> Result<bool> {
        self.target.put::<T>(key, value)?;
        Ok(self.store.get::<T>(key)?.is_some())
    }

    fn conflict(&mut self, position: Position, counts: &mut Counts) -> Result<bool> {
        if !self.has(position, |_| "a transaction in conflict".into()) {
            return Ok(false);
        }
        let half = self.target.writer().map(|writer| writer.record(position)).transpose()?;
        if let Some(Record { queue, content: Content::Original(half), .. }) = half.flatten() {
            let group = half.message.properties.get(properties::PRODUCER_GROUP).unwrap_or_default();
            self.target.pending.entry(queue).or_default().unsettled += 1;
            counts.transactions.entry(group.into()).or_default().conflicts += 1;
        }
        Ok(true)
    }

    fn timer(&mut self, ((_, position), timer): Row<Timers>) -> Result<bool> {
        // One that parks a transaction follows from that transaction's row. One that closes dead
        // letters is dropped, which leaves them open.
        let Timer::Publish { queue, .. } = timer else { return Ok(false) };
        let what =
            |walk: &Self| format!("a scheduled message for {}", walk.topic_name(queue.topic));
        let is_published = |what: &Happening| matches!(what, Happening::Published { .. });
        let is_sound = self.has(position, what) && !self.is_stale(position, is_published)?;
        if is_sound {
            self.target.pending.entry(queue).or_default().scheduled += 1;
        }
        Ok(is_sound)
    }

    fn dead_letter(&mut self, row: Row<DeadLetters>, counts: &mut Counts) -> Result<bool> {
        let ((group, first), DeadLetter { letter, .. }) = row;
        let Some(name) = self.group_name(group, "a dead letter")? else { return Ok(false) };
        let what = |_: &Self| format!("a dead letter of {name}");
        let is_sound = self.has(first, what) && self.has(letter, what);
        if is_sound {
            let none = DeadLetterCount { open: 0, first };
            counts.dead_letters.entry(group).or_insert(none).open += 1;
        }
        Ok(is_sound)
    }

    fn remake_topics(&mut self) -> Result<()> {
        for (id, queues) in std::mem::take(&mut self.missed_topics) {
            if self.topics.values().any(|taken| *taken == self.topic_name(id)) {
                self.stray_topics.remove(&id);
            }
            let name = self.topic_name(id);
            self.findings
                .lost(None, format!("the settings of a topic, which a repair calls {name}"));
            let config = TopicConfig::with_queues(queues);
            self.target.put::<Topics>(&id, &Topic { id, name: name.clone(), config })?;
            self.topics.insert(id, name);
        }
        // No id that a record or a row has may be given out again.
        let ids = self.topics.keys().chain(self.stray_topics.keys()).map(|id| id.0);
        self.head.next_id = ids.fold(self.head.next_id, u32::max);
        Ok(())
    }
}
