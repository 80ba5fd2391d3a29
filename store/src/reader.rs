//! Reads of the log and the queues: from memory if they are recent, else from the disk.

use std::ops::Range;

use halfmoon_protocol::{Position, QueueOffset, Timestamp};
use rocksdb::DBRawIterator;

use crate::format::keys::{Key, Queue};
use crate::format::log::Chunk;
use crate::format::queues::{QueueEntry, RunKey};
use crate::format::tables::{Counters, QueueStarts};
use crate::format::{Family, take_value};
use crate::segments::OpenSegment;
use crate::{Content, Error, Original, Record, Result, Store};

/// Whoever reads a page of a queue from the disk will want the next ones, so up to this much more
/// is read with it.
const RUNS_AHEAD: usize = 16;
const ENTRIES_AHEAD: usize = 256;

/// Serves one request. It remembers its place, so reading neighbouring records is cheap.
pub struct Reader<'a> {
    store: &'a Store,
    may_block: bool,
    chunk: Option<Chunk>,
    cursor: Option<DBRawIterator<'a>>,
    segment: OpenSegment,
}

impl<'a> Reader<'a> {
    pub(crate) fn new(store: &'a Store, may_block: bool) -> Self {
        Self { store, may_block, chunk: None, cursor: None, segment: None }
    }

    fn permit_disk(&self) -> Result<()> {
        if self.may_block { Ok(()) } else { Err(Error::NotInMemory) }
    }

    /// The chunk that holds `position`, or else the next one after it.
    fn chunk_from(&mut self, position: Position) -> Result<Option<&Chunk>> {
        if !self.chunk.as_ref().is_some_and(|chunk| chunk.holds(position)) {
            let recent = self.store.0.recent.read().chunk(position).cloned();
            let cold = || self.store.0.cold.read().chunk(position).cloned();
            self.chunk = match recent.or_else(cold) {
                Some(chunk) => Some(chunk),
                None => self.chunk_from_disk(position)?,
            };
        }
        Ok(self.chunk.as_ref())
    }

    fn chunk_from_disk(&mut self, position: Position) -> Result<Option<Chunk>> {
        self.permit_disk()?;
        // A cursor sees the log as it was when it was made, so one that finds nothing is not kept.
        for cursor in [self.cursor.take(), None] {
            let is_fresh = cursor.is_none();
            let mut cursor = cursor.unwrap_or_else(|| self.store.0.db.cursor(Family::Log));
            move_to(&mut cursor, &position.encode());
            cursor.status()?;
            if let Some(mut value) = cursor.value() {
                let extent = take_value(&mut value, "the place of a chunk")?;
                self.cursor = Some(cursor);
                return match self.store.read_chunk(extent, &mut self.segment) {
                    // Its segment has been dropped meanwhile.
                    Err(_) if position < self.store.log_start() => {
                        self.chunk_from_disk(self.store.log_start())
                    }
                    Err(error) => Err(error),
                    Ok(chunk) => {
                        self.store.0.cold.write().add_chunk(chunk.clone());
                        Ok(Some(chunk))
                    }
                };
            }
            if is_fresh {
                break;
            }
        }
        Ok(None)
    }

    /// The record at `position`, if it is in the log or has been kept.
    pub fn record(&mut self, position: Position) -> Result<Option<Record>> {
        if position >= self.store.log_start()
            && let Some(chunk) = self.chunk_from(position)?.filter(|chunk| chunk.holds(position))
        {
            return chunk.record(position).map(Some);
        }
        self.permit_disk()?;
        self.store.kept_record(position)
    }

    /// The record at `position`, which something else in the store refers or once referred to.
    pub fn referred_record(&mut self, position: Position) -> Result<Record> {
        let Some(record) = self.record(position)? else {
            // RocksDB has a batch a moment before memory does.
            let head = self.store.get::<Counters>(&())?;
            return Err(Error::missing_record(position, head.map_or(position, |it| it.log_start)));
        };
        Ok(record)
    }

    /// The message that `content` holds or refers to.
    pub fn original(&mut self, content: Content) -> Result<Original> {
        content.resolve(|first| self.referred_record(first))
    }

