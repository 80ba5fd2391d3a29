//! The walk through the log and its history. It finds which records can be read, and those that a
//! lost batch has left with nothing to happen to them.

use std::ops::{Range, RangeInclusive};

use bytes::Bytes;
use foldhash::HashSet;
use halfmoon_protocol::{Position, Verdict};

use super::frames::{self, Piece};
use super::{FindingKind, Walk, state};
use crate::format::history::{self, BucketKey};
use crate::format::journal::{Address, Extent, Kind};
use crate::format::keys::Key;
use crate::format::log::Chunk;
use crate::format::{Family, take_value};
use crate::tables::{self, OpenTransactions, Segments, Timers};
use crate::{Content, Event, Happening, Queue, Record, Result};

/// A set that is added to in order, and is small while it has few gaps.
#[derive(Default)]
pub(super) struct Positions(Vec<Range<Position>>);

impl Positions {
    fn push(&mut self, position: Position) {
        match self.0.last_mut() {
            Some(last) if last.end == position => last.end = position.next(),
            _ => self.0.push(position..position.next()),
        }
    }

    pub fn contains(&self, position: Position) -> bool {
        let index = self.0.partition_point(|range| range.end <= position);
        self.0.get(index).is_some_and(|range| range.contains(&position))
    }
}

/// What the pass through the log remembers.
#[derive(Default)]
struct Pass {
    /// The position after the last chunk.
    next: Position,
    follows_hole: bool,
    scheduled: HashSet<Position>,
    /// The events of one bucket.
    bucket: (Option<u64>, Vec<(Position, Event)>),
}

