//! What was last read from the disk. A chunk holds messages of many queues, so a group that works
//! through a backlog would otherwise read and check it once for each of them.

use std::collections::{BTreeMap, VecDeque};
use std::ops::Range;

use halfmoon_protocol::{Position, QueueOffset};

use crate::format::keys::Queue;
use crate::format::log::Chunk;
use crate::format::queues::QueueEntry;

#[derive(Default)]
pub(crate) struct Cold {
    /// By last position.
    chunks: Latest<Position, Chunk, { 6 << 20 }>,
    /// By the offset that follows them.
    entries: Latest<(Queue, QueueOffset), Vec<QueueEntry>, { 1 << 20 }>,
}

impl Cold {
    pub fn chunk(&self, position: Position) -> Option<&Chunk> {
        let (_, chunk) = self.chunks.first_from(position)?;
        chunk.holds(position).then_some(chunk)
    }

    pub fn add_chunk(&mut self, chunk: Chunk) {
        self.chunks.add(chunk.last, chunk.bytes.len(), chunk);
    }

    pub fn entries(&self, queue: Queue, offsets: &Range<QueueOffset>) -> Option<Vec<QueueEntry>> {
        let (&(found, end), entries) = self.entries.first_from((queue, offsets.end))?;
        let index = |at: QueueOffset| entries.len().checked_sub(end.0.checked_sub(at.0)? as usize);
        let wanted = entries.get(index(offsets.start)?..index(offsets.end)?)?;
        (found == queue).then(|| wanted.to_vec())
    }

    pub fn add_entries(&mut self, queue: Queue, first: QueueOffset, entries: Vec<QueueEntry>) {
        let end = QueueOffset(first.0 + entries.len() as u64);
        self.entries.add((queue, end), entries.capacity() * size_of::<QueueEntry>(), entries);
    }
}

/// A sorted map of the values that were added last, up to about `BYTES`.
struct Latest<K, V, const BYTES: usize> {
    values: BTreeMap<K, V>,
    /// Oldest first, each with its size.
    order: VecDeque<(K, usize)>,
    bytes: usize,
}

impl<K, V, const BYTES: usize> Default for Latest<K, V, BYTES> {
    fn default() -> Self {
        Self { values: BTreeMap::new(), order: VecDeque::new(), bytes: 0 }
    }
}

impl<K: Copy + Ord, V, const BYTES: usize> Latest<K, V, BYTES> {
    fn first_from(&self, key: K) -> Option<(&K, &V)> {
        self.values.range(key..).next()
    }

    fn add(&mut self, key: K, bytes: usize, value: V) {
        let bytes = bytes + 2 * size_of::<(K, V)>();
        if self.values.contains_key(&key) {
            return;
        }
        self.values.insert(key, value);
        self.order.push_back((key, bytes));
        self.bytes += bytes;
        while self.bytes > BYTES
            && let Some((oldest, bytes)) = self.order.pop_front()
        {
            self.values.remove(&oldest);
            self.bytes -= bytes;
        }
    }
}
