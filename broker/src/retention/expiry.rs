//! Dropping the oldest segments of the log, once what is still needed has been copied out of them.
//!
//! What is needed is found from what refers to it: the entries that are left in the queues, and the
//! marks of lingering records. A segment that nothing refers to is dropped without being read.
//! Copying must free at least as much as it writes, so a backlog that fills the log stays there.

use std::collections::BTreeMap;
use std::ops::Range;

use halfmoon_protocol::{Position, QueueOffset, Timestamp};
use halfmoon_store::tables::Lingering;
use halfmoon_store::{Content, Error, Queue, Reader, Segment};
use itertools::Itertools;

use super::{Apply, Round, closed_at};
use crate::rules::{ExpireLog, PROMPT_POSITIONS, STEP_ROWS};

/// A segment that has had its time goes if no more than one part in this many is needed.
const OLD_SHARE: u64 = 2;
/// One that has not goes early if its topics' retention is shorter, or they have been deleted.
const YOUNG_SHARE: u64 = 8;
/// A copy is written to the journal and to RocksDB, which may merge it once more.
const ROOM_PER_BYTE: u64 = 3;
/// How many records' sizes stand for those of a segment.
const SAMPLES: usize = 64;
const STEP_RECORDS: usize = 256;
const STEP_BYTES: u64 = 1 << 20;
const ENTRIES_PER_READ: u64 = 256;
/// What a record takes besides its properties and body, roughly.
const RECORD_BYTES: u64 = 64;

/// Records that are needed, each with its place in a queue if it was found there.
type Needed = BTreeMap<Position, Option<(Queue, QueueOffset)>>;

