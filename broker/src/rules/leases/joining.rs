//! A group's taking up leases, and its giving them up for pulls.
//!
//! A consumer leases from one topic at a time, and must get that topic's retries alone. So the group's
//! retry topic has a *lane* for each topic: one more queue, after the first. Consumers that pull read
//! every queue of it anyway. What they have left in the first queue is sorted into the lanes.

use std::sync::Arc;

use halfmoon_protocol::{Name, Position, QueueId, QueueOffset, limits, names};
use halfmoon_store::tables::{Group, GroupMode, Offsets, TopicConfig};
use halfmoon_store::{Error, Happening, Queue};
use serde::{Deserialize, Serialize};

use crate::rules::retries::Unhandled;
use crate::rules::{Refusal, Rule, StartOffset, State, Stop};

const MOST_LANES: usize = limits::QUEUES_PER_TOPIC as usize - 1;
/// How many retries one [`SortRetries`] moves.
pub const SORTED_AT_ONCE: u64 = 256;

/// Makes `group` one that leases, and gives it a place in every queue that it needs for `topic`.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct OpenLeases {
    pub group: Name,
    pub topic: Name,
}

impl Rule for OpenLeases {
    type Output = ();

    fn apply(self, state: &mut State) -> Result<(), Stop> {
        let topic = state.topic(&self.topic).cloned().ok_or(Refusal::NoSuchTopic(self.topic))?;
        if topic.name == names::retry_topic(&self.group) {
            return Err(Refusal::OwnRetryTopic(topic.name.clone()).into());
        }
        let mut group = state.group_or_new(&self.group)?;
        if group.lanes.len() >= MOST_LANES && !group.lanes.contains(&topic.name) {
            return Err(Refusal::TooManyLanes(self.group).into());
        }
        if group.mode != Some(GroupMode::Leases) {
            let mode = Some(GroupMode::Leases);
            group = state.store.update_group(Group { mode, ..Group::clone(&group) });
        }
        let retries = [state.retry_queue(&group), state.lane(&group, &topic.name)];
        // All are chosen before any is stored, which would make the topic one that the group reads.
        let mut starts = Vec::new();
        for queue in topic.queues().chain(retries) {
            let (group, offsets) = (self.group.clone(), state.store.offsets(queue));
            let start = StartOffset { group, queue, from_time: false, stored_only: false };
            starts.push((queue, start.apply(state)?.unwrap_or(offsets.end).min(offsets.end)));
        }
        for (queue, start) in starts {
            if state.store.get::<Offsets>(&(group.id, queue))? != Some(start) {
                state.place_group(&group, queue, start)?;
            }
            // Its consumers learn how it stands from the batch that has looked.
            state.ledger(&group, queue)?;
        }
        Ok(())
    }
}

/// Moves some of what waits in the first queue of a group's retry topic to the lanes.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct SortRetries(pub Name);

impl Rule for SortRetries {
    type Output = ();

    fn apply(self, state: &mut State) -> Result<(), Stop> {
        let group = state.group(&self.0)?;
        if group.mode != Some(GroupMode::Leases) {
            return Ok(());
        }
        let queue = state.retry_queue(&group);
        let offsets = state.store.offsets(queue);
        let from = state.ledger(&group, queue)?.next.max(offsets.start);
        let until = offsets.end.min(QueueOffset(from.0.saturating_add(SORTED_AT_ONCE)));
        for offset in from.0..until.0 {
            state.move_to_retries(&group, queue, QueueOffset(offset))?;
        }
        Ok(state.place_group(&group, queue, until)?)
    }
}

