//! Dead letters: messages that a group will not be given again unless an operator replays them.
//!
//! Each is a record in `%DLQ%group`, which reads as an ordinary topic, and a row that lasts for as
//! long as it is open.

use halfmoon_protocol::filter::TagHash;
use halfmoon_protocol::{Message, Name, Position, names};
use halfmoon_store::tables::{
    Attempts, DeadLetter, DeadLetters, DeadReason, Group, GroupMode, Offsets,
};
use halfmoon_store::{Closure, Content, Error, GroupId, Happening, Queue};
use serde::{Deserialize, Serialize};

use super::retries::Unhandled;
use super::{Effect, Refusal, Rule, State, Stop, Stored, Trouble};

/// Says that a member of `group` is skipping these records, although another member wants them.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct PassOver {
    pub group: Name,
    pub positions: Vec<Position>,
}

impl Rule for PassOver {
    type Output = ();

    fn apply(self, state: &mut State) -> Result<(), Stop> {
        for position in self.positions {
            if let Some(skipped) = state.unhandled_delivery(&self.group, position)? {
                state.bury(&skipped, skipped.redeliveries, DeadReason::MixedSubscriptions);
            }
        }
        Ok(())
    }
}

/// A message that is sent straight to a group's dead-letter topic, as when it is carried over from
/// another broker.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct SendDeadLetter {
    pub group: Name,
    pub message: Message,
    /// How often the group has been given it.
    pub deliveries: u32,
}

impl Rule for SendDeadLetter {
    type Output = Stored;

    fn apply(self, state: &mut State) -> Result<Stored, Stop> {
        let group = state.group_or_new(&self.group)?;
        Ok(state.bury_copy(&group, self.message, self.deliveries))
    }
}

impl State {
    /// Returns an open dead letter to its group alone, with a fresh budget.
    pub(super) fn replay(&mut self, group: &Group, first: Position) -> Result<(), Stop> {
        let record = self.store.record(first)?.ok_or(Error::Damaged("a dead letter"))?;
        let tag = TagHash::of(self.store.original(record.content)?.message.tag());
        let last_retry = match self.store.get::<Attempts>(&(first, group.id))? {
            Some(position) => self.store.record(position)?,
            None => None,
        };
        let queue = last_retry.map_or_else(|| self.retry_queue(group), |retry| retry.queue);
        let dead = Unhandled { group: group.clone().into(), first, queue, tag, redeliveries: 0 };
        let replay = self.redeliver(&dead, 0, None)?;
        self.remove_dead_letter(group.id, first);
        self.note(first, Happening::Replayed { group: group.id, replay });
        Ok(())
    }

    /// Closes an open dead letter without delivering it.
    pub(super) fn close_dead_letter(&mut self, group: GroupId, first: Position, how: Closure) {
        self.remove_dead_letter(group, first);
        self.note(first, Happening::Closed { group, how });
    }

    fn remove_dead_letter(&mut self, group: GroupId, first: Position) {
        self.store.delete::<DeadLetters>(&(group, first));
        self.counts.add_dead_letters(group, first, -1);
    }

    pub(super) fn check_receives_retries(&mut self, group: &Group) -> Result<(), Stop> {
        match group.mode {
            None | Some(GroupMode::WithRetries | GroupMode::Leases) => Ok(()),
            Some(GroupMode::Broadcast) => {
                Err(Refusal::ReplayToBroadcast(group.name.clone()).into())
            }
            // An application that pulls may read the retry topic without having said so.
            Some(GroupMode::WithoutRetries) => {
                let queue = self.retry_queue(group);
                let offset = self.store.get::<Offsets>(&(group.id, queue))?;
                offset.map(drop).ok_or_else(|| Refusal::ReplayToNoReader(group.name.clone()).into())
            }
        }
    }

    /// Makes a dead letter of a message that is in the log.
    pub(super) fn bury(&mut self, message: &Unhandled, deliveries: u32, reason: DeadReason) {
        let queue = self.dead_letter_queue(&message.group);
        let letter = self.append(queue, deliveries, Content::Redelivery(message.first));
        self.publish_when_due(letter, queue, message.tag, None);
        let letter = DeadLetter { letter, died_at: self.now, deliveries, reason };
        self.open_dead_letter(&message.group, message.first, &letter);
    }

    /// Makes a dead letter of a consumer's own copy of a message.
    pub(super) fn bury_copy(&mut self, group: &Group, message: Message, deliveries: u32) -> Stored {
        let queue = self.dead_letter_queue(group);
        let stored = self.store_message(message, queue, deliveries, None);
        let (letter, reason) = (stored.position, DeadReason::RetriesExhausted);
        let dead = DeadLetter { letter, died_at: self.now, deliveries, reason };
        self.open_dead_letter(group, letter, &dead);
        stored
    }

    pub(super) fn dead_letter_queue(&mut self, group: &Group) -> Queue {
        self.queue_of_group_topic(names::dead_letter_topic(&group.name))
    }

    fn open_dead_letter(&mut self, group: &Group, first: Position, dead: &DeadLetter) {
        self.store.put::<DeadLetters>(&(group.id, first), dead);
        self.counts.add_dead_letters(group.id, first, 1);
        self.linger(first);
        let DeadLetter { letter, reason, .. } = *dead;
        self.note(first, Happening::Died { group: group.id, letter, reason });
        self.effects.push(Effect::Trouble(Trouble::DeadLetter { group: group.name.clone() }));
    }
}