impl Round<'_> {
    pub(super) fn expire_log<E: From<Error>>(
        &self,
        scanned: &mut BTreeMap<Queue, QueueOffset>,
        apply: &mut impl Apply<E>,
    ) -> Result<(), E> {
        let segments = self.facts.segments.iter().copied();
        let segments = segments.filter(|segment| segment.end > self.store.log_start());
        let segments = segments.take_while(|it| it.end <= self.sweep.grown_before).collect_vec();
        let old = self.count_old(&segments)?;
        let worth_copying = self.count_worth_copying(&segments[..old])?;
        for (number, segment) in segments.iter().enumerate() {
            let share = if number < old { OLD_SHARE } else { YOUNG_SHARE };
            let most_bytes = (segment.bytes / share).min(self.facts.free_bytes / ROOM_PER_BYTE);
            let is_too_much = |needed: &Needed| -> Result<bool, Error> {
                Ok(number >= worth_copying && self.estimate_bytes(needed)? > most_bytes)
            };
            let mut needed = self.queued_before(segment.end, scanned)?;
            if is_too_much(&needed)? {
                break;
            }
            self.add_lingering(segment.end, &mut needed)?;
            if is_too_much(&needed)? {
                break;
            }
            while self.store.log_start() < segment.end {
                apply(self.step(segment.end, &needed)?.into())?;
            }
        }
        Ok(())
    }

    /// How many of `segments` are older than the broker's retention, or do not fit its size limit.
    fn count_old(&self, segments: &[Segment]) -> Result<usize, Error> {
        let horizon = self.crowded_out.max(self.facts.now - self.facts.policy.retention);
        let (mut old, mut young) = (0, segments.len());
        while old < young {
            let middle = old.midpoint(young);
            match closed_at(self.store, &segments[middle])? <= horizon {
                true => old = middle + 1,
                false => young = middle,
            }
        }
        Ok(old)
    }

    /// How many of the `old` segments are worth dropping together, however much the first ones
    /// hold. Otherwise a burst that one group has yet to consume would keep all that came after it.
    fn count_worth_copying(&self, mut old: &[Segment]) -> Result<usize, Error> {
        while let [_, .., last] = old {
            let needed = self.estimate_queued_bytes(closed_at(self.store, last)?)?;
            let freed: u64 = old.iter().map(|segment| segment.bytes).sum();
            if needed * OLD_SHARE <= freed && needed * ROOM_PER_BYTE <= self.facts.free_bytes {
                return Ok(old.len());
            }
            old = &old[..old.len() / 2];
        }
        Ok(0)
    }

    /// Roughly the size of the records in the log that entered their queue before `time`.
    fn estimate_queued_bytes(&self, time: Timestamp) -> Result<u64, Error> {
        let mut reader = self.store.reader();
        let oldest = self.store.reader().records_from(Position(0)).next().transpose()?;
        let (since, mut bytes) = (oldest.map_or(time, |(_, oldest)| oldest.stored_at), 0);
        for queue in self.store.filled_queues() {
            let (from, until) = (self.offset_at(queue, since)?.0, self.offset_at(queue, time)?.0);
            if from < until
                && let Some(middle) = reader.entry(queue, QueueOffset(from.midpoint(until)))?
            {
                bytes += (until - from) * size(&mut reader, middle.position)?;
            }
        }
        Ok(bytes)
    }

    fn estimate_bytes(&self, needed: &Needed) -> Result<u64, Error> {
        let (mut reader, stride) = (self.store.reader(), needed.len().div_ceil(SAMPLES).max(1));
        needed.keys().step_by(stride).map(|&at| Ok(size(&mut reader, at)? * stride as u64)).sum()
    }

    /// The records of the log before `end` that are in a queue, unless they entered it late.
    fn queued_before(
        &self,
        end: Position,
        scanned: &mut BTreeMap<Queue, QueueOffset>,
    ) -> Result<Needed, Error> {
        let (start, mut needed) = (self.store.log_start(), Needed::new());
        let earlier = std::mem::take(scanned);
        for queue in self.store.filled_queues() {
            let offsets = self.store.offsets(queue);
            let mut from = earlier.get(&queue).map_or(offsets.start, |&it| it.max(offsets.start));
            for entry in self.entries(queue, from..offsets.end) {
                let (offset, position) = entry?;
                if position.0 >= end.0 + PROMPT_POSITIONS {
                    break;
                } else if position < start && offset == from {
                    from = offset.next();
                } else if (start..end).contains(&position) {
                    needed.insert(position, Some((queue, offset)));
                }
            }
            scanned.insert(queue, from);
        }
        Ok(needed)
    }

    fn add_lingering(&self, end: Position, needed: &mut Needed) -> Result<(), Error> {
        let mut reader = self.store.reader();
        for row in self.store.scan::<Lingering>(self.store.log_start()..=Position(end.0 - 1)) {
            let (position, _) = row?;
            if !needed.contains_key(&position) && self.is_needed(&mut reader, position)? {
                needed.insert(position, None);
            }
        }
        Ok(())
    }

    /// The next step towards `end`. Reading its records also warms them for the writer.
    fn step(&self, end: Position, needed: &Needed) -> Result<ExpireLog, Error> {
        let (start, mut reader, mut bytes) = (self.store.log_start(), self.store.reader(), 0);
        let too_far = self.store.scan::<Lingering>(start..=Position(end.0 - 1)).nth(STEP_ROWS);
        let until = too_far.transpose()?.map_or(end, |(position, _)| position);
        let mut step = ExpireLog { round: self.sweep.round, until, keep: Vec::new() };
        for (&position, &place) in needed.range(start..until) {
            if bytes >= STEP_BYTES || step.keep.len() == STEP_RECORDS {
                step.until = position;
                break;
            }
            bytes += size(&mut reader, position)?;
            step.keep.push((position, place));
        }
        Ok(step)
    }

    /// The position at each of `offsets`. It ends early if the topic is deleted meanwhile.
    pub(super) fn entries(
        &self,
        queue: Queue,
        offsets: Range<QueueOffset>,
    ) -> impl Iterator<Item = Result<(QueueOffset, Position), Error>> {
        let starts = (offsets.start.0..offsets.end.0).step_by(ENTRIES_PER_READ as usize);
        let read = move |from: u64| {
            let until = offsets.end.min(QueueOffset(from + ENTRIES_PER_READ));
            let entries = self.store.reader().entries(queue, QueueOffset(from)..until)?;
            Ok((from..).map(QueueOffset).zip(entries.into_iter().map(|entry| entry.position)))
        };
        starts.map(read).flatten_ok()
    }
}

fn size(reader: &mut Reader<'_>, position: Position) -> Result<u64, Error> {
    Ok(match reader.record(position)?.map(|record| record.content) {
        Some(Content::Original(original)) => {
            let message = original.message;
            RECORD_BYTES + (message.properties.as_wire().len() + message.body.len()) as u64
        }
        _ => RECORD_BYTES,
    })
}