    /// Every record from `position` to the end of the log.
    pub fn records_from(
        mut self,
        mut position: Position,
    ) -> impl Iterator<Item = Result<(Position, Record)>> {
        position = position.max(self.store.log_start());
        let mut next = move || {
            let Some(chunk) = self.chunk_from(position)? else { return Ok(None) };
            let at = position.max(chunk.first);
            position = at.next();
            Ok(Some((at, chunk.record(at)?)))
        };
        std::iter::from_fn(move || next().transpose())
    }

    /// The entries of `queue` at `offsets`, which must have been within [`Store::offsets`].
    pub fn entries(&self, queue: Queue, offsets: Range<QueueOffset>) -> Result<Vec<QueueEntry>> {
        let recent = self.store.0.recent.read().entries(queue, &offsets);
        if let Some(entries) = recent.or_else(|| self.store.0.cold.read().entries(queue, &offsets))
        {
            return Ok(entries);
        }
        self.permit_disk()?;
        let read_run = |key: &[u8], mut value: &[u8]| {
            Ok((RunKey::decode(key)?.1, take_value::<Vec<QueueEntry>>(&mut value, "a queue")?))
        };
        let range = (queue, offsets.start).encode()..=(queue, QueueOffset(u64::MAX)).encode();
        let wanted = (offsets.end.0 - offsets.start.0) as usize;
        let mut entries = Vec::with_capacity(wanted);
        let mut runs_ahead = if wanted > 1 { RUNS_AHEAD } else { 0 };
        for run in self.store.0.db.scan(Family::Queues, range, read_run) {
            let (last, run) = run?;
            let from_next = (last.next().0 - offsets.start.0) as usize - entries.len();
            // A run that starts after the next wanted offset would mean a gap in the queue.
            let Some(skipped) = run.len().checked_sub(from_next) else {
                self.check_untrimmed(queue, offsets.start)?;
                return Err(Error::Damaged("a queue"));
            };
            entries.extend(&run[skipped..]);
            if entries.len() >= wanted {
                if runs_ahead == 0 || entries.len() >= wanted + ENTRIES_AHEAD {
                    break;
                }
                runs_ahead -= 1;
            }
        }
        if entries.len() < wanted {
            self.check_untrimmed(queue, offsets.start)?;
            return Ok(entries);
        }
        let page = entries[..wanted].to_vec();
        self.store.0.cold.write().add_entries(queue, offsets.start, entries);
        Ok(page)
    }

    fn check_untrimmed(&self, queue: Queue, offset: QueueOffset) -> Result<()> {
        let start = self.store.get::<QueueStarts>(&queue)?.unwrap_or_default();
        if offset < start { Err(Error::Expired) } else { Ok(()) }
    }

    /// The entry of `queue` at `offset`, if it holds one.
    pub fn entry(&self, queue: Queue, offset: QueueOffset) -> Result<Option<QueueEntry>> {
        if !self.store.offsets(queue).contains(&offset) {
            return Ok(None);
        }
        match self.entries(queue, offset..offset.next()) {
            Err(Error::Expired) => Ok(None),
            entries => Ok(entries?.pop()),
        }
    }

    /// The offset of the first entry of `queue` published at or after `time`, or the queue's end.
    pub fn offset_at(&self, queue: Queue, time: Timestamp) -> Result<QueueOffset> {
        let Range { mut start, mut end } = self.store.offsets(queue);
        while start < end {
            let middle = QueueOffset(start.0.midpoint(end.0));
            match self.entry(queue, middle)? {
                Some(entry) if entry.published_at >= time => end = middle,
                _ => start = middle.next(),
            }
        }
        Ok(start)
    }
}

/// Puts `cursor` on the first key from `key`. That is often the next, and a step costs less than a seek.
fn move_to(cursor: &mut DBRawIterator<'_>, key: &[u8]) {
    if cursor.key().is_some_and(|here| here < key) {
        cursor.next();
        if cursor.key().is_some_and(|here| here >= key) {
            return;
        }
    }
    cursor.seek(key);
}

impl Content {
    pub(crate) fn resolve(self, read: impl FnOnce(Position) -> Result<Record>) -> Result<Original> {
        match self {
            Self::Original(original) => Ok(original),
            Self::Redelivery(first) => match read(first)? {
                Record { content: Self::Original(original), .. } => Ok(original),
                _ => Err(Error::Damaged("the original of a redelivery")),
            },
        }
    }
}
