//! The store as its one writer sees it: what is durable, plus the batch that is being built.
//!
//! Every read here includes that batch, so rules reach the same state however their commands are
//! grouped. [`Writer::commit`] makes the batch durable with one sync, and only then lets anyone else
//! see it.

use std::collections::BTreeMap;
use std::ops::{Range, RangeInclusive};
use std::sync::Arc;

use halfmoon_protocol::{Name, Position, QueueOffset};
use rocksdb::WriteBatch;

use crate::catalog::Change;
use crate::expiry::Expiry;
use crate::format::journal::Address;
use crate::format::keys::{GroupId, Key, Queue, TopicId};
use crate::format::log::{Chunk, OpenChunk};
use crate::format::queues::{QueueEntry, RUN_ENTRIES};
use crate::format::tables::{
    self, Counters, Group, GroupConfig, Groups, Head, Row, Segment, Segments, Table, Topic,
    TopicConfig, Topics,
};
use crate::format::{Family, append_value, encode_value, history};
use crate::journal::Journal;
use crate::readers::Readers;
use crate::{Catalog, Content, Error, Event, Original, Record, Result, Store};

pub struct Writer {
    store: Store,
    catalog: Catalog,
    head: Head,
    /// The head of the last batch.
    committed: Head,
    open_chunk: OpenChunk,
    batch: Batch,
    /// The part of the batch that retention writes.
    pub(crate) expiry: Expiry,
    pub(crate) readers: Readers,
    journal: Journal,
}

/// What has not been written yet.
#[derive(Default)]
struct Batch {
    chunks: Vec<Chunk>,
    chunk_bytes: usize,
    /// For each queue, the offset of its first new entry, and those entries.
    queues: BTreeMap<Queue, (QueueOffset, Vec<QueueEntry>)>,
    history: BTreeMap<u64, Vec<u8>>,
    /// `None` deletes the row.
    rows: BTreeMap<Vec<u8>, Option<Vec<u8>>>,
    catalog: Vec<Change>,
}

impl Batch {
    fn is_empty(&self) -> bool {
        let Self { chunks, queues, history, rows, .. } = self;
        chunks.is_empty() && queues.is_empty() && history.is_empty() && rows.is_empty()
    }
}

impl Writer {
    pub(crate) fn new(store: Store, journal: Journal, head: Head) -> Result<Self> {
        let (catalog, readers) = (store.catalog().clone(), Readers::load(&store)?);
        let (open_chunk, batch, expiry) = Default::default();
        Ok(Self {
            store,
            catalog,
            head,
            committed: head,
            open_chunk,
            batch,
            expiry,
            readers,
            journal,
        })
    }

    /// The view of what has been committed.
    pub fn store(&self) -> &Store {
        &self.store
    }

    /// The position that the next record gets.
    pub fn next_position(&self) -> Position {
        self.head.next_position
    }

    /// See [`Head::young_from`].
    pub fn young_from(&self) -> Position {
        self.head.young_from
    }

    /// Stored with the next batch that has anything else to write.
    pub fn set_young_from(&mut self, position: Position) {
        self.head.young_from = position;
    }

    /// Records before this position have been dropped.
    pub fn log_start(&self) -> Position {
        self.head.log_start
    }

    /// Drops every record before `position`. [`Store::tend_journal`] then deletes the segments that
    /// hold nothing else.
    pub fn drop_log_before(&mut self, position: Position) {
        self.head.log_start = position.clamp(self.head.log_start, self.head.next_position);
    }

    /// Roughly how large the batch is.
    pub fn batch_bytes(&self) -> usize {
        self.batch.chunk_bytes + self.expiry.kept_bytes + 64 * self.batch.rows.len()
    }

    /// Whether the batch deletes rows wholesale. Reads see those until it is committed.
    pub fn deletes_ranges(&self) -> bool {
        let deletes = |it: &Change| matches!(it, Change::DeleteTopic(_) | Change::DeleteGroup(_));
        self.batch.catalog.iter().any(deletes)
            || !self.expiry.buckets.is_empty()
            || self.head.log_start > self.committed.log_start
    }

