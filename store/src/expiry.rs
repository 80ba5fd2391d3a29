//! The writes by which things leave the store: trimming a queue, dropping history, and keeping a
//! record beyond its part of the log until it is released. What may leave is the broker's decision.

use std::collections::BTreeMap;
use std::ops::Range;

use bytes::Bytes;
use halfmoon_protocol::{Position, QueueOffset};
use rocksdb::WriteBatch;

use crate::db::Db;
use crate::format::history::{self, BUCKET_POSITIONS};
use crate::format::keys::{Key, Queue};
use crate::format::log::{Chunk, OpenChunk};
use crate::format::tables::{self, Kept, KeptKeys, KeptRecord, KeptTotal, KeptTotals, QueueStarts};
use crate::format::{Family, index};
use crate::{Content, Record, Result, Store, Writer};

/// What the open batch takes out of the store, and what it keeps.
#[derive(Default)]
pub(crate) struct Expiry {
    pub starts: BTreeMap<Queue, QueueOffset>,
    /// `None` releases the record.
    kept: BTreeMap<Position, Option<Chunk>>,
    pub kept_bytes: usize,
    pub buckets: Vec<Range<u64>>,
}

impl Expiry {
    pub fn drops_history_of(&self, position: Position) -> bool {
        self.buckets.iter().any(|buckets| buckets.contains(&history::bucket_of(position)))
    }

    pub fn write(&self, db: &Db, output: &mut WriteBatch) {
        for (position, chunk) in &self.kept {
            match chunk {
                Some(chunk) => {
                    output.put_cf(db.family(Family::Kept), position.encode(), &chunk.bytes);
                }
                None => output.delete_cf(db.family(Family::Kept), position.encode()),
            }
        }
        // A run is filed under its last offset, so one that the start falls in stays.
        for (&queue, &start) in &self.starts {
            let [from, until] = [QueueOffset(0), start].map(|offset| (queue, offset).encode());
            output.delete_range_cf(db.family(Family::Queues), from, until);
        }
        for Range { start, end } in &self.buckets {
            output.delete_range_cf(db.family(Family::History), start.encode(), end.encode());
        }
    }
}

impl Writer {
    /// Makes `start` the oldest offset of `queue`. The queue's end stays, even if nothing is left.
    pub fn trim_queue(&mut self, queue: Queue, start: QueueOffset) {
        let offsets = self.offsets(queue);
        let start = start.min(offsets.end);
        if start > offsets.start {
            self.put::<QueueStarts>(&queue, &start);
            self.expiry.starts.insert(queue, start);
        }
    }

    /// Copies the record at `position`, so that it can still be read and looked up, with its
    /// history, after its part of the log has been dropped.
    pub fn keep(&mut self, position: Position, place: Option<(Queue, QueueOffset)>) -> Result<()> {
        let (None, Some(record)) = (self.get::<Kept>(&position)?, self.record(position)?) else {
            return Ok(());
        };
        self.keep_record(position, &record, place)
    }

    pub(crate) fn keep_record(
        &mut self,
        position: Position,
        record: &Record,
        place: Option<(Queue, QueueOffset)>,
    ) -> Result<()> {
        let mut keys = Vec::new();
        if let Content::Original(original) = &record.content {
            keys.extend(original.message.id_and_keys().map(index::hash));
        }
        keys.iter().for_each(|&key| self.put::<KeptKeys>(&(key, position), &()));
        let mut alone = OpenChunk::default();
        alone.push(record);
        let chunk = alone.close(position.next());
        let bytes = chunk.as_ref().map_or(0, |chunk| chunk.bytes.len());
        self.expiry.kept.insert(position, chunk);
        self.expiry.kept_bytes += bytes;
        self.put::<Kept>(&position, &KeptRecord { place, bytes: bytes as u64, keys });
        self.count_kept(1, bytes as i64)
    }

    /// Deletes the copy that [`keep`](Self::keep) made, if there is one.
    pub fn release(&mut self, position: Position) -> Result<()> {
        let Some(KeptRecord { bytes, keys, .. }) = self.get::<Kept>(&position)? else {
            return Ok(());
        };
        keys.into_iter().for_each(|key| self.delete::<KeptKeys>(&(key, position)));
        self.delete::<Kept>(&position);
        self.expiry.kept.insert(position, None);
        self.count_kept(-1, -(bytes as i64))
    }

    fn count_kept(&mut self, records: i64, bytes: i64) -> Result<()> {
        let was = self.get::<KeptTotals>(&())?.unwrap_or_default();
        let total = KeptTotal {
            records: was.records.saturating_add_signed(records),
            bytes: was.bytes.saturating_add_signed(bytes),
        };
        self.put::<KeptTotals>(&(), &total);
        Ok(())
    }

    /// Drops the history of the records among `positions` that are gone. It goes a bucket at a
    /// time, so a bucket stays while any record in it does.
    pub fn drop_history(&mut self, positions: Range<Position>) -> Result<()> {
        let mut from = history::bucket_of(positions.start);
        let until =
            positions.end.0.div_ceil(BUCKET_POSITIONS).min(history::bucket_of(self.log_start()));
        if from >= until {
            return Ok(());
        }
        let span = Position(from * BUCKET_POSITIONS)..=Position(until * BUCKET_POSITIONS - 1);
        let kept = self.scan::<Kept>(span, usize::MAX)?;
        for staying in kept.iter().map(|&(at, _)| history::bucket_of(at)).chain([until]) {
            self.expiry.buckets.extend((from < staying).then_some(from..staying));
            from = staying + 1;
        }
        Ok(())
    }

    pub(crate) fn kept_record(&self, position: Position) -> Result<Option<Record>> {
        match self.expiry.kept.get(&position) {
            Some(chunk) => chunk.as_ref().map(|chunk| chunk.record(position)).transpose(),
            None => self.store().kept_record(position),
        }
    }
}

impl Store {
    pub(crate) fn kept_record(&self, position: Position) -> Result<Option<Record>> {
        let db = &self.0.db;
        let Some(bytes) = db.rocks.get_cf(db.family(Family::Kept), position.encode())? else {
            return Ok(None);
        };
        Chunk::decode(Bytes::from(bytes))?.record(position).map(Some)
    }

    /// A queue's runs do not say where it starts, nor where it ends once all of them are gone.
    pub(crate) fn load_queue_starts(&self) -> Result<()> {
        for row in self.scan::<QueueStarts>(tables::all()) {
            let (queue, start) = row?;
            self.0.recent.write().trim(queue, start);
        }
        Ok(())
    }

    /// The queues that hold anything, in order, from memory. Their topics may have since been given
    /// fewer queues.
    pub fn filled_queues(&self) -> Vec<Queue> {
        let mut queues = self.0.recent.read().filled_queues();
        queues.sort_unstable();
        queues
    }
}
