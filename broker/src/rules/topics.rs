//! Topics: creating, changing and deleting them, and finding the queue that a send is for.

use std::sync::Arc;

use halfmoon_protocol::{Name, QueueId, limits, names};
use halfmoon_store::tables::{self, Locks, Offsets, Topic, TopicConfig};
use halfmoon_store::{Queue, TopicId};
use serde::{Deserialize, Serialize};

use super::{Effect, Refusal, Rule, State, Stop};

/// Creates a topic, or changes it.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct PutTopic {
    pub name: Name,
    pub config: TopicConfig,
}

impl Rule for PutTopic {
    type Output = ();

    fn apply(self, state: &mut State) -> Result<(), Stop> {
        state.put_topic(self.name, self.config)?;
        Ok(())
    }
}

/// Creates a topic at its first use, unless someone else just has.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct EnsureTopic {
    pub name: Name,
    pub queues: u16,
}

impl Rule for EnsureTopic {
    type Output = ();

    fn apply(self, state: &mut State) -> Result<(), Stop> {
        if state.topic(&self.name).is_none() {
            state.put_topic(self.name, TopicConfig::with_queues(self.queues))?;
        }
        Ok(())
    }
}

/// Deletes a topic and whatever is in it or on its way there, unless it is wrapped in
/// [`UnlessOwed`](super::UnlessOwed) and anyone is owed that.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct DeleteTopic(pub Name);

impl Rule for DeleteTopic {
    type Output = ();

    fn apply(self, state: &mut State) -> Result<(), Stop> {
        let topic = state.topic(&self.0).cloned().ok_or(Refusal::NoSuchTopic(self.0))?;

        state.delete_topic(topic)
    }
}

/// Where in its topic a send wants to go.
#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
pub struct Destination {
    /// `None` leaves the choice to the broker.
    pub queue: Option<QueueId>,
    /// If the topic does not exist, create it with this many queues.
    pub create_with: Option<u16>,
}

impl State {
    pub(super) fn topic(&self, name: &str) -> Option<&Arc<Topic>> {
        self.store.catalog().topics.named(name)
    }

    /// Whether the topic that had this id has not been deleted.
    pub(super) fn has_topic(&self, id: TopicId) -> bool {
        self.store.catalog().topics.numbered(id).is_some()
    }

    pub(super) fn delete_topic(&mut self, topic: Arc<Topic>) -> Result<(), Stop> {
        for group in self.store.readers(topic.id) {
            let in_topic = tables::in_topic(group.id, topic.id);
            for (key, _) in self.store.scan::<Offsets>(in_topic, usize::MAX)? {
                self.store.delete::<Offsets>(&key);
                self.store.delete::<Locks>(&key);
            }
        }
        // Pulls that are held there would never learn of a new topic with the same name.
        self.effects.extend(topic.queues().map(Effect::Arrival));
        self.store.delete_topic(topic);
        Ok(())
    }

    fn put_topic(&mut self, name: Name, config: TopicConfig) -> Result<Arc<Topic>, Refusal> {
        names::Kind::Topic.validate(&name)?;
        if names::is_reserved_topic(&name) {
            return Err(Refusal::ReservedTopic(name));
        }
        if !(1..=limits::QUEUES_PER_TOPIC).contains(&config.queues()) {
            return Err(Refusal::QueueCount(config.queues()));
        }
        if self.topic(&name).is_none() && self.store.catalog().topics.count() >= limits::TOPICS {
            return Err(Refusal::TooManyTopics);
        }
        Ok(self.store.put_topic(name, config))
    }

    pub(super) fn queue_for_send(
        &mut self,
        name: &Name,
        destination: Destination,
    ) -> Result<Queue, Refusal> {
        let topic = match (self.topic(name), destination.create_with) {
            (Some(topic), _) => topic,
            (None, Some(queues)) => {
                &self.put_topic(name.clone(), TopicConfig::with_queues(queues))?
            }
            (None, None) => {
                names::Kind::Topic.validate(name)?;
                return Err(Refusal::NoSuchTopic(name.clone()));
            }
        };
        let TopicConfig { writable, write_queues, .. } = topic.config;
        if !writable || write_queues == 0 {
            return Err(Refusal::NotWritable(name.clone()));
        }
        let in_turn = || QueueId((self.store.next_position().0 % u64::from(write_queues)) as u16);
        let queue = destination.queue.unwrap_or_else(in_turn);
        topic.queue(queue).ok_or_else(|| Refusal::NoSuchQueue { topic: name.clone(), queue })
    }

    /// The queue of a group's retry or dead-letter topic, which is created on first use.
    pub(super) fn queue_of_group_topic(&mut self, name: Name) -> Queue {
        let topic = match self.topic(&name) {
            Some(topic) => topic.id,
            None => self.store.put_topic(name, TopicConfig::with_queues(1)).id,
        };
        Queue { topic, id: QueueId(0) }
    }
}