    pub fn append(&mut self, record: &Record) -> Position {
        let position = self.head.next_position;
        self.head.next_position = position.next();
        self.open_chunk.push(record);
        if self.open_chunk.is_full() {
            self.close_chunk();
        }
        position
    }

    /// Appends a record of another store under its position there, which must not be below the next.
    pub(crate) fn append_at(&mut self, position: Position, record: &Record) {
        if position != self.head.next_position {
            self.close_chunk();
            self.head.next_position = position;
        }
        self.append(record);
    }

    /// Ends the copying of another store, whose next record is to be at `base`.
    pub(crate) fn go_on_from(&mut self, base: Position, next_id: u32, young_from: Position) {
        self.close_chunk();
        self.head = Head { next_position: base, next_id, young_from, ..self.head };
        self.put::<Counters>(&(), &{ self.head });
    }

    fn close_chunk(&mut self) {
        if let Some(chunk) = self.open_chunk.close(self.head.next_position) {
            self.batch.chunk_bytes += chunk.bytes.len();
            self.batch.chunks.push(chunk);
        }
    }

    pub fn record(&mut self, position: Position) -> Result<Option<Record>> {
        if position < self.head.log_start {
            return self.kept_record(position);
        }
        if self.open_chunk.holds(position, self.head.next_position) {
            self.close_chunk();
        }
        let index = self.batch.chunks.partition_point(|chunk| chunk.last < position);
        match self.batch.chunks.get(index).filter(|chunk| chunk.holds(position)) {
            Some(chunk) => chunk.record(position).map(Some),
            None => self.store.reader().record(position),
        }
    }

    /// The message that `content` holds or refers to.
    pub fn original(&mut self, content: Content) -> Result<Original> {
        content.resolve(|first| {
            self.record(first)?.ok_or_else(|| Error::missing_record(first, self.log_start()))
        })
    }

    pub fn enqueue(&mut self, queue: Queue, entry: QueueEntry) -> QueueOffset {
        let new = || (self.store.offsets(queue).end, Vec::new());
        let (first, entries) = self.batch.queues.entry(queue).or_insert_with(new);
        entries.push(entry);
        QueueOffset(first.0 + entries.len() as u64 - 1)
    }

    /// The offsets that `queue` holds.
    pub fn offsets(&self, queue: Queue) -> Range<QueueOffset> {
        let mut offsets = self.store.offsets(queue);
        offsets.end.0 += self.batch.queues.get(&queue).map_or(0, |(_, new)| new.len() as u64);
        offsets.start = self.expiry.starts.get(&queue).copied().unwrap_or(offsets.start);
        offsets
    }

    pub fn entry(&self, queue: Queue, offset: QueueOffset) -> Result<Option<QueueEntry>> {
        match self.batch.queues.get(&queue) {
            _ if self.expiry.starts.get(&queue).is_some_and(|&start| offset < start) => Ok(None),
            Some((first, new)) if offset >= *first => {
                Ok(new.get((offset.0 - first.0) as usize).copied())
            }
            _ => self.store.reader().entry(queue, offset),
        }
    }

    /// Adds to the history of the record at `position`.
    pub fn note(&mut self, position: Position, event: &Event) {
        let bucket = self.batch.history.entry(history::bucket_of(position));
        history::append(position, event, bucket.or_insert_with(|| Vec::with_capacity(1024)));
    }

    pub fn history(&self, position: Position) -> Result<Vec<Event>> {
        if self.expiry.drops_history_of(position) {
            return Ok(Vec::new());
        }
        let mut events = self.store.history(position)?;
        if let Some(new) = self.batch.history.get(&history::bucket_of(position)) {
            history::collect(position, new, &mut events)?;
        }
        Ok(events)
    }

    pub fn get<T: Table>(&self, key: &T::Key) -> Result<Option<T::Value>> {
        match self.batch.rows.get(&tables::encode_key::<T>(key)) {
            Some(value) => value.as_deref().map(tables::decode_value::<T>).transpose(),
            None => self.store.get::<T>(key),
        }
    }

