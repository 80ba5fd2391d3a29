//! Look-up by id and key. The index follows the log behind the writer and costs it nothing.
//!
//! The segment that is being filled lives in memory only, and is rebuilt from the log after a
//! restart. A look-up first catches up, so it finds every message that has been acknowledged.

use std::ops::RangeInclusive;

use halfmoon_protocol::{Position, Timestamp};
use itertools::Itertools;
use rocksdb::WriteBatch;

use crate::format::index::{self, Entry, SEGMENT_SPAN, ShardKey};
use crate::format::keys::Key;
use crate::format::tables::{self, IndexSegment, IndexSegments, KeptKeys};
use crate::format::{Family, encode_value};
use crate::{Content, Original, Result, Store};

/// More entries in a segment make look-ups faster, at 8 bytes of memory each.
const SEGMENT_ENTRIES: usize = 1 << 18;
/// Bounds how much of the log is read again after a restart.
const SEGMENT_LOG_BYTES: usize = 256 << 20;

/// The segment that is being filled.
#[derive(Default)]
pub(crate) struct Index {
    first: Position,
    /// The position that is indexed next.
    end: Position,
    earliest: Timestamp,
    entries: Vec<Entry>,
    log_bytes: usize,
}

impl Index {
    fn is_full_before(&self, position: Position) -> bool {
        self.entries.len() >= SEGMENT_ENTRIES
            || self.log_bytes >= SEGMENT_LOG_BYTES
            || position.0 - self.first.0 >= SEGMENT_SPAN
    }
}

impl Store {
    pub(crate) fn load_index(&self) -> Result<()> {
        let newest = self.scan_backwards::<IndexSegments>(tables::all()).next().transpose()?;
        self.0.index.lock().end = newest.map(|(_, segment)| segment.end).unwrap_or_default();
        Ok(())
    }

    /// Indexes what the log has gained. Called a few times a second, it finds that in memory.
    pub fn update_index(&self) -> Result<()> {
        let mut index = self.0.index.lock();
        for record in self.reader().records_from(index.end) {
            let (position, record) = record?;
            if !index.entries.is_empty() && index.is_full_before(position) {
                self.write_segment(&mut index)?;
            }
            if index.entries.is_empty() {
                (index.first, index.earliest, index.log_bytes) = (position, record.stored_at, 0);
            }
            if let Content::Original(Original { message, .. }) = &record.content {
                let distance = position.0 - index.first.0;
                index.entries.extend(message.id_and_keys().map(|key| Entry::new(key, distance)));
                index.log_bytes += message.body.len();
            }
            index.earliest = index.earliest.min(record.stored_at);
            index.end = position.next();
        }
        Ok(())
    }

    /// Needs no sync: a segment that a crash loses is rebuilt.
    fn write_segment(&self, index: &mut Index) -> Result<()> {
        index.entries.sort_unstable();
        let mut batch = WriteBatch::default();
        for shard in index.entries.chunk_by(|left, right| left.shard() == right.shard()) {
            let key: ShardKey = (index.first, shard[0].shard());
            let value: Vec<u8> = shard.iter().flat_map(|entry| entry.0.to_be_bytes()).collect();
            batch.put_cf(self.0.db.family(Family::Index), key.encode(), value);
        }
        let segment = IndexSegment { end: index.end, earliest: index.earliest };
        batch.put(tables::encode_key::<IndexSegments>(&index.first), encode_value(&segment));
        self.0.db.write_unlogged(batch)?;
        index.entries.clear();
        Ok(())
    }

    /// The positions of messages whose id or one of whose keys may be `key`, newest first. Hashes
    /// collide and messages expire, so the caller checks. Some messages stored outside `period`
    /// are left out.
    pub fn look_up(
        &self,
        key: &str,
        period: RangeInclusive<Timestamp>,
    ) -> Result<impl Iterator<Item = Result<Position>>> {
        self.update_index()?;
        let (wanted, hash, log_start) = (Entry::new(key, 0), index::hash(key), self.log_start());
        let index = self.0.index.lock();
        let in_memory = newest_first(index.entries.iter().copied(), wanted, index.first);
        // The scan starts while the lock is held, so no segment is seen twice or not at all.
        let (since, until) = period.into_inner();
        let segments = self.scan_backwards::<IndexSegments>(tables::all());
        let is_late_enough = move |row: &Result<(_, IndexSegment)>| {
            !row.as_ref().is_ok_and(|(_, segment)| segment.earliest < since)
        };
        let on_disk = segments.take_while_inclusive(is_late_enough).map(move |row| {
            let (first, segment) = row?;
            if segment.earliest > until {
                return Ok(Vec::new());
            }
            let (db, key) = (&self.0.db, (first, wanted.shard()).encode());
            let shard = db.rocks.get_pinned_cf(db.family(Family::Index), key)?;
            let entries = shard.as_deref().unwrap_or_default().as_chunks().0.iter();
            Ok(newest_first(entries.map(|bytes| Entry(u64::from_be_bytes(*bytes))), wanted, first))
        });
        let in_log = std::iter::once(Ok(in_memory)).chain(on_disk).flatten_ok();
        let in_log = in_log.filter_ok(move |&position| position >= log_start);
        // Looked for last, so that a record which is kept meanwhile is found, if perhaps twice.
        let kept =
            std::iter::once_with(move || self.scan_backwards::<KeptKeys>(tables::under(hash)));
        let mut last = Position(u64::MAX);
        let all = in_log.chain(kept.flatten().map_ok(|((_, position), ())| position));
        Ok(all.filter_ok(move |&position| {
            let is_new = position < last;
            last = last.min(position);
            is_new
        }))
    }
}

fn newest_first(
    entries: impl DoubleEndedIterator<Item = Entry>,
    wanted: Entry,
    segment: Position,
) -> Vec<Position> {
    let matching = entries.rev().filter(|entry| entry.has_key_of(wanted));
    let mut positions: Vec<_> = matching.map(|entry| entry.position(segment)).collect();
    positions.dedup();
    positions
}
