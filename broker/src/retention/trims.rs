//! How far each queue has expired. Whether a group still holds that is for the rule to say.

use halfmoon_protocol::{QueueOffset, Timestamp, names};
use halfmoon_store::tables::{DeadLetters, Topic};
use halfmoon_store::{Error, Queue};
use itertools::Itertools;

use super::{Apply, Round};
use crate::rules::{Trim, TrimQueues};

const STEP_QUEUES: usize = 256;

impl Round<'_> {
    pub(super) fn trim_queues<E: From<Error>>(&self, apply: &mut impl Apply<E>) -> Result<(), E> {
        let queues = self.store.filled_queues().into_iter();
        for step in &queues.filter_map(|queue| self.trim(queue).transpose()).chunks(STEP_QUEUES) {
            apply(TrimQueues(step.try_collect()?).into())?;
        }
        Ok(())
    }

    fn trim(&self, queue: Queue) -> Result<Option<Trim>, Error> {
        let Some(topic) = self.topic_of(queue) else { return Ok(None) };
        let (start, expired) =
            (self.store.offsets(queue).start, self.offset_at(queue, self.horizon(&topic))?);
        if expired == start {
            return Ok(None);
        }
        let until = self.first_open_letter(&topic, queue, expired)?.unwrap_or(expired);
        let unread_until = (!names::is_built_in_topic(&topic.name, &self.facts.cluster))
            .then(|| self.offset_at(queue, self.facts.now - self.facts.policy.hold));
        Ok(Some(Trim { queue, until, unread_until: unread_until.transpose()? }))
    }

    pub(super) fn topic_of(&self, queue: Queue) -> Option<std::sync::Arc<Topic>> {
        self.store.catalog().topics.numbered(queue.topic).cloned()
    }

    /// The first offset of `queue` that is no older than `time`. Mostly that is its start.
    pub(super) fn offset_at(&self, queue: Queue, time: Timestamp) -> Result<QueueOffset, Error> {
        let (reader, start) = (self.store.reader(), self.store.offsets(queue).start);
        match reader.entry(queue, start)? {
            Some(oldest) if oldest.published_at < time => reader.offset_at(queue, time),
            _ => Ok(start),
        }
    }

    /// A letter that has been closed never opens again, so the rule need not check this.
    fn first_open_letter(
        &self,
        topic: &Topic,
        queue: Queue,
        before: QueueOffset,
    ) -> Result<Option<QueueOffset>, Error> {
        let group = names::group_of_dead_letter_topic(&topic.name);
        let Some(group) = group.and_then(|group| self.store.group(group)) else { return Ok(None) };
        let mut reader = self.store.reader();
        for entry in self.entries(queue, self.store.offsets(queue).start..before) {
            let (offset, letter) = entry?;
            let first = reader.record(letter)?.and_then(|it| it.content.first()).unwrap_or(letter);
            let dead = self.store.get::<DeadLetters>(&(group.id, first))?;
            if dead.is_some_and(|dead| dead.letter == letter) {
                return Ok(Some(offset));
            }
        }
        Ok(None)
    }
}
