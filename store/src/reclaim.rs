//! Getting back the room of what has expired.
//!
//! RocksDB frees deleted keys when new writes make it merge its files, which is never on a broker
//! that is idle or that refuses sends for want of room. None of this changes what a read finds.

use std::ops::Range;

use halfmoon_protocol::Position;
use rocksdb::WriteBatch;

use crate::format::keys::Key;
use crate::format::tables::{self, IndexSegments, KeptTotals};
use crate::format::{Family, history};
use crate::{Result, Store};

/// What a queue's entry takes if it has a key to itself.
const ENTRY_BYTES: u64 = 48;
/// Less waste than this is not worth a merge.
const TOLERATED_BYTES: u64 = 1 << 20;

impl Store {
    /// Frees what belonged to the part of the log that was just `dropped`, and what has been trimmed
    /// or released. It can take a long time.
    pub fn reclaim(&self, dropped: Range<Position>) -> Result<()> {
        let compact = |family, from: u64, until: u64| {
            let (db, from, until) = (&self.0.db, from.encode(), until.encode());
            db.rocks.compact_range_cf(db.family(family), Some(from), Some(until));
        };
        if !dropped.is_empty() {
            self.drop_old_index()?;
            compact(Family::Index, 0, dropped.end.0);
            let [from, until] = [dropped.start, dropped.end].map(history::bucket_of);
            compact(Family::History, from, until);
        }
        // A whole family is merged only if that halves it, so the cost is that of what was deleted.
        let is_half_waste = |family, live_bytes: u64| -> Result<bool> {
            Ok(self.0.db.file_bytes(family)? > 2 * live_bytes + TOLERATED_BYTES)
        };
        let offsets = self.filled_queues().into_iter().map(|queue| self.offsets(queue));
        let entries: u64 = offsets.map(|offsets| offsets.end.0 - offsets.start.0).sum();
        if is_half_waste(Family::Queues, entries * ENTRY_BYTES)? {
            compact(Family::Queues, 0, u64::MAX);
        }
        let kept = self.get::<KeptTotals>(&())?.unwrap_or_default();
        if is_half_waste(Family::Kept, kept.bytes)? {
            compact(Family::Kept, 0, u64::MAX);
            compact(Family::History, 0, history::bucket_of(self.log_start()));
        }
        Ok(())
    }

    /// Needs no sync: what a crash brings back leads to no record, and goes next time.
    fn drop_old_index(&self) -> Result<()> {
        let (db, log_start, mut batch) = (&self.0.db, self.log_start(), WriteBatch::default());
        let mut until = Position(0);
        for row in self.scan::<IndexSegments>(Position(0)..=log_start) {
            let (first, segment) = row?;
            if segment.end <= log_start {
                batch.delete(tables::encode_key::<IndexSegments>(&first));
                until = segment.end;
            }
        }
        if batch.is_empty() {
            return Ok(());
        }
        batch.delete_range_cf(db.family(Family::Index), Position(0).encode(), until.encode());
        db.write_unlogged(batch)
    }
}