impl Walk<'_> {
    pub(super) fn records(&mut self) -> Result<()> {
        self.kept()?;
        let mut pass = Pass { next: self.head.log_start, ..Pass::default() };
        for row in self.store.scan::<Timers>(tables::all()) {
            pass.scheduled.insert(row?.0.1);
        }
        let listed = self.store.scan::<Segments>(tables::all()).next().transpose()?;
        let listed = listed.map_or(self.head.address.segment, |(number, _)| number);
        let segment = self.source.segments().next().unwrap_or(listed).min(listed);
        let synced = state::synced(self.source, self.store.get::<tables::Counters>(&())?);
        frames::read(self.source, Address { segment, offset: 0 }, synced, |piece| {
            match piece {
                Piece::Frame(at, Kind::Chunk, bytes) => self.chunk(at, bytes, synced, &mut pass)?,
                Piece::Frame(_, Kind::Changes, _) => {}
                Piece::Hole(hole) => {
                    self.findings.damaged(format!("{hole} is missing or altered"));
                    pass.follows_hole = true;
                }
            }
            Ok(())
        })?;
        self.reach(self.head.next_position, &mut pass);
        Ok(())
    }

    /// The records that have outlived their part of the log.
    fn kept(&mut self) -> Result<()> {
        let read = |key: &[u8], value: &[u8]| {
            let position = Position::decode(key)?;
            Ok((position, Chunk::decode(Bytes::copy_from_slice(value))?.record(position)?))
        };
        let store = self.store.clone();
        for kept in store.0.db.scan_all(Family::Kept, read) {
            let (position, record) = kept?;
            if position < self.head.log_start && self.admit(position, &record) {
                self.target.keep(position, &record)?;
            }
        }
        Ok(())
    }

    /// Positions jump where a store was restored, so only those across a hole are lost.
    fn reach(&mut self, position: Position, pass: &mut Pass) {
        if std::mem::take(&mut pass.follows_hole) && pass.next < position {
            let positions = pass.next..=Position(position.0 - 1);
            self.findings.add(FindingKind::Lost, Some(positions), "a stretch of the log".into());
        }
    }

    fn chunk(&mut self, at: Address, bytes: Bytes, synced: Address, pass: &mut Pass) -> Result<()> {
        let chunk = Chunk::decode(bytes)?;
        let is_torn = at >= synced && chunk.first >= self.head.next_position;
        if is_torn {
            return Ok(());
        }
        self.reach(chunk.first, pass);
        if chunk.last < self.head.log_start {
            return Ok(());
        }
        let db = &self.store.0.db;
        let place = db.rocks.get_cf(db.family(Family::Log), chunk.last.encode())?;
        let place = place.map(|it| take_value::<Extent>(&mut &it[..], "the place of a chunk"));
        if place.transpose()?.is_none_or(|extent| extent.start != at) {
            let what = "a stretch of the log is not listed in db".into();
            self.findings.add(FindingKind::Mendable, Some(chunk.first..=chunk.last), what);
        }
        pass.next = chunk.last.next();
        for position in (chunk.first.max(self.head.log_start).0..pass.next.0).map(Position) {
            let record = chunk.record(position)?;
            if self.admit(position, &record) {
                self.follow_up(position, &record, pass)?;
                self.target.write(|writer| writer.append_at(position, &record))?;
            }
        }
        Ok(())
    }

    /// Counts `record` as sound, unless it only refers to a message that is gone.
    fn admit(&mut self, position: Position, record: &Record) -> bool {
        match &record.content {
            Content::Redelivery(first) if !self.sound.contains(*first) => {
                if *first >= self.head.log_start {
                    let topic = self.topic_name(record.queue.topic);
                    self.findings.lost(position, format!("the redelivery in {topic} of {first}"));
                }
                return false;
            }
            Content::Original(original) if !self.topics.contains_key(&record.queue.topic) => {
                self.stray_topics.insert(record.queue.topic, original.message.topic.clone());
            }
            _ => {}
        }
        self.sound.push(position);
        self.findings.summary.records += 1;
        self.findings.summary.newest = self.findings.summary.newest.max(Some(record.stored_at));
        true
    }

    /// Every record has met its end, or waits for a verdict or a timer.
    fn follow_up(&mut self, position: Position, record: &Record, pass: &mut Pass) -> Result<()> {
        let bucket = history::bucket_of(position);
        if pass.bucket.0 != Some(bucket) {
            let events = self.events(tables::under(bucket));
            pass.bucket = (Some(bucket), events.collect::<Result<Vec<_>>>()?.concat());
        }
        let events = pass.bucket.1.iter().filter(|(of, _)| *of == position);
        let mut verdict = None;
        for (_, event) in events {
            match event.what {
                Happening::Published { .. } | Happening::Dropped | Happening::Recalled => {
                    return Ok(());
                }
                Happening::Decided { verdict: latest, .. } => verdict = Some(latest),
                _ => {}
            }
        }
        let original = match &record.content {
            Content::Original(original) => Some(original),
            Content::Redelivery(_) => None,
        };
        let is_half = original.is_some_and(|original| original.half.is_some());
        if is_half && verdict.is_none() {
            if self.store.get::<OpenTransactions>(&position)?.is_none() {
                self.need_if_lost(record.queue);
                if position < self.head.young_from {
                    let topic = self.topic_name(record.queue.topic);
                    let what =
                        format!("a half for {topic} has no verdict, and is not being checked");
                    self.findings.mendable(position, what);
                    self.target.reopen_from(position);
                }
            }
        } else if verdict != Some(Verdict::Rollback) && !pass.scheduled.contains(&position) {
            self.need_if_lost(record.queue);
            let topic = self.topic_name(record.queue.topic);
            self.findings.mendable(position, format!("a message for {topic} is in no queue"));
            let due = original.and_then(|original| original.due).unwrap_or(record.stored_at);
            self.target.schedule(due, position, record)?;
        }
        Ok(())
    }

    /// Without damage, a topic that has no row was deleted.
    fn need_if_lost(&mut self, queue: Queue) {
        if self.findings.summary.lost > 0 {
            self.need(queue);
        }
    }

    fn events(
        &self,
        keys: RangeInclusive<BucketKey>,
    ) -> impl Iterator<Item = Result<Vec<(Position, Event)>>> {
        self.store.0.db.scan(
            Family::History,
            keys.start().encode()..=keys.end().encode(),
            events_in,
        )
    }

    /// Copies the history of the sound records, with their new offsets.
    pub(super) fn history(&mut self) -> Result<()> {
        let (store, written) = (self.store.clone(), self.target.written()?);
        let mut reader = written.as_ref().map(crate::Store::reader);
        for events in store.0.db.scan_all(Family::History, events_in) {
            for (position, mut event) in events? {
                let Some(reader) = reader.as_mut().filter(|_| self.sound.contains(position)) else {
                    continue;
                };
                if let Happening::Published { queue: id, offset } = &mut event.what {
                    let record = self.numbering.has_gaps().then(|| reader.record(position));
                    let queue =
                        record.transpose()?.flatten().map(|it| Queue { id: *id, ..it.queue });
                    *offset = self.numbering.moved(queue, *offset);
                }
                self.target.write(|writer| writer.note(position, &event))?;
            }
        }
        Ok(())
    }
}

fn events_in(key: &[u8], value: &[u8]) -> Result<Vec<(Position, Event)>> {
    history::all(BucketKey::decode(key)?.0, value)
}
