//! Plain sends, and the one step by which any record becomes visible to consumers.

use halfmoon_protocol::filter::TagHash;
use halfmoon_protocol::{Message, Position, QueueId, QueueOffset, Timestamp};
use halfmoon_store::tables::Timer;
use halfmoon_store::{Content, Event, Happening, Original, Queue, QueueEntry, Record};
use serde::{Deserialize, Serialize};

use super::{Delay, Destination, PROMPT_POSITIONS, Rule, State, Stop};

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
        self.tally_send(queue.topic, &original);
        let position = self.append(queue, redeliveries, Content::Original(original));
        let offset = self.publish_when_due(position, queue, tag, due);
        Stored { position, queue: queue.id, offset, due }
    }

    pub(super) fn append(&mut self, queue: Queue, redeliveries: u32, content: Content) -> Position {
        if let Content::Redelivery(first) = content {
            self.linger(first);
            self.linger(self.store.next_position());
        }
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
            self.counts.pending(queue).scheduled += 1;
            self.linger(position);
            return None;
        }
        let Some(topic) = self.store.catalog().topics.numbered(queue.topic) else {
            self.note(position, Happening::Dropped);
            return None;
        };
        // The topic may have lost the queue while the message waited.
        let id = QueueId(queue.id.0 % topic.config.queues());
        if self.store.next_position().0 - position.0 >= PROMPT_POSITIONS {
            self.linger(position);
        }
        let entry = QueueEntry { position, tag, published_at: self.now };
        let offset = self.store.enqueue(Queue { id, ..queue }, entry);
        self.note(position, Happening::Published { queue: id, offset });
        Some(offset)
    }

    /// Where the record at `position` was published, if it has been.
    pub(super) fn placement(&self, position: Position) -> Result<Option<QueueOffset>, Stop> {
        Ok(Event::publication(&self.store.history(position)?).map(|(_, offset, _)| offset))
    }
}
