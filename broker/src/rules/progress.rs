//! A group's progress: for each queue, the next offset that it will consume.

use std::time::Duration;

use halfmoon_protocol::{Name, QueueOffset, names};
use halfmoon_store::Queue;
use halfmoon_store::tables::{self, GroupMode, Offsets, Topic};
use serde::{Deserialize, Serialize};

use super::{Refusal, Rule, State, Stop};

/// A queue whose first message is younger than this is read from the start by a new group, so that
/// it does not matter whether producer or consumer was deployed first.
const YOUNG_QUEUE: Duration = Duration::from_secs(24 * 3600);

/// Stores a group's offsets, as its members report them. One may be lower than the last.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct CommitOffsets {
    pub group: Name,
    pub offsets: Vec<(Queue, QueueOffset)>,
}

impl Rule for CommitOffsets {
    type Output = ();

    fn apply(self, state: &mut State) -> Result<(), Stop> {
        let group = state.group_or_new(&self.group)?;
        if group.mode == Some(GroupMode::Leases) {
            return Err(Refusal::GroupLeases(self.group).into());
        }
        state.note_presence(group.id)?;
        // A lower one is what a member remembers from before the store was restored.
        let first = state.store().first_offset();
        for (queue, offset) in self.offsets.into_iter().filter(|&(_, offset)| offset >= first) {
            // Idle consumers repeat their offsets every few seconds, which need not cost a sync.
            let was = state.store.get::<Offsets>(&(group.id, queue))?;
            if was != Some(offset) {
                state.store.put::<Offsets>(&(group.id, queue), &offset);
                state.close_consumed(&group.name, queue, was.unwrap_or(offset)..offset)?;
            }
        }
        Ok(())
    }
}

/// Stores a group's offsets for an operator. What it skips does not count as consumed.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct MoveOffsets {
    pub group: Name,
    pub offsets: Vec<(Queue, QueueOffset)>,
}

impl Rule for MoveOffsets {
    type Output = ();

    fn apply(self, state: &mut State) -> Result<(), Stop> {
        let group = state.group_or_new(&self.group)?;
        for (queue, offset) in self.offsets {
            state.place_group(&group, queue, offset)?;
        }
        Ok(())
    }
}

/// Asks where a group goes on in a queue. `None` leaves that to the consumer's own setting. It
/// changes nothing, and is a command so that it sees every commit made before it.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct StartOffset {
    pub group: Name,
    pub queue: Queue,
    /// Whether the consumer wants to start at a time, if its group is new to the topic.
    pub from_time: bool,
    /// Whether to give the stored offset or nothing.
    pub stored_only: bool,
}

impl Rule for StartOffset {
    type Output = Option<QueueOffset>;

    fn apply(self, state: &mut State) -> Result<Option<QueueOffset>, Stop> {
        let Self { queue, .. } = self;
        let mut reads_topic = false;
        if let Ok(group) = state.group(&self.group) {
            if let Some(stored) = state.store.get::<Offsets>(&(group.id, queue))? {
                return Ok(Some(stored));
            }
            let in_topic = tables::in_topic(group.id, queue.topic);
            reads_topic = !state.store.scan::<Offsets>(in_topic, 1)?.is_empty();
        }
        if self.stored_only {
            return Ok(None);
        }
        let offsets = state.store.offsets(queue);
        let topic = state.store.catalog().topics.numbered(queue.topic);
        let is_retry =
            topic.is_some_and(|topic| names::group_of_retry_topic(&topic.name).is_some());
        if is_retry || reads_topic {
            return Ok(Some(offsets.start));
        }
        let is_from_start = state.is_young(queue)? && !self.from_time;
        Ok(is_from_start.then(|| state.store().first_offset()))
    }
}

impl State {
    fn is_young(&mut self, queue: Queue) -> Result<bool, Stop> {
        let zero = self.store().first_offset();
        Ok(match self.store.entry(queue, zero)? {
            Some(first) => self.now.since(first.published_at) < YOUNG_QUEUE,
            None => self.store.offsets(queue).end == zero,
        })
    }

    /// Puts those of `groups` that have no place in `topic` at its start, unless it has an old queue.
    pub(super) fn start_in_young_topic(
        &mut self,
        topic: &Topic,
        groups: &[Name],
    ) -> Result<(), Stop> {
        for queue in topic.queues() {
            if !self.is_young(queue)? {
                return Ok(());
            }
        }
        for name in groups {
            if let Ok(group) = self.group(name)
                && self.store.scan::<Offsets>(tables::in_topic(group.id, topic.id), 1)?.is_empty()
            {
                for queue in topic.queues() {
                    let start = self.store.offsets(queue).start;
                    self.place_group(&group, queue, start)?;
                }
            }
        }
        Ok(())
    }
}