    /// The first `limit` rows of `T` in `range`.
    pub fn scan<T: Table>(&self, range: RangeInclusive<T::Key>, limit: usize) -> Result<Vec<Row<T>>>
    where
        T::Key: Ord,
    {
        let keys = tables::encode_key::<T>(range.start())..=tables::encode_key::<T>(range.end());
        if keys.is_empty() {
            return Ok(Vec::new());
        }
        let unchanged = |key: &[u8], value: &[u8]| {
            let row = || tables::decode_row::<T>(key, value);
            (!self.batch.rows.contains_key(key)).then(row).transpose()
        };
        let stored = self.store.0.db.scan(Family::Tables, keys.clone(), unchanged);
        let stored = stored.filter_map(Result::transpose).take(limit);
        let new = self.batch.rows.range(keys);
        let new =
            new.filter_map(|(key, value)| Some(tables::decode_row::<T>(key, value.as_ref()?)));
        let mut rows = stored.chain(new.take(limit)).collect::<Result<Vec<_>>>()?;
        rows.sort_by(|(left, _), (right, _)| left.cmp(right));
        rows.truncate(limit);
        Ok(rows)
    }

    pub fn put<T: Table>(&mut self, key: &T::Key, value: &T::Value) {
        let key = tables::encode_key::<T>(key);
        self.readers.observe::<T>(&key);
        self.batch.rows.insert(key, Some(encode_value(value)));
    }

    /// Copies a row of another store. What memory holds of the tables is not told.
    pub(crate) fn put_encoded(&mut self, key: &[u8], value: &[u8]) {
        self.batch.rows.insert(key.into(), Some(value.into()));
    }

    pub fn delete<T: Table>(&mut self, key: &T::Key) {
        self.batch.rows.insert(tables::encode_key::<T>(key), None);
    }

    pub fn catalog(&self) -> &Catalog {
        &self.catalog
    }

    fn next_id(&mut self) -> u32 {
        self.head.next_id += 1;
        self.head.next_id
    }

    fn change_catalog(&mut self, change: Change) {
        match &change {
            Change::PutTopic(topic) => self.put::<Topics>(&topic.id, topic),
            Change::DeleteTopic(topic) => self.delete::<Topics>(&topic.id),
            Change::PutGroup(group) => self.put::<Groups>(&group.id, group),
            Change::DeleteGroup(group) => self.delete::<Groups>(&group.id),
        }
        self.catalog.apply(change.clone());
        if let Change::DeleteTopic(_) | Change::DeleteGroup(_) = change {
            self.readers.forget_deleted(&self.catalog);
        }
        self.batch.catalog.push(change);
    }

    /// Creates the topic `name`, or changes it.
    pub fn put_topic(&mut self, name: Name, config: TopicConfig) -> Arc<Topic> {
        let id = self.catalog.topics.named(&name).map(|topic| topic.id);
        let topic =
            Arc::new(Topic { id: id.unwrap_or_else(|| TopicId(self.next_id())), name, config });
        self.change_catalog(Change::PutTopic(topic.clone()));
        topic
    }

    /// Deletes a topic with its queues. The records that they refer to stay in the log.
    pub fn delete_topic(&mut self, topic: Arc<Topic>) {
        self.change_catalog(Change::DeleteTopic(topic));
    }

    /// Creates the group `name`, which must not exist.
    pub fn create_group(&mut self, name: Name) -> Arc<Group> {
        let id = GroupId(self.next_id());
        let config = GroupConfig::default();
        self.update_group(Group { id, name, mode: None, config, lanes: Vec::new() })
    }

    pub fn update_group(&mut self, group: Group) -> Arc<Group> {
        let group = Arc::new(group);
        self.change_catalog(Change::PutGroup(group.clone()));
        group
    }

    /// Deletes a group with its offsets, dead letters and locks. Its id must not be used again.
    pub fn delete_group(&mut self, group: Arc<Group>) {
        self.change_catalog(Change::DeleteGroup(group));
    }

    /// Writes and syncs the batch, makes it visible, and returns the queues that grew.
    ///
    /// After an error nobody knows what reached the disk, and the writer is ahead of it. The only
    /// way on is to open the store again.
    pub fn commit(&mut self) -> Result<Vec<Queue>> {
        self.close_chunk();
        if self.batch.is_empty() && self.head.log_start == self.committed.log_start {
            return Ok(Vec::new());
        }
        self.head.address = self.journal.end().next_batch();
        self.list_segments()?;
        self.put::<Counters>(&(), &{ self.head });
        let changes = self.rocks_batch();
        self.journal.commit(changes, &self.store.0.db)?;
        self.committed = self.head;
        let (batch, expiry) = (std::mem::take(&mut self.batch), std::mem::take(&mut self.expiry));
        Ok(self.publish(batch, expiry))
    }