impl State {
    /// The queue through which `message` returns to its group.
    pub(in crate::rules) fn queue_for_redelivery(
        &mut self,
        message: &Unhandled,
    ) -> Result<Queue, Stop> {
        let (group, met_in) = (&message.group, message.queue);
        let retries = self.retry_queue(group);
        if group.mode != Some(GroupMode::Leases) {
            return Ok(retries);
        }
        if met_in.topic == retries.topic && met_in != retries {
            return Ok(met_in);
        }
        let topic = self.store.catalog().topics.numbered(met_in.topic).map(|it| it.name.clone());
        let topic = match topic.filter(|name| group.lanes.contains(name)) {
            Some(topic) => topic,
            None => self.likely_source(group, message.first)?,
        };
        Ok(self.lane(group, &topic))
    }

    /// The topic in which `group` will have met the message at `first`, where no record says: its
    /// own, or else one in which it was another group's dead letter.
    fn likely_source(&mut self, group: &Group, first: Position) -> Result<Name, Stop> {
        let record = self.store.record(first)?.ok_or(Error::Damaged("a retried message"))?;
        let own = Name::new(self.store.original(record.content)?.message.original_topic());
        if group.lanes.contains(&own) {
            return Ok(own);
        }
        let history = self.store.history(first)?;
        let groups = &self.store.catalog().groups;
        let buried_in = history.iter().rev().filter_map(|event| match event.what {
            Happening::Died { group, .. } => {
                Some(names::dead_letter_topic(&groups.numbered(group)?.name))
            }
            _ => None,
        });
        // Any lane that it reads is better than one that it does not.
        let of_other_groups =
            group.lanes.iter().rev().filter(|it| names::owning_group(it).is_some()).cloned();
        Ok(buried_in.chain(of_other_groups).find(|it| group.lanes.contains(it)).unwrap_or(own))
    }

    /// The lane for `topic`, which is created on first use.
    fn lane(&mut self, group: &Group, topic: &Name) -> Queue {
        let current = self.store.catalog().groups.numbered(group.id).cloned();
        let group = current.unwrap_or_else(|| Arc::new(group.clone()));
        let index = group.lanes.iter().position(|it| it == topic).unwrap_or(group.lanes.len());
        if index == group.lanes.len() && index < MOST_LANES {
            let lanes = group.lanes.iter().chain([topic]).cloned().collect();
            self.store.update_group(Group { lanes, ..Group::clone(&group) });
        }
        let id = QueueId((index + 1).min(MOST_LANES) as u16);
        let (first, name) = (self.retry_queue(&group), names::retry_topic(&group.name));
        if let Some(short) = self.topic(&name).filter(|it| it.config.read_queues <= id.0) {
            let config = TopicConfig { read_queues: id.0 + 1, ..short.config.clone() };
            self.store.put_topic(name, config);
        }
        Queue { id, ..first }
    }

    /// Gives the message at `offset` to `group` through its retries, without counting a failure.
    fn move_to_retries(
        &mut self,
        group: &Group,
        queue: Queue,
        offset: QueueOffset,
    ) -> Result<(), Stop> {
        if let Some(moved) = self.unhandled_at(group, queue, offset)? {
            let retry = self.redeliver(&moved, moved.redeliveries, None)?;
            self.note(moved.first, Happening::Moved { group: group.id, retry });
        }
        Ok(())
    }

    /// Leaves `group` with offsets alone. What is open becomes retries, so that nothing acknowledged
    /// comes again. Where that would break the order, or nobody would read them, the group goes on
    /// from its first open message instead.
    pub(in crate::rules) fn end_leasing(
        &mut self,
        group: &Group,
        mode: GroupMode,
    ) -> Result<(), Stop> {
        for queue in self.queues_with_ledgers(group)? {
            let ledger = self.ledger(group, queue)?.clone();
            if ledger.runs.is_empty() {
                continue;
            }
            if group.config.fifo || mode != GroupMode::WithRetries {
                self.place_group(group, queue, ledger.floor())?;
                continue;
            }
            for offset in ledger.runs.iter().flat_map(|run| run.offsets.start.0..run.offsets.end.0)
            {
                self.move_to_retries(group, queue, QueueOffset(offset))?;
            }
            self.edit_ledger(group, queue, |ledger| ledger.runs.clear())?;
        }
        Ok(())
    }
}
