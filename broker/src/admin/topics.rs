//! Listing, showing, creating, changing and deleting topics.

use std::ops::Range;

use halfmoon_protocol::api::{self, Act};
use halfmoon_protocol::{Name, QueueId, QueueOffset, names};
use halfmoon_store::Store;
use halfmoon_store::tables::{Actor, Topic, TopicConfig};

use super::owed::Owed;
use super::{Admin, AdminError, Result, progress};
use crate::rules::{DeleteTopic, PutTopic};

const DEFAULT_QUEUES: u16 = 8;

impl Admin {
    /// Every topic, by name.
    pub async fn topics(&self) -> Result<Vec<api::Topic>> {
        let cluster = self.settings().cluster_name.clone();
        let read = self.broker.read(move |store| {
            let topics = store.catalog().topics.sorted();
            topics.iter().map(|topic| Ok(brief(topic, &queues(store, topic)?, &cluster))).collect()
        });
        Ok(read.await?)
    }

    pub async fn topic(&self, name: &str) -> Result<api::TopicDetail> {
        let (topic, cluster) = (self.find_topic(name)?, self.settings().cluster_name.clone());
        self.read_current(move |store| {
            let readers = progress::of_readers(store, &topic)?.into_iter();
            let groups =
                readers.map(|(group, places)| api::Reader { group, lag: progress::lag(&places) });
            let (offsets, groups) = (queues(store, &topic)?, groups.collect());
            Ok(api::TopicDetail { topic: brief(&topic, &offsets, &cluster), offsets, groups })
        })
        .await
    }

    /// Creates a topic, unless one that fits the request exists.
    pub async fn create_topic(&self, new: api::NewTopic, actor: Actor) -> Result<api::TopicDetail> {
        let api::NewTopic { name, queues } = new;
        match self.broker.store.topic(&name).map(|topic| topic.config.queues()) {
            Some(has) if queues.is_some_and(|wanted| wanted != has) => {
                return Err(AdminError::TopicExists { topic: name, queues: has });
            }
            Some(_) => {}
            None => {
                refuse_topic_of_group(&name)?;
                let config = TopicConfig::with_queues(queues.unwrap_or(DEFAULT_QUEUES));
                self.put_topic(name.clone(), config, actor).await?;
            }
        }
        self.topic(&name).await
    }

    /// Creates a topic or changes it. Consumers lose no queue that still owes them something.
    pub async fn put_topic(&self, name: Name, config: TopicConfig, actor: Actor) -> Result<()> {
        let kept = QueueId(config.read_queues);
        let shrinking = self.broker.store.topic(&name).filter(|topic| {
            config.read_queues < topic.config.read_queues || config.queues() < topic.config.queues()
        });
        if let Some(topic) = shrinking {
            let owed = self.read_current(move |store| Owed::by_topic(store, &topic, kept)).await?;
            if !owed.is_nothing() {
                return Err(AdminError::QueuesOwed { topic: name, kept, owed });
            }
        }
        let TopicConfig { read_queues, write_queues, readable, writable, .. } = config;
        let detail = format!(
            "{read_queues} read and {write_queues} write queues, readable={readable} writable={writable}"
        );
        let command = PutTopic { name: name.clone(), config };
        self.audited(actor, Act::ConfigureTopic, &name, detail, command).await
    }

    /// Deletes a topic. One that is still owed to someone needs force.
    pub async fn delete_topic(&self, name: &str, how: api::Deletion, actor: Actor) -> Result<()> {
        let topic = self.find_topic(name)?;
        let name = topic.name.clone();
        if group_of(&name).is_some_and(|group| self.broker.store.group(group).is_some()) {
            refuse_topic_of_group(&name)?;
        }
        let owed =
            self.read_current(move |store| Owed::by_topic(store, &topic, QueueId(0))).await?;
        owed.permit("topic", &name, how)?;
        if !how.dry_run {
            let detail = format!("dropped {owed}");
            self.audited(actor, Act::DeleteTopic, &name, detail, DeleteTopic(name.clone())).await?;
        }
        Ok(())
    }
}

/// The group whose retries or dead letters `topic` holds, if it is such a topic.
fn group_of(topic: &str) -> Option<&str> {
    names::group_of_retry_topic(topic).or(names::group_of_dead_letter_topic(topic))
}

fn refuse_topic_of_group(topic: &str) -> Result<()> {
    let refusal =
        |group: &str| AdminError::TopicOfGroup { topic: topic.into(), group: group.into() };
    group_of(topic).map(refusal).map_or(Ok(()), Err)
}

fn queues(store: &Store, topic: &Topic) -> halfmoon_store::Result<Vec<api::Queue>> {
    let reader = store.reader();
    let describe = |queue| {
        let Range { start, end } = store.offsets(queue);
        let last = reader.entry(queue, QueueOffset(end.0.saturating_sub(1)))?;
        let last_message_at = last.map(|entry| entry.published_at);
        Ok(api::Queue { queue: queue.id, start, end, last_message_at })
    };
    topic.queues().map(describe).collect()
}

pub fn is_system(topic: &str, cluster: &str) -> bool {
    topic == names::TRACE_TOPIC || topic == names::reply_topic(cluster) || group_of(topic).is_some()
}

fn brief(Topic { name, config, .. }: &Topic, queues: &[api::Queue], cluster: &str) -> api::Topic {
    api::Topic {
        name: name.clone(),
        queues: config.queues(),
        messages: queues.iter().map(|queue| queue.end.0 - queue.start.0).sum(),
        readable: config.readable,
        writable: config.writable,
        system: is_system(name, cluster),
        last_message_at: queues.iter().filter_map(|queue| queue.last_message_at).max(),
    }
}
