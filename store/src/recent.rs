//! The end of the log and of each queue, in memory, so that a consumer which keeps up never
//! reaches the disk. It holds only what is durable.

use std::collections::VecDeque;
use std::ops::Range;

use foldhash::HashMap;
use halfmoon_protocol::{Position, QueueOffset};

use crate::format::keys::{Queue, TopicId};
use crate::format::log::Chunk;
use crate::format::queues::QueueEntry;

const LOG_BYTES: usize = 24 << 20;
const QUEUE_ENTRIES: usize = 1 << 17;

#[derive(Default)]
pub(crate) struct Recent {
    pub log_start: Position,
    pub first_offset: QueueOffset,
    chunks: VecDeque<Chunk>,
    chunk_bytes: usize,
    tails: HashMap<Queue, Tail>,
    /// Which queue got how many entries, oldest first, so that the oldest can be forgotten.
    arrivals: VecDeque<(Queue, usize)>,
    entries: usize,
}

struct Tail {
    offsets: Range<QueueOffset>,
    /// The entries just before `offsets.end`.
    entries: VecDeque<QueueEntry>,
}

impl Recent {
    pub fn push_chunk(&mut self, chunk: Chunk) {
        self.chunk_bytes += chunk.bytes.len();
        self.chunks.push_back(chunk);
        while self.chunk_bytes > LOG_BYTES
            && let Some(oldest) = self.chunks.pop_front()
        {
            self.chunk_bytes -= oldest.bytes.len();
        }
    }

    pub fn chunk(&self, position: Position) -> Option<&Chunk> {
        let index = self.chunks.partition_point(|chunk| chunk.last < position);
        self.chunks.get(index).filter(|chunk| chunk.holds(position) && position >= self.log_start)
    }

    pub fn set_offsets(&mut self, queue: Queue, offsets: Range<QueueOffset>) {
        self.tail(queue).offsets = offsets;
    }

    fn tail(&mut self, queue: Queue) -> &mut Tail {
        let offsets = self.first_offset..self.first_offset;
        self.tails.entry(queue).or_insert(Tail { offsets, entries: VecDeque::new() })
    }

    /// Raises the start of `queue`. Entries before it that are in memory go when their turn comes.
    pub fn trim(&mut self, queue: Queue, start: QueueOffset) {
        let offsets = &mut self.tail(queue).offsets;
        *offsets = start..offsets.end.max(start);
    }

    pub fn filled_queues(&self) -> Vec<Queue> {
        let filled = self.tails.iter().filter(|(_, tail)| !tail.offsets.is_empty());
        filled.map(|(&queue, _)| queue).collect()
    }

    pub fn offsets(&self, queue: Queue) -> Range<QueueOffset> {
        let unwritten = self.first_offset..self.first_offset;
        self.tails.get(&queue).map_or(unwritten, |tail| tail.offsets.clone())
    }

    pub fn push_entries(&mut self, queue: Queue, entries: &[QueueEntry]) {
        let tail = self.tail(queue);
        tail.offsets.end.0 += entries.len() as u64;
        tail.entries.extend(entries);
        self.arrivals.push_back((queue, entries.len()));
        self.entries += entries.len();
        while self.entries > QUEUE_ENTRIES
            && let Some((queue, count)) = self.arrivals.pop_front()
        {
            self.entries -= count;
            if let Some(Tail { entries, .. }) = self.tails.get_mut(&queue) {
                entries.drain(..count);
                if entries.len() < entries.capacity() / 4 {
                    entries.shrink_to_fit();
                }
            }
        }
    }

    pub fn remove_topic(&mut self, topic: TopicId) {
        self.tails.retain(|queue, _| queue.topic != topic);
    }

    /// The entries at `offsets`, which the queue must have, if all are in memory.
    pub fn entries(&self, queue: Queue, offsets: &Range<QueueOffset>) -> Option<Vec<QueueEntry>> {
        let tail = self.tails.get(&queue)?;
        let first = tail.offsets.end.0 - tail.entries.len() as u64;
        let index = |offset: QueueOffset| offset.0.checked_sub(first).map(|index| index as usize);
        Some(tail.entries.range(index(offsets.start)?..index(offsets.end)?).copied().collect())
    }
}
