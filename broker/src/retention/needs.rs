//! Whether one record is still needed. It costs a few reads, so it is asked only of records that
//! linger or are kept.
//!
//! An original and its retries, dead letters and replays are needed together, for as long as any of
//! them is. So a body outlasts every reference to it, and a timeline stays whole.

use halfmoon_protocol::{Position, Verdict};
use halfmoon_store::tables::{Conflicts, DeadLetters};
use halfmoon_store::{Content, Event, Happening, Queue, Reader, Record, Result, Source};

use super::Round;

impl Round<'_> {
    pub(super) fn is_needed(&self, reader: &mut Reader<'_>, position: Position) -> Result<bool> {
        let (first, record) = match reader.record(position)? {
            Some(Record { content: Content::Redelivery(first), .. }) => {
                (first, reader.record(first)?)
            }
            record => (position, record),
        };
        let Some(Record { queue, content: Content::Original(original), .. }) = record else {
            return Ok(false);
        };
        // Before the history, which has the verdict if the conflict ends in between.
        if self.store.get::<Conflicts>(&first)?.is_some() {
            return Ok(true);
        }
        let history = self.store.history(first)?;
        let verdict = Event::verdict(&history);
        let is_live = match verdict {
            None if original.half.is_some() => true,
            Some((Verdict::Rollback, _)) => false,
            _ => self.is_queued_or_scheduled(queue, &history),
        };
        let is_provisional = verdict == Some((Verdict::Rollback, Source::Check));
        if is_live || self.is_recent(queue, &history, is_provisional) {
            return Ok(true);
        }
        for Event { what, .. } in history.iter().rev() {
            if let Happening::Died { group, .. } = *what
                && self.store.get::<DeadLetters>(&(group, first))?.is_some()
            {
                return Ok(true);
            }
            if let Some(again) = what.redelivery()
                && let Some(Record { queue, .. }) = reader.record(again)?
                && self.is_queued_or_scheduled(queue, &self.store.history(again)?)
            {
                return Ok(true);
            }
        }
        Ok(false)
    }

    /// For a record that needs no verdict, or has been committed.
    fn is_queued_or_scheduled(&self, queue: Queue, history: &[Event]) -> bool {
        let is_queued = history.iter().find_map(|event| match event.what {
            Happening::Published { queue: id, offset } => Some(
                self.topic_of(queue).is_some()
                    && offset >= self.store.offsets(Queue { id, ..queue }).start,
            ),
            Happening::Dropped | Happening::Recalled => Some(false),
            _ => None,
        });
        is_queued.unwrap_or(true)
    }

    /// What ended in no queue, or was repaired, can be looked into for as long as a message can. A
    /// rollback that the sender may yet override does not give way to the size limit.
    fn is_recent(&self, queue: Queue, history: &[Event], is_provisional: bool) -> bool {
        let (Some(topic), Some(last)) = (self.topic_of(queue), history.last()) else {
            return false;
        };
        let is_of_interest = history.iter().any(|it| matches!(it.what, Happening::Ordered { .. }))
            || Event::publication(history).is_none();
        let horizon = if is_provisional { self.aged_out(&topic) } else { self.horizon(&topic) };
        is_of_interest && last.at >= horizon
    }
}
