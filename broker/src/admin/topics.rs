//! Listing, showing, creating, changing and deleting topics.

use std::ops::Range;

use halfmoon_protocol::api::{self, Act};
use halfmoon_protocol::{Name, QueueId, QueueOffset, names};
use halfmoon_store::Store;
use halfmoon_store::tables::{Actor, Topic, TopicConfig};

use super::{Admin, AdminError, Result, progress};
use crate::rules::{Command, PutTopic, UnlessOwed};

const DEFAULT_QUEUES: u16 = 8;

impl Admin {
    /// Every topic, by name.
    pub async fn topics(&self) -> Result<Vec<api::Topic>> {
        self.read(|admin, store| {
            let topics = store.catalog().topics.sorted();
            topics.iter().map(|topic| Ok(admin.brief(topic, &queues(store, topic)?))).collect()
        })
        .await
    }

    pub async fn topic(&self, name: &str) -> Result<api::TopicDetail> {
        let (topic, admin) = (self.find_topic(name)?, self.clone());
        self.read_current(move |store| {
            let readers = progress::of_readers(store, &topic)?.into_iter();
            let groups =
                readers.map(|(group, places)| api::Reader { group, lag: progress::lag(&places) });
            let (offsets, groups) = (queues(store, &topic)?, groups.collect());
            Ok(api::TopicDetail { topic: admin.brief(&topic, &offsets), offsets, groups })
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
        let is_shrinking =
            self.broker.store.topic(&name).is_some_and(|topic| topic.config.shrinks_to(&config));
        let TopicConfig { read_queues, write_queues, readable, writable, .. } = config;
        let detail = format!(
            "{read_queues} read and {write_queues} write queues, readable={readable} writable={writable}"
        );
        let mut command = Command::from(PutTopic { name: name.clone(), config });
        if is_shrinking {
            command = UnlessOwed::new(self.owed_by(&name, kept), command).into();
        }
        let put = self.audited(actor, Act::ConfigureTopic, &name, detail, command).await;
        put.map_err(|error| {
            error.or_owed(|owed| AdminError::QueuesOwed { topic: name, kept, owed })
        })
    }

    /// Deletes a topic. One that is still owed to someone needs force.
    pub async fn delete_topic(&self, name: &str, how: api::Deletion, actor: Actor) -> Result<()> {
        let name = self.find_topic(name)?.name.clone();
        if names::owning_group(&name).is_some_and(|it| self.broker.store.group(it).is_some()) {
            refuse_topic_of_group(&name)?;
        }
        self.delete(self.owed_by(&name, QueueId(0)), 0, how, actor).await
    }

    fn brief(&self, Topic { name, config, .. }: &Topic, queues: &[api::Queue]) -> api::Topic {
        let retention = config.retention.unwrap_or(self.settings().policy.retention);
        api::Topic {
            name: name.clone(),
            queues: config.queues(),
            messages: queues.iter().map(|queue| queue.end.0 - queue.start.0).sum(),
            readable: config.readable,
            writable: config.writable,
            system: self.is_system_topic(name),
            last_message_at: queues.iter().filter_map(|queue| queue.last_message_at).max(),
            retention_ms: retention.as_millis() as u64,
            has_own_retention: config.retention.is_some(),
        }
    }
}

fn refuse_topic_of_group(topic: &str) -> Result<()> {
    let refusal =
        |group: &str| AdminError::TopicOfGroup { topic: topic.into(), group: group.into() };
    names::owning_group(topic).map(refusal).map_or(Ok(()), Err)
}

fn queues(store: &Store, topic: &Topic) -> halfmoon_store::Result<Vec<api::Queue>> {
    let reader = store.reader();
    let describe = |queue| {
        let Range { start, end } = store.offsets(queue);
        let last = reader.entry(queue, QueueOffset(end.0.saturating_sub(1)))?;
        let last_message_at = last.map(|entry| entry.published_at);
        Ok(api::Queue { queue: queue.id, start, end, last_message_at, shard: None })
    };
    topic.queues().map(describe).collect()
}
