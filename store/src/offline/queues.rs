//! The walk through the queues, and the offsets that their entries get in the target.

use std::collections::BTreeMap;
use std::ops::Range;

use halfmoon_protocol::QueueOffset;

use super::Walk;
use crate::format::keys::Key;
use crate::format::queues::RunKey;
use crate::format::{Family, take_value};
use crate::tables::{self, QueueStarts};
use crate::{Queue, QueueEntry, Result};

/// From a source's offsets to the target's: all move up alike, and then close over what is lost.
#[derive(Default)]
pub(super) struct Numbering {
    rise: u64,
    /// For each queue the offsets that are lost, each stretch with how many were lost before it.
    gaps: BTreeMap<Queue, Vec<(Range<QueueOffset>, u64)>>,
    ends: BTreeMap<Queue, QueueOffset>,
    /// The end of a queue that has no entries.
    first: QueueOffset,
}

impl Numbering {
    pub fn has_gaps(&self) -> bool {
        !self.gaps.is_empty()
    }

    fn remove(&mut self, queue: Queue, offsets: Range<QueueOffset>) {
        let gaps = self.gaps.entry(queue).or_default();
        match gaps.last_mut() {
            Some((last, _)) if last.end == offsets.start => last.end = offsets.end,
            Some(&mut (Range { start, end }, before)) => {
                gaps.push((offsets, before + end.0 - start.0))
            }
            None => gaps.push((offsets, 0)),
        }
    }

    /// The new offset of the first sound entry from `offset` on. Without gaps, `queue` does not matter.
    pub fn moved(&self, queue: Option<Queue>, offset: QueueOffset) -> QueueOffset {
        let gaps = queue.and_then(|queue| self.gaps.get(&queue)).map_or(&[][..], Vec::as_slice);
        let last = gaps[..gaps.partition_point(|(gap, _)| gap.start < offset)].last();
        let lost = last.map_or(0, |(gap, before)| before + offset.min(gap.end).0 - gap.start.0);
        QueueOffset(offset.0 - lost + self.rise)
    }

    /// Like [`moved`](Self::moved), for a group's place, which must not lie past what comes next.
    pub fn progress(&self, queue: Queue, offset: QueueOffset) -> QueueOffset {
        let end = self.ends.get(&queue).copied().unwrap_or(self.first);
        self.moved(Some(queue), offset.clamp(self.first, end))
    }
}

impl Walk<'_> {
    pub(super) fn queues(&mut self) -> Result<()> {
        let (store, first) = (self.store.clone(), self.head.first_offset);
        self.numbering.first = first;
        self.numbering.rise = self.target.first_offset().map_or(0, |new| new.0 - first.0);
        for row in store.scan::<QueueStarts>(tables::all()) {
            let (queue, start) = row?;
            self.numbering.ends.insert(queue, start);
            self.target.start_queue(queue, self.numbering.moved(None, start))?;
        }
        let read_run = |key: &[u8], mut value: &[u8]| {
            Ok((RunKey::decode(key)?, take_value::<Vec<QueueEntry>>(&mut value, "a queue")?))
        };
        for run in store.0.db.scan_all(Family::Queues, read_run) {
            let ((queue, last), entries) = run?;
            self.need(queue);
            let start = QueueOffset(last.next().0.saturating_sub(entries.len() as u64));
            let end = self.numbering.ends.entry(queue).or_insert(first);
            let expected = std::mem::replace(end, last.next().max(*end));
            if expected < start {
                let what =
                    format!("offsets {expected} to {} of {}", start.0 - 1, self.queue_name(queue));
                self.findings.lost(None, what);
                self.numbering.remove(queue, expected..start);
            }
            for (offset, entry) in (start.0..).map(QueueOffset).zip(entries) {
                if offset >= expected {
                    self.entry(queue, offset, entry)?;
                }
            }
        }
        Ok(())
    }

    fn entry(&mut self, queue: Queue, offset: QueueOffset, entry: QueueEntry) -> Result<()> {
        if self.sound.contains(entry.position) {
            self.findings.summary.queue_entries += 1;
            return self.target.write(|writer| _ = writer.enqueue(queue, entry));
        }
        let what = format!("the message at offset {offset} of {}", self.queue_name(queue));
        self.findings.lost(entry.position, what);
        self.numbering.remove(queue, offset..offset.next());
        Ok(())
    }

    fn queue_name(&self, queue: Queue) -> String {
        format!("{}, queue {}", self.topic_name(queue.topic), queue.id)
    }
}
