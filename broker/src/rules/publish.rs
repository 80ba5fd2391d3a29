//! Plain sends, and the one step by which any record becomes visible to consumers.

use halfmoon_protocol::filter::TagHash;
use halfmoon_protocol::{Message, Position, QueueId, QueueOffset, Timestamp};
use halfmoon_store::tables::Timer;
use halfmoon_store::{Content, Happening, Original, Queue, QueueEntry, Record, TopicId};
use serde::{Deserialize, Serialize};

use super::{Delay, Destination, Effect, Rule, State, Stop};

/// Stores messages for one queue of the first one's topic, at consecutive positions and offsets.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Publish {
    pub first: Message,
    /// The rest of a batch.
    pub rest: Vec<Message>,
    pub destination: Destination,
    pub delay: Option<Delay>,
}

/// Where a sent message is.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Stored {
    pub position: Position,
    pub queue: QueueId,
    /// `None` while it waits for a verdict or a timer.
    pub offset: Option<QueueOffset>,
    /// The time before which it is not delivered, if that is still to come.
    pub due: Option<Timestamp>,
}

/// A run of accepted sends to one topic, so that they can be counted without a look-up for each.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Intake {
    pub topic: TopicId,
    pub messages: u64,
    pub body_bytes: u64,
    /// How many of the messages are halves.
    pub halves: u64,
    /// How many of the messages wait for a timer.
    pub delayed: u64,
}

impl Rule for Publish {
    type Output = Stored;

    fn apply(self, state: &mut State) -> Result<Stored, Stop> {
        let due = state.due_time(self.delay)?;
        let queue = state.queue_for_send(&self.first.topic, self.destination)?;
        let stored = state.store_message(self.first, queue, 0, due);
        for message in self.rest {
            state.store_message(message, queue, 0, due);
        }
        Ok(stored)
    }
}

impl State {
    /// Stores a message that needs no verdict, and publishes it when it is due.
    pub(super) fn store_message(
        &mut self,
        message: Message,
        queue: Queue,
        redeliveries: u32,
        due: Option<Timestamp>,
    ) -> Stored {
        let tag = TagHash::of(message.tag());
        let original = Original { message, due, half: None };
        self.note_intake(queue.topic, &original);
        let position = self.append(queue, redeliveries, Content::Original(original));
        let offset = self.publish_when_due(position, queue, tag, due);
        Stored { position, queue: queue.id, offset, due }
    }

    pub(super) fn note_intake(&mut self, topic: TopicId, sent: &Original) {
        self.tally_send(topic, sent);
        if !matches!(self.effects.last(), Some(Effect::Intake(run)) if run.topic == topic) {
            let run = Intake { topic, messages: 0, body_bytes: 0, halves: 0, delayed: 0 };
            self.effects.push(Effect::Intake(run));
        }
        if let Some(Effect::Intake(run)) = self.effects.last_mut() {
            run.messages += 1;
            run.body_bytes += sent.message.body.len() as u64;
            run.halves += u64::from(sent.half.is_some());
            run.delayed += u64::from(sent.due.is_some());
        }
    }

    pub(super) fn append(&mut self, queue: Queue, redeliveries: u32, content: Content) -> Position {
        self.store.append(&Record { queue, stored_at: self.now, redeliveries, content })
    }

    /// Publishes the record at `position` now, giving its offset, or sets a timer that will.
    pub(super) fn publish_when_due(
        &mut self,
        position: Position,
        queue: Queue,
        tag: TagHash,
        due: Option<Timestamp>,
    ) -> Option<QueueOffset> {
        if let Some(due) = due.filter(|&due| due > self.now) {
            self.set_timer(due, position, Timer::Publish { queue, tag });
            return None;
        }
        let Some(topic) = self.store.catalog().topics.numbered(queue.topic) else {
            self.note(position, Happening::Dropped);
            return None;
        };
        // The topic may have lost the queue while the message waited.
        let id = QueueId(queue.id.0 % topic.config.queues());
        let entry = QueueEntry { position, tag, published_at: self.now };
        let offset = self.store.enqueue(Queue { id, ..queue }, entry);
        self.note(position, Happening::Published { queue: id, offset });
        Some(offset)
    }

    /// Where the record at `position` was published, if it has been.
    pub(super) fn placement(&self, position: Position) -> Result<Option<QueueOffset>, Stop> {
        let history = self.store.history(position)?;
        Ok(history.iter().find_map(|event| match event.what {
            Happening::Published { offset, .. } => Some(offset),
            _ => None,
        }))
    }
}