    /// Lists the segment that the last batch filled, and unlists those that this one drops.
    fn list_segments(&mut self) -> Result<()> {
        let Address { segment, offset } = self.journal.end();
        if segment != self.head.address.segment {
            let (first, end) = (self.head.segment_from, self.committed.next_position);
            self.put::<Segments>(&segment, &Segment { first, end, bytes: offset.into() });
            self.head.segment_from = end;
        }
        if self.head.log_start > self.committed.log_start {
            let store = self.store.clone();
            for row in store.scan::<Segments>(tables::all()) {
                match row? {
                    (number, Segment { end, .. }) if end <= self.head.log_start => {
                        self.delete::<Segments>(&number);
                    }
                    _ => break,
                }
            }
        }
        Ok(())
    }

    /// Stages the batch's chunks in the journal, and makes RocksDB's part of it.
    fn rocks_batch(&mut self) -> WriteBatch {
        let (db, batch) = (&self.store.0.db, &self.batch);
        let mut output = WriteBatch::with_capacity_bytes(64 * batch.rows.len() + (16 << 10));
        let [log, queues, history] =
            [Family::Log, Family::Queues, Family::History].map(|family| db.family(family));
        for chunk in &batch.chunks {
            let extent = self.journal.stage(&chunk.bytes);
            output.put_cf(log, chunk.last.encode(), encode_value(&extent));
        }
        if self.head.log_start > self.committed.log_start {
            output.delete_range_cf(log, Position(0).encode(), self.head.log_start.encode());
        }
        let mut value = Vec::new();
        for (&queue, (first, entries)) in &batch.queues {
            let mut end = first.0;
            for run in entries.chunks(RUN_ENTRIES) {
                end += run.len() as u64;
                value.clear();
                append_value(&run, &mut value);
                output.put_cf(queues, (queue, QueueOffset(end - 1)).encode(), &value);
            }
        }
        for (&bucket, events) in &batch.history {
            output.put_cf(history, (bucket, self.head.address.number()).encode(), events);
        }
        for (key, value) in &batch.rows {
            match value {
                Some(value) => output.put(key, value),
                None => output.delete(key),
            }
        }
        // Last, so that they also take what this batch has added.
        self.expiry.write(db, &mut output);
        for change in &batch.catalog {
            match change {
                Change::DeleteTopic(topic) => {
                    output.delete_range_cf(queues, topic.id.encode(), (topic.id.0 + 1).encode());
                    delete_rows(&mut output, &tables::KEYED_BY_TOPIC, topic.id.0);
                }
                Change::DeleteGroup(group) => {
                    delete_rows(&mut output, &tables::KEYED_BY_GROUP, group.id.0);
                }
                Change::PutTopic(_) | Change::PutGroup(_) => {}
            }
        }
        output
    }

    fn publish(&self, batch: Batch, expiry: Expiry) -> Vec<Queue> {
        let mut recent = self.store.0.recent.write();
        recent.log_start = self.head.log_start;
        batch.chunks.into_iter().for_each(|chunk| recent.push_chunk(chunk));
        for (&queue, (_, entries)) in &batch.queues {
            recent.push_entries(queue, entries);
        }
        expiry.starts.into_iter().for_each(|(queue, start)| recent.trim(queue, start));
        for change in &batch.catalog {
            if let Change::DeleteTopic(topic) = change {
                recent.remove_topic(topic.id);
            }
        }
        drop(recent);
        for change in batch.catalog {
            self.store.0.catalog.write().apply(change);
        }
        batch.queues.into_keys().collect()
    }
}

/// Deletes the rows whose keys start with `id` from the tables with these `prefixes`.
fn delete_rows(output: &mut WriteBatch, prefixes: &[u8], id: u32) {
    for &prefix in prefixes {
        output.delete_range((prefix, id).encode(), (prefix, id + 1).encode());
    }
}
