//! Who has a hold on a topic's messages: each clustering group that reads it, until the group has
//! been offline for too long.
//!
//! That time is counted by the broker's watch and not by the calendar, so neither a broker that was
//! down nor a clock that jumps makes a hold lapse.

use std::sync::Arc;

use halfmoon_protocol::{QueueOffset, names};
use halfmoon_store::tables::{Absences, BroadcastTopics, Group, Offsets, Topic};
use halfmoon_store::{GroupId, Queue, Result};

use super::State;

impl State {
    /// The groups that `topic` owes its messages to, lapsed or not.
    pub(super) fn holders(&self, topic: &Topic) -> Vec<Arc<Group>> {
        let mut groups = self.store.readers(topic.id);
        // A group is owed its retries before it has read any.
        let owner = names::group_of_retry_topic(&topic.name);
        let owner = owner.and_then(|owner| self.store.catalog().groups.named(owner));
        groups.extend(owner.filter(|owner| !groups.contains(owner)).cloned());
        // One that now broadcasts stays: a single stray member must not cost it its backlog.
        groups.retain(|group| !names::is_tools_group(&group.name));
        groups
    }

    /// Whether `topic` is an application's, and no application has ever read it.
    pub(super) fn is_unread(&self, topic: &Topic) -> Result<bool> {
        Ok(names::owning_group(&topic.name).is_none()
            && self.store.readers(topic.id).iter().all(|it| names::is_tools_group(&it.name))
            && self.store.get::<BroadcastTopics>(&topic.id)?.is_none())
    }

    /// The next offset that `group` will consume in a queue of a topic that it reads.
    pub(super) fn place_of(&self, group: GroupId, queue: Queue) -> Result<QueueOffset> {
        let (stored, offsets) =
            (self.store.get::<Offsets>(&(group, queue))?, self.store.offsets(queue));
        Ok(stored.unwrap_or_default().clamp(offsets.start, offsets.end))
    }

    pub(super) fn has_lapsed(&self, group: GroupId) -> Result<bool> {
        let left_at = self.store.get::<Absences>(&group)?;
        Ok(left_at.is_some_and(|at| self.sweep.watched.saturating_sub(at) >= self.policy.hold))
    }

    /// Renews the hold of a group that has been heard from.
    pub(super) fn note_presence(&mut self, group: GroupId) -> Result<()> {
        if self.store.get::<Absences>(&group)?.is_some() {
            self.store.delete::<Absences>(&group);
        }
        Ok(())
    }
}
