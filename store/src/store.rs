//! The handle through which everything but the writer sees the store. It shows only what is durable.

use std::fs::File;
use std::ops::{Deref, Range, RangeInclusive};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use halfmoon_protocol::{Position, QueueOffset};
use parking_lot::{Mutex, RwLock};

use crate::catalog::Change;
use crate::cold::Cold;
use crate::db::Db;
use crate::format::keys::{Key, Queue};
use crate::format::queues::{QueueEntry, RunKey};
use crate::format::tables::{self, Group, Groups, Head, Row, Table, Topic, Topics};
use crate::format::{Family, history, take_value};
use crate::index::Index;
use crate::recent::Recent;
use crate::segments::Upkeep;
use crate::{Catalog, Event, Reader, Result};

/// A cheap clone. A method may wait for the disk unless it says that it reads memory.
#[derive(Clone)]
pub struct Store(pub(crate) Arc<Shared>);

pub(crate) struct Shared {
    pub dir: PathBuf,
    pub db: Db,
    pub catalog: RwLock<Catalog>,
    pub recent: RwLock<Recent>,
    pub cold: RwLock<Cold>,
    pub index: Mutex<Index>,
    pub upkeep: Mutex<Upkeep>,
    /// Declared last, so that it is released only after RocksDB has closed.
    _lock: File,
}

impl Store {
    /// A store that has nothing in memory yet. Only its tables and history can be read.
    pub(crate) fn unloaded(dir: &Path, db: Db, lock: File) -> Self {
        let (catalog, recent, cold, index, upkeep) = Default::default();
        let shared =
            Shared { dir: dir.into(), db, catalog, recent, cold, index, upkeep, _lock: lock };
        Self(Arc::new(shared))
    }

    pub(crate) fn load(&self, head: &Head) -> Result<()> {
        self.0.recent.write().log_start = head.log_start;
        self.0.recent.write().first_offset = head.first_offset;
        self.load_segments()?;
        for row in self.scan::<Topics>(tables::all()) {
            self.0.catalog.write().apply(Change::PutTopic(row?.1.into()));
        }
        for row in self.scan::<Groups>(tables::all()) {
            self.0.catalog.write().apply(Change::PutGroup(row?.1.into()));
        }
        self.load_queue_offsets()?;
        self.load_queue_starts()?;
        self.load_index()?;
        Ok(())
    }

    /// Finds each queue's first and last run with two seeks, however long the queue is.
    fn load_queue_offsets(&self) -> Result<()> {
        let mut cursor = self.0.db.cursor(Family::Queues);
        cursor.seek_to_first();
        while let Some((key, mut value)) = cursor.item() {
            let (queue, last_of_first_run) = RunKey::decode(key)?;
            let run: Vec<QueueEntry> = take_value(&mut value, "a queue")?;
            let start = QueueOffset(last_of_first_run.next().0.saturating_sub(run.len() as u64));
            cursor.seek_for_prev((queue, QueueOffset(u64::MAX)).encode());
            let Some(key) = cursor.key() else { break };
            let (_, last) = RunKey::decode(key)?;
            self.0.recent.write().set_offsets(queue, start..last.next());
            cursor.next();
        }
        Ok(cursor.status()?)
    }

    /// Every topic and group, from memory. The writer waits while this is held.
    pub fn catalog(&self) -> impl Deref<Target = Catalog> {
        self.0.catalog.read()
    }

    /// From memory.
    pub fn topic(&self, name: &str) -> Option<Arc<Topic>> {
        self.catalog().topics.named(name).cloned()
    }

    /// From memory.
    pub fn group(&self, name: &str) -> Option<Arc<Group>> {
        self.catalog().groups.named(name).cloned()
    }

    /// The offsets that `queue` holds, from memory.
    pub fn offsets(&self, queue: Queue) -> Range<QueueOffset> {
        self.0.recent.read().offsets(queue)
    }

    /// See [`Head::first_offset`]. From memory.
    pub fn first_offset(&self) -> QueueOffset {
        self.0.recent.read().first_offset
    }

    /// Whether the record at `position` is in memory.
    pub fn is_recent(&self, position: Position) -> bool {
        self.0.recent.read().chunk(position).is_some()
    }

    /// Reads the log and the queues, from the disk where it must.
    pub fn reader(&self) -> Reader<'_> {
        Reader::new(self, true)
    }

    /// Never waits for the disk, but fails with [`Error::NotInMemory`](crate::Error::NotInMemory).
    pub fn memory_reader(&self) -> Reader<'_> {
        Reader::new(self, false)
    }

    /// What has happened to the record at `position`, oldest first.
    pub fn history(&self, position: Position) -> Result<Vec<Event>> {
        let (first, last): (history::BucketKey, _) =
            tables::under(history::bucket_of(position)).into_inner();
        let mut events = Vec::new();
        let collect = |_: &[u8], value: &[u8]| history::collect(position, value, &mut events);
        let range = first.encode()..=last.encode();
        self.0.db.scan(Family::History, range, collect).collect::<Result<()>>()?;
        Ok(events)
    }

    pub fn get<T: Table>(&self, key: &T::Key) -> Result<Option<T::Value>> {
        let value = self.0.db.rocks.get_pinned(tables::encode_key::<T>(key))?;
        value.map(|value| tables::decode_value::<T>(&value)).transpose()
    }

    /// The rows of `T` in `range`, in order. [`tables::all`] and [`tables::under`] make ranges.
    pub fn scan<T: Table>(
        &self,
        range: RangeInclusive<T::Key>,
    ) -> impl Iterator<Item = Result<Row<T>>> {
        let range = tables::encode_key::<T>(range.start())..=tables::encode_key::<T>(range.end());
        self.0.db.scan(Family::Tables, range, tables::decode_row::<T>)
    }

    /// The last row of `T` in `range`, then each one before it.
    pub fn scan_backwards<T: Table>(
        &self,
        range: RangeInclusive<T::Key>,
    ) -> impl Iterator<Item = Result<Row<T>>> {
        let mut options = rocksdb::ReadOptions::default();
        options.set_iterate_lower_bound(tables::encode_key::<T>(range.start()));
        let last = tables::encode_key::<T>(range.end());
        let from_last = rocksdb::IteratorMode::From(&last, rocksdb::Direction::Reverse);
        self.0.db.rocks.iterator_opt(from_last, options).map(|row| {
            let (key, value) = row?;
            tables::decode_row::<T>(&key, &value)
        })
    }
}
